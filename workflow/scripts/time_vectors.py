from albumevents.recognition.models.time_features import TimeScale
from albumevents.research.training.corpus import Corpus
from albumevents.storage.arrays import save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, params = snakemake.input, job.params
    corpus = Corpus.load(inputs)
    scale = TimeScale.fit(params.settings["time_feature"], corpus.albums, corpus.training_indices)
    save_tree(
        {"scale": scale.to_tree(), "vectors": scale.compute_vectors(corpus.albums)},
        snakemake.output.times,
    )
