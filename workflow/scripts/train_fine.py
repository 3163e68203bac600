from albumevents.research.training.corpus import Corpus
from albumevents.research.training.fine import train_fine
from albumevents.research.training.networks import NetworkTrainer
from albumevents.storage.arrays import load_tree, save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, params = snakemake.input, job.params
    corpus = Corpus.load(inputs)
    trainer = NetworkTrainer.load(corpus, inputs, job.store, params.settings["device"])
    clusters = load_tree(inputs.clusters)["clusters"]
    save_tree(train_fine(corpus.task, clusters, trainer.train_cluster), snakemake.output.fine)
