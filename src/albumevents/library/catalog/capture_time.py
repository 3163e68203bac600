"""Parse capture times from metadata and file names, and select the most reliable one."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from albumevents.library.formats.xmp import Xmp
from albumevents.library.time_and_coordinates import (
    DATE_TIME,
    MIN_PHOTO_YEAR,
    convert_to_24_hour,
    parse_time,
)

# In descending priority. A file's mtime is never used.
SOURCE_PRIORITY = (
    *("xmp_sidecar", "apple_photos", "exif_original", "xmp", "iptc", "video", "thm", "takeout"),
    *("icloud", "ente", "exif_digitized", "png", "name", "gps", "video_created", "xmp_created"),
    *("exif_modified", "folder"),
)
# The sources that record the capture itself. A copy of a photo may lack them.
CAPTURE_TIME_SOURCES = (
    *("sheet", "xmp_sidecar", "exif_original", "xmp", "iptc"),
    *("video", "thm", "exif_digitized"),
)
# The sources that record the file's creation, which may be a scan or an export.
FILE_TIME_SOURCES = ("exif_digitized", "png", "video_created", "xmp_created", "exif_modified")
# The sources whose value a user may have entered.
USER_EDITABLE_SOURCES = ("xmp", "iptc", "takeout", "icloud", "ente", "name")
# Suffixes of a `time_source`: the time has only a date, or is in UTC.
DAY_ONLY, UTC = "_day", "_utc"
YEAR_ONLY = "_year"  # It can refute another time, but is too imprecise for the catalog.

OFFSET = re.compile(r"(?:([+-])(0?\d|1[0-4]):?([0-5]\d)|Z)\s*$", re.ASCII)
YEAR = re.compile(r"\s*(\d{4})(?:[:-](?:[01]\d|  )(?:[:-](?:00|  ).*)?|[:-]00[:-].*)?\s*", re.ASCII)
# The constant that some Android cameras write, and a Unix timestamp of zero.
PLACEHOLDER_TIMES = (datetime(2002, 12, 8, 12), datetime(1970, 1, 1))
# Clocks restart from these, and those of digital cameras also from 1 January of their model year.
EPOCHS = (date(1970, 1, 1), date(1980, 1, 1), date(2000, 1, 1))
ONE_DAY, ONE_MONTH, ONE_YEAR = (timedelta(days) for days in (1, 31, 366))
ZONE_STEP_MINUTES, MAX_OFFSET_MINUTES = 15, 14 * 60
SHUTTER_LAG_SECONDS, SAME_SHOT_SECONDS, MAX_LIVE_PHOTO_SECONDS = 5, 2, 6
# iCloud's CSV files have no seconds, and a GPS fix precedes its photo.
LAG_SECONDS = {"icloud": 60, "gps": 60}


NAME_DATE = r"(?P<year>\d{4})(?P<gap>[-_. ]?)(?P<month>\d\d)(?P=gap)(?P<day>\d\d)"
NAME_WITH_TIME = re.compile(
    # The separator may be a word, as in ` at `.
    rf"(?<!\d){NAME_DATE}(?:[-_ T]{{0,3}}|,? [^\W\d]{{1,5}} )"
    r"(?P<hour>\d\d|\d(?=[.:]))(?P<mark>[-_.:]?)(?P<minute>\d\d)(?P=mark)(?P<second>\d\d)"
    r"(?:\d{3,4})?(?!\d)(?:\s?(?P<half>[AP]M)\b)?",
    re.IGNORECASE,
)
# Eight digits often occur by chance, as in a hash, so no letter or digit may be adjacent.
NAME_WITHOUT_TIME = re.compile(rf"(?<![^\W_]){NAME_DATE}(?![^\W_])")
MIN_COMPACT_DATE_YEAR = 1990
STANDALONE_YEAR = re.compile(r"(?<![^\W_])(?:19|20)\d\d(?![^\W_])")
LEADING_YEAR = re.compile(r"^(?:19|20)\d\d(?=(?:-\d\d)?[ _-]+[^\W\d_])")


class SourcedTime(NamedTuple):
    """A naive time with its source: one of `SOURCE_PRIORITY`, plus any precision or UTC suffix."""

    taken: datetime
    source: str
    offset: int | None = None
    """The UTC offset of the local time, in minutes."""

    @property
    def is_local(self) -> bool:
        """True if the value includes a time of day and is not in UTC."""
        return not self.source.endswith((DAY_ONLY, UTC, YEAR_ONLY))

    @property
    def origin(self) -> str:
        """`source` without its precision or UTC suffix."""
        return self.source.removesuffix(DAY_ONLY).removesuffix(UTC).removesuffix(YEAR_ONLY)

    @property
    def is_on_film(self) -> bool:
        """True for a date-only value before 2000, which implies that a later time is a scan's."""
        return self.source.endswith(DAY_ONLY) and self.taken.date() < EPOCHS[-1]

    @property
    def looks_unset(self) -> bool:
        """True if the date is near a default to which a camera's clock resets."""
        day = self.taken.date()
        if 1 < day.month < 12 or self.source.endswith((DAY_ONLY, YEAR_ONLY)):
            return False
        is_new_year = day > EPOCHS[-1] and (day.month, day.day) == (1, 1)
        return is_new_year or any(-ONE_DAY <= day - epoch < ONE_MONTH for epoch in EPOCHS)


def select_best_time(candidates: Iterable[SourcedTime | None]) -> SourcedTime | None:
    """Return the highest-priority time among `candidates`, or None if there is none.

    Another candidate replaces it if it refutes it, or gives the same instant more precisely. The
    UTC offset is taken from the other candidates where possible.
    """
    times = list(filter(None, candidates))
    if len(times) < 2:
        return times[0] if times else None
    best, *others = sorted(times, key=lambda time: SOURCE_PRIORITY.index(time.origin))
    # A sidecar's time is a user's correction, unless it equals another candidate.
    if best.origin != "xmp_sidecar" or any(
        _is_same_second(best, candidate) for candidate in others
    ):
        best = next((candidate for candidate in others if _refutes_time(candidate, best)), best)
    if best.source.endswith(YEAR_ONLY):
        dated = (candidate for candidate in others if not candidate.source.endswith(YEAR_ONLY))
        best = next(
            (candidate for candidate in dated if candidate.taken.year == best.taken.year), best
        )
    if best.source.endswith(UTC):
        return _convert_to_local(best, others)
    for other in (candidate for candidate in others if candidate.is_local):
        if best.source.endswith(DAY_ONLY) and other.taken.date() == best.taken.date():
            best = other
        elif best.is_local and _is_same_second(best, other):
            offset = other.offset if best.offset is None else best.offset
            is_finer = other.taken.microsecond and not best.taken.microsecond
            best = (other if is_finer else best)._replace(offset=offset)
    if best.is_local and best.offset is None:
        offsets = (
            infer_utc_offset(candidate, best)
            for candidate in others
            if candidate.source.endswith(UTC)
        )
        # An offset of zero is no evidence: many programs label local times as UTC.
        return best._replace(offset=next(filter(None, offsets), None))
    return best


def infer_utc_offset(
    utc_time: SourcedTime, local_time: SourcedTime, tolerance_seconds: float = SHUTTER_LAG_SECONDS
) -> int | None:
    """Return the UTC offset in minutes that maps `utc_time` to `local_time`, or None."""
    seconds = (local_time.taken - utc_time.taken).total_seconds()
    minutes = ZONE_STEP_MINUTES * round(seconds / 60 / ZONE_STEP_MINUTES)
    is_within_tolerance = abs(seconds - 60 * minutes) <= LAG_SECONDS.get(
        utc_time.origin, tolerance_seconds
    )
    return minutes if is_within_tolerance and abs(minutes) <= MAX_OFFSET_MINUTES else None


def is_same_moment(
    first: SourcedTime | None, second: SourcedTime | None, extra_seconds: float = 0
) -> bool:
    """Return True if `first` and `second` differ by at most `SAME_SHOT_SECONDS + extra_seconds`.

    If only one is in UTC, any valid offset is allowed. Both must include a time of day.
    """
    if not (
        first
        and second
        and all(time.is_local or time.source.endswith(UTC) for time in (first, second))
    ):
        return False
    if first.is_local != second.is_local:
        utc_time, local_time = (second, first) if first.is_local else (first, second)
        return infer_utc_offset(utc_time, local_time, SAME_SHOT_SECONDS + extra_seconds) is not None
    return abs((first.taken - second.taken).total_seconds()) <= SAME_SHOT_SECONDS + extra_seconds


def _refutes_time(other: SourcedTime, best: SourcedTime) -> bool:
    """Return True if `other` shows that `best` comes from an unset clock or from a scan."""
    earlier_by = best.taken - other.taken
    if abs(earlier_by) <= ONE_DAY or other.looks_unset or other.origin in FILE_TIME_SOURCES:
        return False
    if other.source.endswith(YEAR_ONLY):
        earlier_by -= ONE_YEAR
    elif best.looks_unset and abs(earlier_by) > ONE_MONTH:
        # A backup directory also has a date, and may contain photos really taken on 1 January.
        return other.origin != "folder" or best.taken.date() < EPOCHS[-1] + ONE_MONTH
    if best.origin in FILE_TIME_SOURCES:
        return earlier_by > (ONE_YEAR if other.origin == "folder" else ONE_DAY)
    if other.origin == "folder":
        return other.is_on_film and earlier_by > ONE_YEAR
    # A camera names a file by its clock, and the user may have corrected the metadata since.
    from_camera = other.origin == "name" and other.source != "name" + DAY_ONLY
    is_user_entered = other.origin in USER_EDITABLE_SOURCES and not (
        from_camera and other.taken.date() > EPOCHS[-1]
    )
    return is_user_entered and earlier_by > ONE_YEAR


def _convert_to_local(utc_time: SourcedTime, others: list[SourcedTime]) -> SourcedTime:
    """Convert `utc_time` to local time if `others` imply an offset, else return it unchanged."""
    for local_time in (candidate for candidate in others if candidate.is_local):
        minutes = infer_utc_offset(utc_time, local_time)
        if minutes != 0 and local_time.offset is not None:
            minutes = local_time.offset
        if minutes is not None:
            taken = utc_time.taken + timedelta(minutes=minutes)
            offset = (minutes or None) if local_time.offset is None else local_time.offset
            converted = SourcedTime(taken, utc_time.origin, offset)
            return (
                converted._replace(taken=local_time.taken)
                if _is_same_second(converted, local_time)
                else converted
            )
    return utc_time


def _is_same_second(first: SourcedTime, second: SourcedTime) -> bool:
    return first.taken.replace(microsecond=0) == second.taken.replace(microsecond=0)


def read_exif_times(tags: Mapping[str, Any]) -> list[SourcedTime | None]:
    """Return the candidate times in the EXIF `tags`, with None for a missing or invalid one."""
    fields = {"exif_original": "Original", "exif_digitized": "Digitized", "exif_modified": ""}
    times = (
        parse_sourced_time(
            source, _get_tag_text(tags, f"DateTime{name}"), _get_tag_text(tags, f"SubSecTime{name}")
        )
        for source, name in fields.items()
    )
    if not ((original := next(times)) and original.is_local):
        return [original, *times, _read_gps_time(tags)]
    # This is the common case, so skip parsing the tags that cannot affect the result.
    original = SourcedTime(original.taken, original.source, read_exif_offset(tags))
    return [
        original,
        _read_gps_time(tags) if original.offset is None or original.looks_unset else None,
    ]


def read_exif_offset(tags: Mapping[str, Any]) -> int | None:
    """Return the UTC offset at capture in minutes. `OffsetTime` belongs to the last edit."""
    return parse_offset(
        _get_tag_text(tags, "OffsetTimeOriginal").strip() or _get_tag_text(tags, "DateTimeOriginal")
    )


def read_xmp_time(xmp: Xmp, source: str) -> SourcedTime | None:
    """Return the best time in `xmp`, or None. A capture time is attributed to `source`."""
    fields = {
        "exif:DateTimeOriginal": source,
        "photoshop:DateCreated": source,
        "xmp:CreateDate": "xmp_created",  # The time of the file, which may be a scan or an export.
    }
    return select_best_time(
        parse_zoned_time(source, xmp.get_value(name)) for name, source in fields.items()
    )


def parse_zoned_time(source: str, text: str) -> SourcedTime | None:
    """Parse `text` with an optional offset. An offset of zero means UTC, zone unknown."""
    time = parse_sourced_time(source, text)
    if not (time and time.is_local):
        return time
    offset = parse_offset(text)
    return SourcedTime(time.taken, source + UTC) if offset == 0 else time._replace(offset=offset)


def parse_sourced_time(source: str, text: str, fraction: str = "") -> SourcedTime | None:
    """Parse `text` as a time, date or year from `source`. A placeholder value gives None."""
    if not text:
        return None
    match, taken = DATE_TIME.match(text), parse_time(text, fraction)
    if not (match and taken):
        return make_year_time(source, int(year[1])) if (year := YEAR.fullmatch(text)) else None
    if match[4] is None:
        return SourcedTime(taken.replace(microsecond=0), source + DAY_ONLY)
    return None if taken.replace(microsecond=0) in PLACEHOLDER_TIMES else SourcedTime(taken, source)


def make_year_time(source: str, year: int) -> SourcedTime | None:
    """Return a year-precision time from `source`, or None if `year` is implausible."""
    is_plausible = MIN_PHOTO_YEAR <= year <= date.today().year
    return SourcedTime(datetime(year, 1, 1), source + YEAR_ONLY) if is_plausible else None


def _read_gps_time(tags: Mapping[str, Any]) -> SourcedTime | None:
    if (day := tags.get("GPS GPSDate")) and (clock := tags.get("GPS GPSTimeStamp")):
        with suppress(TypeError, ValueError, ZeroDivisionError):
            hours, minutes, seconds = map(int, clock)
            time = parse_sourced_time("gps", f"{day} {hours}:{minutes}:{seconds}")
            return time._replace(source="gps" + UTC) if time and time.is_local else None
    return None


def parse_offset(text: str) -> int | None:
    """Return the minutes east of UTC of the offset at the end of `text`, if it has one."""
    if not (match := OFFSET.search(text)):
        return None
    return int(f"{match[1]}1") * (60 * int(match[2]) + int(match[3])) if match[1] else 0


def _get_tag_text(tags: Mapping[str, Any], name: str) -> str:
    # Some writers put these tags in IFD0.
    return str(tags.get(f"EXIF {name}") or tags.get(f"Image {name}") or "")


def parse_name_time(name: str) -> SourcedTime | None:
    """Return the time or date in the file `name`, as phones and messengers write it, or None."""
    for match in NAME_WITH_TIME.finditer(name):
        hour = convert_to_24_hour(int(match["hour"]), match["half"])
        if taken := _make_plausible_time(match, hour, int(match["minute"]), int(match["second"])):
            return SourcedTime(
                taken, "name" + (UTC if name[: match.start()].endswith("PXL_") else "")
            )
    for match in NAME_WITHOUT_TIME.finditer(name):
        if taken := _make_plausible_time(match, 0, 0, 0):
            return SourcedTime(taken, "name" + DAY_ONLY)
    return None


def parse_path_date(path: str) -> SourcedTime | None:
    """Return the date or year in the parent directory of `path`, else its name's leading year."""
    *_, directory, name = f"/{path}".split("/")
    return _parse_directory_date(directory) or _select_latest_year(LEADING_YEAR.findall(name))


@lru_cache(maxsize=16)
def _parse_directory_date(directory: str) -> SourcedTime | None:
    if day := parse_name_time(directory):
        return SourcedTime(day.taken.replace(hour=0, minute=0, second=0), "folder" + DAY_ONLY)
    return _select_latest_year(STANDALONE_YEAR.findall(directory))


def _select_latest_year(years: list[str]) -> SourcedTime | None:
    return make_year_time("folder", int(max(years))) if years else None


def _make_plausible_time(
    match: re.Match[str], hour: int, minute: int, second: int
) -> datetime | None:
    year, month, day = map(int, match.group("year", "month", "day"))
    # Digits without separators are often an id, whereas scans are named like `1962-06-29`.
    min_year = MIN_PHOTO_YEAR if match["gap"] else MIN_COMPACT_DATE_YEAR
    try:
        taken = datetime(year, month, day, hour, minute, second)
    except ValueError:
        return None
    return taken if min_year <= year <= date.today().year + 1 else None
