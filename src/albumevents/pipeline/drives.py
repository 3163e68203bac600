"""Distinguish an unmounted drive from photos or features that the user has deleted."""

import json
import os
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

from albumevents.errors import RESUME_HINT, UserError
from albumevents.storage.files import compute_digest, write_json
from albumevents.storage.layout import DRIVES
from albumevents.storage.migrations import DRIVES_FORMAT
from albumevents.storage.user_cache import get_cache_directory

MAX_SAMPLED_NAMES = 8


@dataclass(frozen=True)
class RequiredDirectories:
    """The directories that a run needs and that can be unmounted."""

    root: str
    store: str
    contents: dict[str, list[str]]
    """A sample of the names in each directory. It counts as unmounted if all are missing."""

    @classmethod
    def inspect(
        cls, results: Path, store: Path, root: Path, paths: Iterable[str], excluded: Sequence[str]
    ) -> Self:
        """Record `store`, `root`, and each link or mount point between `root` and `paths`.

        Raises `UserError` if one that the last run in `results` used appears to be unmounted.
        """
        directories = {root / name: names for name, names in _sample_names(paths).items()}
        contents = {
            str(directory): names
            for directory, names in directories.items()
            if directory == root or directory.is_symlink() or _is_mounted(directory)
        }
        drives = cls(str(root), str(store), contents | {str(store): _list_feature_spaces(store)})
        if directory := drives._find_unmounted_directory(
            results, directories, [root / name for name in excluded]
        ):
            raise UserError(
                f"{directory} is missing or empty, unlike in the last run: mount its drive. "
                f"To continue without its contents, delete {results / DRIVES}"
            )
        return drives

    def check_and_save(self, results: Path) -> None:
        """Raise `UserError` if a directory has been unmounted, and otherwise save the samples."""
        for directory, names in sorted(self.contents.items()):
            if _are_all_missing(Path(directory), names):
                raise UserError(
                    f"{directory} became unavailable during the run: restore it, and {RESUME_HINT}."
                )
        contents = self.contents | {self.store: _list_feature_spaces(Path(self.store))}
        if RequiredDirectories(self.root, self.store, contents) != _load_drives(results):
            saved = {"root": self.root, "store": self.store, "witnesses": contents}
            write_json({"format": DRIVES_FORMAT.version, **saved}, results / DRIVES)

    def _find_unmounted_directory(
        self, results: Path, photo_directories: Container[Path], excluded: list[Path]
    ) -> Path | None:
        if not (previous := _load_drives(results)):
            return None
        store, spaces = Path(self.store), previous.contents.get(self.store, [])
        is_outside = self.store == previous.store and not store.is_relative_to(results)
        is_store_empty = _is_empty(store if store.is_dir() else store.parent)
        if is_outside and is_store_empty and _are_all_missing(store, spaces):
            return store
        for previous_path in (
            sorted(previous.contents.keys() - {previous.store}) if photo_directories else ()
        ):
            directory = Path(
                self.root, os.path.relpath(previous_path, previous.root)
            )  # It may have moved.
            is_expected = os.path.lexists(directory) and not any(
                map(directory.is_relative_to, excluded)
            )
            if (
                is_expected
                and directory not in photo_directories
                and _are_all_missing(directory, previous.contents[previous_path])
            ):
                return directory
        return None


def validate_mount_points(directories: Sequence[Path], corrections: Path) -> None:
    """Raise `UserError` if one of `directories` would be created below an empty mount point.

    Mount points are recorded in the user's cache, because the results are on the missing drive.
    """
    for path in (*directories, corrections):
        if path.is_symlink() and not path.exists():
            raise UserError(
                f"{path} links to {path.readlink()}, which is missing: mount its drive."
            )
    for path in directories:
        for directory in (path, *path.parents[:-1]):
            marker = get_cache_directory() / "mounts" / compute_digest(str(directory))
            if directory.is_mount():
                with suppress(OSError):  # A full or read-only cache need not stop a run.
                    marker.parent.mkdir(parents=True, exist_ok=True)
                    marker.touch()
            elif os.path.lexists(marker) and _is_empty(path):
                raise UserError(
                    f"{directory} is not mounted: mount it. "
                    f"If it is no longer a drive, delete {marker}"
                )


def _load_drives(results: Path) -> RequiredDirectories | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        saved = json.loads((results / DRIVES).read_bytes())
        DRIVES_FORMAT.validate_not_newer(results / DRIVES, saved["format"])
        return RequiredDirectories(saved["root"], saved["store"], dict(saved["witnesses"]))
    return None


def _are_all_missing(directory: Path, names: list[str]) -> bool:
    return bool(names) and not any(os.path.lexists(directory / name) for name in names)


def _is_empty(directory: Path) -> bool:
    """Return True if `directory` has only hidden entries, or cannot be listed."""
    try:
        return all(entry.name.startswith(".") for entry in directory.iterdir())
    except OSError:
        return True


def _sample_names(paths: Iterable[str]) -> dict[str, list[str]]:
    samples: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        while path:
            path, slash, name = path.rpartition("/")
            if slash and not path:  # The top of a CSV file's absolute path.
                break
            is_known = path in samples
            if len(names := samples[path]) < MAX_SAMPLED_NAMES:
                names.append(name)
            if is_known:
                break
    return samples


def _is_mounted(directory: Path) -> bool:
    """Test for a mount point without `is_mount`, which is slow as it resolves the whole path."""
    return directory.stat().st_dev != directory.parent.stat().st_dev


def _list_feature_spaces(store: Path) -> list[str]:
    return sorted(
        entry.parent.name for entry in islice(store.glob("*/space.json"), MAX_SAMPLED_NAMES)
    )
