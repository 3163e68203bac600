"""Read the metadata of one photo or video, without decoding its pixels."""

import io
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import exifread
from PIL import Image

from albumevents.errors import UnreadablePhotoError
from albumevents.library.catalog.capture_time import (
    SourcedTime,
    parse_zoned_time,
    read_exif_offset,
    read_exif_times,
    read_xmp_time,
    select_best_time,
)
from albumevents.library.catalog.metadata_fields import (
    TextMetadata,
    clean_text,
    read_exif_coordinates,
    read_rating,
    read_reject_flag,
    read_text_metadata,
    read_xmp_coordinates,
)
from albumevents.library.catalog.video_metadata import read_video_metadata
from albumevents.library.file_names import get_file_kind
from albumevents.library.formats import iptc
from albumevents.library.formats.images import count_pixels, read_header, translate_read_errors
from albumevents.library.formats.xmp import Xmp
from albumevents.library.labels import HiddenReason
from albumevents.library.time_and_coordinates import Coordinates

# exifread warns about every file that has no EXIF.
logging.getLogger("exifread").setLevel(logging.CRITICAL)
# The default buffer is 128 KiB since Python 3.14, and every seek to a header would refill it.
HEADER_BUFFER_BYTES = 8192


IPTC_TIME = re.compile(r"(\d{4})\D?(\d\d)\D?(\d\d) (?:(\d\d):?(\d\d):?(\d\d)(.*))?")


class FileMetadata(NamedTuple):
    """The metadata of one photo or video. The field names are the scan cache's column names."""

    taken: datetime | None = None
    time_source: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    keywords: Sequence[str] | None = None
    captions: Sequence[str] | None = None
    rating: int | None = None
    trashed: bool = False
    pixels: int | None = None
    duration: float | None = None
    hidden: str | None = None
    people: Sequence[str] | None = None
    stayed_home: bool = False
    camera: str | None = None
    """The camera's make and model."""
    is_decoded: bool = False
    """True if the scan has decoded the pixels, as it does for the primary file of a shot."""
    utc_offset: int | None = None
    """The UTC offset of the local time, in minutes."""
    problem: str | None = None
    """Why the file is not a usable photo."""

    @classmethod
    def from_fields(
        cls,
        time: SourcedTime | None,
        coordinates: Coordinates | None,
        text_metadata: TextMetadata,
        utc_offset: int | None,
    ) -> "FileMetadata":
        """Build the metadata from parsed values. `utc_offset` is used if `time` has no offset."""
        taken, source, offset = time or (None, None, None)
        utc_offset = utc_offset if offset is None else offset
        latitude, longitude = coordinates or (None, None)
        keywords, captions = text_metadata.keywords or None, text_metadata.captions or None
        metadata = cls(taken, source, latitude, longitude, keywords, captions)
        return metadata._replace(people=text_metadata.people or None, utc_offset=utc_offset)

    @property
    def time(self) -> SourcedTime | None:
        if not (self.taken and self.time_source):
            return None
        return SourcedTime(self.taken, self.time_source, self.utc_offset)

    @property
    def coordinates(self) -> Coordinates | None:
        if self.latitude is None or self.longitude is None:
            return None
        return self.latitude, self.longitude


def read_file_metadata(path: Path) -> FileMetadata:
    """Read the metadata of the photo or video at `path` without decoding its pixels.

    For a damaged file, only `problem` is set. Raises `UnreadablePhotoError` if the file cannot be
    opened or the failure is transient.
    """
    with translate_read_errors(), path.open("rb", buffering=HEADER_BUFFER_BYTES) as file:
        try:
            with translate_read_errors():
                if get_file_kind(path.name) == "video":
                    return _read_video_file_metadata(file)
                image = read_header(file)
        except UnreadablePhotoError as error:
            if error.transient:
                raise
            return FileMetadata(problem=str(error))
        tags, xmp = read_exif_tags(image, file), Xmp.from_packet(image.info.get("xmp"))
        texts = iptc.read_iptc_texts(image)
        time = _read_embedded_time(image, tags, xmp, texts)
        coordinates = read_exif_coordinates(tags) or (read_xmp_coordinates(xmp) if xmp else None)
        camera = " ".join(decode_exif_text(tags.get(f"Image {name}")) for name in ("Make", "Model"))
        metadata = FileMetadata.from_fields(
            time,
            coordinates,
            _read_photo_text_metadata(texts, tags, xmp, camera),
            read_exif_offset(tags),
        )
        # The header of a RAW file is at best that of a preview.
        pixels = None if get_file_kind(path.name) == "raw" else count_pixels(image, file)
        return _add_ratings(
            metadata._replace(pixels=pixels, camera=clean_text(camera) or None), xmp, tags
        )


def _read_video_file_metadata(file: BinaryIO) -> FileMetadata:
    video = read_video_metadata(file)
    metadata = FileMetadata.from_fields(
        video.time, video.coordinates, read_text_metadata(video.xmp), None
    )._replace(
        pixels=video.pixels, duration=video.duration, camera=clean_text(video.camera or "") or None
    )
    return _add_ratings(metadata, video.xmp, {})


def _add_ratings(metadata: FileMetadata, xmp: Xmp | None, tags: Mapping[str, Any]) -> FileMetadata:
    hidden = HiddenReason.REJECTED.value if read_reject_flag(xmp) else None
    return metadata._replace(rating=read_rating(xmp, tags), hidden=hidden)


def _read_photo_text_metadata(
    texts: Mapping[int, list[str]], tags: Mapping[str, Any], xmp: Xmp | None, camera: str
) -> TextMetadata:
    def read_exif_texts(*names: str) -> list[str]:
        return [decode_exif_text(tags.get(f"Image {name}", "")) for name in names]

    keywords = [*texts[iptc.KEYWORDS], *read_exif_texts("XPKeywords")[0].split(";")]
    captions = read_exif_texts("ImageDescription", "XPTitle", "XPSubject", "XPComment")
    captions += [text for dataset_number in iptc.CAPTIONS for text in texts[dataset_number]]
    return read_text_metadata(xmp, filter(None, map(str.strip, keywords)), captions, camera)


def decode_exif_text(value: object) -> str:
    """Return an exifread `value` as text. It may be a string, bytes, or a list of UTF-16 bytes."""
    if isinstance(value, list):
        with suppress(TypeError, ValueError):
            return bytes(value).decode("utf-16-le", "ignore").partition("\0")[0]
    if isinstance(value, bytes):
        return iptc.decode_text(value)
    return value if isinstance(value, str) else ""


def read_exif_tags(image: Image.Image, file: BinaryIO, *, details: bool = False) -> dict[str, Any]:
    """Return the EXIF values by exifread's names. `details` adds maker notes and `UserComment`."""
    # exifread misses the EXIF of many WebP and HEIC files, so it gets the block that Pillow found.
    block = image.info.get("exif")
    try:
        if "Raw profile type exif" in image.info:  # ImageMagick's PNGs hold it as hexadecimal text.
            block = image.getexif().tobytes()
        source = io.BytesIO(block.removeprefix(b"Exif\0\0")) if block else file
        tags = exifread.process_file(source, details=details, extract_thumbnail=False)
    except Exception:  # Damaged metadata must not make the photo unreadable.
        return {}
    return {name: tag.values for name, tag in tags.items()}


def _read_embedded_time(
    image: Image.Image,
    tags: Mapping[str, Any],
    xmp: Xmp | None,
    iptc_texts: Mapping[int, list[str]],
) -> SourcedTime | None:
    xmp_time = read_xmp_time(xmp, "xmp") if xmp else None
    return select_best_time(
        [*read_exif_times(tags), xmp_time, _parse_iptc_time(iptc_texts), _read_png_time(image)]
    )


def _parse_iptc_time(texts: Mapping[int, list[str]]) -> SourcedTime | None:
    parts = (
        "".join(texts[dataset_number][:1])
        for dataset_number in (iptc.DATE_CREATED, iptc.TIME_CREATED)
    )
    if not (match := IPTC_TIME.match(" ".join(parts))):
        return None
    day, clock = "-".join(match.groups()[:3]), "{}:{}:{}{}".format(*match.groups()[3:])
    return parse_zoned_time("iptc", f"{day} {clock}" if match[4] else day)


def _read_png_time(image: Image.Image) -> SourcedTime | None:
    """Parse PNG's `Creation Time`, in the standard's RFC 1123 format or in that of EXIF or XMP."""
    if not isinstance(text := image.info.get("Creation Time"), str):
        return None
    with suppress(ValueError, OverflowError):
        text = parsedate_to_datetime(text).isoformat()
    return parse_zoned_time("png", text)
