from pathlib import Path

from albumevents.corrections.user_labels import get_hidden_overrides
from albumevents.features.backbone import Backbone
from albumevents.research.training.shared_embeddings import write_embeddings
from albumevents.storage.file_manifests import read_failures
from albumevents.storage.layout import EMBEDDINGS
from albumevents.storage.tables import read_table
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs = snakemake.input
    summary = write_embeddings(
        job.results / EMBEDDINGS,
        *map(read_table, (inputs.catalog, inputs.labels, inputs.importance)),
        Backbone.load(inputs.backbone),
        failed=read_failures(inputs.features),
        store=job.store,
        hidden_overrides=get_hidden_overrides(read_table(inputs.corrections)),
    )
    Path(snakemake.output.summary).write_text(summary, "utf-8")
