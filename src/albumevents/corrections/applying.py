"""Apply resolved corrections, in the order of the CSV file, to the detected albums."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from albumevents.corrections.sheet import (
    ALBUM,
    COVER,
    HASH_SUFFIX_LENGTH,
    HIDDEN,
    NAME,
    PHOTO,
    SPLIT,
    AlbumReference,
)
from albumevents.corrections.state import (
    NO_ALBUM,
    UNDATED,
    AlbumRecord,
    PhotoTable,
    ResolvedCorrection,
    find_indices,
)
from albumevents.library.catalog.rows import replace_columns
from albumevents.library.file_names import fold_name
from albumevents.library.labels import FIELDS, is_no_label
from albumevents.storage.arrays import Indices

TIMESTAMP_NAME = re.compile(r"(\d{4}-\d\d-\d\d)_\d{4}(?: \(\d+\))?$")
"""Matches a result of `format_timestamp_name`, optionally with a numeric suffix."""
NUMBERED_NAME = re.compile(r"(.*) \(([2-9]|[1-9]\d+)\)")


def format_timestamp_name(seconds: float) -> str:
    """Return the name of an album that starts at `seconds`, such as `2024-02-12_0914`."""
    minute = str(np.datetime64(int(seconds // 60), "m"))
    return minute.replace("T", "_").replace(":", "")


class CorrectionRow(NamedTuple):
    """The columns of `tables.CORRECTIONS` that resolving and applying read."""

    line: int
    id: str
    key: str
    written: str | None
    path: str | None
    applies_to: str
    field: str
    value: str | None
    negate: bool
    album_id: str | None
    into_id: str | None

    @classmethod
    def from_table(cls, table: pa.Table) -> list[Self]:
        """Convert each row of `table` to a `CorrectionRow`."""
        return list(map(cls, *(table[name].to_pylist() for name in cls._fields)))

    @property
    def is_photo_move(self) -> bool:
        return self.applies_to == PHOTO and self.field == ALBUM

    @property
    def is_photo_label(self) -> bool:
        return self.applies_to == PHOTO and self.field in FIELDS


class ItemIndex:
    """Lookups between photo ids and items. An item is the file that represents its shot."""

    def __init__(
        self, photos: PhotoTable, photo_indices: Indices, original_indices: Indices
    ) -> None:
        """Build the index, in which item `i` is row `photo_indices[i]` of `photos`.

        Row `j` of `photos` is a copy of row `original_indices[j]`, which is `j` for an original.
        """
        self.photos, self.items = photos, photos.select_rows(photo_indices)
        self.photo_indices, self.original_indices = photo_indices, original_indices
        self._items_by_hash: dict[str, list[int]] = {}

    def find_photo_index(self, photo_id: int) -> int:
        """Return the row of `photos` that has the original of `photo_id`."""
        return int(self._originals_by_id[photo_id])

    def get_hash_suffix(self, photo_id: int | None) -> str:
        """Return the hash suffix of the original of `photo_id`, or an empty string for None."""
        return "" if photo_id is None else self.photos.hash_suffix[self.find_photo_index(photo_id)]

    def find_items(self, photo_id: int | None) -> list[int]:
        """Return the items of `photo_id`: none if it is absent, and several only in a data set."""
        if photo_id is None:
            return []
        copies, index = (
            self.find_copies(self.get_hash_suffix(photo_id)),
            self.find_photo_index(photo_id),
        )
        return [item for item in copies if self.photo_indices[item] == index]

    def find_copies(self, hash_suffix: str) -> list[int]:
        """Return the items whose hash ends with `hash_suffix`."""
        if hash_suffix not in self._items_by_hash:
            (suffixes, order), key = self._sorted_suffixes, hash_suffix.encode()
            items = order[suffixes.searchsorted(key) : suffixes.searchsorted(key, "right")]
            self._items_by_hash[hash_suffix] = items.tolist()
        return self._items_by_hash[hash_suffix]

    @cached_property
    def _originals_by_id(self) -> Indices:
        photo_ids = self.photos.photo_id
        indices = find_indices(photo_ids, np.arange(photo_ids.max(initial=-1) + 1))
        return self.original_indices[indices]

    @cached_property
    def _sorted_suffixes(self) -> tuple[np.ndarray, Indices]:
        suffixes = self.items.hash_suffix.astype(f"S{HASH_SUFFIX_LENGTH}")
        order = np.argsort(suffixes, kind="stable")
        return suffixes[order], order


@dataclass(frozen=True, eq=False)
class DetectedAlbums:
    """The albums before any correction is applied. The lists have an entry for each album."""

    index: ItemIndex
    album_indices: Indices
    """For each item, its album or `NO_ALBUM`."""
    album_ids: Sequence[int]
    names: Sequence[str]
    is_directory_name: Callable[[str], bool]
    """Returns whether one of `names` comes from a directory that the owner named."""
    can_regroup: bool
    """False for a data set, whose albums only take labels and covers."""

    def get_album_id(self, item: int) -> int:
        """Return the id of the album of `item`, or `NO_ALBUM`."""
        album_index = int(self.album_indices[item])
        return NO_ALBUM if album_index == NO_ALBUM else self.album_ids[album_index]

    def create_reference(self, album_index: int) -> AlbumReference:
        """Return a reference to an album by one of its photos, preferably one that no other has."""
        suffixes = self.index.items.hash_suffix[self.album_indices == album_index]
        unique = next(
            (s for s in suffixes if self._find_containing_albums(s) == {album_index}), None
        )
        name = self.names[album_index]
        return AlbumReference(name, None, unique or suffixes[0], len(suffixes), unique is None)

    def find_album_id(self, reference: AlbumReference) -> int | None:
        """Return the album that has the photo of `reference`: of several, by name, then by size."""
        candidates = [
            (
                self.names[album_index].strip() != reference.name,
                abs(np.count_nonzero(self.album_indices == album_index) - reference.size),
                album_index,
            )
            for album_index in self._find_containing_albums(reference.hash_suffix)
        ]
        if not candidates:
            return None
        is_renamed, size_difference, album_index = min(candidates)
        if reference.has_only_copies and len(candidates) == 1 and is_renamed and size_difference:
            return None  # Only the album of the originals is left.
        return self.album_ids[album_index]

    def _find_containing_albums(self, hash_suffix: str) -> set[int]:
        return set(self.album_indices[self.index.find_copies(hash_suffix)].tolist()) - {NO_ALBUM}


@dataclass(eq=False)
class CorrectedAlbum:
    """An album while corrections are applied. It is in the tables if its `size` is not 0."""

    album_id: int
    index: int
    name: str
    size: int = 0
    is_created: bool = False
    """True if a move or a split created it."""
    initial_name: str = ""
    """The detected name, or the one that it was created with."""
    named_by: "RowOutcome | None" = None
    attributes: dict[str, list["RowOutcome"]] = field(default_factory=dict)
    """By field, the rows that set its name, event, scene and cover."""


@dataclass(eq=False, slots=True)
class RowOutcome:
    """The effect of one row."""

    row: CorrectionRow
    resolved: ResolvedCorrection
    is_found: bool = False
    """False if a photo or album that the row refers to was absent when it was applied."""
    album: CorrectedAlbum | None = None
    """The album that the row applies to. After a merge, the one that has inherited it."""
    target: CorrectedAlbum | None = None
    source: CorrectedAlbum | None = None
    """The album that a moved photo has left."""
    old_name: str | None = None
    """The name of `album` before a rename, or of `target` before a merge changed it."""
    inherited_name: str | None = None
    """The name that a merge gave to `target`."""

    @property
    def applies_to_photo(self) -> bool:
        return self.row.applies_to == PHOTO or self.resolved.album_id == NO_ALBUM

    @property
    def is_rename(self) -> bool:
        return bool(self.album and (self.row.field == NAME or self.target is self.album))


class AlbumLayout:
    """The accumulator of the fold: every item's album, and every album's name and attributes."""

    def __init__(
        self,
        detected: DetectedAlbums,
        records: Mapping[int, AlbumRecord],
        rows: Sequence[CorrectionRow],
        corrections: Sequence[ResolvedCorrection],
    ) -> None:
        """Initialise with the resolved `corrections` of `rows`. `records` mark created albums."""
        self.detected, self.index, self.records = detected, detected.index, records
        self.album_indices = detected.album_indices.copy()
        sizes = np.bincount(self.album_indices + 1, minlength=len(detected.names) + 1)[1:].tolist()
        columns = zip(detected.album_ids, detected.names, sizes, strict=True)
        self.albums = [
            CorrectedAlbum(album_id, index, name, size, initial_name=name)
            for index, (album_id, name, size) in enumerate(columns)
        ]
        self.outcomes: list[RowOutcome] = []
        self._merge_targets = np.arange(len(self.albums))
        self._by_id = {album.album_id: album for album in self.albums}
        self._by_name: dict[str, list[CorrectedAlbum]] = defaultdict(list)
        for album in self.albums:
            self._by_name[fold_name(album.name)].append(album)
        # The names that albums had before they inherited one. Later rows may still use them.
        self._aliases: dict[str, CorrectedAlbum] = {}
        self._withdrawal_lines = {
            self.index.get_hash_suffix(resolved.photo_id): row.line
            for row, resolved in zip(rows, corrections, strict=True)
            if row.field == SPLIT and row.negate
        }

    def get_album(self, album_id: int | None) -> CorrectedAlbum | None:
        """Return the album with `album_id`, or None if it is missing from the library."""
        if album_id is None or album_id == NO_ALBUM:
            return None
        if album_id not in self._by_id and self.records[album_id].created_by_correction_id:
            self._by_id[album_id] = CorrectedAlbum(album_id, len(self.albums), "", is_created=True)
            self.albums.append(self._by_id[album_id])
        return self._by_id.get(album_id)

    def get_item_album(self, item: int) -> CorrectedAlbum | None:
        """Return the album that `item` is now in."""
        album_index = int(self.album_indices[item])
        return None if album_index == NO_ALBUM else self.albums[album_index]

    def get_members(self, album: CorrectedAlbum) -> Indices:
        """Return the items that are now in `album`."""
        return np.flatnonzero(self.album_indices == album.index)

    def find_album(self, name: str) -> CorrectedAlbum | None:
        """Return the album now called `name` in any case. `Rome (2)` is the second `Rome`."""
        if albums := self._get_albums_named(name):
            return min(albums, key=lambda album: album.name != name)
        if (alias := self._aliases.get(fold_name(name))) and alias.size:
            return alias
        match = NUMBERED_NAME.fullmatch(name)
        albums = self._get_albums_named(match[1])[int(match[2]) - 1 :] if match else []
        return next(iter(albums), None)

    def is_active_split(self, row: CorrectionRow, resolved: ResolvedCorrection) -> bool:
        """Return True if `row` is a split that no later row withdraws."""
        hash_suffix = self.index.get_hash_suffix(resolved.photo_id)
        return row.field == SPLIT and row.line > self._withdrawal_lines.get(hash_suffix, 0)

    def apply_row(self, row: CorrectionRow, resolved: ResolvedCorrection) -> None:
        """Apply one row, and append its outcome to `outcomes`."""
        album = self.get_album(resolved.album_id)
        self.outcomes.append(outcome := RowOutcome(row, resolved, album=album))
        if album and album.is_created and row.album_id and not album.initial_name:
            album.initial_name = AlbumReference.parse(row.album_id).name
        target = self.get_album(resolved.target_album_id)
        if target and target.is_created and not (target.initial_name or target.size):
            name = AlbumReference.parse(row.into_id).name if row.into_id else row.value
            target.initial_name = name or ""
        if row.field == HIDDEN:  # Grouping has already removed the photo.
            outcome.is_found = row.path is not None
        elif row.is_photo_move or resolved.album_id == NO_ALBUM or row.is_photo_label:
            if row.field in (ALBUM, NAME) or self.is_active_split(row, resolved):
                self._move_photo(outcome)
            else:
                copies = self.index.find_copies(self.index.get_hash_suffix(resolved.photo_id))
                outcome.is_found = bool(row.path and copies)
        elif album:
            outcome.is_found = album.size > 0
            if row.field in (*FIELDS, COVER):
                album.attributes.setdefault(row.field, []).append(outcome)
            elif not self.detected.can_regroup:
                pass
            elif row.field == NAME:
                self._rename_album(outcome, album)
            elif album.size and row.field == SPLIT:
                self._split_album(outcome, album)
            elif album.size and row.negate:
                self._move_items(self.get_members(album), None)
            elif album.size:
                self._merge_album(outcome, album)

    def _move_photo(self, outcome: RowOutcome) -> None:
        """Move the photo together with its copies in the same album."""
        photo_id = outcome.resolved.photo_id
        if not (items := self.index.find_items(photo_id)):
            return
        outcome.is_found, outcome.source = True, self.get_item_album(items[0])
        copies = self.index.find_copies(self.index.get_hash_suffix(photo_id))
        album_index = self.album_indices[items[0]]
        copies = [item for item in copies if self.album_indices[item] == album_index]
        if self.detected.can_regroup and outcome.row.negate:
            self._move_items(copies, None)
        elif self.detected.can_regroup:
            self._move_to_target(outcome, copies)

    def _rename_album(self, outcome: RowOutcome, album: CorrectedAlbum) -> None:
        outcome.old_name = album.name
        album.attributes.setdefault(NAME, []).append(outcome)
        self._set_name(album, outcome.row.value or "", outcome)

    def _merge_album(self, outcome: RowOutcome, album: CorrectedAlbum) -> None:
        outcome.target = target = self.get_album(outcome.resolved.target_album_id)
        outcome.is_found = bool(target and target.size)
        if target is album:
            self._rename_album(outcome, album)
        elif target and target.size:
            self._merge_targets[self._merge_targets == album.index] = target.index
            self._move_items(self.get_members(album), target)
            self._inherit_attributes(outcome, album, target)

    def _inherit_attributes(
        self, merge: RowOutcome, album: CorrectedAlbum, target: CorrectedAlbum
    ) -> None:
        """Transfer to `target` the name, labels and cover of `album`, where it has none itself."""

        def get_last_value(owner: CorrectedAlbum, name: str) -> str | None:
            rows = (outcome.row for outcome in reversed(owner.attributes.get(name, ())))
            return next((row.value or "" for row in rows if not row.negate), None)

        inherited_fields = [
            name
            for name in FIELDS
            # "No event" says nothing about the occasion that the photos are merged into.
            if get_last_value(target, name) is None
            and ((value := get_last_value(album, name)) is None or not is_no_label(value))
        ]
        if COVER not in target.attributes:
            inherited_fields.append(COVER)
        if album.named_by and not (target.named_by or merge.resolved.is_target_named):
            inherited_fields.append(NAME)
            merge.old_name, self._aliases[fold_name(target.name)] = target.name, target
            merge.inherited_name = album.name
            self._set_name(target, album.name, album.named_by)
            self._set_name(album, "" if album.is_created else album.initial_name, None)
        for name in inherited_fields:
            for outcome in album.attributes.pop(name, ()):
                outcome.target = target if outcome.target is album else outcome.target
                outcome.album = target
                target.attributes.setdefault(name, []).append(outcome)
            target.attributes.get(name, []).sort(key=lambda outcome: outcome.row.line)

    def _split_album(self, outcome: RowOutcome, album: CorrectedAlbum) -> None:
        """Move the photo and those shown after it. Copies go with the first of them."""
        row, resolved = outcome.row, outcome.resolved
        if resolved.photo_id is None:
            outcome.is_found = False
            return
        if not self.is_active_split(row, resolved):
            return
        members = self.get_members(album)
        if not (boundaries := self.find_split_boundaries(resolved, album)):
            outcome.is_found = False
            return
        later_items = self._find_later_items(members, boundaries, resolved.tied_photo_ids or ())
        target = self.get_album(resolved.target_album_id)
        if len(later_items) < len(members) or row.into_id:
            self._move_to_target(outcome, later_items)
        elif row.value and target and target.is_created and not target.size:
            outcome.target = album
            self._rename_album(outcome, album)
        elif row.value:
            self._merge_album(outcome, album)

    def find_split_boundaries(
        self, resolved: ResolvedCorrection, album: CorrectedAlbum
    ) -> list[int]:
        """Return the rows of the photo table at which a split of `album` starts.

        These are the earliest copies of its photo in `album`. A photo that was deleted or moved to
        another directory keeps its position, but one that an undone correction had brought in has
        none.
        """
        if resolved.photo_id is None:
            return []
        index = self.index
        copies = index.find_copies(index.get_hash_suffix(resolved.photo_id))
        copies = [item for item in copies if self.album_indices[item] == album.index]
        if copies:
            times = _get_sort_times(index.items.capture_time[copies])
            earliest_rows: list[int] = index.photo_indices[copies][times == times.min()].tolist()
            return earliest_rows
        items = index.find_items(resolved.photo_id)
        source_id = self.detected.get_album_id(items[0]) if items else None
        if resolved.source_album_id in (None, source_id):
            return []
        return [index.find_photo_index(resolved.photo_id)]

    def _find_later_items(
        self, members: Indices, boundaries: list[int], tied_photo_ids: Sequence[int]
    ) -> list[int]:
        """Return, in display order, the `members` that precede none of `boundaries`."""
        photos, items = self.index.photos, self.index.items.select_rows(members)
        times = _get_sort_times(items.capture_time)
        boundary_time = _get_sort_times(photos.capture_time[boundaries])[0]
        # Paths break ties, but moving a file must not change its side of the split.
        ranks = {photo_id: rank for rank, photo_id in enumerate(tied_photo_ids)}

        def is_before(position: int, boundary: int) -> bool:
            photo_id, boundary_id = int(items.photo_id[position]), int(photos.photo_id[boundary])
            if photo_id in ranks and boundary_id in ranks:
                return ranks[photo_id] < ranks[boundary_id]
            return bool(items.path[position] < photos.path[boundary])

        is_earlier = times < boundary_time
        for position in np.flatnonzero(times == boundary_time).tolist():
            is_earlier[position] = all(is_before(position, boundary) for boundary in boundaries)
        earlier_hashes = set(items.hash_suffix[is_earlier])
        columns = zip(times.tolist(), items.path, items.hash_suffix, members.tolist(), strict=True)
        return [item for *_, suffix, item in sorted(columns) if suffix not in earlier_hashes]

    def _move_to_target(self, outcome: RowOutcome, items: list[int]) -> None:
        outcome.target = target = self.get_album(outcome.resolved.target_album_id)
        outcome.is_found = bool(target and items)
        if not (target and items):
            return
        if target.is_created and not target.name:
            name = target.initial_name
            self._set_name(
                target, name or self._get_default_name(items[0]), outcome if name else None
            )
        self._move_items(items, target)

    def _get_default_name(self, item: int) -> str:
        items = self.index.items
        if items.capture_time[item] == UNDATED:
            return str(PurePosixPath(items.path[item]).with_suffix(""))
        return format_timestamp_name(items.capture_time[item] / 1e6)

    def _move_items(self, items: Indices | list[int], target: CorrectedAlbum | None) -> None:
        """Move `items`, which are all in one album, to `target`."""
        if source := self.get_item_album(int(items[0])):
            source.size -= len(items)
        self.album_indices[items] = target.index if target else NO_ALBUM
        if target:
            target.size += len(items)

    def _set_name(self, album: CorrectedAlbum, name: str, named_by: RowOutcome | None) -> None:
        if album.name:
            self._by_name[fold_name(album.name)].remove(album)
        if name:
            self._by_name[fold_name(name)].append(album)
        album.name, album.named_by = name, named_by

    def _get_albums_named(self, name: str) -> list[CorrectedAlbum]:
        return [album for album in self._by_name.get(fold_name(name), ()) if album.size]

    # The results, which are valid after the last row has been applied.

    @cached_property
    def unique_names(self) -> dict[CorrectedAlbum, str]:
        """The `album` in the tables. A detected album keeps its name, and others are numbered."""
        names = {}
        used_names = {key for key, albums in self._by_name.items() if any(a.size for a in albums)}
        for albums in self._by_name.values():
            for position, album in enumerate(album for album in albums if album.size):
                name, number = album.name, 1
                has_assigned_name = album.is_created or album.named_by
                while position and has_assigned_name and fold_name(name) in used_names:
                    number += 1
                    name = f"{album.name} ({number})"
                used_names.add(fold_name(name))
                names[album] = name
        return names

    def get_album_column(self) -> pa.Array:
        """Return the name of each item's album."""
        names = pa.array(map(self.unique_names.get, self.albums), pa.string())
        return names.take(pa.array(self.album_indices, mask=self.album_indices == NO_ALBUM))

    def get_album_ids(self) -> Indices:
        """Return the id of each item's album."""
        return np.array([*(album.album_id for album in self.albums), NO_ALBUM])[self.album_indices]

    def get_merge_target_names(self) -> pa.Array:
        """Return, for each detected album, its name or that of the album it was merged into."""
        albums = (self.albums[index] for index in self._merge_targets.tolist())
        return pa.array(map(self.unique_names.get, albums), pa.string())

    def is_superseded(self, outcome: RowOutcome) -> bool:
        """Return True if `outcome` sets an attribute that no album in the tables has."""
        album, row = outcome.album, outcome.row
        if not (album and (row.field in (*FIELDS, COVER) or outcome.is_rename)):
            return False
        if row.field == COVER:
            copies = self.index.find_copies(self.index.get_hash_suffix(outcome.resolved.photo_id))
            return album.index not in self.album_indices[copies]
        return not album.size

    def annotate_table(self, table: pa.Table) -> pa.Table:
        """Fill in `found` in the corrections `table`, and the `album` that each row describes."""
        named_albums = {album.named_by: album for album in self.unique_names if album.named_by}
        album_names, values = [], []
        for outcome in self.outcomes:
            album = named_albums.get(outcome)
            values.append(album.name if album else outcome.row.value)
            if outcome.row.field in (*FIELDS, COVER) and not self.is_superseded(outcome):
                album = outcome.album
            album_names.append(album and self.unique_names[album])
        applies_to = [PHOTO if outcome.applies_to_photo else ALBUM for outcome in self.outcomes]
        return replace_columns(
            table,
            applies_to=pa.array(applies_to, pa.string()),
            value=pa.array(values, pa.string()),
            album=pa.array(album_names, pa.string()),
            found=pa.array([outcome.is_found for outcome in self.outcomes], pa.bool_()),
        )


def apply_corrections(
    detected: DetectedAlbums,
    records: Mapping[int, AlbumRecord],
    rows: Sequence[CorrectionRow],
    corrections: Sequence[ResolvedCorrection],
) -> AlbumLayout:
    """Fold `rows`, with their ids in `corrections`, over `detected`. No argument is modified."""
    layout = AlbumLayout(detected, records, rows, corrections)
    for row, resolved in zip(rows, corrections, strict=True):
        layout.apply_row(row, resolved)
    for outcome in layout.outcomes:
        # A later row may have filled an album that was empty when its attribute was set.
        if outcome.row.field in (*FIELDS, NAME, COVER) and outcome.album and outcome.album.size:
            outcome.is_found = True
    return layout


def _get_sort_times(capture_times: Indices) -> Indices:
    """Return `capture_times` with undated photos after all others."""
    return np.where(capture_times == UNDATED, np.iinfo(np.intp).max, capture_times)
