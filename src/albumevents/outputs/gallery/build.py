"""Write the gallery on disk: one page, with its scripts, its data and the thumbnails."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa

from albumevents.outputs.gallery.document import (
    INDEX,
    build_overview,
    read_assets,
    render_index_page,
)
from albumevents.outputs.gallery.groups import (
    CHUNK_PATTERN,
    describe_groups,
    find_corrected_albums,
    split_visible_photos,
)
from albumevents.outputs.gallery.thumbnail_files import add_thumbnails, get_thumbnail_path
from albumevents.storage.access import get_readers_at
from albumevents.storage.files import write_atomically

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Library:
    """The tables that the gallery shows."""

    root: Path
    """The directory that the photos' paths are relative to."""
    photos: pa.Table
    albums: pa.Table
    corrections: pa.Table
    synthetic: bool = False


@dataclass(frozen=True)
class Gallery:
    """The result of `build_gallery`."""

    files: list[Path]
    """A sample of its files, large enough to detect a deleted directory."""
    complete: bool
    """True if every photo has its thumbnail."""


def build_gallery(
    library: Library, output_directory: Path, *, store: Path, threads: int = 1
) -> Gallery:
    """Write the gallery of `library` to `output_directory`, and remove its stale files.

    Thumbnails are copied from `store`, and those that it lacks are made with `threads` workers.
    """
    photos, _ = split_visible_photos(library.photos)
    paths = dict(zip(photos["photo_hash"].to_pylist(), photos["path"].to_pylist(), strict=True))
    thumbnails = output_directory / "thumbnails"
    missing_hashes, stale_paths = add_thumbnails(
        thumbnails, paths, root=library.root, store=store, threads=threads
    )
    if missing_hashes:
        log.warning("Cannot read %s for its thumbnail.", library.root / paths[min(missing_hashes)])
    sampled_hashes = {key[:2]: key for key in paths if key not in missing_hashes}.values()
    del photos, paths  # The groups need as much memory again.

    summaries, chunk_paths = [], []
    (output_directory / CHUNK_PATTERN).parent.mkdir(parents=True, exist_ok=True)
    corrected_albums = find_corrected_albums(library.corrections)
    for group in describe_groups(library.photos, library.albums, corrected_albums):
        summaries.append(group.summary)
        chunk_paths += [
            _write_chunk(output_directory / name, script) for name, script in group.chunks.items()
        ]
    asset_paths = [
        _write_file(output_directory / name, content) for name, content in read_assets().items()
    ]
    page_data = build_overview(
        summaries, mode="disk", name=library.root.name, synthetic=library.synthetic
    )
    originals = quote(os.fsencode(os.path.relpath(library.root, output_directory))) + "/"
    _write_file(output_directory / INDEX, render_index_page({**page_data, "originals": originals}))
    # Deleted last, since the previous page refers to them.
    for path in (*stale_paths, *set(output_directory.glob(CHUNK_PATTERN)).difference(chunk_paths)):
        path.unlink(missing_ok=True)
    samples = [get_thumbnail_path(thumbnails, key) for key in sampled_hashes]
    return Gallery([*asset_paths, *chunk_paths, *samples], complete=not missing_hashes)


def _write_chunk(path: Path, script: bytes) -> Path:
    """Write a data chunk unless it exists at full size. Atomic writes are too slow for these."""
    if not path.exists() or path.stat().st_size != len(script):
        path.write_bytes(script)
        if readers := get_readers_at(path.parent):
            readers.restrict(path)
    return path


def _write_file(path: Path, content: bytes) -> Path:
    with write_atomically(path) as temporary:
        temporary.write_bytes(content)
    return path
