"""Photos grouped into albums, in the order for models and in the order for sampling."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.features.store import FeatureStore, iterate_group_vectors
from albumevents.library.catalog.rows import PHOTO_ORDER, drop_copies, filter_by_albums, has_hash_in
from albumevents.storage.arrays import Floats, Indices, normalize_vectors

MAX_PHOTOS_PER_MEAN = 100

# Quick mode's sample size per album after each round, and the typical final sample size.
SAMPLE_SIZES = (6, 9, 13, 19, 28, 42, 63, 94, 150)
TYPICAL_SAMPLE_SIZE = 19
GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class AlbumValues:
    """A row of `values` for each photo; an album's rows are consecutive."""

    values: Floats
    starts: Indices
    sizes: Indices

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Floats]:
        return (
            self.values[start : start + size]
            for start, size in zip(self.starts, self.sizes, strict=True)
        )

    def __getitem__(self, albums: Indices) -> "AlbumValues":
        """Return the albums at the indices `albums`, without copying `values`."""
        return AlbumValues(self.values, self.starts[albums], self.sizes[albums])

    def stack_rows(self) -> Floats:
        """Return the rows of all albums as one array."""
        return np.concatenate(list(self))

    def compute_means(self) -> Floats:
        """Return each album's mean row (eq. 3 of Guo et al.), with shape (albums, dimensions)."""
        return np.array([photos.mean(axis=0) for photos in self])


@dataclass(frozen=True)
class AlbumIndex:
    """A catalog's photos sorted by album, with each album's first row and size."""

    names: list[str]
    photos: pa.Table
    """Catalog rows, sorted by album, time and path. Of an album's copies, only one."""
    starts: Indices
    sizes: Indices
    files: pa.Table
    """The sorted catalog rows, including every copy."""

    @classmethod
    def from_catalog(cls, catalog: pa.Table, failed: Collection[str] = ()) -> Self:
        """Index `catalog`, without photos that have no album or whose hash is in `failed`."""
        has_failed = has_hash_in(catalog, failed)
        order = [("album", "ascending"), *PHOTO_ORDER]
        files = catalog.filter(pc.and_not(catalog["album"].is_valid(), has_failed)).sort_by(order)
        photos = drop_copies(files)
        names, sizes = pc.value_counts(photos["album"]).flatten()
        sizes = np.asarray(sizes, np.intp)
        return cls(names.to_pylist(), photos, np.cumsum(sizes) - sizes, sizes, files)

    @property
    def hashes(self) -> list[str]:
        hashes: list[str] = self.photos["photo_hash"].to_pylist()
        return hashes

    def select_albums(self, names: list[str]) -> Self:
        """Return the index of the albums `names`."""
        if len(names) == len(self.names):
            return self
        return self.from_catalog(filter_by_albums(self.files, names))

    def split_by_album(self, values: Floats) -> AlbumValues:
        """Split `values`, which has a row for each of `photos`, by album."""
        return AlbumValues(values, self.starts, self.sizes)


def compute_mean_embeddings(albums: AlbumIndex, store: FeatureStore) -> Floats:
    """Return each album's unit mean embedding, from at most `MAX_PHOTOS_PER_MEAN` photos."""
    hashes = albums.hashes
    sampled_hashes = (
        hashes[start : start + size : -(-size // MAX_PHOTOS_PER_MEAN)]
        for start, size in zip(albums.starts, albums.sizes, strict=True)
    )
    return normalize_vectors(
        np.array([photos.mean(axis=0) for photos in iterate_group_vectors(store, sampled_hashes)])
    )


def compute_spread_order(count: int) -> Indices:
    """Return a permutation of `count` indices in which every prefix is spread evenly.

    Both ends come first, since they date the album; then steps of the golden ratio.
    """
    inner = (np.arange(1, count - 1) * GOLDEN_RATIO % 1).argsort().argsort() + 1
    return np.concatenate([[0, count - 1], inner])[:count]


def compute_spread_ranks(sizes: Indices) -> Indices:
    """Return each photo's rank, for consecutive albums, in its album's `compute_spread_order`."""
    by_size = {size: compute_spread_order(size).argsort() for size in np.unique(sizes)}
    return np.concatenate([np.empty(0, np.intp), *(by_size[size] for size in sizes)])
