from albumevents.research.training.clusters import cluster_events
from albumevents.storage.arrays import load_tree, save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    confusion = load_tree(snakemake.input.confusion)["confusion"]
    clusters = cluster_events(confusion, seed=int(snakemake.wildcards.seed), **job.params.settings)
    save_tree(clusters, snakemake.output.clusters)
