"""Atomic writes, checksums and content hashes."""

import hashlib
import io
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from albumevents.storage.access import get_readers_at
from albumevents.storage.partial_files import create_temp_name, remove_stale_temp_files

CHECKSUM_BYTES = 4


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_stale_temp_files(path.parent)
    temporary_path = path.with_name(create_temp_name())
    try:
        if readers := get_readers_at(path):
            temporary_path.touch(0o600 if readers.group is None else 0o660)
            readers.restrict(temporary_path)
        yield temporary_path
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            error.filename = str(path)  # A full disk's error does not say which disk.
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_json(value: object, path: Path) -> None:
    write_text(json.dumps(value, indent=2) + "\n", path)


def write_text(text: str, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")


def write_with_checksum(data: bytes | memoryview, path: Path) -> None:
    """Write `data` to `path` atomically, followed by its CRC-32."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(data)
        file.write(zlib.crc32(data).to_bytes(CHECKSUM_BYTES))


def verify_checksum(stored: bytes | memoryview) -> memoryview:
    """Return the data in `stored` without its checksum. Raises `ValueError` on a mismatch."""
    data, checksum = memoryview(stored)[:-CHECKSUM_BYTES], stored[-CHECKSUM_BYTES:]
    if not data or zlib.crc32(data) != int.from_bytes(checksum):
        raise ValueError(f"The checksum does not match the {len(data)} stored bytes.")
    return data


def compute_digest(value: object) -> str:
    """Return a stable 16-digit hexadecimal digest of the JSON-serializable `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def compute_file_hash(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return compute_content_hash(file)


def compute_content_hash(file: io.BufferedIOBase) -> str:
    """Return the SHA-256 of the whole open `file`, in hexadecimal."""
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()


def is_url(name: str) -> bool:
    return name.startswith(("http://", "https://"))
