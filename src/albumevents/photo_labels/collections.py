"""The sets of photos within which labels propagate, ordered independently of file names."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.library.catalog.capture_time import DAY_ONLY
from albumevents.library.catalog.rows import drop_copies, factorize_strings, find_original_rows
from albumevents.storage.arrays import Floats, Indices, Mask

PHOTO_BATCH_SIZE = 20_000


@dataclass(frozen=True)
class Collections:
    """Photos in collections: an album without its copies, or one photo that has no album."""

    photos: pa.Table
    """Catalog rows. A collection's are consecutive: first the timed ones, in order of time."""
    sizes: Indices
    first_row: int = 0
    """The index of this batch's first row among all photos."""

    @classmethod
    def from_catalog(cls, catalog: pa.Table) -> Self:
        """Sort `catalog` into collections. A date without a time of day counts as undated."""
        order = [(column, "ascending") for column in ("album", "taken", "photo_hash", "path")]
        # A date alone does not give the time gap between two photos of that day.
        is_date_only = pc.ends_with(catalog["time_source"], DAY_ONLY).fill_null(False)
        taken = pc.if_else(is_date_only, None, catalog["taken"])
        photos = catalog.drop_columns("taken").append_column("taken", taken).sort_by(order)
        photos = drop_copies(photos)
        albums = factorize_strings(photos["album"])
        starts = np.flatnonzero((albums < 0) | (albums != np.r_[-1, albums[:-1]]))
        return cls(photos, np.diff(np.r_[starts, len(photos)]))

    def __len__(self) -> int:
        return len(self.photos)

    @property
    def starts(self) -> Indices:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def rows(self) -> slice:
        return slice(self.first_row, self.first_row + len(self))

    @property
    def hashes(self) -> list[str]:
        hashes: list[str] = self.photos["photo_hash"].to_pylist()
        return hashes

    def iterate_spans(self) -> Iterator[slice]:
        """Yield each collection's slice of rows."""
        return (
            slice(start, start + size) for start, size in zip(self.starts, self.sizes, strict=True)
        )

    def sum_by_collection(self, values: Floats | Mask) -> Floats:
        """Return, for each photo, the sum of `values` over its collection."""
        sums: Floats = np.add.reduceat(values, self.starts, dtype=np.float64)
        return sums.repeat(self.sizes, axis=0)

    def find_rows(self, catalog: pa.Table) -> Indices:
        """Return, for each row of `catalog`, the row of that photo or its original in `photos`."""
        return find_original_rows(self.photos, catalog)

    def get_labels(self, truth: pa.Table, field: str, *, held_out: bool) -> dict[int, list[str]]:
        """Return the labels of `field` by row, from the `PHOTO_LABELS` table `truth`."""
        field_rows = truth.filter(
            pc.and_(pc.equal(truth["field"], field), pc.equal(truth["held_out"], held_out))
        )
        return dict(
            zip(self.find_rows(field_rows).tolist(), field_rows["labels"].to_pylist(), strict=True)
        )

    def iterate_batches(self) -> Iterator["Collections"]:
        """Yield whole collections in batches of about `PHOTO_BATCH_SIZE` photos."""
        starts = self.starts
        boundaries = np.flatnonzero(np.diff(starts // PHOTO_BATCH_SIZE)) + 1
        for part in np.split(np.arange(len(starts)), boundaries):
            if len(part):
                first, sizes = int(starts[part[0]]), self.sizes[part]
                yield Collections(self.photos.slice(first, sizes.sum()), sizes, first)
