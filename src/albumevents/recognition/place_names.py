"""Name where photos and albums were taken, from a table of GeoNames' towns (CC BY 4.0)."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.grouping.timeline import (
    DAY,
    compute_distance_km,
    estimate_homes,
    get_coordinates,
    get_stayed_home_mask,
    group_indices,
    to_seconds,
)
from albumevents.library.catalog.rows import factorize_strings
from albumevents.storage.arrays import Floats, Indices
from albumevents.storage.tables import read_table

TOWNS = Path(__file__).with_name("place_names.parquet")
KM_PER_DEGREE = 111
# Photos are looked up to this many decimals of a degree: about a kilometre.
DECIMALS = 2
# Beyond the first distance from any town only the region is named, and beyond the second nothing.
NEAR_TOWN_KM, NEAR_LAND_KM = 15, 100
# A city is modelled as a disc with this many people to a square kilometre.
DENSITY, MAX_CITY_RADIUS_KM = 4000, 20
# A city includes the towns on that disc whose population is smaller by this factor.
MIN_POPULATION_RATIO = 2
HOME_KM = 5
# A photo without GPS inherits no place from photos that are further apart in time than this.
MAX_INHERITANCE_SECONDS = 45 * DAY
# An album is named after a town, region or country that has this fraction of its photos.
MIN_PLACE_FRACTION = 0.75
# A time zone covers a country that has this fraction of the zone's towns, or this fraction of its
# own towns in the zone. Fewer are towns whose rounded coordinates lie across a border.
MIN_ZONE_FRACTION, MIN_COUNTRY_FRACTION = 0.05, 0.5


class Place(NamedTuple):
    """The names of a town, its region and its country, any of which may be None."""

    town: str | None = None
    region: str | None = None
    country: str | None = None

    @property
    def name(self) -> str | None:
        return self.town or self.region or self.country


class Towns:
    """The table of towns, sorted by latitude for range queries."""

    def __init__(self) -> None:
        table = read_table(TOWNS)
        self.names = [table[column].combine_chunks() for column in Place._fields]
        self.order = np.argsort(table["latitude"].to_numpy(), kind="stable")
        self.coordinates = get_coordinates(table)[self.order] / 1000
        self.latitudes = self.coordinates[:, 0].copy()
        self.populations = table["population"].to_numpy()[self.order]
        self.country_ids = factorize_strings(table["country"])[self.order]
        self.zone_countries = _find_zone_countries(self.coordinates, self.country_ids)

    def find_place(self, point: Floats, zone: str | None = None) -> Place:
        """Return the town nearest to `point` in its own country, or the city containing that town.

        The country follows from the time zone, whose boundaries follow national borders. Pass
        `zone` if `point` has been rounded.
        """
        countries = self.zone_countries.get(zone or _get_time_zones(point[None])[0])
        for radius_km in (MAX_CITY_RADIUS_KM, NEAR_LAND_KM):
            rows, distances = self._find_towns_within(point, radius_km)
            if countries:
                is_domestic = np.isin(self.country_ids[rows], countries)
                rows, distances = rows[is_domestic], distances[is_domestic]
            if len(rows):
                break
        else:
            if not countries or len(countries) > 1:
                return Place()
            any_town_index = int(np.argmax(self.country_ids == countries[0]))
            return Place(country=self._get_place(any_town_index).country)
        best = rows[distances.argmin()]
        nearest = self._get_place(best)
        if distances.min() > NEAR_TOWN_KM:
            return nearest._replace(town=None)
        relative_distance = distances / np.sqrt(self.populations[rows] / DENSITY / np.pi)
        for row in rows[relative_distance <= 1][
            np.argsort(relative_distance[relative_distance <= 1])
        ]:
            is_larger = self.populations[row] > MIN_POPULATION_RATIO * self.populations[best]
            if is_larger and self._get_place(row).country == nearest.country:
                best = row
        return self._get_place(best)

    def _find_towns_within(self, point: Floats, radius_km: float) -> tuple[Indices, Floats]:
        degrees = radius_km / KM_PER_DEGREE
        start, stop = self.latitudes.searchsorted([point[0] - degrees, point[0] + degrees])
        longitude_gaps = abs(self.coordinates[start:stop, 1] - point[1])
        longitude_gaps = np.minimum(longitude_gaps, 360 - longitude_gaps) * np.cos(
            np.radians(point[0])
        )
        rows = start + np.flatnonzero(longitude_gaps <= degrees)
        distances = compute_distance_km(self.coordinates[rows], point)
        return rows[distances <= radius_km], distances[distances <= radius_km]

    def _get_place(self, row: int) -> Place:
        return Place(*(names[self.order[row]].as_py() for names in self.names))


def _get_time_zones(points: Floats) -> list[str]:
    """Return the IANA time zone at each (latitude, longitude) row of `points`."""
    from tzfpy import get_tz

    return list(map(get_tz, points[:, 1].tolist(), points[:, 0].tolist()))


def encode_time_zones(points: Floats) -> tuple[list[str], Indices]:
    """Return the distinct time zones of `points`, and each point's index among them."""
    encoded = pa.array(_get_time_zones(points), pa.string()).dictionary_encode()
    return encoded.dictionary.to_pylist(), np.asarray(encoded.indices, np.intp)


def _find_zone_countries(town_points: Floats, country_ids: Indices) -> dict[str, list[int]]:
    """Return the ids of the countries in each time zone on land that contains a town."""
    zones = _get_time_zones(town_points)
    zone_counts, country_counts = Counter(zones), np.bincount(country_ids)
    zone_countries: dict[str, list[int]] = {}
    for (zone, country_id), count in Counter(zip(zones, country_ids.tolist(), strict=True)).items():
        min_count = min(
            MIN_ZONE_FRACTION * zone_counts[zone], MIN_COUNTRY_FRACTION * country_counts[country_id]
        )
        if count >= min_count and zone and not zone.startswith("Etc/"):
            zone_countries.setdefault(zone, []).append(country_id)
    return zone_countries


class PlaceNames:
    """Names the places of a catalog's photos, except those near the inferred home."""

    def __init__(self, catalog: pa.Table) -> None:
        self.catalog = catalog

    @cached_property
    def _towns(self) -> Towns:
        return Towns()

    @cached_property
    def _homes(self) -> Floats:
        return estimate_homes(to_seconds(self.catalog["taken"]), get_coordinates(self.catalog))

    def name_places(self, grouped: pa.Table) -> tuple[pa.Array, dict[str, str | None]]:
        """Return each photo's place name, and each album's. A photo without GPS has its album's."""
        if np.isnan(get_coordinates(grouped)[:, 0]).all():
            return pa.nulls(len(grouped), pa.string()), {}
        rows = np.asarray(pc.index_in(grouped["path"], self.catalog["path"]))
        return _name_places(self._towns, grouped, self._homes[rows])


def _name_places(
    towns: Towns, grouped: pa.Table, home: Floats
) -> tuple[pa.Array, dict[str, str | None]]:
    is_located = ~np.isnan((points := get_coordinates(grouped))[:, 0])
    places, place_ids = _look_up_places(towns, np.concatenate([points, home]))
    photo_place_ids, home_place_ids = np.split(place_ids, 2)
    in_town = np.array([place.town is not None for place in places])
    at_home = (compute_distance_km(points, home) <= HOME_KM) | (
        (photo_place_ids == home_place_ids) & in_town[photo_place_ids]
    )
    names = np.array([place.name for place in places], object)[photo_place_ids]
    names[at_home] = None
    albums, inherits_place = {}, ~is_located & ~get_stayed_home_mask(grouped)
    seconds = to_seconds(grouped["taken"])
    for album, rows in group_indices(grouped["album"].to_pylist()).items():
        away_rows = rows[is_located[rows] & ~at_home[rows]]
        if len(away_rows) > at_home[rows].sum():
            albums[album] = _find_common_place(
                [places[place_id] for place_id in photo_place_ids[away_rows]], points[away_rows]
            )
            start, end = np.fmin.reduce(seconds[away_rows]), np.fmax.reduce(seconds[away_rows])
            gaps = np.maximum(start - seconds[rows], seconds[rows] - end)  # NaN if undated.
            names[rows[inherits_place[rows] & ~(gaps > MAX_INHERITANCE_SECONDS)]] = albums[album]
    return pa.array(names, pa.string()), albums


def _look_up_places(towns: Towns, points: Floats) -> tuple[list[Place], Indices]:
    """Return the distinct places of `points`, and each point's index among them."""
    point_place_ids, is_located = np.zeros(len(points), np.intp), ~np.isnan(points[:, 0])
    cells, cell_ids = np.unique(points[is_located].round(DECIMALS) @ [1, 1j], return_inverse=True)
    # A cell may span a border, so each photo's time zone is looked up at its exact coordinates.
    zones, zone_ids = encode_time_zones(points[is_located])
    keys, key_ids = np.unique(cell_ids * len(zones) + zone_ids, return_inverse=True)
    places, place_ids = {Place(): 0}, []
    for key in keys:
        cell, zone = cells[key // len(zones)], zones[key % len(zones)]
        place = towns.find_place(np.array([cell.real, cell.imag]), zone)
        place_ids.append(places.setdefault(place, len(places)))
    point_place_ids[is_located] = np.array(place_ids)[key_ids]
    return list(places), point_place_ids


def _find_common_place(places: list[Place], points: Floats) -> str | None:
    """Return the town, else region, else one or two countries that contain most of `places`."""
    min_count = MIN_PLACE_FRACTION * len(places)
    # A valley's slopes lie nearest to several villages.
    is_compact = (
        compute_distance_km(points, np.median(points, axis=0)) <= NEAR_TOWN_KM
    ).sum() >= min_count
    for level in range(len(Place._fields)):
        counts = Counter(place[level:] for place in places if place[level])
        for names, count in counts.most_common(1):
            if count >= min_count or (is_compact and 2 * counts.total() > len(places)):
                return names[0]
    top_countries = counts.most_common(2)
    country_names = " and ".join(str(country) for (country,), _ in top_countries)
    return country_names if sum(count for _, count in top_countries) >= min_count else None
