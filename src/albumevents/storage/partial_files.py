"""Names for temporary files, and the removal of those that a killed process leaves."""

import os
import re
import time
import uuid
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

HOST_ID = f"{zlib.crc32(os.fsencode(os.uname().nodename)):08x}"
TEMP_NAME_PATTERN = re.compile(
    r"\.(?P<host>[0-9a-f]{8})(?P<process>[0-9a-f]{8})[0-9a-f]{16}\.partial"
)
# Processes on other hosts cannot be checked, but no write takes this long.
MAX_WRITE_SECONDS = 24 * 3600


def create_temp_name() -> str:
    """Return a unique temporary file name that encodes this host and process."""
    return f".{HOST_ID}{os.getpid():08x}{uuid.uuid4().hex[-16:]}.partial"


@cache
def remove_stale_temp_files(directory: Path) -> None:
    """Remove the temporary files in `directory` whose writer has ended, once per process."""
    for path in directory.glob(".*.partial"):
        with suppress(OSError):  # It may belong to another user, or be removed concurrently.
            if (match := TEMP_NAME_PATTERN.fullmatch(path.name)) and (
                (match["host"] == HOST_ID and has_process_ended(int(match["process"], 16)))
                or time.time() - path.stat().st_mtime > MAX_WRITE_SECONDS
            ):
                path.unlink()


def has_process_ended(pid: int) -> bool:
    """Return whether the process `pid` on this host has exited."""
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
