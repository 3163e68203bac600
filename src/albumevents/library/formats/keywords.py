"""Read the XMP keyword fields, and distinguish the user's keywords from generated tags."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from albumevents.library.file_names import fold_name
from albumevents.library.formats.xmp import ADDED, CARRIED, FLATTENED, Xmp

ROOT = "albumevents"
SUBJECT, TAGS_LIST, HIERARCHY = FIELDS = "dc:subject", "digiKam:TagsList", "lr:hierarchicalSubject"
SEPARATORS = {TAGS_LIST: "/", HIERARCHY: "|"}
# Also in another letter case, or below a parent that a photo manager added on import.
GENERATED_TAG = re.compile(rf"(?:^|[/|]){ROOT}[/|]", re.IGNORECASE)
Keywords = dict[str, list[str]]
"""The keywords by XMP field name."""


def is_generated_tag(keyword: str) -> bool:
    """Return True if `keyword` is a tag under `ROOT` as the `sidecars` target writes it."""
    return keyword.startswith((f"{ROOT}/", f"{ROOT}|"))


def read_user_keywords(xmp: Xmp | None, extra_keywords: Iterable[str] = ()) -> set[str]:
    """Return every hierarchy level of the keywords in `xmp`, without generated tags.

    `extra_keywords` are those from IPTC and EXIF.
    """
    keywords_by_field = _read_original_keywords(xmp, extra_keywords)
    ignored = _find_flattened_keywords(xmp, keywords_by_field)
    flat_keywords = {_normalise_separators(keyword) for keyword in keywords_by_field[SUBJECT]}
    names: set[str] = set()
    for field, keywords in keywords_by_field.items():
        for keyword in keywords:
            # A flat keyword such as `AC/DC` is also copied into the other fields as it is.
            is_flat = _normalise_separators(keyword) in flat_keywords
            levels = [keyword] if is_flat else keyword.split(SEPARATORS[field])
            if not (
                GENERATED_TAG.search(keyword)
                or (len(levels) == 1 and fold_name(keyword) in ignored)
            ):
                names.update(map(_normalise_separators, levels))
    return names


def find_flattened_tags(xmp: Xmp) -> set[str]:
    """Return the case-folded flat keywords in `xmp` that a photo manager derived from generated
    tags.
    """
    return _find_flattened_keywords(xmp, _read_original_keywords(xmp, ()))


def _read_original_keywords(xmp: Xmp | None, extra_keywords: Iterable[str]) -> Keywords:
    """Return the keywords by field, without those that were added to a still unedited `xmp`."""
    keywords_by_field = {field: xmp.get_values(field) if xmp else [] for field in FIELDS}
    if xmp and xmp.is_unedited:
        added_fields, carried_count = xmp.get_value(ADDED).split(), xmp.get_value(CARRIED)
        for field, keywords in keywords_by_field.items():
            keywords_by_field[field] = (
                []
                if field in added_fields
                else [keyword for keyword in keywords if not is_generated_tag(keyword)]
            )
        if carried_count.isdecimal():
            del keywords_by_field[SUBJECT][-int(carried_count) :]
    keywords_by_field[SUBJECT] += extra_keywords
    return keywords_by_field


def _find_flattened_keywords(
    xmp: Xmp | None, keywords_by_field: Mapping[str, list[str]]
) -> set[str]:
    flat_keywords = set(map(fold_name, keywords_by_field[SUBJECT]))
    paths = {fold_name(_normalise_separators(keyword)) for keyword in keywords_by_field[SUBJECT]}
    tags = [
        [
            _normalise_separators(level)
            for level in fold_name(keyword).split(SEPARATORS.get(field, "/"))
        ]
        for field, keywords in keywords_by_field.items()
        for keyword in keywords
        if GENERATED_TAG.search(keyword)
    ]
    levels: set[str] = set()
    with suppress(ValueError, TypeError, RecursionError):
        levels.update(json.loads(xmp.get_value(FLATTENED)) if xmp else ())
    if ROOT in flat_keywords and not (tags or levels):
        return flat_keywords  # No record distinguishes generated keywords from the user's.
    leaves = {tag[-1] for tag in tags}
    # A single keyword that equals a tag may be the user's.
    has_copied_all = ROOT in flat_keywords or (len(leaves) > 1 and leaves <= paths)
    for tag in tags:
        if has_copied_all or "/".join(tag) not in paths:
            levels.update(tag, tag[-1].split(", "))  # Some programs split a keyword at commas.
    return {
        keyword
        for keyword in flat_keywords
        if _normalise_separators(keyword) in levels or keyword in levels
    }


def _normalise_separators(keyword: str) -> str:
    return keyword.replace("|", "/")
