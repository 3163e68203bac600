"""Add our tags to an XMP document and remove them, preserving all other bytes.

The tags come with a record in our own namespace, whose checksum shows whether another program has
saved the file since. If none has, all our additions can be undone. Otherwise only the tags under
our root keyword are removed, since the user may have edited the rest.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

from albumevents.library.file_names import fold_name
from albumevents.library.formats.keywords import (
    FIELDS,
    SUBJECT,
    TAGS_LIST,
    Keywords,
    find_flattened_tags,
    is_generated_tag,
)
from albumevents.library.formats.xmp import (
    ADDED,
    BLANK_CHECKSUM,
    CARRIED,
    CHECKSUM,
    COPIED,
    CREATED,
    DESCRIPTION,
    FLATTENED,
    ITEM,
    NAMESPACES,
    REPLACED,
    VERSION,
    Element,
    SidecarError,
    compute_checksum,
    hash_values,
    qualify_name,
)
from albumevents.outputs.sidecars.markup import TextEdit, XmpEditor
from albumevents.outputs.sidecars.photo_metadata import (
    PROPERTY_CONTAINERS,
    PhotoMetadata,
    Properties,
    PropertyItem,
    get_masked_keywords,
    read_keywords,
)
from albumevents.outputs.sidecars.tags import UNPRINTABLE, Tag, format_tag
from albumevents.storage.migrations import SIDECAR_FORMAT

RECORD_NAMES = tuple(
    map(qualify_name, (VERSION, CREATED, CARRIED, ADDED, COPIED, FLATTENED, REPLACED, CHECKSUM))
)
ABOUT, *LIST_TAGS = map(qualify_name, ("rdf:about", "rdf:Bag", "rdf:Seq", "rdf:Alt"))
RAW_EXTENSION = "photoshop:SidecarForExtension"
INVALID_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
EMPTY_DOCUMENT = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}">
 </rdf:RDF>
</x:xmpmeta>
""".encode()


class SidecarDocument(XmpEditor):
    """The XMP in `data`. `name` is the file's path, for error messages."""

    def __init__(self, data: bytes = EMPTY_DOCUMENT, name: str = "") -> None:
        super().__init__(data)
        version = self.get_value(VERSION)
        if version and not version.isdecimal():
            raise SidecarError(f"has the invalid format version {version!r}: expected an integer")
        SIDECAR_FORMAT.validate_not_newer(Path(name), int(version or SIDECAR_FORMAT.version))
        self.was_created = bool(self.get_value(CREATED))
        self._was_edited = bool(version) and not self.is_unedited
        self._added_fields = [
            field for field in FIELDS[1:] if field in self.get_value(ADDED).split()
        ]
        self._flattened = find_flattened_tags(self)
        keywords = (keyword for field in FIELDS for keyword in self.get_values(field))
        self.is_tagged = bool(version) or any(map(is_generated_tag, keywords))

    @property
    def is_empty(self) -> bool:
        return all(child.tag == DESCRIPTION and _is_blank(child) for child in self.rdf)

    def remove_tags(self, *, keep_lists: bool = False) -> None:
        """Remove our tags and record. With `keep_lists`, lists that this empties stay."""
        if not (self.is_tagged or (keep_lists and self.get_value(FLATTENED))):
            return
        if self.is_unedited:
            self._undo_additions()
        else:
            self._remove_tags_from_edited_file(keep_lists)
        if self._flattened and not keep_lists and self._flattened != find_flattened_tags(self):
            self.apply_edits([self._plan_description(self._get_flattened_record())])

    def set_tags(
        self,
        tags: Sequence[Tag],
        embedded: PhotoMetadata,
        *,
        created: bool,
        is_copy: bool = False,
        raw_extension: str | None = None,
    ) -> None:
        """Replace our tags with `tags`, and add what the sidecar would mask of `embedded`.

        `created` is true if we created the file, and `is_copy` if it repeats another sidecar. Only
        a created file gains `embedded.properties`, and declares its RAW file's `raw_extension`.
        """
        copied = self.get_copied_hashes() if self._was_edited else {}
        self.remove_tags(keep_lists=True)
        inverse_edits = self._normalise_lists()
        record = {VERSION: str(SIDECAR_FORMAT.version)} | ({CREATED: "True"} if created else {})
        edits, new_lists, added_fields, in_sidecar = [], {}, [], read_keywords(self)
        for field in FIELDS:
            container = self._find_list(field)
            if container is None:
                masked_keywords = get_masked_keywords(field, in_sidecar, embedded.keywords)
            else:
                masked_keywords = self._get_missing_keywords(field, in_sidecar, embedded.keywords)
            if container is None or field in self._added_fields:
                added_fields.append(field)
            elif masked_keywords:
                record[CARRIED] = str(len(masked_keywords))
            keywords = [*masked_keywords, *(format_tag(tag, field) for tag in tags)]
            if container is None:
                new_lists[field] = keywords
            else:
                edits.append(self.plan_append(container, _format_items(keywords, container.prefix)))
        if added_fields:
            record[ADDED] = " ".join(added_fields)

        # A property that was copied before and is missing now was deleted by the user.
        properties = {
            name: [item._replace(text=_clean_text(item.text)) for item in items]
            for name, items in embedded.properties.items()
            if created and name not in copied and not self.has_property(name)
        }
        copied |= {name: hash_values(item.text for item in properties[name]) for name in properties}
        record |= {COPIED: json.dumps(copied, sort_keys=True)} if copied else {}
        if created and raw_extension and not self.has_property(RAW_EXTENSION):
            properties[RAW_EXTENSION] = [PropertyItem(raw_extension)]
        record |= self._get_flattened_record()
        if has_checksum := is_copy or not self._was_edited:
            record |= {REPLACED: json.dumps(inverse_edits)} if inverse_edits else {}
            record[CHECKSUM] = BLANK_CHECKSUM
        elif properties:  # They outlive the record, so they get a description of their own.
            edits.append(self._plan_description({}, properties=properties))
            properties = {}
        self.apply_edits([*edits, self._plan_description(record, new_lists, properties)])
        if has_checksum:
            start = self.text.rindex(f'"{BLANK_CHECKSUM}"') + 1
            self.apply_edits(
                [TextEdit(start, start + len(BLANK_CHECKSUM), compute_checksum(self.data))]
            )

    def _get_missing_keywords(
        self, field: str, in_sidecar: Keywords, in_photo: Keywords
    ) -> list[str]:
        """Return the keywords to append to `field`, which the document already has."""
        expected: Iterable[str] = ()
        if field in self._added_fields:
            # A keyword in only the other hierarchical field may have been deleted from this one.
            sources = read_keywords(None) | {name: in_sidecar[name] for name in (field, SUBJECT)}
            masked = get_masked_keywords(field, read_keywords(None), sources)
            expected = (keyword for keyword in masked if fold_name(keyword) not in self._flattened)
        elif field == SUBJECT and not self._was_edited:
            expected = dict.fromkeys(in_photo[field])
        return [keyword for keyword in expected if keyword not in in_sidecar[field]]

    def _undo_additions(self) -> None:
        """Revert exactly what `set_tags` changed."""
        inverse_edits = json.loads(self.get_value(REPLACED) or "[]")
        carried_count = int(self.get_value(CARRIED) or 0)
        descriptions = [child for child in self.rdf if qualify_name(CHECKSUM) in child.attrib]
        removed = list(descriptions)
        for field in FIELDS:
            for element in self.find_elements(field):
                if element.getparent() in descriptions:
                    continue
                items = list(element.iter(ITEM))
                removed += filter(_is_our_tag, items)
                if field == SUBJECT and carried_count:
                    removed += [item for item in items if not _is_our_tag(item)][-carried_count:]
                    carried_count = 0
        self.apply_edits(map(self.plan_removal, removed))
        self.apply_edits(TextEdit(*edit) for edit in inverse_edits)

    def _remove_tags_from_edited_file(self, keep_lists: bool) -> None:
        """Remove our tags and record from a file that another program has saved."""
        edits, changed_indices = [], []
        for index, description in enumerate(self.rdf.iterchildren(DESCRIPTION)):
            removed = list(description.iterchildren(*RECORD_NAMES))
            for element in description.iterchildren(*map(qualify_name, FIELDS)):
                items = list(element.iter(ITEM))
                tags = list(filter(_is_our_tag, items))
                removed += [element] if tags and tags == items and not keep_lists else tags
            attribute_edits = self.plan_attribute_removals(description, RECORD_NAMES)
            if removed or attribute_edits:
                edits += [*map(self.plan_removal, removed), *attribute_edits]
                changed_indices.append(index)
        self.apply_edits(edits)
        for field in () if keep_lists else self._added_fields:
            # A list that only repeats the other fields would mask later additions to those.
            keywords = read_keywords(self)
            if set(keywords[field]) <= set(
                get_masked_keywords(field, keywords, read_keywords(None))
            ):
                self.apply_edits(map(self.plan_removal, self.find_elements(field)))
        descriptions = list(self.rdf.iterchildren(DESCRIPTION))
        changed = (descriptions[index] for index in changed_indices)
        self.apply_edits(map(self.plan_removal, filter(_is_blank, changed)))
        if "albumevents:" not in self.text.replace(NAMESPACES["albumevents"], ""):
            elements = [*self.rdf.iterancestors(), self.rdf, *self.rdf.iterchildren(DESCRIPTION)]
            self.apply_edits(
                edit
                for element in elements
                for edit in self.plan_attribute_removals(element, ["xmlns:albumevents"])
            )

    def _get_flattened_record(self) -> dict[str, str]:
        """Return the record of the keywords that were derived from generated tags.

        Without their tags, the keywords split from our tags would be read as the user's.
        """
        return {FLATTENED: json.dumps(sorted(self._flattened))} if self._flattened else {}

    def _plan_description(
        self,
        record: Mapping[str, str],
        keyword_lists: Keywords | None = None,
        properties: Properties | None = None,
    ) -> TextEdit:
        """Append an `rdf:Description` with `record` as its attributes."""
        keyword_lists, properties = keyword_lists or {}, properties or {}
        # Adobe's reader rejects a document whose descriptions differ in `rdf:about`.
        about = next((child.get(ABOUT, "") for child in self.rdf.iterchildren(DESCRIPTION)), "")
        names = (*keyword_lists, *properties, *record)
        prefixes = dict.fromkeys(name.partition(":")[0] for name in names)
        if self.rdf.nsmap.get("rdf") != NAMESPACES["rdf"]:
            prefixes["rdf"] = None
        attributes = {f"xmlns:{prefix}": NAMESPACES[prefix] for prefix in prefixes}
        attributes |= {"rdf:about": about, **record}
        start_tag = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items())
        lines = [f"<rdf:Description{start_tag}>"]
        for field, keywords in keyword_lists.items():
            container = "rdf:Seq" if field == TAGS_LIST else "rdf:Bag"
            lines += _format_list(field, container, _format_items(keywords, "rdf"))
        for name, items in properties.items():
            lines += _format_property(name, items)
        return self.plan_append(self.rdf, [*lines, "</rdf:Description>"])

    def _find_list(self, field: str) -> Element | None:
        elements = self.find_elements(field)
        return next(elements[0].iter(*LIST_TAGS), None) if elements else None

    def _normalise_lists(self) -> list[TextEdit]:
        """Turn each existing keyword field into a list, and return the inverse edits."""
        edits = [] if len(self.rdf) or self.rdf.text else [self.plan_content(self.rdf)]
        from_attributes: Keywords = {}
        for field in FIELDS:
            if not (elements := self.find_elements(field)):
                for description in self.rdf.iterchildren(DESCRIPTION):
                    if removals := self.plan_attribute_removals(description, [qualify_name(field)]):
                        edits += removals
                        from_attributes[field] = self.get_values(field)
            elif (container := self._find_list(field)) is not None:
                edits += [] if len(container) or container.text else [self.plan_content(container)]
            elif len(elements[0]) or elements[0].attrib:
                raise SidecarError(f"has a {field} that is not a list of keywords")
            else:
                keyword = (elements[0].text or "").strip()
                items = "".join(_format_items([keyword] if keyword else [], "rdf"))
                bag = f'<rdf:Bag xmlns:rdf="{NAMESPACES["rdf"]}">{items}</rdf:Bag>'
                edits.append(self.plan_content(elements[0], bag))
        if from_attributes:
            edits.append(self._plan_description({}, from_attributes))
        return self.apply_edits(edits)


def _is_our_tag(item: Element) -> bool:
    return is_generated_tag((item.text or "").strip())


def _is_blank(description: Element) -> bool:
    return not len(description) and set(description.attrib) <= {ABOUT}


def _clean_text(text: str) -> str:
    return INVALID_XML_CHARACTER.sub(" ", text).strip()


def _format_items(keywords: Sequence[str], prefix: str | None) -> list[str]:
    name = f"{prefix}:li" if prefix else "li"
    texts = (escape(UNPRINTABLE.sub(" ", keyword), quote=False) for keyword in keywords)
    return [f"<{name}>{text}</{name}>" for text in texts]


def _format_list(name: str, container: str, items: Iterable[str]) -> list[str]:
    indented_items = (f"   {item}" for item in items)
    return [f" <{name}>", f"  <{container}>", *indented_items, f"  </{container}>", f" </{name}>"]


def _format_property(name: str, items: Sequence[PropertyItem]) -> list[str]:
    # XML parsers would normalise a literal carriage return.
    texts = [escape(item.text, quote=False).replace("\r", "&#xD;") for item in items]
    if not (container := PROPERTY_CONTAINERS.get(name)):
        return [f" <{name}>{texts[0]}</{name}>"]
    lines = []
    for item, text in zip(items, texts, strict=True):
        language = f' xml:lang="{escape(item.language)}"' if container == "rdf:Alt" else ""
        lines.append(f"<rdf:li{language}>{text}</rdf:li>")
    return _format_list(name, container, lines)
