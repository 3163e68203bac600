from pathlib import Path

from albumevents.research.evaluation.custom_predictions import read_predictions
from albumevents.research.training.corpus import Corpus
from albumevents.storage.arrays import save_tree
from albumevents.storage.tables import read_table
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, path = snakemake.input, Path(job.params.file["path"])
    albums = read_table(inputs.catalog, ["album"])["album"].unique().drop_null().to_pylist()
    predictions = read_predictions(path, Corpus.load(inputs), albums, int(snakemake.wildcards.seed))
    save_tree(predictions, snakemake.output.predictions)
