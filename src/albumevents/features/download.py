"""Streamed, verified downloads of pretrained files."""

import hashlib
from pathlib import Path

from albumevents.errors import UserError, summarize_error
from albumevents.progress import create_progress_bar
from albumevents.storage.files import write_atomically

CHUNK_BYTES = 2**20
TIMEOUT_SECONDS = 60
MAX_ATTEMPTS = 3


def download_file(url: str, path: Path, *, setting: str, md5: str | None = None) -> None:
    """Stream `url` to `path`, which appears only once it is complete and matches `md5`, if given.

    Transient failures are retried. Raises `UserError` with the cause, and the `setting` that
    accepts a local copy of the file.
    """
    from albumevents.retry import TransientError, create_retrying

    try:
        create_retrying(MAX_ATTEMPTS)(_download_once, url, path, md5)
    except (TransientError, OSError, ValueError) as error:
        raise UserError(
            f"Cannot download {url} ({summarize_error(error)}): download the file manually, and "
            f"set `{setting}` to its path."
        ) from error


def _download_once(url: str, path: Path, md5: str | None) -> None:
    from http.client import HTTPException
    from urllib.error import HTTPError, URLError
    from urllib.request import urlopen

    from albumevents.retry import TransientError, raise_for_transient_status

    checksum = hashlib.md5(usedforsecurity=False)
    try:
        with (
            urlopen(url, timeout=TIMEOUT_SECONDS) as response,
            write_atomically(path) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            expected_size = int(response.headers.get("Content-Length", 0))
            with create_progress_bar(
                f"Downloading {path.name}", expected_size // CHUNK_BYTES, "MiB"
            ) as bar:
                while chunk := response.read(CHUNK_BYTES):
                    file.write(chunk)
                    checksum.update(chunk)
                    bar.update(len(chunk) // CHUNK_BYTES)
            if file.tell() < expected_size:
                raise TransientError(f"expected {expected_size} bytes, got {file.tell()}")
            if md5 and checksum.hexdigest() != md5:
                raise ValueError(f"expected MD5 {md5}, got {checksum.hexdigest()}")
    except HTTPError as error:
        error.close()
        raise_for_transient_status(error.code, error.headers.get("Retry-After"))
        raise
    except (URLError, HTTPException, ConnectionError, TimeoutError) as error:
        raise TransientError(summarize_error(error)) from error
