"""Detect the albums, under the constraint that a corrected album keeps its members.

The unconstrained albums are the named directories, and the occasions among all other photos. A
corrected album is pinned: neither new photos nor a change of directories join it to another or
divide it. A member leaves only if the user moves it to a separate directory, or fixes its clock.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Set
from dataclasses import dataclass
from itertools import chain, count
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from albumevents.corrections.applying import TIMESTAMP_NAME, ItemIndex, format_timestamp_name
from albumevents.corrections.state import (
    NO_ALBUM,
    UNDATED,
    CorrectionState,
    MemberTable,
    find_indices,
)
from albumevents.grouping.directories import (
    assign_companions,
    find_album_directories,
    find_undated_directories,
    get_named_prefix,
    unify_unicode_forms,
)
from albumevents.grouping.occasions import EmbeddingSampler, find_occasions
from albumevents.grouping.timeline import (
    DAY,
    HOUR,
    PhotoTimeline,
    compute_distance_km,
    detect_stayed_home,
    estimate_homes,
    group_indices,
    is_subdirectory,
)
from albumevents.storage.arrays import Floats, Indices, Mask

AlbumNames = NDArray[np.object_]
"""Each photo's album, or None if it has none."""
# A library of so few photos keeps its directories, if it would otherwise have no album.
MAX_TINY_LIBRARY_PHOTOS = 5
DIGITS = re.compile(r"\d+")
NEW_PHOTO = -2
"""The previous album id of a photo that has not been grouped before."""
# In a directory of several albums, a new photo joins a pinned one only within this time.
MAX_JOIN_SECONDS = 6 * HOUR
# A pinned album takes over a directory only with over this fraction of either one's photos.
MIN_OWNER_FRACTION = 0.25
# An uncorrected album of so few photos is not kept apart from a pinned one.
MAX_LEFTOVER_PHOTOS = 2
UNDATED_SECONDS = 1e15


@dataclass(frozen=True, eq=False)
class AlbumAssignment:
    names: list[str]
    """The album names, in the order of each album's first photo."""
    album_indices: Indices
    """For each photo, its album or `NO_ALBUM`."""

    @classmethod
    def from_names(cls, names: AlbumNames) -> Self:
        """Number the albums, given each photo's album name or None."""
        numbers: dict[str, int] = {}
        indices = [NO_ALBUM if n is None else numbers.setdefault(n, len(numbers)) for n in names]
        return cls(list(numbers), np.array(indices, np.intp))


class Detection(NamedTuple):
    assignment: AlbumAssignment
    pinned_ids: dict[int, int]
    """The id of each pinned album, by album index."""
    remainder_indices: Set[int]
    """The indices of the albums that are the unpinned part of an unconstrained album."""


def find_unconstrained_albums(
    timeline: PhotoTimeline, group_by: str, min_photos: int, sampler: EmbeddingSampler | None
) -> AlbumNames:
    """Return each photo's album from its directory, time, location and content alone."""
    if group_by == "folder":
        return np.array(timeline.directories, object)
    timeline, sampler = unify_unicode_forms(timeline), sampler or EmbeddingSampler()
    directories, hashes = np.array(timeline.directories, object), timeline.hashes
    names: AlbumNames = np.full(len(directories), None)
    undated = find_undated_directories(timeline)
    directory_albums, collections = (
        find_album_directories(timeline, undated, sampler) if group_by == "auto" else ({}, {})
    )
    for name, rows in (directory_albums | collections).items():
        names[rows] = name
    pooled_rows = np.flatnonzero([name is None for name in names])
    # Takeout has an album's photos in its year directory too.
    albums_by_hash = {
        hashes[row]: name
        for name in sorted(directory_albums, reverse=True)
        for row in directory_albums[name].tolist()
    }
    first_rows: dict[str, int] = {}
    for row in timeline.sort_dated(pooled_rows).tolist():
        first_rows.setdefault(hashes[row], row)
    distinct_rows = np.array(list(first_rows.values()), np.intp)
    seconds = _impute_times_of_day(timeline.seconds)
    occasions = _find_pooled_occasions(timeline, seconds, distinct_rows, min_photos, sampler)
    companions: dict[int, str] = {}
    # The photos of someone who stayed home join no directory of another's trip, nor the reverse.
    for is_at_home in np.unique(timeline.stayed_home[distinct_rows]):
        is_included = timeline.stayed_home == is_at_home
        companions |= assign_companions(
            timeline,
            seconds,
            {name: rows for name, rows in directory_albums.items() if is_included[rows].any()},
            distinct_rows[is_included[distinct_rows]],
            [rows[is_included[rows]] for rows in occasions],
            sampler,
        )
    used_names = {*directory_albums, *collections, *undated}
    for rows in occasions:
        keys = [hashes[row] for row in rows]
        overlaps = Counter(
            albums_by_hash[key] for key in keys if key in albums_by_hash
        ).most_common(1)
        if overlaps and overlaps[0][1] >= min(min_photos, len(rows) / 2):
            albums_by_hash |= {key: overlaps[0][0] for key in keys if key not in albums_by_hash}
        elif len(remaining := [r for r in rows.tolist() if r not in companions]) >= min_photos:
            name = format_timestamp_name(timeline.seconds[remaining[0]])
            used_names.add(name := _make_unique_name(name, used_names))
            albums_by_hash |= {hashes[row]: name for row in remaining}
    for row, name in companions.items():
        albums_by_hash.setdefault(hashes[row], name)
    names[pooled_rows] = [albums_by_hash.get(hashes[row]) for row in pooled_rows]
    _assign_undated_by_file_name(names, timeline, pooled_rows)
    unassigned = [row for row in pooled_rows if names[row] is None and directories[row] in undated]
    names[unassigned] = directories[unassigned]
    return directories if len(names) <= MAX_TINY_LIBRARY_PHOTOS and not any(names) else names


def _find_pooled_occasions(
    timeline: PhotoTimeline,
    seconds: Floats,
    rows: Indices,
    min_photos: int,
    sampler: EmbeddingSampler,
) -> list[Indices]:
    """Return the rows of each occasion among `rows`, in time order."""
    rows, coordinates = rows[np.argsort(seconds[rows], kind="stable")], timeline.coordinates
    distances = compute_distance_km(coordinates, estimate_homes(seconds, coordinates))
    stayed_home = detect_stayed_home(seconds[rows], coordinates[rows], distances[rows])
    stayed_home |= timeline.stayed_home[rows]
    return [
        occasion
        for part in (rows[~stayed_home], rows[stayed_home])
        for occasion in find_occasions(
            part, seconds[part], coordinates[part], distances[part], sampler, min_photos
        )
    ]


def _impute_times_of_day(seconds: Floats) -> Floats:
    """Replace midnight, which stands for a date alone, by the day's median time or else by noon."""
    is_date_only = seconds % DAY == 0
    times, dates = np.sort(seconds[~is_date_only]), seconds[is_date_only]
    starts, stops = times.searchsorted([dates, dates + DAY])
    imputed, has_times = dates + DAY / 2, stops > starts
    imputed[has_times] = times[(starts + stops)[has_times] // 2]
    seconds = seconds.copy()
    seconds[is_date_only] = imputed
    return seconds


def _assign_undated_by_file_name(names: AlbumNames, timeline: PhotoTimeline, rows: Indices) -> None:
    """Put an undated `IMG_0012` in the album that has both `IMG_0011` and `IMG_0013`."""

    def get_series(row: int) -> tuple[str, str]:
        directory, _, file_name = timeline.paths[row].rpartition("/")
        return directory, DIGITS.sub("", file_name.rpartition(".")[0])

    dated_indices = np.flatnonzero(~np.isnan(timeline.seconds[rows]))
    for gap in np.flatnonzero(np.diff(dated_indices) > 1):
        first, *undated_rows, last = rows[dated_indices[gap] : dated_indices[gap + 1] + 1]
        if names[first] == names[last] and get_series(first) == (series := get_series(last)):
            for row in undated_rows:
                if names[row] is None and get_series(row) == series:
                    names[row] = names[first]


def _make_unique_name(name: str, used_names: Container[str]) -> str:
    """Return `name`, or else the first of `name (2)`, `name (3)`, ... that is not used."""
    candidates = chain([name], (f"{name} ({number})" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in used_names)


def detect_albums(
    timeline: PhotoTimeline,
    unconstrained: AlbumAssignment,
    index: ItemIndex,
    state: CorrectionState,
    pinned_ids: Set[int],
) -> Detection:
    """Adjust `unconstrained` so that the albums in `pinned_ids` keep their members in `state`.

    `timeline`, `unconstrained` and `index` describe the same items.
    """
    pinned_ids = {key for key in pinned_ids if not state.albums[key].created_by_correction_id}
    if not (pinned_ids and len(state.members)):
        return Detection(unconstrained, {}, set())
    return _ConstraintSolver(timeline, unconstrained, index, state, pinned_ids).solve()


def _find_previous_members(
    index: ItemIndex, state: CorrectionState, pinned_ids: Set[int]
) -> tuple[MemberTable, Mask]:
    """Return a member row for each item, and a mask of the items for which it is valid."""
    # A photo that a missing album still lists may have two rows, of which the last counts.
    missing_ids = [key for key, album in state.albums.items() if album.is_missing]
    album_ids = state.members.album_id
    priorities = 2 * np.isin(album_ids, list(pinned_ids)) - np.isin(album_ids, missing_ids)
    members = state.members.select_rows(np.argsort(priorities, kind="stable"))
    rows = find_indices(members.photo_id, index.photos.photo_id)
    # A better version of a photo takes the position of the file that is now its copy.
    rows_of_copies = np.full(len(rows), -1)
    rows_of_copies[index.original_indices[rows >= 0]] = rows[rows >= 0]
    rows = np.where(rows >= 0, rows, rows_of_copies)[index.photo_indices]
    return members.select_rows(rows), rows >= 0


def _group_by_value(values: Indices, items: Indices) -> dict[int, Indices]:
    """Return `items` by their entry in `values`."""
    items = items[np.argsort(values[items], kind="stable")]
    distinct, starts = np.unique(values[items], return_index=True)
    return dict(zip(distinct.tolist(), np.split(items, starts[1:]), strict=False))


def _get_most_common[Value](values: Iterable[Value]) -> Value:
    return Counter(values).most_common(1)[0][0]


class _ConstraintSolver:
    def __init__(
        self,
        timeline: PhotoTimeline,
        unconstrained: AlbumAssignment,
        index: ItemIndex,
        state: CorrectionState,
        pinned_ids: Set[int],
    ) -> None:
        self.timeline, self.unconstrained, self.records = timeline, unconstrained, state.albums
        self.detected, self.pinned_ids = unconstrained.album_indices, pinned_ids
        self.state = state
        self.previous, is_known = _find_previous_members(index, state, pinned_ids)
        self.previous_ids = np.where(is_known, self.previous.album_id, NEW_PHOTO)
        self.times = index.items.capture_time
        is_recorded = is_known & self.previous.directory.astype(bool)
        self.is_moved = is_recorded & (
            self.previous.directory != np.array(timeline.directories, object)
        )
        self.is_retimed = is_recorded & (self.previous.capture_time != self.times)
        is_pinned = np.isin(self.previous_ids, list(pinned_ids))
        self.pins = np.where(is_pinned, self.previous_ids, NO_ALBUM)
        """The id of each item's pinned album, or `NO_ALBUM`."""
        was_moved_in = np.isin(self.previous.corrected_album_id, list(pinned_ids))
        self.is_free = ~is_pinned & (~is_known | self.is_retimed | (self.is_moved & was_moved_in))
        """True for the items that are not constrained to their previous album."""
        sizes = np.bincount(state.members.album_id + 1)[1:]
        small_ids = np.flatnonzero((sizes > 0) & (sizes <= MAX_LEFTOVER_PHOTOS)).tolist()
        self.negligible_ids = [
            NO_ALBUM,
            *(k for k in small_ids if not self.records[k].is_remainder),
        ]
        """The previous albums whose photos count as unassigned."""
        self.owners: dict[int, int] = {}
        """By unconstrained album, the pinned album that takes over its directory."""

    def solve(self) -> Detection:
        self._unpin_companions()
        self._unpin_separated_members()
        pinned_items = _group_by_value(self.pins, np.flatnonzero(self.pins != NO_ALBUM))
        sizes = np.bincount(self.detected + 1, minlength=1)
        unchanged, conflicts = {}, set()
        for album_id, items in pinned_items.items():
            albums = set(self.detected[items].tolist())
            if len(albums) == 1 and (album := min(albums)) >= 0 and sizes[album + 1] == len(items):
                unchanged[album] = album_id
            else:
                conflicts |= albums
        if not conflicts:
            return Detection(self.unconstrained, unchanged, set())
        pins, is_in_conflict = (
            self.pins.copy(),
            np.isin(self.detected, list(conflicts - {NO_ALBUM})),
        )
        conflict_items = _group_by_value(self.detected, np.flatnonzero(is_in_conflict))
        for album, items in conflict_items.items():
            pins[items] = self._distribute_items(album, items)
        return self._create_detection(pins, is_in_conflict & (pins == NO_ALBUM))

    def _unpin_companions(self) -> None:
        """Unpin the photos that had only joined a directory whose own files are all missing."""
        members, photos = self.state.members, self.state.photos
        is_missing = np.isin(members.photo_id, photos.photo_id[photos.is_missing])
        missing = members.select_rows(is_missing & np.isin(members.album_id, self.pins))
        for album_id, directory in set(
            zip(missing.album_id.tolist(), missing.directory, strict=True)
        ):
            name = self.records[album_id].detected_name
            if is_subdirectory(directory, name):
                items = np.flatnonzero(self.pins == album_id)
                if not any(
                    self._is_in_album_directory(item)
                    or is_subdirectory(self.previous.directory[item], name)
                    for item in items.tolist()
                ):
                    self.pins[items], self.is_free[items] = NO_ALBUM, True

    def _unpin_separated_members(self) -> None:
        """Unpin the members that a move or a clock fix has separated from most of the others.

        Each part that the user sees as one album, and keeps in one directory, is evaluated
        separately.
        """
        changed_ids = self.pins[(self.is_moved | self.is_retimed) & (self.pins != NO_ALBUM)]
        items = np.flatnonzero(np.isin(self.pins, changed_ids))
        previous = self.previous.select_rows(items)
        prefixes = {name: get_named_prefix(name or "") for name in set(previous.directory)}
        columns = previous.album_id.tolist(), previous.corrected_album_id.tolist()
        keys = zip(*columns, map(prefixes.get, previous.directory), strict=True)
        for positions in group_indices(keys).values():
            part = items[positions]
            if len(set(self.detected[part].tolist())) == 1:
                continue
            changes = group_indices(map(self._describe_change, part.tolist()))
            *_, core = max(
                (shift is None, len(positions), location is None, positions.tolist())
                for (location, shift), positions in changes.items()
            )
            is_separated = ~np.isin(self.detected[part], self.detected[part[core]])
            unchanged = changes.get((None, None), np.empty(0, np.intp))
            is_separated[unchanged] &= np.array(
                [self._is_in_album_directory(item) for item in part[unchanged]], bool
            )
            separated_items = part[is_separated]
            self.pins[separated_items], self.is_free[separated_items] = NO_ALBUM, True

    def _describe_change(self, item: int) -> tuple[str | None, float | None]:
        """Return the new directory of `item` and its time shift, each None if unchanged."""
        location = shift = None
        if self.is_moved[item] and self._is_in_album_directory(item):
            location = self.unconstrained.names[self.detected[item]]
        elif self.is_moved[item]:
            prefix = get_named_prefix(self.timeline.directories[item])
            location = (
                None if prefix == get_named_prefix(self.previous.directory[item]) else prefix or ""
            )
        if self.is_retimed[item]:
            times = self.times[item], self.previous.capture_time[item]
            shift = np.inf if UNDATED in times else round((times[0] - times[1]) / 1e6)
        return location, shift

    def _is_in_album_directory(self, item: int) -> bool:
        """Return True if `item` is in the directory that its unconstrained album is named after."""
        album = self.detected[item]
        return album != NO_ALBUM and self.timeline.is_in_directory(
            item, self.unconstrained.names[album]
        )

    def _distribute_items(self, album: int, items: Indices) -> Indices:
        """Return the pinned album that each of the `items` of an unconstrained `album` joins."""
        pins, is_free = self.pins[items], self.is_free[items]
        is_pinned = pins != NO_ALBUM
        if len(set(pins[is_pinned].tolist())) == 1 and self.is_retimed[items[is_pinned]].all():
            is_free = ~is_pinned  # Only its wrong clock had kept it apart from the others.
        was_unassigned = ~is_pinned & np.isin(self.previous_ids[items], self.negligible_ids)
        max_seconds = np.inf
        if any(map(self._is_in_album_directory, items.tolist())):
            max_seconds = MAX_JOIN_SECONDS
            is_other_album = ~(is_pinned | is_free | was_unassigned)
            if (owner := self._find_owner(album, items, is_other_album)) is not None:
                self.owners[album] = owner
                pins = np.where(is_pinned, pins, owner)
        is_free = is_free | was_unassigned
        # Each free item joins the album of the nearest item in time that is not free.
        seconds = np.nan_to_num(self.timeline.seconds[items], nan=UNDATED_SECONDS)
        anchors = np.flatnonzero(~is_free)
        anchors = anchors[np.argsort(seconds[anchors], kind="stable")]
        midpoints = (seconds[anchors][1:] + seconds[anchors][:-1]) / 2
        nearest = anchors[midpoints.searchsorted(seconds)]
        is_near = abs(seconds - seconds[nearest]) <= max_seconds
        if max_seconds < np.inf:  # Two undated photos of one directory are not known to be close.
            is_near &= seconds < UNDATED_SECONDS
        return np.where(is_free & is_near, pins[nearest], pins)

    def _find_owner(self, album: int, items: Indices, is_other_album: Mask) -> int | None:
        """Return the pinned album, if any, that corresponds to the directory `album`."""
        pinned = items[self.pins[items] != NO_ALBUM]
        names: dict[str, int] = {
            self.records[key].detected_name: key for key in np.unique(self.pins[pinned]).tolist()
        }
        if (name := self.unconstrained.names[album]) in names:
            return names[name]
        if len(pinned) == len(items) and not self.is_moved[items].any():
            return None  # Nothing has changed, so no album gets another name.
        # The directory may have been renamed.
        known_items = items[self.previous_ids[items] != NEW_PHOTO].tolist()
        directories = set(
            self.previous.directory[list(filter(self._is_in_album_directory, known_items))]
        )
        candidates = [
            album_id
            for name, album_id in names.items()
            if directories and all(is_subdirectory(directory, name) for directory in directories)
        ]
        # The photos of a single corrected album may have been moved into the directory.
        corrected_ids = self.previous.corrected_album_id[pinned]
        is_merged = np.isin(corrected_ids, list(self.pinned_ids))
        shown_ids = np.where(is_merged, corrected_ids, self.pins[pinned])[corrected_ids != NO_ALBUM]
        if len(set(shown_ids.tolist())) == 1 and not is_other_album.any():
            candidates.append(int(shown_ids[0]))
        for album_id in candidates:
            previous_size = int(np.count_nonzero(self.state.members.album_id == album_id))
            if len(pinned) > MIN_OWNER_FRACTION * min(len(items), previous_size):
                return album_id
        return None

    def _create_detection(self, pins: Indices, is_remainder: Mask) -> Detection:
        """Number and name the albums, given each item's final pin."""
        unconstrained_names = self.unconstrained.names
        offset = len(unconstrained_names)
        codes = np.where(pins == NO_ALBUM, self.detected, offset + pins)
        groups = _group_by_value(codes, np.flatnonzero(codes != NO_ALBUM))
        groups = dict(sorted(groups.items(), key=lambda group: group[1][0]))
        sizes = np.bincount(self.detected + 1)[1:]
        names, derived_names = {}, {}
        for code, items in groups.items():
            album = code if code < offset else self._find_name_source(code - offset, items)
            is_complete_album = album != NO_ALBUM and sizes[album] == len(items)
            if (is_complete_album and (self.detected[items] == album).all()) or (
                self.owners.get(album) == code - offset
                if code >= offset
                else not TIMESTAMP_NAME.match(unconstrained_names[album])
            ):
                names[code] = unconstrained_names[album]
            elif code >= offset:
                derived_names[code] = self.records[code - offset].detected_name
            else:
                derived_names[code] = unconstrained_names[album]
        used_names = set(names.values())
        for code, previous_name in derived_names.items():
            names[code] = _make_unique_name(
                self._derive_name(previous_name, groups[code]), used_names
            )
            used_names.add(names[code])
        album_indices = np.full(len(codes), NO_ALBUM)
        for album_index, items in enumerate(groups.values()):
            album_indices[items] = album_index
        return Detection(
            AlbumAssignment([names[code] for code in groups], album_indices),
            {index: code - offset for index, code in enumerate(groups) if code >= offset},
            set(album_indices[is_remainder].tolist()),
        )

    def _find_name_source(self, album_id: int, items: Indices) -> int:
        """Return the unconstrained album that a pinned one may be named after, or `NO_ALBUM`."""
        albums = set(self.detected[items].tolist())
        if len(albums) == 1:
            return int(albums.pop())
        if self.is_moved[items].any():  # The photos that are still shown in it decide.
            visible_items = items[self.previous.corrected_album_id[items] == album_id]
            return int(
                _get_most_common(
                    self.detected[visible_items if len(visible_items) else items].tolist()
                )
            )
        name, names = self.records[album_id].detected_name, self.unconstrained.names
        return next((index for index in albums - {NO_ALBUM} if names[index] == name), NO_ALBUM)

    def _derive_name(self, former_name: str, items: Indices) -> str:
        """Return the name of an album that is not an unconstrained one, and owns no directory."""
        timeline = self.timeline
        if TIMESTAMP_NAME.match(former_name):
            start_times = timeline.seconds[timeline.sort_dated(items)[:1]]
            return next(map(format_timestamp_name, start_times), former_name)
        # It follows its directory through a rename, unless that directory is an album itself.
        if any(timeline.is_in_directory(item, former_name) for item in items.tolist()):
            return former_name
        prefix = get_named_prefix(
            _get_most_common(timeline.directories[item] for item in items.tolist())
        )
        return prefix if prefix and prefix not in self.unconstrained.names else former_name
