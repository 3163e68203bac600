"""The time of a video: THM files, cameras that write local time, and tags other than Apple's."""

from datetime import datetime

import av
import pytest
from clips import write_clip
from metadata_support import build_exif, write_exif_photo
from support import create_image, run_exiftool

from albumevents.library.catalog.describe import read_file_metadata
from albumevents.library.catalog.scan import scan_directory


def scan_rows(root):
    catalog = scan_directory(root, cache=root / ".cache").catalog
    return {row["path"]: row for row in catalog.to_pylist()}


def write_photos(directory, times, first_number=100):
    """Write photos taken at UTC+7 on 9 February 2025."""
    for index, time in enumerate(times, first_number):
        tags = {"DateTimeOriginal": f"2025:02:09 {time}:00", "OffsetTimeOriginal": "+07:00"}
        write_exif_photo(directory / f"DSC_{index:04}.jpg", **tags)


def write_video(path, time, handler=None, firmware=None, **tags):
    write_clip(path, tags={"creation_time": f"2025-02-09T{time}:00Z", **tags})
    if handler:  # As long as FFmpeg's name, so that no offset in the file changes.
        path.write_bytes(path.read_bytes().replace(b"VideoHandler", handler.ljust(12).encode()))
    if firmware:
        run_exiftool(f"-UserData:FirmwareVersion={firmware}", path)
        path.write_bytes(path.read_bytes().replace(b"CNFV", b"FIRM"))  # GoPro's name for the box.


@pytest.mark.parametrize(
    ("video_name", "thumbnail_name"),
    [("MOV00413.MPG", "MOV00413.THM"), ("MVI_0413.AVI", "mvi_0413.thm")],
)
def test_scan_dates_video_by_its_thm_file(tmp_path, video_name, thumbnail_name):
    write_clip(tmp_path / video_name, codec="mpeg2video")
    exif = build_exif((48, 11), DateTimeOriginal="2007:08:11 15:10:00")
    create_image(0).save(tmp_path / thumbnail_name, "JPEG", exif=exif)
    (row,) = scan_rows(tmp_path).values()
    assert (row["taken"], row["time_source"]) == (datetime(2007, 8, 11, 15, 10), "thm")
    assert (row["latitude"], row["longitude"]) == (48, 11)


@pytest.mark.parametrize("is_jpeg", [True, False])
def test_scan_ignores_thm_file_without_exif(tmp_path, is_jpeg):
    write_video(tmp_path / "GX010051.MP4", "10:20")
    create_image(0).save(thumbnail := tmp_path / "GX010051.THM", "JPEG")
    thumbnail.write_bytes(thumbnail.read_bytes() if is_jpeg else b"")
    assert scan_rows(tmp_path)["GX010051.MP4"]["taken"] == datetime(2025, 2, 9, 10, 20)


@pytest.mark.parametrize(
    ("photo_times", "written_time", "options", "expected_time"),
    [
        (["09:00"], "17:20", {"handler": "GoPro AVC"}, "17:20"),
        (["10:20", "17:20"], "10:20", {"handler": "GoPro H.265"}, "10:20"),
        (["09:00"], "10:20", {"handler": "GoPro AVC", "firmware": "H23.01.02.20.00"}, "17:20"),
        (["17:15"], "10:20", {"handler": "GoPro AVC"}, "17:20"),
        (["17:15"], "17:20", {}, "17:20"),
        (["17:15"], "10:20", {}, "17:20"),
        (["10:20", "17:15"], "10:20", {}, "17:20"),
        (["08:00"], "10:20", {}, "17:20"),
        (["10:20"], "10:20", {"com.android.version": "14"}, "17:20"),
        (["10:20"], "10:20", {"com.samsung.android.utc_offset": "+0530"}, "15:50"),
    ],
    ids=[
        "GoPro alone",
        "GoPro, photos at both readings",
        "HERO12",
        "GoPro set to UTC",
        "unknown camera, local",
        "unknown camera, UTC",
        "unknown camera, photos at both readings",
        "unknown camera, photos at neither reading",
        "Android",
        "Samsung",
    ],
)
def test_scan_resolves_container_time(tmp_path, photo_times, written_time, options, expected_time):
    write_photos(tmp_path / "photos", photo_times)
    write_video(tmp_path / "video/a.mp4", written_time, **options)
    assert f"{scan_rows(tmp_path)['video/a.mp4']['taken']:%d %H:%M}" == f"09 {expected_time}"


def test_scan_resolves_container_time_by_file_number_and_for_all_videos_of_a_camera(tmp_path):
    write_photos(tmp_path, ["10:15"], first_number=100)
    write_photos(tmp_path, ["17:20"], first_number=150)
    write_video(tmp_path / "DSC_0101.MOV", "10:20")
    write_video(tmp_path / "DSC_0120.MOV", "13:00")
    rows = scan_rows(tmp_path)
    assert [rows[name]["taken"].hour for name in ("DSC_0101.MOV", "DSC_0120.MOV")] == [10, 13]


def test_read_file_metadata_reads_xmp_inside_video(tmp_path):
    write_video(path := tmp_path / "a.mp4", "10:20")
    tags = ["-XMP:DateTimeOriginal=1998:07:04 12:00:00", "-XMP:PersonInImage=Noel", "-XMP:Rating=4"]
    run_exiftool(*tags, path)
    description = read_file_metadata(path)
    assert description.taken == datetime(1998, 7, 4, 12)
    assert (description.people, description.rating) == (("Noel",), 4)


def test_read_file_metadata_reads_avchd_time_as_exiftool_does(tmp_path):
    payload = bytes.fromhex("17ee8c60f84d11d98cd60800200c9a66") + b"MDPM"
    payload += bytes.fromhex("02 18 02 2012 07 19 29 151058")
    user_data = b"\0\0\0\1\6\5" + bytes([len(payload)]) + payload + b"\x80"
    with (
        av.open(write_clip(tmp_path / "plain.mts", codec="libx264")) as source,
        av.open(path := tmp_path / "00001.MTS", "w", "mpegts") as output,
    ):
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            tagged_packet = av.Packet(user_data + bytes(packet))
            tagged_packet.pts, tagged_packet.dts, tagged_packet.time_base = (
                packet.pts,
                packet.dts,
                packet.time_base,
            )
            tagged_packet.stream = stream
            output.mux(tagged_packet)
    assert (read_file_metadata(path).taken, read_file_metadata(path).time_source) == (
        datetime(2012, 7, 29, 15, 10, 58),
        "video",
    )
    run_exiftool(
        "-if", "$DateTimeOriginal =~ /^2012:07:29 15:10:58/", path
    )  # exiftool fails if the condition is false.
