"""Convert all capture times to local time, which is all that most cameras record."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from albumevents.library.catalog.capture_time import ONE_DAY, UTC
from albumevents.library.catalog.describe import FileMetadata
from albumevents.library.catalog.time_zones import (
    MAX_SAME_ZONE_GAP,
    MAX_SESSION_GAP,
    find_offset_corrections,
    find_rows_at_home,
    find_sessions,
    identify_phone,
)
from albumevents.library.time_and_coordinates import look_up_utc_offset

# A reading of a video's time is supported by a photo this near, and doubtful with none this near.
SUPPORTING_GAP, DOUBTFUL_GAP = timedelta(minutes=20), timedelta(hours=1)
# A camera numbers its photos and videos in one sequence.
FILE_NUMBER, MAX_FILE_NUMBER_DISTANCE = re.compile(r"(\d{1,4})\.\w+$"), 5

Timeline = list[tuple[datetime, int]]
"""Times in ascending order, each with its row."""


def convert_to_local_times(photos: list[FileMetadata], paths: Sequence[str]) -> list[FileMetadata]:
    """Return `photos` with local times, and with `stayed_home` set.

    UTC is converted by a photo's own offset or coordinates, or else by the nearest photo's. A
    camera that was left in another zone gets the offset of the photos taken beside it.
    """
    video_rows = {row for row, photo in enumerate(photos) if _is_ambiguous(photo, paths[row])}
    photos = [
        _move_to_zone(photo, _get_offset(photo, photo.taken))
        if photo.taken and _is_utc(photo) and row not in video_rows
        else photo
        for row, photo in enumerate(photos)
    ]
    sessions = find_sessions(photos, paths)
    offsets = dict(find_offset_corrections(sessions))
    for row, offset in offsets.items():
        photos[row] = _move_to_zone(photos[row], offset)
    for row in find_rows_at_home(
        [session for session in sessions if session.rows[0] not in offsets]
    ):
        photos[row] = photos[row]._replace(stayed_home=True)
    index = _PhotoIndex(photos.copy(), paths)
    for row, is_utc in _resolve_video_clocks(index, sorted(video_rows)):
        photos[row] = photos[row]._replace(time_source="video_created" + UTC * is_utc)
    return [
        _move_to_zone(photo, index.find_offset(row)) if _is_utc(photo) else photo
        for row, photo in enumerate(photos)
    ]


class _PhotoIndex:
    """Looks up the photos near a row, by time or by file number."""

    def __init__(self, photos: list[FileMetadata], paths: Sequence[str]) -> None:
        self.photos, self.paths = photos, paths

    def find_offset(self, row: int) -> int | None:
        """Return the UTC offset of `row`, or else that of the nearest photo which has one."""
        if not (taken := self.photos[row].taken):
            return None
        if (offset := _get_offset(self.photos[row], taken)) is not None:
            return offset
        # Other directories may hold the photos of someone in another zone.
        for directory, max_gap in (
            (_get_directory(self.paths[row]), MAX_SESSION_GAP),
            (None, MAX_SAME_ZONE_GAP),
        ):
            gap, nearest_row = _find_nearest_entry(self._zoned_timelines.get(directory, []), taken)
            if gap <= max_gap:
                return _get_offset(self.photos[nearest_row], taken)
        return None

    def find_reference_timeline(self, row: int, taken: datetime) -> Timeline:
        """Return the local times of the neighbours of `row` by file number, or of all photos."""
        directory, number = _get_file_key(self.paths[row])
        distances = range(-MAX_FILE_NUMBER_DISTANCE, MAX_FILE_NUMBER_DISTANCE + 1)
        keys = [(directory, number + distance) for distance in distances] if number else []
        timeline = sorted(filter(None, map(self._times_by_file_key.get, keys)))
        return (
            timeline if _find_nearest_entry(timeline, taken)[0] <= ONE_DAY else self._local_timeline
        )

    @cached_property
    def _zoned_timelines(self) -> dict[str | None, Timeline]:
        """The UTC times of the photos with an offset or coordinates: by directory, and all."""
        timeline = sorted(
            (_to_utc(photo.taken, photo), row)
            for row, photo in enumerate(self.photos)
            if photo.taken and (photo.utc_offset is not None or photo.coordinates)
        )
        timelines: dict[str | None, Timeline] = defaultdict(list, {None: timeline})
        for entry in timeline:
            timelines[_get_directory(self.paths[entry[1]])].append(entry)
        return timelines

    @cached_property
    def _local_timeline(self) -> Timeline:
        return sorted(
            (time.taken, row)
            for row, photo in enumerate(self.photos)
            if (time := photo.time) and time.is_local and time.origin != "video_created"
        )

    @cached_property
    def _times_by_file_key(self) -> dict[tuple[str, int], tuple[datetime, int]]:
        return {_get_file_key(self.paths[entry[1]]): entry for entry in self._local_timeline}


def _resolve_video_clocks(index: _PhotoIndex, rows: list[int]) -> Iterator[tuple[int, bool]]:
    """Yield the videos among `rows` whose time was misread, each with True if it is in UTC.

    MP4 and MOV define the time as UTC, but many cameras write their local clock. A camera's videos
    in one directory change reading together, if more of them are then near photos.
    """
    rows_by_camera: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for row in rows:
        video, series = index.photos[row], re.sub(r"\d+(?=[^/]*$)", "", index.paths[row])
        rows_by_camera[series, video.camera, video.time_source].append(row)
    for camera_rows in rows_by_camera.values():
        if sum(_score_alternative_clock(index, row) for row in camera_rows) > 0:
            yield from ((row, not _is_utc(index.photos[row])) for row in camera_rows)


def _score_alternative_clock(index: _PhotoIndex, row: int) -> int:
    """Return 1 if photos support only the other reading of a video's time, -1 if its own, or 0."""
    video = index.photos[row]
    if not (video.taken and (offset := index.find_offset(row))):
        return 0
    timeline = index.find_reference_timeline(row, video.taken)
    candidate_times = video.taken, video.taken + timedelta(minutes=offset)
    local_gap, utc_gap = (
        _find_nearest_entry(timeline, candidate_time)[0] for candidate_time in candidate_times
    )
    gap, other_gap = (utc_gap, local_gap) if _is_utc(video) else (local_gap, utc_gap)
    if other_gap <= SUPPORTING_GAP:
        return int(gap > DOUBTFUL_GAP)
    return -int(gap <= SUPPORTING_GAP)


def _is_ambiguous(photo: FileMetadata, path: str) -> bool:
    """Return True for a video whose container time may be either UTC or local."""
    is_container_time = (photo.time_source or "").startswith("video_created")
    return is_container_time and photo.utc_offset is None and not identify_phone(photo.camera, path)


def _find_nearest_entry(timeline: Timeline, time: datetime) -> tuple[timedelta, int]:
    """Return the gap from `time` to the nearest entry of `timeline`, and that entry's row."""
    index = bisect(timeline, (time, 0))
    neighbours = timeline[max(index - 1, 0) : index + 1]
    return min(((abs(other - time), row) for other, row in neighbours), default=(timedelta.max, -1))


def _get_directory(path: str) -> str:
    return path.rpartition("/")[0]


def _get_file_key(path: str) -> tuple[str, int]:
    """Return the directory and the file number of `path`, which is 0 if it has none."""
    return _get_directory(path), int(match[1]) if (match := FILE_NUMBER.search(path)) else 0


def _is_utc(photo: FileMetadata) -> bool:
    return (photo.time_source or "").endswith(UTC)


def _get_offset(photo: FileMetadata, utc_time: datetime) -> int | None:
    if photo.utc_offset is None and photo.coordinates:
        return look_up_utc_offset(photo.coordinates, utc_time)
    return photo.utc_offset


def _to_utc(taken: datetime, photo: FileMetadata) -> datetime:
    """Return `taken` in UTC, or unchanged if `photo` has no offset."""
    return taken if _is_utc(photo) else taken - timedelta(minutes=photo.utc_offset or 0)


def _move_to_zone(photo: FileMetadata, offset: int | None) -> FileMetadata:
    if offset is None or not (photo.taken and photo.time_source):
        return photo
    taken = _to_utc(photo.taken, photo) + timedelta(minutes=offset)
    source = photo.time_source.removesuffix(UTC)
    return photo._replace(taken=taken, time_source=source, utc_offset=offset)
