"""The output directory of an export, and the manifest of the files that exports wrote there.

The manifest has one JSON line per file, appended before the file is renamed into place. So an
interrupted export leaves no unlisted file, and a line whose file is missing is ignored.
"""

import errno
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from albumevents.errors import DISK_FULL_ERRNOS, UserError
from albumevents.exports.report import format_size
from albumevents.exports.results import Results
from albumevents.library.apple_photos import is_in_bundle
from albumevents.library.file_names import fold_name
from albumevents.storage import layout
from albumevents.storage.access import find_readers
from albumevents.storage.files import compute_file_hash, write_atomically
from albumevents.storage.locks import FileLock
from albumevents.storage.migrations import EXPORT_MANIFEST_FORMAT

STATE_DIRECTORY = ".albumevents"
MANIFEST = f"{STATE_DIRECTORY}/export.jsonl"
COPY, HARD, SYMBOLIC = "copy", "hard", "symbolic"
# The stored format: the field of `ManifestEntry` at each index of a line's array, and its type.
STORED_COLUMNS = {
    "path": str,
    "content_key": str,
    "source": str,
    "photo_hash": str,
    "name_index": int,
    "method": str,
    "is_best_only": bool,
    "digest": str,
    "size": int,
    "mtime_ns": int,
}


class ManifestEntry(NamedTuple):
    path: str
    """The file's path relative to the destination."""
    content_key: str
    """A key that is equal for files with equal content."""
    source: str = ""
    """The original's absolute path. Empty in a gallery, or if a different photo now has it."""
    photo_hash: str = ""
    """The hash of the photo that the file is or belongs to. Empty in a gallery."""
    name_index: int = 1
    """The number that makes the file's name unique, as in `IMG_1 (2).jpg`."""
    method: str = COPY
    is_best_only: bool = False
    """True if only `--best` has selected it, so that a later `--best` may remove it."""
    digest: str = ""
    """The file's SHA-256, if known."""
    size: int = 0
    mtime_ns: int = 0

    @property
    def directory(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


FileWriter = Callable[[ManifestEntry, str], str]
"""Writes the entry's file at the given temporary path, and returns its `digest`."""


class Manifest(NamedTuple):
    kind: str | None
    entries: dict[str, ManifestEntry]
    line_count: int


class StagedBatch(NamedTuple):
    directory: Path
    entries: list[ManifestEntry]


def read_manifest(path: Path) -> Manifest:
    """Read the manifest at `path`, skipping invalid lines. A missing file has no `kind`."""
    try:
        header_line, *lines = path.read_bytes().rstrip().split(b"\n")
        header = json.loads(header_line)
        EXPORT_MANIFEST_FORMAT.validate_not_newer(path, header["format"])
        kind = str(header["kind"])
    except (FileNotFoundError, NotADirectoryError):
        return Manifest(None, {}, 0)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise UserError(
            f"{path} is damaged: delete it to continue. The exported files are then treated as "
            "user files."
        ) from None
    entries, lines = {}, [line for line in lines if line]
    column_types = list(STORED_COLUMNS.values())
    for line in lines:
        try:
            values = json.loads(line.decode())
        except (ValueError, RecursionError):  # Truncated by a kill or a full disk.
            continue
        if isinstance(values, list) and list(map(type, values)) == column_types:
            entries[values[0]] = ManifestEntry(**dict(zip(STORED_COLUMNS, values, strict=True)))
    return Manifest(kind, entries, len(lines))


def _write_manifest(path: Path, kind: str, entries: Iterable[ManifestEntry]) -> None:
    header = json.dumps({"format": EXPORT_MANIFEST_FORMAT.version, "kind": kind}).encode()
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(header + _encode_entries(entries))


def _encode_entries(entries: Iterable[ManifestEntry]) -> bytes:
    """Encode manifest entries, each after a newline that terminates any truncated line."""
    get_values = attrgetter(*STORED_COLUMNS)
    return "".join(f"\n{json.dumps(get_values(entry))}" for entry in entries).encode()


def get_name_key(name: str) -> str:
    """Return a key that is equal for names that any file system treats as equal."""
    return name.lower() if name.isascii() else fold_name(name.upper())  # NTFS compares upper case.


class Destination:
    """The validated output `directory` for an export of `kind`. Creating it writes nothing."""

    def __init__(self, directory: Path | str, kind: str, results: Results) -> None:
        if not str(directory).strip():
            raise UserError("The destination is empty: pass the path of an output directory.")
        path = Path(os.path.expanduser(directory))  # noqa: PTH111 (`Path` rejects a name `~old`)
        self.directory, self.kind, self._results = Path(os.path.realpath(path)), kind, results
        self._protected_directories = _find_protected_directories(results)
        self._validate_location(path)
        self._listings: dict[str, dict[str, str]] = {}
        self.list_names(STATE_DIRECTORY)
        self._manifest_fingerprint = self._get_manifest_fingerprint()
        self._manifest = read_manifest(self.directory / MANIFEST)
        if self._manifest.kind not in (None, kind):
            raise UserError(
                f"{self.directory} contains an export of another kind: choose another directory."
            )
        self.entries: dict[str, ManifestEntry] = {}
        """By path, the exported files that still exist."""
        self._unmodified_paths: set[str] = set()
        self._cleanup_directories: set[str] = set()
        for relative_path, entry in self._manifest.entries.items():
            if (status := self._get_status(relative_path)) and not stat.S_ISDIR(status.st_mode):
                self.entries[relative_path] = entry
                if (status.st_size, status.st_mtime_ns) == (entry.size, entry.mtime_ns):
                    self._unmodified_paths.add(relative_path)
            else:  # An interrupted export may have left its directory empty.
                parents = _get_parents(relative_path)
                self._cleanup_directories.update(filter(self._get_status, parents))
        self._paths_by_key = {get_name_key(path): path for path in self.entries}
        self._batch_indices, self._created_directories = count(), set[str]()

    def list_names(self, directory: str) -> dict[str, str]:
        """Return the names in `directory` before the export, by `get_name_key`.

        Raises `UserError` if it is a link, a file or a protected directory.
        """
        if directory not in self._listings:
            parent, _, name = directory.rpartition("/")
            path, names = f"{self.directory}/{directory}", []
            exists = get_name_key(name) in self.list_names(parent) if directory else True
            if exists and os.path.lexists(path):
                if reason := self._get_rejection_reason(os.lstat(path)):
                    raise UserError(f"Cannot export to {self.directory}: {path} {reason}.")
                names = [entry.name for entry in os.scandir(path)]
            self._listings[directory] = {get_name_key(name): name for name in sorted(names)}
        return self._listings[directory]

    def find_existing(self, path: str) -> str | None:
        """Return the existing file whose path equals `path` up to case and Unicode form."""
        directory, slash, name = path.rpartition("/")
        if not (existing_name := self.list_names(directory).get(get_name_key(name))):
            return None
        listed_path = path if path in self.entries else self._paths_by_key.get(get_name_key(path))
        return listed_path or directory + slash + existing_name

    def is_unedited(self, entry: ManifestEntry, *, verify_hash: bool = False) -> bool:
        """Return whether the file is unchanged since its export.

        Without `verify_hash`, a file with the recorded size and mtime is not read.
        """
        if entry.path in self._unmodified_paths and not verify_hash:
            return True
        file = self.directory / entry.path
        has_same_size = file.lstat().st_size == entry.size
        return has_same_size and file.is_file() and compute_file_hash(file) == entry.digest

    def validate_free_space(self, file_sizes: Iterable[int]) -> None:
        paths = (self.directory, *self.directory.parents)
        volume = os.statvfs(next(path for path in paths if path.exists()))
        # A file takes whole blocks, a manifest line and a directory entry.
        required = sum(size + -size % volume.f_frsize + 1024 for size in file_sizes)
        if volume.f_blocks and required > (available := volume.f_bavail * volume.f_frsize):
            raise UserError(
                f"The export needs {format_size(required)}, and {self.directory} has "
                f"{format_size(available)} free: free disk space, or select fewer photos."
            )

    @contextmanager
    def open_for_writing(self, source_paths: Iterable[str]) -> Iterator[None]:
        """Lock the destination, as the methods that modify it require.

        A new destination is readable only by users who can read the library's `source_paths`.
        """
        with suppress(FileExistsError):
            self.directory.mkdir(parents=True)
            if readers := find_readers(self._results.root, source_paths, [self.directory]):
                readers.restrict(self.directory)
        (state_directory := self.directory / STATE_DIRECTORY).mkdir(0o700, exist_ok=True)
        manifest_path, self._staging = self.directory / MANIFEST, state_directory / "partial"
        with ExitStack() as stack:
            stack.callback((lock := FileLock(state_directory / "lock")).release)
            is_locked = lock.acquire(wait=False)
            if not is_locked or self._get_manifest_fingerprint() != self._manifest_fingerprint:
                raise UserError(f"Another export is using {self.directory}: wait for it to finish.")
            shutil.rmtree(self._staging, ignore_errors=True)
            self._staging.mkdir()
            try:
                if not self._manifest.kind:
                    _write_manifest(manifest_path, self.kind, [])
                self._line_count = self._manifest.line_count
                self._journal = os.open(manifest_path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW)
                try:
                    yield
                finally:
                    os.close(self._journal)
                self.remove_empty_directories()
                if self._line_count > len(self.entries):
                    _write_manifest(manifest_path, self.kind, self.entries.values())
            except OSError as error:
                if error.errno in DISK_FULL_ERRNOS:  # It would name the source file, or none.
                    error.filename = str(self.directory)
                raise
            finally:
                shutil.rmtree(self._staging, ignore_errors=True)

    def stage_files(self, entries: Iterable[ManifestEntry], write_file: FileWriter) -> StagedBatch:
        """Write `entries`, whose names must differ, to a staging directory. Thread-safe."""
        (directory := self._staging / str(next(self._batch_indices))).mkdir()
        staged = []
        for entry in entries:
            digest = write_file(entry, file := f"{directory}/{entry.name}")
            status = os.lstat(file)
            staged.append(
                entry._replace(digest=digest, size=status.st_size, mtime_ns=status.st_mtime_ns)
            )
        return StagedBatch(directory, staged)

    def publish_batch(self, batch: StagedBatch) -> None:
        """Move staged files to their paths. A new directory takes a single rename."""
        self.record_entries(batch.entries)
        directories = {entry.directory for entry in batch.entries}
        if len(directories) == 1 and not (self.directory / min(directories)).exists():
            self._rename_path(batch.directory, min(directories))
            return
        for entry in batch.entries:
            self._rename_path(f"{batch.directory}/{entry.name}", entry.path)
        batch.directory.rmdir()

    def record_entries(self, entries: list[ManifestEntry]) -> None:
        data = _encode_entries(entries)
        while data:
            data = data[os.write(self._journal, data) :]
        self.entries.update((entry.path, entry) for entry in entries)
        self._line_count += len(entries)

    def move_file(self, old: ManifestEntry, new: ManifestEntry) -> None:
        self.record_entries([new])
        self._rename_path(f"{self.directory}/{old.path}", new.path)
        self._discard_entry(old)

    def remove_file(self, entry: ManifestEntry) -> None:
        (self.directory / entry.path).unlink(missing_ok=True)
        self._discard_entry(entry)

    def archive_file(self, entry: ManifestEntry, path: str) -> None:
        """Move the file to `path` and drop it from the manifest, which makes it the user's."""
        self._rename_path(f"{self.directory}/{entry.path}", path)
        self._discard_entry(entry)

    def remove_empty_directories(self) -> None:
        for directory in sorted(self._cleanup_directories, reverse=True):
            with suppress(OSError):  # It is not empty.
                (self.directory / directory).rmdir()
        self._cleanup_directories, self._created_directories = set(), set()

    def _validate_location(self, path: Path) -> None:
        """Raise `UserError` if `path`, given with links unresolved, is not a valid destination."""
        if path.is_symlink() and not path.exists():
            raise UserError(
                f"{path} links to {path.readlink()}, which is missing: mount its drive."
            )
        for ancestor in (self.directory, *self.directory.parents):
            if ancestor.exists() and (reason := self._get_rejection_reason(ancestor.stat())):
                raise UserError(f"Cannot export to {self.directory}: {ancestor} {reason}.")
        if is_in_bundle(self.directory) or is_in_bundle(path.absolute()):
            raise UserError(
                f"Cannot export to {path}: an Apple Photos library is read-only. Choose another "
                "output directory."
            )
        reserved = (
            *layout.RESERVED_DIRECTORIES,
            layout.CURATION,
            layout.DEMO,
            layout.STORE,
            layout.EMBEDDINGS,
        )
        results_directory = self._results.directory.resolve()
        if self.directory == results_directory or any(
            self.directory.is_relative_to(results_directory / name) for name in reserved
        ):
            raise UserError(
                f"Cannot export to {self.directory}, where the workflow writes: choose another "
                "output directory."
            )

    def _rename_path(self, source: Path | str, path: str) -> None:
        target = f"{self.directory}/{path}"
        if (directory := target.rpartition("/")[0]) not in self._created_directories:
            Path(directory).mkdir(parents=True, exist_ok=True)
            self._created_directories.add(directory)
        if os.access(target, os.F_OK, follow_symlinks=False):
            raise FileExistsError(errno.EEXIST, "the file was created during the export", target)
        os.rename(source, target)  # noqa: PTH104 (a `Path` takes 50% longer)

    def _discard_entry(self, entry: ManifestEntry) -> None:
        del self.entries[entry.path]
        self._cleanup_directories.update(_get_parents(entry.path))

    def _get_status(self, path: str) -> os.stat_result | None:
        """Return the status of `path`, or None if absent from the destination or under a link."""
        directory, _, name = path.rpartition("/")
        with suppress(UserError, OSError, ValueError, RecursionError):
            is_relative = not path.startswith(("/", STATE_DIRECTORY))
            if is_relative and get_name_key(name) in self.list_names(directory):
                return os.lstat(f"{self.directory}/{path}")
        return None

    def _get_rejection_reason(self, status: os.stat_result) -> str | None:
        if not stat.S_ISDIR(status.st_mode):
            return "is a link" if stat.S_ISLNK(status.st_mode) else "is a file, not a directory"
        return self._protected_directories.get((status.st_dev, status.st_ino))

    def _get_manifest_fingerprint(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            status = (self.directory / MANIFEST).stat()
            return status.st_size, status.st_mtime_ns
        return None


def _get_parents(path: str) -> Iterable[str]:
    return map(str, Path(path).parents[:-1])


def _find_protected_directories(results: Results) -> dict[tuple[int, int], str]:
    """Return a reason by device and inode, which links, letter case and bind mounts preserve."""
    listing, reasons = results.listing, {}
    library = (*listing.directories, *(results.root / name for name in listing.excluded))
    for directories, reason in (
        (library, "is part of the photo library, which is only ever read"),
        ([results.store], "is the feature store"),
    ):
        for directory in directories:
            with suppress(OSError):
                status = directory.stat()
                reasons[status.st_dev, status.st_ino] = reason
    return reasons
