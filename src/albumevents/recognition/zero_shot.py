"""Zero-shot classification of photos, from the events' names and descriptions alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from albumevents.features.backbone import Backbone
from albumevents.features.phrases import LOOSE_MATCH_LOGIT, format_prompts, load_background
from albumevents.features.prompts import PromptVectors, encode_prompts
from albumevents.features.store import FeatureSpace, FeatureStore
from albumevents.recognition.album_index import AlbumIndex
from albumevents.recognition.feasts import compute_calendar_odds
from albumevents.recognition.scoring import EventScores, Scoring
from albumevents.recognition.vocabulary import Vocabulary, normalize_event_name
from albumevents.storage.arrays import Floats, Tree, normalize_vectors, softmax


def list_prompts(vocabulary: Vocabulary, background: Sequence[str]) -> list[str]:
    """Return every text that a `TextClassifier` needs a vector for."""
    phrases = [phrase for event in vocabulary.items() for phrase in _list_phrases(*event)]
    return [prompt for phrase in (*phrases, *background) for prompt in format_prompts(phrase)]


@dataclass(frozen=True)
class TextClassifier:
    """A zero-shot classifier, from the text vectors of events' names and descriptions."""

    space: FeatureSpace
    """The feature space of the embeddings that it classifies."""
    events: list[str]
    phrases: list[Floats]
    """Each event's unit vectors."""
    background: Floats
    scale: float
    bias: float | None
    scoring: ClassVar = Scoring()

    @classmethod
    def from_prompts(
        cls,
        vocabulary: Vocabulary,
        background: Sequence[str],
        prompts: PromptVectors,
        space: FeatureSpace,
    ) -> Self:
        """Build a classifier from `prompts`, which has a vector for each of `list_prompts`."""
        by_text = prompts.by_text

        def embed_phrases(phrases: Sequence[str]) -> Floats:
            return normalize_vectors(
                np.array(
                    [sum(by_text[text] for text in format_prompts(phrase)) for phrase in phrases]
                )
            )

        phrases = [embed_phrases(_list_phrases(*event)) for event in vocabulary.items()]
        return cls(
            space, list(vocabulary), phrases, embed_phrases(background), prompts.scale, prompts.bias
        )

    @classmethod
    def load(
        cls, prompts: str, backbone: str, vocabulary: Vocabulary, background: Sequence[str]
    ) -> Self:
        """Build a classifier from the saved files at the paths `prompts` and `backbone`."""
        space = Backbone.load(backbone).image_space
        return cls.from_prompts(vocabulary, background, PromptVectors.load(prompts), space)

    @classmethod
    def encode(cls, vocabulary: Vocabulary, backbone: Backbone) -> Self:
        """Build a classifier for `vocabulary`, encoding the texts that are not cached."""
        background = load_background()
        prompts = encode_prompts(backbone, list_prompts(vocabulary, background))
        return cls.from_prompts(vocabulary, background, prompts, backbone.image_space)

    def to_tree(self) -> Tree:
        return {
            "space": self.space.to_tree(),
            "events": self.events,
            "phrases": self.phrases,
            "background": self.background,
            "scale": self.scale,
            "bias": self.bias,
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(
            space=FeatureSpace.from_tree(tree["space"]),
            events=tree["events"],
            phrases=tree["phrases"],
            background=tree["background"],
            scale=tree["scale"],
            bias=tree["bias"],
        )

    def score_albums(
        self, albums: AlbumIndex, store: Path, min_evidence: float
    ) -> Iterator[EventScores]:
        """Yield each album's scores, from its embeddings in `store` and its dates."""
        logits = FeatureStore(store, self.space).read_vectors(albums.hashes, self.compute_logits)
        calendar = compute_calendar_odds(
            self.events, albums.photos["taken"].to_numpy(), albums.starts
        )
        for photos, calendar_offsets in zip(albums.split_by_album(logits), calendar, strict=True):
            yield self.scoring.score_group(photos, min_evidence, calendar_offsets)

    def predict_probabilities(self, embeddings: Floats) -> Floats:
        """Return probabilities (photos, events). A row's remainder to 1 is that of no event."""
        return softmax(self.compute_logits(embeddings))[:, :-1]

    def compute_logits(self, embeddings: Floats) -> Floats:
        """Return logits (photos, events + 1), whose last column is for no event."""
        centres = [normalize_vectors(vectors.mean(axis=0)) for vectors in self.phrases]
        cosines = np.vstack([*centres, *self.phrases, self.background]) @ embeddings.T
        sizes = [len(self.events), *map(len, self.phrases)]
        centre_logits, *by_event, background = np.split(self.scale * cosines, np.cumsum(sizes))
        no_event_logit = background.max(axis=0)
        if self.bias is not None:
            no_event_logit = np.logaddexp(no_event_logit, LOOSE_MATCH_LOGIT - self.bias)
        return np.stack(
            [*map(_compute_event_logit, by_event, centre_logits), no_event_logit], axis=1
        )


def _compute_event_logit(by_phrase: Floats, centre_logit: Floats) -> Floats:
    """Return the mean of the logits for any one phrase and for the phrases' mean vector.

    The first alone overrates a piano at a birthday; the second blurs an event that looks varied.
    """
    best = by_phrase.max(axis=0)
    any_phrase_logit = best + np.log(np.exp(by_phrase - best).mean(axis=0))
    logit: Floats = (any_phrase_logit + centre_logit) / 2
    return logit


def _list_phrases(name: str, descriptions: Sequence[str]) -> list[str]:
    return [normalize_event_name(name), *descriptions]
