"""Save, undo, restore and describe the corrections of a library that is held in memory."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property
from pathlib import Path
from posixpath import basename
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.corrections import actions
from albumevents.corrections.applying import (
    TIMESTAMP_NAME,
    AlbumLayout,
    CorrectedAlbum,
    RowOutcome,
)
from albumevents.corrections.history import CorrectionsHistory
from albumevents.corrections.locate import PhotoLocator
from albumevents.corrections.resolving import resolve_corrections
from albumevents.corrections.sheet import (
    ALBUM,
    COVER,
    EMPTY_CORRECTIONS_CSV,
    HIDDEN,
    NAME,
    PHOTO,
    REQUIRED_COLUMNS,
    SPLIT,
    AlbumReference,
    Correction,
    compute_rows_digest,
    parse_corrections,
)
from albumevents.corrections.state import (
    CorrectionState,
    ResolvedCorrection,
    load_state,
    lock_state,
    save_state,
)
from albumevents.errors import UserError
from albumevents.grouping.group import CorrectionResult, Grouped, GroupingResult
from albumevents.library.csv_document import CsvDocument, Row, read_csv_bytes
from albumevents.library.labels import FIELDS, is_no_label
from albumevents.storage.files import write_atomically

NOT_FOUND_NOTE = "Not in use: its photos or album were not found."
SUPERSEDED_NOTE = "Not in use: a later correction merged its album or moved its photos."


class OutdatedError(UserError):
    """An action names photos or albums that have changed since the page showed them."""

    def __init__(self) -> None:
        super().__init__(
            "The albums have changed since the page loaded them: check the selection, and "
            "retry the correction."
        )


class CorrectionSummary(NamedTuple):
    """An entry in the gallery's list of corrections. The field names are keys of its JSON."""

    id: str
    text: str
    found: bool
    """True if the correction is in effect."""
    note: str | None
    """The reason why the correction is not in effect."""


@dataclass(frozen=True)
class _Snapshot:
    """One version of the CSV file, with the result of applying it."""

    data: bytes
    rows: Mapping[int, Correction]
    lost_rows: Sequence[Correction]
    grouping: GroupingResult
    result: CorrectionResult

    @cached_property
    def grouped(self) -> Grouped:
        return self.grouping.build_tables(self.result)

    def find_outcomes(self, correction_id: str) -> list[RowOutcome]:
        return [item for item in self.result.layout.outcomes if item.row.id == correction_id]

    def find_album_to_show(self, outcomes: list[RowOutcome]) -> str | None:
        """Return the album that `outcomes` applied to, or else the one that got its photos."""
        layout = self.result.layout
        names = {album.album_id: name for album, name in layout.unique_names.items()}
        albums = [a for item in outcomes[:1] for a in (item.album, item.source, item.target) if a]
        return next((names[album.album_id] for album in albums if album.album_id in names), None)


class Editor:
    """Edits the CSV file for one catalog, from one thread at a time. Reading methods write no file.

    `detect` returns the `GroupingResult` for the located corrections. It is called once, and again
    only if they overrule other junk. An unreadable CSV file or state raises a `UserError`.
    """

    def __init__(
        self,
        catalog: pa.Table,
        detect: Callable[[pa.Table], GroupingResult],
        *,
        root: Path,
        csv_path: Path,
        state_path: Path,
    ) -> None:
        self.csv_path, self.state_path, self._detect = csv_path, state_path, detect
        self._history = CorrectionsHistory(csv_path, state_path.parent)
        self._locator = PhotoLocator(catalog, root, csv_path, state_path.parent)
        self._snapshot: _Snapshot | None = None
        self._stored_state: tuple[bytes | None, CorrectionState] | None = None

    @property
    def watched_paths(self) -> list[Path]:
        """The files on which the results of this editor's methods depend."""
        return [self.csv_path, self.state_path, self._history.lost_path]

    def get_grouped(self) -> Grouped:
        """Return the result of `group_photos`, cached for as long as no file changes."""
        return self._get_snapshot().grouped

    def compute_digest(self) -> str | None:
        """Return the digest of the CSV file's rows, or None if there is no CSV file."""
        rows = self._get_snapshot().rows
        return compute_rows_digest(rows.values()) if self.csv_path.exists() else None

    def list_corrections(self, titles: Mapping[str, str]) -> list[CorrectionSummary]:
        """Describe each correction, newest first. `titles` has the albums' titles by `album`."""
        snapshot = self._get_snapshot()
        hidden_paths = set(snapshot.grouping.shots.hidden["path"].to_pylist())
        return _summarise_corrections(snapshot.result.layout, titles, hidden_paths)

    def find_lost_rows(self) -> list[Correction]:
        """Return the rows that have vanished from the CSV file, and can be restored."""
        snapshot = self._get_snapshot()
        return self._history.find_lost_rows(snapshot.data, snapshot.rows.values())

    def save_action(self, action: actions.Action) -> str | None:
        """Append the rows of `action`, unless the CSV file has its id. Return the album to show."""
        with lock_state(self.state_path):
            snapshot = before = self._get_snapshot()
            if not before.find_outcomes(action.id):
                rows = _ActionTranslator(before, self._locator).translate_action(action)
                snapshot = self._edit_corrections_file(before, self.find_lost_rows(), added=rows)
                if action.kind == "split" and not all(
                    item.album and item.album.size for item in snapshot.find_outcomes(action.id)
                ):
                    raise UserError(
                        f"Album {action.album.album!r} cannot be split at its first photo: select "
                        "a later photo."
                    )
                self._commit_snapshot(before, snapshot)
        return snapshot.find_album_to_show(snapshot.find_outcomes(action.id))

    def undo_correction(self, correction_id: str) -> str | None:
        """Remove the rows with `correction_id`, if there are any. Return the album to show."""
        with lock_state(self.state_path):
            snapshot = before = self._get_snapshot()
            if outcomes := before.find_outcomes(correction_id):
                changes: dict[int, Row | None] = {item.row.line: None for item in outcomes}
                lost_rows = self.find_lost_rows()
                snapshot = self._edit_corrections_file(before, lost_rows, changes)
                has_manual_rows = not all(row.correction_id for row in snapshot.rows.values())
                while has_manual_rows and _add_references(
                    before.result.layout, snapshot.result.layout, changes
                ):
                    snapshot = self._edit_corrections_file(before, lost_rows, changes)
                self._commit_snapshot(before, snapshot)
        return snapshot.find_album_to_show(outcomes)

    def restore_lost_rows(self) -> None:
        """Append the lost rows to the CSV file again."""
        with lock_state(self.state_path):
            if lost_rows := self.find_lost_rows():
                before = self._get_snapshot()
                self._commit_snapshot(
                    before, self._edit_corrections_file(before, [], added=lost_rows)
                )

    def discard_lost_rows(self) -> None:
        """Stop offering the lost rows. The earlier versions of the CSV file still have them."""
        with lock_state(self.state_path):
            if self.find_lost_rows():
                self._history.add_version(self._get_snapshot().data, [])

    def persist_state(self) -> None:
        """Store the manual rows' resolved ids, and the CSV file's version, as a run does."""
        with lock_state(self.state_path):
            snapshot = self._get_snapshot()
            if self.csv_path.exists():
                self._history.add_version(snapshot.data, self.find_lost_rows())
            if snapshot.rows or self.state_path.exists():
                save_state(snapshot.result.state, self.state_path)
                self._cache_snapshot(snapshot)

    def _get_snapshot(self) -> _Snapshot:
        data, state_bytes = self._read_corrections_file(), self._read_state_bytes()
        if not self._stored_state or self._stored_state[0] != state_bytes:
            self._stored_state = state_bytes, load_state(self.state_path)
        elif self._snapshot and self._snapshot.data == data:
            return self._snapshot
        try:
            rows = parse_corrections(data, self.csv_path)
            lost_rows = self._history.find_lost_rows(data, rows.values())
            self._snapshot = self._apply_rows(data, rows, lost_rows, self._stored_state[1])
        except BaseException:
            self._stored_state = None  # The snapshot may be of another state.
            raise
        return self._snapshot

    def _edit_corrections_file(
        self,
        before: _Snapshot,
        lost_rows: Sequence[Correction],
        changes: Mapping[int, Row | None] | None = None,
        added: Sequence[Correction] = (),
    ) -> _Snapshot:
        """Return the snapshot with `changes` by line and the `added` rows, without saving it."""
        document = CsvDocument(self.csv_path, before.data, REQUIRED_COLUMNS)
        data = document.render_with_edits(changes or {}, [row.to_cells() for row in added])
        rows = parse_corrections(data, self.csv_path)
        return self._apply_rows(data, rows, lost_rows, before.result.state)

    def _apply_rows(
        self,
        data: bytes,
        rows: Mapping[int, Correction],
        lost_rows: Sequence[Correction],
        state: CorrectionState,
    ) -> _Snapshot:
        state, located = self._locator.locate_rows(rows, lost_rows, state)
        if self._snapshot and self._snapshot.grouping.shots.has_same_junk(located):
            grouping = self._snapshot.grouping.update_hidden(located)
        else:
            grouping = self._detect(located)
        result = grouping.corrector.correct_albums(located, state)
        return _Snapshot(data, rows, lost_rows, grouping, result)

    def _commit_snapshot(self, before: _Snapshot, after: _Snapshot) -> None:
        """Save the snapshot `after`. Even if the process is killed, every CSV row has its ids."""
        target = self.csv_path.resolve()
        if target.exists() and not os.access(target, os.W_OK):
            raise UserError(
                f"{self.csv_path} is read-only: grant write permission, and retry the correction."
            )
        if target.exists():
            self._history.add_version(before.data, self.find_lost_rows())
        is_undo = len(after.rows) < len(before.rows)
        if not is_undo:
            save_state(after.result.state, self.state_path)
        with write_atomically(target) as temporary_path:
            temporary_path.write_bytes(after.data)
            if target.exists():
                shutil.copymode(target, temporary_path)
            if self._read_corrections_file() != before.data:  # A spreadsheet takes no lock.
                raise UserError(f"{self.csv_path} was modified concurrently: retry the correction.")
        self._history.add_version(after.data, after.lost_rows)
        if is_undo:
            save_state(after.result.state, self.state_path)
        self._cache_snapshot(after)

    def _cache_snapshot(self, snapshot: _Snapshot) -> None:
        self._snapshot = snapshot
        self._stored_state = self._read_state_bytes(), snapshot.result.state

    def _read_corrections_file(self) -> bytes:
        if self.csv_path.is_symlink() and not self.csv_path.exists():
            raise UserError(f"{self.csv_path} links to a missing file: mount its drive.")
        return read_csv_bytes(self.csv_path) if self.csv_path.exists() else EMPTY_CORRECTIONS_CSV

    def _read_state_bytes(self) -> bytes | None:
        return self.state_path.read_bytes() if self.state_path.exists() else None


def _create_reference(layout: AlbumLayout, album: CorrectedAlbum) -> str:
    if creator := layout.records[album.album_id].created_by_correction_id:
        return str(AlbumReference(album.initial_name, creator))
    return str(layout.detected.create_reference(album.index))


def _add_references(
    before: AlbumLayout, after: AlbumLayout, changes: dict[int, Row | None]
) -> bool:
    """Add to `changes` the ids that manual rows need for the CSV file alone to keep their meaning.

    `after` is `before` with `changes` made. Returns True if any id was added.
    """
    rows = [outcome.row for outcome in after.outcomes]
    unresolved = [
        ResolvedCorrection(
            o.row.key, photo_id=o.resolved.photo_id, references=o.resolved.references
        )
        for o in after.outcomes
    ]
    reresolved_records, _ = resolve_corrections(after.detected, after.records, rows, unresolved)
    retained_outcomes = (
        item for item in before.outcomes if changes.get(item.row.line, {}) is not None
    )
    has_added = False
    for old_outcome, row, reresolved in zip(
        retained_outcomes, rows, reresolved_records, strict=True
    ):
        for column, cell, album_id, reresolved_id in (
            ("album_id", row.album_id, old_outcome.resolved.album_id, reresolved.album_id),
            (
                "into_id",
                row.into_id,
                old_outcome.resolved.target_album_id,
                reresolved.target_album_id,
            ),
        ):
            if not cell and album_id != reresolved_id and (album := before.get_album(album_id)):
                cells = changes.get(old_outcome.row.line) or {}
                changes[old_outcome.row.line] = cells | {column: _create_reference(before, album)}
                has_added = True
    return has_added


class _ActionTranslator:
    """Translates an action, which names albums as the page shows them, to rows with references."""

    def __init__(self, snapshot: _Snapshot, locator: PhotoLocator) -> None:
        self.snapshot, self.locator, layout = snapshot, locator, snapshot.result.layout
        self.albums = {name: album for album, name in layout.unique_names.items()}
        self.get_reference = cache(lambda name: _create_reference(layout, self.albums[name]))

    def translate_action(self, action: actions.Action) -> list[Correction]:
        can_regroup = self.snapshot.result.layout.detected.can_regroup
        if not (can_regroup or action.kind in ("label", "cover")):
            raise UserError(
                "A data set's albums cannot be changed, except for events and covers: the "
                f"action `{action.kind}` is not supported."
            )
        album = self._validate_album(action.album) if action.album else None
        reference = album and self.get_reference(album)

        def create_row(
            photo: actions.PhotoSelector,
            applies_to: str,
            field: str,
            value: str | None,
            *,
            negate: bool = False,
            into_id: str | None = None,
        ) -> Correction:
            album_id = None if action.kind == "move" else reference
            content = photo.path, photo.photo_hash, applies_to, field, value, negate
            return Correction(*content, action.id, album_id, into_id)

        match action:
            case actions.Label(field=field, value=value, negate=negate):
                photos = [action.album.photo] if action.album else action.photos or []
                applies_to = ALBUM if action.album else PHOTO
                return [
                    create_row(photo, applies_to, field, value, negate=negate)
                    for photo in self._validate_photos(photos)
                ]
            case actions.Move(photos=photos, to=target):
                name, into_id = self._get_target(target, action.id)
                return [
                    create_row(photo, PHOTO, ALBUM, name, negate=target is None, into_id=into_id)
                    for photo in self._validate_photos(photos, album)
                ]
            case actions.Merge(into=target):
                if target.album == album:
                    raise UserError(
                        f"Album {album!r} cannot be merged into itself: select another album."
                    )
                name, into_id = self._get_target(target, action.id)
                return [create_row(action.album.photo, ALBUM, ALBUM, name, into_id=into_id)]
            case actions.Split(photo=photo, name=name):
                self._validate_photos([photo], album)
                into_id = str(AlbumReference(name or "", action.id))
                return [create_row(photo, PHOTO, SPLIT, name, into_id=into_id)]
            case actions.Rename(name=name):
                return [create_row(action.album.photo, ALBUM, NAME, name)]
            case actions.Cover(photo=photo):
                self._validate_photos([photo], album)
                return [create_row(photo, PHOTO, COVER, None)]
            case actions.Hide(photos=photos):
                photos = self._validate_photos(photos, album)
                return [create_row(photo, PHOTO, HIDDEN, "yes") for photo in photos]
            case actions.Dissolve():
                return [create_row(action.album.photo, ALBUM, ALBUM, None, negate=True)]

    def _validate_album(self, album: actions.AlbumSelector) -> str:
        self._validate_photos([album.photo], album.album)
        return album.album

    def _validate_photos(
        self, photos: list[actions.PhotoSelector], album: str | None = None
    ) -> list[actions.PhotoSelector]:
        """Return the distinct `photos`. Raise `OutdatedError` unless all are shown, in `album`."""
        paths, shown_paths = pa.array([photo.path for photo in photos], pa.string()), set()
        for table in self.snapshot.grouped[:2]:
            is_match = pc.is_in(table["path"], paths)
            if album is not None:
                is_match = pc.and_(is_match, pc.equal(table["album"], album))
            shown_paths.update(table["path"].filter(is_match).to_pylist())
        for photo in photos:
            if (
                photo.path not in shown_paths
                or self.locator.get_hash(photo.path) != photo.photo_hash
            ):
                raise OutdatedError
        return list(dict.fromkeys(photos))

    def _get_target(
        self, target: actions.AlbumSelector | str | None, correction_id: str
    ) -> tuple[str | None, str | None]:
        """Return the `value` and `into_id` cells for an album, a new album's name, or no album."""
        if isinstance(target, actions.AlbumSelector):
            name = self._validate_album(target)
            return self.albums[name].name.strip() or ".", self.get_reference(name)
        return target, target and str(AlbumReference(target, correction_id))


def _summarise_corrections(
    layout: AlbumLayout, titles: Mapping[str, str], hidden_paths: Container[str]
) -> list[CorrectionSummary]:
    outcomes_by_id = defaultdict(list)
    for outcome in layout.outcomes:
        outcomes_by_id[outcome.row.id].append(outcome)
    album_titles = {
        album: titles.get(name, album.name) for album, name in layout.unique_names.items()
    }
    summaries = []
    for correction_id, outcomes in reversed(outcomes_by_id.items()):
        note = SUPERSEDED_NOTE if layout.is_superseded(outcomes[0]) else None
        if not all(outcome.is_found for outcome in outcomes):
            note = NOT_FOUND_NOTE
        text = _describe_correction(outcomes, album_titles, hidden_paths)
        summaries.append(CorrectionSummary(correction_id, text, note is None, note))
    return summaries


def _describe_correction(
    outcomes: Sequence[RowOutcome],
    titles: Mapping[CorrectedAlbum, str],
    hidden_paths: Container[str],
) -> str:
    """Return one sentence for the rows of one action. It never names a hidden photo."""
    outcome, row = outcomes[0], outcomes[0].row
    field, value, negate = row.field, row.value or "", row.negate
    is_hidden = row.path in hidden_paths or (field == HIDDEN and not negate)
    written_path = None if is_hidden else row.written
    file_name = "" if is_hidden else basename(row.path or written_path or "")
    photos = f"“{file_name}”" if file_name else "a photo"
    photos = f"{len(outcomes):,} photos" if len(outcomes) > 1 else photos

    def describe_album(album: CorrectedAlbum | None, cell: str | None, default: str | None) -> str:
        name = album and titles.get(album, album.name)
        name = name or (AlbumReference.parse(cell).name if cell else default)
        return _quote_album_name(name) if name else "an album"

    album = describe_album(outcome.album, row.album_id, written_path)
    target = describe_album(outcome.target, row.into_id, value)
    old_name = outcome.old_name and _quote_album_name(outcome.old_name)
    if field in FIELDS:
        subject = photos if outcome.applies_to_photo else album
        if negate:
            return f"Ruled out the {field} “{value}” for {subject}."
        if is_no_label(value):
            return f"Set no {field} for {subject}."
        return f"Set the {field} of {subject} to “{value}”."
    if field == HIDDEN:
        location = f" in {album}" if row.album_id else ""
        return f"{'Unhid' if negate else 'Hid'} {photos}{location}."
    if field == COVER:
        return f"Made {photos} the cover of {album}."
    if field == SPLIT:
        return f"Withdrew the split at {photos}." if negate else f"Split {album} at {photos}."
    if outcome.applies_to_photo and not (field == NAME and outcome.album):
        source = "their albums" if len(outcomes) > 1 else "its album"
        return f"Took {photos} out of {source}." if negate else f"Moved {photos} to {target}."
    if field == ALBUM and negate:
        return f"Marked {album} as not an album."
    if field == ALBUM and (not outcome.is_rename if outcome.target else row.into_id):
        if outcome.inherited_name:
            return f"Merged {_quote_album_name(outcome.inherited_name)} into {old_name}."
        return f"Merged {album} into {target}."
    return f"Renamed {old_name or album} to “{value}”."


def _quote_album_name(name: str) -> str:
    """Return `name` in quotes, or in words if it is a timestamp, which the gallery never shows."""
    with suppress(ValueError):
        if match := TIMESTAMP_NAME.match(name):
            day = date.fromisoformat(match[1])
            return f"the album of {day.day} {day:%B %Y}"
    return f"“{name}”"
