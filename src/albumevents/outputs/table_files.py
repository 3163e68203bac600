"""Write the tables that users read."""

from pathlib import Path

import pyarrow as pa

from albumevents.corrections.user_labels import (
    build_album_training_table,
    build_photo_training_table,
)
from albumevents.features.backbone import Backbone
from albumevents.outputs.tables import Labels
from albumevents.storage import layout
from albumevents.storage.spreadsheet import write_csv
from albumevents.storage.tables import write_table

CORRECTED_FILES = [f"{layout.CORRECTED}/{name}" for name in (layout.PHOTOS_CSV, layout.ALBUMS_CSV)]
RECORDED_FILES = (*layout.RESULT_CSV_FILES, layout.PHOTOS, *CORRECTED_FILES)
"""The files that the tables' provenance record lists."""


def write_tables(
    labels: Labels, corrections: pa.Table, results: Path, *, root: Path, backbone: Backbone
) -> None:
    """Write the tables to `results`. They count as outdated until the caller marks them current."""
    albums, photos, skipped = labels
    (results / layout.TABLES_MARKER).unlink(missing_ok=True)
    write_table(photos, results / layout.PHOTOS, model=backbone.name, revision=backbone.revision)
    write_table(albums, results / layout.ALBUMS)
    training_tables = (
        build_photo_training_table(photos, root),
        build_album_training_table(photos, albums, corrections, root),
    )
    csv_tables = zip(
        (*layout.RESULT_CSV_FILES, *CORRECTED_FILES),
        (albums, photos, skipped, *training_tables),
        strict=True,
    )
    for name, table in csv_tables:
        write_csv(table, results / name)
