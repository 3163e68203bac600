"""The refined model: the text prior, plus adjustments learned from labelled albums.

With every adjustment at zero it gives the ranking of recognition without training.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from albumevents.features.store import FeatureStore
from albumevents.recognition.album_index import AlbumIndex, compute_mean_embeddings
from albumevents.recognition.feasts import compute_calendar_odds
from albumevents.recognition.models.time_features import TimeScale
from albumevents.recognition.scoring import EPSILON, EventScores, Scoring
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.storage.arrays import Floats, Tree, sigmoid, softmax

# The cosines to the nearest example from which a photo and an album count as familiar.
FAMILIAR_PHOTO, FAMILIAR_ALBUM = 0.75, 0.88
FAMILIARITY_SLOPE = 60.0


class Adjustments(NamedTuple):
    """The learned parameters. Each has a last axis of events, except `doubt`."""

    photo: Floats
    """Weights that map a centred embedding to a change in that photo's logits."""
    bias: Floats
    context: Floats
    """Weights that map an album's mean centred embedding to a change in its logits."""
    time: Floats
    """Weights that map an album's time vector to a change in its logits."""
    doubt: Floats
    """A scalar: the photos' evidence is raised to the power of 1 minus this."""

    def to_tree(self) -> Tree:
        return {
            "photo": self.photo,
            "bias": self.bias,
            "context": self.context,
            "time": self.time,
            "doubt": self.doubt,
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(
            photo=tree["photo"],
            bias=tree["bias"],
            context=tree["context"],
            time=tree["time"],
            doubt=tree["doubt"],
        )

    def compute_photo_logits(self, prior: Floats, centred: Floats) -> Floats:
        """Return the `prior` logits plus the adjustment for the `centred` embeddings."""
        logits = prior.copy()
        logits[:, :-1] += centred @ self.photo.astype(centred.dtype) + self.bias
        return logits

    def compute_album_logits(self, event_logits: Floats, context: Floats, times: Floats) -> Floats:
        """Return adjusted logits (albums, events). `context` is already projected onto events."""
        return (1 - self.doubt) * event_logits + context + times @ self.time


@dataclass(frozen=True)
class RefinedModel:
    """A zero-shot classifier with adjustments learned from labelled albums."""

    prior: TextClassifier
    centre: Floats
    time_scale: TimeScale
    time_centre: Floats
    adjustments: Adjustments
    temperature: float
    scoring: Scoring
    untrained: TextClassifier | None = None
    """The events of the vocabulary that the training albums lacked."""
    examples: Floats | None = None
    """The mean embeddings of the training albums, if there are `untrained` events."""

    @property
    def events(self) -> list[str]:
        return [*self.prior.events, *(self.untrained.events if self.untrained else [])]

    def compute_photo_logits(self, embeddings: Floats) -> Floats:
        """Return logits (photos, events + 1).

        If the model has untrained events, only photos similar to a training album are adjusted.
        """
        adjusted = self._compute_adjusted_logits(embeddings)
        if not self.untrained:
            return adjusted
        logits = self._compute_zero_shot_logits(embeddings)
        is_familiar = self._compute_similarity(embeddings) >= FAMILIAR_PHOTO
        logits[is_familiar, : len(self.prior.events)] = adjusted[is_familiar, :-1]
        return logits

    def score_albums(
        self, albums: AlbumIndex, store: Path, min_evidence: float
    ) -> Iterator[EventScores]:
        """Yield each album's scores, from its embeddings in `store` and its dates."""
        features, scoring = FeatureStore(store, self.prior.space), self.scoring
        calendar = compute_calendar_odds(
            self.events, albums.photos["taken"].to_numpy(), albums.starts
        )
        calendar *= scoring.calendar_weight
        trained = self._score_trained_events(albums, features, calendar, min_evidence)
        if not self.untrained:
            yield from trained
            return
        # For an unfamiliar album, the zero-shot scores decide between trained and untrained events.
        similarity = self._compute_similarity(compute_mean_embeddings(albums, features))
        trained_weights = sigmoid(FAMILIARITY_SLOPE * (similarity - FAMILIAR_ALBUM))
        by_photo = albums.split_by_album(
            features.read_vectors(albums.hashes, self._compute_zero_shot_logits)
        )
        count = len(self.prior.events)
        for trained_scores, trained_weight, photos, calendar_offsets in zip(
            trained, trained_weights, by_photo, calendar, strict=True
        ):
            by_text = scoring.score_group(photos, min_evidence, calendar_offsets).probabilities
            learned_probabilities = (
                by_text[:count].max()
                * trained_scores.probabilities
                / (trained_scores.probabilities.max() + EPSILON)
            )
            probabilities = np.append(learned_probabilities, by_text[count:])
            probabilities *= (1 - trained_weight) * by_text.sum() / (probabilities.sum() + EPSILON)
            probabilities[:count] += trained_weight * trained_scores.probabilities
            scores = EventScores.from_photo_logits(probabilities, photos)
            yield (
                replace(scores, importance=trained_scores.importance)
                if scores.best < count
                else scores
            )

    def _score_trained_events(
        self, albums: AlbumIndex, features: FeatureStore, calendar: Floats, min_evidence: float
    ) -> Iterator[EventScores]:
        def project(embeddings: Floats) -> Floats:
            context = (embeddings - self.centre) @ self.adjustments.context
            return np.hstack([context, self._compute_adjusted_logits(embeddings)])

        scoring, sizes, count = self.scoring, albums.sizes, len(self.prior.events)
        projected = features.read_vectors(albums.hashes, project)
        context, by_photo = map(albums.split_by_album, np.hsplit(projected, [count]))
        totals = np.array([scoring.compute_votes(photos).sum(axis=0) for photos in by_photo])
        times = np.nan_to_num(self.time_scale.compute_vectors(albums) - self.time_centre)
        logits = self.adjustments.compute_album_logits(
            scoring.compute_event_logits(totals, sizes), context.compute_means(), times
        )
        probabilities = softmax((logits + calendar[:, :count]) / self.temperature)
        probabilities *= scoring.compute_presence(totals, sizes, min_evidence)[:, None]
        has_evidence = scoring.compute_evidence(totals, sizes) >= min_evidence
        for album_probabilities, photos, has_event in zip(
            probabilities, by_photo, has_evidence.tolist(), strict=True
        ):
            yield EventScores.from_photo_logits(
                album_probabilities, photos, None if scoring.presence_slope else has_event
            )

    def _compute_adjusted_logits(self, embeddings: Floats) -> Floats:
        prior = self.prior.compute_logits(embeddings)
        return self.adjustments.compute_photo_logits(prior, embeddings - self.centre)

    def _compute_zero_shot_logits(self, embeddings: Floats) -> Floats:
        assert self.untrained
        return np.hstack(
            [
                self.prior.compute_logits(embeddings)[:, :-1],
                self.untrained.compute_logits(embeddings),
            ]
        )

    def _compute_similarity(self, vectors: Floats) -> Floats:
        assert self.examples is not None
        nearest: Floats = (vectors @ self.examples.T).max(axis=1)
        return nearest

    def to_tree(self) -> Tree:
        """Return the content of the weights file. The model card stores `scoring`."""
        return {
            "prior": self.prior.to_tree(),
            "centre": self.centre,
            "time_scale": self.time_scale.to_tree(),
            "time_centre": self.time_centre,
            "temperature": self.temperature,
            "untrained": self.untrained.to_tree() if self.untrained else None,
            "examples": self.examples,
            "corrections": self.adjustments.to_tree(),
        }

    @classmethod
    def from_tree(cls, tree: Tree, scoring: Scoring) -> Self:
        untrained = tree.get("untrained")
        return cls(
            prior=TextClassifier.from_tree(tree["prior"]),
            centre=tree["centre"],
            time_scale=TimeScale.from_tree(tree["time_scale"]),
            time_centre=tree["time_centre"],
            adjustments=Adjustments.from_tree(tree["corrections"]),
            temperature=tree["temperature"],
            scoring=scoring,
            untrained=TextClassifier.from_tree(untrained) if untrained else None,
            examples=tree.get("examples"),
        )
