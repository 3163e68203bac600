"""Cache the hashes and metadata of files, so that a rescan opens only those that changed.

They are stored separately. A hash requires reading the whole file and stays valid, whereas metadata
comes from the header and is read again when `METADATA_VERSION` changes.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from albumevents.library.catalog import signatures
from albumevents.library.catalog.describe import FileMetadata
from albumevents.library.listing import PhotoFile
from albumevents.storage.shards import MAX_ROWS, ShardWriter, list_shards, read_shards
from albumevents.storage.tables import CATALOG

# Increment this when `read_file_metadata` returns a different result for the same file.
METADATA_VERSION = 1
HASH_SCHEMA = pa.schema(
    {"path": pa.string(), "stamp": pa.string(), "inode": pa.uint64(), "photo_hash": pa.string()}
)
METADATA_SCHEMA = pa.schema(
    [
        ("key", pa.string()),
        *(CATALOG.field(name) for name in FileMetadata._fields[:-4]),
        ("camera", pa.string()),
        ("is_decoded", pa.bool_()),
        ("utc_offset", pa.int16()),
        ("problem", pa.string()),
    ]
)


class CacheEntry(NamedTuple):
    """The cached values of a file. A file that is not in the catalog may have no hash."""

    photo_hash: str | None
    description: FileMetadata | None


class ScanCache:
    """The scan cache in `directory`, loaded into memory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._hash_writer = ShardWriter(directory / "hashes")
        self._metadata_writer = ShardWriter(directory / f"metadata-v{METADATA_VERSION}")
        self._hashes: dict[tuple[str, str] | tuple[str, str, int], str] = {}
        for *file, photo_hash in _read_rows(self._hash_writer.directory, HASH_SCHEMA):
            self._hashes.update(dict.fromkeys(_get_hash_keys(PhotoFile(*file)), photo_hash))
        self._descriptions = {
            key: FileMetadata(*values)
            for key, *values in _read_rows(self._metadata_writer.directory, METADATA_SCHEMA)
        }

    def get_entry(self, photo: PhotoFile) -> CacheEntry:
        """Return the cached hash and metadata of `photo`. Each is None on a cache miss."""
        by_inode, by_path = _get_hash_keys(photo)
        photo_hash = self._hashes.get(by_inode) or self._hashes.get(by_path)
        return CacheEntry(photo_hash, self._descriptions.get(_get_metadata_key(photo, photo_hash)))

    @contextmanager
    def open_writers(self) -> Iterator[None]:
        """Open the shard writers for `add_entries`, and flush them on exit."""
        with self._hash_writer, self._metadata_writer:
            yield

    def add_entries(self, entries: Iterable[tuple[PhotoFile, CacheEntry]]) -> None:
        """Append `entries` to the shards. Call this inside `open_writers`."""
        for batch in batched(entries, MAX_ROWS):
            hashes = [(*photo, photo_hash) for photo, (photo_hash, _) in batch if photo_hash]
            metadata = [
                (_get_metadata_key(photo, photo_hash), *description)
                for photo, (photo_hash, description) in batch
                if description
            ]
            _write_rows(self._hash_writer, hashes, HASH_SCHEMA)
            _write_rows(self._metadata_writer, metadata, METADATA_SCHEMA)

    def replace(self, entries: Iterable[tuple[PhotoFile, CacheEntry]]) -> None:
        """Rewrite the cache with only `entries`, and delete the shards of other versions."""
        current_directories = {self._hash_writer.directory, self._metadata_writer.directory}
        outdated_shards = [
            shard for directory in current_directories for shard in list_shards(directory)
        ]
        with self.open_writers():
            self.add_entries(entries)
        for shard in outdated_shards:
            shard.unlink()
        for directory in (
            set(self.directory.glob("*/"))
            - current_directories
            - {self.directory / signatures.DIRECTORY_NAME}
        ):
            shutil.rmtree(directory)


def read_scanned_fingerprints(directory: Path) -> dict[tuple[str, str], str]:
    """Return the fingerprint that each file had when it was hashed, keyed by path and hash."""
    rows = _read_rows(directory / "hashes", HASH_SCHEMA)
    return {(path, photo_hash): fingerprint for path, fingerprint, _, photo_hash in rows}


def _read_rows(directory: Path, schema: pa.Schema) -> Iterator[tuple[Any, ...]]:
    for _, shard in read_shards(directory, schema.names):
        yield from zip(*shard.to_pydict().values(), strict=True)


def _write_rows(writer: ShardWriter, rows: list[Any], schema: pa.Schema) -> None:
    if rows:
        writer.add(pa.table(list(zip(*rows, strict=True)), schema=schema))


def _get_metadata_key(photo: PhotoFile, photo_hash: str | None) -> str:
    return photo_hash or f"{photo.fingerprint} {photo.path}"


def _get_hash_keys(photo: PhotoFile) -> tuple[tuple[str, str, int], tuple[str, str]]:
    """Return the inode key, which survives a directory rename, and the path key, for remounts."""
    name = photo.path.rpartition("/")[2]
    return (photo.fingerprint, name, photo.inode), (photo.fingerprint, photo.path)
