"""Read the tables that search needs from a results directory."""

from pathlib import Path

import pyarrow as pa

from albumevents.errors import UserError, summarize_error
from albumevents.storage import tables
from albumevents.storage.layout import ALBUMS, CATALOG, DEMO, PHOTOS, RECORD
from albumevents.storage.records import read_record

RERUN_HINT = "run the workflow again with the same settings"
PHOTO_COLUMNS = (
    "path album photo_hash event scene other_scenes label_source taken place copy_of junk"
)
CATALOG_COLUMNS = "path latitude longitude keywords captions people folder_title"


def validate_results_directory(results: Path) -> None:
    """Raise `UserError` unless `results` has the photo and album tables in a supported format."""
    read_record(results / RECORD)  # Raises for the results of a newer version.
    if not (results / PHOTOS).is_file():
        demo_directory = results / DEMO
        remedy = "label a library first, or pass its results directory"
        if (demo_directory / PHOTOS).is_file():
            remedy += f" (the demo's is {demo_directory})"
        raise UserError(f"{results} has no {PHOTOS}: {remedy}.")
    if not (results / ALBUMS).is_file():
        raise UserError(f"{results} has no {ALBUMS}: {RERUN_HINT}.")


def read_results(results: Path) -> tuple[pa.Table, pa.Table, pa.Table]:
    """Return the photo, album and catalog tables of `results`. A missing catalog is empty."""
    validate_results_directory(results)
    catalog = tables.CATALOG.empty_table()
    if (results / CATALOG).is_file():
        catalog = read_search_table(results / CATALOG, CATALOG_COLUMNS.split())
    return (
        read_search_table(results / PHOTOS, PHOTO_COLUMNS.split()),
        read_search_table(results / ALBUMS),
        catalog,
    )


def read_search_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    """Read `columns` of the result table at `path`. Raises `UserError` if it is unreadable."""
    try:
        return tables.read_result_table(path, columns)
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"Cannot read {path} ({summarize_error(error)}): delete it, and {RERUN_HINT}."
        ) from error
