"""Parse the dates in a query, and match capture times against them."""

import re
from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from albumevents.search.patterns import strip_accents
from albumevents.storage.arrays import Mask

# In English, German, French, Spanish, Italian, Portuguese and Dutch, without accents.
MONTH_NAMES = """
    january jan januar janvier enero gennaio janeiro januari
    february feb februar fevrier febrero febbraio fevereiro februari
    march mar marz mars marzo marco maart
    april apr avril abril aprile
    may mai mayo maggio maio mei
    june jun juni juin junio giugno junho
    july jul juli juillet julio luglio julho
    august aug aout agosto augustus
    september sep sept septembre septiembre settembre setembro
    october oct oktober okt octobre octubre ottobre outubro
    november nov novembre noviembre novembro
    december dec dezember dez decembre diciembre dicembre dezembro
"""
MONTH_LINES = [line.split() for line in MONTH_NAMES.strip().splitlines()]
MONTHS = {name: month for month, names in enumerate(MONTH_LINES, 1) for name in names}
# Without a day or year beside them, `Jan`, `Marco` and `mar` are seldom months.
ENGLISH_MONTHS = {names[0]: MONTHS[names[0]] for names in MONTH_LINES}
# The middle month of each season in the northern hemisphere.
SEASONS = {"winter": 1, "spring": 4, "summer": 7, "autumn": 10, "fall": 10}
DATE_PLACEHOLDERS = {
    "YEAR": r"(?P<year>(?:18|19|20)\d\d)",
    "MONTH": r"(?P<month>0?[1-9]|1[0-2])",
    "NAME": rf"(?P<month>{'|'.join(MONTHS)})\.?",
    "DAY": r"(?P<day>0?[1-9]|[12]\d|3[01])(?:st|nd|rd|th|\.)?",
    "LAST": r"(?P<last_day>0?[1-9]|[12]\d|3[01])",
    " ": r",?\s(?:of\s|de\s)?",
    "~": r"[-\N{EN DASH}]",
}
DATE_PATTERNS = [
    re.compile(
        re.sub("|".join(DATE_PLACEHOLDERS), lambda part: DATE_PLACEHOLDERS[part[0]], pattern)
    )
    for pattern in (
        "YEAR[-./]MONTH(?:[-./]DAY)?",
        "YEAR年(?:MONTH月(?:DAY日)?)?",
        "(?:DAY[-./])?MONTH[-./]YEAR",
        "MONTH/DAY/YEAR",
        "DAY(?:~LAST)? NAME(?: YEAR)?",
        "NAME DAY(?: YEAR)?",
        "NAME YEAR",
        "YEAR",
    )
]
# Abbreviations that are expanded before matching `DATE_PATTERNS`. A two-digit year means 20xx.
ABBREVIATIONS = {
    r"((?:19|20)\d\d)(\d\d)(\d\d)": r"\1-\2-\3",
    r"(\d\d?[./]\d\d?[./])(\d\d)": r"\g<1>20\2",
    r"(?:the )?((?:18|19|20)\d)0'?s": r"\g<1>0-\g<1>9",
}
RANGE_SEPARATOR = re.compile(r" ?[-\N{EN DASH}] ?| (?:to|until|till|through) ")
OPEN_RANGE_PATTERN = re.compile(r"(before|after|since|until) (.+)")
RELATIVE_PATTERN = re.compile(r"(this|last) (year|month|week)|today|yesterday")
MIN_DATE, MAX_DATE = np.datetime64("0001-01-01"), np.datetime64("9999-01-01")
DAY = np.timedelta64(1, "D")
MAX_DATE_WORDS = 8  # As in "between 10 August 2024 and 12 August 2024".


class Span(NamedTuple):
    """A half-open interval of dates."""

    start: np.datetime64
    end: np.datetime64
    """The end of the interval, which is exclusive."""

    def contains(self, capture_times: NDArray[np.datetime64]) -> Mask:
        """Return a mask of the `capture_times` inside this interval."""
        mask: Mask = (self.start <= capture_times) & (capture_times < self.end)
        return mask

    def list_whole_years(self) -> list[str]:
        """Return the years from 1800 to 2099 that lie entirely inside this interval."""
        years = np.arange("1800", "2100", dtype="datetime64[Y]")
        return list(
            map(str, years[(self.start <= years) & (years + np.timedelta64(1, "Y") <= self.end)])
        )


class Period(NamedTuple):
    """A partial date, or a range of days in one month. A field that is None matches any value."""

    year: int | None = None
    month: int | None = None
    day: int | None = None
    last_day: int | None = None

    def contains(self, capture_times: NDArray[np.datetime64]) -> Mask:
        """Return a mask of the `capture_times` that match this period. NaT never matches."""
        months = capture_times.astype("datetime64[M]")
        year, month = np.divmod(months.astype(np.int64), 12)
        mask: Mask = ~np.isnat(capture_times)
        if self.year:
            mask &= year + 1970 == self.year
        if self.month:
            mask &= month + 1 == self.month
        if self.day:
            day = (capture_times.astype("datetime64[D]") - months).astype(np.int64) + 1
            mask &= (self.day <= day) & (day <= (self.last_day or self.day))
        return mask

    def to_span(self) -> Span:
        """Convert this period to an interval. It requires `year`."""
        start = np.datetime64(f"{self.year}-{self.month:02}" if self.month else str(self.year))
        if not self.day:
            return Span(start, start + np.timedelta64(1, "M" if self.month else "Y"))
        first_day = start.astype("datetime64[D]")
        return Span(first_day + (self.day - 1) * DAY, first_day + (self.last_day or self.day) * DAY)


def match_season(season: str, capture_times: NDArray[np.datetime64], *, is_southern: bool) -> Mask:
    """Return a mask of the `capture_times` in `season`, which is a key of `SEASONS`."""
    month = capture_times.astype("datetime64[M]").astype(np.int64) + 1
    mask: Mask = (month - SEASONS[season] + 6 * is_southern + 1) % 12 < 3
    return mask & ~np.isnat(capture_times)


def extract_dates(text: str) -> tuple[dict[str, list[Period | Span]], str]:
    """Split `text` into its date expressions and the remaining words.

    Each expression maps to all its interpretations: `3/4/2024` has two.
    """
    words, dates, other_words = text.split(), {}, []
    while words:
        for length in range(min(MAX_DATE_WORDS, len(words)), 0, -1):
            expression = " ".join(words[:length])
            if interpretations := _parse_date_expression(
                strip_accents(expression).lower().strip("(),.?")
            ):
                dates[expression] = interpretations
                break
        else:
            other_words.append(words[0])
        del words[:length]
    return dates, " ".join(other_words)


def _parse_date_expression(text: str) -> list[Period | Span]:
    for pattern, expansion in ABBREVIATIONS.items():
        if match := re.fullmatch(pattern, text):
            text = match.expand(expansion)
    return [
        *(
            _parse_periods(text)
            or _parse_ranges(text)
            or _parse_open_ranges(text)
            or _parse_relative_dates(text)
        )
    ]


def _parse_periods(text: str) -> list[Period]:
    return [
        Period(
            **{
                field: MONTHS.get(value) or int(value)
                for field, value in match.groupdict().items()
                if value
            }
        )
        for pattern in DATE_PATTERNS
        if (match := pattern.fullmatch(text))
    ]


def _parse_ranges(text: str) -> list[Span]:
    """Parse `2019 to 2021`, or `March-August 2024`, whose start takes the year of its end."""
    text = re.sub(r"^between (.+) and ", r"\1 to ", text)
    spans = []
    for separator in RANGE_SEPARATOR.finditer(text):
        start, end = text[: separator.start()], text[separator.end() :]
        for last in (period for period in _parse_periods(end) if period.year):
            first_periods = (
                [Period(month=MONTHS[start])] if start in MONTHS else _parse_periods(start)
            )
            for first in first_periods:
                first_with_year = first._replace(year=first.year or last.year)
                spans.append(Span(first_with_year.to_span().start, last.to_span().end))
    return [span for span in spans if span.start < span.end]


def _parse_open_ranges(text: str) -> list[Span]:
    if not (match := OPEN_RANGE_PATTERN.fullmatch(text)):
        return []
    spans = (period.to_span() for period in _parse_periods(match[2]) if period.year)
    return [
        {
            "before": Span(MIN_DATE, start),
            "until": Span(MIN_DATE, end),
            "since": Span(start, MAX_DATE),
            "after": Span(end, MAX_DATE),
        }[match[1]]
        for start, end in spans
    ]


def _parse_relative_dates(text: str) -> list[Span]:
    if not (match := RELATIVE_PATTERN.fullmatch(text)):
        return []
    today, offset = date.today(), int(match[1] == "last" or text == "yesterday")
    if match[2] == "week":
        monday = np.datetime64(today) - (today.weekday() + 7 * offset) * DAY
        return [Span(monday, monday + 7 * DAY)]
    unit = (match[2] or "day")[0].upper()
    step = np.int64(1).astype(f"timedelta64[{unit}]")
    start = np.datetime64(today).astype(f"datetime64[{unit}]") - offset * step
    return [Span(start, start + step)]
