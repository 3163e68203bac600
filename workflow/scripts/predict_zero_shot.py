from albumevents.recognition.scoring import stack_event_scores
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.research.training.corpus import Corpus
from albumevents.storage.arrays import save_tree
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, texts = snakemake.input, job.params.texts
    corpus = Corpus.load(inputs)
    vocabulary = {event: texts["vocabulary"][event] for event in corpus.events}
    classifier = TextClassifier.load(
        inputs.prompts, inputs.backbone, vocabulary, texts["background"]
    )
    album_scores = classifier.score_albums(corpus.albums, job.store, min_evidence=0)
    save_tree(stack_event_scores(album_scores), snakemake.output.predictions)
