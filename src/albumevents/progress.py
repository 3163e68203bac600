"""Progress bars for the terminal, and the progress file that the server polls."""

import json
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NoReturn

from tqdm import tqdm

# Maps the completed count and the rate per second to advice on how to get a result sooner.
AdviceFormatter = Callable[[int, float], str]
RATE_SAMPLE_SECONDS = 15
# The minimum remaining time for which a forecast is printed, and for which advice is added.
MIN_FORECAST_SECONDS, MIN_ADVICE_SECONDS = 60, 600
REPORT_INTERVAL_SECONDS = 0.5

if TYPE_CHECKING:
    Bar = tqdm[NoReturn]
else:
    Bar = tqdm

# tqdm's default is a multiprocessing lock. Since Python 3.14 that starts a resource tracker
# process, which prints a warning after the error message of a killed job.
tqdm.set_lock(threading.RLock())


class _ForecastingBar(Bar):
    progress_path: ClassVar[Path | None] = None
    advice: AdviceFormatter | None = None
    _has_forecast, _last_report_time = False, 0.0

    def update(self, n: float = 1) -> bool | None:
        is_redrawn = super().update(n)
        if (
            self.progress_path
            and self.total
            and time.monotonic() - self._last_report_time >= REPORT_INTERVAL_SECONDS
        ):
            self._last_report_time = time.monotonic()
            with suppress(OSError):
                self.progress_path.write_text(json.dumps([self.desc, min(self.n / self.total, 1)]))
        if (
            self.n
            and not self._has_forecast
            and (elapsed := self.format_dict["elapsed"]) >= RATE_SAMPLE_SECONDS
        ):
            self._has_forecast = True
            if message := format_forecast(
                self.desc, int(self.n), self.total or 0, elapsed, self.advice
            ):
                self.write(message, file=sys.stderr)
        return is_redrawn


def format_forecast(
    title: str,
    completed_count: int,
    total: float,
    elapsed_seconds: float,
    advice: AdviceFormatter | None,
) -> str:
    """Return a message with the estimated remaining time, or "" if that is short.

    For a long remaining time, the text from `advice` is appended.
    """
    rate = completed_count / elapsed_seconds
    if (remaining_seconds := (total - completed_count) / rate) < MIN_FORECAST_SECONDS:
        return ""
    duration = format_duration(remaining_seconds)
    message = f"{title} will take about {duration} more, at {rate:,.1f} a second."
    return (
        f"{message}\n{advice(completed_count, rate)}".strip()
        if advice and remaining_seconds >= MIN_ADVICE_SECONDS
        else message
    )


def format_duration(seconds: float) -> str:
    """Format `seconds` as a rounded duration, such as `4 hours`."""
    for unit, unit_seconds in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "a second"


def create_progress_bar(
    title: str, total: int, unit: str = "photos", advice: AdviceFormatter | None = None
) -> Bar:
    """Return a tqdm bar that prints an early forecast. It is disabled if `total` is 0.

    If standard error is not a terminal, the bar is redrawn only every 10 seconds.
    """
    interval = 0.2 if sys.stderr.isatty() else 10.0
    bar = _ForecastingBar(
        desc=title,
        total=total,
        unit=f" {unit}",
        disable=not total,
        mininterval=interval,
        smoothing=0.05,
        dynamic_ncols=True,
    )
    bar.advice = advice
    return bar


def set_progress_file(path: Path) -> None:
    """Make this process's progress bars also write to `path`, and delete its stale content."""
    _ForecastingBar.progress_path = path
    path.unlink(missing_ok=True)


def read_progress(path: Path) -> tuple[str, float] | None:
    """Return the latest bar's title and completed fraction, or None if `path` is unreadable."""
    with suppress(OSError, ValueError):
        title, fraction = json.loads(path.read_bytes())
        return title, fraction
    return None


def replace_unprintable(line: str) -> str:
    """Replace unprintable characters with spaces, so a file name cannot control the terminal."""
    if line.isprintable():
        return line
    return "".join(character if character.isprintable() else " " for character in line)
