"""Plan the changes that bring an exported directory tree up to date. Planning writes nothing."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from albumevents.errors import UnreadablePhotoError
from albumevents.exports.destination import (
    COPY,
    SYMBOLIC,
    Destination,
    ManifestEntry,
    get_name_key,
)
from albumevents.exports.folder_layout import FileGroup, SourceFile, append_index, is_media
from albumevents.exports.results import Results, get_hashes_by_path
from albumevents.library.file_names import get_file_kind

ARCHIVE_DIRECTORY = "Earlier versions"
BLOCK_SIZE = 2**20


class FolderPlan:
    """The planned changes to an exported directory tree.

    `method` is `COPY`, `HARD` or `SYMBOLIC`, and `is_best` is true for a `--best` selection.
    Creating the plan detaches the destination's entries whose source is now a different photo.
    """

    def __init__(
        self, destination: Destination, results: Results, method: str, is_best: bool
    ) -> None:
        self.destination, self.method, self._is_best = destination, method, is_best
        self.root, self._signatures = str(results.root), results.signatures
        self.new_entries: list[ManifestEntry] = []
        """The files to create, each with the size and mtime of its source."""
        self.moves: list[tuple[ManifestEntry, ManifestEntry]] = []
        self.removals: list[ManifestEntry] = []
        self.archived: dict[str, ManifestEntry] = {}
        """By new path, the earlier versions of edited photos, with their sidecars."""
        self.updated_entries = _detach_replaced_sources(destination, results)
        """The manifest lines to replace, although their files stay."""
        destination.entries.update((entry.path, entry) for entry in self.updated_entries)
        self.unchanged_count = 0
        self.user_paths: list[str] = []
        """Files that the user created or edited, at paths that the export uses or used."""
        self.unselected = dict(destination.entries)
        """By path, the files of earlier exports that this one does not need."""

    def add_groups(self, groups: list[FileGroup]) -> None:
        """Plan the copies, moves and removals that put all files of `groups` in place."""
        missing = []
        for group, name_index in zip(groups, self._assign_name_indices(groups), strict=True):
            for file in group.files:
                expected = self._build_entry(file, group.directory, name_index)
                if not self._reuse_in_place(expected):
                    missing.append(expected)
        by_source, by_content = defaultdict(list), defaultdict(list)
        for entry in self.unselected.values():
            by_source[entry.source].append(entry)
            by_content[entry.content_key].append(entry)
        for expected in missing:
            # While its source exists, a file with the same content belongs to another album.
            same_content = by_content.get(expected.content_key, ())
            orphans = (entry for entry in same_content if not os.path.lexists(entry.source))
            self._plan_file(expected, [*by_source.get(expected.source, ()), *orphans])
        # The sidecar of an archived photo would otherwise be read as that of the new version.
        archived_keys = {(entry.directory, entry.photo_hash) for entry in self.archived.values()}
        for entry in list(self.unselected.values()) if archived_keys else ():
            if (entry.directory, entry.photo_hash) in archived_keys:
                self._archive_entry(self.unselected.pop(entry.path))

    def prune(
        self,
        hashes_by_path: Mapping[str, str],
        predicate: Callable[[ManifestEntry], bool] = lambda entry: True,
    ) -> None:
        """Remove the `unselected` files that satisfy `predicate`, if the library has their content.

        `hashes_by_path` locates photos that may have moved since they were exported.
        """
        sources = {key: f"{self.root}/{path}" for path, key in hashes_by_path.items()}
        for entry in list(filter(predicate, self.unselected.values())):
            if self._is_redundant(entry, sources.get(entry.digest, entry.source)):
                self.removals.append(self.unselected.pop(entry.path))

    def withdraw_hidden(self, hidden_hashes: Mapping[str, str]) -> None:
        """Remove the exported files of the photos in `hidden_hashes`, which is keyed by path.

        Marking a photo may have changed its metadata or its sidecar. So an unedited file is also
        removed if the library has the same pixels, and a sidecar goes with its photo.
        """
        hashes = set(hidden_hashes.values())
        sources = {f"{self.root}/{path}" for path in hidden_hashes}
        hashes.update(e.photo_hash for e in self.unselected.values() if e.source in sources)
        self.prune(hidden_hashes, lambda entry: entry.photo_hash in hashes)
        entries = [entry for entry in self.unselected.values() if entry.photo_hash in hashes]
        kept_keys = set()
        for entry in sorted(entries, key=lambda entry: not is_media(entry.path)):
            key, exported = (
                (entry.directory, entry.photo_hash),
                self.destination.directory / entry.path,
            )
            if is_media(entry.path):
                is_safe = entry.source in sources and _has_same_pixels(exported, Path(entry.source))
            else:
                is_safe = key not in kept_keys
            if is_safe and self.destination.is_unedited(entry, verify_hash=True):
                self.removals.append(self.unselected.pop(entry.path))
            elif is_media(entry.path):
                kept_keys.add(key)

    def _find_existing_indices(self, groups: list[FileGroup]) -> Iterator[tuple[int, int]]:
        """Yield the position and name index of each group that is already in its directory."""
        known = {}
        for entry in self.destination.entries.values():
            known[entry.directory, entry.photo_hash] = entry.name_index
            known[entry.directory, entry.source] = entry.name_index
        for group_index, (directory, (photo, *_)) in enumerate(groups if known else ()):
            source = f"{self.root}/{photo.path}"
            if index := known.get((directory, source)) or known.get((directory, photo.photo_hash)):
                old_entry = self.destination.entries.get(
                    path := f"{directory}/{photo.get_name(index)}"
                )
                is_same = old_entry and (
                    old_entry.source == source or old_entry.photo_hash == photo.photo_hash
                )
                if is_same or not self.destination.find_existing(path):
                    yield group_index, index

    def _assign_name_indices(self, groups: list[FileGroup]) -> Iterator[int]:
        """Yield an index for each group that makes its stems unique, and is stable over exports."""
        indices, used_stems = dict[int, int](), set[str]()
        for group_index, name_index in self._find_existing_indices(groups):
            if used_stems.isdisjoint(stems := _get_stem_keys(groups[group_index], name_index)):
                indices[group_index] = name_index
                used_stems |= stems
        existing_stems: dict[str, set[str]] = {}
        last_indices: dict[tuple[str, str], int] = {}
        for group_index, group in enumerate(groups):
            directory, photo = group.directory, group.files[0]
            if group_index not in indices:
                if directory not in existing_stems:
                    names = self.destination.list_names(directory)
                    existing_stems[directory] = {f"{directory}/{_get_stem(name)}" for name in names}
                for name_index in count(last_indices.get((directory, photo.stem), 0) + 1):
                    stems = _get_stem_keys(group, name_index)
                    if used_stems.isdisjoint(stems) and (
                        existing_stems[directory].isdisjoint(stems)
                        or self._has_identical_file(self._build_entry(photo, directory, name_index))
                    ):
                        break
                indices[group_index] = last_indices[directory, photo.stem] = name_index
                used_stems |= stems
            yield indices[group_index]

    def _build_entry(self, file: SourceFile, directory: str, name_index: int) -> ManifestEntry:
        source = f"{self.root}/{file.path}"
        if signature := self._signatures.get(file.path):
            size, mtime_ns, _ = map(int, signature.split(":"))
        else:
            size, mtime_ns = (status := Path(source).stat()).st_size, status.st_mtime_ns
        digest = file.photo_hash if file.is_photo else ""
        return ManifestEntry(
            path=f"{directory}/{file.get_name(name_index)}",
            content_key=digest
            or f"{file.photo_hash[:16]}:{size}:{mtime_ns}:{file.stem}{file.suffix}",
            source=source,
            photo_hash=file.photo_hash,
            name_index=name_index,
            # Photo managers write to sidecars, which through a link would change the library.
            method=self.method if file.is_photo or is_media(source) else COPY,
            is_best_only=self._is_best,
            digest=digest,
            size=size,
            mtime_ns=mtime_ns,
        )

    def _reuse_in_place(self, expected: ManifestEntry) -> bool:
        """Return True if the file at `expected.path` is up to date, and plan to keep it."""
        old_entry = self.unselected.get(expected.path)
        if not (
            old_entry
            and _can_reuse(old_entry, expected)
            and self.destination.is_unedited(old_entry)
        ):
            return False
        del self.unselected[old_entry.path]
        self.unchanged_count += 1
        if old_entry.source != expected.source or (
            old_entry.is_best_only and not expected.is_best_only
        ):
            self.updated_entries.append(_update_entry(old_entry, expected))
        return True

    def _plan_file(self, expected: ManifestEntry, candidates: list[ManifestEntry]) -> None:
        """Move one of `candidates`, earlier exports of the same source, or else create the file."""
        existing_path = self.destination.find_existing(expected.path)
        if not (existing_path or candidates):
            self.new_entries.append(expected)
            return
        existing = self.unselected.get(existing_path or "")
        if existing and existing.photo_hash == expected.photo_hash:
            candidates.append(existing)
        candidates = [
            self.unselected.pop(old_entry.path)
            for old_entry in candidates
            if old_entry.path in self.unselected
        ]
        unedited_entries = [
            old_entry for old_entry in candidates if self.destination.is_unedited(old_entry)
        ]
        truncated = [
            old_entry
            for old_entry in candidates
            if old_entry not in unedited_entries and self._is_truncated(old_entry, expected)
        ]
        edited_paths = {
            old_entry.path
            for old_entry in candidates
            if old_entry not in unedited_entries + truncated
        }
        if existing_path and existing_path not in [
            old_entry.path for old_entry in unedited_entries + truncated
        ]:
            is_identical = self._has_identical_file(expected)
            self.unchanged_count += is_identical
            self.user_paths += sorted(
                edited_paths - {existing_path} if is_identical else edited_paths | {existing_path}
            )
            self.unselected.update(
                (old_entry.path, old_entry) for old_entry in unedited_entries + truncated
            )
            return
        self.user_paths += sorted(edited_paths)
        self.removals += truncated
        if movable_entries := [
            old_entry
            for old_entry in unedited_entries
            if _can_reuse(old_entry, expected) and old_entry.path != existing_path
        ]:
            unedited_entries.remove(old_entry := movable_entries[0])
            self.moves.append((old_entry, _update_entry(old_entry, expected)))
        else:
            self.new_entries.append(expected)
        for old_entry in unedited_entries:
            is_outdated_sidecar = old_entry.photo_hash == expected.photo_hash and not is_media(
                old_entry.path
            )
            if self._is_redundant(old_entry, expected.source) or (
                is_outdated_sidecar and self.destination.is_unedited(old_entry, verify_hash=True)
            ):
                self.removals.append(old_entry)
            else:
                self._archive_entry(old_entry)

    def _archive_entry(self, entry: ManifestEntry) -> None:
        paths = (f"{append_index(ARCHIVE_DIRECTORY, index)}/{entry.path}" for index in count(1))
        self.archived[next(path for path in paths if not self.destination.find_existing(path))] = (
            entry
        )

    def _has_identical_file(self, expected: ManifestEntry) -> bool:
        if not (path := self.destination.find_existing(expected.path)):
            return False
        return _count_missing_bytes(self.destination.directory / path, expected.source) == 0

    def _is_truncated(self, old: ManifestEntry, expected: ManifestEntry) -> bool:
        """True if the file is a proper prefix of its source, as after a power failure."""
        status = (file := self.destination.directory / old.path).lstat()
        is_unmodified = not status.st_size or status.st_mtime_ns == old.mtime_ns
        return is_unmodified and bool(_count_missing_bytes(file, expected.source))

    def _is_redundant(self, entry: ManifestEntry, source: str) -> bool:
        """True if `entry` is our symbolic link, or the library file `source` has its content."""
        file = self.destination.directory / entry.path
        if file.is_symlink():
            return entry.method == SYMBOLIC and str(file.readlink()) == entry.source
        is_independent = not Path(os.path.realpath(source)).is_relative_to(file.parent)
        is_in_library = source.startswith(f"{self.root}/")
        return is_in_library and is_independent and _count_missing_bytes(file, source) == 0


def _detach_replaced_sources(destination: Destination, results: Results) -> list[ManifestEntry]:
    """Return the entries whose `source` now holds a different photo, with `source` cleared.

    That happens when a second memory card has the same file names. The exported files then count
    as those of photos that have left the library, and so stay where they are.
    """
    if not destination.entries:
        return []
    photo_hashes = get_hashes_by_path(results.photos) | results.hidden_hashes
    owner_hashes = {
        f"{results.root}/{path}": photo_hash
        for photo_path, photo_hash in photo_hashes.items()
        for path in (photo_path, *results.paired_files.get(photo_path, ()))
    }
    replaced, sidecars, current_keys = [], [], set()
    for entry in destination.entries.values():
        if not is_media(entry.path):
            sidecars.append(entry)
        elif (owner_hash := owner_hashes.get(entry.source)) is None or entry.method == SYMBOLIC:
            if owner_hash == entry.photo_hash:
                current_keys.add((entry.directory, entry.photo_hash))
        elif owner_hash == entry.photo_hash or _is_same_photo(
            destination.directory / entry.path, Path(entry.source)
        ):
            current_keys.add((entry.directory, entry.photo_hash))
        else:
            replaced.append(entry)
    replaced += (
        entry
        for entry in sidecars
        if (entry.directory, entry.photo_hash) not in current_keys and os.path.lexists(entry.source)
    )
    return [entry._replace(source="") for entry in replaced]


def _is_same_photo(exported: Path, source: Path) -> bool:
    """True if the files are versions of one photo: equal in capture time, or else in pixels."""
    from albumevents.library.catalog.describe import (
        read_file_metadata,  # Slow to import, and rarely needed.
    )

    with suppress(UnreadablePhotoError):
        old_time, new_time = read_file_metadata(exported).taken, read_file_metadata(source).taken
        if old_time and old_time == new_time:
            return True
    return _has_same_pixels(exported, source)


def _has_same_pixels(exported: Path, source: Path) -> bool:
    from albumevents.outputs.previews import render_preview  # Slow to import, and rarely needed.

    with suppress(UnreadablePhotoError):
        # One frame does not identify a video.
        return get_file_kind(source.name) != "video" and render_preview(exported) == render_preview(
            source
        )
    return False


def _can_reuse(old: ManifestEntry, expected: ManifestEntry) -> bool:
    """Return whether the exported file can be reused.

    A copy satisfies a request for a link, so that linking never removes a backup.
    """
    has_valid_target = old.method != SYMBOLIC or old.source == expected.source
    has_valid_method = old.method in (COPY, expected.method)
    return old.content_key == expected.content_key and has_valid_method and has_valid_target


def _update_entry(old: ManifestEntry, expected: ManifestEntry) -> ManifestEntry:
    return old._replace(
        path=expected.path,
        source=expected.source,
        name_index=expected.name_index,
        is_best_only=old.is_best_only and expected.is_best_only,
    )


def _get_stem_keys(group: FileGroup, name_index: int) -> set[str]:
    stems = (append_index(file.stem, name_index) for file in group.files)
    return {f"{group.directory}/{get_name_key(stem)}" for stem in stems}


def _get_stem(name: str) -> str:
    stem = name.rpartition(".")[0]
    return (
        stem.rpartition(".")[0]
        if get_file_kind(name) == "sidecar" and get_file_kind(stem)
        else stem
    )


def _count_missing_bytes(file: Path, source: str) -> int | None:
    """Return how much shorter `file` is than `source`, or None if it is not a prefix of it."""
    if not (file.is_file() and Path(source).is_file()):
        return None
    if (missing_count := Path(source).stat().st_size - file.stat().st_size) < 0:
        return None
    with file.open("rb") as exported, Path(source).open("rb") as original:
        while block := exported.read(BLOCK_SIZE):
            if block != original.read(len(block)):
                return None
    return missing_count
