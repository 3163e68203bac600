"""The supported calendar feasts, and the log odds that an album's dates give to each."""

import math
import re
import warnings
from collections.abc import Sequence
from datetime import date
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from albumevents.recognition.vocabulary import normalize_event_name
from albumevents.storage.arrays import Floats

# The factors on a feast's odds if all of an album's photos fall on it, or out of season.
ON_FEAST, OUT_OF_SEASON = 3.0, 0.15
SEASON_DAYS = 30
YEARS = range(1900, 2100)


class Holiday(NamedTuple):
    """A holiday's entry in the `holidays` package, and the margin of days around it."""

    country: str
    name: str
    """A pattern for the holiday's English name, which varies between package versions."""
    before: int = 1
    after: int = 1
    """The number of days around the holiday on which the feast is also celebrated."""


class Feast(NamedTuple):
    """A feast's display name, the pattern of its event names, and its holidays."""

    title: str
    pattern: str
    """The pattern that matches the names of the feast's events."""
    holidays: tuple[Holiday, ...]


def _define_feast(title: str, pattern: str, *holidays: Holiday) -> Feast:
    return Feast(title, pattern, holidays)


FEASTS = (
    _define_feast("Christmas", "christmas|xmas", Holiday("US", "Christmas Day", 14, 13)),
    _define_feast(
        "Easter", "easter", Holiday("US", "Easter", 3, 1), Holiday("GR", "Easter Monday", 4, 0)
    ),
    _define_feast("Halloween", "hallowe'?en", Holiday("US", "Halloween", 7, 1)),
    _define_feast(
        "Thanksgiving",
        "thanksgiving",
        Holiday("US", "Thanksgiving", 2, 3),
        Holiday("CA-ON", "Thanksgiving", 2, 3),
    ),
    _define_feast(
        "Lunar New Year",
        "(lunar|chinese|korean|vietnamese) new year",
        Holiday("SG", "Chinese New Year", 2, 14),
    ),
    _define_feast(
        "Nowruz", "no[wu]?ruz|(persian|iranian) new year", Holiday("IR", "Nowruz$", 2, 12)
    ),
    _define_feast("Rosh Hashanah", "rosh hashanah?|jewish new year", Holiday("IL", "Rosh Hashana")),
    _define_feast("Songkran", "songkran|thai new year", Holiday("TH", "Songkran")),
    # Any other word before "new year" may name another calendar's.
    _define_feast(
        "New Year's Eve",
        "(^|(the|happy|our|and|or|at|on) )new year|new year'?s eve",
        Holiday("US", "New Year's Day", 1, 0),
    ),
    _define_feast("Valentine's Day", "valentine", Holiday("US", "Valentine")),
    _define_feast("Saint Patrick's Day", r"(saint|st\.?) patrick", Holiday("US", "Patrick", 6, 2)),
    _define_feast(
        "Day of the Dead",
        "day of the dead|d[ií]a de (los )?muertos",
        Holiday("FR", "All Saints", 4, 1),
    ),
    _define_feast("Diwali", "diwali|deepavali", Holiday("SG", "Diwali|Deepavali", 3, 3)),
    _define_feast("Holi", "holi", Holiday("IN", r"Holi\b", 2, 3)),
    _define_feast("Mid-Autumn Festival", "mid.autumn", Holiday("CN", "Mid-Autumn")),
    _define_feast("Hanukkah", "c?hanukk?ah?", Holiday("IL", "Hanukkah", 2, 1)),
    _define_feast("Passover", "passover|pesach", Holiday("IL", "Pesach")),
    _define_feast(
        "Eid or Ramadan",
        "eid|ramadan",
        Holiday("SG", "Fitr", 31, 3),
        Holiday("SG", "Adha", 2, 3),
    ),
)


@cache
def find_feast(event: str) -> Feast | None:
    """Return the feast whose English name occurs in the name `event`, or None."""
    words = normalize_event_name(event).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return next((feast for feast in FEASTS if re.search(rf"\b({feast.pattern})s?\b", words)), None)


def compute_calendar_odds(
    events: Sequence[str], taken: NDArray[np.datetime64], starts: NDArray[np.intp]
) -> Floats:
    """Return log odds (albums, events): the mean over each album's dated photos, or 0.

    `taken` has the capture times of consecutive albums, which begin at the rows `starts`.
    """
    days, day_of_photo = np.unique(taken.astype("datetime64[D]"), return_inverse=True)
    counts = np.maximum(np.add.reduceat(~np.isnat(taken), starts, dtype=np.intp), 1)
    odds = np.zeros((len(starts), len(events)))
    for column, event in enumerate(events):
        if feast := find_feast(event):
            odds[:, column] = (
                np.add.reduceat(_compute_daily_odds(feast, days)[day_of_photo], starts) / counts
            )
    return odds


def list_feast_days(feast: Feast, near: NDArray[np.datetime64]) -> NDArray[np.datetime64]:
    """Return the days of `feast`, with a margin of one day, in the years of the dates `near`."""
    years = np.unique(near[~np.isnat(near)].astype("datetime64[Y]")).astype(np.int64) + 1970
    narrow_feast = feast._replace(
        holidays=tuple(holiday._replace(before=1, after=1) for holiday in feast.holidays)
    )
    days = [
        day for year in YEARS if year in years for day in _list_days_in_year(narrow_feast, year)
    ]
    return np.array(days, "datetime64[D]")


def _compute_daily_odds(feast: Feast, days: NDArray[np.datetime64]) -> Floats:
    """Return the log odds of `feast` on each of `days`; 0 in its season or an unknown year."""
    years = days.astype("datetime64[Y]").astype(np.int64) + 1970
    odds = np.zeros(len(days))
    for year in set(years.tolist()).intersection(YEARS):
        if _list_days_in_year(feast, year):
            feast_days = np.array(
                [
                    day
                    for year_offset in (-1, 0, 1)
                    for day in _list_days_in_year(feast, year + year_offset)
                ]
            )
            distances = abs(days[years == year, None] - feast_days).min(axis=1).astype(int)
            odds[years == year] = np.select(
                [distances == 0, distances > SEASON_DAYS],
                [math.log(ON_FEAST), math.log(OUT_OF_SEASON)],
            )
    return odds


@cache
def _list_days_in_year(feast: Feast, year: int) -> list[np.datetime64]:
    return [
        np.datetime64(day) + np.timedelta64(offset, "D")
        for holiday in feast.holidays
        for day, name in _load_holidays(holiday.country, year).items()
        if re.search(holiday.name, name)
        for offset in range(-holiday.before, holiday.after + 1)
    ]


@cache
def _load_holidays(region_code: str, year: int) -> dict[date, str]:
    from holidays import country_holidays

    country, _, region = region_code.partition("-")
    categories = {"US": ("public", "unofficial"), "IL": ("public", "school")}.get(country)
    with warnings.catch_warnings(action="ignore"):  # It warns of years without dates.
        holidays = country_holidays(
            country, region or None, year, observed=False, language="en_US", categories=categories
        )
    return dict(holidays)
