"""The Parquet tables that pass between stages, each with its declared schema."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from albumevents.storage.files import write_atomically
from albumevents.storage.migrations import StoredFormat

# A release that changes a schema below raises the version. A run rewrites outdated tables.
TABLE_FORMAT = StoredFormat(2)
FORMAT_KEY = "albumevents.format"

CATALOG = pa.schema(
    {
        "path": pa.string(),
        "album": pa.string(),
        "photo_hash": pa.string(),
        "taken": pa.timestamp("us"),
        "time_source": pa.string(),
        "latitude": pa.float64(),
        "longitude": pa.float64(),
        # The user-written text. A data set has none.
        "keywords": pa.list_(pa.string()),
        "captions": pa.list_(pa.string()),
        "folder_title": pa.string(),
        # Stars are 1 to 5, -1 for a rejected photo, or null.
        "rating": pa.int8(),
        "trashed": pa.bool_(),
        "pixels": pa.int64(),  # Null for RAW, and 0 for a JPEG that is cut short.
        "duration": pa.float64(),  # In seconds, and null unless it is a video.
        "copy_of": pa.string(),  # The path of the primary file of this file's shot.
        "junk": pa.string(),  # `trashed`, `screenshot`, `document` or `meme`.
        "hidden": pa.string(),  # A `HiddenReason`, or null for a visible photo.
        # For search only: no evidence for an event, and in no output.
        "people": pa.list_(pa.string()),
        # True if it was taken at home while another phone was in another time zone.
        "stayed_home": pa.bool_(),
    }
)
# Grouping adds each photo's album before the corrections.
DETECTED_ALBUM = "found_album"
LABELS = pa.schema(
    {
        "album": pa.string(),
        "events": pa.list_(pa.string()),
        "split": pa.string(),
        "owner": pa.string(),
        "tags": pa.list_(pa.string()),
    }
)
# In this one, test albums have no events or tags. A group is kept on one side of each split.
SPLITS = LABELS.append(pa.field("group", pa.int64()))
SKIPPED = pa.schema({"path": pa.string(), "reason": pa.string()})
ALBUM_EVENTS = pa.schema(
    {
        "album": pa.string(),
        "event": pa.string(),
        "confidence": pa.float64(),
        "best_guess": pa.string(),
        "runner_up": pa.string(),
        "cover": pa.string(),
        "family": pa.string(),
        "family_confidence": pa.float64(),
        # The event that corrections of similar albums propose, for the user to accept.
        "suggested_event": pa.string(),
        # The event that the album had before corrections of similar albums changed it.
        "replaced_event": pa.string(),
    }
)
IMPORTANCE = pa.schema(
    {"path": pa.string(), "album": pa.string(), "importance": pa.float64(), "highlight": pa.int64()}
)
CORRECTIONS = pa.schema(
    {
        "line": pa.int64(),
        "id": pa.string(),  # The rows of one action share it.
        "key": pa.string(),  # The row's key in the state.
        "written": pa.string(),  # The CSV file's `path`.
        "path": pa.string(),  # Where that photo now is, if it is in the catalog.
        "photo_hash": pa.string(),
        # The earlier hashes of a hidden photo that has been edited.
        "earlier_hashes": pa.list_(pa.string()),
        "applies_to": pa.string(),
        "field": pa.string(),
        "value": pa.string(),
        "negate": pa.bool_(),
        "album_id": pa.string(),
        "into_id": pa.string(),
        # Grouping adds the album that has its label, cover or name from this row.
        "album": pa.string(),
        "found": pa.bool_(),
    }
)
# The ground-truth labels of a photo, for each field. No labels means none; `held_out` ones only
# evaluate.
PHOTO_LABELS = pa.schema(
    {
        "album": pa.string(),
        "photo_hash": pa.string(),
        "field": pa.string(),
        "labels": pa.list_(pa.string()),
        "held_out": pa.bool_(),
    }
)
ANNOTATIONS = pa.schema(
    {
        "path": pa.string(),
        "album": pa.string(),
        "event": pa.string(),
        "event_confidence": pa.float64(),
        "scene": pa.string(),
        "scene_confidence": pa.float64(),
        "other_scenes": pa.string(),
        "label_source": pa.string(),
        "scene_source": pa.string(),
    }
)
TITLE_PARTS = pa.schema(dict.fromkeys(["album", "title_name", "title_dates"], pa.string()))
ALBUMS = pa.schema(
    [
        ALBUM_EVENTS.field("album"),
        ("title", pa.string()),
        *map(ALBUM_EVENTS.field, ("event", "confidence", "best_guess", "runner_up")),
        ("start", pa.timestamp("us")),
        ("end", pa.timestamp("us")),
        ("photos", pa.int64()),
        *map(ALBUM_EVENTS.field, ("cover", "family", "family_confidence")),
        *TITLE_PARTS.remove(0),
        ("place", pa.string()),
        *map(ALBUM_EVENTS.field, ("suggested_event", "replaced_event")),
    ]
)
PHOTOS = pa.schema(
    [
        *ANNOTATIONS,
        *(IMPORTANCE.field(name) for name in ("importance", "highlight")),
        *(CATALOG.field(name) for name in ("taken", "photo_hash")),
        ALBUMS.field("place"),
        *(CATALOG.field(name) for name in ("duration", "copy_of", "junk")),
    ]
)


def cast_to_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the columns of `schema`, in its order and with its types."""
    return table.select(schema.names).cast(schema)


def write_table(
    table: pa.Table, path: Path | str, stored_format: StoredFormat = TABLE_FORMAT, **metadata: str
) -> None:
    """Write `table` atomically, with `metadata` and the version of `stored_format`."""
    table = table.replace_schema_metadata({FORMAT_KEY: str(stored_format.version), **metadata})
    with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
        # Naming the columns excludes the items of lists: vectors then read six times as fast.
        pq.write_table(table, file, write_page_checksum=True, use_dictionary=table.column_names)


def read_table(
    path: Path | str, columns: list[str] | None = None, *, in_chunks: bool = False
) -> pa.Table:
    """Read a Parquet file, and raise `UserError` if its version is above that of `TABLE_FORMAT`.

    `in_chunks` halves the peak memory, but makes the table's `take` slow.
    """
    path = Path(path)
    # `pq.read_table` would import the data set machinery, which costs every job 0.1 s.
    with path.open("rb") as file:
        buffers = {"buffer_size": 2**20, "pre_buffer": False} if in_chunks else {}
        parquet = pq.ParquetFile(file, page_checksum_verification=True, **buffers)
        TABLE_FORMAT.validate_not_newer(path, get_table_version(parquet.schema_arrow))
        if in_chunks and parquet.metadata.num_rows:
            batches = parquet.iter_batches(2**14, columns=columns, use_threads=False)
            return pa.Table.from_batches(batches)
        return parquet.read(columns, use_threads=False)


def read_result_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    """Read a table of a finished run. Raises `OutdatedFormatError` if an old release wrote it."""
    table = read_table(path, columns)
    return TABLE_FORMAT.migrate(path, get_table_version(table.schema), table)


def get_table_version(schema: pa.Schema) -> int:
    return int((schema.metadata or {}).get(FORMAT_KEY.encode(), 1))
