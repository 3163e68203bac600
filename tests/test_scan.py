"""Scanning a directory, and the scan cache."""

import errno
import hashlib
import io
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from metadata_support import build_xmp_packet
from PIL import Image
from support import create_image, make_library, run_exiftool, save_image
from test_raw import FILES

from albumevents.library.catalog import file_reader, scan, scan_cache


@pytest.fixture
def rescan(tmp_path, monkeypatch):
    """Return a function that scans the library, and returns the result and the opened names."""
    library, opened_names, read_metadata = (
        make_library(tmp_path / "photos"),
        [],
        file_reader.read_file_metadata,
    )
    monkeypatch.setattr(
        file_reader,
        "read_file_metadata",
        lambda path: opened_names.append(path.name) or read_metadata(path),
    )

    def run_scan():
        opened_names.clear()
        return scan.scan_directory(library, cache=tmp_path / "cache", threads=2), sorted(
            opened_names
        )

    return run_scan


def test_scan_makes_album_per_directory_and_reports_invalid_files(tmp_path, rescan):
    save_image(create_image(9), tmp_path / "photos/top.png")
    (tmp_path / "photos/empty.jpg").touch()
    (tmp_path / "photos/text.jpg").write_text("<html>not found</html>")
    result, _ = rescan()
    assert result.catalog["album"].to_pylist() == ["one"] * 3 + ["."] + ["two/inner"] * 3
    assert result.skipped.to_pylist() == [
        {"path": "empty.jpg", "reason": "empty file"},
        {"path": "text.jpg", "reason": "not an image, or damaged at its start"},
    ]
    for row in result.catalog.to_pylist():
        content = (tmp_path / "photos" / row["path"]).read_bytes()
        assert row["photo_hash"] == hashlib.sha256(content).hexdigest()
    assert rescan() == (result, [])


@pytest.mark.slow
def test_scan_in_worker_processes_equals_scan_in_threads(tmp_path, rescan, monkeypatch):
    (tmp_path / "photos/empty.jpg").touch()
    expected, _ = rescan()
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr("albumevents.workers.MIN_FILES_FOR_WORKERS", 1)
    assert rescan() == (expected, [])


def test_rescan_opens_only_changed_files(tmp_path, rescan):
    assert len(rescan()[1]) == 6
    save_image(create_image(50), tmp_path / "photos/one/new.jpg")
    save_image(create_image(51), tmp_path / "photos/one/1.jpg")
    assert rescan()[1] == ["1.jpg", "new.jpg"]
    (tmp_path / "photos/two").rename(tmp_path / "photos/renamed")
    result, opened_names = rescan()
    assert opened_names == []
    assert set(result.catalog["album"].to_pylist()) == {"one", "renamed/inner"}
    assert len(list((tmp_path / "cache").glob("[hm]*/*.parquet"))) == 2  # Hashes and metadata.


def test_rescan_detects_edit_that_preserves_size_and_mtime(tmp_path, rescan):
    rescan()
    path = tmp_path / "photos/one/2.jpg"
    original_stat = path.stat()
    time.sleep(0.02)
    path.write_bytes(path.read_bytes()[:-3] + b"\0\xff\xd9")
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert rescan()[1] == ["2.jpg"]


def test_scan_reports_read_error_and_does_not_cache_it(rescan, monkeypatch):
    original_open = Path.open

    def open_or_fail(path, *arguments, **options):
        if path.match("one/0.jpg"):
            raise OSError(errno.EIO, "Input/output error")
        return original_open(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_or_fail)
        result, _ = rescan()
    assert result.skipped["reason"].to_pylist() == ["cannot be read: Input/output error"]
    assert result.has_transient_errors
    result, opened_names = rescan()
    assert (len(result.catalog), opened_names, result.has_transient_errors) == (6, ["0.jpg"], False)


class CountingFile(io.FileIO):
    bytes_read = 0

    def readinto(self, buffer):
        CountingFile.bytes_read += (count := super().readinto(buffer))
        return count

    def readall(self):
        CountingFile.bytes_read += len(data := super().readall())
        return data


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "heic", "avif", "nef"])
def test_new_metadata_version_rereads_only_headers(tmp_path, monkeypatch, suffix):
    photo = tmp_path / f"photos/a.{suffix}"
    if suffix == "nef":
        photo.parent.mkdir()
        photo.write_bytes(FILES[suffix]() + bytes(2**22))
    else:
        is_heif = suffix in ("heic", "avif")  # These are slow to encode, and so are padded.
        size = (64, 64, 3) if is_heif else (700, 700, 3)
        noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, size, np.uint8))
        save_image(
            noise, photo, **{"jpg": {"quality": 100}, "webp": {"lossless": True}}.get(suffix, {})
        )
        run_exiftool("-DateTimeOriginal=2021:07:04 18:30:05", "-XMP:Subject=own", photo)
        if is_heif:
            photo.write_bytes(photo.read_bytes() + (2**21).to_bytes(4) + b"free" + bytes(2**21 - 8))
    original_open = Path.open

    def open_with_counter(path, mode="r", buffering=-1, *arguments, **options):
        if path != photo:
            return original_open(path, mode, buffering, *arguments, **options)
        buffer_size = buffering if buffering > 0 else io.DEFAULT_BUFFER_SIZE
        return io.BufferedReader(CountingFile(path), buffer_size)

    def measure_read_fraction():
        CountingFile.bytes_read = 0
        (row,) = scan.scan_directory(photo.parent, cache=tmp_path / "cache").catalog.to_pylist()
        assert (row["photo_hash"], row["taken"].year, row["keywords"]) == (expected, 2021, ["own"])
        return CountingFile.bytes_read / photo.stat().st_size

    expected = hashlib.sha256(photo.read_bytes()).hexdigest()
    monkeypatch.setattr(Path, "open", open_with_counter)
    assert measure_read_fraction() >= 1
    assert measure_read_fraction() == 0
    monkeypatch.setattr(scan_cache, "METADATA_VERSION", scan_cache.METADATA_VERSION + 1)
    assert 0 < measure_read_fraction() < 0.2
    assert measure_read_fraction() == 0
    assert len(list((tmp_path / "cache").glob("metadata*"))) == 1


@pytest.mark.parametrize("suffix", ["webp", "heic", "avif"])
def test_metadata_in_the_middle_of_a_file_is_read(tmp_path, suffix):
    packet = build_xmp_packet(" " * 200_000 + "<dc:subject>own</dc:subject>" + " " * 200_000)
    photo = save_image(create_image(0), tmp_path / f"a.{suffix}", xmp=packet)
    assert file_reader.read_file_metadata(photo).keywords == ("own",)


def test_temporarily_unreadable_photo_keeps_cached_hash(rescan, monkeypatch):
    expected, _ = rescan()

    def raise_io_error(path):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(scan_cache, "METADATA_VERSION", scan_cache.METADATA_VERSION + 1)
    monkeypatch.setattr(file_reader, "compute_file_hash", raise_io_error)
    with monkeypatch.context() as patch:
        patch.setattr(file_reader, "read_file_metadata", raise_io_error)
        assert len(rescan()[0].skipped) == 6
    assert rescan()[0] == expected
