"""Resolving the owner of a sidecar among several files with its stem."""

import pytest
from metadata_support import build_xmp_packet, write_exif_photo, write_takeout_sidecar

from albumevents.library.catalog.external_metadata import read_external_metadata
from albumevents.library.listing import list_directory

FIRST, LATER, OTHER = "2015:08:01 12:00:00", "2015:08:02 09:00:00", "2022:01:09 16:00:00"
EXTENSION_ELEMENT = (
    '<SidecarForExtension xmlns="http://ns.adobe.com/photoshop/1.0/">{}</SidecarForExtension>'
)
STUB = "no picture"


def find_owners(root, files, exclude=()):
    for name, capture_time in files.items():
        if capture_time == STUB:
            (root / name).write_text(STUB)
        else:
            write_exif_photo(
                root / "new.jpg", **{"DateTimeOriginal": capture_time} if capture_time else {}
            ).rename(root / name)
    metadata = read_external_metadata(root, list_directory(root, exclude), root / ".cache")
    return [path for path in metadata.photos if files[path] != STUB], metadata.problems


@pytest.mark.parametrize(
    ("files", "body", "expected"),
    [
        ({"a.JPG": FIRST, "a.jpeg": OTHER}, "", ["a.JPG"]),
        ({"a.JPG": FIRST, "a.jpeg": LATER}, "", ["a.JPG"]),
        ({"a.JPG": FIRST, "a.jpeg": None}, "", ["a.JPG"]),
        ({"a.JPG": LATER, "a.jpeg": OTHER}, "", ["a.JPG"]),
        ({"a.JPG": OTHER, "a.heic": OTHER}, "", ["a.JPG", "a.heic"]),
        ({"a.JPG": None, "a.jpeg": None}, "", []),
        ({"a.JPG": None, "a.jpeg": OTHER}, "", []),
        ({"a.jpg": None, "A.png": None}, "", ["a.jpg"]),
        ({"a.JPG": None, "a.jpeg": None}, EXTENSION_ELEMENT.format("JPEG"), ["a.jpeg"]),
        ({"a.JPG": OTHER, "a.HEIC": None}, EXTENSION_ELEMENT.format("JPG"), ["a.JPG"]),
        ({"a.HEIC": OTHER}, EXTENSION_ELEMENT.format("JPG"), []),
        ({"a.jpeg": OTHER}, EXTENSION_ELEMENT.format("JPG"), ["a.jpeg"]),
        ({"a.JPG": FIRST}, EXTENSION_ELEMENT.format("CR2"), ["a.JPG"]),
        ({"a.JPG": OTHER}, EXTENSION_ELEMENT.format("CR2"), []),
        ({"a.JPG": OTHER, "a.MP4": STUB}, "", []),
        ({"a.JPG": OTHER, "a.MOV": STUB}, "", []),
        ({"a.JPG": FIRST, "a.MOV": STUB}, "", ["a.JPG"]),
        ({"a.JPG": None}, "<dc:format>video/mp4</dc:format>", []),
        ({"a.HEIC": LATER, "a.MOV": STUB}, "", ["a.HEIC"]),
        ({"a.JPG": OTHER, "a.psd": STUB}, "", []),
        ({"a.JPG": OTHER, ".a.MP4.icloud": STUB}, "", []),
    ],
)
def test_short_sidecar_is_matched_by_time_and_declared_suffix(tmp_path, files, body, expected):
    (tmp_path / "a.xmp").write_bytes(build_xmp_packet(body, DateTimeOriginal="2015-08-01T12:00:00"))
    owner_paths, problems = find_owners(tmp_path, files)
    assert owner_paths == expected
    assert ("a.xmp" in problems) == (len(files) > 1 and not expected)


def test_sidecar_of_excluded_file_is_not_reassigned(tmp_path):
    for name in ("a.xmp", "b.mov.xmp"):
        (tmp_path / name).write_bytes(build_xmp_packet(DateTimeOriginal="2015-08-01T12:00:00"))
    files = {"a.jpg": OTHER, "a.png": FIRST, "b.mov": STUB, "b.mov.jpg": None}
    assert find_owners(tmp_path, files, ["*.png", "*.mov"])[0] == []


def test_sidecar_of_unrelated_raw_is_not_applied_to_jpeg(tmp_path):
    (tmp_path / "a.dng.xmp").write_bytes(build_xmp_packet(DateTimeOriginal="2015-08-01T12:00:00"))
    assert "a.jpg" not in find_owners(tmp_path, {"a.jpg": OTHER, "a.dng": FIRST})[0]


@pytest.mark.parametrize(("title", "expected"), [("a.mp4", []), ("a.jpg", ["a.jpg"])])
def test_takeout_sidecar_without_suffix_is_matched_by_title(tmp_path, title, expected):
    write_takeout_sidecar(
        tmp_path / "a.supplemental-metadata.json", "2015-08-01 12:00:00", title=title
    )
    assert find_owners(tmp_path, {"a.jpg": None, "a.mp4": STUB})[0] == expected
