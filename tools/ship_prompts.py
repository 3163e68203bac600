"""Encode the built-in descriptions and lexicon with the default model, for the package to carry."""

import os
import shutil
from dataclasses import replace

from albumevents.config import BACKBONE
from albumevents.features.fetch import fetch_backbone
from albumevents.features.prompts import encode_prompts, get_shipped_vectors_path
from albumevents.photo_labels.texts import list_text_prompts, load_texts
from albumevents.recognition.vocabulary import BUILT_IN, load_events, load_vocabulary
from albumevents.recognition.word_evidence import list_word_prompts
from albumevents.research.training.views import list_built_in_lexicon_prompts

backbone = fetch_backbone(BACKBONE)
texts = {
    text for name in BUILT_IN for text in list_text_prompts(load_texts(load_vocabulary(name), None))
}
for name in BUILT_IN:
    texts.update(
        list_word_prompts(
            {event: details["aliases"] for event, details in load_events(name).items()}
        )
    )
texts.update(list_built_in_lexicon_prompts())
prompts = encode_prompts(backbone, sorted(texts), threads=os.cpu_count())
shutil.rmtree(get_shipped_vectors_path(backbone).parent, ignore_errors=True)
replace(prompts, vectors=prompts.vectors.astype("float16")).save(get_shipped_vectors_path(backbone))
