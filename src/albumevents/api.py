"""Label a photo directory from Python, with the workflow's stages and without Snakemake."""

import logging
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import psutil

from albumevents.errors import UserError
from albumevents.outputs.tables import Labels
from albumevents.pipeline.artifacts import CATALOG, NETWORKS, MemoryArtifacts
from albumevents.pipeline.context import RunContext
from albumevents.pipeline.planning import build_run_context, prepare_results
from albumevents.pipeline.provenance import describe_result
from albumevents.pipeline.runner import get_upstream_stages, run_pipeline, run_stage
from albumevents.pipeline.saved_settings import resolve_settings, save_settings
from albumevents.pipeline.stages import assemble_labels
from albumevents.storage.files import compute_digest
from albumevents.storage.locks import acquire_results_lock
from albumevents.storage.tables import write_table

log = logging.getLogger(__name__)


def label_photos(
    photos: Path | str | None = None, *, threads: int | None = None, **options: object
) -> Labels:
    """Return the tables of albums, photos and skipped files for the directory `photos`.

    `options` are settings from `config.yaml`, such as `model`, `events` and `store`. With
    `results`, that directory's saved settings apply to whatever is not given, `photos` included,
    and those given are saved. Without `store` or `results`, nothing is kept for the next call.
    `threads` defaults to all cores.
    """
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        values = options if photos is None else {**options, "photos": photos}
        has_results = values.get("results") is not None
        settings = resolve_settings(values if has_results else {**values, "results": scratch})
        if not settings.photos:
            raise UserError(
                "`photos` is required, unless `results` has a saved photo directory: pass a "
                "photo directory."
            )
        if settings.photo_labels:
            raise UserError(
                "`photo_labels` is for evaluation, which only the workflow does: set it to None."
            )
        if is_in_store := bool(settings.store and not has_results):
            # The photos' hashes must last as long as their features.
            results = settings.store_directory / "libraries" / compute_digest(str(settings.photos))
            settings = resolve_settings({**values, "results": results})
        context = build_run_context(settings).replace_settings({"shards": 1})
        context = replace(context, threads=threads or psutil.cpu_count() or 1)
        stack.enter_context(acquire_results_lock(context.results, wait=is_in_store))
        prepare_results(context)
        stack.callback(context.drives.check_and_save, context.results)
        # Fetch before saving the settings, so that an unfetchable network name is not saved.
        run_stage("fetch_network", context, artifacts := MemoryArtifacts())
        if has_results and (changes := save_settings(settings)):
            log.warning("%s", changes)
        stages = set(get_upstream_stages("export_tables")) - {"fetch_network"}
        run_pipeline(context, artifacts, stages)
        return _assemble_result(context, artifacts, Path(scratch))


def _assemble_result(context: RunContext, artifacts: MemoryArtifacts, scratch: Path) -> Labels:
    catalog, networks = artifacts.get(CATALOG), artifacts.get(NETWORKS)
    # The provenance record has its hash.
    write_table(catalog, catalog_file := scratch / "catalog.parquet")
    revisions = {role: (network.name, network.revision) for role, network in networks.items()}
    record = describe_result(context.provenance, revisions, {"catalog": catalog_file})
    return assemble_labels(artifacts, catalog).with_provenance(record)
