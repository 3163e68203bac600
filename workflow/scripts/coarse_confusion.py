from albumevents.research.training.clusters import compute_confusion_matrix
from albumevents.research.training.corpus import Corpus
from albumevents.research.training.networks import NetworkTrainer
from albumevents.storage.arrays import load_tree, save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, params = snakemake.input, job.params
    corpus = Corpus.load(inputs)
    trainer = NetworkTrainer.load(corpus, inputs, job.store, params.settings["device"])
    coarse = load_tree(inputs.coarse)["probabilities"]
    kind, seed = params.settings["confusion"], int(snakemake.wildcards.seed)
    confusion = compute_confusion_matrix(corpus, kind, coarse, trainer.predict_coarse, seed)
    save_tree({"confusion": confusion}, snakemake.output.confusion)
