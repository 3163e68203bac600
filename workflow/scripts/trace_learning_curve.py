from albumevents.research.training.refined_model import Refiner
from albumevents.storage.arrays import save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    params, seed = job.params, int(snakemake.wildcards.seed)
    refiner = Refiner.load(snakemake.input, **params.texts, store=job.store, seed=seed)
    curve = refiner.compute_learning_curve(params.settings["curve_albums"])
    save_tree({"curve": curve}, snakemake.output.curve)
