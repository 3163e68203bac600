"""When and where photos were taken: the catalog's columns as arrays, and the owner's home."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.storage.arrays import Floats, Indices, Mask

HOUR = 3600
DAY = 24 * HOUR
MONTH = 30 * DAY
EARTH_RADIUS_KM = 6371
AWAY_KM = 50
CELL_DEGREES = 0.25
HOME_WINDOW_MONTHS = 6
# A holiday flat can fill three weeks, but not weeks that span this many.
MIN_HOME_WEEKS, MIN_HOME_SPAN_WEEKS = 3, 4
# With too few photos for that, home must be photographed in this many quarters of the year.
MIN_HOME_QUARTERS = 3


@dataclass(frozen=True)
class PhotoTimeline:
    """The photos' times, locations and directories. All but the two sets have a row per photo."""

    paths: list[str]
    directories: list[str]
    hashes: list[str]
    seconds: Floats
    """The local capture time in seconds since 1970, or NaN for an undated photo."""
    coordinates: Floats
    """Each photo's latitude and longitude, or NaN, with shape (photos, 2)."""
    titled_directories: set[str]
    """The directories that have an album title in Takeout."""
    takeout_directories: set[str]
    """The directories with a photo that Takeout has dated."""
    stayed_home: Mask
    """True for the photos taken at home while another phone was in another time zone."""

    @classmethod
    def from_catalog(cls, catalog: pa.Table) -> Self:
        """Return the timeline of the rows of `catalog`, in their order."""
        titled = catalog["album"].filter(catalog["folder_title"].is_valid())
        from_takeout = catalog["album"].filter(pc.starts_with(catalog["time_source"], "takeout"))
        return cls(
            catalog["path"].to_pylist(),
            catalog["album"].to_pylist(),
            catalog["photo_hash"].to_pylist(),
            to_seconds(catalog["taken"]),
            get_coordinates(catalog),
            set(titled.unique().to_pylist()),
            set(from_takeout.unique().to_pylist()),
            get_stayed_home_mask(catalog),
        )

    def is_in_directory(self, row: int, directory: str) -> bool:
        """Return True if the photo at `row` is in `directory`, at any depth."""
        return is_subdirectory(self.directories[row], directory)

    def sort_dated(self, rows: Indices) -> Indices:
        """Return those of `rows` that have a capture time, earliest first."""
        rows = rows[~np.isnan(self.seconds[rows])]
        return rows[np.argsort(self.seconds[rows], kind="stable")]


def is_subdirectory(directory: str | None, ancestor: str) -> bool:
    """Return True if `directory` is `ancestor` or lies below it."""
    return directory is not None and f"{directory}/".startswith(f"{ancestor}/")


def to_seconds(taken: pa.ChunkedArray) -> Floats:
    """Return the timestamps `taken` as seconds since 1970, with NaN for null."""
    seconds: Floats = (taken.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return seconds


def get_stayed_home_mask(table: pa.Table) -> Mask:
    """Return the `stayed_home` column of `table`, with False for null."""
    return np.asarray(table["stayed_home"].fill_null(False), bool)


def get_coordinates(table: pa.Table) -> Floats:
    """Return the latitude and longitude of each row of `table`, with NaN for null."""
    return np.column_stack([table["latitude"].to_numpy(), table["longitude"].to_numpy()])


def group_indices[Key](keys: Iterable[Key | None]) -> dict[Key, Indices]:
    """Return the indices at which each of `keys` occurs, except for None."""
    indices: dict[Key, list[int]] = defaultdict(list)
    for index, key in enumerate(keys):
        if key is not None:
            indices[key].append(index)
    return {key: np.array(group, np.intp) for key, group in indices.items()}


def compute_run_sizes(seconds: Floats, max_gap: float) -> Indices:
    """Return the size of each run, where the sorted `seconds` are cut at gaps over `max_gap`."""
    return np.diff([0, *np.flatnonzero(np.diff(seconds) > max_gap) + 1, len(seconds)])


def compute_window_starts(times: Floats, length: int) -> Floats:
    """Return, for each of the sorted `times`, the start of the window in which habits are measured.

    The window has this `length` and ends at that time, so that later photos change nothing. At the
    first photo, and after a gap longer than the window, it starts at that photo instead.
    """
    restarts = np.where(np.diff(times, prepend=-np.inf) > length, times, -np.inf)
    return np.maximum(times - length, np.maximum.accumulate(restarts))


def compute_distance_km(first: Floats, second: Floats) -> Floats:
    """Return the great-circle distances between rows of latitude and longitude."""
    first, second = np.radians(first), np.radians(second)
    north, east = (np.sin((first - second) / 2) ** 2).T
    haversine = north + np.cos(first[..., 0]) * np.cos(second[..., 0]) * east
    distances: Floats = 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(haversine, 1)))
    return distances


def estimate_homes(seconds: Floats, coordinates: Floats) -> Floats:
    """Return where the owner lived when each located photo was taken, or NaN if that is unknown."""
    homes = np.full(coordinates.shape, np.nan)
    is_located = ~np.isnan(coordinates[:, 0])
    located = np.flatnonzero(is_located & ~np.isnan(seconds))
    located = located[np.argsort(seconds[located], kind="stable")]
    months = seconds[located] // MONTH
    distinct_months = np.unique(months)
    starts = compute_window_starts(distinct_months, HOME_WINDOW_MONTHS)
    for month, start in zip(distinct_months, starts, strict=True):
        window = located[slice(*np.searchsorted(months, [start, start + HOME_WINDOW_MONTHS]))]
        current = located[slice(*np.searchsorted(months, [month, month + 1]))]
        weeks = (seconds[window] - seconds[window[:1]]) // (7 * DAY)
        homes[current] = _find_most_frequent_location(
            coordinates[window], weeks, MIN_HOME_WEEKS, MIN_HOME_SPAN_WEEKS
        )
    if (is_unknown := is_located & np.isnan(homes[:, 0])).any():
        quarters = seconds[located] // (365.25 * DAY / 4) % 4
        homes[is_unknown] = _find_most_frequent_location(
            coordinates[located], quarters, MIN_HOME_QUARTERS, 0
        )
    return homes


def detect_stayed_home(seconds: Floats, coordinates: Floats, home_distances: Floats) -> Mask:
    """Return a mask of the photos taken at home during another's trip. `seconds` are sorted."""
    away_rows = np.flatnonzero(home_distances > 2 * AWAY_KM)
    previous_rows, next_rows = away_rows[:-1], away_rows[1:]
    # No one comes home from so far and is back there within a day.
    is_same_trip = (seconds[next_rows] - seconds[previous_rows] <= DAY) & (
        compute_distance_km(coordinates[previous_rows], coordinates[next_rows])
        < home_distances[next_rows] / 2
    )
    is_trip_gap = np.concatenate([[False], is_same_trip, [False]])
    is_during_trip: Mask = is_trip_gap[away_rows.searchsorted(np.arange(len(seconds)))]
    return (home_distances <= AWAY_KM) & is_during_trip


def _find_most_frequent_location(
    coordinates: Floats, periods: Floats, min_periods: int, min_span: int
) -> Floats:
    """Return the location photographed in the most `periods`, or NaN if none meets both minima."""
    north, east = (coordinates // CELL_DEGREES).astype(np.intp).T
    cells: Indices = north * round(720 / CELL_DEGREES) + east
    period_count = int(periods.max(initial=0)) + 1
    cell_period_codes = np.unique(cells * period_count + periods.astype(np.intp))
    visit_cells, visit_periods = np.divmod(cell_period_codes, period_count)
    candidates, starts, counts = np.unique(visit_cells, return_index=True, return_counts=True)
    counts[visit_periods[starts + counts - 1] - visit_periods[starts] < min_span] = 0
    if counts.max(initial=0) < min_periods:
        return np.full(2, np.nan)
    home: Floats = np.median(coordinates[cells == candidates[counts.argmax()]], axis=0)
    return home
