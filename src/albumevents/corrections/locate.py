"""Read the corrections CSV file, and resolve the path and hash in each row to a photo id."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from posixpath import basename

import numpy as np
import pyarrow as pa

from albumevents.corrections.history import CorrectionsHistory, describe_lost_rows
from albumevents.corrections.matching import match_photos
from albumevents.corrections.sheet import (
    HIDDEN,
    PHOTO,
    Correction,
    assign_row_ids,
    get_hash_suffix,
    parse_corrections,
)
from albumevents.corrections.state import (
    CorrectionState,
    PhotoTable,
    ResolvedCorrection,
    find_indices,
    load_state,
    lock_state,
    save_state,
)
from albumevents.library.csv_document import read_csv_bytes
from albumevents.library.csv_values import PhotoFinder
from albumevents.library.labels import FIELDS
from albumevents.storage.records import get_last_library
from albumevents.storage.tables import CORRECTIONS

log = logging.getLogger(__name__)


def locate_corrections(
    csv_path: Path, catalog: pa.Table, *, root: Path, state_path: Path
) -> pa.Table:
    """Return the rows of the CSV, each with the current path and hash of its photo in `catalog`.

    This updates the state file `state_path`, and the CSV file's history beside it. `root` is the
    photo directory. A CSV file that does not exist has no rows.
    """
    if not csv_path.exists():
        return CORRECTIONS.empty_table()
    with lock_state(state_path):
        data, history = read_csv_bytes(csv_path), CorrectionsHistory(csv_path, state_path.parent)
        rows = parse_corrections(data, csv_path)
        lost_rows = history.find_lost_rows(data, rows.values())
        history.add_version(data, lost_rows)
        if lost_rows:
            log.warning("Warning: %s See %s", describe_lost_rows(lost_rows), history.lost_path)
        locator = PhotoLocator(catalog, root, csv_path, state_path.parent)
        state, located = locator.locate_rows(rows, lost_rows, load_state(state_path))
        if state.corrections or state_path.exists():
            save_state(state, state_path)
    return located


class PhotoLocator:
    """Resolves the photo of each row against one catalog."""

    def __init__(self, catalog: pa.Table, root: Path, csv_path: Path, results: Path) -> None:
        self.catalog, self.files = catalog, PhotoTable.from_catalog(catalog)
        self.root, self.csv_path, self.previous_root = root, csv_path, get_last_library(results)

    def get_hash(self, path: str) -> str | None:
        """Return the hash of the file at `path`, or None if the catalog does not have it."""
        return self._hashes_by_path.get(path)

    def locate_rows(
        self,
        rows: Mapping[int, Correction],
        lost_rows: Sequence[Correction],
        state: CorrectionState,
    ) -> tuple[CorrectionState, pa.Table]:
        """Return the updated state, and the table of corrections for `rows`, which are by line.

        The state keeps the ids of `rows` and of `lost_rows`, and drops those of all other rows.
        """
        photos, row_ids = match_photos(state, self.files), assign_row_ids(list(rows.values()))
        records, unused = _align_records(state.corrections, [key for _, key in row_ids])
        lost_keys = {key for _, key in assign_row_ids(lost_rows)}
        removed = {old.written_path: old for old in unused if old.row_key not in lost_keys}
        same_path = {old.written_path: old for old in state.corrections if old.photo_id is not None}
        corrections = []
        for row, (_, key), record in zip(rows.values(), row_ids, records, strict=True):
            is_new_manual_row = record is None and row.path and not row.correction_id
            record = record or ResolvedCorrection(key, row.path)
            if record.photo_id is None and (row.photo_hash or record.album_id is None):
                record = self._resolve_photo(row, record, photos)
            if is_new_manual_row:
                record = _inherit_ids(record, removed.get(row.path), same_path.get(row.path))
            corrections.append(record)

        photo_ids = np.array([record.photo_id or 0 for record in corrections], np.intp)
        indices, table_rows = find_indices(photos.photo_id, photo_ids).tolist(), []
        for position, (line, row) in enumerate(rows.items()):
            record, path, photo_hash = corrections[position], None, row.photo_hash
            if record.photo_id is not None:
                path, photo_hash = self._get_current_file(row, photos, indices[position])
            if row.field == HIDDEN and photo_hash and photo_hash not in record.photo_hashes:
                record = record._replace(photo_hashes=[*record.photo_hashes, photo_hash])
                corrections[position] = record
            table_rows.append(
                row._asdict()
                | {"line": line, "id": row_ids[position][0], "key": record.row_key}
                | {"written": row.path, "path": path, "photo_hash": photo_hash}
                | {"earlier_hashes": [old for old in record.photo_hashes if old != photo_hash]}
            )
        corrections += [record for record in unused if record.row_key in lost_keys]
        located = pa.Table.from_pylist(table_rows, CORRECTIONS)
        return replace(state, photos=photos, corrections=corrections), located

    def _resolve_photo(
        self, row: Correction, record: ResolvedCorrection, photos: PhotoTable
    ) -> ResolvedCorrection:
        """Find the photo by its hash, with the path to choose among copies, or else by its path."""
        path = row.path
        if path and not row.correction_id and path not in self._indices_by_path:
            path = self._finder.find_photo(path)
        if not row.photo_hash or self.get_hash(path or "") != row.photo_hash:
            if copies := self._find_copies(get_hash_suffix(row.photo_hash)):
                path = min(copies, key=lambda copy: basename(copy) != basename(row.path or ""))
            elif row.correction_id:
                return record
            elif row.photo_hash and path in self._indices_by_path:
                # The hash is from the last run's tables, and the file has been edited since.
                record = record._replace(library_root=record.library_root or self.previous_root)
                if record.library_root not in (None, str(self.root)):
                    return record
        if (index := self._indices_by_path.get(path or "")) is None:
            return record
        return record._replace(photo_id=int(photos.photo_id[index]))

    def _get_current_file(
        self, row: Correction, photos: PhotoTable, index: int
    ) -> tuple[str | None, str | None]:
        """Return the path and hash of the row's photo, which is row `index` of `photos`."""
        if not photos.is_missing[index]:
            return photos.path[index], self.get_hash(photos.path[index])
        if not (copies := self._find_copies(photos.hash_suffix[index])):
            return None, row.photo_hash
        # The label of a deleted file holds for its copies, but they stay in their albums.
        applies_to_copies = row.applies_to == PHOTO and row.field in (*FIELDS, HIDDEN)
        return copies[0] if applies_to_copies else None, self.get_hash(copies[0])

    def _find_copies(self, hash_suffix: str) -> list[str]:
        return self._paths_by_suffix.get(hash_suffix, []) if hash_suffix else []

    @cached_property
    def _indices_by_path(self) -> dict[str, int]:
        return dict(zip(self.files.path, range(len(self.files)), strict=True))

    @cached_property
    def _hashes_by_path(self) -> dict[str, str]:
        columns = (self.catalog[name].to_numpy() for name in ("path", "photo_hash"))
        return dict(zip(*columns, strict=True))

    @cached_property
    def _paths_by_suffix(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path, hash_suffix in zip(self.files.path, self.files.hash_suffix, strict=True):
            paths[hash_suffix].append(path)
        return paths

    @cached_property
    def _finder(self) -> PhotoFinder:
        return PhotoFinder(self.files.path.tolist(), self.root, self.csv_path)


def _align_records(
    previous: Sequence[ResolvedCorrection], keys: Sequence[str]
) -> tuple[list[ResolvedCorrection | None], list[ResolvedCorrection]]:
    """Return the record in `previous` for each of `keys`, and the records that are left over.

    Identical rows may refer to different albums, and their keys differ only in an ordinal that
    changes when one is deleted. So their neighbours decide which is which.
    """
    previous_keys = [record.row_key for record in previous]
    if previous_keys == keys[: len(previous)]:
        return [*previous, *[None] * (len(keys) - len(previous))], []
    old, new = (
        [key if " " in key else key.partition("-")[0] for key in row_keys] + [""]
        for row_keys in (previous_keys, keys)
    )
    records: list[ResolvedCorrection | None] = [None] * len(keys)
    unused = dict(enumerate(previous))
    for offsets in (-1, 0, 1), (-1, 0), (0, 1), (0,):
        candidates = defaultdict(list)
        for index in reversed(unused):
            candidates[tuple(old[index + offset] for offset in offsets)].append(index)
        for index, key in enumerate(keys):
            if records[index] is None and (
                matches := candidates.get(tuple(new[index + offset] for offset in offsets))
            ):
                records[index] = unused.pop(matches.pop())._replace(row_key=key)
    return records, list(unused.values())


def _inherit_ids(
    record: ResolvedCorrection,
    replaced: ResolvedCorrection | None,
    same_path: ResolvedCorrection | None,
) -> ResolvedCorrection:
    """Give a new row the fallback ids that apply if its path is outdated.

    `replaced` is a row with that path which has just been removed: the new row is an edit of it.
    `same_path` is any row with that path whose photo is known.
    """
    if record.photo_id is None and same_path:
        record = record._replace(photo_id=same_path.photo_id)
    if replaced:
        record = record._replace(
            replaced_album_id=replaced.album_id, replaced_target_id=replaced.target_album_id
        )
        if replaced.photo_id == record.photo_id:
            record = record._replace(
                source_album_id=replaced.source_album_id, tied_photo_ids=replaced.tied_photo_ids
            )
    return record
