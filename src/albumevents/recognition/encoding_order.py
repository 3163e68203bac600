"""Encode first what `limit` and quick mode would need, so that an interrupted run is of use.

The order decides no result, so neither this code nor the settings that it reads rerun a job.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.grouping.group import Grouping
from albumevents.library.catalog.rows import drop_marked_copies
from albumevents.progress import format_duration
from albumevents.recognition.album_index import (
    SAMPLE_SIZES,
    TYPICAL_SAMPLE_SIZE,
    AlbumIndex,
    compute_spread_ranks,
)
from albumevents.storage.arrays import Indices, Mask
from albumevents.storage.tables import CORRECTIONS

# The newest albums come first, whole, up to this fraction of the library.
NEWEST_FRACTION = 0.01
# A larger library is grouped this many photos at a time, to bound memory.
BLOCK_ROWS = 100_000
# The seconds of encoding that a suggested `limit` may take.
MAX_SUGGESTED_SECONDS = 150


@dataclass(frozen=True)
class EncodingOrder:
    """The order in which to encode a catalog's photos, with their albums."""

    rows: Indices
    """Row indices of the catalog, in encoding order."""
    albums: Indices
    """Each row's album index, counted from the newest; `album_count` if it has none."""
    in_sample: Mask
    """For each row, whether quick mode is likely to need it."""
    album_count: int

    @classmethod
    def from_catalog(cls, catalog: pa.Table, group_by: str, min_album_photos: int) -> Self:
        """Order `catalog`: the newest albums, two samples of each album, the rest, then no album.

        Each pass takes the newest album first, and an album's files in the order of their paths.
        """
        catalog = drop_marked_copies(catalog)  # This matches `encode_photos`.
        grouping = Grouping(group_by, min_album_photos, limit=None)
        albums, ranks = np.full((2, len(catalog)), len(catalog) + TYPICAL_SAMPLE_SIZE, np.intp)
        by_age, count = np.asarray(pc.sort_indices(catalog, [("taken", "descending")]), np.intp), 0
        for start in range(0, len(catalog), BLOCK_ROWS):
            rows = np.sort(by_age[start : start + BLOCK_ROWS])
            # `take` would copy the whole of a chunked catalog.
            block = catalog.filter(np.bincount(rows, minlength=len(catalog)) > 0)
            block = block.combine_chunks().append_column("row", pa.array(rows))
            block = grouping.group_without_features(block, CORRECTIONS.empty_table())
            index = AlbumIndex.from_catalog(
                block.select(["album", "taken", "path", "photo_hash", "row"])
            )
            newest_first = index.photos.sort_by([("taken", "descending"), ("album", "descending")])
            album_rows = np.asarray(index.photos["row"])
            albums[album_rows] = count + np.asarray(
                pc.index_in(index.photos["album"], newest_first["album"].unique()), np.intp
            )
            ranks[album_rows] = compute_spread_ranks(index.sizes)
            count += len(index.names)
        albums = albums.clip(max=count)
        complete_album_count = (
            np.bincount(albums).cumsum().searchsorted(NEWEST_FRACTION * len(catalog), "right")
        )
        passes = np.where(
            albums < complete_album_count,
            0,
            np.digitize(ranks, [0, SAMPLE_SIZES[0], TYPICAL_SAMPLE_SIZE]),
        )
        return cls(np.lexsort([albums, passes]), albums, ranks < TYPICAL_SAMPLE_SIZE, count)

    def format_advice(self, queue: Indices, done: int, rate: float) -> str:
        """Return text that suggests `limit` or `quick` where either halves the work, or "".

        `queue` has the rows to encode, of which `done` are finished, at `rate` photos a second.
        """
        pending_rows, suggestions = queue[done:], []
        by_limit = np.bincount(self.albums[pending_rows], minlength=self.album_count + 1).cumsum()
        limit = max(1, int(by_limit[:-1].searchsorted(MAX_SUGGESTED_SECONDS * rate, "right")))
        for setting, option, photos, result in (
            (f"limit={limit}", f"--limit {limit}", by_limit[limit - 1], "the newest albums"),
            ("quick=true", "--quick", self.in_sample[pending_rows].sum(), "all, from a sample"),
        ):
            if self.album_count and photos < len(pending_rows) / 2:
                time = (
                    f"about {format_duration(photos / rate)} of encoding" if photos else "at once"
                )
                suggestions.append(f"  `{setting}` or `{option}` labels {result}: {time}")
        header = "For a result sooner, press Ctrl-C, which keeps what is done, and run again with:"
        return "\n".join([header, *suggestions]) if suggestions else ""
