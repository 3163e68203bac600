"""Build the catalog of a photo directory or a data set."""

import logging
import time
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path

import numpy as np
import pyarrow as pa

from albumevents.concurrency import map_with_prefetch
from albumevents.errors import UnreadablePhotoError, UserError
from albumevents.library.catalog.clocks import convert_to_local_times
from albumevents.library.catalog.external_metadata import ExternalMetadata, read_external_metadata
from albumevents.library.catalog.file_reader import ReadOutcome, ReadRequest, read_files
from albumevents.library.catalog.hidden import mark_rejected
from albumevents.library.catalog.metadata_fields import clean_text
from albumevents.library.catalog.paired_files import (
    find_shots,
    get_companion_reason,
    group_by_shot_key,
)
from albumevents.library.catalog.reconcile import reconcile_metadata
from albumevents.library.catalog.rows import share_shot_metadata
from albumevents.library.catalog.scan_cache import CacheEntry, ScanCache
from albumevents.library.catalog.signatures import write_signatures
from albumevents.library.datasets.labelled import AlbumMember, Dataset
from albumevents.library.file_names import get_file_kind, is_screenshot
from albumevents.library.labels import TRASHED
from albumevents.library.listing import PhotoFile, list_directory
from albumevents.progress import create_progress_bar
from albumevents.storage.tables import CATALOG, SKIPPED
from albumevents.workers import WorkerKilledError, WorkerPool

log = logging.getLogger(__name__)

MAX_WARNINGS = 5
# Handing each file to a worker, or to Arrow, costs about as much as reading its header.
FILES_PER_BATCH, SAVE_INTERVAL_SECONDS = 16, 1


@dataclass(frozen=True)
class ScanResult:
    """The `CATALOG` and `SKIPPED` tables of a scan."""

    catalog: pa.Table
    skipped: pa.Table
    has_transient_errors: bool
    """True if reading a file failed with a transient error."""
    library_digest: str | None = None
    """The `compute_library_digest` of the directory at the time of the scan."""


def scan_directory(
    root: Path, *, cache: Path, exclude: Sequence[str] = (), threads: int = 1
) -> ScanResult:
    """Catalog the photos under `root`. Each directory is an album, named by its relative path.

    Files unchanged since the last scan are served from the directory `cache`. `exclude` has globs
    to omit, and `threads` is the worker count. Raises `UserError` if no photo is usable.
    """
    listing = list_directory(root, exclude)
    library_metadata = read_external_metadata(root, listing, cache)
    omitted = library_metadata.omitted
    members = [
        AlbumMember(library_metadata.get_album(photo.path), photo)
        for photo in listing.photos
        if photo.path not in omitted
    ]
    for reason, count in Counter(omitted.values()).items():
        if not members:
            raise UserError(f"No photo in {root} can be used: {reason}.")
        log.warning("Warning: %d files are skipped: %s.", count, reason)
    dataset = Dataset(root, members=members, skipped=[*listing.skipped, *omitted.items()])
    for index, (path, problem) in enumerate(library_metadata.problems.items()):
        level = logging.WARNING if index < MAX_WARNINGS else logging.DEBUG
        log.log(level, "Warning: the sidecar %r %s.", path, problem)
    # The relative paths omit the root directory's name, which may describe an occasion.
    titles = {".": clean_text(root.resolve().name), **library_metadata.titles}
    scan = _scan_members(dataset, cache, threads, library_metadata.photos, titles, is_library=True)
    return replace(scan, library_digest=library_metadata.compute_digest(listing))


def scan_dataset(dataset: Dataset, *, cache: Path, threads: int = 1) -> ScanResult:
    """Catalog the photos of `dataset`, whose times and coordinates override those in the files.

    Keywords, captions and people are omitted, because they may leak the labels.
    """
    if dataset.embeddings:
        rows = [
            {"path": file.path, "album": album, "photo_hash": file.fingerprint}
            | {"taken": taken, "time_source": taken and "sheet"}
            for album, file, taken, *_ in dataset.members
        ]
        if dataset.skipped:
            log.warning(
                "Warning: %d embeddings belong to no album in the CSV file.", len(dataset.skipped)
            )
        skipped = [{"path": path, "reason": reason} for path, reason in dataset.skipped]
        catalog = pa.Table.from_pylist(rows, CATALOG).sort_by("path")
        return ScanResult(
            catalog, pa.Table.from_pylist(skipped, SKIPPED), has_transient_errors=False
        )
    scan = _scan_members(dataset, cache, threads, {}, {}, is_library=False)
    columns = scan.catalog.drop_columns(["keywords", "captions", "people"])
    catalog = pa.concat_tables([CATALOG.empty_table(), columns], promote_options="default")
    return replace(scan, catalog=catalog)


def _scan_members(
    dataset: Dataset,
    cache: Path,
    threads: int,
    external_metadata: Mapping[str, ExternalMetadata],
    titles: Mapping[str, str],
    *,
    is_library: bool,
) -> ScanResult:
    reader = _CachingReader(
        dataset.root, (member.file for member in dataset.members), cache, threads
    )
    trashed = {path for path, external in external_metadata.items() if external.trashed}
    primary_paths, companions = reader.read_all_files(trashed)
    entries, unreadable = reader.entries, reader.unreadable
    metadata_by_file = {photo: metadata for photo, (_, metadata) in entries.items() if metadata}
    skipped = [
        *dataset.skipped,
        *companions.items(),
        *(
            (photo.path, metadata.problem)
            for photo, metadata in metadata_by_file.items()
            if metadata.problem
        ),
        *((photo.path, str(error)) for photo, error in unreadable.items()),
    ]
    members = [
        member
        for member in dataset.members
        if (metadata := metadata_by_file.get(member.file)) and not metadata.problem
    ]
    photos = convert_to_local_times(
        [
            reconcile_metadata(
                member.file.path,
                metadata_by_file[member.file],
                external_metadata.get(member.file.path),
            )
            for member in members
        ],
        [member.file.path for member in members],
    )
    columns: dict[str, list[object]] = {name: [] for name in CATALOG.names}
    for member, metadata in zip(members, photos, strict=True):
        if member.taken:
            metadata = metadata._replace(taken=member.taken, time_source="sheet")
        if member.latitude is not None:
            metadata = metadata._replace(latitude=member.latitude, longitude=member.longitude)
        path, (photo_hash, _), embedded = (
            member.file.path,
            entries[member.file],
            metadata_by_file[member.file],
        )
        junk = TRASHED if metadata.trashed else "screenshot" if is_screenshot(path) else None
        row = metadata._asdict() | {
            "path": path,
            "album": member.album,
            "photo_hash": photo_hash,
            "folder_title": titles.get(path, titles.get(member.album)),
            "pixels": embedded.pixels,
            "duration": embedded.duration,
            "copy_of": None,
            "junk": junk if is_library else None,
            "hidden": metadata.hidden,
        }
        for name, column in columns.items():
            column.append(row[name])
    catalog = pa.table(columns, schema=CATALOG)
    paths = [member.file.path for member in members]
    if primary_paths and is_library:
        rows = {path: row for row, path in enumerate(paths)}
        catalog = share_shot_metadata(
            catalog, np.array([rows[primary_paths.get(path, path)] for path in paths])
        )
    catalog = mark_rejected(catalog)
    if companions:
        catalog = catalog.filter([path not in companions for path in paths])
    order = [("path", "ascending"), ("album", "ascending")]
    return ScanResult(
        catalog=catalog.sort_by(order),
        skipped=pa.Table.from_pylist(
            [{"path": path, "reason": reason} for path, reason in skipped], SKIPPED
        ),
        has_transient_errors=any(error.transient for error in unreadable.values()),
    )


class _CachingReader:
    """Reads the files that the scan cache lacks. An unreadable file keeps its cached hash."""

    def __init__(self, root: Path, files: Iterable[PhotoFile], cache: Path, threads: int) -> None:
        self.root, self.cache, self.threads = root, ScanCache(cache), threads
        self.entries = {file: self.cache.get_entry(file) for file in files}
        self.unreadable: dict[PhotoFile, UnreadablePhotoError] = {}
        self.signatures: dict[str, int] = {}

    def read_all_files(self, trashed: Container[str]) -> tuple[dict[str, str], dict[str, str]]:
        """Read all files. Return each paired file's primary path, and each companion's skip reason.

        Both are keyed by path. A companion, which is a paired RAW file or a Live Photo's video, is
        never hashed. `trashed` has the paths that sidecars mark as deleted.
        """
        entries, files = self.entries, {file.path: file for file in self.entries}
        groups = group_by_shot_key(files)
        deferred_paths = {
            path for group in groups for path in group if get_file_kind(path) != "photo"
        }
        uncached_files = [file for file, entry in entries.items() if not entry.description]
        log.info(
            "Scanning photos: %d to read, %d unchanged.",
            len(uncached_files),
            len(entries) - len(uncached_files),
        )
        if hashed_count := sum(bool(entries[file].photo_hash) for file in uncached_files):
            log.info("Reading only the metadata again for %d files.", hashed_count)
        self._read_files(uncached_files, deferred_paths=deferred_paths)
        while True:
            shots: list[list[str]] = []
            for group in groups:
                usable_files = {
                    path: metadata._replace(trashed=path in trashed)
                    for path in group
                    if (metadata := entries[files[path]].description) and not metadata.problem
                }
                shots += find_shots(usable_files)
                deferred_paths.difference_update(set(group).difference(usable_files))
            # Only a shot's primary file is encoded, so verify that it decodes.
            undecoded_files = [
                files[primary]
                for primary, *secondary_paths in shots
                if get_file_kind(primary) == "photo"
                and any(get_file_kind(path) != "video" for path in secondary_paths)
                if (metadata := entries[files[primary]].description) and not metadata.is_decoded
            ]
            if not undecoded_files:
                break
            self._read_files(undecoded_files, needs_decode=True)
        primary_paths = {
            path: primary for primary, *secondary_paths in shots for path in secondary_paths
        }
        companions = {
            path: reason
            for path, primary in primary_paths.items()
            if (reason := get_companion_reason(path, primary))
        }
        standalone_files = (files[path] for path in sorted(deferred_paths.difference(companions)))
        if unhashed_files := [file for file in standalone_files if not entries[file].photo_hash]:
            self._read_files(unhashed_files)
        self.cache.replace(entries.items())
        write_signatures(self.cache.directory, self.signatures)
        failed_paths = {file.path for file in self.unreadable}
        primary_paths = {
            path: primary for path, primary in primary_paths.items() if primary not in failed_paths
        }
        return primary_paths, companions

    def _read_files(
        self,
        files: Sequence[PhotoFile],
        deferred_paths: Container[str] = (),
        *,
        needs_decode: bool = False,
    ) -> None:
        def read_batch(batch: Sequence[PhotoFile]) -> list[tuple[PhotoFile, ReadOutcome]]:
            requests = []
            for file in batch:
                photo_hash, description = self.entries[file]
                needs_hash = not (photo_hash or file.path in deferred_paths)
                requests.append(ReadRequest(file.path, description, needs_hash, needs_decode))
            return list(zip(batch, _read_in_worker(pool, self.root, requests), strict=True))

        pool = WorkerPool(min(self.threads, len(files)), len(self.entries))
        batches = batched(files, FILES_PER_BATCH)
        # Two threads for each worker keep it busy while this process handles results.
        results = map_with_prefetch(
            read_batch, batches, worker_count=2 * self.threads, max_pending=8 * self.threads
        )
        unsaved: dict[PhotoFile, CacheEntry] = {}
        saved_at, title = (
            time.monotonic(),
            "Checking paired files" if needs_decode else "Reading photos",
        )
        with (
            closing(pool),
            self.cache.open_writers(),
            create_progress_bar(title, len(files)) as progress,
        ):
            try:
                for batch in results:
                    for file, outcome in batch:
                        self.entries[file] = unsaved[file] = self._record_outcome(file, outcome)
                    progress.update(len(batch))
                    if time.monotonic() - saved_at >= SAVE_INTERVAL_SECONDS:
                        self.cache.add_entries(unsaved.items())
                        unsaved, saved_at = {}, time.monotonic()
            finally:
                self.cache.add_entries(unsaved.items())

    def _record_outcome(self, file: PhotoFile, outcome: ReadOutcome) -> CacheEntry:
        cached_hash = self.entries[file].photo_hash
        if isinstance(outcome, UnreadablePhotoError):
            self.unreadable[file] = outcome
            return CacheEntry(cached_hash, None)
        if outcome.photo_hash and outcome.signature:
            self.signatures[outcome.photo_hash] = outcome.signature
        return CacheEntry(outcome.photo_hash or cached_hash, outcome.description)


def _read_in_worker(pool: WorkerPool, root: Path, requests: list[ReadRequest]) -> list[ReadOutcome]:
    """Read a batch of files in a worker process.

    If the worker is killed, retry each file alone, so that only the cause is skipped.
    """
    try:
        return pool.call(read_files, root, requests)
    except WorkerKilledError as error:
        if len(requests) == 1:
            return [error.to_photo_error()]
        return [_read_in_worker(pool, root, [request])[0] for request in requests]
