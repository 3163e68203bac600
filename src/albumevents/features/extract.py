"""Compute the features that the store lacks for a catalog's photos, and record the result."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from albumevents.errors import UnreadablePhotoError
from albumevents.features.device import Device, choose_device
from albumevents.features.pipeline import ExtractionPipeline, Extractor
from albumevents.features.preparation import PhotoTask
from albumevents.features.store import (
    FeatureSpace,
    FeatureStore,
    HashIndex,
    restrict_shard_permissions,
)
from albumevents.library.catalog.signatures import read_signatures
from albumevents.storage.arrays import Indices, Mask
from albumevents.storage.file_manifests import read_file_manifest, write_file_manifest

log = logging.getLogger(__name__)

# A feature space and its extractor's factory, which is called only if values are missing.
Feature = tuple[FeatureSpace, Callable[[Device], Extractor]]
# Up to this many new photos are encoded in catalog order, because they finish within seconds.
MAX_UNORDERED_PHOTOS = 50


@dataclass(frozen=True)
class ExtractionResult:
    """The counts, failures and store shards of one extraction."""

    encoded: int
    reused: int
    failures: Mapping[str, UnreadablePhotoError]
    """The error for each skipped photo, by photo hash."""
    shards: set[Path]
    seconds: float
    """The extraction time, excluding model loading."""

    @classmethod
    def combine(cls, results: Sequence["ExtractionResult"]) -> "ExtractionResult":
        """Combine the results of jobs that processed disjoint sets of photos."""
        return cls(
            sum(result.encoded for result in results),
            sum(result.reused for result in results),
            {
                photo_hash: error
                for result in results
                for photo_hash, error in result.failures.items()
            },
            {shard for result in results for shard in result.shards},
            sum(result.seconds for result in results),
        )

    @property
    def has_transient_failures(self) -> bool:
        return any(error.transient for error in self.failures.values())

    @property
    def failure_reasons(self) -> dict[str, str]:
        return {photo_hash: str(error) for photo_hash, error in sorted(self.failures.items())}

    def save(self, path: Path) -> None:
        """Write a JSON manifest to `path` that also records the state of the shards."""
        record = {"encoded": self.encoded, "reused": self.reused, "seconds": self.seconds}
        transient_hashes = sorted(
            photo_hash for photo_hash, error in self.failures.items() if error.transient
        )
        write_file_manifest(
            path,
            {**record, "failures": self.failure_reasons, "transient": transient_hashes},
            self.shards,
        )

    @classmethod
    def load(cls, path: Path) -> "ExtractionResult":
        """Read the manifest that `save` wrote to `path`."""
        manifest = read_file_manifest(path)
        transient_hashes = set(manifest["transient"])
        failures = {
            photo_hash: UnreadablePhotoError(reason, transient=photo_hash in transient_hashes)
            for photo_hash, reason in manifest["failures"].items()
        }
        shards = set(map(Path, manifest["files"]))
        return cls(manifest["encoded"], manifest["reused"], failures, shards, manifest["seconds"])


class ExtractionOrder(Protocol):
    """The priority in which a catalog's photos are encoded."""

    @property
    def rows(self) -> Indices:
        """Every row of the catalog, in the order in which to encode them."""

    def format_advice(self, queue: Indices, done: int, rate: float) -> str:
        """Return advice for a faster result, after `done` rows of `queue` at `rate` per second."""


def extract_features(
    photos: Mapping[str, Path],
    features: Sequence[Feature],
    *,
    store: Path,
    threads: int,
    device: str = "auto",
    batch_size: int | None = None,
) -> ExtractionResult:
    """Run `extract_catalog` on `photos`, which maps content hashes to paths."""
    paths = pa.array(map(os.fsencode, photos.values()), pa.binary())
    catalog = pa.table({"photo_hash": pa.array(photos.keys(), pa.string()), "path": paths})
    return extract_catalog(
        catalog,
        Path(),
        features,
        store=store,
        threads=threads,
        device=device,
        batch_size=batch_size,
    )


def extract_catalog(
    catalog: pa.Table,
    root: Path,
    features: Sequence[Feature],
    *,
    store: Path,
    threads: int,
    device: str = "auto",
    batch_size: int | None = None,
    find_order: Callable[[], ExtractionOrder] | None = None,
    scan_cache: Path | None = None,
) -> ExtractionResult:
    """Compute the `features` that `store` lacks, once for each distinct photo in `catalog`.

    Paths in `catalog` are relative to `root`. If other features are requested, a thumbnail is
    created only for a visible photo that is decoded anyway. With `scan_cache`, a file that is
    unchanged since the scan is not hashed again.
    """
    restrict_shard_permissions(store, index := HashIndex(catalog["photo_hash"]))
    stores = [FeatureStore(store, space) for space, _ in features]
    lookups = [feature_store.search(index) for feature_store in stores]
    stored_masks = [is_stored for is_stored, _ in lookups]
    is_needed = ~np.array(stored_masks, bool).reshape(len(stores), len(catalog))
    is_required = np.array(
        [space.name != "thumbnail" or len(features) == 1 for space, _ in features], bool
    )
    is_new = is_needed[is_required].any(axis=0)
    is_needed[~is_required] &= is_new & ~_find_hidden_photos(catalog, index)
    shards = {path for _, paths in compress(lookups, is_required) for path in paths}
    order = find_order() if find_order and is_new.sum() > MAX_UNORDERED_PHOTOS else None
    queue = index.deduplicate_rows(
        order.rows[is_new[order.rows]] if order else np.flatnonzero(is_new)
    )
    failures: dict[str, UnreadablePhotoError] = {}
    seconds = 0.0
    if len(queue):
        selected_device = choose_device(device, threads=threads, batch_size=batch_size)
        is_used = is_needed.any(axis=1)
        extractors = [create(selected_device) for _, create in compress(features, is_used)]
        runtime_names = dict.fromkeys(extractor.runtime for extractor in extractors)
        log.info("Running on %s.", ", ".join(runtime_names))
        pipeline = ExtractionPipeline(extractors, selected_device, root, len(catalog))
        start = time.monotonic()
        tasks = _iterate_tasks(
            catalog, queue, is_needed[is_used], _find_signatures(index, scan_cache)
        )
        pipeline.run(
            tasks, len(queue), store, partial(order.format_advice, queue) if order else None
        )
        failures, seconds = pipeline.failures, time.monotonic() - start
        failed_hashes = pa.chunked_array([list(failures)], pa.string())
        is_failed = np.isin(index.codes, index.find(failed_hashes))
        required_stores = compress(stores, is_required)
        shards = {
            path
            for feature_store in required_stores
            for path in feature_store.find_shards(index, may_be_missing=is_failed)
        }
    reused_count = int(np.count_nonzero(np.bincount(index.codes))) - len(queue)
    result = ExtractionResult(len(queue) - len(failures), reused_count, failures, shards, seconds)
    log.info(
        "Features: %d encoded, %d reused, %d failed.", result.encoded, reused_count, len(failures)
    )
    if result.has_transient_failures:
        log.warning(
            "Warning: some photos changed or could not be read during encoding: run the "
            "same command again to include them."
        )
    return result


def _find_hidden_photos(catalog: pa.Table, index: HashIndex) -> Mask:
    """Return for each row whether it, or an identical file, is hidden."""
    if "hidden" not in catalog.column_names:
        return np.zeros(len(catalog), bool)
    return np.isin(index.codes, index.codes[catalog["hidden"].is_valid().to_numpy()])


def _find_signatures(index: HashIndex, scan_cache: Path | None) -> NDArray[np.int64]:
    """Return for each row the signature with which the scan hashed its content, or 0."""
    signatures = np.zeros(len(index.codes), np.int64)
    for shard in read_signatures(scan_cache) if scan_cache else ():
        codes, is_found = index.match(shard["photo_hash"])
        signatures[codes[is_found]] = shard["signature"].to_numpy()[is_found]
    return signatures[index.codes]


def _iterate_tasks(
    catalog: pa.Table, queue: Indices, is_needed: Mask, signatures: NDArray[np.int64]
) -> Iterator[PhotoTask]:
    """Yield a task for each row in `queue`. `is_needed` has shape (extractors, catalog rows)."""
    hashes, paths = catalog["photo_hash"], catalog["path"]
    for row in map(int, queue):
        signature, needed_by_extractor = int(signatures[row]), is_needed[:, row].tolist()
        yield PhotoTask(hashes[row].as_py(), paths[row].as_py(), signature, needed_by_extractor)
