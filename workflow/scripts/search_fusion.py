from albumevents.research.training.corpus import Corpus
from albumevents.research.training.fine import load_fine_probabilities, search_weights
from albumevents.storage.arrays import load_tree, save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, params = snakemake.input, job.params
    corpus = Corpus.load(inputs)
    clusters, step = load_tree(inputs.clusters)["clusters"], params.settings["fusion_step"]
    weights = search_weights(load_fine_probabilities(inputs.fine), corpus.task, clusters, step)
    save_tree({"weights": weights}, snakemake.output.fusion)
