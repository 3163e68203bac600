"""Exceptions whose messages are shown to the user."""

import errno

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
RESUME_HINT = "run the same command to resume"


class UserError(Exception):
    """A fatal error whose one-line message names the cause and the remedy."""


class UnreadablePhotoError(Exception):
    """An error that skips one photo. The message is the reason in `skipped.csv`."""

    def __init__(self, reason: str, *, transient: bool = False) -> None:
        super().__init__(reason)
        self.transient = transient
        """True if a later attempt to read the same file may succeed."""


def summarize_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its type name if the message is empty."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
