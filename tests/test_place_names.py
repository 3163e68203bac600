"""Place names, against where well-known sights are."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from grouping_support import (
    BERLIN,
    NAPLES,
    POTSDAM,
    ROME,
    create_daily_rows,
    create_photo_rows,
    rows_to_catalog,
)

from albumevents.outputs.sidecars.tags import build_photo_tags
from albumevents.recognition import place_names
from albumevents.recognition.place_names import PlaceNames, Towns
from albumevents.recognition.titles import suggest_title
from albumevents.storage import tables

FLORENCE, SIENA, PISA = (43.77, 11.25), (43.32, 11.33), (43.72, 10.40)
ENGELBERG, PARIS, SPANDAU = (46.82, 8.41), (48.86, 2.29), (52.53, 13.22)


def test_find_place_returns_city_instead_of_suburb():
    landmarks = {
        (41.902, 12.454): "Rome",  # St Peter's
        (48.858, 2.294): "Paris",  # The Eiffel Tower
        (48.805, 2.120): "Versailles",
        (40.670, -73.950): "New York City",  # Brooklyn
        (34.100, -118.330): "Los Angeles",  # Hollywood
        (14.590, 120.980): "Manila",  # Beside the larger Quezon City
        (51.477, 0.000): "London",  # Greenwich
        (46.772, 8.437): "Engelberg",  # The Titlis
        (36.460, -116.870): "California",  # Death Valley
        (30.000, -40.000): None,  # The Atlantic
        (90.000, 0.000): None,
    }
    towns = Towns()
    assert {point: towns.find_place(np.array(point)).name for point in landmarks} == landmarks
    assert towns.find_place(np.array([-16.8, -179.99])).country == "Fiji"


# Landmarks whose nearest town is abroad, and countries that share a time zone with a neighbour.
BORDER_COUNTRIES = {
    (42.2085, -83.0981): "Canada",  # The Detroit River south of Windsor
    (42.9990, -82.4270): "United States",  # Port Huron
    (43.0790, -79.0787): "Canada",  # Table Rock, Niagara Falls
    (43.0828, -79.0700): "United States",  # Goat Island
    (48.8597, -113.4360): "United States",  # Glacier National Park
    (31.7450, -106.4870): "Mexico",  # Ciudad Juárez
    (48.5730, 7.7950): "France",  # The port of Strasbourg
    (48.5735, 7.8050): "Germany",  # Kehl
    (-25.6900, -54.4380): "Brazil",  # The Iguaçu Falls
    (21.0300, 105.8500): "Vietnam",  # Hanoi
    (42.6600, 21.1600): "Kosovo",  # Pristina
    (43.7396, 7.4276): "Monaco",
    (-25.0000, 125.0000): "Australia",  # The Gibson Desert, with no town within 100 km
}


def test_towns_at_returns_country_of_the_point_near_a_border():
    towns = Towns()
    assert {point: towns.find_place(np.array(point)).country for point in BORDER_COUNTRIES} == (
        BORDER_COUNTRIES
    )


def test_look_up_separates_countries_within_one_rounded_cell():
    points = np.array([(48.5720, 7.7960), (48.5735, 7.8045), (np.nan, np.nan)])
    place_labels, place_ids = place_names._look_up_places(Towns(), points)
    assert [place_labels[index].country for index in place_ids] == ["France", "Germany", None]


def test_photo_from_another_year_does_not_inherit_album_place():
    rows = [
        {"taken": datetime(2020, 5, 2), "latitude": PARIS[0], "longitude": PARIS[1]},
        *(
            {"taken": capture_time}
            for capture_time in (datetime(2020, 5, 9), None, datetime(2022, 5, 2))
        ),
    ]
    rows = [row | {"path": f"{index}.jpg", "album": "."} for index, row in enumerate(rows)]
    catalog = rows_to_catalog(rows)
    assert PlaceNames(catalog).name_places(catalog)[0].to_pylist() == [
        "Paris",
        "Paris",
        "Paris",
        None,
    ]


def test_album_place_is_town_region_or_country_and_never_home():
    routes = {
        "day": [ROME, ROME, ROME, NAPLES, (None, None)],
        "valley": [ENGELBERG, (46.91, 8.40), ENGELBERG],
        "region": [FLORENCE, SIENA, PISA],
        "country": [BERLIN, FLORENCE, ROME, NAPLES],
        "two": [ENGELBERG, ROME],
        "three": [ENGELBERG, ROME, PARIS],
        "home": [BERLIN, BERLIN, POTSDAM],
        "across town": [SPANDAU],
        "outing": [POTSDAM],
        "no GPS": [(None, None)],
    }
    photos = [
        create_photo_rows(f"2024-02-12 10:0{n}", 1, album, coordinates=coordinates)[0]
        for album, route in routes.items()
        for n, coordinates in enumerate(route)
    ]
    photos += create_photo_rows(None, 1, "undated at home", coordinates=BERLIN)
    grouped_catalog = rows_to_catalog(photos)
    catalog = rows_to_catalog(
        photos + create_daily_rows("2023-06-03 12:00", 36, 1, interval_days=7, coordinates=BERLIN)
    )
    photo_places, album_places = PlaceNames(catalog).name_places(grouped_catalog)
    assert album_places == {
        "day": "Rome",
        "valley": "Engelberg",
        "region": "Tuscany",
        "country": "Italy",
        "two": "Switzerland and Italy",
        "three": None,
        "outing": "Potsdam",
    }
    rows_with_place = grouped_catalog.append_column("place", photo_places).to_pylist()
    assert [row["place"] for row in rows_with_place if row["album"] in ("country", "day")] == [
        *(None, "Florence", "Rome", "Naples"),
        *("Rome", "Rome", "Rome", "Naples", "Rome"),
    ]


def test_library_without_gps_does_not_load_towns(monkeypatch):
    monkeypatch.delattr(place_names, "Towns")
    photos = rows_to_catalog(create_photo_rows("2024-02-12 10:00", 2))
    photo_places, album_places = PlaceNames(photos).name_places(photos)
    assert (photo_places.to_pylist(), album_places) == ([None, None], {})


@pytest.mark.parametrize(
    ("name", "event", "place_name", "title"),
    [
        (None, "skiing", "Engelberg", "Skiing in Engelberg, May"),
        (None, "city trip", "Rome", "Rome, May"),
        (None, "city trip", None, "City trip, May"),
        (None, "unknown", "Rome", "Rome, May"),
        (None, "camping", "United States", "Camping in the United States, May"),
        ("Ours", "skiing", "Engelberg", "Ours, May"),
    ],
)
def test_title_includes_place(name, event, place_name, title):
    album = {"album": "a", "title_name": name, "title_dates": "May", "family": None}
    assert suggest_title({**album, "event": event, "confidence": 1, "place": place_name}) == title


def test_photo_tags_include_place():
    row = {"path": "a", "event": "unknown", "scene": "none", "place": "Rome"}
    photos = pa.Table.from_pylist([row], tables.PHOTOS)
    tags = build_photo_tags(photos, tables.ALBUMS.empty_table(), 0.5)
    assert tags == {"a": (("albumevents", "Place", "Rome"),)}
