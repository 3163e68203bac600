from albumevents.library.datasets.layouts import read_dataset
from albumevents.research.training.splits import build_importance_table, build_label_table
from albumevents.storage.tables import write_table
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    dataset = read_dataset(**job.params.source)
    write_table(build_label_table(dataset), snakemake.output.labels)
    write_table(build_importance_table(dataset), snakemake.output.importance)
