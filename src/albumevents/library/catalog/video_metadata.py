"""Read a video's time, coordinates, camera, size and duration from its container."""

import re
from collections.abc import Iterator, Mapping
from typing import BinaryIO, NamedTuple

from albumevents.library.catalog.capture_time import (
    UTC,
    SourcedTime,
    parse_offset,
    parse_sourced_time,
    read_xmp_time,
    select_best_time,
)
from albumevents.library.catalog.metadata_fields import read_xmp_coordinates
from albumevents.library.formats.video import open_video
from albumevents.library.formats.xmp import Xmp
from albumevents.library.time_and_coordinates import Coordinates, make_coordinates

APPLE = "com.apple.quicktime."
ISO_6709 = re.compile(r"([+-]\d{1,2}(?:\.\d*)?)([+-]\d{1,3}(?:\.\d*)?)(?!\d)", re.ASCII)
# A clock that was never set counts from 1904 or 1970.
FIRST_YEAR = 1971
# GoPros have a time zone, and write true UTC, from the HERO12, whose firmware is H23.
GOPRO_UTC_FIRMWARE = re.compile(r"H(?:2[3-9]|[3-9]\d)\.")
# AVCHD camcorders put the date in the H.264 stream. After a UUID, `MDPM` and an entry count, entry
# 0x18 has the zone, year and month, and entry 0x19 the day and time, as binary-coded decimals.
AVCHD_TIME = re.compile(rb"\x9a\x66MDPM.(?:.{5}){0,8}?\x18.(.{3})\x19(.{4})", re.DOTALL)
AVCHD_HEADER_BYTES = 4096


class VideoMetadata(NamedTuple):
    """The metadata in a video's container. `duration` is in seconds."""

    time: SourcedTime | None
    coordinates: Coordinates | None
    xmp: Xmp | None
    camera: str | None
    pixels: int
    duration: float


def read_video_metadata(file: BinaryIO) -> VideoMetadata:
    """Read the header of the video `file`. Raises `UnreadablePhotoError` if it is not a video."""
    with open_video(file) as (container, stream):
        tags = {name.lower(): value for name, value in container.metadata.items()}
        is_gopro = any(
            "GoPro" in track.metadata.get("handler_name", "") for track in container.streams
        )
        times = list(_parse_tag_times(tags, is_gopro=is_gopro))
        if container.format.name == "mpegts" and (packet := next(container.demux(stream), None)):
            times.append(_parse_avchd_time(bytes(packet)[:AVCHD_HEADER_BYTES]))
        pixels = stream.codec_context.width * stream.codec_context.height
        duration = round(max(container.duration or 0, 0) / 1e6, 3)
    xmp = Xmp.from_packet(tags["xmp"].encode(errors="replace")) if "xmp" in tags else None
    # `xmp:CreateDate` often repeats the container's UTC time without its zone.
    if xmp and (time := read_xmp_time(xmp, "xmp")) and time.origin == "xmp":
        times.append(time)
    match = ISO_6709.match(tags.get(f"{APPLE}location.iso6709") or tags.get("location", ""))
    coordinates = make_coordinates(float(match[1]), float(match[2])) if match else None
    return VideoMetadata(
        select_best_time(times),
        coordinates or (read_xmp_coordinates(xmp) if xmp else None),
        xmp,
        "GoPro" if is_gopro else _get_camera(tags),
        pixels,
        duration,
    )


def _parse_tag_times(tags: Mapping[str, str], *, is_gopro: bool) -> Iterator[SourcedTime | None]:
    """Yield the times in `tags`. Apple's survives an export; `creation_time` is the file's."""
    for name, source in ((f"{APPLE}creationdate", "video"), ("creation_time", "video_created")):
        text = tags.get(name, "").strip()
        if not ((time := parse_sourced_time(source, text)) and time.is_local):
            continue
        if time.taken.year < FIRST_YEAR:
            continue
        if not text.endswith("Z"):  # Apple's tag, or the local clock in an AVI file.
            yield SourcedTime(time.taken, "video", parse_offset(text))
        elif is_gopro and not GOPRO_UTC_FIRMWARE.match(tags.get("firmware", "")):
            yield time
        else:
            offset = parse_offset(tags.get("com.samsung.android.utc_offset", ""))
            yield SourcedTime(time.taken, source + UTC, offset)


def _parse_avchd_time(packet: bytes) -> SourcedTime | None:
    # H.264 inserts the byte 3 after two zero bytes.
    if not (match := AVCHD_TIME.search(packet.replace(b"\0\0\3", b"\0\0"))):
        return None
    century, year, month, day, *clock = (match[1] + match[2]).hex(" ").split()
    return parse_sourced_time("video", f"{century}{year}-{month}-{day} {':'.join(clock)}")


def _get_camera(tags: Mapping[str, str]) -> str | None:
    if any(name.startswith(("com.android.", "com.samsung.android.")) for name in tags):
        return f"Android {tags.get('com.android.model', '')}".strip()
    parts = (tags.get(APPLE + name) or tags.get(name, "") for name in ("make", "model"))
    return " ".join(parts).strip() or None
