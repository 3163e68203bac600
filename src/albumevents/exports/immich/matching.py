"""Match photos to Immich's assets: by path in an external library, and otherwise by SHA-1."""

import base64
import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from io import BufferedIOBase, BytesIO
from itertools import batched
from os.path import commonprefix
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from albumevents.concurrency import map_with_prefetch
from albumevents.exports.immich.client import PAGE_SIZE, ImmichClient
from albumevents.exports.report import Progress
from albumevents.exports.results import READER_COUNT, Results, get_hashes_by_path
from albumevents.exports.selection import Selection
from albumevents.storage.access import AllowedReaders, restrict_new_files
from albumevents.storage.shards import ShardWriter, read_shards
from albumevents.storage.user_cache import get_cache_directory

CACHE_BATCH_SIZE = 20


class AssetFile(NamedTuple):
    asset_id: str
    owner_id: str
    path: str


ExternalFiles = dict[tuple[str, int | None], list[AssetFile]]
"""The files of external libraries, keyed by file name and size."""


def match_assets(selection: Selection, client: ImmichClient, progress: Progress) -> dict[str, str]:
    """Return the asset id for each photo path that Immich has, including hidden photos.

    Only selected photos are hashed, so an uploaded photo outside `selection` is matched only if
    an earlier export cached its checksum.
    """
    results = selection.results
    by_checksum: dict[str, list[AssetFile]] = defaultdict(list)
    external_files: ExternalFiles = defaultdict(list)
    owner_ids = set()
    for asset_count, asset in enumerate(client.search_assets(with_exif=True), 1):
        if asset_count % PAGE_SIZE == 0:
            progress("Listing Immich's photos", asset_count, len(results.photos))
        if not (asset.is_trashed or asset.is_offline or asset.visibility in ("hidden", "locked")):
            owner_ids.add(asset.owner_id)
            file = AssetFile(asset.id, asset.owner_id, asset.original_path)
            size = asset.exif_info.file_size_in_byte if asset.exif_info else None
            # `libraryId` is optional, and an external file's checksum may be of its content.
            has_path_checksum = asset.checksum == _hash_file(BytesIO(f"path:{file.path}".encode()))
            if has_path_checksum or asset.library_id or file.path.startswith(f"{results.root}/"):
                external_files[_get_reversed_components(file.path)[0], size].append(file)
            if not has_path_checksum:
                by_checksum[asset.checksum].append(file)
    # A partner's assets are listed too, but cannot be tagged.
    user_id = client.get_user_id() if len(owner_ids) > 1 else None
    hashes = get_hashes_by_path(results.photos) | results.hidden_hashes
    asset_ids = dict(_match_by_path(results, hashes, external_files, user_id))
    if by_checksum:
        required = get_hashes_by_path(selection.photos) | results.hidden_hashes
        paths_by_hash = {
            photo_hash: results.root / path
            for path, photo_hash in required.items()
            if path not in asset_ids and path in results.signatures
        }
        checksums = _get_checksums(paths_by_hash, progress)
        for path, photo_hash in hashes.items():
            if path not in asset_ids and (files := by_checksum.get(checksums.get(photo_hash, ""))):
                best = min(files, key=lambda file: (file.owner_id != user_id, file.asset_id))
                asset_ids[path] = best.asset_id
    return asset_ids


def _match_by_path(
    results: Results, paths: Iterable[str], external_files: ExternalFiles, user_id: str | None
) -> Iterator[tuple[str, str]]:
    """Yield each path with its asset id, comparing suffixes since Immich's mount point differs.

    Among files of equal name and size, a pair matches if its common suffix is strictly the longest.
    """
    by_photo, by_asset = defaultdict(list), defaultdict(list)
    for path in paths if external_files else ():
        if signature := results.signatures.get(path):
            parts, depth = _get_reversed_components(f"{results.root}/{path}"), path.count("/") + 1
            # With a known size, the parent directory must match. Without, the whole relative path.
            for size, min_depth in (
                (int(signature.partition(":")[0]), min(depth, 2)),
                (None, depth),
            ):
                for file in external_files.get((parts[0], size), ()):
                    common_depth = len(commonprefix([parts, _get_reversed_components(file.path)]))  # noqa: RUF071
                    if common_depth >= min_depth:
                        score = (common_depth, file.owner_id == user_id)
                        by_photo[path].append((score, file.asset_id))
                        by_asset[file.asset_id].append(((common_depth, True), path))
    for path, candidates in by_photo.items():
        asset_id = _get_unique_best_match(candidates)
        if asset_id and _get_unique_best_match(by_asset[asset_id]) == path:
            yield path, asset_id


def _get_reversed_components(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).split("/")[::-1]


def _get_unique_best_match(candidates: list[tuple[tuple[int, bool], str]]) -> str | None:
    (best_score, best), *others = sorted(set(candidates), reverse=True)
    return None if others and others[0][0] == best_score else best


def _get_checksums(paths_by_hash: Mapping[str, Path], progress: Progress) -> dict[str, str]:
    """Return the user's cache of SHA-1 checksums by photo hash, after adding `paths_by_hash`."""
    checksums: dict[str, str] = {}
    restrict_new_files(cache_directory := get_cache_directory() / "sha1", AllowedReaders())
    for _, shard in read_shards(cache_directory):
        checksums.update(
            zip(shard["photo_hash"].to_pylist(), shard["sha1"].to_pylist(), strict=True)
        )
    missing_hashes = [photo_hash for photo_hash in paths_by_hash if photo_hash not in checksums]

    def compute_checksum(photo_hash: str) -> tuple[str, str]:
        with paths_by_hash[photo_hash].open("rb") as file:
            return photo_hash, _hash_file(file)

    cached_count = len(checksums)
    computed = map_with_prefetch(
        compute_checksum, missing_hashes, worker_count=READER_COUNT, max_pending=2 * READER_COUNT
    )
    with ShardWriter(cache_directory) as writer:
        for batch in map(dict, batched(computed, CACHE_BATCH_SIZE)):
            writer.add(pa.table({"photo_hash": list(batch), "sha1": list(batch.values())}))
            checksums |= batch
            progress("Reading photos", len(checksums) - cached_count, len(missing_hashes))
    return checksums


def _hash_file(file: BufferedIOBase) -> str:
    sha1 = hashlib.file_digest(file, lambda: hashlib.sha1(usedforsecurity=False))
    return base64.b64encode(sha1.digest()).decode()
