"""Time zone correction, scanned prints and unset clocks."""

import random
from datetime import datetime, timedelta

import pytest
from metadata_support import build_xmp_packet, write_exif_photo, write_takeout_sidecar
from PIL.PngImagePlugin import PngInfo
from support import create_image, run_exiftool, save_image

from albumevents.library.catalog.clocks import convert_to_local_times
from albumevents.library.catalog.describe import FileMetadata
from albumevents.library.catalog.scan import scan_directory

BERLIN, SEATTLE, TOKYO, NEW_YORK = (52.5, 13.4), (47.6, -122.3), (35.7, 139.7), (40.7, -74.0)
JUNE = datetime(2023, 6, 17)


def scan_times(root):
    rows = scan_directory(root, cache=root / ".cache").catalog.to_pylist()
    return [(str(row["taken"]), row["time_source"]) for row in rows]


def build_series(prefix, camera_offset, true_offset, hours, coordinates=None):
    """Return (path, metadata, true local time) for each of the local `hours`. Offsets are hours."""
    return [
        (
            f"{prefix}{index:04}.jpg",
            FileMetadata(
                JUNE + timedelta(hours=hour - true_offset + camera_offset),
                "exif_original",
                *coordinates or (None, None),
                utc_offset=camera_offset * 60,
            ),
            JUNE + timedelta(hours=hour),
        )
        for index, hour in enumerate(hours)
    ]


EVENING, LATER = (17, 17.5, 18), (17.2, 17.7, 18.1)
HOME = build_series("DSCF", 2, 2, (-228, -156, -108))
LIBRARIES = {
    "side by side": build_series("IMG_", -7, -7, EVENING, SEATTLE)
    + build_series("DSCF", 2, -7, LATER),
    "one series": build_series("IMG_", -7, -7, EVENING, SEATTLE)
    + build_series("IMG_", 2, -7, LATER),
    "in turn": build_series("IMG_", 9, 9, EVENING, TOKYO) + build_series("DSCF", 2, 9, (19, 20)),
    "one series, in turn": build_series("IMG_", 9, 9, EVENING, TOKYO)
    + build_series("IMG_", 2, 9, (18.2, 18.5)),
    "no places": build_series("IMG_", -7, -7, EVENING) + build_series("DSCF", 2, -7, LATER),
    "by day": build_series("IMG_", -4, -4, (12, 13))
    + build_series("DSCF", 2, -4, (12.5, 13.5))
    + HOME,
    "late": build_series("IMG_", -7, -7, (25, 26), SEATTLE)
    + build_series("DSCF", 2, -7, (25.5, 26.1)),
    "camera with GPS": build_series("IMG_", 9, 9, EVENING)
    + build_series("DSCF", 2, 9, LATER, TOKYO),
    "summer time": build_series("IMG_", 2, 2, EVENING, BERLIN) + build_series("DSCF", 1, 2, LATER),
    "a day alone": build_series("IMG_", 9, 9, (10, 11, 58), TOKYO)
    + build_series("DSCF", 2, 9, (10.5, 34, 35))
    + HOME,
    "two people": build_series("IMG_", 2, 2, (20, 21), BERLIN)
    + build_series("PXL_", -4, -4, (14.5, 15), NEW_YORK),
    "flight": build_series("IMG_", 2, 2, (9, 13, 18))
    + build_series("IMG_", -7, -7, (10, 11, 15), SEATTLE),
    "flight, no places": build_series("IMG_", 2, 2, (9, 13, 18))
    + build_series("IMG_", -7, -7, (10, 11)),
    "before a flight": build_series("DSCF", 2, 2, (8, 9))
    + build_series("IMG_", -7, -7, (11, 12), SEATTLE),
    "border": build_series("DSCF", 2, 2, (10, 11)) + build_series("IMG_", 1, 1, (10.5, 11)),
    "far away": build_series("DSCF", 2, 2, (18, 21, 22))
    + build_series("IMG_", 9, 9, (23.5,), TOKYO),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_convert_to_local_times_gives_time_at_photo_location(library):
    rows = random.Random(0).sample(LIBRARIES[library], len(LIBRARIES[library]))
    paths, photos, expected_times = zip(*rows, strict=True)
    assert [photo.taken for photo in convert_to_local_times(list(photos), paths)] == list(
        expected_times
    )


def test_convert_to_local_times_keeps_correct_time_with_wrong_offset():
    rows = build_series("IMG_", 2, 2, EVENING, BERLIN) + build_series("DSCF", 0, 0, LATER)
    paths, photos, expected_times = zip(*rows, strict=True)
    assert [photo.taken for photo in convert_to_local_times(list(photos), paths)] == list(
        expected_times
    )


@pytest.mark.parametrize(
    ("tags", "sidecar_time", "expected"),
    [
        ({}, "2023-06-17T09:10:00Z", "18:10"),
        ({}, "2023-06-17T09:10:00+00:00", "18:10"),
        ({"OffsetTimeOriginal": "+09:00"}, "2023-06-17T09:10:00Z", "18:10"),
        ({"OffsetTimeOriginal": "+09:00"}, "2023-06-17T18:10:00Z", "18:10"),
        ({"coordinates": TOKYO}, "2023-06-17T11:10:00+02:00", "18:10"),
        # These are corrections.
        ({"OffsetTimeOriginal": "+09:00"}, "2023-06-17T10:10:00Z", "19:10"),
        ({"OffsetTimeOriginal": "+09:00"}, "2023-06-17T11:10:00+02:00", "11:10"),
        ({"OffsetTimeOriginal": "+09:00"}, "2023-06-17T11:10:00", "11:10"),
    ],
)
def test_scan_reconciles_sidecar_time_in_another_zone(tmp_path, tags, sidecar_time, expected):
    write_exif_photo(tmp_path / "a.jpg", DateTimeOriginal="2023:06:17 18:10:00", **tags)
    (tmp_path / "a.xmp").write_bytes(build_xmp_packet(DateTimeOriginal=sidecar_time))
    assert scan_times(tmp_path)[0][0] == f"2023-06-17 {expected}:00"


@pytest.mark.slow
def test_scan_reads_iptc_png_and_gps_times_written_by_exiftool(tmp_path):
    gps = ["-GPSDateStamp=2019:05:06", "-GPSTimeStamp=22:08:09"]
    run_exiftool("-IPTC:DateCreated=1962:05:06", write_exif_photo(tmp_path / "a.jpg"))
    clock = "-IPTC:TimeCreated=07:08:09+02:00"
    run_exiftool("-IPTC:DateCreated=2001:05:06", clock, write_exif_photo(tmp_path / "b.jpg"))
    run_exiftool(
        "-PNG:CreationTime=2002:05:06 07:08:09", save_image(create_image(0), tmp_path / "c.png")
    )
    (chunks := PngInfo()).add_text("Creation Time", "Tue, 06 May 2003 07:08:09 +0200")
    save_image(create_image(0), tmp_path / "d.png", pnginfo=chunks)
    default_clock_time = "2000:01:01 00:03:00"
    run_exiftool(
        *gps,
        write_exif_photo(
            tmp_path / "e.jpg", coordinates=TOKYO, DateTimeOriginal=default_clock_time
        ),
    )
    assert scan_times(tmp_path) == [
        ("1962-05-06 00:00:00", "iptc_day"),
        ("2001-05-06 07:08:09", "iptc"),
        ("2002-05-06 07:08:09", "png"),
        ("2003-05-06 07:08:09", "png"),
        ("2019-05-07 07:08:09", "gps"),
    ]


SCAN_TIME = "2020:11:19 20:00:00"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "tags", "expected"),
    [
        (
            "a.jpg",
            {"DateTimeOriginal": "1993:00:00 12:00:00", "DateTimeDigitized": SCAN_TIME},
            "None",
        ),
        ("a.jpg", {"DateTimeOriginal": "1993:06:00 00:00:00", "DateTime": SCAN_TIME}, "None"),
        (
            "a.jpg",
            {"xmp": build_xmp_packet(DateTimeOriginal="1993"), "DateTimeOriginal": SCAN_TIME},
            "None",
        ),
        (
            "a.jpg",
            {"xmp": build_xmp_packet(DateTimeOriginal="2020"), "DateTimeDigitized": SCAN_TIME},
            "2020-11",
        ),
        (
            "a.jpg",
            {"xmp": build_xmp_packet(DateTimeOriginal="1985-06-15"), "DateTimeOriginal": SCAN_TIME},
            "1985",
        ),
        ("1985-06-15 garden.jpg", {"DateTimeDigitized": SCAN_TIME}, "1985-06-15"),
        ("1985-06-15 garden.jpg", {"DateTimeOriginal": SCAN_TIME}, "1985-06-15"),
        ("1985-06-15 Garden/a.jpg", {"DateTimeDigitized": SCAN_TIME}, "1985-06-15"),
        ("1985-06-15 Garden/a.jpg", {"DateTimeOriginal": SCAN_TIME}, "1985-06-15"),
        ("2015-06-15 Anna/a.jpg", {"DateTimeOriginal": SCAN_TIME}, "2020-11-19"),
        ("Summer 1985/a.jpg", {"DateTimeDigitized": SCAN_TIME}, "None"),
        ("1985 garden.jpg", {"DateTime": SCAN_TIME}, "None"),
        ("IMG_1985.jpg", {"DateTimeDigitized": SCAN_TIME}, "2020-11-19"),
        ("Class of 1985/a.jpg", {"DateTimeOriginal": SCAN_TIME}, "2020-11-19"),
        ("Scan_20201119_200000.jpg", {"DateTimeOriginal": "1985:01:01 00:00:00"}, "1985-01-01"),
        ("IMG_20120305_101010.jpg", {"DateTimeOriginal": SCAN_TIME}, "2020-11-19"),
        ("IMG_20000101_000312.jpg", {"DateTimeOriginal": SCAN_TIME}, "2020-11-19"),
        *(
            ("IMG_20190509_154700.jpg", {"DateTimeOriginal": f"{day} 00:03:12"}, "2019-05-09 15:47")
            for day in ("1970:01:01", "1980:01:06", "1999:12:31", "2000:01:20", "2015:01:01")
        ),
        ("2019-05-09 Party/a.jpg", {"DateTimeOriginal": "2000:01:01 00:03:12"}, "2019-05-09"),
        ("a.jpg", {"DateTimeOriginal": "1970:01:01 00:03:12"}, "None"),
        ("IMG-20190103-WA0001.jpg", {"DateTimeOriginal": "2019:01:01 00:03:12"}, "2019-01-01"),
        ("2021-05-09 Backup/a.jpg", {"DateTimeOriginal": "2019:01:01 00:03:12"}, "2019-01-01"),
    ],
)
def test_scan_rejects_times_from_scanners_and_unset_clocks(tmp_path, path, tags, expected):
    write_exif_photo(tmp_path / path, **tags)
    assert scan_times(tmp_path)[0][0].startswith(expected)


def test_scan_prefers_dates_entered_in_photo_manager(tmp_path):
    write_exif_photo(tmp_path / "a.jpg", DateTimeOriginal=SCAN_TIME)
    write_takeout_sidecar(tmp_path / "a.jpg.json", "1985-06-15 12:00:00")
    for stem, sidecar_time in {
        "1985-06-15": "2020-11-19T20:00:00",
        "1985-06-16": "1990-01-02",
    }.items():
        write_exif_photo(tmp_path / f"{stem}.jpg", DateTimeOriginal=SCAN_TIME)
        (tmp_path / f"{stem}.xmp").write_bytes(build_xmp_packet(DateTimeOriginal=sidecar_time))
    assert [capture_time[:10] for capture_time, _ in scan_times(tmp_path)] == [
        "1985-06-15",
        "1990-01-02",
        "1985-06-15",
    ]


@pytest.mark.parametrize("tags", [{"OffsetTimeOriginal": "-05:00"}, {"coordinates": TOKYO}])
def test_scan_treats_year_9999_as_undated(tmp_path, tags):
    write_exif_photo(tmp_path / "a.jpg", DateTimeOriginal="9999:12:31 23:59:59", **tags)
    write_exif_photo(tmp_path / "b.jpg", DateTimeOriginal=SCAN_TIME, OffsetTimeOriginal="+01:00")
    assert scan_times(tmp_path) == [("None", None), ("2020-11-19 20:00:00", "exif_original")]
