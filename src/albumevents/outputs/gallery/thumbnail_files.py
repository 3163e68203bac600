"""Synchronize a directory of thumbnails with the library, writing only missing files."""

import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from albumevents.features.extract import extract_features
from albumevents.features.store import FeatureStore
from albumevents.features.thumbnails import THUMBNAIL_FEATURE, ThumbnailExtractor
from albumevents.storage.access import get_readers_at
from albumevents.storage.files import compute_digest
from albumevents.storage.shards import read_shard_files

log = logging.getLogger(__name__)

# Thumbnails that are made in another way get other names, and so replace these.
SUFFIX = f"-{compute_digest(ThumbnailExtractor.space.identity)[:4]}.jpg"
ID_LENGTH = 16


def get_thumbnail_id(photo_hash: str) -> str:
    """Return the prefix of `photo_hash` that names its thumbnail."""
    return photo_hash[:ID_LENGTH]


def get_thumbnail_path(directory: Path, photo_hash: str) -> Path:
    """Return the path of the thumbnail of `photo_hash` under `directory`."""
    return directory / _get_relative_path(photo_hash)


def _get_relative_path(photo_hash: str) -> str:
    return f"{photo_hash[:2]}/{get_thumbnail_id(photo_hash)}{SUFFIX}"


def add_thumbnails(
    directory: Path, photos: Mapping[str, str], *, root: Path, store: Path, threads: int
) -> tuple[set[str], list[Path]]:
    """Write the missing thumbnails of `photos`, paths below `root` by hash, to `directory`.

    Return the hashes left without a thumbnail, and the files that none of `photos` needs.
    """
    missing, stale_paths = {get_thumbnail_id(key) + SUFFIX: key for key in photos}, []
    for file in _iterate_files(directory):
        if file.name not in missing:
            stale_paths.append(Path(file))
        elif file.stat().st_size:  # A power failure can leave a recently written file empty.
            del missing[file.name]
    thumbnail_store = FeatureStore(store, ThumbnailExtractor.space)
    unstored_hashes = _copy_thumbnails(thumbnail_store, set(missing.values()), directory)
    if unstored_hashes:  # Create the thumbnails of a data set, and those lost with a damaged shard.
        originals = {key: root / photos[key] for key in unstored_hashes}
        extract_features(originals, [THUMBNAIL_FEATURE], store=store, threads=threads, device="cpu")
        unstored_hashes = _copy_thumbnails(thumbnail_store, unstored_hashes, directory)
    log.info(
        "Thumbnails: %d new, %d kept.",
        len(missing) - len(unstored_hashes),
        len(photos) - len(missing),
    )
    return unstored_hashes, stale_paths


def _iterate_files(directory: Path) -> Iterator[os.DirEntry[str]]:
    for subdirectory in directory.glob("[0-9a-f][0-9a-f]"):
        yield from [
            file for file in os.scandir(subdirectory) if file.name.startswith(subdirectory.name)
        ]


def _copy_thumbnails(store: FeatureStore, keys: set[str], directory: Path) -> set[str]:
    """Copy the thumbnails of `keys` from `store` to `directory`. Return the keys that it lacks."""
    remaining_keys, readers = set(keys), get_readers_at(directory)
    for prefix in {key[:2] for key in keys}:
        (directory / prefix).mkdir(parents=True, exist_ok=True)
    shards = set(store.locate_keys(keys).values()) if keys else set()
    for _, shard in read_shard_files(sorted(shards)):
        for key, jpeg in zip(shard["key"].to_pylist(), shard["value"].to_pylist(), strict=True):
            if key in remaining_keys:
                _write_thumbnail(path := f"{directory}/{_get_relative_path(key)}", jpeg)
                if readers:
                    readers.restrict(path)
                remaining_keys.remove(key)
    return remaining_keys


def _write_thumbnail(path: str, jpeg: bytes) -> None:
    """Write `jpeg` directly, since atomic writes are too slow. A kill leaves it whole or empty."""
    try:
        with open(path, "wb") as file:  # noqa: PTH123 (a `Path` adds a quarter to the time)
            file.write(jpeg)
    except OSError:
        Path(path).unlink(missing_ok=True)
        raise
