from albumevents.research.training.splits import split_albums
from albumevents.storage.tables import read_table, write_table
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    labels, catalog = read_table(snakemake.input.labels), read_table(snakemake.input.catalog)
    splits = split_albums(
        labels, catalog, seed=int(snakemake.wildcards.seed), **job.params.settings
    )
    write_table(splits, snakemake.output.splits)
