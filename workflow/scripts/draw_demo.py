from pathlib import Path

from albumevents.research.demo import draw_demo
from albumevents.workflow.job import run_job

with run_job(snakemake):
    draw_demo(Path(snakemake.output.photos))
