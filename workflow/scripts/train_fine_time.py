from albumevents.research.training.corpus import Corpus
from albumevents.research.training.fine import create_time_learner, train_fine
from albumevents.storage.arrays import load_tree, save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake):
    inputs = snakemake.input
    corpus = Corpus.load(inputs)
    clusters, times = load_tree(inputs.clusters)["clusters"], load_tree(inputs.times)["vectors"]
    save_tree(train_fine(corpus.task, clusters, create_time_learner(times)), snakemake.output.fine)
