"""Resolve the names and references in each row of the CSV file to album ids, once."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from albumevents.corrections.applying import AlbumLayout, CorrectionRow, DetectedAlbums
from albumevents.corrections.sheet import (
    ALBUM,
    COVER,
    HIDDEN,
    NAME,
    SPLIT,
    AlbumReference,
)
from albumevents.corrections.state import (
    NO_ALBUM,
    AlbumRecord,
    ResolvedCorrection,
)
from albumevents.library.file_names import fold_name
from albumevents.storage.files import compute_digest

# The fraction of a row's `member_sample` that an album must contain.
MIN_SAMPLE_OVERLAP = 0.25


def resolve_corrections(
    detected: DetectedAlbums,
    albums: Mapping[int, AlbumRecord],
    rows: Sequence[CorrectionRow],
    corrections: Sequence[ResolvedCorrection],
) -> tuple[list[ResolvedCorrection], dict[int, AlbumRecord]]:
    """Fill in the album ids that `corrections` lack. An id that is already there never changes.

    A name in `rows` means the album that has it after the preceding rows. Returns the corrections,
    and `albums` together with those that the rows create.
    """
    resolver = _AlbumResolver(detected, albums, rows, corrections)
    resolved = [resolver.resolve_row(*pair) for pair in zip(rows, corrections, strict=True)]
    return resolved, resolver.albums


class _AlbumResolver:
    def __init__(
        self,
        detected: DetectedAlbums,
        albums: Mapping[int, AlbumRecord],
        rows: Sequence[CorrectionRow],
        corrections: Sequence[ResolvedCorrection],
    ) -> None:
        self.detected, self.index, self.albums = detected, detected.index, dict(albums)
        self._layout = AlbumLayout(detected, self.albums, rows, corrections)
        # Rows are applied only when a later one needs the names that they leave.
        self._unapplied: list[tuple[CorrectionRow, ResolvedCorrection]] = []
        self._ids_by_reference: dict[str, int | None] = {}
        self._ids_by_creator = {a.created_by_correction_id: key for key, a in albums.items()}
        self._target_ids = {correction.target_album_id for correction in corrections}

    def _get_layout(self) -> AlbumLayout:
        for row, record in self._unapplied:
            self._layout.apply_row(row, record)
        self._unapplied.clear()
        return self._layout

    def resolve_row(self, row: CorrectionRow, record: ResolvedCorrection) -> ResolvedCorrection:
        """Resolve the next row of the CSV file."""
        needs_album = not (row.is_photo_move or row.is_photo_label)
        if row.album_id or row.into_id:
            record = self._resolve_references(row, record, needs_album=needs_album)
        # A row for the album of an unassigned photo waits for that photo to be detected in one.
        is_waiting = record.album_id == record.source_album_id == NO_ALBUM
        if is_waiting and self._get_source_id(record) not in (None, NO_ALBUM):
            record = record._replace(album_id=None, target_album_id=None, source_album_id=None)
        if record.album_id is None and needs_album and not row.album_id and row.field != HIDDEN:
            record = self._resolve_album(row, record)
        if record.target_album_id is None and self._needs_target(row, record):
            record = record._replace(target_album_id=self._find_target(row, record))
        if record.is_target_named is None and not row.is_photo_move:
            target = self._layout.get_album(record.target_album_id)
            if target and not target.is_created:
                is_named = self.detected.is_directory_name(target.initial_name)
                record = record._replace(is_target_named=is_named)
        if row.field == SPLIT and record.tied_photo_ids is None:
            record = self._resolve_split_position(record)
        self._unapplied.append((row, record))
        return record

    def _resolve_references(
        self, row: CorrectionRow, record: ResolvedCorrection, *, needs_album: bool
    ) -> ResolvedCorrection:
        """Resolve the `album_id` and `into_id` cells, which count before the path and the value."""
        known, references = record.references or {}, {}
        album_text = row.album_id if needs_album else None
        for text in filter(None, (album_text, row.into_id)):
            album_id = known[text] if text in known else self._resolve_reference(text)
            if album_id is not None:
                references[text] = album_id
        return record._replace(
            references=references,
            album_id=references.get(album_text) if album_text else record.album_id,
            target_album_id=references.get(row.into_id) if row.into_id else record.target_album_id,
        )

    def _get_source_id(self, record: ResolvedCorrection) -> int | None:
        items = self.index.find_items(record.photo_id)
        return self.detected.get_album_id(items[0]) if len(items) == 1 else None

    def _resolve_album(self, row: CorrectionRow, record: ResolvedCorrection) -> ResolvedCorrection:
        layout, items = self._get_layout(), self.index.find_items(record.photo_id)
        if record.member_sample:
            return record._replace(album_id=self._find_by_sample(record.member_sample, items))
        name = (row.written or "").replace("\\", "/").removeprefix("./").rstrip("/")
        album = layout.find_album(name)
        album = album or (layout.get_item_album(items[0]) if len(items) == 1 else None)
        if album:
            return record._replace(album_id=album.album_id)
        if len(items) == 1 and row.field != COVER:
            return record._replace(album_id=NO_ALBUM, source_album_id=self._get_source_id(record))
        is_replaceable = not items and record.replaced_album_id in self.albums
        return record._replace(album_id=record.replaced_album_id) if is_replaceable else record

    def _find_by_sample(self, sample: Collection[str], items: list[int]) -> int | None:
        layout = self._get_layout()

        def get_albums(indices: Iterable[int]) -> set[int]:
            return {album.album_id for album in map(layout.get_item_album, indices) if album}

        counts = Counter(
            key for hash_suffix in sample for key in get_albums(self.index.find_copies(hash_suffix))
        )
        best = max(counts, key=lambda key: (counts[key], key in get_albums(items)), default=None)
        return (
            best if best is not None and counts[best] >= MIN_SAMPLE_OVERLAP * len(sample) else None
        )

    def _resolve_reference(self, text: str) -> int | None:
        if text not in self._ids_by_reference:
            reference = AlbumReference.parse(text)
            self._ids_by_reference[text] = (
                self._get_created_id(reference.created_by)
                if reference.created_by
                else self.detected.find_album_id(reference)
            )
        return self._ids_by_reference[text]

    def _get_created_id(self, creator: str) -> int:
        if creator not in self._ids_by_creator:
            self._ids_by_creator[creator] = album_id = max(self.albums, default=-1) + 1
            self.albums[album_id] = AlbumRecord(created_by_correction_id=creator)
        return self._ids_by_creator[creator]

    def _needs_target(self, row: CorrectionRow, record: ResolvedCorrection) -> bool:
        if row.negate or row.into_id or not self.detected.can_regroup:
            return False
        if row.is_photo_move:
            return bool(self.index.find_items(record.photo_id))
        fields = (ALBUM, SPLIT, NAME) if record.album_id == NO_ALBUM else (ALBUM, SPLIT)
        return record.album_id is not None and row.field in fields

    def _find_target(self, row: CorrectionRow, record: ResolvedCorrection) -> int | None:
        layout = self._get_layout()
        album = layout.get_album(record.album_id)
        if record.album_id not in (None, NO_ALBUM) and not (album and album.size):
            return None
        if target := layout.find_album(row.value or ""):
            return target.album_id
        if album and row.field == ALBUM:
            return album.album_id  # A rename.
        # If only the name in a row was edited, later rows still mean the album that it creates.
        replaced_id = record.replaced_target_id
        replaced = layout.get_album(replaced_id) if replaced_id in self.albums else None
        is_reusable = row.field == SPLIT or replaced_id not in self._target_ids
        if replaced and replaced.is_created and not replaced.size and is_reusable:
            return replaced.album_id
        # The name identifies it, so that it outlasts the removal of the row that created it.
        album_id = self._get_created_id(compute_digest(fold_name(row.value or row.key)))
        is_in_use = (existing := layout.get_album(album_id)) and existing.size
        return self._get_created_id(compute_digest(row.key)) if is_in_use else album_id

    def _resolve_split_position(self, record: ResolvedCorrection) -> ResolvedCorrection:
        layout = self._get_layout()
        album = layout.get_album(record.album_id)
        if not (album and (boundaries := layout.find_split_boundaries(record, album))):
            return record
        members = self.index.items.select_rows(layout.get_members(album))
        tied_members = members.select_rows(
            members.capture_time == self.index.photos.capture_time[boundaries[0]]
        )
        if record.source_album_id is None:
            record = record._replace(source_album_id=self._get_source_id(record))
        return record._replace(
            tied_photo_ids=tied_members.photo_id[np.argsort(tied_members.path)].tolist()
        )
