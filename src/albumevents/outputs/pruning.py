"""Remove the stored features and cached data of hidden, excluded and deleted photos."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Sequence, Set
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.errors import UserError, summarize_error
from albumevents.features.thumbnails import ThumbnailExtractor
from albumevents.library.catalog.hidden import read_hidden_paths
from albumevents.library.catalog.scan_cache import read_scanned_fingerprints
from albumevents.library.labels import TRASHED
from albumevents.progress import replace_unprintable
from albumevents.storage import layout
from albumevents.storage.locks import acquire_results_lock
from albumevents.storage.records import read_record
from albumevents.storage.shards import ShardWriter, list_shards, read_shard_files
from albumevents.storage.store_users import list_store_users
from albumevents.storage.tables import read_result_table
from albumevents.storage.user_cache import get_cache_directory

TEXT_SPACE_NAME = "prompts"
SCRATCH_PREFIX = ".pruning-"


class PruneReport(NamedTuple):
    results_directories: list[Path]
    """The results directories whose features were kept."""
    removed_counts: Counter[str]
    """The number of removed rows by the name of their feature space, such as `thumbnail`."""


def locate_store(results_directories: Sequence[Path], *, allow_shared: bool) -> Path:
    """Return the store that the last run in each of `results_directories` used.

    Raises `UserError` if there is no such single store, or if it is outside these directories
    and `allow_shared` is false.
    """
    stores = set()
    for results in results_directories:
        record = read_record(results / layout.RECORD) or read_record(
            results / layout.CATALOG_RECORD
        )
        if not record:
            raise UserError(f"{results} is not the results directory of a run: check --results.")
        stores.add(Path(record["settings"].get("store") or results / layout.STORE).resolve())
    store, *other_stores = sorted(stores)
    if other_stores:
        raise UserError(f"{store} and {other_stores[0]} are different stores: prune each in turn.")
    if not store.is_dir():
        raise UserError(f"The store {store} does not exist: if it is on a drive, mount it.")
    if not (allow_shared or any(map(store.is_relative_to, results_directories))):
        raise UserError(
            f"Other libraries may use {store}, and versions before 0.5.0 did not record them. "
            "List the known ones with --dry-run, add any others to --results, then pass --shared."
        )
    return store


def format_report(report: PruneReport, *, dry_run: bool) -> str:
    """Return the lines that `albumevents prune` prints."""
    counts = ", ".join(f"{count:,} {name}" for name, count in sorted(report.removed_counts.items()))
    lines = [f"Keeping the features of {path}" for path in report.results_directories]
    lines.append(f"{'Would remove' if dry_run else 'Removed'} entries: {counts or 'none'}.")
    return "\n".join(map(replace_unprintable, lines))


def prune_store(
    store: Path, results_directories: Sequence[Path], *, dry_run: bool = False
) -> PruneReport:
    """Remove the rows of `store` that no library uses, and the thumbnails of hidden photos.

    The libraries are `results_directories` and those registered in the store, each as of its last
    run. No photo directory is read. The user's cache of encoded texts is emptied too.

    Raises `UserError`, and removes nothing, if a library is being run or cannot be read.
    """
    spaces = [path.parent for path in sorted(store.glob("*/space.json"))]
    # A run registers before it writes, so every shard listed here belongs to a user listed below.
    shards_by_space = {space: list_shards(space) for space in spaces}
    users = sorted({path.resolve() for path in (*results_directories, *list_store_users(store))})
    removed_counts = Counter[str]()
    with ExitStack() as locks:
        for results in users:
            locks.enter_context(acquire_results_lock(results))
        used_hashes = {key for results in users for key in _read_used_hashes(results)}
        visible_hashes = {key for results in users for key in _read_visible_hashes(results)}
        for space, shards in shards_by_space.items():
            name = space.name.rpartition("-")[0]
            kept_hashes = visible_hashes if name == ThumbnailExtractor.space.name else used_hashes
            removed_counts[name] += _prune_shards(shards, kept_hashes, dry_run=dry_run)
        text_spaces = list(get_cache_directory().glob(f"{TEXT_SPACE_NAME}-*/"))
        for space in text_spaces:
            removed_counts["text"] += _prune_shards(list_shards(space), set(), dry_run=dry_run)
        if not dry_run:
            _remove_stale_files([*spaces, *text_spaces])
            _remove_cached_metadata(store)
    return PruneReport(users, +removed_counts)


def _read_columns(path: Path, columns: list[str]) -> pa.Table:
    try:
        return read_result_table(path, columns)
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"Cannot read {path} ({summarize_error(error)}): run that library again, then prune."
        ) from None


def _read_used_hashes(results: Path) -> set[str]:
    """Return the hashes in the tables and scan caches, which also cover the example photos."""
    cache_directories = [results / layout.SCAN_CACHE, *(results / layout.EXAMPLES_CACHE).glob("*/")]
    hashes = {
        key for directory in cache_directories for _, key in read_scanned_fingerprints(directory)
    }
    for path in filter(Path.exists, (results / layout.CATALOG, results / layout.PHOTOS)):
        hashes.update(_read_columns(path, ["photo_hash"])["photo_hash"].to_pylist())
    return hashes


def _read_visible_hashes(results: Path) -> list[str]:
    """Return the hashes of the catalog's photos that are neither hidden nor trashed."""
    if not (path := results / layout.CATALOG).exists():
        return []
    catalog = _read_columns(path, ["path", "photo_hash", "junk"])
    is_hidden = pc.is_in(catalog["path"], pa.array(read_hidden_paths(results), pa.string()))
    is_hidden = pc.or_(is_hidden, pc.equal(catalog["junk"], TRASHED).fill_null(False))
    hashes: list[str] = catalog["photo_hash"].filter(pc.invert(is_hidden)).to_pylist()
    return hashes


def _prune_shards(shards: Sequence[Path], kept_keys: Set[str], *, dry_run: bool) -> int:
    """Remove the rows whose key is not in `kept_keys`, and return their number."""
    removed_count = 0
    for path, keys in read_shard_files(shards, ["key"]):
        is_kept = [key in kept_keys for key in keys["key"].to_pylist()]
        removed_count += is_kept.count(False)
        if not (dry_run or all(is_kept)):
            for _, shard in read_shard_files([path] if any(is_kept) else []):
                _write_replacement(path, shard.filter(pa.array(is_kept)))
            path.unlink(missing_ok=True)
    return removed_count


def _write_replacement(path: Path, rows: pa.Table) -> None:
    """Add `rows` as a shard with the age, metadata, group and mode of the shard at `path`."""
    metadata = {key.decode(): text.decode() for key, text in (rows.schema.metadata or {}).items()}
    # Only its owner can enter this directory, so a private shard is never readable by others.
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=path.parent) as directory:
        with ShardWriter(Path(directory), **metadata) as writer:
            writer.add(rows)
        (new_path,) = list_shards(Path(directory))
        with suppress(OSError):  # Some file systems have no modes.
            shutil.copymode(path, new_path)
            os.chown(new_path, -1, path.stat().st_gid)
        timestamp = path.stem.partition("-")[0]
        new_path.rename(path.with_name(f"{timestamp}-{new_path.name.partition('-')[2]}"))


def _remove_stale_files(spaces: Collection[Path]) -> None:
    """Remove damaged shards, and the temporary directories of an interrupted prune."""
    for space in spaces:
        for path in space.glob("*.damaged"):
            path.unlink()
        for directory in space.glob(f"{SCRATCH_PREFIX}*/"):
            shutil.rmtree(directory)


def _remove_cached_metadata(store: Path) -> None:
    """Remove the captions that `label_photos` cached in `store`. The content hashes stay."""
    for path in store.glob(f"libraries/*/{layout.SCAN_CACHE}/*"):
        if path.is_file():
            path.unlink()
        elif path.name != "hashes":
            shutil.rmtree(path)
