"""Parse the dates, numbers and photo paths that users write in CSV cells."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path

from dateutil import parser

from albumevents.library.file_names import fold_name
from albumevents.library.time_and_coordinates import parse_time

YEAR_LAST_DATE = re.compile(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?\d{2,4}\b")


class PhotoFinder:
    """Resolves a path written in the CSV file at `csv_path` to one of the catalog's `paths`."""

    def __init__(self, paths: Sequence[str], root: Path, csv_path: Path) -> None:
        """Index `paths`, relative to `root`. A cell may be relative to `root` or the CSV file."""
        self._root, self._csv_path = root, csv_path
        self._paths = set(paths)

    def find_photo(self, cell: str) -> str | None:
        """Return the catalog path that `cell` refers to, or None if there is no unique match."""
        if cell in self._paths:
            return cell
        for path in self._generate_candidates(cell):
            if path in self._paths:
                return path
            if match := self._paths_by_folded_name.get(fold_name(path)):
                return match
        return None

    def _generate_candidates(self, cell: str) -> Iterable[str]:
        posix_path = cell.replace("\\", "/").replace("\0", "")
        for base in (self._root, self._csv_path.parent):
            absolute_path = base / (
                Path.home() / posix_path[2:] if posix_path.startswith("~/") else posix_path
            )
            yield os.path.relpath(absolute_path, self._root)
            yield os.path.relpath(os.path.realpath(absolute_path), self._root)

    @cached_property
    def _paths_by_folded_name(self) -> dict[str, str | None]:
        """The paths by `fold_name`. The value is None if several paths have that key."""
        paths: dict[str, str | None] = {}
        for path in self._paths:
            key = fold_name(path)
            paths[key] = None if key in paths else path
        return paths


def infer_day_first(dates: Iterable[str]) -> bool | None:
    """Return True if `dates` are day-first, False if month-first, and None if ambiguous."""
    votes = set()
    for match in filter(None, map(YEAR_LAST_DATE.match, dates)):
        if int(match[1]) > 12 or match[2] == ".":
            votes.add(True)
        if int(match[3]) > 12:
            votes.add(False)
    return votes.pop() if len(votes) == 1 else None


def parse_date(text: str, day_first: bool | None) -> datetime:
    """Parse `text` as a naive local time, ignoring any time zone.

    Raises `ValueError` if the date is incomplete, or if the order of day and month is ambiguous and
    `day_first` is None.
    """
    if taken := parse_time(text):
        return taken
    match = YEAR_LAST_DATE.match(text)
    if match and day_first is None and int(match[1]) != int(match[3]):
        raise ValueError(f"`{text}` may be day or month first: write it as 2024-12-31")
    # dateutil fills missing fields from `default`, so the results for two defaults must agree.
    defaults = (datetime(2000, 1, 1), datetime(2004, 3, 3))
    try:
        (taken,) = {
            parser.parse(text, default=default, dayfirst=bool(match and day_first), ignoretz=True)
            for default in defaults
        }
    except (ValueError, OverflowError):
        raise ValueError(f"`{text}` is not a complete date: write it as 2024-12-31 18:30") from None
    return taken


def parse_number(text: str, max_magnitude: float = math.inf) -> float:
    """Parse `text` as a number. A decimal comma, `yes`, `no`, `true` and `false` are accepted.

    Raises `ValueError` unless it is finite and at most `max_magnitude` in absolute value.
    """
    booleans = {"true": "1", "yes": "1", "false": "0", "no": "0"}
    try:
        number = float(
            booleans.get(text.lower(), text).replace(",", ".").replace("\N{MINUS SIGN}", "-")
        )
    except ValueError:
        raise ValueError(f"`{text}` is not a number") from None
    if not (math.isfinite(number) and abs(number) <= max_magnitude):
        raise ValueError(
            f"`{text}` is out of range: expected a finite number from {-max_magnitude:g} to "
            f"{max_magnitude:g}"
        )
    return number
