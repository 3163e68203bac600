"""The retry policy for HTTP requests: which failures are transient, and how long to back off."""

import time
from collections.abc import Callable

from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

MAX_ATTEMPTS = 6
INITIAL_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 60.0


class TransientError(Exception):
    """A request failed, and the same request may succeed later.

    `status` is the HTTP status, if there was a response. `retry_after` is the delay in seconds that
    the server asked for, or 0.
    """

    def __init__(self, message: str, *, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


def raise_for_transient_status(status: int, retry_after_header: str | None) -> None:
    """Raise `TransientError` if `status` is a timeout, a rate limit or a server error."""
    if status in (408, 429) or status >= 500:
        header = retry_after_header or ""
        retry_after = float(header) if header.isdecimal() else 0
        raise TransientError(f"HTTP {status}", status=status, retry_after=retry_after)


def compute_delay(
    attempt_number: int, *, initial_delay: float, max_delay: float, retry_after: float = 0
) -> float:
    """Return the seconds to wait after the failed attempt `attempt_number`, counted from 1.

    The delay doubles with each attempt, is at least `retry_after`, and never exceeds `max_delay`.
    """
    return min(max(initial_delay * 2.0 ** (attempt_number - 1), retry_after), max_delay)


def create_retrying(
    max_attempts: int = MAX_ATTEMPTS, *, sleep: Callable[[float], None] = time.sleep
) -> Retrying:
    """Return a tenacity controller that retries on `TransientError`, and re-raises the last one.

    Call it with a function, or iterate over it: `for attempt in retrying: with attempt: ...`.
    """

    def get_delay(state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        return compute_delay(
            state.attempt_number,
            initial_delay=INITIAL_DELAY_SECONDS,
            max_delay=MAX_DELAY_SECONDS,
            retry_after=error.retry_after if isinstance(error, TransientError) else 0,
        )

    return Retrying(
        retry=retry_if_exception_type(TransientError),
        stop=stop_after_attempt(max_attempts),
        wait=get_delay,
        sleep=sleep,
        reraise=True,
    )
