"""List the photos, videos and sidecars under a directory without opening them."""

import hashlib
import os
import stat
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from albumevents.errors import UserError
from albumevents.library import apple_photos
from albumevents.library.file_names import (
    PREVIEW_DIRECTORIES,
    SYSTEM_FILES,
    compile_globs,
    fold_name,
    get_file_kind,
)
from albumevents.library.icloud_export import is_export_csv


class PhotoFile(NamedTuple):
    """A listed file, with the values that reveal whether it has changed."""

    path: str
    """The path relative to the listed directory, with `/` separators."""
    fingerprint: str
    """Size, mtime and ctime. The ctime reveals edits by tools that restore the mtime."""
    inode: int

    @classmethod
    def from_status(cls, path: str, stat_result: os.stat_result) -> "PhotoFile":
        """Build the record of the file at the relative `path` from its `stat_result`."""
        fingerprint = f"{stat_result.st_size}:{stat_result.st_mtime_ns}:{stat_result.st_ctime_ns}"
        return cls(path, fingerprint, stat_result.st_ino)


@dataclass
class Listing:
    """The result of `list_directory`. Paths of type `str` are relative to the listed directory."""

    photos: list[PhotoFile] = field(default_factory=list)
    """Photos, videos and RAW files, not yet grouped into shots."""
    sidecars: list[PhotoFile] = field(default_factory=list)
    """Every XMP and JSON file, whether or not it belongs to a photo."""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """The path and reason of each skipped file or directory."""
    directories: set[Path] = field(default_factory=set)
    """The visited directories, with symlinks resolved."""
    unmatched_globs: set[str] = field(default_factory=set)
    """The globs that excluded nothing."""
    excluded: list[str] = field(default_factory=list)
    """The directories and symlinks that a glob excluded."""
    unopened: list[str] = field(default_factory=list)
    """The files that are excluded or only in the cloud. A sidecar may belong to one."""
    export_csvs: list[str] = field(default_factory=list)
    """The CSV files whose paths match those of an iCloud export."""
    in_bundles: dict[str, Path] = field(default_factory=dict)
    """The directories of Apple Photos' originals, each with its absolute path in its bundle."""

    def compute_digest(self) -> str:
        """Return a hash that changes when a photo is added, removed, renamed or edited."""
        hasher = hashlib.sha256(ascii(self.skipped).encode())
        for photo in self.photos:
            hasher.update(f"{photo.path}\0{photo.fingerprint}\0".encode())
        return hasher.hexdigest()


def list_directory(root: Path, exclude: Sequence[str] = (), *, key: str = "photos") -> Listing:
    """List `root` recursively, following symlinks and omitting system files and `exclude` globs.

    `key` is the setting that specified `root`. Videos are included only if it is `photos`. Raises
    `UserError` if `root` is not a directory or contains no photos.
    """
    if not root.is_dir():
        problem = "is a file, not a directory" if root.exists() else "does not exist"
        raise UserError(f"The photo directory {root} {problem}: check `{key}`.")
    listing = _DirectoryWalker(
        root.resolve(), exclude, include_videos=key == "photos"
    ).build_listing()
    if not listing.photos:
        hint = " ({}: {})".format(*listing.skipped[0]) if listing.skipped else ""
        raise UserError(
            f"No JPEG, PNG, WebP, TIFF, AVIF, HEIC or RAW photos in {root}{hint}: check `{key}`."
        )
    return listing


class _DirectoryWalker:
    def __init__(self, root: Path, exclude: Sequence[str], *, include_videos: bool) -> None:
        self.root = root
        self.include_videos = include_videos
        self.system_file_pattern = compile_globs(SYSTEM_FILES)
        self.preview_pattern = compile_globs(PREVIEW_DIRECTORIES)
        self.exclude_patterns = {
            glob: compile_globs([glob.removeprefix(f"{root}/")]) for glob in exclude
        }
        self.listing = Listing(unmatched_globs=set(exclude))
        self.pending_directories = deque([("", root)])

    def build_listing(self) -> Listing:
        while self.pending_directories:
            prefix, directory = self.pending_directories.pop()
            if directory in self.listing.directories or directory in self.root.parents:
                self.skip_path(prefix, "a link to a folder that is already included")
                continue
            path_variants = (directory, self.root / prefix)
            if any(map(apple_photos.is_private, path_variants)):
                if not prefix:
                    self.skip_path(".", "of an Apple Photos library, only the originals are read")
                continue
            if bundle_path := next(filter(apple_photos.is_in_bundle, path_variants), None):
                self.listing.in_bundles[prefix.removesuffix("/")] = bundle_path
            is_bundle = () in map(apple_photos.get_parts_in_bundle, path_variants)
            self.listing.directories.add(directory)
            try:
                with os.scandir(directory) as entries:
                    for entry in sorted(entries, key=lambda entry: entry.name):
                        if (
                            not is_bundle
                            or entry.name.lower() in apple_photos.ORIGINALS_DIRECTORIES
                        ):
                            self.visit_entry(entry, prefix + entry.name)
            except OSError as error:
                self.skip_path(prefix or ".", f"directory cannot be read: {error.strerror}")
        self.listing.photos.sort()
        self.listing.skipped.sort()
        return self.listing

    def visit_entry(self, entry: os.DirEntry[str], path: str) -> None:
        name = fold_name(entry.name)
        kind = get_file_kind(name)
        if name.endswith(".icloud") and (
            original_name := apple_photos.parse_placeholder_name(entry.name)
        ):
            self.add_cloud_only_file(path.removesuffix(entry.name) + original_name)
            return
        try:
            # Sidecars are never excluded: a new sidecar could shadow an unlisted one.
            if (kind != "sidecar" or entry.is_dir()) and self.is_excluded(name, path):
                if entry.is_symlink() or entry.is_dir():
                    self.listing.excluded.append(path)
                if kind:
                    self.listing.unopened.append(path)
                return
            if self.system_file_pattern.match(name):
                return
            if stat.S_ISDIR(entry.stat().st_mode) if entry.is_symlink() else entry.is_dir():
                self.add_directory(entry, path)
            elif kind == "other image":
                self.skip_path(path, "unsupported image format")
            elif kind == "video" and not self.include_videos:
                self.skip_path(path, "video")
            elif kind:
                self.add_file(path, kind, entry.stat())
            elif name.endswith(".csv") and is_export_csv(path) and path == _escape_non_utf8(path):
                self.listing.export_csvs.append(path)
        except OSError as error:
            self.skip_path(path, f"cannot be read: {error.strerror}")

    def is_excluded(self, name: str, path: str) -> bool:
        if not self.exclude_patterns:
            return False
        folded_path = fold_name(path)
        matched = {
            glob
            for glob, pattern in self.exclude_patterns.items()
            if pattern.match(name) or pattern.match(folded_path)
        }
        self.listing.unmatched_globs -= matched
        return bool(matched)

    def add_directory(self, entry: os.DirEntry[str], path: str) -> None:
        if self.preview_pattern.match(fold_name(entry.path)):
            return
        if entry.is_symlink():  # Visit symlinks last, so that real paths take precedence.
            self.pending_directories.appendleft((f"{path}/", Path(entry.path).resolve()))
        else:
            self.pending_directories.append((f"{path}/", Path(entry.path)))

    def add_cloud_only_file(self, path: str) -> None:
        self.listing.unopened.append(path)
        if not self.is_excluded(fold_name(path.rpartition("/")[2]), path):
            self.skip_path(path, apple_photos.IN_CLOUD_MESSAGE.removeprefix("is "))

    def add_file(self, path: str, kind: str, stat_result: os.stat_result) -> None:
        file, is_utf8 = PhotoFile.from_status(path, stat_result), path == _escape_non_utf8(path)
        if kind == "sidecar":
            if is_utf8:
                self.listing.sidecars.append(file)
        elif apple_photos.is_dataless(stat_result):
            self.add_cloud_only_file(path)
        elif not stat.S_ISREG(stat_result.st_mode):
            self.skip_path(path, "not a regular file")
        elif not is_utf8:
            self.skip_path(path, "its name is not UTF-8: rename it")
        else:
            self.listing.photos.append(file)

    def skip_path(self, path: str, reason: str) -> None:
        self.listing.skipped.append((_escape_non_utf8(path.removesuffix("/")), reason))


def _escape_non_utf8(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
