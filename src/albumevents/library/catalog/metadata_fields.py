"""Parse a photo's keywords, captions, people, rating and coordinates from its metadata."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from albumevents.library.file_names import get_file_kind
from albumevents.library.formats.keywords import GENERATED_TAG, SEPARATORS, read_user_keywords
from albumevents.library.formats.xmp import DESCRIPTION, Element, Xmp
from albumevents.library.time_and_coordinates import Coordinates, make_coordinates

MAX_KEYWORDS, MAX_CAPTIONS, MAX_PEOPLE, MAX_TEXT_LENGTH = 64, 8, 256, 300
XMP_CAPTIONS = ("dc:title", "dc:description", "photoshop:Headline", "Iptc4xmpExt:Event")
# A caption with only these words is a camera's default. The last line has phones' shooting modes.
DEFAULT_WORD_LIST = """
    digital still camera cameras picture pictures photo image img pic dsc dscn dscf dcim cimg imgp
    pxl mvimg pict sam gopr dcp csc jpeg jpg exif media default untitled title description caption
    unknown none null binary comment user comments screenshot
    olympus sony minolta konica kodak samsung sanyo pentax ricoh canon nikon fujifilm panasonic
    leica casio lg hp benq gopro dji vluu kenox digimax techwin mako
    dav cof mde sdr hdr rhdr nor ptr btr btf fbt bty dig edf oznor smart mmexport raw
"""
DEFAULT_WORDS = frozenset(DEFAULT_WORD_LIST.split())
DEFAULT_CAPTION = re.compile(
    r"<.*>$|dcim[/\\]|(created|processed|made) with (the )?(gimp|vsco|snapseed|moldiv)"
    r"|my beautiful picture$|maker:.*,date:|lead technologies|.*\bdigital (\w+ )?camera$",
    re.IGNORECASE,
)
WORD = re.compile(r"[^\W\d_]+")
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufeff]")


# The top-level properties that list people, each with the field that holds a name: MWG's and
# ACDSee's regions, Microsoft's regions, and IPTC's detailed list. Only local names are compared,
# because Microsoft's namespace is written with both `http` and `https`.
NAME_FIELDS = {
    "Regions": "Name",
    "RegionInfo": "PersonDisplayName",
    "PersonInImageWDetails": "PersonName",
}
NON_PERSON_REGION_TYPES = frozenset({"focus", "barcode"})
PLACEHOLDER_NAMES = frozenset({"unknown", "unnamed", "ignored", "ffffffffffffffff"})
# The parent keywords under which photo managers file face tags.
PEOPLE_KEYWORDS = frozenset({"people", "faces", "personen", "personnes", "personas", "persone"})


REJECTED, FAVOURITE = -1, 5
# The value that means rejected in the pick flags of Lightroom and digiKam.
REJECT_FLAGS = {"xmpDM:pick": "-1", "digiKam:PickLabel": "1"}


HEMISPHERE_SIGNS = {"Latitude": {"N": 1, "S": -1}, "Longitude": {"E": 1, "W": -1}}
XMP_ANGLE = re.compile(r"(-?)([\d., ]+)([NSEW]?)")


class TextMetadata(NamedTuple):
    """The keywords, captions and names of people that a user attached to a photo."""

    keywords: tuple[str, ...] = ()
    captions: tuple[str, ...] = ()
    """The photo's captions and titles."""
    people: tuple[str, ...] = ()

    @classmethod
    def from_texts(
        cls, keywords: Iterable[str], captions: Iterable[str], people: Iterable[str] = ()
    ) -> "TextMetadata":
        """Build an instance with each text cleaned, deduplicated and sorted.

        Photo managers copy face tags into the keywords. Those copies are dropped, since keywords
        are evidence for an event, and a person may be called Noel or Easter.
        """
        names = _deduplicate_texts(people)
        folded_names = set(map(str.casefold, names))
        keywords, captions = (
            tuple(text for text in _deduplicate_texts(texts) if text.casefold() not in folded_names)
            for texts in (keywords, captions)
        )
        return cls(keywords[:MAX_KEYWORDS], captions[:MAX_CAPTIONS], names[:MAX_PEOPLE])


def read_text_metadata(
    xmp: Xmp | None, keywords: Iterable[str] = (), captions: Iterable[str] = (), camera: str = ""
) -> TextMetadata:
    """Merge the texts in `xmp` with the `keywords` and `captions` from IPTC and EXIF.

    Generated tags and default captions are dropped. `camera` is the make and model.
    """
    captions = [*captions, *(xmp.get_value(name) for name in XMP_CAPTIONS if xmp)]
    user_captions = [
        text for text in map(clean_text, captions) if text and not _is_default_caption(text, camera)
    ]
    return TextMetadata.from_texts(
        read_user_keywords(xmp, keywords), user_captions, read_xmp_people(xmp) if xmp else ()
    )


def clean_text(text: str) -> str:
    """Return `text` as one printable line in NFC, truncated to `MAX_TEXT_LENGTH` characters."""
    line = " ".join(UNPRINTABLE.sub(" ", text).split())
    return unicodedata.normalize("NFC", line)[:MAX_TEXT_LENGTH].rstrip()


def extract_words(text: str) -> set[str]:
    """Return the case-folded words of `text`, except single ASCII letters as in `S21`."""
    return {word for word in WORD.findall(text.casefold()) if len(word) > 1 or not word.isascii()}


def _is_default_caption(caption: str, camera: str) -> bool:
    is_file_name = get_file_kind(caption) and " " not in caption
    if is_file_name or DEFAULT_CAPTION.match(caption) or GENERATED_TAG.search(caption):
        return True
    return not extract_words(caption) - DEFAULT_WORDS - extract_words(camera)


def _deduplicate_texts(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(map(clean_text, texts)) - {""}))


def read_xmp_people(xmp: Xmp) -> list[str]:
    """Return the names in the face regions, person lists and `People` keywords of `xmp`."""
    names = xmp.get_values("Iptc4xmpExt:PersonInImage")
    for description in xmp.rdf.iterchildren(DESCRIPTION):
        for property_name, field_name in NAME_FIELDS.items():
            for element in description.iterchildren(f"{{*}}{property_name}"):
                names += _read_structure_names(element, field_name)
    for field_name, separator in SEPARATORS.items():
        for keyword in xmp.get_values(field_name):
            root, *levels = keyword.split(separator)
            if root.casefold() in PEOPLE_KEYWORDS:
                names += levels[-1:]
    return [name for name in names if name.casefold() not in PLACEHOLDER_NAMES]


def read_takeout_people(content: Mapping[str, object]) -> list[str]:
    """Return the names under `people` in the parsed JSON sidecar `content`."""
    people = content.get("people")
    entries = people if isinstance(people, list) else []
    names = (entry.get("name") for entry in entries if isinstance(entry, dict))
    return [name for name in names if isinstance(name, str)]


def _read_structure_names(root: Element, field_name: str) -> Iterator[str]:
    for structure in root.iter("{*}li", "{*}Description"):
        name = _get_field(structure, field_name)
        if name and _get_field(structure, "Type").casefold() not in NON_PERSON_REGION_TYPES:
            yield name


def _get_field(structure: Element, local_name: str) -> str:
    """Return a field of an XMP structure, which may be an attribute or a child element."""
    for name, value in structure.items():
        if name.endswith(f"}}{local_name}"):
            return value.strip()
    texts = (
        text.strip()
        for child in structure.iterchildren(f"{{*}}{local_name}")
        for text in child.itertext()
    )
    return next(filter(None, texts), "")


def read_reject_flag(xmp: Xmp | None) -> bool | None:
    """Return whether a pick flag in `xmp` rejects the photo, or None if it has no pick flag."""
    flags = [
        value == rejected_value
        for name, rejected_value in REJECT_FLAGS.items()
        for value in (xmp.get_values(name) if xmp else ())
    ]
    return any(flags) if flags else None


def read_rating(xmp: Xmp | None, tags: Mapping[str, Any] | None = None) -> int | None:
    """Return the rating in `xmp`, else in the EXIF `tags`, or None if neither has a valid one.

    It is 1 to 5 stars, 0 if cleared, or -1 if the photo is rejected.
    """
    exif_values = tags.get("Image Rating", ()) if tags else ()
    for value in (*(xmp.get_values("xmp:Rating") if xmp else ()), *exif_values):
        with suppress(TypeError, ValueError, ZeroDivisionError):
            if (stars := float(value)) == REJECTED:
                return REJECTED
            if 0 <= stars <= FAVOURITE:
                return int(stars + 0.5)
    return None


def read_exif_coordinates(tags: Mapping[str, Any]) -> Coordinates | None:
    """Return the GPS coordinates in the EXIF `tags`, or None if they are missing or invalid."""
    try:
        return make_coordinates(
            *(
                signs[tags[f"GPS GPS{axis}Ref"][0].upper()]
                * _convert_to_degrees(tags[f"GPS GPS{axis}"])
                for axis, signs in HEMISPHERE_SIGNS.items()
            )
        )
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        return None


def read_xmp_coordinates(xmp: Xmp) -> Coordinates | None:
    """Return the GPS coordinates in `xmp`, or None if they are missing or invalid."""
    try:
        return make_coordinates(*(_read_xmp_angle(xmp, axis) for axis in HEMISPHERE_SIGNS))
    except (LookupError, ValueError):
        return None


def _read_xmp_angle(xmp: Xmp, axis: str) -> float:
    """Parse the `axis` coordinate as `52,27.58N`, or as degrees with a sign or a `Ref` property."""
    match = XMP_ANGLE.fullmatch(xmp.get_value(f"exif:GPS{axis}").upper())
    if not match:
        raise ValueError
    hemisphere = match[3] or xmp.get_value(f"exif:GPS{axis}Ref")[:1].upper()
    sign = -1 if match[1] else HEMISPHERE_SIGNS[axis][hemisphere] if hemisphere else 1
    return sign * _convert_to_degrees(match[2].split(","))


def _convert_to_degrees(parts: Iterable[Any]) -> float:
    return abs(sum(float(part) / 60.0**index for index, part in enumerate(parts)))
