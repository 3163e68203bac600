"""Export the original files, with a directory for each album."""

import errno
import hashlib
import io
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.concurrency import map_with_prefetch
from albumevents.errors import UserError
from albumevents.exports.destination import COPY, HARD, SYMBOLIC, Destination, ManifestEntry
from albumevents.exports.folder_layout import (
    assign_album_directories,
    build_file_groups,
    format_month_directory,
    is_media,
)
from albumevents.exports.folder_plan import ARCHIVE_DIRECTORY, FolderPlan
from albumevents.exports.report import (
    Progress,
    Report,
    format_count,
    format_example,
    format_size,
    no_progress,
)
from albumevents.exports.results import Results, get_hashes_by_path
from albumevents.exports.selection import Selection, drop_trashed
from albumevents.storage.access import AllowedReaders, find_readers

WRITER_COUNT = 2
# The maximum work that each writer loses if the process is killed.
MAX_BATCH_FILES, MAX_BATCH_BYTES = 1024, 32 * 2**20
BLOCK_SIZE = 2**18  # Fits the CPU's cache.
LINKS_UNSUPPORTED = (errno.EXDEV, errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


def export_folders(
    selection: Selection,
    destination: Path | str,
    *,
    link: Literal["hard", "symbolic"] | None = None,
    prune: bool = False,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """Copy or `link` the files of `selection` to directories such as `2024/2024-08-10 Rome`.

    Only what differs from earlier exports is changed. Their files of photos since hidden or taken
    out of a selected album are removed, and with `prune` all unselected files, but only where the
    library has the same content.
    """
    if link not in (None, HARD, SYMBOLIC):
        raise UserError(f"`link` is `{link}`, not {HARD} or {SYMBOLIC}.")
    results = selection.results
    output = Destination(destination, "folders", results)
    plan = FolderPlan(output, results, link or COPY, selection.is_best)
    existing = _find_exported_albums(output, results)
    album_directories = assign_album_directories(results.albums, results.photos, existing)
    moved_photos = _find_moved_photos(selection, output, album_directories)
    is_removed = pc.is_in(moved_photos["path"], pa.array(selection.removed_paths, pa.string()))
    removed_hashes = get_hashes_by_path(moved_photos.filter(is_removed))
    moved_photos = moved_photos.filter(pc.invert(is_removed))
    if len(moved_photos) and not (prune or selection.is_best):
        results.validate_unchanged(moved_photos, progress)
        selection = selection._replace(photos=pa.concat_tables([selection.photos, moved_photos]))
    groups = build_file_groups(selection, _get_directories(selection.photos, album_directories))
    plan.add_groups(groups)
    _withdraw_photos(plan, results.hidden_hashes, removed_hashes)
    if prune:
        plan.prune(get_hashes_by_path(results.photos))
    elif selection.is_best:
        candidates = get_hashes_by_path(selection.candidates) | get_hashes_by_path(moved_photos)
        hashes = set(candidates.values())
        plan.prune(candidates, lambda entry: entry.is_best_only and entry.photo_hash in hashes)
    output.validate_free_space(entry.size * (entry.method == COPY) for entry in plan.new_entries)
    if not dry_run:
        with output.open_for_writing(["."]):
            _execute_plan(plan, progress)
    directory_count = format_count(len({group.directory for group in groups}), "folder")
    summary = f"{directory_count} in {output.directory}: {_format_counts(plan)}."
    return Report(_list_steps(plan), summary, selection.notes + _list_notes(plan, prune))


def _withdraw_photos(
    plan: FolderPlan, hidden_hashes: Mapping[str, str], removed_hashes: Mapping[str, str]
) -> None:
    """Prune hidden photos everywhere, and photos taken out of an album from that album."""
    plan.withdraw_hidden(hidden_hashes)
    sources = {f"{plan.root}/{path}" for path in removed_hashes}
    entries = plan.unselected.values()
    keys = {(entry.directory, entry.photo_hash) for entry in entries if entry.source in sources}
    plan.prune({}, lambda entry: (entry.directory, entry.photo_hash) in keys)


def _get_directories(photos: pa.Table, album_directories: Mapping[str, str]) -> Iterator[str]:
    months = pc.utf8_slice_codeunits(photos["taken"].cast(pa.string()), 0, 7)
    for album, month in zip(photos["album"].to_pylist(), months.to_pylist(), strict=True):
        yield format_month_directory(month) if album is None else album_directories[album]


def _find_moved_photos(
    selection: Selection, output: Destination, album_directories: Mapping[str, str]
) -> pa.Table:
    """Return the unselected photos that are in a selected directory but now belong elsewhere."""
    results, paths = selection.results, selection.candidates["path"]
    unselected_photos = drop_trashed(
        results.photos.filter(pc.invert(pc.is_in(results.photos["path"], paths)))
    )
    if not (len(unselected_photos) and output.entries):
        return unselected_photos.slice(0, 0)
    prefix = f"{results.root}/"
    old_directories = {
        entry.source.removeprefix(prefix): entry.directory for entry in output.entries.values()
    }
    selected = {old_directories[path] for path in paths.to_pylist() if path in old_directories}
    selected.update(_get_directories(selection.photos, album_directories))
    new_directories = _get_directories(unselected_photos, album_directories)
    return unselected_photos.filter(
        [
            (old_directory := old_directories.get(path)) in selected
            and old_directory != new
            and path in results.signatures
            for path, new in zip(
                unselected_photos["path"].to_pylist(), new_directories, strict=True
            )
        ]
    )


def _find_exported_albums(output: Destination, results: Results) -> list[tuple[str, str]]:
    """Return each `(directory, album)` with exported files, by descending file count."""
    if not output.entries:
        return []
    columns = results.photos.select(["path", "photo_hash", "album"]).drop_null()
    paths, hashes, albums = columns.to_pydict().values()
    by_path, by_hash = (dict(zip(keys, albums, strict=True)) for keys in (paths, hashes))
    prefix = f"{results.root}/"
    file_counts = Counter(
        (entry.directory, album)
        for entry in output.entries.values()
        if (album := by_path.get(entry.source.removeprefix(prefix)) or by_hash.get(entry.digest))
    )
    return [pair for pair, _ in file_counts.most_common()]


def _execute_plan(plan: FolderPlan, progress: Progress) -> None:
    """Apply the changes in `plan` to the destination.

    No `fsync` is needed: no removal depends on a new copy, and a truncated copy is replaced.
    """
    output, done_count = plan.destination, 0
    output.record_entries(plan.updated_entries)
    for entry in plan.removals:
        output.remove_file(entry)
    for path, entry in plan.archived.items():
        output.archive_file(entry, path)
    for moved_count, (old, new) in enumerate(plan.moves, 1):
        output.move_file(old, new)
        progress("Moving", moved_count, len(plan.moves))
    output.remove_empty_directories()
    stage = partial(output.stage_files, write_file=_FileCopier(Path(plan.root), output.directory))
    batches = _split_into_batches(plan.new_entries)
    for batch in map_with_prefetch(
        stage, batches, worker_count=WRITER_COUNT, max_pending=WRITER_COUNT + 1
    ):
        output.publish_batch(batch)
        done_count += len(batch.entries)
        progress("Copying" if plan.method == COPY else "Linking", done_count, len(plan.new_entries))


def _split_into_batches(entries: list[ManifestEntry]) -> Iterator[list[ManifestEntry]]:
    for _, directory_entries in groupby(entries, lambda entry: entry.directory):
        batch, byte_count = list[ManifestEntry](), 0
        for entry in directory_entries:
            if len(batch) == MAX_BATCH_FILES or byte_count >= MAX_BATCH_BYTES:
                yield batch
                batch, byte_count = [], 0
            batch.append(entry)
            byte_count += entry.size
        yield batch


class _FileCopier:
    """A `FileWriter` whose copies have the source's times and no wider read permissions."""

    def __init__(self, root: Path, output_directory: Path) -> None:
        self._root, self._output_directory = root, output_directory
        self._readers: dict[tuple[str, int, int], AllowedReaders | None] = {}

    def __call__(self, entry: ManifestEntry, target: str) -> str:
        if entry.method != COPY:
            _link_file(entry, target)
            return entry.digest
        with io.FileIO(entry.source) as source:
            status = os.fstat(source.fileno())
            digest = _copy_file(source, status, entry, target)
        key = entry.source.rpartition("/")[0], status.st_mode, status.st_gid
        if key not in self._readers:
            self._readers[key] = find_readers(self._root, [entry.source], [self._output_directory])
        if readers := self._readers[key]:
            readers.restrict(target)
        return digest


def _link_file(entry: ManifestEntry, target: str) -> None:
    try:
        if entry.method == HARD:
            os.link(os.path.realpath(entry.source), target)
        else:
            Path(target).symlink_to(entry.source)
    except OSError as error:
        if error.errno not in LINKS_UNSUPPORTED:
            raise
        raise UserError(
            f"Cannot create a {entry.method} link to {entry.source} on that drive "
            f"({error.strerror}): export copies instead."
        ) from None


def _copy_file(source: io.FileIO, status: os.stat_result, entry: ManifestEntry, target: str) -> str:
    # A sidecar is hashed, so that an edited copy can be told from an outdated one.
    hasher, byte_count = None if entry.digest or is_media(target) else hashlib.sha256(), 0
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode & 0o666)
    try:
        if not hasher and hasattr(os, "copy_file_range"):
            with suppress(OSError):  # As between file systems. The loop below then copies.
                byte_count = os.copy_file_range(source.fileno(), descriptor, entry.size)
        while byte_count < entry.size and (block := source.read(min(BLOCK_SIZE, entry.size))):
            byte_count += len(block)
            if hasher:
                hasher.update(block)
            while block:
                block = block[os.write(descriptor, block) :]
        os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns))
    finally:
        os.close(descriptor)
    if (byte_count, status.st_size, status.st_mtime_ns) != (entry.size, entry.size, entry.mtime_ns):
        raise UserError(f"{entry.source} has changed during the export: export again.")
    return hasher.hexdigest() if hasher else entry.digest


def _list_steps(plan: FolderPlan) -> list[tuple[str, str]]:
    return [
        *(("remove", entry.path) for entry in plan.removals),
        *(("move", f"{entry.path} -> {path}") for path, entry in plan.archived.items()),
        *(("move", f"{old.path} -> {new.path}") for old, new in plan.moves),
        *(("copy" if entry.method == COPY else "link", entry.path) for entry in plan.new_entries),
    ]


def _format_counts(plan: FolderPlan) -> str:
    copy_sizes = [entry.size for entry in plan.new_entries if entry.method == COPY]
    new_paths = {entry.path for entry in plan.new_entries}
    counts = {
        "linked": len(plan.new_entries) - len(copy_sizes),
        "moved": len(plan.moves),
        "removed": sum(entry.path not in new_paths for entry in plan.removals),
        "unchanged": plan.unchanged_count,
    }
    copied = f"{format_count(len(copy_sizes), 'file')} copied"
    copied += f" ({format_size(sum(copy_sizes))})" if copy_sizes else ""
    return ", ".join([copied, *(f"{count:,} {verb}" for verb, count in counts.items() if count)])


def _list_notes(plan: FolderPlan, is_pruned: bool) -> list[str]:
    reason = (
        "they are edited, or may be the last copy"
        if is_pruned
        else "--prune removes those that it safely can"
    )
    templates = [
        (plan.user_paths, "Left alone {}, edited or put there by you{}."),
        (
            [*plan.archived],
            f"Moved {{}} to `{ARCHIVE_DIRECTORY}`, since the originals have changed{{}}.",
        ),
        ([*plan.unselected], f"Kept {{}} of earlier exports{{}}: {reason}."),
    ]
    notes = [
        template.format(format_count(len(paths), "file"), format_example(paths))
        for paths, template in templates
        if paths
    ]
    if any(entry.method != COPY for entry in plan.new_entries):
        notes.append("Links are no backup, and editing a linked photo changes the original.")
    return notes
