"""The files that earlier releases stored, and the golden tables that 0.4.0 computed from them.

tools/released_files.py writes both. After an intended change of results, run the tests with
ALBUMEVENTS_UPDATE_GOLDEN=1 to rewrite tests/golden/, and review the diff.
"""

import csv
import io
import json
import os
import tarfile

import pyarrow.csv
import pytest
from support import ROOT, read_csv

from albumevents.api import label_photos

# Absolute paths in the 0.4.0 archive start with this.
ORIGINAL_ROOT = b"/tmp/albumevents-0.4.0"
FILES_WITH_PATHS = ("results/*provenance.json", "models/*/model.json", "exports/*/.*/*.jsonl")
# Covers the order of floating-point sums, which depends on the CPU.
TOLERANCE = 2e-3


def extract_release(version, directory):
    """Extract the archive of `version` as if that release had written it in `directory`."""
    with tarfile.open(ROOT / f"tests/released/{version}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    for path in (path for pattern in FILES_WITH_PATHS for path in directory.glob(pattern)):
        path.write_bytes(path.read_bytes().replace(ORIGINAL_ROOT, os.fsencode(directory)))
    return directory


def read_expected(directory):
    return json.loads((directory / "expected.json").read_bytes())


def read_files(directory, pattern="**/*"):
    return {path: path.read_bytes() for path in directory.glob(pattern) if path.is_file()}


def read_embedding_shards(directory):
    shards = read_files(directory / "store", "embedding-*/*")
    assert shards
    return shards


def label_without_encoding(directory, **settings):
    """Label the extracted library, and assert that no embedding is added to its store."""
    shards = read_embedding_shards(directory)
    paths = {"backbone": directory / "backbone", "store": directory / "store"}
    labels = label_photos(directory / "photos", **paths, threads=1, **settings)
    assert read_embedding_shards(directory) == shards
    return labels


def to_rows(table):
    """Convert an Arrow table to dicts of CSV cells, as `read_csv` returns them."""
    pyarrow.csv.write_csv(table, buffer := io.BytesIO())
    return list(csv.DictReader(io.StringIO(buffer.getvalue().decode(), newline="")))


def assert_matches_golden(name, rows, ignored_columns=()):
    """Compare `rows` with tests/golden/<name>.csv. Columns that the file lacks are not compared."""
    path = ROOT / f"tests/golden/{name}.csv"
    expected_rows = read_csv(path)
    columns = [column for column in expected_rows[0] if column not in ignored_columns]
    actual = [{column: _parse_cell(row[column]) for column in columns} for row in rows]
    expected = [
        pytest.approx({column: _parse_cell(row[column]) for column in columns}, abs=TOLERANCE)
        for row in expected_rows
    ]
    if os.environ.get("ALBUMEVENTS_UPDATE_GOLDEN") and actual != expected:
        # Rows that still match keep their text, so that the diff shows only what has changed.
        updated_rows = [
            expected_rows[expected.index(parsed_row)] if parsed_row in expected else row
            for parsed_row, row in zip(actual, rows, strict=True)
        ]
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, expected_rows[0], "", "ignore", lineterminator="\n")
            writer.writeheader()
            writer.writerows(updated_rows)
        return
    for index, (row, expected_row) in enumerate(zip(actual, expected, strict=False)):
        assert row == expected_row, f"Line {index + 2} of {path.name}: {expected_row} != {row}"
    assert len(actual) == len(expected), f"{path.name} has {len(expected)} rows, got {len(actual)}"


def _parse_cell(text):
    """Parse a probability or count as a float, and a timestamp without its zero microseconds."""
    try:
        return float(text) if len(text) < 32 else text
    except ValueError:
        return text.removesuffix(".000000")
