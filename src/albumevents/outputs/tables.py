"""Assemble the tables of albums, photos and skipped files."""

import json
from collections.abc import Mapping
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.library.catalog.rows import drop_marked_copies, has_hash_in, replace_columns
from albumevents.recognition.place_names import PlaceNames
from albumevents.recognition.titles import build_title_parts, suggest_title
from albumevents.storage.records import Provenance
from albumevents.storage.tables import ALBUMS, PHOTOS, SKIPPED, cast_to_schema

PROVENANCE = b"albumevents.provenance"
BY_ALBUM_AND_PATH = [("album", "ascending"), ("path", "ascending")]


class Labels(NamedTuple):
    """The rows of `albums.csv`, `photos.csv` and `skipped.csv`."""

    albums: pa.Table
    photos: pa.Table
    skipped: pa.Table

    @classmethod
    def assemble(
        cls,
        *,
        catalog: pa.Table,
        skipped: pa.Table,
        failures: Mapping[str, str],
        grouped: pa.Table,
        labels: pa.Table,
        events: pa.Table,
        importance: pa.Table,
        corrections: pa.Table,
        hidden: pa.Table,
    ) -> Self:
        """Build the result tables from the outputs of the labelling stages."""
        albums, photos = build_album_and_photo_tables(
            PlaceNames(catalog), grouped, labels, events, importance, corrections
        )
        return cls(albums, photos, build_skipped_table(catalog, skipped, failures, hidden))

    def with_provenance(self, record: Provenance) -> Self:
        """Return a copy with the provenance `record` in each table's metadata."""
        metadata = {PROVENANCE: json.dumps(record)}
        return type(self)(*(table.replace_schema_metadata(metadata) for table in self))

    @property
    def provenance(self) -> Provenance:
        """The provenance record, which each table has in its metadata."""
        record: Provenance = json.loads(self.photos.schema.metadata[PROVENANCE])
        return record


def build_album_and_photo_tables(
    places: PlaceNames,
    grouped: pa.Table,
    labels: pa.Table,
    events: pa.Table,
    importance: pa.Table,
    corrections: pa.Table,
) -> tuple[pa.Table, pa.Table]:
    """Return the tables `ALBUMS` and `PHOTOS` for `grouped`, which must have whole albums."""
    photo_places, album_places = places.name_places(grouped)
    labels = labels.append_column("place", photo_places)
    photos = build_photo_table(_restore_copy_hashes(grouped, places.catalog), labels, importance)
    return build_album_table(
        photos, events, build_title_parts(grouped, corrections), album_places
    ), photos


def sort_tables(albums: pa.Table, photos: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return `albums` sorted by name, and `photos` by album and path."""
    return albums.sort_by("album"), photos.sort_by(BY_ALBUM_AND_PATH)


def _restore_copy_hashes(grouped: pa.Table, catalog: pa.Table) -> pa.Table:
    """Return `grouped` with each copy's own hash from `catalog`, in place of its original's."""
    if grouped["copy_of"].null_count == len(grouped):
        return grouped
    file_hashes = catalog["photo_hash"].take(pc.index_in(grouped["path"], catalog["path"]))
    return replace_columns(grouped, photo_hash=file_hashes)


def build_photo_table(grouped: pa.Table, labels: pa.Table, importance: pa.Table) -> pa.Table:
    """Return the table `PHOTOS`, with photos without an album last.

    `labels` has a row for each row of `grouped`.
    """
    for name in ("taken", "photo_hash", "duration", "copy_of", "junk"):
        labels = labels.append_column(name, grouped[name])
    photos = labels.join(importance, ["path", "album"], use_threads=False)
    return cast_to_schema(photos, PHOTOS).sort_by(BY_ALBUM_AND_PATH)


def build_album_table(
    photos: pa.Table, events: pa.Table, parts: pa.Table, places: Mapping[str, str | None]
) -> pa.Table:
    """Return the table `ALBUMS`, from each album's `events`, title `parts` and `places`."""
    totals = photos.group_by("album").aggregate(
        [("taken", "min"), ("taken", "max"), ([], "count_all")]
    )
    totals = totals.rename_columns(
        {"taken_min": "start", "taken_max": "end", "count_all": "photos"}
    )
    albums = events.join(totals, "album").join(parts, "album")
    albums = albums.append_column(
        "place", pa.array(map(places.get, albums["album"].to_pylist()), pa.string())
    )
    titles = pa.array(map(suggest_title, albums.to_pylist()), pa.string())
    return cast_to_schema(albums.append_column("title", titles), ALBUMS).sort_by("album")


def build_skipped_table(
    catalog: pa.Table, skipped_in_scan: pa.Table, failures: Mapping[str, str], hidden: pa.Table
) -> pa.Table:
    """Return the table `SKIPPED`: `skipped_in_scan`, `hidden` and the hashes in `failures`."""
    if len(hidden) and failures:
        catalog = catalog.filter(pc.invert(pc.is_in(catalog["path"], hidden["path"])))
    failed = drop_marked_copies(catalog.filter(has_hash_in(catalog, failures)))
    reasons = [failures[key] for key in failed["photo_hash"].to_pylist()]
    skipped_in_extraction = pa.table([failed["path"], reasons], schema=SKIPPED)
    copies = catalog.filter(pc.is_in(catalog["copy_of"], failed["path"]))
    reasons = [f"copy of {path}, which is skipped" for path in copies["copy_of"].to_pylist()]
    skipped_copies = pa.table([copies["path"], reasons], schema=SKIPPED)
    return pa.concat_tables(
        [skipped_in_scan, skipped_in_extraction, skipped_copies, hidden]
    ).sort_by("path")
