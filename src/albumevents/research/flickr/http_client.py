"""HTTP access to Flickr: the credentials and allowed hosts, the rate limit, and retries."""

import logging
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from importlib.metadata import version
from threading import Event
from typing import Self

import requests
from tenacity import RetryCallState
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from albumevents.errors import UserError
from albumevents.research.flickr.state import CrawlState
from albumevents.retry import (
    MAX_ATTEMPTS,
    TransientError,
    compute_delay,
    create_retrying,
    raise_for_transient_status,
)
from albumevents.storage.locks import acquire_file_lock
from albumevents.storage.user_cache import get_cache_directory

log = logging.getLogger(__name__)

KEY_VARIABLE, SECRET_VARIABLE = "FLICKR_API_KEY", "FLICKR_API_SECRET"
FAKE_KEY_PREFIX = "stand-in"
IMAGE_DOMAINS = (".staticflickr.com", ".static.flickr.com")

MAX_PAUSE_SECONDS = 3600.0
# At one request per second, this is about three hours. `MAX_ATTEMPTS` is half a minute.
MAX_ATTEMPTS_AFTER_FIRST_RESPONSE = 24
# Limits on the backoff delay, as multiples of the rate limiter's interval.
MAX_BACKOFF_INTERVALS, MAX_ITEM_BACKOFF_INTERVALS = 900, 32
# From this attempt on, a probe request tests whether the host is available.
FIRST_PROBED_ATTEMPT = 4
MAX_ITEM_FAILURES = 8
# This many consecutive broken items count as an outage that the probe did not detect.
MAX_CONSECUTIVE_BROKEN_ITEMS = 10
# The state's kind for an item that failed although the next one succeeded.
ISOLATED_FAILURE = "broken alone"


class UnavailableError(Exception):
    """Flickr does not serve this user, photoset or photo. The message is the recorded reason."""


class BrokenItemError(UnavailableError):
    """Requests for one item failed repeatedly. The failure is not persisted across runs."""


@dataclass(frozen=True)
class Endpoint:
    """The API host: Flickr, or a fake loopback server for a key like `stand-in-PORT-TEXT`.

    The key determines the host, so no setting can send a real key anywhere but to Flickr, and a
    test cannot reach Flickr.
    """

    key: str = field(repr=False)
    secret: str = field(repr=False)
    fake_server_port: int | None = None

    @classmethod
    def from_environment(cls) -> Self:
        key, secret = (os.environ.get(name, "").strip() for name in (KEY_VARIABLE, SECRET_VARIABLE))
        if not (key and secret):
            raise UserError(
                f"A crawl needs {KEY_VARIABLE} and {SECRET_VARIABLE} in the environment: get them "
                "at https://www.flickr.com/services/apps/create/, which may need a Pro account."
            )
        if not key.lower().startswith(FAKE_KEY_PREFIX):
            return cls(key, secret)
        if not (match := re.match(rf"{FAKE_KEY_PREFIX}-([0-9]{{1,5}})-", key)):
            raise UserError(
                f"A fake server's {KEY_VARIABLE} must have the form {FAKE_KEY_PREFIX}-PORT-TEXT."
            )
        return cls(key, secret, int(match[1]))

    @property
    def is_flickr(self) -> bool:
        return self.fake_server_port is None

    @property
    def name(self) -> str:
        return "flickr" if self.is_flickr else f"{FAKE_KEY_PREFIX}-{self.fake_server_port}"

    @property
    def origin(self) -> str:
        if self.is_flickr:
            return "https://api.flickr.com"
        return f"http://127.0.0.1:{self.fake_server_port}"

    def allows_image_url(self, image_url: str) -> bool:
        if not self.is_flickr:
            return image_url.startswith(f"{self.origin}/")
        try:
            url = parse_url(image_url)  # The parser that the download will use.
        except LocationParseError:
            return False
        return url.scheme == "https" and (url.host or "").endswith(IMAGE_DOMAINS)

    def redact_credentials(self, text: str) -> str:
        return text.replace(self.key, "[key]").replace(self.secret, "[secret]")


class RateLimiter:
    """Spaces requests evenly across a user's processes, which share a file named `name`."""

    def __init__(self, name: str, requests_per_hour: float, cancelled: Event) -> None:
        self.interval = 3600 / requests_per_hour
        self._cancelled = cancelled
        self._path = get_cache_directory() / "pace" / name

    def wait_for_slot(self) -> None:
        """Reserve the next free time slot and sleep until then, or raise `CancelledError`."""
        slot_time = self._update_next_slot(lambda slot_time: slot_time + self.interval)
        if self._cancelled.wait(slot_time - time.time()):
            raise CancelledError

    def pause(self, seconds: float) -> None:
        """Make the next free slot at least `seconds` from now, up to `MAX_PAUSE_SECONDS`."""
        resume_time = time.time() + min(seconds, MAX_PAUSE_SECONDS)
        self._update_next_slot(lambda slot_time: max(slot_time, resume_time))

    def _update_next_slot(self, update: Callable[[float], float]) -> float:
        """Return the time of the next free slot, and store `update(time)` as the new one."""
        with (
            acquire_file_lock(self._path.with_suffix(".lock")),
            os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file,
        ):
            now, stored_time = time.time(), int.from_bytes(file.read(8)) / 1e6
            # The upper limit applies after the system clock was set back.
            slot_time = min(max(now, stored_time), now + MAX_PAUSE_SECONDS)
            file.seek(0)
            file.write(round(update(slot_time) * 1e6).to_bytes(8))
            return slot_time


class HttpClient:
    """A rate-limited session that retries, and distinguishes an outage from one broken item."""

    def __init__(
        self, host_name: str, endpoint: Endpoint, rate_limiter: RateLimiter, state: CrawlState
    ) -> None:
        self.session = requests.Session()
        self.session.trust_env = endpoint.is_flickr  # A fake server needs no proxy.
        self.session.headers["User-Agent"] = f"albumevents/{version('albumevents')}"
        self.session.hooks["response"].append(self._raise_for_status)
        self.request_count = 0
        self._host_name = host_name
        self._rate_limiter, self._state = rate_limiter, state
        self._max_attempts = MAX_ATTEMPTS
        self._consecutive_broken_items = defaultdict[str, list[str]](list)

    def request_with_retry[Result](
        self, item: str, request: Callable[[], Result], probe: Callable[[], object], kind: str = ""
    ) -> Result:
        """Return the result of `request`, which fetches `item`, retrying on `TransientError`.

        `probe` is a different request that an available host answers. Raises `BrokenItemError` if
        only `item` fails, and `UserError` if the host or all items of this `kind` fail.
        """
        broken_items, item_failure_count = self._consecutive_broken_items[kind], 0

        def get_delay(retry_state: RetryCallState) -> float:
            """Return the backoff after a failed attempt, or raise if `item` is broken."""
            nonlocal item_failure_count
            error = retry_state.outcome.exception() if retry_state.outcome else None
            assert isinstance(error, TransientError)
            attempt_number, interval = retry_state.attempt_number, self._rate_limiter.interval
            is_item_failure = attempt_number >= FIRST_PROBED_ATTEMPT and self._probe_succeeds(probe)
            item_failure_count += is_item_failure
            if item_failure_count == MAX_ITEM_FAILURES:
                raise self._record_broken_item(item, broken_items, error)
            max_intervals = MAX_ITEM_BACKOFF_INTERVALS if is_item_failure else MAX_BACKOFF_INTERVALS
            backoff = compute_delay(
                attempt_number, initial_delay=interval, max_delay=interval * max_intervals
            )
            # The probe may have used up the one request that a rate limit allowed.
            return min(max(backoff, error.retry_after), MAX_PAUSE_SECONDS)

        retrying = create_retrying(sleep=self._rate_limiter.pause).copy(
            stop=lambda retry_state: retry_state.attempt_number >= self._max_attempts,
            wait=get_delay,
            before_sleep=self._log_retry,
        )
        try:
            result: Result = retrying(self._send, request)
        except TransientError as error:
            raise self._create_outage_error(error) from None
        while broken_items:
            self._state.put(ISOLATED_FAILURE, broken_items.pop(), True)
        return result

    def _send[Result](self, request: Callable[[], Result]) -> Result:
        self._rate_limiter.wait_for_slot()
        self.request_count += 1
        try:
            result = request()
        except requests.RequestException as error:
            raise TransientError(type(error).__name__) from None
        except UnavailableError:
            self._max_attempts = MAX_ATTEMPTS_AFTER_FIRST_RESPONSE
            raise
        except TransientError as error:
            if error.status == 429:
                self._max_attempts = MAX_ATTEMPTS_AFTER_FIRST_RESPONSE
            if error.retry_after:
                self._rate_limiter.pause(error.retry_after)
            raise
        self._max_attempts = MAX_ATTEMPTS_AFTER_FIRST_RESPONSE
        return result

    def _probe_succeeds(self, probe: Callable[[], object]) -> bool:
        try:
            self._send(probe)
        except TransientError:
            return False
        except UnavailableError:
            pass
        return True

    def _record_broken_item(
        self, item: str, broken_items: list[str], error: TransientError
    ) -> Exception:
        """Append `item` to the consecutive `broken_items`, and return the exception to raise."""
        # A later run requests only the missing items, so it meets the broken ones consecutively.
        if not self._state.get(ISOLATED_FAILURE, item):
            broken_items.append(item)
        if len(broken_items) >= MAX_CONSECUTIVE_BROKEN_ITEMS:
            return self._create_outage_error(error)
        log.warning("%s failed repeatedly for one item (%s): skipping it.", self._host_name, error)
        return BrokenItemError(f"Flickr keeps failing on it: {error}")

    def _create_outage_error(self, error: TransientError) -> UserError:
        return UserError(
            f"{self._host_name} failed repeatedly ({error}). Progress is saved: run the same "
            "command later to resume."
        )

    def _log_retry(self, retry_state: RetryCallState) -> None:
        error = retry_state.outcome.exception() if retry_state.outcome else None
        delay = retry_state.upcoming_sleep
        level = logging.WARNING if delay >= 5 else logging.DEBUG
        log.log(level, "%s: %s. Retrying in %.0f s.", self._host_name, error, delay)

    @staticmethod
    def _raise_for_status(response: requests.Response, **_: object) -> None:
        """Raise for an error status without reading the body, which may quote the key."""
        if (status := response.status_code) < 400:
            return
        response.close()
        if status in (404, 410) and response.request.method == "GET":
            raise UnavailableError(f"its file is gone: HTTP {status}")
        raise_for_transient_status(status, response.headers.get("Retry-After"))
        # Flickr reports its own errors under status 200, so this comes from a proxy or CDN.
        raise TransientError(f"HTTP {status}", status=status)
