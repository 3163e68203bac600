"""The prompts for a phrase, and the phrases for pictures that show no occasion."""

from pathlib import Path

import yaml

TEMPLATES = ("{}", "a photo of {}.")
# SigLIP's logit for a text that loosely fits. It represents all undescribed content.
LOOSE_MATCH_LOGIT = -6.0


def format_prompts(phrase: str) -> list[str]:
    """Return `phrase` in each of `TEMPLATES`."""
    # SigLIP 2 was trained on lower case, and its tokenizer does not always convert to it.
    return [template.format(phrase.lower().rstrip(".")) for template in TEMPLATES]


def load_background() -> list[str]:
    """Return the descriptions of pictures that show no occasion."""
    groups = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return [description for descriptions in groups.values() for description in descriptions]
