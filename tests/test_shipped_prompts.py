"""The precomputed vectors of the built-in prompts, which ship with the package."""

import numpy as np
import pytest

from albumevents.features import prompts
from albumevents.features.towers import TextTower
from albumevents.photo_labels.texts import list_text_prompts, load_texts
from albumevents.recognition.vocabulary import BUILT_IN, load_events, load_vocabulary
from albumevents.recognition.word_evidence import list_word_prompts
from albumevents.research.training.views import list_built_in_lexicon_prompts


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_description_is_shipped(real_backbone, name):
    shipped_vectors = prompts.PromptVectors.load(prompts.get_shipped_vectors_path(real_backbone))
    texts = list_text_prompts(load_texts(load_vocabulary(name), None))
    texts += list_word_prompts(
        {
            event: event_descriptions["aliases"]
            for event, event_descriptions in load_events(name).items()
        }
    )
    assert set(texts) <= set(shipped_vectors.texts), "run tools/ship_prompts.py"


def test_every_lexicon_prompt_is_shipped(real_backbone):
    shipped_vectors = prompts.PromptVectors.load(prompts.get_shipped_vectors_path(real_backbone))
    assert set(list_built_in_lexicon_prompts()) <= set(shipped_vectors.texts), (
        "run tools/ship_prompts.py"
    )


@pytest.mark.slow
def test_encode_prompts_matches_model_for_shipped_and_custom_texts(real_backbone):
    shipped_vectors = prompts.PromptVectors.load(prompts.get_shipped_vectors_path(real_backbone))
    texts = [*shipped_vectors.texts[::-200], "a regatta in fog", shipped_vectors.texts[1]]
    actual, encoder = prompts.encode_prompts(real_backbone, texts), TextTower(real_backbone, 1)
    assert (actual.texts, actual.bias) == (texts, encoder.bias)
    assert actual.scale == pytest.approx(encoder.scale)
    np.testing.assert_allclose(actual.vectors, encoder.encode(texts), atol=5e-4)
