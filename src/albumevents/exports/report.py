"""The progress callback and the report that all kinds of export share."""

from collections.abc import Callable
from typing import NamedTuple

from tqdm import tqdm

Progress = Callable[[str, int, int], None]
"""Called with the description of the current phase, the completed count and the total count."""


def no_progress(description: str, done_count: int, total_count: int) -> None:
    """A `Progress` callback that does nothing."""


class Report(NamedTuple):
    """The steps, summary and notes of an export or a dry run."""

    steps: list[tuple[str, str]]
    """A verb and its object, such as `copy` and a path relative to the destination."""
    summary: str
    notes: list[str]
    """Outcomes that the user may not expect, one sentence each."""


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_example(names: list[str]) -> str:
    """Return a parenthesis, with a leading space, that names one of `names`."""
    return f" (such as {min(names)})" if len(names) > 1 else f" ({names[0]})"


def format_size(byte_count: int) -> str:
    return tqdm.format_sizeof(byte_count, "B")
