"""Turn a failure that the user can fix into a one-line message."""

import errno
import logging
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from albumevents.errors import DISK_FULL_ERRNOS, RESUME_HINT, UserError

log = logging.getLogger(__name__)

REMEDIES = {
    **dict.fromkeys(DISK_FULL_ERRNOS, "Free disk space"),
    **dict.fromkeys([errno.EIO, errno.EROFS, errno.ESTALE, errno.ENOTCONN], "Check the drive"),
}
MEMORY_REMEDY = f"close other programs or lower `--cores`, and {RESUME_HINT}"


def adapt_to_memory_limit() -> None:
    """Under `ulimit -v`, make Arrow use the system allocator in this process and its children.

    Arrow's default allocator reserves over 1 GB of address space. Call this before importing Arrow.
    """
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def format_error(error: BaseException) -> str:
    """Return `error` as one line that starts with `Error:`, with a remedy if one is known."""
    if isinstance(error, OSError):
        path = _make_absolute_path(error.filename) if error.filename else "a file"
        remedy = f" {REMEDIES[error.errno]}, and {RESUME_HINT}." if error.errno in REMEDIES else ""
        message = f"Cannot read or write {path}: {error.strerror}.{remedy}"
    else:
        message = str(error)
    return f"Error: {' '.join(message.splitlines())}"


def explain_server_error(error: BaseException) -> str:
    """Return one sentence about `error` for the gallery page. A bug's traceback is logged."""
    if cause := find_actionable_cause(error):
        return format_error(cause).removeprefix("Error: ")
    log.error("Internal error in the server.", exc_info=error)
    return "Internal error: see the terminal where the server runs."


def _make_absolute_path(name: str) -> str:
    with suppress(OSError):  # The working directory may have been deleted.
        return str(Path(name).absolute())
    return name


def find_actionable_cause(error: BaseException) -> BaseException | None:
    """Return the cause of `error` that the user can fix, even if wrapped, or None for a bug."""
    is_system_error = isinstance(error, OSError) and error.errno not in (None, 0, errno.ENOMEM)
    if isinstance(error, UserError) or is_system_error:
        return error
    for cause in _iterate_causes(error):
        if isinstance(cause, KeyboardInterrupt):
            return UserError(f"Interrupted: {RESUME_HINT}.")
        if isinstance(cause, MemoryError) or getattr(cause, "errno", None) == errno.ENOMEM:
            return UserError(f"A job ran out of memory: {MEMORY_REMEDY}.")
        if isinstance(cause, OSError) and cause.errno in REMEDIES:
            return cause
    return None


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
