"""`RunSnapshot`: all that a run's tables depend on besides the corrections.

The server recomputes the tables from it. It is one file, so that it stays consistent while the
next run replaces the other intermediate files one by one.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError

from albumevents.errors import UnreadablePhotoError, UserError
from albumevents.features.backbone import Backbone
from albumevents.features.extract import ExtractionResult
from albumevents.library.catalog.rows import has_hash_in
from albumevents.photo_labels.same_label import SameLabelModel
from albumevents.pipeline.artifacts import (
    CATALOG,
    FEATURES,
    FITTED_SAME_LABEL,
    MODEL_NETWORKS,
    NETWORKS,
    NEWEST,
    SAME_LABEL,
    SAMPLE,
    SEED_SVMS,
    SKIPPED,
    Artifacts,
    MemoryArtifacts,
    get_hashes,
)
from albumevents.pipeline.context import PATH_KEYS, RunContext, parse_run_context, to_json
from albumevents.pipeline.fingerprint import compute_fingerprint, is_job_current
from albumevents.pipeline.runner import digest_stage_code
from albumevents.pipeline.stages import STAGES
from albumevents.storage.access import restrict_results
from albumevents.storage.arrays import Tree, load_tree, save_tree
from albumevents.storage.files import compute_digest, compute_file_hash, write_text
from albumevents.storage.layout import SNAPSHOT, TABLES_MARKER
from albumevents.storage.migrations import SNAPSHOT_FORMAT


@dataclass(frozen=True)
class RunSnapshot:
    context: RunContext
    catalog: pa.Table
    skipped: pa.Table
    """The files that the scan left out."""
    failures: Mapping[str, str]
    """Why each photo without features lacks them, by hash."""
    newest_hashes: list[str] | None
    """The photos that were encoded under `limit`."""
    sample_hashes: list[str] | None
    """The photos that were encoded in quick mode."""
    same_label: Mapping[str, SameLabelModel]
    seed_svms: Tree

    @classmethod
    def from_artifacts(cls, context: RunContext, artifacts: Artifacts, catalog: pa.Table) -> Self:
        """Collect the outputs of a run's stages. `catalog` is the artifact of that name."""
        return cls(
            context,
            catalog,
            artifacts.get(SKIPPED),
            artifacts.get(FEATURES).failure_reasons,
            get_hashes(artifacts, NEWEST),
            get_hashes(artifacts, SAMPLE),
            artifacts.get(SAME_LABEL),
            artifacts.get_optional(SEED_SVMS) or {},
        )

    def to_artifacts(self) -> MemoryArtifacts:
        """Return the inputs of the stages from `group_photos` on that no correction changes."""
        artifacts, catalog = MemoryArtifacts(), self.catalog
        failures = {key: UnreadablePhotoError(reason) for key, reason in self.failures.items()}
        artifacts.put(CATALOG, catalog)
        artifacts.put(SKIPPED, self.skipped)
        artifacts.put(NETWORKS, self.networks)
        artifacts.put(FEATURES, ExtractionResult(0, 0, failures, set(), 0))
        artifacts.put(FITTED_SAME_LABEL, self.same_label)
        artifacts.put(SEED_SVMS, self.seed_svms)
        if self.newest_hashes is not None:
            artifacts.put(NEWEST, catalog.filter(has_hash_in(catalog, self.newest_hashes)))
        if self.sample_hashes is not None:
            hashes = pa.array(self.sample_hashes, pa.string())
            artifacts.put(SAMPLE, pa.table({"photo_hash": hashes}))
        return artifacts

    @cached_property
    def networks(self) -> Mapping[str, Backbone]:
        paths = MODEL_NETWORKS.get_paths(self.context)
        return NETWORKS.codec.read([self.context.results / path for path in paths])

    @property
    def backbone(self) -> Backbone:
        return self.networks["backbone"]

    def save(self) -> None:
        tree = {
            "format": SNAPSHOT_FORMAT.version,
            "context": to_json(self.context),
            "catalog": _encode_table(self.catalog),
            "skipped": _encode_table(self.skipped),
            "failures": self.failures,
            "newest_hashes": self.newest_hashes,
            "sample_hashes": self.sample_hashes,
            "same_label": {field: vars(model) for field, model in self.same_label.items()},
            "seed_svms": self.seed_svms,
        }
        save_tree(tree, self.context.results / SNAPSHOT)

    @classmethod
    def load(cls, results: Path) -> Self:
        """Read the snapshot in `results`, and restrict this process's writes as the run's were.

        Raises `UserError` if the file is damaged, or is of another version.
        """
        path = results / SNAPSHOT
        try:
            tree = load_tree(path)
            SNAPSHOT_FORMAT.migrate(path, tree["format"], tree)
            context = _relocate_context(parse_run_context(tree["context"]), results)
        except (SafetensorError, ValueError):
            raise UserError(f"{path} is damaged: delete it, and run the workflow again.") from None
        restrict_results(results.resolve(), context.store, context.readers)
        return cls(
            context,
            _decode_table(tree["catalog"]),
            _decode_table(tree["skipped"]),
            tree["failures"],
            tree["newest_hashes"],
            tree["sample_hashes"],
            {field: SameLabelModel(**model) for field, model in tree["same_label"].items()},
            tree["seed_svms"],
        )


def is_snapshot_outdated(results: Path) -> bool:
    """Return True if an earlier release wrote the snapshot. `load` reports a damaged one."""
    with suppress(SafetensorError):
        return bool(load_tree(results / SNAPSHOT)["format"] < SNAPSHOT_FORMAT.version)
    return False


def digest_snapshot(results: Path) -> str:
    """Return the hash of the snapshot file in `results`."""
    return compute_file_hash(results / SNAPSHOT)


def compute_tables_fingerprint(snapshot_digest: str, corrections: pa.Table) -> str:
    """Return the fingerprint of the tables for a snapshot and the artifact `CORRECTIONS`.

    A run and a server both write the tables, so it names its inputs by content and not by path.
    """
    inputs = [snapshot_digest, compute_digest(corrections.to_pydict())]
    return compute_fingerprint({}, inputs, _digest_table_code())


def are_tables_current(results: Path, fingerprint: str) -> bool:
    return is_job_current(results, Path(TABLES_MARKER).name, fingerprint)


def mark_tables_current(results: Path, fingerprint: str) -> None:
    write_text(fingerprint, results / TABLES_MARKER)


@cache
def _digest_table_code() -> str:
    """Digest the stages that compute the tables from a snapshot."""
    names = list(STAGES)
    names = names[names.index("group_photos") : names.index("export_tables") + 1]
    return compute_digest(
        [digest_stage_code(STAGES[name]) for name in ("find_corrections", *names)]
    )


def _relocate_context(context: RunContext, results: Path) -> RunContext:
    """Return `context` for a results directory that may have been moved to `results`."""

    def relocate(path: Path) -> Path:
        is_inside = path.is_relative_to(context.results)
        return results / path.relative_to(context.results) if is_inside else path

    settings = context.settings
    values = {key: getattr(settings, key) for key in PATH_KEYS}
    values["corrections"] = settings.corrections_csv
    paths = {key: relocate(path) for key, path in values.items() if isinstance(path, Path)}
    return replace(
        context,
        settings=settings.model_copy(update=paths),
        results=results,
        store=relocate(context.store),
        root=relocate(context.root),
    )


def _encode_table(table: pa.Table) -> np.ndarray:
    pq.write_table(table, sink := pa.BufferOutputStream())
    return np.frombuffer(sink.getvalue(), np.uint8)


def _decode_table(data: np.ndarray) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
