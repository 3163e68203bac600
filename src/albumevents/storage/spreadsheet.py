"""CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from albumevents.storage.files import write_atomically

if TYPE_CHECKING:  # Planning reads CSV files, and need not import Arrow.
    import pyarrow as pa

FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(table: "pa.Table", path: Path) -> None:
    batches = table.to_batches(max_chunksize=10_000)
    rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
    write_rows(table.column_names, rows, path)


def write_rows(columns: Iterable[str], rows: Iterable[Iterable[object]], path: Path) -> None:
    """Write a CSV file atomically, with formulas escaped and floats rounded to four digits."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(_format_cell, row) for row in rows)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to `text` if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip("'").lstrip().startswith(FORMULA_STARTS) else text


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `write_rows` added to `cell`, if any."""
    return cell[1:] if cell.startswith("'") and escape_formula(cell[1:]) == cell else cell


def _format_cell(value: object) -> object:
    match value:
        case str():
            return escape_formula(value)
        case float():
            return f"{value:.4g}"
        case datetime():
            return value.isoformat(" ", "seconds")
    return value
