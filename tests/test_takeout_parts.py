"""A Takeout export whose archives were unpacked into separate directories."""

import pytest
from metadata_support import write_exif_photo, write_takeout_sidecar

from albumevents.library.catalog.scan import scan_directory

ALBUM = "Google Photos/Photos from 2019"


def write_sidecar(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_takeout_sidecar(path, "2019-05-01 12:00:00", archived=True)


def scan_first_row(root):
    return scan_directory(root, cache=root / ".cache").catalog.to_pylist()[0]


@pytest.mark.parametrize(
    ("first_part", "second_part"),
    [("Takeout", "Takeout 2"), ("takeout-001/Takeout", "takeout-002/Takeout")],
)
def test_scan_finds_sidecar_in_another_part(tmp_path, first_part, second_part):
    write_exif_photo(tmp_path / first_part / ALBUM / "a.jpg")
    write_sidecar(tmp_path / second_part / ALBUM / "a.jpg.supplemental-metadata.json")
    row = scan_first_row(tmp_path)
    assert (row["taken"].year, row["hidden"] is not None) == (2019, True)


@pytest.mark.parametrize("conflict", ["has its own photo", "two candidates", "other album"])
def test_scan_ignores_ambiguous_sidecar_in_another_part(tmp_path, conflict):
    write_exif_photo(tmp_path / "Takeout 1" / ALBUM / "a.jpg")
    album = "Google Photos/Rome" if conflict == "other album" else ALBUM
    write_sidecar(tmp_path / "Takeout 2" / album / "a.jpg.json")
    if conflict == "has its own photo":
        write_exif_photo(tmp_path / "Takeout 2" / ALBUM / "a.jpg")
    elif conflict == "two candidates":
        write_sidecar(tmp_path / "Takeout 3" / ALBUM / "a.jpg.json")
    assert scan_first_row(tmp_path)["taken"] is None
