"""A directory of immutable Parquet files that grows while a job runs."""

import errno
import io
import logging
import re
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.errors import summarize_error
from albumevents.storage.migrations import FEATURE_STORE_FORMAT
from albumevents.storage.partial_files import create_temp_name
from albumevents.storage.tables import get_table_version, read_table, write_table

log = logging.getLogger(__name__)

FLUSH_INTERVAL_SECONDS = 20.0
MAX_ROWS = 20_000
MAX_BYTES = 64_000_000
NAME_WITH_CHECKSUMS = re.compile(r"\d+-\w{8}-(?P<keys>\w{8})-(?P<footer>\w{8})")
TRAILER_BYTES = 8  # A Parquet file ends in its footer's length and `PAR1`.
# The errors for a shard that another run has just renamed. NFS reports the second.
MISSING_ERRNOS = (errno.ENOENT, errno.ESTALE)


class ShardWriter:
    """Buffers rows, and flushes them as a shard often enough that a killed job loses little."""

    def __init__(self, directory: Path, **metadata: str) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.metadata = metadata
        self._buffer: list[pa.Table] = []
        self._row_count = self._byte_count = 0
        self._flushed_at = time.monotonic()

    def add(self, rows: pa.Table) -> None:
        self._buffer.append(rows)
        self._row_count += len(rows)
        self._byte_count += rows.nbytes
        is_full = self._row_count >= MAX_ROWS or self._byte_count >= MAX_BYTES
        if is_full or time.monotonic() - self._flushed_at >= FLUSH_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._row_count:
            self._write_shard(pa.concat_tables(self._buffer))
        self._buffer, self._row_count, self._byte_count, self._flushed_at = (
            [],
            0,
            0,
            time.monotonic(),
        )

    def _write_shard(self, table: pa.Table) -> None:
        self.directory.stat()  # If the drive is unmounted, a write would recreate the directory.
        temporary_path = self.directory / create_temp_name()
        try:
            write_table(table, temporary_path, FEATURE_STORE_FORMAT, **self.metadata)
        except OSError as error:
            error.filename = str(self.directory)
            raise
        # Names sort by age, cannot collide between jobs or hosts, and carry checksums.
        checksums = f"{_compute_keys_checksum(table)}-{_compute_footer_checksum(temporary_path)}"
        temporary_path.rename(
            self.directory / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}-{checksums}.parquet"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.flush()


def list_shards(directory: Path) -> list[Path]:
    """Return the paths of the shards in `directory`, oldest first."""
    return sorted(directory.glob("[0-9]*.parquet"))


def read_shards(
    directory: Path, columns: list[str] | None = None
) -> Iterator[tuple[Path, pa.Table]]:
    """Yield the path and `columns` of each readable shard in `directory`, oldest first."""
    return read_shard_files(list_shards(directory), columns)


def read_shard_files(
    shards: Iterable[Path], columns: list[str] | None = None
) -> Iterator[tuple[Path, pa.Table]]:
    """Yield the path and `columns` of each of `shards` that is readable.

    A damaged shard is renamed to `.damaged`, so that its rows are computed again.
    """
    for path in shards:
        try:
            table = _read_verified_shard(path, columns)
        except (pa.ArrowException, OSError, ValueError) as error:
            error_number = getattr(error, "errno", None)
            if error_number in (
                *MISSING_ERRNOS,
                errno.EACCES,
            ):  # EACCES: another user's private shard.
                continue
            # An errno means that the system failed, and the file may be intact.
            if isinstance(error, MemoryError) or error_number:
                raise
            log.warning(
                "Quarantining the damaged file %s: %s", path.absolute(), summarize_error(error)
            )
            with suppress(FileNotFoundError):
                path.rename(path.with_suffix(".damaged"))
        else:
            FEATURE_STORE_FORMAT.validate_not_newer(path, get_table_version(table.schema))
            yield path, table


def _read_verified_shard(path: Path, columns: list[str] | None) -> pa.Table:
    """Read a shard, and verify its footer and keys, which Parquet's checksums do not cover."""
    if not (name := NAME_WITH_CHECKSUMS.fullmatch(path.stem)):
        return read_table(path, columns)
    if _compute_footer_checksum(path) != name["footer"]:
        raise ValueError("the footer does not match the checksum in the file name")
    if _compute_keys_checksum(table := read_table(path, columns)) != name["keys"]:
        raise ValueError("the keys do not match the checksum in the file name")
    return table


def _compute_keys_checksum(table: pa.Table) -> str:
    """Return the CRC-32 of the first column, which holds the keys and is always read."""
    keys = table.column(0).combine_chunks().fill_null("")
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(keys)], keys), "\n")
    return f"{zlib.crc32(joined[0].as_buffer()):08x}"


def _compute_footer_checksum(path: Path) -> str:
    with path.open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(max(0, size - TRAILER_BYTES))
        length = int.from_bytes(file.read(4), "little")
        file.seek(max(0, size - TRAILER_BYTES - length))
        return f"{zlib.crc32(file.read()):08x}"
