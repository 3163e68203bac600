import os
from pathlib import Path

from albumevents.features.backbone import load_networks
from albumevents.pipeline.provenance import remove_obsolete_files
from albumevents.research.evaluation.experiment import load_experiments
from albumevents.research.evaluation.report import describe_feature_sources, write_evaluation
from albumevents.research.methods import Methods
from albumevents.storage.tables import read_table
from albumevents.workflow.job import log, run_job

with run_job(snakemake) as job:
    log.info("Writing the evaluation's tables and figures.")
    inputs, params = snakemake.input, job.params
    prefix = snakemake.config["prefix"]
    files = [job.results / os.path.relpath(path, prefix) for path in snakemake.output]
    record = job.results / os.path.relpath(snakemake.output.record, prefix)
    methods = Methods(params.settings["methods"], params.settings["method"])
    summary = write_evaluation(
        record.parent,
        load_experiments(inputs, params.seeds, methods),
        read_table(inputs.importance),
        describe_feature_sources(params.settings, load_networks(inputs.networks), methods),
        run=params.run,
        data=params.data,
        photos=None if job.context.embeddings else job.root,
    )
    remove_obsolete_files(files, record, job.results)
    Path(snakemake.output.summary).write_text(summary, "utf-8")
