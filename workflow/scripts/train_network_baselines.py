from albumevents.research.training.corpus import Corpus
from albumevents.research.training.networks import NetworkTrainer
from albumevents.storage.arrays import save_tree
from albumevents.workflow.job import log, run_job

with run_job(snakemake) as job:
    log.info("Training the network baselines on the %s feature.", snakemake.wildcards.view)
    inputs, params = snakemake.input, job.params
    corpus = Corpus.load(inputs)
    trainer = NetworkTrainer.load(corpus, inputs, job.store, params.settings["device"])
    curve = params.curve.get("curve_photos")
    save_tree(trainer.train_baselines(corpus.task, curve), snakemake.output.networks)
