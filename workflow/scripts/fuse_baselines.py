from albumevents.recognition.models.fusion import VIEWS
from albumevents.research.training.baselines import predict_baselines
from albumevents.research.training.corpus import Corpus
from albumevents.storage.arrays import load_tree, save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, params = snakemake.input, job.params
    corpus = Corpus.load(inputs)
    svms = load_tree(inputs.svms) if inputs.svms else {}
    networks = dict(zip(VIEWS, map(load_tree, inputs.networks), strict=False))
    methods = predict_baselines(
        params.methods, corpus.task, svms, networks, params.settings["fusion_step"]
    )
    save_tree(methods, snakemake.output.baselines)
