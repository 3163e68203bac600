"""Read the metadata and hashes of files: the part of a scan that runs in worker processes."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from albumevents.errors import UnreadablePhotoError
from albumevents.library.catalog.describe import FileMetadata, read_file_metadata
from albumevents.library.formats.images import (
    compute_signature,
    decode_image,
    translate_read_errors,
)
from albumevents.storage.files import compute_file_hash

# Decoding at the smallest scale still reads all of the compressed data.
DECODE_CHECK_SIDE = 32
# The coarsest resolution of file times. A file that is newer could change and keep its times.
MIN_SIGNATURE_AGE_SECONDS = 2


class ReadRequest(NamedTuple):
    """The work to do for the file at the relative `path`."""

    path: str
    description: FileMetadata | None
    """The cached metadata, or None if it must be read."""
    needs_hash: bool
    needs_decode: bool


class ReadResult(NamedTuple):
    """The metadata of one file, and its hash if that was requested."""

    description: FileMetadata
    photo_hash: str | None = None
    signature: int | None = None
    """The `compute_signature` of the file that was hashed, if it can be relied on."""


ReadOutcome = ReadResult | UnreadablePhotoError


def read_files(root: Path, requests: Sequence[ReadRequest]) -> list[ReadOutcome]:
    """Return for each request its result, or the error that prevented reading the file."""
    outcomes: list[ReadOutcome] = []
    for request in requests:
        try:
            with translate_read_errors():
                outcomes.append(_read_file(root / request.path, request))
        except UnreadablePhotoError as error:
            outcomes.append(error)
    return outcomes


def _read_file(path: Path, request: ReadRequest) -> ReadResult:
    description = request.description or read_file_metadata(path)
    if request.needs_decode:
        description = _check_decoding(path, description)
    if description.problem or not request.needs_hash:
        return ReadResult(description)
    stat_result = path.stat()
    is_signature_reliable = time.time() - stat_result.st_ctime >= MIN_SIGNATURE_AGE_SECONDS
    signature = compute_signature(stat_result) if is_signature_reliable else None
    return ReadResult(description, compute_file_hash(path), signature)


def _check_decoding(path: Path, description: FileMetadata) -> FileMetadata:
    """Decode the photo at `path`, and return `description` with the outcome."""
    data = path.read_bytes()
    try:
        with translate_read_errors():
            decode_image(data, DECODE_CHECK_SIDE)
    except UnreadablePhotoError as error:
        if error.transient:
            raise
        return FileMetadata(problem=str(error))
    return description._replace(is_decoded=True)
