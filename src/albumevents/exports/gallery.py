"""Export a static page to share, with previews in place of the originals."""

import hashlib
import io
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from albumevents.concurrency import map_with_prefetch
from albumevents.errors import UnreadablePhotoError, UserError
from albumevents.exports.destination import Destination, ManifestEntry, StagedBatch
from albumevents.exports.report import Progress, Report, format_count, format_example, no_progress
from albumevents.exports.results import get_hashes_by_path
from albumevents.exports.selection import Selection, drop_trashed, filter_presentable
from albumevents.outputs.gallery.document import INDEX, build_shared_page, get_shared_image_paths
from albumevents.outputs.previews import LONG_SIDE, QUALITY, render_preview

THUMBNAIL_SIDE = 720
PREVIEW_CONTENT_KEY = f"{LONG_SIDE} {THUMBNAIL_SIDE} {QUALITY}"
# The size of both previews of a detailed photo.
MAX_PREVIEW_BYTES = 1_000_000
MAX_DECODERS = 8
PAGE_DATA = re.compile(rb'<script type="application/json" id="library">(.*?)</script>')


def export_gallery(
    selection: Selection,
    destination: Path | str,
    *,
    title: str | None = None,
    prune: bool = False,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """Write a page of exactly `selection` to `destination`, or update the page that is there.

    A page of other photos is replaced only with `prune`. If `title` is None, an updated page
    keeps the title that it was given; an empty `title` restores the default.
    """
    results, output = selection.results, Destination(destination, "gallery", selection.results)
    photos, notes = filter_presentable(selection.photos, results, selection.removed_paths)
    kept_count, dropped_count = _compare_with_existing_page(selection, output)
    is_same_page = kept_count > dropped_count
    if dropped_count and not (is_same_page or prune):
        raise UserError(
            f"{output.directory} contains another page, which would lose "
            f"{format_count(dropped_count, 'photo')}: choose another directory, or replace that "
            "page with `albumevents export gallery --prune`."
        )
    if title is None and is_same_page:
        title = _read_custom_title(output)
    albums = selection.albums.filter(pc.is_in(selection.albums["album"], photos["album"].unique()))
    title = title or _get_default_title(albums["title"].to_pylist())
    paths_by_hash = {photo_hash: path for path, photo_hash in get_hashes_by_path(photos).items()}
    page_files = build_shared_page(photos, albums, title)
    expected = _get_content_keys(paths_by_hash, page_files)
    new_paths, outdated_entries = _plan_changes(output, expected)
    to_render = {
        photo_hash: path
        for photo_hash, path in paths_by_hash.items()
        if new_paths.intersection(get_shared_image_paths(photo_hash))
    }
    sizes = (int(results.signatures[path].partition(":")[0]) for path in to_render.values())
    output.validate_free_space(
        [*(min(2 * size, MAX_PREVIEW_BYTES) for size in sizes), *map(len, page_files.values())]
    )
    if not dry_run:
        with output.open_for_writing(paths_by_hash.values()):
            if failed := _write_previews(output, results.root, to_render, new_paths, progress):
                example = format_example([paths_by_hash.pop(photo_hash) for photo_hash in failed])
                if not paths_by_hash:
                    raise UserError(
                        f"Cannot read any of the photos{example}: check {results.root}."
                    )
                notes.append(f"Cannot read {format_count(len(failed), 'photo')}{example}.")
                photos = photos.filter(pc.is_in(photos["photo_hash"], pa.array([*paths_by_hash])))
                page_files = build_shared_page(photos, albums, title)
                expected = _get_content_keys(paths_by_hash, page_files)
            # The old page stays complete up to this point.
            for entry in _find_outdated_entries(output, expected):
                output.remove_file(entry)
            missing = {
                path: data for path, data in page_files.items() if path not in output.entries
            }
            output.publish_batch(_stage_files(output, missing, expected))
    removed = [entry.path for entry in outdated_entries if entry.path not in new_paths]
    sources = {
        preview_path: f" <- {path}"
        for photo_hash, path in paths_by_hash.items()
        for preview_path in get_shared_image_paths(photo_hash)
    }
    written_files = [path + sources.get(path, "") for path in expected if path in new_paths]
    return Report(
        [*(("remove", path) for path in removed), *(("write", path) for path in written_files)],
        f"A page of {format_count(len(paths_by_hash), 'photo')} at {output.directory / INDEX}: "
        f"{format_count(len(written_files), 'file')} written, {len(removed):,} removed, "
        f"{len(expected) - len(written_files):,} unchanged.",
        selection.notes + notes,
    )


def _compare_with_existing_page(selection: Selection, output: Destination) -> tuple[int, int]:
    """Count the photos of the existing page that pass the selection's limits, and that do not.

    A photo that the user has hidden, trashed or taken out of its album must leave the page anyway,
    and counts as neither. So does a photo missing from the library, unless none is kept: the page
    may then be from another library, such as an earlier memory card.
    """
    previews = {
        path for path, entry in output.entries.items() if entry.content_key == PREVIEW_CONTENT_KEY
    }
    if not previews or INDEX not in output.entries:
        return 0, 0

    def find_previews(photos: pa.Table) -> set[str]:
        hashes = photos["photo_hash"].to_pylist()
        return previews.intersection(get_shared_image_paths(photo_hash)[1] for photo_hash in hashes)

    results, visible = selection.results, drop_trashed(selection.results.photos)
    is_removed = pc.is_in(visible["path"], pa.array(results.removed_paths, pa.string()))
    existing_previews = find_previews(selection.candidates)
    dropped_count = len(find_previews(visible.filter(pc.invert(is_removed))) - existing_previews)
    if not existing_previews:  # Each photo has two previews.
        dropped_count += max(len(previews) // 2 - len(find_previews(results.catalog)), 0)
    return len(existing_previews), dropped_count


def _get_default_title(album_titles: list[str]) -> str:
    return album_titles[0] if len(album_titles) == 1 else "Photos"


def _read_custom_title(output: Destination) -> str | None:
    """Return the title of the existing page, or None if it has the default title."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if match := PAGE_DATA.search((output.directory / INDEX).read_bytes()):
            page = json.loads(match[1])
            album_titles = [group["title"] for group in page["groups"] if group["album"]]
            return None if page["name"] == _get_default_title(album_titles) else str(page["name"])
    return None


def _get_content_keys(
    paths_by_hash: Mapping[str, str], page_files: Mapping[str, bytes]
) -> dict[str, str]:
    """Return the `content_key` of each file that the page needs, by path."""
    previews = (path for photo_hash in paths_by_hash for path in get_shared_image_paths(photo_hash))
    digests = {path: hashlib.sha256(data).hexdigest() for path, data in page_files.items()}
    return dict.fromkeys(previews, PREVIEW_CONTENT_KEY) | digests


def _find_outdated_entries(output: Destination, expected: Mapping[str, str]) -> list[ManifestEntry]:
    """Return the outdated files, including those that a power failure has left empty."""
    return [
        entry
        for path, entry in output.entries.items()
        if entry.content_key != expected.get(path) or _is_truncated(output, entry)
    ]


def _is_truncated(output: Destination, entry: ManifestEntry) -> bool:
    return not output.is_unedited(entry) and not (output.directory / entry.path).lstat().st_size


def _plan_changes(
    output: Destination, expected: Mapping[str, str]
) -> tuple[set[str], list[ManifestEntry]]:
    """Return the paths to write and the entries to remove.

    Raises `UserError` if that affects a user's file, which must be neither lost nor shared.
    """
    outdated = _find_outdated_entries(output, expected)
    user_paths = [
        entry.path
        for entry in outdated
        if not (_is_truncated(output, entry) or output.is_unedited(entry, verify_hash=True))
    ]
    user_paths += (
        path for path in expected if path not in output.entries and output.find_existing(path)
    )
    if user_paths:
        raise UserError(
            f"The page would replace {format_count(len(user_paths), 'file')} that you created or "
            f"edited in {output.directory}{format_example(user_paths)}: move those away, or "
            "choose another directory."
        )
    current_paths = output.entries.keys() - {entry.path for entry in outdated}
    return expected.keys() - current_paths, outdated


def _write_previews(
    output: Destination,
    root: Path,
    paths_by_hash: Mapping[str, str],
    new_paths: set[str],
    progress: Progress,
) -> list[str]:
    """Write the previews in `new_paths`, and return the hashes of the unreadable photos."""

    def stage_previews(photo_hash: str) -> StagedBatch | None:
        try:
            large_preview = render_preview(root / paths_by_hash[photo_hash])
        except UnreadablePhotoError:
            return None
        previews = zip(
            get_shared_image_paths(photo_hash),
            (_create_thumbnail(large_preview), large_preview),
            strict=True,
        )
        files = {path: jpeg for path, jpeg in previews if path in new_paths}
        return _stage_files(output, files, dict.fromkeys(files, PREVIEW_CONTENT_KEY))

    failed_hashes, worker_count = [], min(psutil.cpu_count() or 1, MAX_DECODERS)
    batches = map_with_prefetch(
        stage_previews, paths_by_hash, worker_count=worker_count, max_pending=2 * worker_count
    )
    for done_count, (photo_hash, batch) in enumerate(zip(paths_by_hash, batches, strict=True), 1):
        if batch:
            for outdated in (entry for entry in batch.entries if entry.path in output.entries):
                output.remove_file(outdated)
            output.publish_batch(batch)
        else:
            failed_hashes.append(photo_hash)
        progress("Making previews", done_count, len(paths_by_hash))
    return failed_hashes


def _create_thumbnail(jpeg: bytes) -> bytes:
    image = Image.open(io.BytesIO(jpeg))
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE), reducing_gap=1)
    image.save(buffer := io.BytesIO(), "JPEG", quality=QUALITY)
    return buffer.getvalue()


def _stage_files(
    output: Destination, files: Mapping[str, bytes], content_keys: Mapping[str, str]
) -> StagedBatch:
    def write_file(entry: ManifestEntry, temporary_path: str) -> str:
        Path(temporary_path).write_bytes(files[entry.path])
        return hashlib.sha256(files[entry.path]).hexdigest()

    return output.stage_files(
        (ManifestEntry(path, content_keys[path]) for path in files), write_file
    )
