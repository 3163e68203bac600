"""An album's title, such as "Skiing in Engelberg, 12 February 2024", and its parts."""

import re
from collections.abc import Mapping
from datetime import date
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from albumevents.corrections.user_labels import get_assigned_names
from albumevents.grouping.directories import DATE
from albumevents.library.catalog.rows import drop_copies, iter_album_batches
from albumevents.library.labels import UNKNOWN
from albumevents.recognition.album_text import extract_album_names
from albumevents.recognition.feasts import find_feast
from albumevents.recognition.vocabulary import BUILT_IN, load_vocabulary, normalize_event_name
from albumevents.storage.tables import TITLE_PARTS

DASH = "\N{EN DASH}"
# A tenth of the photos, if this far from the middle of their album, are attributed to a wrong
# clock.
MAX_OUTLIER_DISTANCE, MAX_OUTLIER_FRACTION = np.timedelta64(60, "D"), 0.1
MIN_CONFIDENCE = 0.5  # Below this confidence the gallery, too, calls an event doubtful.
# These events and families are omitted from a title that has a place.
GENERIC_TRIP_EVENTS = {"trip", "citytrip", "urbantrip", "urbantour"}
WITH_ARTICLE = re.compile(r"The Netherlands|United |Philippines|.* (Islands|Republic)$")
AlbumRow = Mapping[str, Any]
"""A row of the table of albums."""


def build_title_parts(grouped: pa.Table, corrections: pa.Table) -> pa.Table:
    """Return the table `TITLE_PARTS`: each album's name from its owner, and dates to append."""
    names, corrected_names = (
        extract_album_names(grouped, corrections),
        get_assigned_names(corrections),
    )
    dates = {}
    for photos in iter_album_batches(grouped.select(["album", "photo_hash", "taken"])):
        times = drop_copies(photos.drop_null()).group_by("album").aggregate([("taken", "list")])
        for album, taken in zip(times["album"].to_pylist(), times["taken_list"], strict=True):
            dates[album] = format_date_range(*find_main_days(taken.values.to_numpy()))
    rows = []
    for album, (name, _) in names.items():
        title_dates = (
            None if album in corrected_names or DATE.search(name or "") else dates.get(album)
        )
        rows.append({"album": album, "title_name": name, "title_dates": title_dates})
    return pa.Table.from_pylist(rows, TITLE_PARTS)


def suggest_title(album: AlbumRow) -> str:
    """Return a non-empty title, with the event even if uncertain, unless the family is certain."""
    fallback = "Photos" if album["album"] == "." else album["album"].rpartition("/")[2]
    return (
        _format_title(
            album, get_fallback_family(album, MIN_CONFIDENCE) or _get_confident_event(album, 0)
        )
        or fallback
    )


def format_confident_title(album: AlbumRow, min_confidence: float) -> str:
    """Return a title, possibly empty, without an event or family below `min_confidence`."""
    event = _get_confident_event(album, min_confidence)
    return _format_title(album, event or get_fallback_family(album, min_confidence))


def strip_title_dates(album: AlbumRow) -> str:
    """Return the title of `album` without the appended dates. It may be empty."""
    title: str = album["title"]
    dates = album["title_dates"]
    return title.removesuffix(dates).removesuffix(", ") if dates else title


def get_fallback_family(album: AlbumRow, min_confidence: float) -> str | None:
    """Return the family of `album` if it reaches `min_confidence` and the event does not."""
    is_confident = album["family"] and album["family_confidence"] >= min_confidence
    return (
        album["family"]
        if is_confident and not _get_confident_event(album, min_confidence)
        else None
    )


def _get_confident_event(album: AlbumRow, min_confidence: float) -> str | None:
    is_confident = album["event"] != UNKNOWN and album["confidence"] >= min_confidence
    return album["event"] if is_confident else None


def _format_title(album: AlbumRow, occasion: str | None) -> str:
    place = album["place"]
    if place and occasion and _normalize_name(occasion) in GENERIC_TRIP_EVENTS:
        occasion = None
    elif place and occasion and WITH_ARTICLE.match(place):
        place = f"the {place.removeprefix('The ')}"
    generated_name = " in ".join(filter(None, [occasion and _format_event_name(occasion), place]))
    return ", ".join(filter(None, [album["title_name"] or generated_name, album["title_dates"]]))


def find_main_days(taken: NDArray[np.datetime64]) -> tuple[date, date]:
    """Return the first and last day of the times `taken`, ignoring a few distant outliers."""
    days = np.sort(taken).astype("datetime64[D]")
    is_inlier = abs(days - days[len(days) // 2]) <= MAX_OUTLIER_DISTANCE
    if (~is_inlier).sum() <= MAX_OUTLIER_FRACTION * len(days):
        days = days[is_inlier]
    return days[0].item(), days[-1].item()


def format_date_range(first: date, last: date) -> str:
    """Format the days from `first` to `last`, without repeating a shared month or year."""
    end = f"{last.day} {last:%B} {last.year}"
    if first == last:
        return end
    if first.year != last.year:
        return f"{first.day} {first:%B} {first.year} {DASH} {end}"
    if first.month != last.month:
        return f"{first.day} {first:%B} {DASH} {end}"
    return f"{first.day}{DASH}{end}"


def _format_event_name(event: str) -> str:
    """Return the name of an event or family as it appears at the start of a title.

    Built-in identifiers become words (`ThemePark` gives `Theme park`), and so does snake case.
    A user's own capitalization is kept (`McDonald`, `iPhone day`).
    """
    if not event.islower() and event in _load_built_in_event_names():
        event = normalize_event_name(event)
    feast = find_feast(event)
    if feast and event.islower() and _normalize_name(feast.title) == _normalize_name(event):
        return feast.title
    words = event if " " in event else event.replace("_", " ").strip() or event
    return words[0].title() + words[1:] if words.split()[0].islower() else words


@cache
def _load_built_in_event_names() -> frozenset[str]:
    return frozenset(name for source in BUILT_IN for name in load_vocabulary(source))


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
