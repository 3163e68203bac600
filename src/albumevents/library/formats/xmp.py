"""Read XMP, as embedded in a photo or as a sidecar file."""

import hashlib
import json
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lxml import etree

from albumevents.errors import summarize_error
from albumevents.library.apple_photos import IN_CLOUD_MESSAGE, is_dataless

Element = etree._Element
NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "acdsee": "http://ns.acdsee.com/iptc/1.0/",
    "crs": "http://ns.adobe.com/camera-raw-settings/1.0/",
    "darktable": "http://darktable.sf.net/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpDM": "http://ns.adobe.com/xmp/1.0/DynamicMedia/",
    "xmpMM": "http://ns.adobe.com/xap/1.0/mm/",
    "albumevents": "urn:albumevents:sidecar/",
}
PROPERTY_NAME = re.compile(rf"(?:{'|'.join(NAMESPACES)}):[A-Za-z_]+")
MAX_SIDECAR_BYTES = 2**25
BLANK_CHECKSUM = "-" * 32


class SidecarError(Exception):
    """A sidecar cannot be used. The message gives the cause."""


def qualify_name(name: str) -> str:
    """Convert a prefixed `name` such as `dc:subject` to lxml's `{namespace}local` notation."""
    prefix, _, local_name = name.partition(":")
    return f"{{{NAMESPACES[prefix]}}}{local_name}"


RDF, DESCRIPTION, ITEM = map(qualify_name, ("rdf:RDF", "rdf:Description", "rdf:li"))
# The record that the `sidecars` target keeps in a file. docs/sidecars.md describes it.
VERSION, CREATED, CARRIED, ADDED, COPIED, FLATTENED, REPLACED, CHECKSUM = (
    f"albumevents:{name}"
    for name in ("Format", "Created", "Carried", "Added", "Copied", "Flattened", "Replaced", "Seal")
)


class Xmp:
    """The parsed XMP document `data`. Raises `SidecarError` if it is invalid."""

    def __init__(self, data: bytes, *, recover: bool = False) -> None:
        parser = etree.XMLParser(resolve_entities=False, recover=recover)
        try:
            root: Element | None = etree.fromstring(data, parser)
        except etree.XMLSyntaxError as error:
            raise SidecarError(f"does not parse: {summarize_error(error)}") from None
        rdf = None if root is None else next(root.iter(RDF), None)
        if rdf is None or rdf.getroottree().docinfo.doctype:
            raise SidecarError("is not XMP")
        self.data, self.rdf = data, rdf

    @classmethod
    def from_packet(cls, packet: object) -> "Xmp | None":
        """Parse the XMP `packet` embedded in a file, recovering from errors. Return None if
        unusable.
        """
        try:
            return (
                cls(packet.strip(b"\0 \r\n"), recover=True) if isinstance(packet, bytes) else None
            )
        except SidecarError:
            return None

    @property
    def encoding(self) -> str:
        """The name of a codec for `data` that preserves any byte order mark in the decoded text."""
        for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
            if self.data.startswith(("\ufeff".encode(codec), "<".encode(codec))):
                return codec
        return self.rdf.getroottree().docinfo.encoding or "utf-8"

    def get_values(self, name: str) -> list[str]:
        """Return the non-empty value or list items of the property `name`."""
        tag = qualify_name(name)
        texts = [description.get(tag) for description in self.rdf.iterchildren(DESCRIPTION)]
        for element in self.find_elements(name):
            items = list(element.iter(ITEM)) or [element]
            texts += ["".join(item.itertext()) for item in items]
        return [text.strip() for text in texts if text and text.strip()]

    def get_value(self, name: str) -> str:
        """Return the first value of the property `name`, or an empty string."""
        return next(iter(self.get_values(name)), "")

    def find_elements(self, name: str) -> list[Element]:
        """Return the top-level elements named `name`. Nested ones describe other files, such as
        layers.
        """
        descriptions = self.rdf.iterchildren(DESCRIPTION)
        return [
            element
            for parent in descriptions
            for element in parent.iterchildren(qualify_name(name))
        ]

    def has_property(self, name: str) -> bool:
        """Return whether the property `name` is present, even if it is empty."""
        descriptions = self.rdf.iterchildren(DESCRIPTION)
        is_attribute = any(qualify_name(name) in description.attrib for description in descriptions)
        return is_attribute or bool(self.find_elements(name))

    def get_copied_hashes(self) -> dict[str, str]:
        """Return the `hash_values` of each property that the `sidecars` target copied, by name."""
        with suppress(ValueError, AttributeError, RecursionError):
            hashes = json.loads(self.get_value(COPIED) or "{}").items()
            return {name: key for name, key in hashes if PROPERTY_NAME.fullmatch(name)}
        return {}

    def discard_copied_properties(self) -> None:
        """Drop from the parsed tree each property that still has the value copied from the photo.

        The photo's own value may have changed since, and must not be masked by that copy.
        """
        for name, copied_hash in self.get_copied_hashes().items():
            if hash_values(self.get_values(name)) == copied_hash:
                for description in self.rdf.iterchildren(DESCRIPTION):
                    description.attrib.pop(qualify_name(name), "")
                    for element in description.findall(qualify_name(name)):
                        description.remove(element)

    @property
    def is_unedited(self) -> bool:
        """True if the checksum shows that the file is unchanged since the `sidecars` target wrote
        it.
        """
        if not (checksum := self.get_value(CHECKSUM)):
            return False
        try:
            checksum_bytes, blank_bytes = (
                text.encode(self.encoding) for text in (checksum, BLANK_CHECKSUM)
            )
        except (LookupError, UnicodeError):
            return False
        return checksum == compute_checksum(self.data.replace(checksum_bytes, blank_bytes))

    @property
    def is_generated(self) -> bool:
        """True if the `sidecars` target created the file and it is still unedited."""
        return bool(self.get_value(CREATED)) and self.is_unedited


def compute_checksum(data: bytes) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 of `data`."""
    return hashlib.sha256(data).hexdigest()[: len(BLANK_CHECKSUM)]


def hash_values(values: Iterable[str]) -> str:
    """Return an 8-digit hexadecimal hash of a property's `values`."""
    return compute_checksum(json.dumps(list(values)).encode())[:8]


def read_sidecar(path: Path) -> bytes:
    """Return the content of the sidecar at `path`.

    Raises `SidecarError` if it is not a regular file, is only in the cloud, or exceeds
    `MAX_SIDECAR_BYTES`.
    """
    stat_result = path.stat()
    if not stat.S_ISREG(stat_result.st_mode):
        raise SidecarError("is not a regular file")
    if is_dataless(stat_result):
        raise SidecarError(IN_CLOUD_MESSAGE)
    if stat_result.st_size > MAX_SIDECAR_BYTES:
        raise SidecarError(f"is larger than the limit of {MAX_SIDECAR_BYTES >> 20} MiB")
    return path.read_bytes()
