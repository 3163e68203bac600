from pathlib import Path

from albumevents.features.backbone import Backbone
from albumevents.features.store import FeatureStore
from albumevents.research.evaluation.custom_class import run_method_class
from albumevents.research.training.corpus import Corpus
from albumevents.storage.arrays import save_tree
from albumevents.storage.tables import read_table
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, path = snakemake.input, Path(job.params.file["path"])
    store = FeatureStore(job.store, Backbone.load(inputs.backbone).image_space)
    seed, splits = int(snakemake.wildcards.seed), read_table(inputs.splits)
    predictions = run_method_class(
        path, Corpus.load(inputs), splits, store, root=job.root, seed=seed
    )
    save_tree(predictions, snakemake.output.predictions)
