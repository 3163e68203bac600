"""Reading the metadata and poster frames of videos."""

import hashlib
import io
import select
import socket
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from clips import write_audio_only_file, write_clip
from PIL import Image
from support import create_image, run_exiftool
from test_scan import CountingFile

from albumevents.errors import UnreadablePhotoError
from albumevents.library.catalog.describe import read_file_metadata
from albumevents.library.catalog.scan import scan_directory
from albumevents.library.formats import images
from albumevents.storage.files import compute_file_hash

BLACK = Image.new("RGB", (96, 64))


def read_poster(path):
    return Image.open(io.BytesIO(images.read_verified(path, compute_file_hash(path))))


def compute_mean_difference(first, second):
    return np.abs(np.asarray(first, int) - second).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tag", "capture_time", "source"),
    [
        ("-Keys:CreationDate=2021:07:04 20:30:05+02:00", datetime(2021, 7, 4, 20, 30, 5), "video"),
        ("-CreateDate=2021:07:04 18:30:05", datetime(2021, 7, 4, 18, 30, 5), "video_created_utc"),
        ("-CreateDate=1970:01:01 00:00:09", None, None),
    ],
)
def test_read_file_metadata_reads_video_time_written_by_exiftool(
    tmp_path, tag, capture_time, source
):
    run_exiftool(tag, path := write_clip(tmp_path / "a.mov"))
    metadata = read_file_metadata(path)
    assert (metadata.taken, metadata.time_source) == (capture_time, source)
    assert (metadata.duration, metadata.pixels) == (2, 96 * 64)


@pytest.mark.parametrize("group", ["Keys", "UserData"])
def test_scan_converts_utc_video_time_by_coordinates(tmp_path, group):
    coordinates_tag = f"-{group}:GPSCoordinates=-33.86, 151.21, 4"
    run_exiftool(
        coordinates_tag, "-CreateDate=2021:07:04 08:30:05", write_clip(tmp_path / "photos/a.mp4")
    )
    (row,) = scan_directory(tmp_path / "photos", cache=tmp_path / "cache").catalog.to_pylist()
    assert (row["latitude"], row["longitude"]) == (-33.86, 151.21)
    assert row["taken"] == datetime(2021, 7, 4, 18, 30, 5)


def test_read_file_metadata_tolerates_non_utf8_video_tag(tmp_path):
    path = write_clip(tmp_path / "a.mp4")
    data = path.read_bytes()
    assert b"Lavf" in data
    path.write_bytes(data.replace(b"Lavf", "Café".encode("latin-1")))
    assert read_file_metadata(path).duration == 2


@pytest.mark.parametrize("name", ["a.mp4", "a.MOV", "a.mkv", "a.avi", "a.mts", "a.mpg"])
def test_poster_is_taken_from_middle_of_video(tmp_path, name):
    codec = "mpeg2video" if name in ("a.mts", "a.mpg") else "mpeg4"
    path = write_clip(
        tmp_path / name, [create_image(seed) for seed in range(3)], seconds=9, codec=codec
    )
    assert compute_mean_difference(read_poster(path), create_image(1)) < 12


def test_poster_is_upright_and_not_blank(tmp_path):
    path = write_clip(tmp_path / "a.mp4", [BLACK, create_image(1)], rotation=-90, keys=100)
    assert (
        compute_mean_difference(
            read_poster(path), create_image(1).transpose(Image.Transpose.ROTATE_270)
        )
        < 12
    )


def pad_video(path, byte_count):
    path.write_bytes(path.read_bytes() + (byte_count + 8).to_bytes(4) + b"free" + bytes(byte_count))
    return path


@pytest.mark.parametrize("padding", [0, 2**25])
def test_read_verified_rejects_replaced_video_of_any_size(tmp_path, padding):
    scanned_hash = compute_file_hash(path := pad_video(write_clip(tmp_path / "a.mp4"), padding))
    pad_video(write_clip(path, [create_image(1)]), padding)
    with pytest.raises(UnreadablePhotoError, match="changed") as error_info:
        images.read_verified(path, scanned_hash)
    assert error_info.value.transient


@pytest.mark.parametrize("is_valid_video", [True, False])
def test_read_verified_rejects_video_overwritten_after_hashing(
    tmp_path, monkeypatch, is_valid_video
):
    path, content_hash = write_clip(tmp_path / "a.mp4"), images.compute_content_hash
    replacement = (
        write_clip(tmp_path / "b.mp4", [create_image(1)]).read_bytes() if is_valid_video else b"x"
    )

    def hash_then_overwrite(file):
        digest = content_hash(file)
        time.sleep(0.02)  # Longer than the resolution of file timestamps.
        path.write_bytes(replacement)
        return digest

    monkeypatch.setattr(images, "compute_content_hash", hash_then_overwrite)
    with pytest.raises(UnreadablePhotoError, match="changed"):
        images.read_verified(path, compute_file_hash(path))


def test_scan_reads_long_video_once_and_rescan_does_not_read_it(tmp_path, monkeypatch):
    path = pad_video(write_clip(tmp_path / "photos/long.mp4"), padding := 2**25)
    expected, original_open = hashlib.sha256(path.read_bytes()).hexdigest(), Path.open

    def open_with_counter(file, *arguments, **options):
        if file == path:
            return io.BufferedReader(CountingFile(file))
        return original_open(file, *arguments, **options)

    def measure_read_count():
        CountingFile.bytes_read = 0
        (row,) = scan_directory(path.parent, cache=tmp_path / "cache").catalog.to_pylist()
        assert row["photo_hash"] == expected
        return CountingFile.bytes_read / padding

    monkeypatch.setattr(Path, "open", open_with_counter)
    assert 1 < measure_read_count() < 1.02
    assert measure_read_count() == 0


def test_scan_skips_damaged_and_audio_only_files_permanently(tmp_path):
    data = write_clip(tmp_path / "photos/good.mp4").read_bytes()
    write_audio_only_file(tmp_path / "photos/voice.mp4")
    for name, content in {"cut.mp4": data[:900], "empty.mov": b"", "text.avi": b"x" * 99}.items():
        (tmp_path / "photos" / name).write_bytes(content)
    result = scan_directory(tmp_path / "photos", cache=tmp_path / "cache")
    assert (result.catalog["path"].to_pylist(), result.has_transient_errors) == (
        ["good.mp4"],
        False,
    )
    assert dict(zip(*result.skipped.to_pydict().values(), strict=True)) == {
        "cut.mp4": "not a video, or a damaged one",
        "empty.mov": "empty file",
        "text.avi": "not a video, or a damaged one",
        "voice.mp4": "has no video stream, only audio",
    }


@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{address}/a.ts\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile other.mp4\n",
    ],
)
def test_playlist_with_video_suffix_opens_no_other_resource(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(write_clip(tmp_path / "other.mp4").parent)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        (path := tmp_path / "a.mp4").write_text(playlist.format(address=address))
        assert read_file_metadata(path).problem == "not a video, or a damaged one"
        assert not select.select([server], [], [], 0)[0]
