from albumevents.features.backbone import load_networks
from albumevents.research.training.corpus import Corpus
from albumevents.research.training.views import fit_view
from albumevents.storage.arrays import save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs = snakemake.input
    view = fit_view(
        snakemake.wildcards.view,
        Corpus.load(inputs),
        load_networks([inputs.backbone, *inputs.networks]),
        store=job.store,
        threads=snakemake.threads,
    )
    save_tree(view, snakemake.output.view)
