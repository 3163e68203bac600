"""Scores of album predictions and photo rankings."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from albumevents.recognition.models.fitting import compute_log_loss
from albumevents.storage.arrays import Floats, Indices, Mask

Z_95 = 1.959964
CALIBRATION_BINS = 10
PROBABILITY_SUM_TOLERANCE = 0.05


class GroundTruth(NamedTuple):
    labels: Mask
    first_events: Indices
    """Each album's first event."""

    def compute_confusion(self, predicted_indices: Indices) -> Floats:
        """Return counts with the true events as rows.

        An album is counted under its first event, and a prediction of any of its events is correct.
        """
        counts = np.zeros((self.labels.shape[1],) * 2)
        np.add.at(
            counts,
            (
                self.first_events,
                np.where(self.is_correct(predicted_indices), self.first_events, predicted_indices),
            ),
            1,
        )
        return counts

    def is_correct(self, predicted_indices: Indices) -> Mask:
        is_correct: Mask = self.labels[np.arange(len(self.labels)), predicted_indices]
        return is_correct


def compute_event_metrics(confusion: Floats) -> dict[str, Floats]:
    """Return each event's album count, precision, recall and F1 from a `confusion` matrix."""
    hits, albums, predicted_counts = (
        confusion.diagonal(),
        confusion.sum(axis=1),
        confusion.sum(axis=0),
    )
    return {
        "albums": albums,
        "precision": hits / np.maximum(predicted_counts, 1),
        "recall": hits / np.maximum(albums, 1),
        "f1": 2 * hits / np.maximum(albums + predicted_counts, 1),
    }


def compute_album_metrics(
    scores: Floats, truth: GroundTruth, predicted_indices: Indices | None = None
) -> dict[str, float]:
    """Return the metrics averaged over the events with test albums, and those of calibration.

    If a method has only `predicted_indices`, `scores` and the metrics that need it are NaN.
    """
    predicted_indices = scores.argmax(axis=1) if predicted_indices is None else predicted_indices
    events = compute_event_metrics(truth.compute_confusion(predicted_indices))
    is_tested = events["albums"] > 0
    metrics = {
        name: float(events[name][is_tested].mean()) for name in ("precision", "recall", "f1")
    }
    # A mean over events varies as a proportion of this many albums would.
    effective_count = is_tested.sum() ** 2 / (1 / events["albums"][is_tested]).sum()
    metrics["recall_low"], metrics["recall_high"] = compute_wilson_interval(
        metrics["recall"], float(effective_count)
    )
    is_correct, confidence = (
        truth.is_correct(predicted_indices),
        get_confidences(scores, predicted_indices),
    )
    metrics["errors"] = float((~is_correct).sum())
    metrics |= dict.fromkeys(["mean_average_precision", "log_loss", "calibration_error"], math.nan)
    if np.isfinite(scores).all():
        precisions = [
            compute_average_precision(scores[:, event], is_relevant)
            for event, is_relevant in enumerate(truth.labels.T)
            if is_relevant.any()
        ]
        metrics["mean_average_precision"] = float(np.mean(precisions))
    if np.isfinite(confidence).all():
        metrics["log_loss"] = float(compute_log_loss(scores, truth.labels))
        metrics["calibration_error"] = compute_calibration_error(confidence, is_correct)
    return metrics


def compute_average_precision(scores: Floats, relevant: Mask) -> float:
    """Return the mean precision at the score of each `relevant` album, with ties included."""
    relevant_scores = np.sort(scores[relevant])
    hits, albums = (
        len(values) - np.searchsorted(values, relevant_scores)
        for values in (relevant_scores, np.sort(scores))
    )
    return float((hits / albums).mean())


def get_confidences(scores: Floats, predicted_indices: Indices) -> Floats:
    """Return each answer's probability, or all NaN unless the rows of `scores` sum to about 1."""
    if (scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=PROBABILITY_SUM_TOLERANCE):
        return scores[np.arange(len(scores)), predicted_indices]
    return np.full(len(scores), np.nan)


def compute_wilson_interval(proportion: float, count: float) -> tuple[float, float]:
    """Return the 95% Wilson interval of `proportion`, which is not empty even at 0 or 1."""
    correction = Z_95**2 / count
    centre = (proportion + correction / 2) / (1 + correction)
    half_width = math.sqrt(correction * proportion * (1 - proportion) + correction**2 / 4) / (
        1 + correction
    )
    return max(0.0, min(proportion, centre - half_width)), min(
        1.0, max(proportion, centre + half_width)
    )


def compute_calibration_error(confidence: Floats, is_correct: Mask) -> float:
    """Return the expected calibration error over `CALIBRATION_BINS` bins of `confidence`."""
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(is_correct))


def compute_ranking_auc(albums: Iterable[tuple[Floats, Floats]]) -> float | None:
    """Return the mean fraction of photo pairs that the scores order by their true importance.

    Each of `albums` has the scores and the true importance, which is NaN where unknown. For binary
    importance, this is the area under the ROC curve. Returns None if no album has a pair.
    """
    fractions = []
    for scores, truth in albums:
        pairs = truth[:, None] > truth
        if pairs.any():
            fractions.append((1 + np.sign(scores[:, None] - scores)[pairs].mean()) / 2)
    return float(np.mean(fractions)) if fractions else None
