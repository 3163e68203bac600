"""Small real libraries, each with a trait from a public bug report and an `EXPECTED.txt`."""

import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import PurePath
from typing import NamedTuple

import pytest

from albumevents.api import label_photos
from albumevents.library.catalog.scan import scan_directory

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_backbone")]


class CaseResult(NamedTuple):
    photos: dict
    """Rows of `photos.csv` by file name."""
    skipped: dict
    """Reasons by file name."""

    def get_values(self, column, prefix=""):
        """Return the distinct values of `column` for the files whose names start with `prefix`."""
        return {row[column] for name, row in self.photos.items() if name.startswith(prefix)}

    def get_days(self, prefix=""):
        return {
            capture_time and f"{capture_time:%Y-%m-%d}"
            for capture_time in self.get_values("taken", prefix)
        }

    def get_time(self, name):
        return self.photos[name]["taken"].strftime("%Y-%m-%d %H:%M")

    def get_albums(self):
        """Return the sorted file names of each album. Unassigned photos are left out."""
        albums = defaultdict(list)
        for name, row in sorted(self.photos.items()):
            albums[row["album"]].append(name)
        return sorted(names for album, names in albums.items() if album)

    @property
    def is_one_album(self):
        return self.get_albums() == [sorted(self.photos)]


@pytest.fixture
def label_case(real_data, tmp_path):
    def run_case(case_name):
        root = shutil.copytree(real_data / "cases" / case_name, tmp_path / "photos")
        _, photos, skipped = label_photos(root, store=tmp_path / "store")
        return CaseResult(
            {PurePath(row["path"]).name: row for row in photos.to_pylist()},
            {PurePath(row["path"]).name: row["reason"] for row in skipped.to_pylist()},
        )

    return run_case


def export_directories(tmp_path):
    """Label and export `tmp_path / "photos"`. Return each exported directory's file names."""
    for arguments in (
        ["annotate", "photos", "--out", "results", "--set", f"store={tmp_path / 'store'}"],
        ["export", "--results", "results", "folders", "export"],
    ):
        executable = PurePath(sys.executable).with_name("albumevents")
        subprocess.run([executable, *arguments], cwd=tmp_path, check=True)
    directories = defaultdict(list)
    for path in sorted((tmp_path / "export").glob("[!.]*/**/*.*")):
        if path.is_file():
            directories[path.parent].append(path.name)
    return list(directories.values())


def test_utc_android_video_is_converted_to_local_time(label_case):
    result = label_case("android_video_in_utc")
    assert result.get_time("MOV_0315.mp4") == "2024-07-12 21:25"
    assert result.is_one_album


def test_cloud_placeholders_are_reported_as_skipped(label_case):
    assert label_case("cloud_placeholders").skipped.keys() == {"IMG_0801.HEIC", "IMG_0802.HEIC"}


def test_ente_export_is_dated_located_and_exported_with_sidecars(label_case, tmp_path):
    result = label_case("ente_export")
    assert (result.get_days(), result.get_values("place")) == ({"2022-05-21"}, {"Rome"})
    expected_names = [f"image{index}.jpg{suffix}" for index in "1234" for suffix in ("", ".json")]
    assert export_directories(tmp_path) == [expected_names]


def test_gopro_videos_keep_local_time(label_case):
    result = label_case("gopro_local_time")
    assert result.get_time("GX010051.MP4") == "2025-02-09 17:20"
    assert result.get_time("GX010052.MP4") == "2025-02-09 17:45"
    assert result.is_one_album


def test_files_with_shared_stem_keep_their_own_metadata(label_case, tmp_path):
    result = label_case("live_photo_and_shared_stem")
    assert result.get_days("IMG_0500") == {"2020-05-02"}
    assert result.get_time("IMG_0501.JPG").startswith("2015")
    assert result.get_time("IMG_0501.HEIC").startswith("2022")
    catalog = scan_directory(tmp_path / "photos", cache=tmp_path / "cache").catalog.to_pylist()
    assert [row["latitude"] for row in catalog if row["path"] == "IMG_0501.HEIC"] == [None]
    assert result.photos["IMG_0501.HEIC"]["place"] is None


def test_same_directory_name_in_several_years_gives_separate_albums(label_case):
    prefixes = ("a2022", "a2023", "b2022", "b2023")
    expected_albums = [[f"{prefix}{index}.jpg" for index in range(3)] for prefix in prefixes]
    assert label_case("one_name_in_several_years").get_albums() == expected_albums


def test_partners_in_two_zones_get_separate_albums(label_case):
    result = label_case("partners_in_two_zones")
    assert result.get_time("IMG_2100.JPG") == "2025-03-07 19:40"
    assert (result.get_days("IMG_2"), result.get_values("place", "IMG_2")) == (
        {"2025-03-07"},
        {None},
    )
    assert result.get_values("place", "IMG_7") == {"Tokyo"}
    assert result.get_values("album", "IMG_2").isdisjoint(result.get_values("album", "IMG_7"))


def test_pixel_raw_files_are_skipped_as_companions(label_case):
    result = label_case("pixel_motion_and_raw")
    assert [PurePath(name).suffix for name in result.photos] == [".jpg", ".jpg"]
    assert [reason.startswith("RAW twin") for reason in result.skipped.values()] == [True, True]


def test_scanned_prints_do_not_get_the_scan_date(label_case):
    result = label_case("scans")
    assert {day and day[:4] for day in result.get_days("scan")} in ({None}, {"1993"})
    assert result.get_days("1985") == {"1985-06-15"}


def test_takeout_trash_is_unassigned_and_thai_years_are_dated_correctly(label_case):
    result = label_case("takeout_trash_and_thai_years")
    assert result.get_values("album", "IMG_098") <= {None}
    months = [{result.get_time(name)[:7] for name in names} for names in result.get_albums()]
    assert months == [{"2019-05"}, {"2019-09"}]


def test_cameras_with_different_offsets_form_one_album(label_case):
    result = label_case("two_cameras_two_zones")
    assert result.get_days() == {"2023-06-17"}
    assert result.is_one_album


def test_unset_clock_time_is_replaced(label_case):
    assert label_case("unset_clock").get_days() == {"2019-05-09"}


def test_video_is_dated_by_thm_and_exported_with_it(label_case, tmp_path):
    assert label_case("video_dated_by_thm").get_time("MOV00413.MPG") == "2007-08-11 15:10"
    photo_names = [f"DSC0041{index}.JPG" for index in "1245"]
    assert export_directories(tmp_path) == [[*photo_names, "MOV00413.MPG", "MOV00413.THM"]]


def test_whatsapp_copies_join_the_album_of_their_originals(label_case):
    result = label_case("whatsapp_copies")
    assert len(result.photos) == 7
    assert result.is_one_album
