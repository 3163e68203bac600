"""Reading times and coordinates from a photo's metadata and name."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from metadata_support import build_xmp_packet, write_exif_photo
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo
from PIL.TiffImagePlugin import IFDRational
from support import create_image, run_exiftool, save_image

from albumevents.library.catalog.capture_time import parse_name_time
from albumevents.library.catalog.describe import read_file_metadata
from albumevents.library.catalog.scan import scan_directory
from albumevents.library.time_and_coordinates import parse_time

ZEROS = "0000:00:00 00:00:00"


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif", "heic"])
def test_read_file_metadata_matches_exiftool_in_every_format(tmp_path, suffix):
    path = save_image(create_image(0), tmp_path / f"a.{suffix}")
    run_exiftool(
        "-EXIF:DateTimeOriginal=2021:07:04 18:30:05",
        "-EXIF:SubSecTimeOriginal=094",
        "-EXIF:OffsetTimeOriginal=+10:00",
        "-EXIF:ModifyDate=2023:01:01 00:00:00",
        *("-EXIF:GPSLatitude=33.8568", "-EXIF:GPSLatitudeRef=S"),
        *("-EXIF:GPSLongitude=70.6483", "-EXIF:GPSLongitudeRef=W"),
        path,
    )
    metadata = read_file_metadata(path)
    assert metadata.taken == datetime(2021, 7, 4, 18, 30, 5, 94_000)
    assert (metadata.time_source, metadata.utc_offset) == ("exif_original", 600)
    assert (metadata.latitude, metadata.longitude) == pytest.approx((-33.8568, -70.6483))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tags", "year", "source"),
    [
        (["EXIF:DateTimeOriginal=2001", "XMP:DateCreated=2002"], 2001, "exif_original"),
        (["XMP:DateCreated=2002", "EXIF:CreateDate=2003"], 2002, "xmp"),
        (["XMP:DateTimeOriginal=2002", "EXIF:ModifyDate=2004"], 2002, "xmp"),
        (["EXIF:CreateDate=2003", "EXIF:ModifyDate=2004"], 2003, "exif_digitized"),
        (["XMP:CreateDate=2005", "EXIF:ModifyDate=2004"], 2005, "xmp_created"),
        (["EXIF:ModifyDate=2004"], 2004, "exif_modified"),
    ],
)
def test_read_file_metadata_follows_time_source_priority(tmp_path, tags, year, source):
    path = save_image(create_image(0), tmp_path / "a.jpg")
    run_exiftool(*(f"-{tag}:05:06 07:08:09" for tag in tags), path)
    metadata = read_file_metadata(path)
    assert (metadata.taken, metadata.time_source) == (datetime(year, 5, 6, 7, 8, 9), source)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2019:01:01 24:04:20", datetime(2019, 1, 1, 0, 4, 20)),
        ("2007:03:08 15:57: 7", datetime(2007, 3, 8, 15, 57, 7)),
        ("2023-07-21 21:06:26", datetime(2023, 7, 21, 21, 6, 26)),
        ("2018-01-20T11:46:00Z", datetime(2018, 1, 20, 11, 46)),
        ("2017/06/08 1:40:32 +0200", datetime(2017, 6, 8, 1, 40, 32)),
        ("2017-06-08 1:40:32 PM", datetime(2017, 6, 8, 13, 40, 32)),
        ("2015-06-29T20:08:46.61", datetime(2015, 6, 29, 20, 8, 46, 610_000)),
        ("1962-06-29", datetime(1962, 6, 29)),
        ("0000:00:00 00:00:00", None),
        ("2008:103:03 10:00:00", None),
        ("2008:10:033 10:00:00", None),
        ("    :  :     :  :  ", None),
    ],
)
def test_parse_time_accepts_format_variants_and_rejects_invalid_dates(text, expected):
    assert parse_time(text) == expected


@pytest.mark.parametrize(
    ("tags", "capture_time", "source"),
    [
        (
            {
                "DateTimeOriginal": ZEROS,
                "DateTimeDigitized": ZEROS,
                "DateTime": "2014:02:03 04:05:06",
            },
            "2014-02-03 04:05:06",
            "exif_modified",
        ),
        ({"DateTimeOriginal": "2019:01:01 24:04:20"}, "2019-01-01 00:04:20", "exif_original"),
        ({"DateTimeOriginal": "2007:03:08 15:57: 7"}, "2007-03-08 15:57:07", "exif_original"),
        ({"DateTimeOriginal": "2009:03:29 12:30:23"}, "2009-03-29 12:30:23", "exif_original"),
        ({"DateTimeOriginal": "1962:06:29   :  :  "}, "1962-06-29 00:00:00", "exif_original_day"),
        ({"DateTimeOriginal": "2008:103:03 10:00:00"}, "None", None),
        ({"DateTimeOriginal": "1970:01:01 00:00:00"}, "None", None),
        ({"DateTimeDigitized": "2002:12:08 12:00:00"}, "None", None),
        (
            {"DateTimeOriginal": "2013:11:19 12:14:50", "DateTimeDigitized": "2002:12:08 12:00:00"},
            "2013-11-19 12:14:50",
            "exif_original",
        ),
        (
            {"DateTimeOriginal": "1989:05:06 07:08:09", "DateTime": "2021:01:02 03:04:05"},
            "1989-05-06 07:08:09",
            "exif_original",
        ),
        (
            {"DateTimeOriginal": "2023:08:01 10:00:00", "SubsecTimeOriginal": "094772"},
            "2023-08-01 10:00:00.094772",
            "exif_original",
        ),
    ],
)
def test_read_file_metadata_handles_malformed_and_placeholder_times(
    tmp_path, tags, capture_time, source
):
    metadata = read_file_metadata(write_exif_photo(tmp_path / "a.jpg", **tags))
    assert (str(metadata.taken), metadata.time_source) == (capture_time, source)


@pytest.mark.parametrize(
    ("tags", "minutes"),
    [
        ({"OffsetTime": "+01:00", "OffsetTimeOriginal": "+02:00"}, 120),
        ({"OffsetTime": "+01:00"}, None),
        ({"OffsetTimeOriginal": "-03:30"}, -210),
        ({"DateTimeOriginal": "2017/06/08 1:40:32 +0200"}, 120),
        ({"DateTimeOriginal": "2017-06-08"}, None),
    ],
)
def test_read_file_metadata_uses_offset_of_capture(tmp_path, tags, minutes):
    assert read_file_metadata(write_exif_photo(tmp_path / "a.jpg", **tags)).utc_offset == minutes


@pytest.mark.parametrize(
    ("name", "capture_time", "source"),
    [
        ("IMG-20201018-WA0007.jpg", "2020-10-18 00:00:00", "name_day"),
        ("1962-06-29 Grandma 1234.jpg", "1962-06-29 00:00:00", "name_day"),
        ("IMG_20190509_996699.jpg", "2019-05-09 00:00:00", "name_day"),
        ("2011-07-19 11.36.39.jpg", "2011-07-19 11:36:39", "name"),
        ("IMG_20190509_154733.jpg", "2019-05-09 15:47:33", "name"),
        ("IMG20190509154733.jpg", "2019-05-09 15:47:33", "name"),
        ("MVIMG_20190215_193501.jpg", "2019-02-15 19:35:01", "name"),
        ("IMG_20190221_112112042_BURST000_COVER_TOP.jpg", "2019-02-21 11:21:12", "name"),
        ("Screenshot_20190919-053857_Camera.jpg", "2019-09-19 05:38:57", "name"),
        ("Screenshot_2019-04-16-11-19-37-232_app.jpg", "2019-04-16 11:19:37", "name"),
        ("signal-2020-10-26-163832.jpg", "2020-10-26 16:38:32", "name"),
        ("2014-08-25_17.15.33.jpg", "2014-08-25 17:15:33", "name"),
        ("2016_01_30_11_49_15.jpg", "2016-01-30 11:49:15", "name"),
        ("00004XTR_00004_BURST20190216172030.jpg", "2019-02-16 17:20:30", "name"),
        ("201801261147521000.jpg", "2018-01-26 11:47:52", "name"),
        ("WhatsApp Image 2020-10-18 at 15.04.33.jpeg", "2020-10-18 15:04:33", "name"),
        ("Screenshot 2020-10-26 at 4.38.32\u202fPM.png", "2020-10-26 16:38:32", "name"),
        ("PXL_20250101_115316882.jpg", "2025-01-01 11:53:16", "name_utc"),
    ],
)
def test_parse_name_time_reads_known_name_formats(name, capture_time, source):
    assert parse_name_time(name) == (datetime.fromisoformat(capture_time), source, None)


@pytest.mark.parametrize(
    "stem",
    [
        *("2234089303984509579", "2019050915473312345", "2010101512_a3f9c0", "ab20101015"),
        *("IMG_20191340_101010", "19000101", "29990101_101010", "DSC_0042", "2019-0509"),
    ],
)
def test_parse_name_time_ignores_numeric_ids(stem):
    assert parse_name_time(f"{stem}.jpg") is None


@given(st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)))
def test_parse_time_round_trips_exif_format(expected_time):
    assert parse_time(f"{expected_time:%Y:%m:%d %H:%M:%S}", f"{expected_time:%f}") == expected_time


@pytest.mark.parametrize(
    ("latitude", "longitude", "expected"),
    [
        ((51, 30, 0), (0, 0, 0), (51.5, 0.0)),
        ((0, 0, 0), (0, 0, 0), (None, None)),
        ((IFDRational(0, 0),) * 3, (IFDRational(0, 0),) * 3, (None, None)),
        ((95, 0, 0), (10, 0, 0), (None, None)),
    ],
)
def test_read_file_metadata_ignores_invalid_gps_coordinates(
    tmp_path, latitude, longitude, expected
):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: latitude, 3: "E", 4: longitude})
    metadata = read_file_metadata(save_image(create_image(0), tmp_path / "a.jpg", exif=exif))
    assert (metadata.latitude, metadata.longitude) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"GPSLatitude": "52,30.0N", "GPSLongitude": "13,15,36W"}, (52.5, -13.26)),
        ({"GPSLatitude": "-33.5", "GPSLongitude": "151.25"}, (-33.5, 151.25)),
        ({"GPSLatitude": "3.5", "GPSLatitudeRef": "S", "GPSLongitude": "0"}, (-3.5, 0)),
        ({"GPSLatitude": "0,0.0N", "GPSLongitude": "0,0.0E"}, None),
        ({"GPSLatitude": "52,30.0E", "GPSLongitude": "13,15N"}, None),
        ({"GPSLatitude": "NaN", "GPSLongitude": "NaN"}, None),
        ({"GPSLatitude": "52,30.0N"}, None),
    ],
)
def test_read_file_metadata_parses_xmp_coordinates(tmp_path, fields, expected):
    metadata = read_file_metadata(
        save_image(create_image(0), tmp_path / "a.jpg", xmp=build_xmp_packet(**fields))
    )
    assert metadata.coordinates == (expected and pytest.approx(expected))


def test_read_file_metadata_handles_unusual_png_text_chunks(tmp_path):
    exif, chunks = Image.Exif(), PngInfo()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2020:01:02 03:04:05"
    chunks.add_text(
        "Raw profile type exif", f"\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}"
    )
    chunks.add_text("History", "x" * 2_000_000, zip=True)
    assert (
        read_file_metadata(
            save_image(create_image(0), tmp_path / "a.png", pnginfo=chunks)
        ).taken.year
        == 2020
    )
    chunks.add_text("exif", "not EXIF", zip=True)
    assert (
        read_file_metadata(save_image(create_image(0), tmp_path / "a.png", pnginfo=chunks)).problem
        is None
    )


def test_read_file_metadata_tolerates_damaged_metadata(tmp_path):
    path = save_image(
        create_image(0), tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\xff\xff\xff", xmp=b"<x"
    )
    assert not any(read_file_metadata(path)._replace(pixels=None))


def test_scan_reads_capture_time_of_edited_exports(tmp_path, real_data):
    catalog = scan_directory(real_data / "trips/edited-exports", cache=tmp_path).catalog
    assert {row["path"]: str(row["taken"]) for row in catalog.to_pylist()} == {
        "IMG_6220.jpg": "2015-06-12 12:42:32.550000",
        "IMG_8751.jpg": "2015-06-29 14:12:41",
        "IMG_8808.jpg": "2015-06-29 20:08:46.610000",
    }
