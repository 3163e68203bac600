"""Read a data set without photos: a CSV file of albums and a Parquet file of their embeddings."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from albumevents.errors import UserError, summarize_error
from albumevents.library.csv_document import clean_name, read_csv_rows
from albumevents.library.datasets.labelled import (
    EMBEDDINGS,
    AlbumMember,
    Dataset,
    raise_if_problems,
)
from albumevents.library.datasets.labelled_csv import DatasetBuilder
from albumevents.library.listing import PhotoFile
from albumevents.storage.arrays import Floats, Mask
from albumevents.storage.migrations import EMBEDDING_DATASET_FORMAT

FORMAT_KEY, BACKBONE_KEY, REVISION_KEY = (
    f"albumevents.{name}" for name in ("embeddings", "backbone", "revision")
)
# No file hash has this suffix, so a supplied embedding never collides with a photo's in the store.
KEY_SUFFIX = "-given"
BATCH_ROWS = 10_000


def read_embedding_dataset(csv_path: Path) -> Dataset:
    """Read the albums in `csv_path` and the embeddings file in its directory.

    A member's path is `<album>/<photo>`, and its fingerprint is its embedding's key in the store.
    Raises `UserError` listing the invalid rows.
    """
    builder, problems = DatasetBuilder(csv_path.parent, allows_unknown=True), []
    for line, cells in read_csv_rows(csv_path, ("album", "event")):
        try:
            builder.add_album(cells)
        except ValueError as error:
            problems.append(f"line {line}: {error}")
    raise_if_problems(csv_path, problems + builder.find_missing_splits())
    if not builder.dataset.albums:
        raise UserError(f"{csv_path} lists no album: add a row for each album.")

    dataset, path, seen_paths = builder.dataset, csv_path.with_name(EMBEDDINGS), set()
    dataset.embeddings = path
    keys = (key for keys, _ in read_embeddings(path) for key in keys)
    for row_number, (row, key) in enumerate(zip(_read_photo_rows(path), keys, strict=True), 1):
        album = clean_name(row["album"] or "")
        name = f"{album}/{row.get('photo') or f'{row_number:07}'}"
        if not album or name in seen_paths:
            problems.append(
                f"row {row_number}: "
                + (
                    f"`{name}` duplicates an earlier row"
                    if album
                    else "no album in the column `album`"
                )
            )
        elif album not in dataset.albums:
            dataset.skipped.append((name, "not in an album that the data set lists"))
        else:
            dataset.members.append(AlbumMember(album, PhotoFile(name, key, 0), row.get("taken")))
            if np.isfinite(importance := np.float64(row.get("importance"))):
                dataset.importance[album, name] = float(importance)
        seen_paths.add(name)
    missing_names = sorted(dataset.albums.keys() - {member.album for member in dataset.members})
    raise_if_problems(
        path, problems + [f"album `{name}` has no embeddings" for name in missing_names]
    )
    return dataset


def read_embeddings(path: Path) -> Iterator[tuple[list[str], Floats]]:
    """Yield the store keys and float16 unit vectors of the Parquet file at `path`, in batches.

    The vectors have shape (rows, dimensions). Raises `UserError` if one is zero, not finite, or of
    another length.
    """
    with _open_parquet(path) as file:
        first_row_number, dimensions = 1, None
        for batch in file.iter_batches(BATCH_ROWS, columns=["embedding"], use_threads=False):
            sizes = np.asarray(pc.list_value_length(batch[0]).fill_null(0))
            dimensions = dimensions or int(np.bincount(sizes).argmax()) or 1
            _validate_rows(
                path, first_row_number, sizes != dimensions, f"does not have {dimensions} numbers"
            )
            values = pc.list_flatten(batch[0]).to_numpy(zero_copy_only=False).astype(np.float32)
            norms = np.linalg.norm(vectors := values.reshape(-1, dimensions), axis=1)
            _validate_rows(
                path, first_row_number, ~np.isfinite(norms), "has a NaN, null or infinity"
            )
            _validate_rows(path, first_row_number, norms == 0, "is all zeros")
            # Scaling a rounded unit vector again would change its last bits, and so its key.
            norms[np.abs(norms - 1) < 1e-3] = 1
            stored = (vectors / norms[:, None]).astype(np.float16)
            yield [hashlib.sha256(row.data).hexdigest() + KEY_SUFFIX for row in stored], stored
            first_row_number += len(batch)


def read_declared_backbone(path: Path) -> tuple[str | None, str | None]:
    """Return the backbone name and revision in the metadata of `path`. Each is None if absent."""
    with _open_parquet(path) as file:
        metadata = file.schema_arrow.metadata or {}
        name, revision = (metadata.get(key.encode(), b"") for key in (BACKBONE_KEY, REVISION_KEY))
        return name.decode() or None, revision.decode() or None


def _read_photo_rows(path: Path) -> list[dict[str, Any]]:
    """Return the rows of `path` without the embeddings. Zoned times become naive local times."""
    types = {"album": "string", "photo": "string", "taken": "timestamp[us]", "importance": "double"}
    with _open_parquet(path) as file:
        table = file.read([name for name in types if name in file.schema_arrow.names])
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name == "taken" and not (pa.types.is_temporal(column.type) or not column.drop_null()):
            raise UserError(f"{path}: `taken` must be a column of timestamps, not {column.type}.")
        try:
            local_column = (
                pc.local_timestamp(column) if getattr(column.type, "tz", None) else column
            )
            columns[name] = local_column.cast(types[name], safe=False)
        except pa.ArrowException as error:
            raise UserError(f"{path}: cannot read `{name}` ({summarize_error(error)}).") from None
    rows: list[dict[str, Any]] = pa.table(columns).to_pylist()
    return rows


def _validate_rows(path: Path, first_row_number: int, is_invalid: Mask, problem: str) -> None:
    rows = first_row_number + np.flatnonzero(is_invalid)
    raise_if_problems(path, [f"row {row}: the embedding {problem}" for row in rows])


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    with path.open("rb") as handle:
        try:
            file = pq.ParquetFile(handle, page_checksum_verification=True)
            metadata = file.schema_arrow.metadata or {}
            version = int(metadata.get(FORMAT_KEY.encode(), 1))
            EMBEDDING_DATASET_FORMAT.validate_not_newer(path, version)
            if missing_names := {"album", "embedding"}.difference(file.schema_arrow.names):
                raise UserError(f"{path} has no column `{min(missing_names)}`.")
            yield file
        except (pa.ArrowException, OSError, ValueError) as error:
            raise UserError(
                f"{path} is damaged, or is not Parquet with a list of numbers in each row's "
                f"`embedding` ({summarize_error(error)})."
            ) from None
