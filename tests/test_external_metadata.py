"""Times, coordinates and ratings from sidecars and names, and their effect on the digest."""

import errno
import json
import os
import unicodedata

import pytest
from metadata_support import build_xmp_packet, write_exif_photo, write_takeout_sidecar
from support import run_exiftool

from albumevents.library.catalog import sidecar_files
from albumevents.library.catalog.external_metadata import compute_library_digest
from albumevents.library.catalog.scan import scan_directory
from albumevents.library.listing import list_directory

ROME, TOKYO = (41.9, 12.5), (35.7, 139.7)
LONG_NAME = "Holiday in the mountains with everyone, day three"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


def scan_rows(root):
    rows = scan_directory(root, cache=root.parent / "cache").catalog.to_pylist()
    return {row["path"]: row for row in rows}


def scan_times(root):
    return {path: (str(row["taken"]), row["time_source"]) for path, row in scan_rows(root).items()}


def compute_digest(root):
    return compute_library_digest(root, list_directory(root), root.parent / "cache")


def test_scan_falls_back_through_time_sources_in_priority_order(root):
    name = "IMG_20060101_101010.jpg"
    tags = {
        "DateTimeOriginal": "2002:01:01 10:10:10",
        "xmp": build_xmp_packet(DateTimeOriginal="2003-01-01T10:10:10"),
        "DateTimeDigitized": "2005:01:01 10:10:10",
        "DateTime": "2007:01:01 10:10:10",
    }
    photo = write_exif_photo(root / name, **tags)
    (xmp := root / f"{name}.xmp").write_bytes(
        build_xmp_packet(DateTimeOriginal="2001-01-01T10:10:10+09:00")
    )
    takeout_sidecar = write_takeout_sidecar(root / f"{name}.json", "2004-01-01 10:10:10")

    def remove_tag(tag, path=photo):
        del tags[tag]
        write_exif_photo(path, **tags)

    steps = {
        "xmp_sidecar": xmp.unlink,
        "exif_original": lambda: remove_tag("DateTimeOriginal"),
        "xmp": lambda: remove_tag("xmp"),
        "takeout_utc": takeout_sidecar.unlink,
        "exif_digitized": lambda: remove_tag("DateTimeDigitized"),
        "name": lambda: photo.rename(root / "a.jpg"),
        "exif_modified": lambda: remove_tag("DateTime", root / "a.jpg"),
    }
    for year, (source, remove) in enumerate(steps.items(), 2001):
        assert list(scan_times(root).values()) == [(f"{year}-01-01 10:10:10", source)]
        remove()
    os.utime(root / "a.jpg", (10**9, 10**9))
    assert scan_times(root) == {"a.jpg": ("None", None)}


@pytest.mark.parametrize(
    ("sidecar_value", "expected"),
    [
        ("2020-05-06", ("2020-05-06 07:08:09.250000", "exif_original")),
        ("2020-05-06T07:08:09", ("2020-05-06 07:08:09.250000", "exif_original")),
        ("1975-05-06", ("1975-05-06 00:00:00", "xmp_sidecar_day")),
        ("2020-05-06T08:08", ("2020-05-06 08:08:00", "xmp_sidecar")),
    ],
)
def test_rounded_sidecar_time_does_not_replace_exif_time(root, sidecar_value, expected):
    write_exif_photo(
        root / "a.jpg", DateTimeOriginal="2020:05:06 07:08:09", SubsecTimeOriginal="25"
    )
    (root / "a.xmp").write_bytes(build_xmp_packet(DateTimeOriginal=sidecar_value))
    assert scan_times(root) == {"a.jpg": expected}


def test_scan_prefers_full_then_short_then_raw_sidecar(root):
    write_exif_photo(root / "DSC1.JPG")
    names = ["DSC1.JPG.xmp", "dsc1.XMP", "DSC1.RAF.xmp"]
    for year, name in enumerate(names, 2001):
        packet = build_xmp_packet(DateTimeOriginal=f"{year}-01-01T10:00:00")
        (root / name).write_text(packet.decode(), "utf-16")
    for year, name in enumerate(names, 2001):
        assert scan_rows(root)["DSC1.JPG"]["taken"].year == year
        (root / name).unlink()


def test_sidecar_is_not_matched_to_similar_name(root):
    for name in ("a.jpg", "a.JPG", "a.jpg.jpeg", "b/a.jpg"):
        write_exif_photo(root / name)
    (root / "a.jpg.xmp").write_bytes(build_xmp_packet(DateTimeOriginal="2001-01-01T10:00:00"))
    assert [path for path, row in scan_rows(root).items() if row["taken"]] == ["a.jpg"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("photo", "sidecar"),
    [
        ("IMG.jpg", "IMG.jpg.json"),
        ("IMG.jpg", "IMG.jpg.supplemental-metadata.json"),
        ("IMG.jpg", "IMG.supplemental-metadata.json"),
        ("IMG.JPG", "IMG.json"),
        ("PXL_20250101_115316882.jpg", "PXL_20250101_115316882.jpg.supplemental-metada.json"),
        (f"{LONG_NAME[:40]}.jpg", f"{LONG_NAME[:40]}.jpg.s.json"),
        (f"{LONG_NAME}.jpg", f"{LONG_NAME[:46]}.json"),
        (f"{LONG_NAME}(2).jpg", f"{LONG_NAME[:46]}(2).json"),
        (f"{'é' * 30}.jpg", f"{'é' * 30}.jpg.supplementa.json"),
        (f"{'é' * 30}.jpg", f"{'é' * 23}.json"),
        ("IMG(1).jpg", "IMG.jpg(1).json"),
        ("IMG(1).jpg", "IMG.jpg.supplemental-metadata(1).json"),
        ("IMG (1).jpg", "IMG (1).jpg.json"),
        ("IMG-edited.jpg", "IMG.jpg.json"),
        ("IMG-edited(1).jpg", "IMG.jpg(1).json"),
        ("IMG(1)-bearbeitet.jpg", "IMG.jpg(1).json"),
        ("IMG-ha editado.jpg", "IMG.jpg.json"),
        ("IMG-編集済み.jpg", "IMG.jpg.json"),
        (unicodedata.normalize("NFD", "été-modifié.jpg"), "été.jpg.json"),
        ("été.jpg", unicodedata.normalize("NFD", "été.jpg.json")),
    ],
)
def test_scan_matches_takeout_sidecar_name_variants(root, photo, sidecar):
    write_exif_photo(root / photo)
    for unrelated_name in ("IMG.jpg(3).json", "IMG2.jpg.json", f"{LONG_NAME[:46]}(3).json"):
        write_takeout_sidecar(root / unrelated_name, "1999-01-01 00:00:00")
    write_takeout_sidecar(root / sidecar, "2018-03-04 05:06:07")
    assert scan_times(root) == {photo: ("2018-03-04 05:06:07", "takeout_utc")}


def test_numbered_copy_does_not_match_sidecar_of_original(root):
    write_exif_photo(root / "IMG(1).jpg")
    write_takeout_sidecar(root / "IMG.jpg.json", "2018-03-04 05:06:07")
    assert scan_times(root) == {"IMG(1).jpg": ("None", None)}


def test_scan_prefers_xmp_then_exif_then_takeout_coordinates(root):
    def scan_coordinates():
        row = scan_rows(root)["a.jpg"]
        return row["latitude"], row["longitude"]

    write_exif_photo(root / "a.jpg")
    from_camera = {"geoDataExif": {"latitude": 4.0, "longitude": 0.0}}
    write_takeout_sidecar(root / "a.jpg.json", "2018-03-04 05:06:07")
    assert scan_coordinates() == (None, None)
    write_takeout_sidecar(root / "a.jpg.json", "2018-03-04 05:06:07", **from_camera)
    assert scan_coordinates() == (4, 0)
    write_takeout_sidecar(root / "a.jpg.json", "2018-03-04 05:06:07", (3, -3), **from_camera)
    assert scan_coordinates() == (3, -3)
    write_exif_photo(root / "a.jpg", coordinates=(2, 2))
    assert scan_coordinates() == (2, 2)
    (root / "a.xmp").write_bytes(build_xmp_packet(GPSLatitude="1,0S", GPSLongitude="1,0E"))
    assert scan_coordinates() == (-1, 1)


@pytest.mark.parametrize(
    ("name", "tags", "coordinates", "utc", "local"),
    [
        ("a.jpg", {}, ROME, "2019-07-01 22:30:00", "2019-07-02 00:30:00"),
        ("a.jpg", {}, ROME, "2019-01-01 22:30:00", "2019-01-01 23:30:00"),
        ("a.jpg", {}, (37.8, -122.4), "2019-01-01 02:00:00", "2018-12-31 18:00:00"),
        (
            "a.jpg",
            {"OffsetTimeOriginal": "+05:45"},
            ROME,
            "2019-01-01 10:00",
            "2019-01-01 15:45:00",
        ),
        ("IMG_20190101_190002.jpg", {}, (0, 0), "2019-01-01 10:00:00", "2019-01-01 19:00:00"),
    ],
)
def test_scan_converts_takeout_times_to_local_time(root, name, tags, coordinates, utc, local):
    write_exif_photo(root / name, **tags)
    write_takeout_sidecar(root / f"{name}.json", utc, coordinates)
    assert scan_times(root) == {name: (local, "takeout")}


def test_scan_converts_mixed_utc_and_local_times(root):
    write_exif_photo(root / "camera.jpg", DateTimeOriginal="2024:08:10 12:00:00")
    offsets = {"OffsetTimeOriginal": "+02:00", "OffsetTime": "+01:00"}
    write_exif_photo(root / "phone.jpg", DateTimeOriginal="2024:08:10 12:10:00", **offsets)
    write_exif_photo(root / "PXL_20240810_102000123.jpg")
    write_exif_photo(root / "tokyo.jpg", DateTimeOriginal="2024:08:13 09:00:00", coordinates=TOKYO)
    write_exif_photo(root / "PXL_20240813_010000123.jpg")
    write_exif_photo(root / "home.jpg", DateTimeOriginal="2024:10:01 07:00:00")
    write_takeout_sidecar(root / "home.jpg.json", "2024-10-01 12:00:00")
    write_exif_photo(root / "PXL_20241001_130000123.jpg")
    write_exif_photo(root / "PXL_20241224_180000123.jpg")
    assert scan_times(root) == {
        "camera.jpg": ("2024-08-10 12:00:00", "exif_original"),
        "phone.jpg": ("2024-08-10 12:10:00", "exif_original"),
        "PXL_20240810_102000123.jpg": ("2024-08-10 12:20:00", "name"),
        "tokyo.jpg": ("2024-08-13 09:00:00", "exif_original"),
        "PXL_20240813_010000123.jpg": ("2024-08-13 10:00:00", "name"),
        "home.jpg": ("2024-10-01 07:00:00", "exif_original"),
        "PXL_20241001_130000123.jpg": ("2024-10-01 08:00:00", "name"),
        "PXL_20241224_180000123.jpg": ("2024-12-24 18:00:00", "name_utc"),
    }


def test_scan_reads_non_utf8_takeout_sidecar(root):
    write_exif_photo(root / "a.jpg")
    path = write_takeout_sidecar(root / "a.jpg.json", "2018-03-04 05:06:07")
    path.write_bytes(path.read_bytes().replace(b"another", b"caf\xe9"))
    assert scan_rows(root)["a.jpg"]["taken"].year == 2018


@pytest.mark.parametrize(
    ("name", "content", "warning"),
    [
        (
            "metadata.json",
            {"date": {"timestamp": "9"}, "geoData": {"latitude": 1, "longitude": 1}},
            "",
        ),
        *(
            ("metadata.json", {"photoTakenTime": {"timestamp": value}, "geoData": None}, "")
            for value in ("0", "soon", None, "1" * 30)
        ),
        ("metadata.json", [], ""),
        ("metadata.json", "{", "does not parse"),
        ("metadata.xmp", "<x:xmpmeta", "does not parse"),
        ("metadata.xmp", "<html/>", "is not XMP"),
    ],
)
def test_invalid_sidecar_leaves_photo_metadata_unchanged(root, caplog, name, content, warning):
    write_exif_photo(root / "metadata.jpg", DateTimeDigitized="2020:05:06 07:08:09")
    (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    (row,) = scan_rows(root).values()
    assert (row["time_source"], row["latitude"]) == ("exif_digitized", None)
    assert f"'{name}' {warning}" in caplog.text if warning else "Warning" not in caplog.text


def test_library_digest_changes_with_sidecar_times_and_coordinates(root):
    write_exif_photo(root / "a.jpg")
    digests = [compute_digest(root)]
    (root / "a.jpg.xmp").write_bytes(build_xmp_packet("<dc:rights>mine</dc:rights>"))
    (root / "orphan.xmp").write_bytes(build_xmp_packet(DateTimeOriginal="2001-01-01"))
    assert compute_digest(root) == digests[0]
    for change in (
        lambda: write_takeout_sidecar(root / "a.jpg.json", "2018-03-04 05:06:07"),
        lambda: write_takeout_sidecar(root / "a.jpg.json", "2018-03-04 05:06:07", ROME),
        lambda: (root / "orphan.xmp").rename(root / "a.xmp"),
        lambda: (root / "a.jpg.xmp").write_bytes(build_xmp_packet(DateTimeOriginal="2002-01-01")),
    ):
        change()
        digests.append(compute_digest(root))
    assert len(set(digests)) == 5


def test_rescan_opens_only_changed_or_failed_sidecars(root, monkeypatch):
    opened_names, failing_names, original_read = [], {"b.xmp"}, sidecar_files.read_sidecar

    def read_and_record(path):
        opened_names.append(path.name)
        if path.name in failing_names:
            raise OSError(errno.EIO, "Input/output error")
        return original_read(path)

    monkeypatch.setattr(sidecar_files, "read_sidecar", read_and_record)
    for stem in "abc":
        write_exif_photo(root / f"{stem}.jpg")
        (root / f"{stem}.xmp").write_bytes(build_xmp_packet(DateTimeOriginal="2001-01-01"))
    first = compute_digest(root)
    failing_names.clear()
    (root / "c.xmp").write_bytes(build_xmp_packet(DateTimeOriginal="2001-01-01") + b"\n")
    assert first != compute_digest(root) == compute_digest(root)
    assert scan_rows(root)["b.jpg"]["taken"].year == 2001
    assert opened_names == ["a.xmp", "b.xmp", "c.xmp", "b.xmp", "c.xmp"]


def build_rating_xmp(value):
    return build_xmp_packet(f'<Rating xmlns="http://ns.adobe.com/xap/1.0/">{value}</Rating>')


@pytest.mark.slow
def test_scan_reads_ratings_written_by_exiftool(root):
    tags_by_stem = {"a": ["-EXIF:Rating=3"], "b": ["-EXIF:Rating=3", "-XMP:Rating=-1"]}
    for stem, tags in tags_by_stem.items():
        run_exiftool(*tags, write_exif_photo(root / f"{stem}.jpg"))
    assert [row["rating"] for row in scan_rows(root).values()] == [3, -1]


@pytest.mark.parametrize(
    ("embedded_value", "sidecar_value", "takeout_flags", "expected"),
    [
        ("", "", {}, (None, False)),
        ("0", "NaN", {"trashed": True}, (None, True)),
        ("4.0", "99", {"trashed": False, "favorited": False}, (4, False)),
        ("4", "2", {"favorited": True}, (2, False)),
        ("4", "0", {}, (None, False)),
        ("4", "0", {"favorited": True}, (5, False)),
    ],
)
def test_scan_prefers_sidecar_rating_to_takeout_and_embedded(
    root, embedded_value, sidecar_value, takeout_flags, expected
):
    write_exif_photo(root / "a.jpg", xmp=build_rating_xmp(embedded_value))
    (root / "a.xmp").write_bytes(build_rating_xmp(sidecar_value))
    write_takeout_sidecar(root / "a.jpg.json", "2018-03-04 05:06:07", **takeout_flags)
    (row,) = scan_rows(root).values()
    assert (row["rating"], row["trashed"]) == expected
