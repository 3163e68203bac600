"""Read the texts in a photo's IPTC block."""

from contextlib import suppress
from typing import Any

from PIL import Image, IptcImagePlugin
from PIL.ImageFile import ImageFile

TITLE, KEYWORDS, HEADLINE, CAPTION = 5, 25, 105, 120
DATE_CREATED, TIME_CREATED, CREATOR, COPYRIGHT = 55, 60, 80, 116
CAPTIONS = (TITLE, HEADLINE, CAPTION)


def read_iptc_texts(image: Image.Image) -> dict[int, list[str]]:
    """Return the IPTC texts of `image`, keyed by dataset number in the application record."""
    datasets: dict[tuple[int, int], Any] = {}
    if isinstance(image, ImageFile):
        with suppress(Exception):  # Damaged metadata must not make the photo unreadable.
            datasets.update(IptcImagePlugin.getiptcinfo(image) or {})
    numbers = (KEYWORDS, *CAPTIONS, DATE_CREATED, TIME_CREATED, CREATOR, COPYRIGHT)
    values = {number: datasets.get((2, number)) or [] for number in numbers}
    return {
        number: [
            decode_text(item) for item in (value if isinstance(value, list) else [value]) if item
        ]
        for number, value in values.items()
    }


def decode_text(value: bytes) -> str:
    """Decode an IPTC or EXIF `value` as UTF-8, which most programs write, else as CP1252."""
    try:
        return value.decode().strip("\0 ")
    except UnicodeDecodeError as error:
        if error.reason == "unexpected end of data" and not value[: error.start].isascii():
            return value[: error.start].decode()  # The field's limit has truncated a character.
        return value.decode("cp1252", "replace").strip("\0 ")
