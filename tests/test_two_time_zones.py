"""Two people who share a library and take photos in different time zones."""

from datetime import datetime, timedelta

import pyarrow as pa
import pytest

from albumevents.grouping.detection import find_unconstrained_albums
from albumevents.grouping.timeline import PhotoTimeline
from albumevents.library.catalog.clocks import convert_to_local_times
from albumevents.library.catalog.describe import FileMetadata
from albumevents.recognition.place_names import PlaceNames
from albumevents.storage.tables import CATALOG

TOKYO, START = (35.68, 139.77), datetime(2025, 3, 7)
TRAVELLER, PARTNER = "Apple iPhone 14", "Google Pixel 8"


def build_photos(prefix, camera, offset_hours, local_hours, coordinates=None):
    """Return descriptions by path. `local_hours` count from `START`."""
    return {
        f"{prefix}{index:04}.JPG": FileMetadata(
            START + timedelta(hours=hours),
            "exif_original",
            *coordinates or (None, None),
            camera=camera,
            utc_offset=offset_hours * 60,
        )
        for index, hours in enumerate(local_hours)
    }


def build_catalog(photos):
    descriptions = convert_to_local_times(list(photos.values()), list(photos))
    rows = [
        description._asdict() | {"path": path, "photo_hash": path, "album": path.rpartition("/")[0]}
        for path, description in zip(photos, descriptions, strict=True)
    ]
    return pa.Table.from_pylist(rows, CATALOG)


def get_albums(catalog):
    names = find_unconstrained_albums(PhotoTimeline.from_catalog(catalog), "auto", 3, None)
    return dict(zip(catalog["path"].to_pylist(), names, strict=True))


TRIP_HOURS = [24 * day + hour for day in range(5) for hour in (9.5, 10, 11, 14, 17, 19.2)]


@pytest.mark.parametrize("trip_directory", ["iPhone", "Japan"])
@pytest.mark.parametrize("evening_hours", [(43.7, 44.2, 44.7), (35, 35.5, 36)])
@pytest.mark.parametrize("partner_camera", [PARTNER, None])
def test_photos_at_home_keep_their_time_and_stay_out_of_the_trip(
    trip_directory, evening_hours, partner_camera
):
    trip = build_photos(f"{trip_directory}/IMG_", TRAVELLER, 9, TRIP_HOURS, TOKYO)
    home_photos = build_photos("Android/IMG_", partner_camera, -5, evening_hours)
    catalog = build_catalog(photos := trip | home_photos)
    assert catalog["taken"].to_pylist() == [photo.taken for photo in photos.values()]
    albums = get_albums(catalog)
    (trip_album,), (home_album,) = (
        {albums[path] for path in paths} for paths in (trip, home_photos)
    )
    assert None not in (trip_album, home_album)
    assert trip_album != home_album


def test_two_phones_of_same_model_are_distinguished():
    trip = build_photos("DCIM/IMG_7", TRAVELLER, 9, TRIP_HOURS, TOKYO)
    home_photos = build_photos("DCIM/IMG_2", TRAVELLER, -5, (43.7, 44.2, 44.7))
    catalog = build_catalog(trip | home_photos)
    assert catalog.filter(catalog["stayed_home"])["path"].to_pylist() == list(home_photos)


def test_photos_at_home_do_not_inherit_the_place_of_a_shared_directory():
    trip = build_photos("Family/IMG_", TRAVELLER, 9, TRIP_HOURS, TOKYO)
    home_photos = build_photos("Family/PXL_", PARTNER, -5, (43.7, 44.2, 44.7))
    catalog = build_catalog(trip | home_photos)
    photo_places, _ = PlaceNames(catalog).name_places(catalog)
    assert photo_places.to_pylist() == ["Tokyo"] * len(trip) + [None] * len(home_photos)


def test_grouping_keeps_photos_of_co_located_devices_in_one_album():
    photos = {}
    for name, camera, coordinates in (("IMG_", TRAVELLER, TOKYO), ("PXL_", PARTNER, None)):
        photos |= build_photos(f"DCIM/{name}1", camera, -5, (-26, -20, -12, 116, 130))
        photos |= build_photos(f"DCIM/{name}2", camera, 9, TRIP_HOURS, coordinates)
    assert not any(build_catalog(photos)["stayed_home"].to_pylist())


def test_camera_at_home_inherits_time_zone_of_co_located_phone():
    photos = build_photos("DCIM/IMG_", TRAVELLER, 9, (33.5, 35.5), TOKYO)
    photos |= build_photos("DCIM/PXL_", PARTNER, -5, (20.4, 20.6))
    photos |= build_photos("DCIM/DSCF", "FUJIFILM X-T4", -5, (20.45, 20.55))
    assert build_catalog(photos)["taken"].to_pylist() == [photo.taken for photo in photos.values()]


def test_video_inherits_time_zone_of_its_directory():
    photos = build_photos("iPhone/IMG_", TRAVELLER, 9, (33.5, 34), TOKYO)
    photos |= build_photos("Android/IMG_", PARTNER, -5, (19, 21))
    utc_time = START + timedelta(hours=25)
    photos["Android/a.mp4"] = FileMetadata(utc_time, "video_created_utc", camera="Android")
    assert build_catalog(photos)["taken"][-1].as_py() == START + timedelta(hours=20)
