"""Create, update and delete the sidecar files of a photo directory to match its labels.

A photo's "full" sidecar is `photo.jpg.xmp`, and its "short" sidecar `photo.xmp`. Most programs
prefer the full one, LibrePhotos the short one, and Lightroom reads only a RAW file's short one.
"""

import os
import stat
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from albumevents.concurrency import map_with_prefetch
from albumevents.errors import DISK_FULL_ERRNOS, UnreadablePhotoError, UserError
from albumevents.library.apple_photos import IN_CLOUD_MESSAGE, is_in_bundle
from albumevents.library.catalog.describe import read_file_metadata
from albumevents.library.catalog.external_metadata import resolve_sidecars
from albumevents.library.catalog.paired_files import find_shots, group_by_shot_key
from albumevents.library.catalog.sidecar_files import SidecarReader
from albumevents.library.file_names import fold_name, get_file_kind
from albumevents.library.formats.keywords import FIELDS, SUBJECT
from albumevents.library.formats.xmp import SidecarError, Xmp, read_sidecar
from albumevents.library.listing import Listing, list_directory
from albumevents.library.sidecar_names import Sidecars, match_sidecars
from albumevents.outputs.sidecars.document import SidecarDocument
from albumevents.outputs.sidecars.photo_metadata import (
    PhotoMetadata,
    read_keywords,
    read_photo_metadata,
    read_properties,
)
from albumevents.outputs.sidecars.saving import recover_sidecar, save_sidecar
from albumevents.outputs.sidecars.tags import Tag
from albumevents.progress import create_progress_bar

WORKER_COUNT = 8  # The work is I/O-bound.
CREATE, UPDATE, KEEP, DELETE, SKIP = "create", "update", "keep", "delete", "leave alone"
NO_SIDECARS = Sidecars(None, None, None, None, ())


class SidecarTask(NamedTuple):
    """The tags that one sidecar should have. Paths are relative to the photo directory."""

    sidecar: str
    photo: str | None = None
    tags: Sequence[Tag] = ()
    short_sidecar: str | None = None
    """For a full sidecar, the photo's short one, which it masks."""
    full_sidecar: str | None = None
    """For a short sidecar, the photo's full one, which it masks in LibrePhotos."""
    has_foreign_short: bool = False
    """True if `photo.xmp` belongs to another file, so that an earlier copy of it is discarded."""
    raw: str | None = None
    """For a short sidecar, the RAW file that it describes: `photo`, or its paired file."""
    skip_reason: str | None = None
    """Why the sidecar must not be written."""


class SidecarResult(NamedTuple):
    task: SidecarTask
    action: str
    reason: str | None = None
    """Why the sidecar was skipped."""
    write_failed: bool = False


def write_tags(
    root: Path, tags: Mapping[str, Sequence[Tag]], *, exclude: Sequence[str] = (), preview: bool
) -> list[SidecarResult]:
    """Replace our tags in the sidecars of each photo path in `tags`. `preview` writes nothing."""
    return _run_tasks(root, _plan_tasks(root, list_directory(root, exclude), tags), preview)


def remove_tags(root: Path, *, exclude: Sequence[str] = ()) -> list[SidecarResult]:
    """Remove our tags from every sidecar under `root`, including those whose photo is gone."""
    listing = list_directory(root, exclude)
    paths = [file.path for file in listing.sidecars if file.path.lower().endswith(".xmp")]
    short_paths = {match.full_xmp: match.short_xmp for _, match in match_sidecars(listing)}
    tasks = [SidecarTask(path, short_sidecar=short_paths.get(path)) for path in paths]
    return _run_tasks(root, tasks, preview=False)


def _plan_tasks(
    root: Path, listing: Listing, tags: Mapping[str, Sequence[Tag]]
) -> list[SidecarTask]:
    matches, _ = resolve_sidecars(root, listing, SidecarReader(root))
    claim_counts = Counter(
        match.short_xmp or match.foreign_xmp for path, match in matches.items() if path in tags
    )
    cloud_stems = {_get_stem(path) for path in listing.unopened if path.lower().endswith(".xmp")}

    def get_skip_reason(photo: str) -> str | None:
        is_in_cloud = cloud_stems & {photo, _get_stem(photo)}
        return f"has a sidecar that {IN_CLOUD_MESSAGE}" if is_in_cloud else None

    tasks: dict[str, SidecarTask] = {}
    for photo in (file.path for file in listing.photos if file.path in tags):
        match = matches.get(photo, NO_SIDECARS)
        full = match.full_xmp or f"{photo}.xmp"
        tasks[full] = SidecarTask(
            full,
            photo,
            tags[photo],
            short_sidecar=match.short_xmp,
            has_foreign_short=bool(match.foreign_xmp),
            skip_reason=get_skip_reason(photo),
        )
        if match.short_xmp and claim_counts[match.short_xmp] == 1:
            tasks[match.short_xmp] = SidecarTask(
                match.short_xmp, photo, tags[photo], full_sidecar=match.full_xmp
            )
        elif short_sidecar := match.short_xmp or match.foreign_xmp:
            tasks[short_sidecar] = SidecarTask(short_sidecar)
    for raw, photo in _find_raw_files(root, listing, tags):
        if not (match := matches.get(raw, NO_SIDECARS)).foreign_xmp:
            short_sidecar = match.short_xmp or f"{_get_stem(raw)}.xmp"
            tasks[short_sidecar] = SidecarTask(
                short_sidecar,
                photo,
                tags[photo],
                full_sidecar=match.full_xmp or matches.get(photo, match).full_xmp,
                raw=raw,
                skip_reason=get_skip_reason(raw),
            )
    return list(tasks.values())


def _find_raw_files(
    root: Path, listing: Listing, tags: Mapping[str, Sequence[Tag]]
) -> Iterator[tuple[str, str]]:
    """Yield each RAW file that needs a short sidecar, with the path in `tags` of the same shot.

    Lightroom reads no sidecar for a DNG. A RAW file that shares its stem with a different shot gets
    none either, since other programs would apply it to both.
    """
    paths = [file.path for file in listing.photos]
    raw_paths = {
        path
        for path in paths
        if get_file_kind(path) == "raw"
        and not (path.lower().endswith(".dng") or get_file_kind(_get_stem(path)))
    }
    if not raw_paths:
        return
    paths_by_stem = defaultdict(set)
    for path in (*paths, *listing.unopened, *(path for path, _ in listing.skipped)):
        if get_file_kind(path) not in (None, "sidecar"):
            paths_by_stem[fold_name(_get_stem(path))].add(path)
    groups = (
        group
        for group in group_by_shot_key(paths)
        if not raw_paths.isdisjoint(group) and any(path in tags for path in group)
    )
    split_groups = map_with_prefetch(
        partial(_split_into_shots, root), groups, worker_count=WORKER_COUNT, max_pending=64
    )
    shots_by_path = {path: shot for shots in split_groups for shot in shots for path in shot}
    for raw in sorted(raw_paths):
        shot = shots_by_path.get(raw, [raw])
        photo = next((path for path in (raw, *shot) if path in tags), None)
        if photo and paths_by_stem[fold_name(_get_stem(raw))].issubset(shot):
            yield raw, photo


def _split_into_shots(root: Path, paths: list[str]) -> list[list[str]]:
    with suppress(UnreadablePhotoError):
        descriptions = {path: read_file_metadata(root / path) for path in paths}
        readable = {path: descriptions[path] for path in paths if not descriptions[path].problem}
        return list(find_shots(readable))
    return []


def _get_stem(path: str) -> str:
    return path.rpartition(".")[0]


def _add_skip_reasons(root: Path, tasks: list[SidecarTask]) -> Iterator[SidecarTask]:
    """Mark the sidecars in an Apple Photos library, and those that are hard links to another."""

    @cache
    def is_in_apple_library(directory: Path) -> bool:
        return is_in_bundle(directory) or is_in_bundle(directory.resolve())

    tasks_by_inode: dict[tuple[int, int], list[SidecarTask]] = defaultdict(list)
    for task in tasks:
        with suppress(OSError):
            if (status := (root / task.sidecar).lstat()).st_nlink > 1:
                tasks_by_inode[status.st_dev, status.st_ino].append(task)
    reasons: dict[str, str] = {}
    for first, *others in tasks_by_inode.values():
        reasons |= {task.sidecar: f"is a hard link to {first.sidecar}" for task in others}
        if conflicting := [task for task in others if task.tags != first.tags]:
            reasons[first.sidecar] = f"is a hard link to {conflicting[0].sidecar}"
    for task in tasks:
        reason = reasons.get(task.sidecar, task.skip_reason)
        if is_in_apple_library((root / task.sidecar).parent):
            reason = "is in an Apple Photos library, where nothing is written"
        yield task._replace(skip_reason=reason)


def _run_tasks(root: Path, tasks: list[SidecarTask], preview: bool) -> list[SidecarResult]:
    tasks, results = list(_add_skip_reasons(root, tasks)), []
    run_task = partial(_run_task, root, preview)
    with create_progress_bar("Sidecars", len(tasks), "files") as progress:
        for result in map_with_prefetch(run_task, tasks, worker_count=WORKER_COUNT, max_pending=64):
            if result.action != KEEP or result.task.tags:
                results.append(result)
            progress.update()
    return sorted(results, key=lambda result: result.task.sidecar)


def _run_task(root: Path, preview: bool, task: SidecarTask) -> SidecarResult:
    path = root / task.sidecar
    try:
        if task.skip_reason and task.tags:
            raise SidecarError(task.skip_reason)
        if not (preview or task.skip_reason):
            recover_sidecar(path)
        old_data = read_sidecar(path) if os.path.lexists(path) else None
        new_data = _build_content(root, task, old_data)
        if new_data == old_data:
            return SidecarResult(task, KEEP)
        if task.skip_reason:
            raise SidecarError(task.skip_reason)
        if path.is_symlink():
            raise SidecarError("is a link, whose target may be another photo's sidecar")
        if old_data is not None and not path.stat().st_mode & stat.S_IWUSR:
            raise SidecarError("is read-only")
    except (SidecarError, UserError) as error:
        return SidecarResult(task, SKIP, str(error))
    except UnreadablePhotoError as error:
        return SidecarResult(task, SKIP, f"would hide its photo's keywords ({error})")
    except OSError as error:
        return SidecarResult(task, SKIP, f"cannot be read: {error.strerror}")
    try:
        if not preview and new_data is None:
            path.unlink()
        elif not preview and new_data:
            save_sidecar(path, new_data, photo_path=root / str(task.raw or task.photo))
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS:
            raise
        return SidecarResult(task, SKIP, f"cannot be written: {error.strerror}", write_failed=True)
    return SidecarResult(
        task, DELETE if new_data is None else CREATE if old_data is None else UPDATE
    )


def _build_content(root: Path, task: SidecarTask, old_data: bytes | None) -> bytes | None:
    """Return the new content of the sidecar, or None if it should not exist."""
    document = SidecarDocument() if old_data is None else SidecarDocument(old_data, task.sidecar)
    if not (task.tags or document.is_tagged):
        return old_data
    created, is_copy = old_data is None or document.was_created, False
    if task.short_sidecar and (old_data is None or document.is_generated):
        if short_document := _read_user_sidecar(root, task.short_sidecar):
            document, is_copy = short_document, True
    elif task.has_foreign_short and document.is_generated:
        document = SidecarDocument()
    if task.tags and task.photo:
        document.set_tags(
            task.tags,
            _read_masked_metadata(root, task, task.photo),
            created=created,
            is_copy=is_copy,
            raw_extension=task.raw and task.raw.rpartition(".")[2].upper(),
        )
        return document.data
    document.remove_tags()
    return None if is_copy or (created and document.is_empty) else document.data


def _read_masked_metadata(root: Path, task: SidecarTask, photo: str) -> PhotoMetadata:
    """Merge the metadata of `photo`, its RAW file and its full sidecar. The later source wins."""
    keywords, properties = read_photo_metadata(root / photo)
    if task.raw and task.raw != photo:
        raw_metadata = read_photo_metadata(root / task.raw)
        keywords = {field: keywords[field] + raw_metadata.keywords[field] for field in FIELDS}
        properties |= raw_metadata.properties
    if task.full_sidecar:
        with suppress(SidecarError, OSError):  # Its own task reports the error.
            if not (xmp := Xmp(read_sidecar(root / task.full_sidecar))).is_generated:
                keywords[SUBJECT] += read_keywords(xmp)[SUBJECT]
                xmp.discard_copied_properties()
                properties |= read_properties(xmp)
    return PhotoMetadata(keywords, properties)


def _read_user_sidecar(root: Path, path: str) -> SidecarDocument | None:
    """Read the sidecar at `path`. Return None if it is generated, or another task deleted it."""
    try:
        document = SidecarDocument(read_sidecar(root / path), path)
    except FileNotFoundError:
        return None
    except SidecarError as error:
        raise SidecarError(f"would shadow {Path(path).name}, which {error}") from None
    return None if document.is_generated else document
