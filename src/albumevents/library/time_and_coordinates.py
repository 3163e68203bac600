"""Parse and validate times and coordinates from cameras, sidecars, CSV files and Flickr."""

import re
from datetime import MAXYEAR, UTC, datetime, timedelta
from zoneinfo import ZoneInfo

# Not dateutil, which reads EXIF's `2009:03:29` as a time of day.
DATE_TIME = re.compile(
    r"\s*(\d{4})[:/.-] ?(\d\d?)[:/.-] ?(\d\d?)"
    r"(?:[ T]+(\d\d?)[:.] ?(\d\d?)(?:[:.] ?(\d\d?)(?:[.,](\d+))?)?(?:\s*([AP]M))?|[\s:]*$)",
    re.IGNORECASE | re.ASCII,
)
MIN_PHOTO_YEAR = 1826

Coordinates = tuple[float, float]


def parse_time(text: str, fraction: str = "") -> datetime | None:
    """Parse an EXIF-like or ISO-like `text` as a naive time, or return None if it is invalid.

    Any time zone is ignored. `fraction` has the subsecond digits to use if `text` has none.
    """
    match = DATE_TIME.match(text)
    if not match:
        return None
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    hour = convert_to_24_hour(hour, match[8])
    if hour == 24:  # Some phones write 24 for the hour after midnight, on the new day.
        hour = 0
    digits = match[7] or fraction.strip()
    microsecond = int(digits[:6].ljust(6, "0")) if digits.isdecimal() else 0
    try:
        taken = datetime(year, month, day, hour, minute, second, microsecond)
    except ValueError:
        return None
    # The year 9999 is a placeholder, and adding a UTC offset to it can overflow.
    return taken if MIN_PHOTO_YEAR <= year < MAXYEAR else None


def convert_to_24_hour(hour: int, meridiem: str | None) -> int:
    """Return `hour` on the 24-hour clock. `meridiem` is `AM`, `PM`, or None for a 24-hour value."""
    return hour % 12 + (12 if meridiem.upper() == "PM" else 0) if meridiem else hour


def look_up_utc_offset(coordinates: Coordinates, utc_time: datetime) -> int | None:
    """Return the UTC offset in minutes at `coordinates` and `utc_time`, or None if unknown."""
    from tzfpy import get_tz

    if not (zone := get_tz(coordinates[1], coordinates[0])):
        return None
    local_time = utc_time.replace(tzinfo=UTC).astimezone(ZoneInfo(zone))
    return (local_time.utcoffset() or timedelta()) // timedelta(minutes=1)


def make_coordinates(latitude: float, longitude: float) -> Coordinates | None:
    """Return the pair in degrees, or None if out of range or (0, 0), which means no GPS fix."""
    is_in_range = abs(latitude) <= 90 and abs(longitude) <= 180
    return (latitude, longitude) if is_in_range and (latitude or longitude) else None
