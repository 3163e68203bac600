"""Pool the logits of a group of photos into event probabilities.

Logits have the shape (photos, events + 1), with the last column for no event. `Scoring.score_group`
takes one group. For many, sum `Scoring.compute_votes` over each and pass the sums to
`Scoring.compute_probabilities`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from albumevents.storage.arrays import Floats, Indices, Tree, softmax

# Pseudo-count of photos without an event, so that one weak photo cannot decide a group.
BLANK_PHOTOS = 3
EPSILON = 1e-100


@dataclass(frozen=True)
class EventScores:
    """One album's event probabilities and photo importance, before text and corrections."""

    probabilities: Floats
    """Each event's probability. Their remainder to 1 is that of no event."""
    has_event: bool
    """False if the prediction is `unknown`."""
    importance: Floats
    """Each photo's relevance to the best event, with a maximum of 1."""
    logits: Floats | None = None
    """Logits of shape (photos, events + 1), if the model scores single photos."""

    @classmethod
    def from_photo_logits(
        cls, probabilities: Floats, logits: Floats, has_event: bool | None = None
    ) -> Self:
        """Build the scores, with the photos' importance for the best event from their `logits`."""
        has_event = has_likely_event(probabilities) if has_event is None else has_event
        return cls(
            probabilities,
            has_event,
            compute_event_importance(int(probabilities.argmax()), logits),
            logits,
        )

    @property
    def best(self) -> int:
        return int(self.probabilities.argmax())


@dataclass(frozen=True)
class Scoring:
    """The constants that pool photo logits into album scores. A trained model stores its own."""

    photo_temperature: float = 4.0
    """The softmax temperature of the votes, so that many weak votes outweigh a few strong ones."""
    sharpness: float = 2.35
    """The factor on the log votes that calibrates the confidence of a large album."""
    half_sharp_photos: float = 1.0
    """The photo count at which an album has half of `sharpness`."""
    presence_slope: float | None = 1.8
    """The slope of any event's odds in the evidence. None for a threshold at `min_evidence`."""
    calendar_weight: float = 1.0
    words_weight: float = 1.0

    def to_tree(self) -> Tree:
        return {
            "photo_temperature": self.photo_temperature,
            "sharpness": self.sharpness,
            "half_sharp_photos": self.half_sharp_photos,
            "presence_slope": self.presence_slope,
            "calendar_weight": self.calendar_weight,
            "words_weight": self.words_weight,
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(
            photo_temperature=tree["photo_temperature"],
            sharpness=tree["sharpness"],
            half_sharp_photos=tree["half_sharp_photos"],
            presence_slope=tree["presence_slope"],
            calendar_weight=tree["calendar_weight"],
            words_weight=tree["words_weight"],
        )

    def score_group(
        self, logits: Floats, min_evidence: float, offsets: Floats | float = 0
    ) -> EventScores:
        """Score one group. `offsets` are added to its events' log odds, as the calendar's are."""
        totals, sizes = (
            self.compute_votes(logits).sum(axis=0, keepdims=True),
            np.array([len(logits)]),
        )
        (probabilities,) = self.compute_probabilities(totals, sizes, min_evidence, offsets)
        return EventScores.from_photo_logits(probabilities, logits)

    def compute_votes(self, logits: Floats) -> Floats:
        """Return each photo's squared votes: a column for each event, and a last for any."""
        logits = logits.astype(np.float64)
        votes = softmax(logits / self.photo_temperature)
        votes[:, -1] = softmax(logits)[:, :-1].sum(axis=1)
        return votes**2

    def compute_probabilities(
        self, totals: Floats, sizes: Indices, min_evidence: float, offsets: Floats | float = 0
    ) -> Floats:
        """Return probabilities (groups, events) from the vote `totals` of groups of `sizes`."""
        conditional = softmax(self.compute_event_logits(totals, sizes) + offsets)
        return conditional * self.compute_presence(totals, sizes, min_evidence)[:, None]

    def compute_event_logits(self, totals: Floats, sizes: Indices) -> Floats:
        """Return logits (groups, events) for each event, given that a group shows any."""
        logits: Floats = self.compute_sharpness(sizes) * np.log(totals[:, :-1] + EPSILON)
        return logits

    def compute_sharpness(self, sizes: Indices) -> Floats:
        """Return the factor of the log votes for groups of `sizes`, with shape (groups, 1)."""
        return (self.sharpness * sizes / (sizes + self.half_sharp_photos))[:, None]

    def compute_evidence(self, totals: Floats, sizes: Indices) -> Floats:
        """Return the approximate fraction of each group's photos that clearly show an event."""
        votes = totals[:, -1] if self.presence_slope else totals[:, :-1].max(axis=1)
        evidence: Floats = votes / (sizes + BLANK_PHOTOS) + EPSILON
        return evidence

    def compute_presence(self, totals: Floats, sizes: Indices, min_evidence: float) -> Floats:
        """Return each group's probability of any event, which is 0.5 near `min_evidence` / 2."""
        evidence = self.compute_evidence(totals, sizes)
        if self.presence_slope is None:
            linear_probability: Floats = evidence / np.maximum(evidence, 2 * min_evidence)
            return linear_probability
        event_weight = (2 * evidence * (1 - min_evidence)) ** self.presence_slope
        no_event_weight = (min_evidence * (1 - evidence)) ** self.presence_slope
        probabilities: Floats = event_weight / (event_weight + no_event_weight)
        return probabilities

    def backpropagate_votes(self, logits: Floats, vote_gradient: Floats) -> Floats:
        """Backpropagate `vote_gradient` through `compute_votes` to the events' `logits`."""
        logits = logits.astype(np.float64)
        tempered_probabilities, probabilities = (
            softmax(logits / self.photo_temperature)[:, :-1],
            softmax(logits),
        )
        log_gradient = 2 * tempered_probabilities**2 * vote_gradient[:, :-1]
        event_gradient = (
            log_gradient - tempered_probabilities * log_gradient.sum(axis=1, keepdims=True)
        ) / self.photo_temperature
        event_probabilities, no_event = probabilities[:, :-1], probabilities[:, -1:]
        gradient: Floats = (
            event_gradient
            + 2
            * vote_gradient[:, -1:]
            * event_probabilities.sum(axis=1)[:, None]
            * no_event
            * event_probabilities
        )
        return gradient


def has_likely_event(probabilities: Floats) -> bool:
    """Return True if the best event is at least as probable as no event."""
    return bool(probabilities.max() >= 1 - probabilities.sum())


def compute_event_importance(event: int, logits: Floats) -> Floats:
    """Return each photo's probability of the column `event`, scaled to a maximum of 1."""
    return normalize_importance(softmax(logits.astype(np.float64))[:, event])


def normalize_importance(weights: Floats) -> Floats:
    """Scale the non-negative `weights` to a maximum of 1."""
    weights = weights.astype(np.float64) + EPSILON
    importance: Floats = weights / weights.max()
    return importance


def stack_event_scores(album_scores: Iterable[EventScores]) -> Tree:
    """Return all albums' `probabilities` and all photos' `importance`, as one array each."""
    album_scores = list(album_scores)
    return {
        "probabilities": np.array([scores.probabilities for scores in album_scores]),
        "importance": np.concatenate([scores.importance for scores in album_scores]),
    }
