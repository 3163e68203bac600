"""The state of the corrections: ids for photos and albums, and the ids that each row refers to.

The tables are immutable, and hold one array for each column.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic_core import to_json

from albumevents.corrections.sheet import HASH_SUFFIX_LENGTH
from albumevents.storage.arrays import Indices, Mask
from albumevents.storage.files import write_atomically
from albumevents.storage.layout import CORRECTIONS_LOCK
from albumevents.storage.locks import acquire_file_lock
from albumevents.storage.migrations import CORRECTION_STATE_FORMAT, VERSION_KEY, Document

NO_ALBUM = -1
"""The album id, and the album index, of a photo that is in no album."""
UNDATED = 0
CATALOG_COLUMNS = ["path", "photo_hash", "taken"]
Strings = NDArray[np.object_]


@dataclass(frozen=True, eq=False)
class _Table:
    def _get_columns(self) -> list[NDArray[Any]]:
        return [getattr(self, column.name) for column in fields(self)]

    def __len__(self) -> int:
        return len(self._get_columns()[0])

    def select_rows(self, selection: Indices | Mask | slice) -> Self:
        """Return a table of the rows that `selection` indexes."""
        return type(self)(*(column[selection] for column in self._get_columns()))

    def append_rows(self, other: Self) -> Self:
        """Return a table of these rows, followed by those of `other`."""
        pairs = zip(self._get_columns(), other._get_columns(), strict=True)
        return type(self)(*map(np.concatenate, pairs))


@dataclass(frozen=True, eq=False)
class PhotoTable(_Table):
    """One row for each file: those of the catalog in its order, and then the missing ones."""

    photo_id: Indices
    path: Strings
    hash_suffix: Strings
    capture_time: Indices
    """The capture time in microseconds since 1970, or `UNDATED`."""
    is_missing: Mask

    @classmethod
    def from_catalog(cls, catalog: pa.Table) -> Self:
        """Number the distinct paths of `catalog`. A data set may list a file in several rows."""
        first_indices = pc.index_in(catalog["path"].unique(), catalog["path"])
        files = catalog.select(CATALOG_COLUMNS).take(first_indices)
        return cls(
            np.arange(len(files)),
            files["path"].to_numpy(),
            pc.utf8_slice_codeunits(files["photo_hash"], -HASH_SUFFIX_LENGTH).to_numpy(),
            get_capture_times(files),
            np.zeros(len(files), bool),
        )


@dataclass(frozen=True, eq=False)
class MemberTable(_Table):
    """One row for each photo, with its album in the last grouping."""

    photo_id: Indices
    album_id: Indices
    """The id of the photo's album before the corrections."""
    corrected_album_id: Indices
    directory: Strings
    """The photo's directory, or None if neither it nor `capture_time` was recorded."""
    capture_time: Indices


class AlbumRecord(NamedTuple):
    detected_name: str = ""
    created_by_correction_id: str | None = None
    is_missing: bool = False
    is_remainder: bool = False
    """True if the album is the part of a detected album that is in no corrected album."""


class ResolvedCorrection(NamedTuple):
    """The ids that one row of the CSV file refers to. An id is None until it can be resolved."""

    row_key: str
    written_path: str | None = None
    photo_id: int | None = None
    album_id: int | None = None
    """The id of the row's album, or `NO_ALBUM` if the row's photo is in no album."""
    target_album_id: int | None = None
    references: Mapping[str, int] | None = None
    """The album id for the text of each `album_id` and `into_id` cell."""
    source_album_id: int | None = None
    """The detected album of the photo when the row was resolved."""
    is_target_named: bool | None = None
    """For a merge, True if a directory had named the target, which then inherits no name."""
    tied_photo_ids: Sequence[int] | None = None
    """For a split, the photos with the same capture time, in the order in which it showed them."""
    photo_hashes: Sequence[str] = ()
    """For a hidden photo, every hash that it has had. Its unedited copies stay hidden."""
    member_sample: Sequence[str] | None = None
    """Hash suffixes of photos that identify the album, for as long as `album_id` is None."""
    replaced_album_id: int | None = None
    """The `album_id` of the row that this one is an edit of."""
    replaced_target_id: int | None = None
    library_root: str | None = None
    """The library from whose tables a hash was copied that the catalog has never had."""


@dataclass(frozen=True, eq=False)
class CorrectionState:
    photos: PhotoTable
    albums: Mapping[int, AlbumRecord]
    """The album records by album id."""
    members: MemberTable
    corrections: Sequence[ResolvedCorrection]
    """The resolved rows in the order of the CSV file, followed by the lost rows."""


# Each stored key, with the field that holds it. Renaming a field must leave its key unchanged.
_PHOTO_KEYS = {
    "photo_id": ("photo_id", np.intp),
    "path": ("path", object),
    "hash_suffix": ("hash_suffix", object),
    "capture_time": ("capture_time", np.intp),
    "is_missing": ("is_missing", bool),
}
_MEMBER_KEYS = {
    "photo_id": ("photo_id", np.intp),
    "album_id": ("album_id", np.intp),
    "corrected_album_id": ("corrected_album_id", np.intp),
    "directory": ("directory", object),
    "capture_time": ("capture_time", np.intp),
}
# In the order of the fields.
_ALBUM_KEYS = ("detected_name", "created_by_correction_id", "is_missing", "is_remainder")
_CORRECTION_KEYS = (
    *("row_key", "written_path", "photo_id", "album_id", "target_album_id", "references"),
    *("source_album_id", "is_target_named", "tied_photo_ids", "photo_hashes"),
    *("member_sample", "replaced_album_id", "replaced_target_id", "library_root"),
)


def load_state(path: Path) -> CorrectionState:
    """Read the state file `path`. If it does not exist, the state is empty."""
    if not path.exists():
        return create_empty_state()
    recovery = "restore it, or delete it to resolve the corrections from the CSV file alone"
    return CORRECTION_STATE_FORMAT.read_json(path, _parse_state, recovery=recovery)


def _parse_state(document: Document) -> CorrectionState:
    return CorrectionState(
        PhotoTable(**_parse_columns(document["photos"], _PHOTO_KEYS)),
        {
            int(album["album_id"]): _parse_record(AlbumRecord, album, _ALBUM_KEYS)
            for album in document["albums"]
        },
        MemberTable(**_parse_columns(document["album_members"], _MEMBER_KEYS)),
        [
            _parse_record(ResolvedCorrection, correction, _CORRECTION_KEYS)
            for correction in document["resolved_corrections"]
        ],
    )


def create_empty_state() -> CorrectionState:
    """Return the state of a results directory that has never had a correction."""
    photos = PhotoTable(**_parse_columns(dict.fromkeys(_PHOTO_KEYS, ()), _PHOTO_KEYS))
    members = MemberTable(**_parse_columns(dict.fromkeys(_MEMBER_KEYS, ()), _MEMBER_KEYS))
    return CorrectionState(photos, {}, members, [])


def save_state(state: CorrectionState, path: Path) -> None:
    """Write `state` to `path` atomically, unless the file already has identical content."""
    document = {
        VERSION_KEY: CORRECTION_STATE_FORMAT.version,
        "resolved_corrections": [
            _format_record(correction, _CORRECTION_KEYS) for correction in state.corrections
        ],
        "albums": [
            {"album_id": album_id, **_format_record(album, _ALBUM_KEYS)}
            for album_id, album in sorted(state.albums.items())
        ],
        "photos": _format_columns(state.photos, _PHOTO_KEYS),
        "album_members": _format_columns(state.members, _MEMBER_KEYS),
    }
    data = to_json(document)
    if not (path.exists() and path.read_bytes() == data):
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(data)


def lock_state(state_path: Path) -> AbstractContextManager[None]:
    """Exclude other writers of the CSV and of `state_path`. Acquire it before reading either."""
    return acquire_file_lock(state_path.parent / CORRECTIONS_LOCK)


def update_state(
    state: CorrectionState,
    albums: Mapping[int, AlbumRecord],
    members: MemberTable,
    corrections: Sequence[ResolvedCorrection],
) -> CorrectionState:
    """Return `state` with the newly grouped `members` and the newly resolved `corrections`.

    `albums` include the previous ones. An album or photo that is absent is kept only if a
    correction depends on it, since its drive may only be unplugged.
    """
    updated = {record.row_key: record for record in corrections}
    records = [updated.get(record.row_key, record) for record in state.corrections]
    referenced_ids = get_album_ids([*records, *corrections])
    kept_ids = referenced_ids | {key for key, album in albums.items() if album.is_remainder}
    missing_ids = [key for key in referenced_ids if albums[key].is_missing]
    previous = state.members
    is_kept = np.isin(previous.album_id, list(kept_ids))
    is_kept &= ~np.isin(previous.photo_id, members.photo_id) | np.isin(
        previous.album_id, missing_ids
    )
    retained_members = previous.select_rows(is_kept)
    # The directory of an absent photo goes out of date while the rest of its album is present.
    directories = np.where(
        np.isin(retained_members.album_id, missing_ids), retained_members.directory, np.array(None)
    )
    members = members.append_rows(replace(retained_members, directory=directories))
    used_ids = referenced_ids.union(np.unique(members.album_id).tolist())
    photo_ids = [record.photo_id for record in records if record.photo_id is not None]
    photos = state.photos
    is_used = np.isin(photos.photo_id, np.append(members.photo_id, np.array(photo_ids, np.intp)))
    if (is_obsolete := photos.is_missing & ~is_used).any():
        photos = photos.select_rows(~is_obsolete)
    albums = {key: album for key, album in albums.items() if key in used_ids}
    return CorrectionState(photos, albums, members, records)


def get_capture_times(catalog: pa.Table) -> Indices:
    """Return the `taken` column of `catalog` as microseconds, with `UNDATED` for null."""
    return np.asarray(catalog["taken"].cast(pa.int64()).fill_null(UNDATED), np.intp)


def get_album_ids(corrections: Sequence[ResolvedCorrection]) -> set[int]:
    """Return the ids of the albums that `corrections` apply to or send photos to."""
    album_ids = {row.album_id for row in corrections} | {row.target_album_id for row in corrections}
    album_ids.update(*(row.references.values() for row in corrections if row.references))
    return {album_id for album_id in album_ids if album_id is not None and album_id != NO_ALBUM}


def find_removed_paths(state_path: Path) -> set[str]:
    """Return the paths of the photos that were taken out of an album, or whose album was dissolved.

    A file that is marked as a copy is represented by its original.
    """
    state = load_state(state_path)
    members, photos = state.members, state.photos
    is_removed = (members.album_id != NO_ALBUM) & (members.corrected_album_id == NO_ALBUM)
    is_listed = np.isin(photos.photo_id, members.photo_id[is_removed]) & ~photos.is_missing
    return set(photos.path[is_listed])


def find_indices(ids: Indices, requested_ids: Indices) -> Indices:
    """Return an index in `ids` of each of `requested_ids`, or -1. All ids are non-negative."""
    indices = np.full(max(ids.max(initial=0), requested_ids.max(initial=0)) + 1, -1)
    indices[ids] = np.arange(len(ids))
    return indices[requested_ids]


def _parse_columns(
    columns: Mapping[str, Sequence[object]], keys: Mapping[str, tuple[str, type]]
) -> dict[str, NDArray[Any]]:
    if len({len(columns[key]) for key in keys}) > 1:
        raise ValueError(
            f"The columns {list(keys)} differ in length: {[len(columns[key]) for key in keys]}."
        )
    return {name: np.array(columns[key], dtype) for key, (name, dtype) in keys.items()}


def _format_columns(table: _Table, keys: Mapping[str, tuple[str, type]]) -> dict[str, list[object]]:
    return {key: getattr(table, name).tolist() for key, (name, _) in keys.items()}


def _parse_record[Record: (AlbumRecord, ResolvedCorrection)](
    record_type: type[Record], stored: Mapping[str, Any], keys: Sequence[str]
) -> Record:
    names = zip(record_type._fields, keys, strict=True)
    return record_type(**{name: stored[key] for name, key in names if stored.get(key) is not None})


def _format_record(record: tuple[object, ...], keys: Sequence[str]) -> dict[str, object]:
    pairs = zip(keys, record, strict=True)
    return {key: value for key, value in pairs if value is not None and value != ()}
