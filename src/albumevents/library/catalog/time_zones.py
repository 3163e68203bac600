"""Detect cameras whose recorded UTC offset differs from that of their location.

A session is a run of one camera's photos with one offset and no gap above `MAX_SESSION_GAP`. It is
corrected as a whole, and only to the offset of another session: a concurrent one, or one that
matches its coordinates. A phone sets its own zone, so two phones with different offsets belong to
people in two zones.
"""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from statistics import median_low

from albumevents.library.catalog.capture_time import DAY_ONLY, UTC
from albumevents.library.catalog.describe import FileMetadata
from albumevents.library.time_and_coordinates import Coordinates, look_up_utc_offset

# The maximum gap over which one photo's offset is applied to another.
MAX_SAME_ZONE_GAP = timedelta(days=2)
MAX_SESSION_GAP, MAX_CONCURRENT_GAP, MAX_TRIP_DURATION = (
    timedelta(hours=hours) for hours in (6, 1, 30 * 24)
)
MORNING_HOUR, DAY_MINUTES = 6, 24 * 60
# A prefix such as `DSCF`. Together with the suffix, it distinguishes cameras.
FILE_NAME_PREFIX = re.compile(r"^(?:[A-Z_]{3,}(?=\d+[_.]))?")
# The time sources whose offset comes from the device, and not from a photo manager.
DEVICE_SOURCES = ("exif_original", "video", "video_created")


# EXIF's make and model. Samsung and Sony also make cameras, and an iPad may have no network.
PHONE_MODEL = re.compile(
    r"iphone|android|pixel|nexus|galaxy|xperia|\b(?:sm-[afgmns]|gt-[ins]|xq-)"
    r"|^(?:google|xiaomi|redmi|poco|huawei|honor|oneplus|oppo|vivo|realme|motorola|nothing|nokia"
    r"|hmd|lge?|htc|zte|fairphone|asus|tecno|infinix)\b",
    re.IGNORECASE,
)
PHONE_DIRECTORY = re.compile(r"[^/]*(?:phone|android|pixel|galaxy)\b[^/]*(?=/)", re.IGNORECASE)


@dataclass(eq=False)
class Session:
    """A run of one camera's photos with one UTC `offset` in minutes. `rows` index the photos."""

    offset: int
    camera: tuple[object, ...]
    phone: str | None
    """The phone's name from `identify_phone`, or None for another camera."""
    rows: list[int] = field(default_factory=list)
    utc_times: list[datetime] = field(default_factory=list)
    """The capture times in UTC, earliest first."""
    positions: list[tuple[Coordinates, datetime]] = field(default_factory=list)
    nearby: list["Session"] = field(default_factory=list)

    @cached_property
    def geographic_offset(self) -> int | None:
        """The UTC offset at the session's coordinates, or None without any.

        For a session that crosses zones, this is `offset` if either endpoint agrees with it.
        """
        endpoint_offsets = [
            look_up_utc_offset(*position) for position in self.positions[-1:] + self.positions[:1]
        ]
        return (
            self.offset if self.offset in endpoint_offsets else next(iter(endpoint_offsets), None)
        )

    def compute_night_fraction(self, offset: int) -> float:
        """Return the fraction of photos taken before `MORNING_HOUR`, assuming the UTC `offset`."""
        hours = [(utc_time + timedelta(minutes=offset)).hour for utc_time in self.utc_times]
        return sum(hour < MORNING_HOUR for hour in hours) / len(hours)

    def compute_gap(self, other: "Session") -> timedelta:
        """Return the time between this session and `other`, which is negative if they overlap."""
        return max(self.utc_times[0] - other.utc_times[-1], other.utc_times[0] - self.utc_times[-1])

    def compute_median_gap(self, other: "Session", shift_minutes: int = 0) -> timedelta:
        """Return the median gap to the photos of `other`, after adding `shift_minutes`."""
        gaps = []
        for utc_time in (
            candidate + timedelta(minutes=shift_minutes) for candidate in self.utc_times
        ):
            index = bisect(other.utc_times, utc_time)
            neighbours = other.utc_times[max(index - 1, 0) : index + 1]
            gaps.append(min(abs(utc_time - candidate) for candidate in neighbours))
        return median_low(gaps)

    def is_concurrent_with(self, other: "Session") -> bool:
        """Return True if `other` is too close for travel or DST to explain another offset."""
        gap, offset_difference = self.compute_gap(other), abs(self.offset - other.offset)
        if 0 < offset_difference <= 60:
            return gap < timedelta(0)
        if self.camera == other.camera:  # These may be two cameras with the same naming.
            return gap < timedelta(0) or self.compute_median_gap(other) < MAX_CONCURRENT_GAP
        # An aeroplane crosses about one zone in an hour.
        flight_time = timedelta(
            minutes=min(offset_difference, abs(DAY_MINUTES - offset_difference)) or DAY_MINUTES
        )
        return gap < min(flight_time, MAX_SESSION_GAP)


def find_offset_corrections(sessions: Sequence[Session]) -> Iterator[tuple[int, int]]:
    """Yield the row and the correct UTC offset in minutes of each photo whose offset is wrong."""
    offset_counts = Counter(session.offset for session in sessions)
    conflicting_sessions = [
        session
        for session in sessions
        if any(other.offset != session.offset for other in session.nearby)
    ]
    new_offsets = {
        session: _infer_offset_from_concurrent(session, offset_counts)
        for session in conflicting_sessions
    }
    corrected_sessions: dict[tuple[object, ...], list[Session]] = defaultdict(list)
    for session, offset in new_offsets.items():
        if offset is not None:
            corrected_sessions[session.camera, session.offset, offset].append(session)
    for session, offset in new_offsets.items():
        if offset is None and (surrounding_offset := _get_surrounding_offset(session)) is not None:
            # No session is concurrent, but this camera needed the same correction on this trip.
            corrected_references = corrected_sessions.get(
                (session.camera, session.offset, surrounding_offset), ()
            )
            offset = (
                surrounding_offset
                if any(
                    session.compute_gap(candidate) < MAX_TRIP_DURATION
                    for candidate in corrected_references
                )
                else None
            )
        if offset is not None and offset != session.offset:
            yield from ((row, offset) for row in session.rows)


def find_rows_at_home(sessions: Sequence[Session]) -> Iterator[int]:
    """Yield the rows of the photos taken by a phone at home while another was in another zone.

    Of two offsets, home is the one that spans more months, else the one without coordinates.
    """
    by_offset: dict[int, list[Session]] = defaultdict(list)
    for session in sessions:
        if session.phone:
            by_offset[session.offset].append(session)
    home_ranks = {
        offset: (
            (group[-1].utc_times[0] - group[0].utc_times[0]) // MAX_TRIP_DURATION,
            not any(session.positions for session in group),
            -sum(len(session.rows) for session in group),
            offset,
        )
        for offset, group in by_offset.items()
    }
    phone_sessions = {session for group in by_offset.values() for session in group}
    for offset, group in by_offset.items():
        for trip in _split_at_gaps(group):
            start, end = trip[0].utc_times[0], max(session.utc_times[-1] for session in trip)
            pairs = [
                (home, trip_session)
                for trip_session in trip
                for home in trip_session.nearby
                if home in phone_sessions and home_ranks[home.offset] > home_ranks[offset]
            ]
            concurrent_pairs = [
                (home, trip_session)
                for home, trip_session in pairs
                if home.is_concurrent_with(trip_session)
            ]
            # A phone that also has the trip's offset travelled, unless two phones share a model.
            travelling_phones = {session.phone for session in trip} - {
                home.phone
                for home, trip_session in concurrent_pairs
                if home.camera == trip_session.camera and abs(home.offset - offset) > 60
            }
            concurrent = {home for home, _ in concurrent_pairs} | {
                home
                for home, _ in pairs
                if start <= home.utc_times[-1] and home.utc_times[0] <= end
            }
            yield from (
                row
                for home in concurrent
                if home.phone not in travelling_phones
                for row in home.rows
            )


def _split_at_gaps(sessions: Sequence[Session]) -> list[list[Session]]:
    """Split `sessions`, which are in order, at each gap longer than `MAX_SAME_ZONE_GAP`."""
    runs: list[list[Session]] = []
    for session in sessions:
        if not runs or session.compute_gap(runs[-1][-1]) > MAX_SAME_ZONE_GAP:
            runs.append([])
        runs[-1].append(session)
    return runs


def find_sessions(photos: Sequence[FileMetadata], paths: Sequence[str]) -> list[Session]:
    """Return the sessions in order of their starts, or none if all photos have one offset."""
    if len({photo.utc_offset for photo in photos} - {None}) < 2:
        return []
    zoned_photos = sorted(
        (photo.taken - timedelta(minutes=photo.utc_offset), photo.utc_offset, row)
        for row, photo in enumerate(photos)
        if photo.taken and photo.utc_offset is not None
        if not (photo.time_source or "").endswith((DAY_ONLY, UTC))
    )
    sessions: list[Session] = []
    latest_sessions: dict[tuple[object, ...], Session] = {}
    recent_sessions: list[Session] = []
    for utc_time, offset, row in zoned_photos:
        name = paths[row].rpartition("/")[2]
        name_pattern = FILE_NAME_PREFIX.findall(name)[0], name.rpartition(".")[2]
        model, source = photos[row].camera, photos[row].time_source
        phone = identify_phone(model, paths[row]) if source in DEVICE_SOURCES else None
        camera = (*name_pattern, source == "xmp_sidecar", model, phone)
        session = latest_sessions.get((camera, offset))
        if not session or utc_time - session.utc_times[-1] > MAX_SESSION_GAP:
            recent_sessions = [
                candidate
                for candidate in recent_sessions
                if utc_time - candidate.utc_times[-1] <= MAX_SAME_ZONE_GAP
            ]
            session = latest_sessions[camera, offset] = Session(
                offset, camera, phone, nearby=list(recent_sessions)
            )
            for candidate in recent_sessions:
                candidate.nearby.append(session)
            recent_sessions.append(session)
            sessions.append(session)
        session.rows.append(row)
        session.utc_times.append(utc_time)
        if coordinates := photos[row].coordinates:
            session.positions.append((coordinates, utc_time))
    return sessions


def _infer_offset_from_concurrent(session: Session, offset_counts: Counter[int]) -> int | None:
    """Return the offset implied by the coordinates of `session` or by concurrent sessions."""
    concurrent_sessions = [
        candidate for candidate in session.nearby if session.is_concurrent_with(candidate)
    ]
    other_sessions = [
        candidate for candidate in session.nearby if candidate.offset != session.offset
    ]
    if all(
        candidate.camera == session.camera and candidate not in concurrent_sessions
        for candidate in other_sessions
    ):
        return None  # One device has travelled. This also avoids most time zone lookups.

    if session.phone and session.geographic_offset is None:
        return session.offset

    def rank_reliability(candidate: Session) -> tuple[int, ...]:
        # A clock more often keeps the home zone than is set to an unrelated one.
        is_daytime = candidate.compute_night_fraction(candidate.offset) < 0.5
        is_reliable = (
            candidate.geographic_offset is not None,
            candidate.phone is not None,
            is_daytime,
        )
        return *is_reliable, -offset_counts[candidate.offset], len(candidate.rows), candidate.offset

    if session.geographic_offset is not None:
        matching_sessions = (
            candidate
            for candidate in other_sessions
            if candidate.offset == session.geographic_offset
        )
        reference = min(matching_sessions, key=session.compute_gap, default=session)
    elif concurrent_sessions:
        reference = max([session, *concurrent_sessions], key=rank_reliability)
    else:
        return None
    offset = (
        reference.offset
        if reference.geographic_offset is None or session.geographic_offset is not None
        else reference.geographic_offset
    )
    if offset == session.offset:
        return offset
    gap = session.compute_median_gap(reference)
    same_zone_phones = (
        candidate
        for candidate in concurrent_sessions
        if candidate.phone and candidate.offset == session.offset
    )
    if session.geographic_offset is None and any(
        session.compute_median_gap(candidate) < gap for candidate in same_zone_phones
    ):
        return session.offset  # The camera is with the person who stayed in its zone.
    if session.compute_median_gap(reference, session.offset - offset) < min(
        gap, MAX_CONCURRENT_GAP
    ):
        return session.offset  # The user adjusted the time but not the offset.
    night_fractions = (
        session.compute_night_fraction(session.offset),
        reference.compute_night_fraction(offset),
    )
    is_far_away = (
        gap > MAX_CONCURRENT_GAP
        and session.compute_night_fraction(offset) - max(night_fractions) > 0.5
    )
    return session.offset if is_far_away and session.geographic_offset is None else offset


def _get_surrounding_offset(session: Session) -> int | None:
    """Return the offset of other cameras if it is equal just before and after `session`."""
    other_sessions = [
        candidate for candidate in session.nearby if candidate.camera != session.camera
    ]
    earlier_sessions = [
        candidate for candidate in other_sessions if candidate.utc_times[0] <= session.utc_times[0]
    ]
    later_sessions = other_sessions[len(earlier_sessions) :]
    return (
        later_sessions[0].offset
        if earlier_sessions
        and later_sessions
        and earlier_sessions[-1].offset == later_sessions[0].offset
        else None
    )


def identify_phone(camera: str | None, path: str) -> str | None:
    """Return a name for the phone that took the file at `path`, or None if it was no phone.

    `camera` is the make and model. Without one, a directory such as `Anna's iPhone` decides.
    """
    if camera:
        return camera if PHONE_MODEL.search(camera) else None
    return match[0] if (match := PHONE_DIRECTORY.search(path)) else None
