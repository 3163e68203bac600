from albumevents.recognition.models.fusion import combine_predictions
from albumevents.research.training.fine import load_fine_probabilities
from albumevents.storage.arrays import load_tree, save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake):
    inputs = snakemake.input
    probabilities = combine_predictions(
        load_tree(inputs.coarse)["probabilities"],
        load_fine_probabilities(inputs.fine),
        load_tree(inputs.clusters)["clusters"],
        load_tree(inputs.fusion)["weights"],
    )
    save_tree({"probabilities": probabilities}, snakemake.output.predictions)
