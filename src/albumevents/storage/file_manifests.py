"""Rule outputs that list files which Snakemake does not track, such as the store's shards."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from albumevents.storage.files import write_json
from albumevents.storage.migrations import (
    FILE_MANIFEST_FORMAT,
    DamagedFileError,
    OutdatedFormatError,
)


def write_file_manifest(path: Path, record: Mapping[str, object], files: Iterable[Path]) -> None:
    """Write `record` to `path` as JSON, together with the size of each of `files`."""
    sizes = {str(file): file.stat().st_size for file in sorted(files)}
    write_json({"format": FILE_MANIFEST_FORMAT.version, **record, "files": sizes}, path)


def read_file_manifest(path: Path) -> dict[str, Any]:
    return FILE_MANIFEST_FORMAT.read_json(path, dict)


def is_file_manifest_valid(manifest_path: Path) -> bool:
    """Return whether every file in the manifest is readable and has its recorded size."""
    try:
        sizes = read_file_manifest(manifest_path)["files"]
        return all(
            Path(file).stat().st_size == size and os.access(file, os.R_OK)
            for file, size in sizes.items()
        )
    except (OSError, KeyError, TypeError, DamagedFileError, OutdatedFormatError):
        return False


def read_failures(manifest_path: Path | str) -> dict[str, str]:
    """Return the reason for each photo hash that failed, from the extraction's `manifest_path`."""
    failures: dict[str, str] = read_file_manifest(Path(manifest_path))["failures"]
    return failures
