"""Label propagation as Cao et al. published it, its baselines, and the types of all methods."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from albumevents.photo_labels.collections import Collections
from albumevents.photo_labels.scores import IMPOSSIBLE, LOG_ODDS_PER_MARGIN, Scores
from albumevents.storage.arrays import Floats, Indices, Mask, sigmoid

SOURCES = ("classifier", "propagated", "seed", "user")
CLASSIFIER, PROPAGATED, SEED, USER = range(len(SOURCES))
NONE = -1

MAX_ITERATIONS = 100
TOLERANCE = 1e-4

POSITIVE_ABOVE, NEGATIVE_BELOW = 0.2, -1.0


class FixedLabels(NamedTuple):
    """Fixed labels: which are `fixed`, and their values in `member`. Shape (photos, classes)."""

    fixed: Mask
    member: Mask

    @classmethod
    def create_empty(cls, photo_count: int, class_count: int) -> Self:
        """Return labels of which none is fixed."""
        return cls(*np.zeros((2, photo_count, class_count), bool))

    @property
    def settled(self) -> Mask:
        """A mask of the photos for which every class is fixed."""
        return np.asarray(self.fixed.all(axis=1))

    def with_none(self) -> "FixedLabels":
        """Return a copy with a last class, for the photos that are fixed to have no other."""
        is_none = self.settled & ~self.member.any(axis=1)
        return FixedLabels(np.c_[self.fixed, self.settled], np.c_[self.member, is_none])

    def get_row(self, photo: int) -> "FixedLabels":
        """Return a writable view of the row `photo`."""
        return FixedLabels(self.fixed[photo], self.member[photo])

    def merge_over(self, fallback: "FixedLabels") -> "FixedLabels":
        """Return these labels, with those of `fallback` where these are not fixed."""
        return FixedLabels(
            self.fixed | fallback.fixed, np.where(self.fixed, self.member, fallback.member)
        )

    def apply_to(self, beliefs: Floats) -> Floats:
        """Return `beliefs` with the fixed entries replaced by 0 or 1."""
        return np.where(self.fixed, self.member, beliefs).astype(beliefs.dtype)


@dataclass(frozen=True)
class LabellingProblem:
    """The inputs of a labelling method, for one field and a batch of collections."""

    collections: Collections
    scores: Scores
    similarity: sparse.csr_array
    """P(s = 1 | d) for the linked pairs."""
    cosines: sparse.csr_array
    """The embeddings' cosine for the linked pairs; 0 if `embedding` is not among the cues."""
    user: FixedLabels
    exclusive: bool
    """Whether a photo has at most one class: True for events, and False for scenes."""
    occasions: Indices
    """For each photo, the first row of its occasion."""
    album_class: Indices
    """For each photo, the class that its album was given, or `NONE`."""
    album_confidence: Floats
    """The confidence in `album_class`, or NaN if the album's event is none of the classes."""
    min_evidence: float


class PhotoPredictions(NamedTuple):
    """The predicted labels of some photos, for one field."""

    best: Indices
    """Each photo's class, or `NONE`."""
    best_guess: Indices
    """The class with the highest belief, even if the photo is not a member of it."""
    member: Mask
    """The membership mask, of shape (photos, classes). Only scenes allow several classes."""
    confidence: Floats
    source: Indices
    """The source of each photo's label, as an index into `SOURCES`."""

    @classmethod
    def concatenate(cls, parts: Iterable["PhotoPredictions"]) -> Self:
        """Concatenate the predictions `parts` along the photos."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def build_predictions(
    problem: LabellingProblem, beliefs: Floats, member: Mask, seeds: FixedLabels
) -> PhotoPredictions:
    """Return the predictions: for each photo, its `member` class with the highest belief."""
    rows = np.arange(len(beliefs))
    # Where the paper's thresholds make a photo a seed of several, its own scores decide.
    ranking = beliefs.astype(np.float64) + 1e-6 * problem.scores.compute_probabilities()
    best = np.where(member.any(axis=1), np.where(member, ranking, -np.inf).argmax(axis=1), NONE)
    if problem.exclusive:
        member = to_one_hot(best, member.shape[1])
    confidence = np.where(best == NONE, 1 - beliefs.max(axis=1), beliefs[rows, best])

    fixed_labels = problem.user.merge_over(seeds)
    # A class that the user added for other photos is excluded here, and does not propagate.
    is_propagating = fixed_labels.fixed & (problem.scores.logits[:, :-1] > IMPOSSIBLE)
    source = np.where(
        problem.collections.sum_by_collection(is_propagating).any(axis=1), PROPAGATED, CLASSIFIER
    )
    source[np.repeat(problem.collections.sizes == 1, problem.collections.sizes)] = CLASSIFIER
    source[np.where(best == NONE, fixed_labels.settled, fixed_labels.member[rows, best])] = SEED
    source[problem.user.settled] = USER
    return PhotoPredictions(best, ranking.argmax(axis=1), member, confidence, source)


def to_one_hot(best: Indices, class_count: int) -> Mask:
    """Return a one-hot mask (photos, classes) of `best`; the row of `NONE` is all False."""
    member: Mask = best[:, None] == np.arange(class_count)
    return member


def select_best_class(probabilities: Floats) -> Indices:
    """Return each row's most probable class, or `NONE` if having no class is more probable."""
    return np.where(
        probabilities.max(axis=1) > 1 - probabilities.sum(axis=1),
        probabilities.argmax(axis=1),
        NONE,
    )


def build_transition_matrix(similarity: sparse.csr_array) -> sparse.csr_array:
    """Return the matrix of eq. 6. Entry (j, i) is P(y_i -> y_j), so each column sums to one."""
    return (similarity @ sparse.diags_array(_invert_nonzero(similarity.sum(axis=0)))).tocsr()


def propagate_beliefs(
    transition_matrix: sparse.csr_array, start: Floats, fixed: Mask, anchor_weight: float = 0.0
) -> Floats:
    """Iterate eqs. 7 and 8 for all classes at once. `start` and the result are P(y = 1).

    `fixed` marks the seeds, by photo and class. Each photo also receives its own `start` with
    `anchor_weight`, which is 0 in the paper. A photo without incoming weight keeps its `start`.
    """
    # P+ and P- of eq. 7 always sum to this, which is therefore eq. 8's divisor.
    incoming_weight = transition_matrix.sum(axis=1) + anchor_weight
    normalizer = _invert_nonzero(incoming_weight)[:, None].astype(start.dtype)
    is_updatable = ~fixed & (incoming_weight > 0)[:, None]
    gain, offset = (
        is_updatable * normalizer,
        np.where(is_updatable, anchor_weight * normalizer * start, start),
    )
    # Each connected part stops by itself, so that no album's result depends on another's.
    component_count, component_ids = connected_components(transition_matrix, directed=False)
    transition_matrix, belief, result, rows = (
        transition_matrix.astype(start.dtype),
        start,
        start.copy(),
        np.arange(len(start)),
    )
    for _ in range(MAX_ITERATIONS):
        belief, previous_belief = transition_matrix @ belief, belief
        belief *= gain
        belief += offset
        has_moved = (np.abs(belief - previous_belief) >= TOLERANCE).any(axis=1)
        if not (
            is_active := np.bincount(component_ids[has_moved], minlength=component_count)[
                component_ids
            ]
            > 0
        ).all():
            result[rows[~is_active]] = belief[~is_active]
            transition_matrix = transition_matrix[is_active][:, is_active]
            belief, gain, offset, component_ids, rows = (
                values[is_active] for values in (belief, gain, offset, component_ids, rows)
            )
        if not len(rows):
            break
    result[rows] = belief
    return result


def propagate_linearly(similarity: sparse.csr_array, start: Floats, alpha: float) -> Floats:
    """Iterate eq. 1, whose S is the similarity scaled on both sides by the root of its row sums."""
    scale = sparse.diags_array(np.sqrt(_invert_nonzero(similarity.sum(axis=0))))
    normalized_similarity, scores = scale @ similarity @ scale, start
    for _ in range(MAX_ITERATIONS):
        scores = alpha * (normalized_similarity @ scores) + (1 - alpha) * start
    return scores


def _invert_nonzero(sums: Floats) -> Floats:
    inverse: Floats = np.divide(1, sums, out=np.zeros_like(sums), where=sums > 0)
    return inverse


def find_paper_seeds(scores: Scores) -> FixedLabels:
    """Return the positive and negative seeds by the paper's thresholds on SVM margins."""
    margins = scores.compute_margins()
    return FixedLabels(
        (margins > POSITIVE_ABOVE) | (margins < NEGATIVE_BELOW), margins > POSITIVE_ABOVE
    )


def label_as_published(problem: LabellingProblem) -> PhotoPredictions:
    """Label the photos by the propagation of Cao et al."""
    collections, local_beliefs = problem.collections, _compute_local_beliefs(problem)
    seeds = find_paper_seeds(problem.scores)
    fixed_labels = problem.user.merge_over(seeds)
    has_positive_seed = collections.sum_by_collection(fixed_labels.member) > 0
    negatives = collections.sum_by_collection(fixed_labels.fixed & ~fixed_labels.member) > 0
    # Positive seeds alone would reach every photo, so what the classifier rejects opposes them.
    fixed = fixed_labels.fixed | (has_positive_seed & ~negatives & (local_beliefs < 0.5))
    start = np.where(fixed, fixed_labels.member, 0.5)
    beliefs = propagate_beliefs(build_transition_matrix(problem.similarity), start, fixed)
    beliefs = np.where(has_positive_seed | negatives, beliefs, local_beliefs)
    return build_predictions(problem, beliefs, beliefs > 0.5, seeds)


def label_alone(problem: LabellingProblem) -> PhotoPredictions:
    """Label each photo by its own scores."""
    beliefs = _compute_local_beliefs(problem)
    return build_predictions(
        problem, beliefs, beliefs > 0.5, FixedLabels.create_empty(*beliefs.shape)
    )


def label_by_best_guess(problem: LabellingProblem) -> PhotoPredictions:
    """Label each photo with its most probable class, and never as none."""
    beliefs = problem.scores.compute_probabilities()
    member = to_one_hot(beliefs.argmax(axis=1), beliefs.shape[1])
    return build_predictions(problem, beliefs, member, FixedLabels.create_empty(*beliefs.shape))


def label_linearly(problem: LabellingProblem, alpha: float) -> PhotoPredictions:
    """Label the photos by eq. 1. It takes only positive evidence, so none is a class too."""
    seeds = find_paper_seeds(problem.scores)
    start = np.c_[seeds.member, seeds.settled & ~seeds.member.any(axis=1)].astype(float)
    scores = propagate_linearly(problem.similarity, start, alpha)
    classes, no_class_scores = scores[:, :-1], scores[:, -1:]
    return build_predictions(
        problem, classes, classes > no_class_scores, FixedLabels.create_empty(*classes.shape)
    )


def _compute_local_beliefs(problem: LabellingProblem) -> Floats:
    return sigmoid(LOG_ODDS_PER_MARGIN * problem.scores.compute_margins())
