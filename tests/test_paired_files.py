"""Pairing the files of one shot by their names and times."""

import pytest
from clips import write_clip
from metadata_support import build_exif
from support import create_image, save_image
from test_raw import FILES

from albumevents.library.catalog import file_reader, scan

CAPTURE_TIME, OTHER_DAY = "2021:07:04 18:30:05", "2015:01:02 03:04:05"


@pytest.fixture
def library(tmp_path):
    def add_photo(name, capture_time=CAPTURE_TIME, size=(96, 64), **tags):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        if name.lower().endswith(("nef", "dng")):
            path.write_bytes(FILES["nef"]() + name.encode())  # Taken at CAPTURE_TIME.
            return path
        exif = build_exif(**tags, **({"DateTimeOriginal": capture_time} if capture_time else {}))
        return save_image(create_image(len(name), size), path, exif=exif.tobytes())

    def run_scan():
        result = scan.scan_directory(tmp_path / "photos", cache=tmp_path / "cache")
        rows = {row["path"]: row for row in result.catalog.to_pylist()}
        return rows, dict(zip(*result.skipped.to_pydict().values(), strict=True))

    return add_photo, run_scan


@pytest.mark.parametrize(
    ("photo", "raw"),
    [
        ("a/img_1.heic", "a/IMG_1.DNG"),
        ("PXL_1.RAW-01.MP.COVER.jpg", "PXL_1.RAW-02.ORIGINAL.dng"),
        ("PXL_1.MP.jpg", "PXL_1.dng"),
        ("trip/1.jpg", "trip/RAW/1.nef"),
        ("JPEG/1.jpg", "raw/1.nef"),
        ("1.dng", "1.nef"),
    ],
)
def test_scan_skips_paired_raw_without_hashing_it(library, monkeypatch, photo, raw):
    (add_photo, run_scan), hashed_paths, file_hash = library, [], file_reader.compute_file_hash
    monkeypatch.setattr(
        file_reader, "compute_file_hash", lambda path: hashed_paths.append(path) or file_hash(path)
    )
    expected_paths = [add_photo(photo), add_photo("draw/1.nef")]
    add_photo(raw)
    for _ in range(2):
        rows, skipped = run_scan()
        assert (rows.keys(), skipped) == ({photo, "draw/1.nef"}, {raw: f"RAW twin of {photo}"})
    assert sorted(hashed_paths) == sorted(expected_paths)


@pytest.mark.parametrize("fault", ["other day", "undated", "empty", "cut", "zeros"])
def test_scan_keeps_raw_if_jpeg_is_damaged_or_unrelated(library, fault):
    add_photo, run_scan = library
    add_photo("1.dng")
    data = (jpeg := add_photo("1.jpg", size=(600, 400))).read_bytes()
    assert run_scan()[0].keys() == {"1.jpg"}
    if fault in ("other day", "undated"):
        add_photo("1.jpg", OTHER_DAY if fault == "other day" else None)
    else:
        jpeg.write_bytes(
            {"empty": b"", "cut": data[:5000], "zeros": data[:5000] + bytes(5000)}[fault]
        )
    raw = run_scan()[0]["1.dng"]
    assert (raw["copy_of"], len(raw["photo_hash"]), raw["taken"].year) == (None, 64, 2021)


@pytest.mark.parametrize("paired_name", ["1.dng", "1.png"])
def test_scan_keeps_paired_file_if_jpeg_fails_to_decode(library, monkeypatch, paired_name):
    add_photo, run_scan = library
    add_photo(paired_name)
    data = bytearray((jpeg := add_photo("1.jpg", size=(600, 400))).read_bytes())
    assert run_scan()[0]["1.jpg"]["copy_of"] is None
    # An invalid Huffman table leaves the header and the end marker intact.
    table_index = data.index(b"\xff\xc4")
    data[table_index + 5 : table_index + 21] = b"\xfe" * 16
    jpeg.write_bytes(data)
    for _ in range(2):
        rows, skipped = run_scan()
        assert (rows.keys(), skipped.keys()) == ({paired_name}, {"1.jpg"})
        assert (rows[paired_name]["copy_of"], len(rows[paired_name]["photo_hash"])) == (None, 64)
        assert skipped["1.jpg"].startswith("cannot be decoded")
        monkeypatch.setattr(file_reader, "decode_image", None)  # The outcome is cached.


def test_scan_accepts_motion_photo_with_trailing_data(library):
    add_photo, run_scan = library
    path = add_photo("PXL_1.MP.jpg")
    path.write_bytes(path.read_bytes() + b"ftyp" * 5000)
    assert run_scan()[0]["PXL_1.MP.jpg"]["pixels"] == 96 * 64


@pytest.mark.parametrize(
    ("other_name", "capture_time", "size", "expected_primary"),
    [
        ("IMG_0001.HEIC", CAPTURE_TIME, (96, 64), "IMG_0001.JPG"),
        ("IMG_0001.HEIC", CAPTURE_TIME, (192, 128), "IMG_0001.HEIC"),
        ("IMG_0001.HEIC", OTHER_DAY, (96, 64), None),
        ("IMG_0001.png", None, (96, 64), None),
        ("IMG_0001-edited.jpg", None, (80, 60), "IMG_0001-edited.jpg"),
        ("IMG_0001-modifie\u0301.jpg", None, (30, 20), "IMG_0001.JPG"),
        ("IMG_E0001.jpg", CAPTURE_TIME, (96, 64), "IMG_E0001.jpg"),
        ("IMG_0001~2.jpg", OTHER_DAY, (96, 64), None),
        ("IMG_0001_1.jpg", CAPTURE_TIME, (96, 64), None),
    ],
)
def test_scan_selects_primary_among_formats_and_edits(
    library, other_name, capture_time, size, expected_primary
):
    add_photo, run_scan = library
    add_photo("IMG_0001.JPG", coordinates=(48, 11))
    add_photo(other_name, capture_time, size, DateTime="2023:01:01 10:00:00")
    rows, _ = run_scan()
    assert [row["copy_of"] for row in rows.values()] == [
        None if path == expected_primary else expected_primary for path in rows
    ]
    if expected_primary:
        assert {(row["taken"].year, row["latitude"]) for row in rows.values()} == {(2021, 48)}


@pytest.mark.parametrize(
    ("photo", "video", "utc", "seconds", "is_live"),
    [
        ("IMG_1.HEIC", "IMG_1.MOV", "2021-07-04T16:30:04Z", 3, True),
        ("IMG_1.JPG", "IMG_1_HEVC.MOV", None, 3, True),
        ("PXL_1.MP.jpg", "PXL_1.MP", None, 2, True),
        ("IMG_1.JPG", "IMG_1.MOV", "2022-07-04T16:30:04Z", 3, False),
        ("IMG_1.JPG", "IMG_1.MOV", "2021-07-04T16:30:04Z", 20, False),
    ],
)
def test_scan_pairs_live_photo_only_with_short_simultaneous_video(
    library, photo, video, utc, seconds, is_live
):
    add_photo, run_scan = library
    write_clip(
        add_photo(photo).with_name(video), seconds=seconds, tags=utc and {"creation_time": utc}
    )
    rows, skipped = run_scan()
    assert (rows.keys(), skipped.keys()) == (
        ({photo}, {video}) if is_live else ({photo, video}, set())
    )
    assert not any(row["copy_of"] for row in rows.values())
