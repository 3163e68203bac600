from dataclasses import replace
from pathlib import Path

from albumevents.features.backbone import load_networks
from albumevents.photo_labels.annotate import Annotation
from albumevents.photo_labels.scores import load_scores
from albumevents.research.evaluation.photo_evaluation import write_photo_evaluation
from albumevents.storage.layout import PHOTO_EVALUATION
from albumevents.storage.tables import read_table
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, params = snakemake.input, job.params
    first = Annotation.load(inputs)
    annotations = (
        (seed, replace(first, truth=read_table(truth), scores=load_scores(scores)))
        for seed, truth, scores in zip(params.seeds, inputs.truths, inputs.all_scores, strict=True)
    )
    features = load_networks(inputs.networks)["backbone"].name
    source_columns = {"data": params.data, "features": features, "run": params.run}
    output_directory = job.results / PHOTO_EVALUATION
    summary = write_photo_evaluation(
        output_directory, annotations, source_columns, **params.settings
    )
    Path(snakemake.output.summary).write_text(summary, "utf-8")
