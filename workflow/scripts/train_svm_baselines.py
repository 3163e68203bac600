from albumevents.recognition.models.fusion import VIEWS
from albumevents.research.training.baselines import train_svm_baselines
from albumevents.research.training.corpus import Corpus
from albumevents.storage.arrays import load_tree, save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, params = snakemake.input, job.params
    svms = train_svm_baselines(
        Corpus.load(inputs),
        dict(zip(VIEWS, map(load_tree, inputs.views), strict=True)),
        load_tree(inputs.times)["vectors"],
        requested=params.requested,
        store=job.store,
        seed=int(snakemake.wildcards.seed),
        **params.settings,
    )
    save_tree(svms, snakemake.output.svms)
