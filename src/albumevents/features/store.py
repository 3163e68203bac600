"""The feature store: immutable Parquet shards, keyed by content hash and extractor identity."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from albumevents.errors import UserError
from albumevents.storage.access import get_readers_at
from albumevents.storage.arrays import Floats, Indices, Mask, Tree
from albumevents.storage.files import compute_digest, write_json
from albumevents.storage.migrations import FEATURE_STORE_FORMAT, DamagedFileError
from albumevents.storage.shards import ShardWriter, list_shards, read_shard_files, read_shards

CHUNK_ROW_COUNT = 2048
Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class FeatureSpace:
    """A kind of feature. Values are comparable exactly when name and identity are equal."""

    name: str
    identity: Mapping[str, Any]
    """Everything that determines the values: model revision and preprocessing, not the runtime."""

    def to_tree(self) -> Tree:
        """Return the stored form, which `from_tree` reads."""
        return {"name": self.name, "identity": self.identity}

    @classmethod
    def from_tree(cls, tree: Tree) -> "FeatureSpace":
        return cls(name=tree["name"], identity=tree["identity"])


class HashIndex:
    """An index of a column of photo hashes, at 16 bytes per row. A set of strings takes 150."""

    def __init__(self, hashes: pa.ChunkedArray) -> None:
        self._sorted = np.sort(integers := self._hash_to_integers(hashes))
        self.codes: Indices = self._sorted.searchsorted(integers)
        """A code for each row, less than the row count. Rows with equal hashes have equal codes."""

    def find(self, hashes: pa.ChunkedArray) -> Indices:
        """Return the codes of those `hashes` that are in the indexed column."""
        codes, is_found = self.match(hashes)
        return codes[is_found]

    def match(self, hashes: pa.ChunkedArray) -> tuple[Indices, Mask]:
        """Return a code for each of `hashes`, and a mask of the codes that are valid matches."""
        integers = self._hash_to_integers(hashes)
        codes: Indices = self._sorted.searchsorted(integers)
        return codes, codes < self._sorted.searchsorted(integers, "right")

    def deduplicate_rows(self, rows: Indices) -> Indices:
        """Return `rows` in order, keeping only the first row for each hash."""
        return rows[np.sort(np.unique(self.codes[rows], return_index=True)[1])]

    @staticmethod
    def _hash_to_integers(hashes: pa.ChunkedArray) -> NDArray[np.int64]:
        """Hash with a per-process salt. A million photos collide once in 30 million runs."""
        slices = (
            hashes[start : start + 10_000].to_pylist() for start in range(0, len(hashes), 10_000)
        )
        return np.fromiter(map(hash, chain.from_iterable(slices)), np.int64, len(hashes))


class VectorCache:
    """An in-memory copy of some of a store's vectors."""

    contents: tuple[dict[str, int], NDArray[Any]] = ({}, np.empty((0, 0)))
    """The row index of each key, and the matrix. One tuple, so that threads see both replaced."""

    def get_rows(
        self, keys: Sequence[str], project: Callable[[Floats], Floats]
    ) -> NDArray[Any] | None:
        """Return `project` of the rows for `keys`, or None unless all of them are cached."""
        (rows_by_key, matrix), result = self.contents, None
        if not all(key in rows_by_key for key in keys):
            return None
        for start in range(0, len(keys), CHUNK_ROW_COUNT):
            values = project(
                matrix[[rows_by_key[key] for key in keys[start : start + CHUNK_ROW_COUNT]]]
            )
            if result is None:
                result = np.empty((len(keys), values.shape[1]), values.dtype)
            result[start : start + len(values)] = values
        return result


_memory_caches: WeakValueDictionary[Path, VectorCache] = WeakValueDictionary()


class FeatureStore:
    """The directory of one feature space under `root`. Concurrent jobs may append to it."""

    def __init__(self, root: Path, space: FeatureSpace) -> None:
        self.space = space
        self.directory = root / f"{space.name}-{compute_digest(space.identity)}"
        self._manifest_path = self.directory / "space.json"
        try:
            self._has_manifest = bool(FEATURE_STORE_FORMAT.read_json(self._manifest_path, dict))
        except (FileNotFoundError, DamagedFileError):  # Each shard also records its version.
            self._has_manifest = False

    def create_writer(self, runtime: str) -> ShardWriter:
        """Return a writer for tables from `create_store_table`. Its shards record `runtime`."""
        if not self._has_manifest:
            manifest = {"format": FEATURE_STORE_FORMAT.version, **self.space.to_tree()}
            write_json(manifest, self._manifest_path)
        return ShardWriter(self.directory, runtime=runtime)

    def locate_keys(self, keys: set[str]) -> dict[str, Path]:
        """Map each of `keys` that is stored to the oldest shard that contains it."""
        return {
            key: path
            for path, shard in read_shard_files(reversed(list_shards(self.directory)), ["key"])
            for key in shard["key"].to_pylist()
            if key in keys
        }

    def search(self, index: HashIndex) -> tuple[Mask, set[Path]]:
        """Return a mask of the stored rows of `index`, and the oldest shards that contain them."""
        is_stored, shard_paths = np.zeros(len(index.codes), bool), set()
        for path, shard in read_shards(self.directory, ["key"]):
            if not is_stored[codes := index.find(shard["key"])].all():
                is_stored[codes] = True
                shard_paths.add(path)
        return is_stored[index.codes], shard_paths

    def find_shards(self, index: HashIndex, *, may_be_missing: Mask) -> set[Path]:
        """Return the shards that contain the rows of `index`.

        Raises `UserError` if a row outside the mask `may_be_missing` is not stored, as when another
        run has quarantined a damaged shard.
        """
        is_stored, shard_paths = self.search(index)
        if not (is_stored | may_be_missing).all():
            raise _create_missing_error(self.directory)
        return shard_paths

    def cache_in_memory(self, keys: Sequence[str]) -> VectorCache:
        """Load the vectors of `keys` into memory, replacing any that were cached before.

        While the result is referenced, this process reads those vectors from memory.
        """
        cache = _memory_caches.setdefault(self.directory, VectorCache())
        cache.contents = {key: row for row, key in enumerate(keys)}, self.read_matrix(keys)
        return cache

    def read_vectors(
        self, keys: Sequence[str], project: Callable[[Floats], Floats] = np.asarray
    ) -> Vectors:
        """Return a float32 row for each of `keys`. Raises `UserError` if one is not stored.

        `project` is applied to the rows of each shard as it is read, which bounds memory.
        """
        return self.read_matrix(
            keys, lambda stored: np.asarray(project(stored.astype(np.float32)), np.float32)
        )

    def read_matrix(
        self, keys: Sequence[str], project: Callable[[Floats], Floats] = np.asarray
    ) -> NDArray[Any]:
        """Return a row for each of `keys` in the stored dtype, reading each shard at most once.

        `project` is applied to each shard's rows. Raises `UserError` if a key is not stored.
        """
        if (cache := _memory_caches.get(self.directory)) and (
            cached_rows := cache.get_rows(keys, project)
        ) is not None:
            return cached_rows
        unread_rows: dict[str, int] = {}
        first_rows = np.array(
            [unread_rows.setdefault(key, row) for row, key in enumerate(keys)], np.intp
        )
        shard_paths = (
            path
            for path, shard in read_shards(self.directory, ["key"])
            if not unread_rows.keys().isdisjoint(shard["key"].to_pylist())
        )
        result = np.empty((0, 0), np.float32)
        for _, shard in read_shard_files(shard_paths):
            # Popping makes the oldest value win where two jobs stored the same key.
            target_rows = np.array([unread_rows.pop(key, -1) for key in shard["key"].to_pylist()])
            stored = shard["value"].combine_chunks().flatten().to_numpy().reshape(len(shard), -1)
            values = project(stored[target_rows >= 0])
            if not result.size:
                result = np.empty((len(keys), values.shape[1]), values.dtype)
            result[target_rows[target_rows >= 0]] = values
        if unread_rows:
            raise _create_missing_error(self.directory)
        repeated_rows = np.flatnonzero(first_rows != np.arange(len(keys)))
        result[repeated_rows] = result[first_rows[repeated_rows]]
        return result


class FeatureReader:
    """Reads values that are too large to load at once, opening only the shards that it needs."""

    def __init__(self, store: FeatureStore, keys: Iterable[str]) -> None:
        self._directory, self._shards = store.directory, store.locate_keys(set(keys))

    def read_values(self, keys: Sequence[str]) -> pa.Array:
        """Return the value of each of `keys`. Raises `UserError` if one is not stored."""
        requested_keys = pa.array(keys, pa.string())
        paths = sorted({self._shards[key] for key in keys if key in self._shards})
        tables = [
            shard.filter(pc.is_in(shard["key"], requested_keys))
            for _, shard in read_shard_files(paths)
        ]
        if not tables:
            raise _create_missing_error(self._directory)
        table = pa.concat_tables(tables)
        if (indices := pc.index_in(requested_keys, table["key"])).null_count:
            raise _create_missing_error(self._directory)
        return table["value"].take(indices).combine_chunks()


def restrict_shard_permissions(root: Path, index: HashIndex) -> None:
    """Restrict the permissions of existing shards that contain any photo of `index`.

    This applies only if the store `root` has an access limit, which earlier runs may not have had.
    """
    if readers := get_readers_at(root):
        shard_paths = (path for directory in root.glob("*/") for path in list_shards(directory))
        for path, shard in read_shard_files(filter(readers.is_exceeded_by, shard_paths), ["key"]):
            if len(index.find(shard["key"])):
                readers.restrict(path)


def _create_missing_error(directory: Path) -> UserError:
    return UserError(
        f"Features are missing from {directory}, or were damaged: "
        "run the same command again to compute them."
    )


def create_store_table(keys: Sequence[str], values: pa.Array) -> pa.Table:
    """Return a table in the store's schema. `values` may have any Arrow type."""
    return pa.table({"key": pa.array(keys, pa.string()), "value": values})


def matrix_to_arrow(matrix: NDArray[np.floating]) -> pa.Array:
    """Convert a 2-D array to an Arrow array with one fixed-size list for each row."""
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def arrow_to_matrix(values: pa.Array) -> Vectors:
    """Convert a non-empty Arrow array of equal-length lists to a float32 matrix."""
    flat: Vectors = values.flatten().to_numpy().astype(np.float32)
    return flat.reshape(len(values), -1)


def iterate_group_vectors(store: FeatureStore, groups: Iterable[Sequence[str]]) -> Iterator[Floats]:
    """Yield a float32 matrix for each group of photo hashes, with one row for each hash.

    All rows are loaded at once in half precision: 1.5 GB for a million photos. A group may span any
    shards, so reading groups separately would take time quadratic in the library size.
    """
    groups = list(groups)
    matrix = store.read_matrix(list(chain.from_iterable(groups)))
    for start, stop in pairwise(accumulate(map(len, groups), initial=0)):
        yield matrix[start:stop].astype(np.float32)
