from albumevents.research.training.refined_model import Refiner
from albumevents.storage.arrays import save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    params, seed = job.params, int(snakemake.wildcards.seed)
    refiner = Refiner.load(snakemake.input, **params.texts, store=job.store, seed=seed)
    save_tree(refiner.train_on_all(), snakemake.output.refined)
