from pathlib import Path

from albumevents.features.backbone import load_networks
from albumevents.research.training.corpus import list_events
from albumevents.research.training.package import save_model
from albumevents.storage.arrays import load_tree
from albumevents.storage.tables import read_table
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, params = snakemake.input, job.params
    parts = {Path(path).stem: load_tree(path) for path in inputs.parts}
    output_directory = Path(snakemake.output[0]).parent
    events = list_events(read_table(inputs.labels))
    networks = load_networks(inputs.networks)
    save_model(
        output_directory, events, parts, networks, untrained=params.untrained, **params.settings
    )
