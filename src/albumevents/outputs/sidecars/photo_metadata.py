"""The metadata embedded in a photo that a sidecar would mask, and so has to repeat.

A keyword field in a sidecar replaces the embedded one in every photo manager. darktable also
clears the rating, the colour labels and its text fields when it reads a sidecar that lacks them.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from PIL import Image

from albumevents.library.catalog.describe import decode_exif_text, read_exif_tags
from albumevents.library.catalog.metadata_fields import read_rating, read_text_metadata
from albumevents.library.catalog.video_metadata import read_video_metadata
from albumevents.library.file_names import get_file_kind
from albumevents.library.formats import iptc
from albumevents.library.formats.images import read_header, translate_read_errors
from albumevents.library.formats.keywords import (
    FIELDS,
    HIERARCHY,
    SUBJECT,
    TAGS_LIST,
    Keywords,
    is_generated_tag,
)
from albumevents.library.formats.xmp import ITEM, Xmp

# The XMP properties that darktable resets, each with its kind of list. None means a single value.
PROPERTY_CONTAINERS = {
    "xmp:Rating": None,
    "xmp:Label": None,
    "darktable:colorlabels": "rdf:Seq",
    "dc:title": "rdf:Alt",
    "dc:description": "rdf:Alt",
    "dc:creator": "rdf:Seq",
    "dc:publisher": "rdf:Bag",
    "dc:rights": "rdf:Alt",
    "acdsee:notes": None,
    "darktable:version_name": None,
    "xmpMM:PreservedFileName": None,
}
XML_LANGUAGE, DEFAULT_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang", "x-default"
# The hierarchical fields have no escape. Immich swaps their separators when it converts a keyword.
SWAP_SEPARATORS = str.maketrans("/|", "|/")


class PropertyItem(NamedTuple):
    text: str
    language: str = DEFAULT_LANGUAGE
    """The item's language, which is used only in an `rdf:Alt`."""


Properties = dict[str, list[PropertyItem]]
"""The values of each property by XMP name. No list is empty."""


class PhotoMetadata(NamedTuple):
    keywords: Keywords
    properties: Properties


def read_keywords(xmp: Xmp | None) -> Keywords:
    """Return the keywords in each field of `xmp`, without our tags."""
    return {
        field: [
            keyword
            for keyword in (xmp.get_values(field) if xmp else ())
            if not is_generated_tag(keyword)
        ]
        for field in FIELDS
    }


def read_properties(xmp: Xmp | None) -> Properties:
    """Return those of `PROPERTY_CONTAINERS` that have a value in `xmp`."""
    properties: Properties = {}
    for name, container in PROPERTY_CONTAINERS.items():
        if xmp and (texts := xmp.get_values(name)):
            languages = [
                item.get(XML_LANGUAGE, DEFAULT_LANGUAGE)
                for element in xmp.find_elements(name)
                for item in element.iter(ITEM)
                if "".join(item.itertext()).strip()
            ]
            if len(languages) != len(texts):
                languages = [DEFAULT_LANGUAGE] * len(texts)
            properties[name] = list(map(PropertyItem, texts, languages))[: None if container else 1]
    return properties


def read_photo_metadata(path: Path) -> PhotoMetadata:
    """Read the photo or video at `path`. XMP takes precedence over IPTC, and IPTC over EXIF.

    Raises `UnreadablePhotoError` if the file's header cannot be read.
    """
    with translate_read_errors(), path.open("rb") as file:
        if get_file_kind(path.name) == "video":
            xmp = read_video_metadata(file).xmp
            return PhotoMetadata(read_keywords(xmp), read_properties(xmp))
        image = read_header(file)
        xmp, iptc_texts = Xmp.from_packet(image.info.get("xmp")), iptc.read_iptc_texts(image)
        exif = read_exif_tags(image, file, details=True) or read_exif_tags(image, file)
        user_comment = _decode_user_comment(exif, image, file)
    keywords, rating = read_keywords(xmp), read_rating(None, exif)
    keywords[SUBJECT] += [
        text for text in iptc_texts[iptc.KEYWORDS] if text and not is_generated_tag(text)
    ]

    def get_exif_text(*names: str) -> list[str]:
        return [
            next(filter(None, (decode_exif_text(exif.get(name)).strip() for name in names)), "")
        ]

    fallbacks = {
        "xmp:Rating": [] if rating is None else [str(rating)],
        "dc:title": iptc_texts[iptc.TITLE][:1],
        "dc:description": iptc_texts[iptc.CAPTION][:1]
        or user_comment
        or get_exif_text("Image ImageDescription"),
        "dc:creator": iptc_texts[iptc.CREATOR]
        or get_exif_text("Image Artist", "MakerNote OwnerName"),
        "dc:rights": iptc_texts[iptc.COPYRIGHT][:1] or get_exif_text("Image Copyright"),
    }
    properties = {
        name: [PropertyItem(text) for text in texts if text]
        for name, texts in fallbacks.items()
        if any(texts)
    }
    return PhotoMetadata(keywords, properties | read_properties(xmp))


def _decode_user_comment(exif: Mapping[str, Any], image: Image.Image, file: BinaryIO) -> list[str]:
    """Return EXIF's `UserComment`, or nothing if it is empty or a camera's default."""
    if not isinstance(value := exif.get("EXIF UserComment"), list):
        return []
    charset, data = bytes(value[:8]), bytes(value[8:])
    if charset.startswith(b"UNICODE"):  # In the byte order of the TIFF structure around it.
        file.seek(0)
        byte_order = (image.info.get("exif") or file.read(2)).removeprefix(b"Exif\0\0")[:2]
        text = data.decode("utf-16-be" if byte_order == b"MM" else "utf-16-le", "ignore")
    else:
        text = iptc.decode_text(data) if charset.startswith(b"ASCII") else ""
    text = text.partition("\0")[0].strip()
    return [text] if read_text_metadata(None, captions=[text]).captions else []


def get_masked_keywords(field: str, in_sidecar: Keywords, in_photo: Keywords) -> list[str]:
    """Return the keywords that a new `field` in a sidecar must start with, or it masks them."""
    flat_keywords = in_sidecar[SUBJECT] + in_photo[SUBJECT]
    if field == SUBJECT:
        return list(dict.fromkeys(flat_keywords))
    other_field = TAGS_LIST if field == HIERARCHY else HIERARCHY
    other_paths = in_sidecar[other_field] or in_photo[other_field]
    paths = in_photo[field] + [path.translate(SWAP_SEPARATORS) for path in other_paths]
    levels = {level for path in paths for level in path.split("|" if field == HIERARCHY else "/")}
    missing_keywords = [
        keyword
        for keyword in flat_keywords
        if keyword not in levels and keyword.translate(SWAP_SEPARATORS) not in levels
    ]
    return list(dict.fromkeys(paths + missing_keywords))
