from albumevents.research.training.corpus import Corpus
from albumevents.research.training.networks import read_view, train_coarse
from albumevents.storage.arrays import load_tree, save_tree
from albumevents.workflow.job import log, run_job

with run_job(snakemake) as job:
    log.info("Training the coarse network, seed %s.", snakemake.wildcards.seed)
    inputs, params = snakemake.input, job.params
    corpus = Corpus.load(inputs)
    scenes = read_view(corpus, inputs.view, job.store)
    label_vectors, seed = load_tree(inputs.label_vectors)["vectors"], int(snakemake.wildcards.seed)
    coarse = train_coarse(scenes, corpus.task, label_vectors, seed=seed, **params.settings)
    save_tree(coarse, snakemake.output.coarse)
