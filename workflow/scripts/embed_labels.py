from albumevents.features.prompts import PromptVectors
from albumevents.research.training.corpus import list_events
from albumevents.research.training.label_vectors import compute_label_vectors
from albumevents.storage.arrays import save_tree
from albumevents.storage.tables import read_table
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    prompts = PromptVectors.load(snakemake.input.prompts)
    events = list_events(read_table(snakemake.input.labels))
    vectors = compute_label_vectors(events, job.params.source, prompts)
    save_tree({"vectors": vectors}, snakemake.output.vectors)
