"""Synchronise the exported albums in Immich, preserving the changes that the user made there."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from albumevents.exports.immich.client import ImmichClient, RemoteAlbum
from albumevents.exports.immich.state import (
    ADDING,
    DESCRIPTION_PREFIX,
    EXPORTED,
    REMOVING,
    USER_ADDED,
    USER_REMOVED,
    AlbumRecord,
    ExportState,
)
from albumevents.exports.report import Progress, format_count, format_example
from albumevents.exports.selection import Selection

# A record is contained in an album that has at least this fraction of its assets.
MIN_CONTAINED_FRACTION = 0.9
NOTE_TEMPLATES = {
    "deleted": "Did not make again {} that you have deleted in Immich{}.",
    "edited": "Kept {} that you have changed or shared in Immich{}.",
    "foreign": "Left alone {} that an export from another results directory has made{}.",
    "rejected": "Immich rejected some photos of {}{}.",
    "omitted": "Left photos out of {}, as you have removed them in Immich{}.",
}


@dataclass
class LocalAlbum:
    """An album of the results, in terms of Immich's asset ids."""

    title: str
    asset_ids: set[str] = field(default_factory=set)
    """The assets of all its files, selected or not."""
    shots: dict[str, list[str]] = field(default_factory=dict)
    """The asset ids of each selected shot, best file first. The cover's shot is the first."""
    cover_path: str | None = None
    """The cover's key in `shots`, if the cover is selected and Immich has it."""


def build_local_albums(selection: Selection, asset_ids: Mapping[str, str]) -> dict[str, LocalAlbum]:
    """Return all albums of the library by name. `asset_ids` maps photo paths to asset ids."""
    results = selection.results
    albums = {
        row["album"]: LocalAlbum(row["title"] or row["album"], cover_path=row["cover"])
        for row in results.albums.to_pylist()
    }
    for row in results.photos.select(["album", "path"]).drop_null().to_pylist():
        if row["path"] in asset_ids:
            albums[row["album"]].asset_ids.add(asset_ids[row["path"]])
    rows = selection.photos.select(["album", "path", "copy_of", "importance"]).to_pylist()

    def get_sort_key(row: dict[str, str]) -> tuple[bool, bool, float]:
        is_cover = (row["copy_of"] or row["path"]) == albums[row["album"]].cover_path
        return not is_cover, bool(row["copy_of"]), -float(row["importance"] or 0)

    matched_rows = (row for row in rows if row["album"] and row["path"] in asset_ids)
    for row in sorted(matched_rows, key=get_sort_key):
        shot = albums[row["album"]].shots.setdefault(row["copy_of"] or row["path"], [])
        shot.append(asset_ids[row["path"]])
    return albums


def match_records(
    albums: Mapping[str, LocalAlbum],
    records: Iterable[AlbumRecord],
    existing_tokens: Container[str],
    edited_tokens: Container[str],
) -> dict[str, AlbumRecord]:
    """Match each album name to the record with the largest overlap of assets, one to one.

    The overlap must be at least half of the smaller set, so the larger part of a split keeps the
    record. After a merge, a record in `edited_tokens` wins, then one in `existing_tokens`.
    """
    names_by_asset = defaultdict(list)
    for name, album in albums.items():
        for asset_id in album.asset_ids:
            names_by_asset[asset_id].append(name)
    candidates = []
    for record in records:
        known = [names_by_asset[key] for key in record.asset_statuses if key in names_by_asset]
        for name, overlap in Counter(name for names in known for name in names).items():
            album = albums[name]
            if 2 * overlap >= min(len(record.asset_statuses), len(album.asset_ids)):
                is_contained = overlap >= MIN_CONTAINED_FRACTION * len(known)
                has_same_name = album.title in record.names
                priorities = [
                    is_contained and record.token in tokens
                    for tokens in (edited_tokens, existing_tokens)
                ]
                # An album of copies is contained in the album of their originals, yet distinct.
                is_identical = has_same_name and overlap == len(known) == len(album.asset_ids)
                score = (is_identical, *priorities, overlap, has_same_name)
                candidates.append((score, name, record))
    matches: dict[str, AlbumRecord] = {}
    matched_tokens = set()
    for _, name, record in sorted(candidates, key=lambda candidate: candidate[:2], reverse=True):
        if name not in matches and record.token not in matched_tokens:
            matches[name] = record
            matched_tokens.add(record.token)
    return matches


class AlbumSync:
    """Creates, updates and deletes the albums in `state`, and no others."""

    def __init__(self, client: ImmichClient, state: ExportState, progress: Progress) -> None:
        self._client, self._state, self._progress = client, state, progress
        self.steps: list[tuple[str, str]] = []
        self.counts = Counter[str]()
        self._noted_titles: dict[str, list[str]] = {kind: [] for kind in NOTE_TEMPLATES}
        self._foreign_albums = {album.id: album for album in client.list_albums()}
        self._records: list[AlbumRecord] = []
        # By token: the albums that still exist, and the members of those that were read.
        self._remote_albums: dict[str, RemoteAlbum] = {}
        self._member_ids: dict[str, set[str]] = {}
        self._trashed_ids: set[str] = set()
        by_description = {album.description: album.id for album in self._foreign_albums.values()}
        for record in state.load_albums():
            was_created = bool(record.album_id)
            album_id = record.album_id or by_description.get(record.description, "")
            if album := self._foreign_albums.pop(album_id, None):
                self._remote_albums[record.token], record.album_id = album, album.id
                if not was_created:
                    state.save_album(record)
            elif not was_created or {*record.asset_statuses.values()} - {USER_REMOVED} == {
                REMOVING
            }:
                state.delete_album(record)  # Its creation or deletion was interrupted.
                continue
            self._records.append(record)
        for record in self._records:
            self._accept_automatic_cover(record)

    @property
    def notes(self) -> list[str]:
        return [
            NOTE_TEMPLATES[kind].format(format_count(len(titles), "album"), format_example(titles))
            for kind, titles in self._noted_titles.items()
            if titles
        ]

    def export_albums(
        self, albums: Mapping[str, LocalAlbum], selected_ids: set[str], library_ids: set[str]
    ) -> set[str]:
        """Add and move the `selected_ids`, and return the ids of the assets that left an album.

        Any of the `library_ids` that has left a selected album is removed from it too.
        """
        edited_tokens = {record.token for record in self._records if self._is_edited(record)}
        matches = match_records(albums, self._records, self._remote_albums, edited_tokens)
        albums_by_token = {record.token: albums[name] for name, record in matches.items()}
        # An asset that the user removed stays removed, unless it moves between two matched albums.
        removals, removed_from_any, removed_from_merged = [], set[str](), set[str]()
        for record in self._records:
            album, statuses = albums_by_token.get(record.token), record.asset_statuses
            scope = library_ids if album and album.shots else selected_ids
            stale_ids = scope.intersection(statuses).difference(album.asset_ids if album else ())
            if record.token in self._remote_albums:
                if any(statuses[asset_id] != USER_REMOVED for asset_id in stale_ids):
                    self._load_members(record)
                    removals.append((record, stale_ids))
                stale_ids = {key for key in stale_ids if statuses.get(key) == USER_REMOVED}
            removed_from_any |= stale_ids
            removed_from_merged |= set() if album else stale_ids
        selected_albums = {name: album for name, album in albums.items() if album.shots}
        for index, (name, album) in enumerate(selected_albums.items(), 1):
            if name not in matches:
                self._create_album(album, removed_from_any)
            elif matches[name].token in self._remote_albums:
                self._update_album(matches[name], album, removed_from_merged)
            else:
                self._noted_titles["deleted"].append(album.title)
            done_count = len(selected_ids) * index // len(selected_albums)
            self._progress("Filling albums", done_count, len(selected_ids))
        for record, stale_ids in removals:
            self._remove_assets(record, stale_ids, keep_album=record.token in albums_by_token)
        return {asset_id for _, stale_ids in removals for asset_id in stale_ids}

    def withdraw_assets(self, asset_ids: set[str]) -> None:
        """Remove the exported `asset_ids` from every album, even a shared or edited one."""
        for record in list(self._records):
            statuses = record.asset_statuses
            stale_ids = asset_ids.intersection(statuses)
            is_exported = any(statuses[key] not in (USER_ADDED, USER_REMOVED) for key in stale_ids)
            if is_exported and record.token in self._remote_albums:
                self._load_members(record)
                self._remove_assets(
                    record, stale_ids, keep_album=self._is_edited(record), force=True
                )

    def get_asset_ids(self) -> set[str]:
        """Return the recorded assets of the existing albums, including deleted assets."""
        existing = (record for record in self._records if record.token in self._remote_albums)
        return {asset_id for record in existing for asset_id in record.asset_statuses}

    def remove_albums(self, selected_ids: set[str]) -> None:
        """Undo the export of `selected_ids`, and forget which of their albums the user deleted."""
        records = list(self._records)
        for index, record in enumerate(records, 1):
            if stale_ids := selected_ids.intersection(record.asset_statuses):
                if record.token in self._remote_albums:
                    self._load_members(record)
                    self._remove_assets(record, stale_ids, keep_album=False)
                else:
                    self._state.delete_album(record)
            self._progress("Removing", len(selected_ids) * index // len(records), len(selected_ids))

    def _is_edited(self, record: AlbumRecord) -> bool:
        if not (remote := self._remote_albums.get(record.token)):
            return False
        exported_ids = {
            asset_id
            for asset_id, status in record.asset_statuses.items()
            if status not in (USER_ADDED, USER_REMOVED)
        }
        return (
            remote.asset_count > len(exported_ids)
            or not exported_ids.issuperset(self._member_ids.get(record.token, ()))
            or remote.album_name not in record.names
            or remote.description != record.description
            or self._has_user_cover(record)
            or remote.shared
            or remote.has_shared_link
        )

    def _has_user_cover(self, record: AlbumRecord) -> bool:
        cover_id = self._remote_albums[record.token].album_thumbnail_asset_id
        return cover_id not in (None, *record.cover_ids)

    def _accept_automatic_cover(self, record: AlbumRecord) -> None:
        """Record the cover that Immich chose itself after ours was trashed or removed."""
        if record.token in self._remote_albums and self._has_user_cover(record):
            remote = self._remote_albums[record.token]
            members = self._client.get_album_assets(remote)
            available = [asset for asset in members if not (asset.is_trashed or asset.is_offline)]
            newest_time = max((asset.file_created_at for asset in available), default=None)
            newest_ids = {asset.id for asset in available if asset.file_created_at == newest_time}
            has_exported_cover = any(asset.id in record.cover_ids for asset in available)
            if not has_exported_cover and remote.album_thumbnail_asset_id in newest_ids:
                record.cover_ids = [remote.album_thumbnail_asset_id]
                self._state.save_album(record)

    def _load_members(self, record: AlbumRecord) -> None:
        """Update `record` with the user's changes and the outcome of interrupted requests."""
        if record.token in self._member_ids:
            return
        assets = self._client.get_album_assets(self._remote_albums[record.token])
        member_ids = self._member_ids[record.token] = {asset.id for asset in assets}
        self._trashed_ids.update(asset.id for asset in assets if asset.is_trashed)
        statuses = record.asset_statuses
        for asset_id, status in list(statuses.items()):
            if asset_id in member_ids:
                statuses[asset_id] = (
                    USER_ADDED if status in (USER_ADDED, USER_REMOVED) else EXPORTED
                )
            elif status in (ADDING, REMOVING):
                del statuses[asset_id]
            else:
                statuses[asset_id] = USER_REMOVED
        self._state.save_album(record)

    def _create_album(self, album: LocalAlbum, excluded_ids: set[str]) -> None:
        if not (shots := [shot for shot in album.shots.values() if excluded_ids.isdisjoint(shot)]):
            self._noted_titles["omitted"].append(album.title)
        elif any(
            other.album_name == album.title
            and (other.description or "").startswith(DESCRIPTION_PREFIX)
            and other.album_thumbnail_asset_id in album.asset_ids
            for other in self._foreign_albums.values()
        ):
            self._noted_titles["foreign"].append(album.title)
        else:
            cover_id = shots[0][0]
            statuses = {cover_id: ADDING} | dict.fromkeys(
                excluded_ids & album.asset_ids, USER_REMOVED
            )
            record = AlbumRecord(secrets.token_hex(4), None, [album.title], [cover_id], statuses)
            self._state.save_album(record)
            remote = self._client.create_album(album.title, record.description, cover_id)
            self._remote_albums[record.token], self._member_ids[record.token] = remote, {cover_id}
            record.album_id, statuses[cover_id] = remote.id, EXPORTED
            self._state.save_album(record)
            self._add_step("create", album.title, "created")
            self.counts["added"] += 1
            self._update_album(record, album, excluded_ids, initial_count=1)

    def _update_album(
        self, record: AlbumRecord, album: LocalAlbum, excluded_ids: set[str], initial_count: int = 0
    ) -> None:
        """Add missing assets, then set name and cover. `initial_count` were added on creation."""
        remote, statuses = self._remote_albums[record.token], record.asset_statuses
        has_pending = not {ADDING, REMOVING}.isdisjoint(statuses.values())
        if has_pending or any(statuses.keys().isdisjoint(shot) for shot in album.shots.values()):
            self._load_members(record)
        new_statuses = {}
        for shot in (shot for shot in album.shots.values() if statuses.keys().isdisjoint(shot)):
            if present_ids := self._member_ids[record.token].intersection(shot):
                statuses |= dict.fromkeys(present_ids, USER_ADDED)
            else:
                new_statuses[shot[0]] = ADDING if excluded_ids.isdisjoint(shot) else USER_REMOVED
        if record.token in self._member_ids:
            statuses |= new_statuses
            self._state.save_album(record)
        if new_ids := [asset_id for asset_id, status in new_statuses.items() if status == ADDING]:
            rejected_ids = self._client.add_to_album(remote.id, new_ids)
            self._member_ids[record.token].update(added_ids := set(new_ids) - rejected_ids)
            statuses |= dict.fromkeys(added_ids, EXPORTED)
            self._state.save_album(record)
            if rejected_ids:
                self._noted_titles["rejected"].append(album.title)
            if added_ids:
                photo_count = format_count(len(added_ids) + initial_count, "photo")
                self._add_step("add", f"{photo_count} to {album.title}", "added", len(added_ids))
        if USER_REMOVED in new_statuses.values():
            self._noted_titles["omitted"].append(album.title)

        if remote.album_name in record.names and remote.album_name != album.title:
            self._add_step("rename", f"{remote.album_name} to {album.title}", "renamed")
            record.names.append(album.title)
            self._state.save_album(record)
            self._client.update_album(remote.id, albumName=album.title)
            remote.album_name, record.names = album.title, [album.title]
            self._state.save_album(record)
        self._set_cover(record, album.shots.get(album.cover_path or "", []))

    def _set_cover(self, record: AlbumRecord, candidate_ids: list[str]) -> None:
        """Set the cover to the first candidate in the album, unless it is a candidate already."""
        remote, statuses = self._remote_albums[record.token], record.asset_statuses
        candidate_ids = [
            key for key in candidate_ids if statuses.get(key) in (EXPORTED, USER_ADDED)
        ]
        is_current = remote.album_thumbnail_asset_id in candidate_ids
        if not candidate_ids or is_current or self._has_user_cover(record):
            return
        self._load_members(record)
        member_ids = self._member_ids[record.token]
        if cover_id := next((key for key in candidate_ids if key in member_ids), None):
            self._add_step("cover", remote.album_name, "covers")
            record.cover_ids.append(cover_id)
            self._state.save_album(record)
            self._client.update_album(remote.id, albumThumbnailAssetId=cover_id)
            remote.album_thumbnail_asset_id, record.cover_ids = cover_id, [cover_id]
            self._state.save_album(record)

    def _remove_assets(
        self, record: AlbumRecord, asset_ids: set[str], *, keep_album: bool, force: bool = False
    ) -> None:
        """Remove those `asset_ids` that an export added, except the user's cover unless `force`.

        Without `keep_album`, an album that becomes empty is deleted, and an edited one is skipped.
        """
        remote, statuses = self._remote_albums[record.token], record.asset_statuses
        if not keep_album and self._is_edited(record):
            self._noted_titles["edited"].append(remote.album_name)
            return
        if self._has_user_cover(record) and not force:
            asset_ids = asset_ids - {remote.album_thumbnail_asset_id}
        member_ids = self._member_ids[record.token]
        removed_ids = sorted(key for key in asset_ids if statuses.get(key) == EXPORTED)
        remaining_ids = member_ids.difference(removed_ids, self._trashed_ids)
        if remote.album_thumbnail_asset_id in removed_ids:
            self._set_cover(record, sorted(remaining_ids))
        should_delete = not (remaining_ids or keep_album)
        statuses |= dict.fromkeys(member_ids if should_delete else removed_ids, REMOVING)
        self._state.save_album(record)
        if should_delete:
            self._client.delete_album(remote.id)
            self._state.delete_album(record)
            self._records.remove(record)
            self._add_step("delete", remote.album_name, "deleted")
        elif removed_ids:
            self._client.remove_from_album(remote.id, removed_ids)
            for asset_id in removed_ids:
                del statuses[asset_id]
            member_ids.difference_update(removed_ids)
            remote.asset_count = len(remaining_ids)
            self._state.save_album(record)
            description = f"{format_count(len(removed_ids), 'photo')} from {remote.album_name}"
            self._add_step("remove", description, "removed", len(removed_ids))

    def _add_step(self, verb: str, description: str, counter: str, count: int = 1) -> None:
        self.steps.append((verb, description))
        self.counts[counter] += count
