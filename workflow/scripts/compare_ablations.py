from pathlib import Path

import pandas as pd

from albumevents.research.evaluation.ablations import write_ablations
from albumevents.storage.layout import ABLATIONS
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, params = snakemake.input, job.params
    tables = {name: pd.concat(map(pd.read_parquet, inputs.get(name))) for name in params.tables}
    summary = write_ablations(job.results / ABLATIONS, tables, params.changes, params.headlines)
    Path(snakemake.output.summary).write_text(summary, "utf-8")
