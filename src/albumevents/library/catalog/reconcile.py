"""Merge the metadata from a photo's file, its path and its sidecars."""

from datetime import datetime, timedelta

from albumevents.library.catalog.capture_time import (
    EPOCHS,
    FILE_TIME_SOURCES,
    ONE_DAY,
    UTC,
    YEAR_ONLY,
    SourcedTime,
    is_same_moment,
    parse_name_time,
    parse_path_date,
    select_best_time,
)
from albumevents.library.catalog.describe import FileMetadata
from albumevents.library.catalog.external_metadata import ExternalMetadata
from albumevents.library.catalog.metadata_fields import TextMetadata
from albumevents.library.labels import HiddenReason
from albumevents.library.time_and_coordinates import Coordinates, look_up_utc_offset

NO_EXTERNAL_METADATA = ExternalMetadata()


def reconcile_metadata(
    path: str, embedded: FileMetadata, external: ExternalMetadata | None
) -> FileMetadata:
    """Merge the `embedded` metadata of the file at `path` with its `external` metadata.

    The result omits `pixels` and `duration`, and its time may still be in UTC.
    """
    external = external or NO_EXTERNAL_METADATA
    coordinates = external.xmp_coordinates or embedded.coordinates or external.export_coordinates
    times = [SourcedTime(datetime.fromisoformat(entry[0]), *entry[1:]) for entry in external.times]
    # Apple's time is a user's correction, unless it equals that of the file.
    times = [
        time
        for time in times
        if not (time.origin == "apple_photos" and is_same_moment(time, embedded.time))
    ]
    time = _select_time(path, times, embedded.time, coordinates)
    text_metadata = TextMetadata.from_texts(
        [*(embedded.keywords or ()), *external.keywords],
        [*(embedded.captions or ()), *external.captions],
        [*(embedded.people or ()), *external.people],
    )
    # A time in UTC needs the file's offset for conversion to local time.
    merged = FileMetadata.from_fields(
        time, coordinates, text_metadata, embedded.utc_offset if _is_utc(time) else None
    )
    rating = embedded.rating if external.rating is None else external.rating
    hidden = embedded.hidden
    if external.reject_flag is not None:
        hidden = HiddenReason.REJECTED.value if external.reject_flag else None
    return merged._replace(
        rating=rating or None,
        trashed=external.trashed,
        hidden=external.hidden or hidden,
        camera=embedded.camera,
    )


def _select_time(
    path: str,
    external_times: list[SourcedTime],
    embedded_time: SourcedTime | None,
    coordinates: Coordinates | None,
) -> SourcedTime | None:
    times = [*external_times, embedded_time, parse_name_time(path.rpartition("/")[2])]
    if not (time := select_best_time(times)):
        return None
    path_date = parse_path_date(path)
    if path_date and (time.origin in FILE_TIME_SOURCES or time.looks_unset or path_date.is_on_film):
        time = select_best_time([*times, path_date]) or time
    if embedded_time and coordinates and _is_in_another_zone(time, embedded_time, coordinates):
        return embedded_time
    is_unix_epoch = time.looks_unset and abs(time.taken.date() - EPOCHS[0]) <= ONE_DAY
    return None if is_unix_epoch or time.source.endswith(YEAR_ONLY) else time


def _is_in_another_zone(
    time: SourcedTime, embedded_time: SourcedTime, coordinates: Coordinates
) -> bool:
    """Return True if `time` is the same instant as `embedded_time`, expressed in another zone."""
    if (
        time.offset is None
        or not embedded_time.is_local
        or abs(time.taken - embedded_time.taken) < timedelta(minutes=1)
    ):
        return False
    utc_time = time.taken - timedelta(minutes=time.offset)
    return round((embedded_time.taken - utc_time) / timedelta(minutes=1)) == look_up_utc_offset(
        coordinates, utc_time
    )


def _is_utc(time: SourcedTime | None) -> bool:
    return bool(time and time.source.endswith(UTC))
