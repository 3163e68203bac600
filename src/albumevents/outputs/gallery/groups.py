"""The page's data, a group at a time. A group is an album, or a month's photos that are in none.

Each has a summary, which the page holds from the start, and its photos in chunks, which the page
loads when the group is opened.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.corrections.user_labels import UserLabels
from albumevents.library.catalog.rows import PHOTO_ORDER, select_visible_photos
from albumevents.library.labels import EVENT, NO_LABEL, NOT_ENCODED, SCENE, SEPARATOR, UNKNOWN
from albumevents.outputs.gallery.thumbnail_files import ID_LENGTH
from albumevents.recognition.titles import MIN_CONFIDENCE
from albumevents.storage.files import compute_digest

CHUNK_PATTERN, CHUNK_SIZE = "data/photos-*.js", 1000
PREVIEW_COUNT = 3
UNDATED = "undated"
ROUNDED_COLUMNS = ["event_confidence", "scene_confidence", "importance"]
VERBATIM_COLUMNS = [
    *("path", "photo_hash", "event", "scene", "other_scenes", "label_source", "scene_source"),
    *("highlight", "duration", "junk", "place"),
]
ALBUM_COLUMNS = ["album", "title", "event", "confidence", "best_guess", "runner_up", "place"]
# Present in an album's summary only where corrections of other albums affect it.
PROPAGATION_COLUMNS = ["suggested_event", "replaced_event"]
# A shared page has only these columns of a photo, and the start of its hash.
SHARED_COLUMNS = ["taken", "highlight", "scene", "other_scenes"]
Row = dict[str, Any]
Columns = dict[str, list[Any]]


class Group(NamedTuple):
    """The page's data for an album, or for a month's photos without an album."""

    key: str
    """The group's key from `compute_group_keys`, such as `album:NAME`."""
    summary: Row
    chunks: dict[str, bytes]
    """The data chunks by relative path, which contains a digest of the content."""


def compute_group_keys(photos: pa.Table) -> pa.ChunkedArray:
    """Return each photo's group key: `album:NAME`, `month:2024-03` or `month:undated`."""
    month = pc.utf8_slice_codeunits(photos["taken"].cast(pa.string()), 0, 7).fill_null(UNDATED)
    return pc.coalesce(
        pc.binary_join_element_wise("album", photos["album"], ":"),
        pc.binary_join_element_wise("month", month, ":"),
    )


def find_corrected_albums(corrections: pa.Table) -> set[str]:
    """Return the albums whose event `corrections` set, including to no event."""
    user_labels = UserLabels.from_corrections(
        corrections.filter(corrections["album"].is_valid()), EVENT, []
    )
    return {album for album, label in user_labels.albums.items() if label.labels is not None}


def split_visible_photos(photos: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return the visible `photos` in group order: those encoded, and those quick mode skipped."""
    photos = select_visible_photos(photos.sort_by([("album", "ascending"), *PHOTO_ORDER]))
    is_unseen = pc.is_in(photos["label_source"], pa.array(NOT_ENCODED))
    return photos.filter(pc.invert(is_unseen)), photos.filter(is_unseen)


def describe_groups(
    photos: pa.Table,
    albums: pa.Table,
    corrected_albums: Container[str] = (),
    *,
    shared: bool = False,
) -> Iterator[Group]:
    """Yield the page's data for each group of `photos`, which must have whole groups.

    With `shared`, `photos` may be any subset, and the result has no paths or scores.
    """
    photos, unencoded_photos = split_visible_photos(photos)
    unencoded_counts = Counter(compute_group_keys(unencoded_photos).to_pylist())
    albums = albums.filter(pc.is_in(albums["album"], photos["album"].unique()))
    by_name = {album["album"]: album for album in albums.to_pylist()}
    records, start = _select_page_columns(photos), 0
    for key, size in Counter(compute_group_keys(photos).to_pylist()).items():
        columns, start = records.slice(start, size).to_pydict(), start + size
        kind, _, name = key.partition(":")
        if kind == "album":
            summary = _summarise_album(by_name[name], columns, name in corrected_albums)
        else:
            summary = {
                "album": None,
                "month": name,
                **_summarise_photos(columns, None, with_events=not shared),
            }
        if shared:
            summary, columns = _remove_private_fields(summary, columns)
        elif unencoded_counts[key]:
            summary["unseen"] = unencoded_counts[key]
        chunks = dict(_build_chunk(columns, offset) for offset in range(0, size, CHUNK_SIZE))
        yield Group(key, {**summary, "pieces": list(chunks)}, chunks)


def build_photo_records(photos: pa.Table) -> list[Row]:
    """Return each photo's fields as in a data chunk, with its album."""
    records: list[Row] = (
        _select_page_columns(photos).append_column("album", photos["album"]).to_pylist()
    )
    return records


def _select_page_columns(photos: pa.Table) -> pa.Table:
    return pa.table(
        {
            **{name: photos[name] for name in VERBATIM_COLUMNS},
            **{name: pc.round(photos[name].cast(pa.float64()), 3) for name in ROUNDED_COLUMNS},
            "taken": pc.utf8_slice_codeunits(photos["taken"].cast(pa.string()), 0, 19),
        }
    )


def _summarise_album(album: Row, photos: Columns, is_corrected: bool) -> Row:
    is_confident = album["event"] != UNKNOWN and album["confidence"] >= MIN_CONFIDENCE
    return {
        **{name: album[name] for name in ALBUM_COLUMNS},
        **{name: album[name] for name in PROPAGATION_COLUMNS if album.get(name)},
        "confidence": round(album["confidence"], 3),
        "answered": is_corrected,
        "doubtful": not (is_confident or is_corrected),
        **_summarise_photos(photos, album["cover"], with_events=False),
    }


def _summarise_photos(photos: Columns, cover: str | None, *, with_events: bool) -> Row:
    """Summarise a group's `photos`. Their events are counted only if `with_events`."""
    paths, hashes, taken = photos["path"], photos["photo_hash"], photos["taken"]
    junk, highlight, importance = photos["junk"], photos["highlight"], photos["importance"]

    def get_sort_key(index: int) -> tuple[bool, bool, float, float]:
        highlight_rank = highlight[index] or float("inf")
        return (
            paths[index] != cover,
            junk[index] is not None,
            highlight_rank,
            -(importance[index] or 0),
        )

    ranked = sorted(range(len(paths)), key=get_sort_key)
    facets: dict[tuple[str, str | None, str], list[Any]] = {}
    for index in ranked:
        scenes = (photos["scene"][index], photos["other_scenes"][index])
        facet = (
            taken[index][:4] if taken[index] else UNDATED,
            photos["event"][index] if with_events else None,
            SEPARATOR.join(scene for scene in scenes if scene and scene != NO_LABEL[SCENE]),
        )
        facets.setdefault(facet, [0, hashes[index][:ID_LENGTH]])[0] += 1
    times = [time for time in taken if time]
    return {
        "photos": len(paths),
        "start": min(times, default=None),
        "end": max(times, default=None),
        "cover": {"path": paths[ranked[0]], "photo_hash": hashes[ranked[0]]},
        "pictures": [hashes[index][:ID_LENGTH] for index in ranked[:PREVIEW_COUNT]],
        # Each is [year, event, scenes, photo count, id of the best thumbnail].
        "facets": [[*facet, *count_and_thumbnail] for facet, count_and_thumbnail in facets.items()],
    }


def _remove_private_fields(summary: Row, photos: Columns) -> tuple[Row, Columns]:
    """Return `summary` and `photos` without paths, scores and uncertain events."""
    public_keys = ["month", "title", "photos", "start", "end", "pictures", "facets"]
    public = {name: summary[name] for name in public_keys if name in summary}
    ids = [key[:ID_LENGTH] for key in photos["photo_hash"]]
    # An album's name is a path, which even its digest would let a reader confirm.
    public["album"] = None if summary["album"] is None else compute_digest([summary["title"], ids])
    if summary.get("event", UNKNOWN) != UNKNOWN and not summary["doubtful"]:
        public["event"] = summary["event"]
    return public, {"photo_hash": ids, **{name: photos[name] for name in SHARED_COLUMNS}}


def _build_chunk(photos: Columns, offset: int) -> tuple[str, bytes]:
    """Return the path and content of the chunk at `offset`, as a script for `file:` pages."""
    columns = {name: values[offset : offset + CHUNK_SIZE] for name, values in photos.items()}
    text = json.dumps(columns, separators=(",", ":"))
    script = f"document.currentScript.columns = {text};\n".encode()
    return CHUNK_PATTERN.replace("*", hashlib.sha256(script).hexdigest()[:ID_LENGTH]), script
