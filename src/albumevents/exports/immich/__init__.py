"""Create albums and tags in Immich for the photos that it already has."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow.compute as pc

from albumevents.exports.immich.albums import AlbumSync, build_local_albums
from albumevents.exports.immich.client import ImmichClient
from albumevents.exports.immich.matching import match_assets
from albumevents.exports.immich.state import open_state
from albumevents.exports.immich.tags import TagSync, get_expected_tags
from albumevents.exports.report import Progress, Report, format_count, format_example, no_progress
from albumevents.exports.selection import Selection
from albumevents.search.results import validate_results_directory

# The noun and the participle of each counter in the summary.
SUMMARY_TERMS = {
    "created": ("album", "made"),
    "renamed": ("album", "renamed"),
    "deleted": ("album", "deleted"),
    "covers": ("cover", "changed"),
    "added": ("photo", "added to albums"),
    "removed": ("photo", "taken out of albums"),
    "tag": ("tag", "given"),
    "untag": ("tag", "taken off"),
}


def export_immich(
    selection: Selection,
    url: str,
    *,
    tags: bool = True,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """Synchronise the albums and `tags` of `selection` with the server at `url`. Uploads nothing.

    Photos that were hidden since an earlier export lose their albums and tags.
    """
    client, results = ImmichClient(url, dry_run=dry_run), selection.results
    with client.session, open_state(results.directory, dry_run=dry_run) as state:
        album_sync = AlbumSync(client, state, progress)
        matched_ids = match_assets(selection, client, progress)
        asset_ids = {
            path: asset_id
            for path, asset_id in matched_ids.items()
            if path not in results.hidden_hashes
        }
        library_ids, selected_ids = set(asset_ids.values()), _get_selected_ids(selection, asset_ids)
        album_sync.withdraw_assets(hidden_ids := set(matched_ids.values()) - library_ids)
        albums = build_local_albums(selection, asset_ids)
        moved_ids = album_sync.export_albums(albums, selected_ids, library_ids)
        expected_tags = get_expected_tags(selection, asset_ids) if tags else {}
        tag_sync = TagSync(client, state, expected_tags, progress)
        if tags:
            tag_sync.sync_assets(selected_ids | moved_ids | hidden_ids)
    notes = [*selection.notes, *_describe_unmatched_photos(selection, asset_ids)]
    return _build_report(client, album_sync, tag_sync, notes)


def remove_from_immich(
    source: Selection | Path,
    url: str,
    *,
    tags: bool = True,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """Remove the albums and `tags` that were exported for `source` from the server at `url`.

    `source` is a selection, or a results directory for all of its exports. The latter needs
    neither the photos nor current tables.
    """
    if isinstance(source, Path):
        validate_results_directory(source)
    client = ImmichClient(url, dry_run=dry_run)
    results_directory = source if isinstance(source, Path) else source.results.directory
    with client.session, open_state(results_directory, dry_run=dry_run) as state:
        album_sync = AlbumSync(client, state, progress)
        if isinstance(source, Path):
            asset_ids = album_sync.get_asset_ids().union(
                asset.id for asset in client.search_assets()
            )
        else:
            asset_ids = _get_selected_ids(source, match_assets(source, client, progress))
        album_sync.remove_albums(asset_ids)
        tag_sync = TagSync(client, state, {}, progress)
        if tags:
            tag_sync.sync_assets(asset_ids)
    return _build_report(client, album_sync, tag_sync, [])


def _get_selected_ids(selection: Selection, asset_ids: Mapping[str, str]) -> set[str]:
    return {asset_ids[path] for path in selection.photos["path"].to_pylist() if path in asset_ids}


def _build_report(
    client: ImmichClient, album_sync: AlbumSync, tag_sync: TagSync, notes: list[str]
) -> Report:
    steps, counts = list(album_sync.steps), album_sync.counts.copy()
    for (verb, value), asset_count in tag_sync.changes.items():
        steps.append((verb, f"{format_count(asset_count, 'photo')}: {value}"))
        counts[verb] += asset_count
    changes = [
        f"{format_count(counts[counter], noun)} {participle}"
        for counter, (noun, participle) in SUMMARY_TERMS.items()
        if counts[counter]
    ]
    summary = f"Immich at {client.base_url}: {', '.join(changes) or 'nothing to change'}."
    return Report(steps, summary, notes + album_sync.notes + tag_sync.notes)


def _describe_unmatched_photos(selection: Selection, asset_ids: Mapping[str, str]) -> list[str]:
    paths = selection.photos["path"]
    shots = pc.coalesce(selection.photos["copy_of"], paths).to_pylist()
    matched = {
        shot for shot, path in zip(shots, paths.to_pylist(), strict=True) if path in asset_ids
    }
    if not (unmatched := list(set(shots) - matched)):
        return []
    return [f"Immich lacks {format_count(len(unmatched), 'photo')}{format_example(unmatched)}."]
