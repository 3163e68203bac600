"""Read the provenance record that accompanies each result."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from albumevents.storage.layout import RECORD
from albumevents.storage.migrations import PROVENANCE_FORMAT, DamagedFileError

Provenance = Mapping[str, Any]


def read_record(path: Path) -> Provenance:
    """Read the provenance record at `path`, or return an empty one if it is missing or damaged."""
    try:
        return PROVENANCE_FORMAT.read_json(path, dict)
    except (FileNotFoundError, NotADirectoryError, DamagedFileError):
        return {}


def get_last_library(results: Path) -> str | None:
    """Return the photo directory or data set of the last run in `results`, or None."""
    settings = read_record(results / RECORD).get("settings", {})
    library: str | None = settings.get("photos") or settings.get("dataset")
    return library
