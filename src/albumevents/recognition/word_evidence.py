"""Score how strongly an album's text indicates each event, using the multilingual text tower."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from albumevents.recognition.album_text import AlbumText, TextFrequencies
from albumevents.recognition.vocabulary import load_vocabulary, normalize_event_name
from albumevents.storage.arrays import Floats, Mask, normalize_vectors

Encode = Callable[[list[str]], Floats]

# The number of principal directions of neutral texts, which are projected out of a comparison.
COMMON_DIRECTIONS = 15
# A match is the cosine to an event's name, minus this fraction of the cosine to the nearest such
# text.
NEUTRAL_TEXT_WEIGHT = 0.5
# A weaker match is no evidence. Above it, the event's log odds grow at this rate.
MIN_MATCH, SLOPE = 0.25, 45.0
# The maximum gain in log odds. Keywords and captions often name a subject, not the occasion.
MAX_NAME_ODDS, MAX_NOTE_ODDS = 6.5, 5.0
PARENT_WEIGHT = 0.85
# A keyword or caption counts fully on half of the photos, and this much on however few.
MIN_NOTE_WEIGHT = 0.125
# The minimum probability before the text is applied, so it can select an event no photo shows.
MIN_PROBABILITY = 0.01
# The prior probability that a text without an unambiguous term means the event that it matches.
# Such a text cannot overrule photos whose confidence is 0.86 or more.
AMBIGUOUS_TEXT_RELIABILITY = 0.8
TERMS_PATH = Path(__file__).with_suffix(".terms.yaml")
# Thai, Japanese, Chinese and Korean, in which a term need not be delimited by spaces.
UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


def compute_word_odds(
    albums: Sequence[AlbumText], aliases: Mapping[str, Sequence[str]], encode: Encode
) -> Floats:
    """Return log odds of shape (albums, 2, events), which are 0 where the text is no evidence.

    The middle axis has the odds from unambiguous terms alone, then those from all words. `aliases`
    has every event.
    """
    names = [_compute_name_weights(words.name) for words in albums]
    notes = [_compute_text_weights(words.keywords + words.captions) for words in albums]
    texts = sorted({text for weighted_texts in (*names, *notes) for text in weighted_texts} - {""})
    odds = np.zeros((len(albums), 2, len(aliases)))
    if not texts:
        return odds
    gains = SLOPE * (_compute_matches(texts, aliases, encode) - MIN_MATCH).clip(min=0)
    has_term, is_term = _find_terms(texts, aliases)
    gains[is_term] = np.maximum(gains, MAX_NAME_ODDS)[is_term]
    by_text = dict(zip(texts, np.stack([gains * has_term, gains], axis=1), strict=True))
    for row, weighted_texts in zip(odds, zip(names, notes, strict=True), strict=True):
        for weights, max_odds in zip(weighted_texts, (MAX_NAME_ODDS, MAX_NOTE_ODDS), strict=True):
            text_odds = (
                weight * _cap_odds(by_text[text], max_odds)
                for text, weight in weights.items()
                if text
            )
            row += _cap_odds(sum(text_odds, np.zeros(row.shape)), max_odds)
    return odds


def apply_word_odds(probabilities: Floats, odds: Floats) -> Floats:
    """Return the probabilities (albums, events) after the log `odds` of `compute_word_odds`.

    Where words that may be ambiguous would change the prediction, they count by the posterior
    probability that they are right and the photos are wrong.
    """
    unambiguous_probabilities, all_word_probabilities = (
        _apply_log_odds(probabilities, odds[:, index]) for index in range(2)
    )
    before, after = (
        np.c_[values, 1 - values.sum(axis=1)]
        for values in (unambiguous_probabilities, all_word_probabilities)
    )
    confidence = before.max(axis=1)
    text_correct_probability = AMBIGUOUS_TEXT_RELIABILITY * (1 - confidence)
    posterior = text_correct_probability / (
        text_correct_probability + (1 - AMBIGUOUS_TEXT_RELIABILITY) * confidence
    )
    weight = np.where(before.argmax(axis=1) == after.argmax(axis=1), 1, posterior)
    result: Floats = unambiguous_probabilities + weight[:, None] * (
        all_word_probabilities - unambiguous_probabilities
    )
    return result


def _apply_log_odds(probabilities: Floats, log_odds: Floats) -> Floats:
    gains = np.expm1(log_odds) * (probabilities + MIN_PROBABILITY)
    result: Floats = (probabilities + gains) / (1 + gains.sum(axis=1, keepdims=True))
    return result


def _find_terms(texts: list[str], aliases: Mapping[str, Sequence[str]]) -> tuple[Mask, Mask]:
    """Return two masks (texts, events): the text has an unambiguous term, and is nothing else.

    In a script without spaces, having a term counts as being one.
    """
    lexicon = _load_lexicon()
    patterns, event_names = [], set()
    for event, event_aliases in aliases.items():
        names = _list_event_names(event, event_aliases)
        terms = [names[0], *(name for name in names if name not in lexicon["ambiguous_words"])]
        terms += [term for name in names for term in lexicon["terms"].get(name, [])]
        patterns.append(_compile_terms(tuple(terms)))
        event_names.update(names)
    false_friends = _compile_terms(tuple(sorted({*lexicon["false_friends"]} - event_names)))
    has_term, is_term = np.zeros((2, len(texts), len(patterns)), bool)
    for row, text in enumerate(texts):
        plain_text = false_friends.sub("|", _strip_accents(text))
        for column, pattern in enumerate(patterns):
            if match := pattern.search(plain_text):
                has_term[row, column] = True
                is_term[row, column] = match[0] == plain_text or bool(UNSPACED.match(match[0]))
    return has_term, is_term


@cache
def _load_lexicon() -> dict[str, Any]:
    lexicon: dict[str, Any] = yaml.safe_load(TERMS_PATH.read_bytes())
    return lexicon


@cache
def _compile_terms(terms: tuple[str, ...]) -> re.Pattern[str]:
    """Return a pattern for any of `terms`, the longest first, in text without accents."""
    alternatives = []
    for term in sorted(terms, key=len, reverse=True):
        parts = (re.escape(_strip_accents(normalize_text(part))) for part in term.split("*"))
        if (pattern := r"\w*".join(parts)).strip(r"\w*"):
            alternatives.append(pattern if UNSPACED.match(term) else rf"(?<!\S){pattern}s?(?!\S)")
    return re.compile("|".join(alternatives) or "(?!)")


def _strip_accents(text: str) -> str:
    decomposed = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", decomposed)


def list_word_prompts(aliases: Mapping[str, Sequence[str]]) -> list[str]:
    """Return every text that `compute_word_odds` needs a vector for, besides the owner's."""
    return [
        *_load_neutral_texts(),
        *(name for event in aliases.items() for name in _list_event_names(*event)),
    ]


def normalize_text(text: str) -> str:
    """Return `text` as lower-case words: `2019-12_XmasDinner` gives `xmas dinner`."""
    spaced_text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", text))
    letters = (
        character if unicodedata.category(character)[0] in "LM" else " "
        for character in re.sub("['\u2019]", "", spaced_text)
    )
    return " ".join("".join(letters).lower().split())


def _compute_matches(
    texts: list[str], aliases: Mapping[str, Sequence[str]], encode: Encode
) -> Floats:
    """Return match scores (texts, events), after removing what all text vectors share."""
    sizes = [
        len(_load_neutral_texts()),
        *(len(_list_event_names(*event)) for event in aliases.items()),
    ]
    vectors = encode([*list_word_prompts(aliases), *texts])
    vectors = vectors - vectors[: sizes[0]].mean(axis=0)
    common_directions = np.linalg.svd(vectors[: sizes[0]], full_matrices=False).Vh[
        :COMMON_DIRECTIONS
    ]
    reference_vectors, text_vectors = np.split(
        normalize_vectors(vectors - vectors @ common_directions.T @ common_directions), [sum(sizes)]
    )
    nearest = np.maximum.reduceat(
        text_vectors @ reference_vectors.T, np.cumsum(sizes) - sizes, axis=1
    )
    matches: Floats = nearest[:, 1:] - NEUTRAL_TEXT_WEIGHT * nearest[:, :1]
    return matches


def _list_event_names(event: str, aliases: Sequence[str]) -> list[str]:
    name = normalize_event_name(event)
    return list(
        dict.fromkeys(
            normalize_text(text) or text for text in (name, *name.split(" or "), *aliases)
        )
    )


def _load_neutral_texts() -> list[str]:
    groups = load_vocabulary(Path(__file__).with_suffix(".yaml"))
    return [text for texts in groups.values() for text in texts]


def _compute_name_weights(name: str | None) -> dict[str, float]:
    *parents, album_name = map(normalize_text, (name or "").split(" / "))
    return {**dict.fromkeys(parents, PARENT_WEIGHT), album_name: 1.0}


def _compute_text_weights(notes: TextFrequencies) -> dict[str, float]:
    """Return each keyword's or caption's weight. Those that differ in digits count together."""
    frequencies: dict[str, float] = {}
    for text, frequency in notes:
        frequencies[normalize_text(text)] = frequencies.get(normalize_text(text), 0) + frequency
    return {
        text: min(max(2 * frequency, MIN_NOTE_WEIGHT), 1) for text, frequency in frequencies.items()
    }


def _cap_odds(odds: Floats, max_odds: float) -> Floats:
    """Lower all `odds` equally to at most `max_odds`, so that the best event keeps its lead."""
    capped: Floats = (odds - (odds.max(axis=-1, keepdims=True) - max_odds).clip(min=0)).clip(min=0)
    return capped
