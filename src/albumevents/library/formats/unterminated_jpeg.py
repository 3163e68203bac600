"""Decode JPEGs that have all their pixels but no end marker, such as some phones' panoramas."""

import io
import re
from typing import BinaryIO

from PIL import Image, JpegImagePlugin

START_OF_IMAGE, START_OF_SCAN, END_OF_IMAGE = b"\xff\xd8\xff", b"\xff\xda", b"\xff\xd9"
END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
# Bytes that alter the output of a decoder that reads past the data, even after any restart marker.
NOISE = b"".join(bytes([*range(130, 250, 3), 0xFF, 0xD0 + restart % 8]) for restart in range(9))
TAIL_BYTES, BLOCK_BYTES = 2**10, 2**20


def has_end_marker(file: BinaryIO) -> bool:
    """Return True if the JPEG `file` has an end marker after its pixels, which a truncated one
    lacks.
    """
    file.seek(max(0, file.seek(0, io.SEEK_END) - TAIL_BYTES))
    if END_OF_IMAGE in file.read():
        return True
    # A motion photo's video comes after the marker. The thumbnail in the header has one too.
    file.seek(0)
    JpegImagePlugin.JpegImageFile(file)
    previous_byte = b""
    while block := file.read(BLOCK_BYTES):
        if END_OF_IMAGE in previous_byte + block:
            return True
        previous_byte = block[-1:]
    return False


def strip_zero_padding(data: bytes) -> bytes:
    """Return the JPEG `data` without the trailing zeros of a failed copy, which would decode as
    pixels.
    """
    if not (data.startswith(START_OF_IMAGE) and data.endswith(bytes(8))):
        return data
    return data.rstrip(b"\0")


def load_unterminated(data: bytes, min_side: int) -> Image.Image | None:
    """Decode `data` at a reduced scale of at least `min_side`, or return None if it is no complete
    JPEG.

    Given an end marker, the decoder fills in missing data. So the data is terminated in two ways,
    and it is complete if both give the same pixels.
    """
    if not data.startswith(START_OF_IMAGE):
        return None
    file = io.BytesIO(data)
    header = JpegImagePlugin.JpegImageFile(file)
    start = file.tell()  # Reading the header stops at the first scan's pixels.
    has_every_band = data.startswith(START_OF_SCAN, start - 8 - 2 * header.layers)
    is_one_scan = has_every_band and not header.info.get("progressive")
    if is_one_scan and (trailer := END_OF_SCAN.search(data, start)):
        data = data[: trailer.start()]  # The trailer could parse as corrupt segments.
    try:
        unpadded_image, padded_image = (
            _load_jpeg(data + padding + END_OF_IMAGE, min_side) for padding in (b"", NOISE)
        )
    except OSError:
        return None
    return unpadded_image if unpadded_image.tobytes() == padded_image.tobytes() else None


def _load_jpeg(data: bytes, min_side: int) -> Image.Image:
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    image.draft("RGB", (min_side, min_side))
    image.load()
    return image
