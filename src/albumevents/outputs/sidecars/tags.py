"""The tags of each photo, and their text in each keyword field."""

import re

import pyarrow as pa

from albumevents.library.formats.keywords import HIERARCHY, ROOT, SUBJECT
from albumevents.library.labels import EVENT, NO_LABEL, SCENE, SEPARATOR, TRASHED
from albumevents.recognition.titles import format_confident_title, get_fallback_family

# The characters that XML forbids, and line breaks, which no photo manager expects in a tag.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")
COMMA_AND_SPACE = re.compile(r"\s*,\s+")
Tag = tuple[str, ...]
"""The levels from the root to the leaf."""


def build_photo_tags(
    photos: pa.Table, albums: pa.Table, min_confidence: float
) -> dict[str, tuple[Tag, ...]]:
    """Return the tags for each path in `photos`, omitting labels below `min_confidence`."""
    album_labels = {
        row["album"]: [
            ("Family", get_fallback_family(row, min_confidence) or ""),
            ("Album", format_confident_title(row, min_confidence)),
        ]
        for row in albums.to_pylist()
    }
    # A million photos have few distinct sets of tags, so those are interned.
    interned: dict[tuple[Tag, ...], tuple[Tag, ...]] = {}
    tags_by_path: dict[str, tuple[Tag, ...]] = {}
    for row in (row for batch in photos.to_batches(10_000) for row in batch.to_pylist()):
        if row["junk"] == TRASHED:
            tags_by_path[row["path"]] = ()
            continue
        labels = [
            (field.title(), name)
            for field, other_names in ((EVENT, None), (SCENE, row["other_scenes"]))
            if row[field] != NO_LABEL[field] and row[f"{field}_confidence"] >= min_confidence
            for name in (row[field], *(other_names or "").split(SEPARATOR))
        ]
        labels += [("Place", row["place"] or ""), *album_labels.get(row["album"], [])]
        cleaned = ((category, UNPRINTABLE.sub(" ", name).strip()) for category, name in labels)
        tags: tuple[Tag, ...] = tuple((ROOT, category, name) for category, name in cleaned if name)
        if row["highlight"]:
            tags += ((ROOT, "Highlight"),)
        tags_by_path[row["path"]] = interned.setdefault(tags, tags)
    return tags_by_path


def format_tag(tag: Tag, field: str) -> str:
    """Join the levels of `tag` with the separator of the keyword `field`.

    darktable splits a keyword at each comma. Commas are replaced in every field, since digiKam
    merges the fields and would otherwise show two tags.
    """
    levels = [COMMA_AND_SPACE.sub(" - ", level).replace(",", "\N{MIDDLE DOT}") for level in tag]
    if field == SUBJECT:
        return "/".join(levels)
    if field == HIERARCHY:
        return "|".join(level.replace("|", "/") for level in levels)
    return "/".join(level.replace("/", "|") for level in levels)
