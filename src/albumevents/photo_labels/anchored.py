"""The default method: the paper's update, with each photo anchored to its own prior belief."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from albumevents.photo_labels.propagation import (
    CLASSIFIER,
    NONE,
    PROPAGATED,
    FixedLabels,
    LabellingProblem,
    PhotoPredictions,
    build_predictions,
    build_transition_matrix,
    propagate_beliefs,
    select_best_class,
    to_one_hot,
)
from albumevents.photo_labels.scores import Scores
from albumevents.storage.arrays import Floats, Indices, Mask, sigmoid, softmax

EVENT_SEED_THRESHOLD, SCENE_SEED_THRESHOLD, BLANK_THRESHOLD = 0.5, 0.9, 0.9
# The anchor's weight, where a photo's neighbours together weigh about 1. An event is shared by a
# whole occasion, while the scene may change with each photo.
EVENT_ANCHOR_WEIGHT, SCENE_ANCHOR_WEIGHT = 0.3, 0.5
# A photo gets its occasion's whole confidence if it is this likely to share a label with another.
STRONG_LINK_PROBABILITY = 0.5
# Parts of an album often show little of its event, so `unknown` counts less for them.
PARTIAL_UNKNOWN_WEIGHT = 0.5
# Among unrelated photos, each gets its best guess unless "no event" has this probability.
CERTAIN_NO_EVENT = 0.999
# A photo's correction changes another photo only from this cosine. Below it, fewer than 95% of the
# changes are right in `benchmarks/mixtures.py`.
MIN_PROPAGATION_COSINE = 0.9
# An additional scene needs this fraction of the best scene's belief.
MIN_SECOND_SCENE_RATIO = 0.5

# An album is one occasion if its largest occasion has this fraction of its photos.
MIN_DOMINANT_FRACTION = 0.75
# An occasion with this confidence in its own event keeps it, whatever its album's name.
MIN_INDEPENDENT_CONFIDENCE = 0.8
# A correction weighs this much, times the occasion's uncertainty, over the square root of its size.
CORRECTION_WEIGHT, MIN_UNCERTAINTY = 25, 0.15
# An album consists of unrelated photos if this fraction of them are single-photo occasions.
MIN_SINGLETON_FRACTION = 0.9
# Among unrelated photos, a neighbour's vote weighs sigmoid((cosine - centre) / width).
VOTE_COSINE_CENTRE, VOTE_COSINE_WIDTH = 0.8, 0.04


def find_confident_seeds(scores: Scores, *, exclusive: bool) -> FixedLabels:
    """Return as seeds the photos whose own scores are confident."""
    probabilities = scores.compute_probabilities()
    best, blank = select_best_class(probabilities), scores.blank > BLANK_THRESHOLD
    if exclusive:  # Showing no event is no evidence against one: most birthday photos show no cake.
        is_confident = (probabilities.max(axis=1) > EVENT_SEED_THRESHOLD) | blank
    else:
        is_confident = (
            np.maximum(probabilities.max(axis=1), 1 - probabilities.sum(axis=1))
            > SCENE_SEED_THRESHOLD
        )
    return _build_seeds(is_confident, best, probabilities.shape[1])


def label_anchored(problem: LabellingProblem) -> PhotoPredictions:
    """Label the photos, and limit how far the correction of a single photo propagates.

    An uncorrected photo changes only to a label that the user gave to a very similar photo. So
    "no event" and denials never propagate.
    """
    label_photos = _label_events if problem.exclusive else _label_scenes
    corrected, user = label_photos(problem), problem.user
    is_corrected = user.fixed.any(axis=1)
    if (is_corrected | (problem.collections.sum_by_collection(is_corrected) == 0)).all():
        return corrected
    uncorrected = label_photos(replace(problem, user=FixedLabels.create_empty(*user.fixed.shape)))
    is_similar = (problem.cosines >= MIN_PROPAGATION_COSINE).astype(np.float32)
    is_supported = (is_similar @ user.member > 0) & to_one_hot(corrected.best, user.member.shape[1])
    rows = is_corrected | is_supported.any(axis=1)
    for target, source in zip(uncorrected, corrected, strict=True):
        target[rows] = source[rows]
    return uncorrected


def _label_events(problem: LabellingProblem) -> PhotoPredictions:
    """Label events. Each photo is anchored to its occasion; corrections and blanks are fixed."""
    class_count = len(problem.scores.classes)
    is_blank = problem.scores.blank > BLANK_THRESHOLD
    blanks = _drop_contradicted_seeds(
        _build_seeds(is_blank, np.full(len(is_blank), NONE), class_count), problem
    )
    fixed_labels = problem.user.merge_over(blanks).with_none()
    start = fixed_labels.apply_to(compute_occasion_beliefs(problem).astype(np.float32))
    is_unrelated = find_unrelated_photos(problem)  # Their links are chance similarities.
    fixed = fixed_labels.fixed | is_unrelated[:, None]
    beliefs = propagate_beliefs(
        build_transition_matrix(problem.similarity), start, fixed, EVENT_ANCHOR_WEIGHT
    )

    sizes = np.bincount(problem.occasions)[problem.occasions]
    is_partial_album = sizes < problem.collections.sizes.repeat(problem.collections.sizes)
    probabilities, weights = softmax(problem.scores.logits), build_vote_weights(problem)
    shows_no_event = weights @ probabilities[:, -1] > CERTAIN_NO_EVENT * weights.sum(axis=1)
    uses_top_class = is_unrelated & ~fixed_labels.settled & ~shows_no_event
    unknown = beliefs[:, -1] * np.select(
        [uses_top_class, is_partial_album], [0, PARTIAL_UNKNOWN_WEIGHT], 1
    )
    best = np.column_stack([beliefs[:, :-1], unknown]).argmax(axis=1)
    member = to_one_hot(best, class_count)
    local_probability = probabilities[np.arange(len(best)), best]
    is_confident = (best < class_count) & (local_probability > EVENT_SEED_THRESHOLD)
    predictions = build_predictions(
        problem,
        beliefs[:, :-1],
        member,
        blanks.merge_over(_build_seeds(is_confident, best, class_count)),
    )
    is_singleton = sizes == 1
    source = np.where(
        (predictions.source == CLASSIFIER) & ~is_singleton, PROPAGATED, predictions.source
    )

    # A photo that is similar to no other may have joined its occasion by chance.
    link_strength = (
        problem.similarity.max(axis=1).toarray().ravel() / STRONG_LINK_PROBABILITY
    ).clip(max=1)
    link_strength[fixed_labels.settled | is_singleton] = 1
    belief = np.where(uses_top_class, beliefs[np.arange(len(best)), best], beliefs.max(axis=1))
    confidence = np.maximum(belief * link_strength, np.minimum(belief, local_probability)).clip(
        0, 1
    )
    return predictions._replace(confidence=confidence, source=source)


def _label_scenes(problem: LabellingProblem) -> PhotoPredictions:
    """Label scenes. Each photo is anchored to its own scores, and the confident ones are fixed."""
    probabilities = problem.scores.compute_probabilities()
    seeds = _drop_contradicted_seeds(find_confident_seeds(problem.scores, exclusive=False), problem)
    fixed_labels = problem.user.merge_over(seeds)
    start = fixed_labels.apply_to(probabilities.astype(np.float32))
    beliefs = propagate_beliefs(
        build_transition_matrix(problem.similarity), start, fixed_labels.fixed, SCENE_ANCHOR_WEIGHT
    )
    best = select_best_class(beliefs)
    member = (best != NONE)[:, None] & (
        beliefs >= MIN_SECOND_SCENE_RATIO * beliefs.max(axis=1)[:, None]
    )
    predictions = build_predictions(problem, beliefs, member, seeds)

    def select_best(distribution: Floats) -> Floats:
        best_probability = distribution[np.arange(len(distribution)), predictions.best]
        return np.where(predictions.best == NONE, 1 - distribution.sum(axis=1), best_probability)

    # Propagation overstates the seeds' confidence, so half is from before propagation.
    confidence = ((select_best(beliefs) + select_best(probabilities)) / 2).clip(0, 1)
    return predictions._replace(confidence=np.where(problem.user.settled, 1, confidence))


def _drop_contradicted_seeds(seeds: FixedLabels, problem: LabellingProblem) -> FixedLabels:
    """Return `seeds` without those that the user contradicts, on that photo or a similar one."""
    is_denied = problem.user.fixed & ~problem.user.member
    is_similar = (problem.similarity > 0.5).astype(np.float32)
    is_contradicted = (seeds.member & (is_denied | (is_similar @ is_denied > 0))).any(axis=1)
    is_contradicted |= ~seeds.member.any(axis=1) & (
        is_similar @ problem.user.member.any(axis=1) > 0
    )
    return FixedLabels(
        seeds.fixed & ~is_contradicted[:, None], seeds.member & ~is_contradicted[:, None]
    )


def _build_seeds(is_seed: Mask, best: Indices, class_count: int) -> FixedLabels:
    fixed = np.repeat(is_seed[:, None], class_count, axis=1)
    return FixedLabels(fixed, fixed & to_one_hot(best, class_count))


def find_unrelated_photos(problem: LabellingProblem) -> Mask:
    """Return a mask of the photos in albums that consist of unrelated single photos."""
    album_sizes = problem.collections.sizes.repeat(problem.collections.sizes)
    is_singleton = np.bincount(problem.occasions)[problem.occasions] == 1
    singleton_counts = problem.collections.sum_by_collection(is_singleton)
    return (album_sizes > 1) & (singleton_counts >= MIN_SINGLETON_FRACTION * album_sizes)


def build_vote_weights(problem: LabellingProblem) -> sparse.csr_array:
    """Return the weight with which each photo (row) takes each photo's vote (column).

    It is the identity, but an unrelated photo also takes the votes of very similar ones.
    """
    weights = problem.cosines.copy()
    weights.data = sigmoid((weights.data - VOTE_COSINE_CENTRE) / VOTE_COSINE_WIDTH)
    row_mask = sparse.diags_array(find_unrelated_photos(problem).astype(np.float32))
    return (row_mask @ weights + sparse.eye_array(len(problem.occasions))).tocsr()


def compute_occasion_beliefs(problem: LabellingProblem) -> Floats:
    """Return each photo's occasion's beliefs: a column for each event, and a last for `unknown`."""
    _, first_rows, occasions = np.unique(problem.occasions, return_index=True, return_inverse=True)
    weights = _build_membership(occasions) @ build_vote_weights(problem)
    beliefs = _score_groups(problem, problem.scores.logits, weights)
    beliefs = _apply_album_events(problem, beliefs, first_rows, np.bincount(occasions))
    return _apply_corrections(problem, beliefs, occasions)[occasions]


def _build_membership(group_ids: Indices) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(group_ids)), (group_ids, np.arange(len(group_ids)))))


def _score_groups(problem: LabellingProblem, logits: Floats, weights: sparse.csr_array) -> Floats:
    """Return the beliefs of groups of photos, given by `weights` of shape (groups, photos)."""
    scoring = problem.scores.scoring
    totals = weights @ scoring.compute_votes(logits)
    probabilities = scoring.compute_probabilities(totals, weights.sum(axis=1), problem.min_evidence)
    return np.column_stack([probabilities, 1 - probabilities.sum(axis=1)])


def _apply_album_events(
    problem: LabellingProblem, beliefs: Floats, first_rows: Indices, sizes: Indices
) -> Floats:
    """Return `beliefs` with the album's event, which may rest on its name, dates or corrections."""
    scores, album_sizes = problem.scores, problem.collections.sizes
    album_of_photo = np.arange(len(album_sizes)).repeat(album_sizes)
    albums = album_of_photo[first_rows]
    by_size = np.lexsort((-sizes, albums))
    largest_occasions = by_size[np.unique(albums[by_size], return_index=True)[1]][albums]
    event, confidence = problem.album_class[first_rows], problem.album_confidence[first_rows]

    logits = scores.logits if scores.logits_without_svms is None else scores.logits_without_svms
    visual_confidence = _score_groups(problem, logits, _build_membership(album_of_photo))[
        albums, event
    ]
    # Other evidence has removed over half of the uncertainty of the photos' scores.
    is_known = (event != NONE) & (1 - confidence < (1 - visual_confidence) / 2)
    # Albums are classified without the SVMs, so album events must not override those.
    is_single_occasion = (
        sizes[largest_occasions] >= MIN_DOMINANT_FRACTION * album_sizes[albums]
    ) & (scores.svm_margins is None)

    best = beliefs.argmax(axis=1)
    inherits_album_event = (is_known | is_single_occasion) & (best == best[largest_occasions])
    inherits_album_event |= is_known & (beliefs[:, :-1].max(axis=1) < MIN_INDEPENDENT_CONFIDENCE)
    rows = np.flatnonzero(inherits_album_event & ~np.isnan(confidence))
    # The other classes keep their order, in case the user denies this one for a photo.
    other_beliefs, album_confidence = beliefs[rows], confidence[rows, None]
    other_beliefs[np.arange(len(rows)), event[rows]] = 0
    remaining_mass = np.minimum(1 - album_confidence, album_confidence / 2)
    beliefs[rows] = (
        other_beliefs * remaining_mass / other_beliefs.sum(axis=1, keepdims=True).clip(min=1e-12)
    )
    beliefs[rows, event[rows]] = confidence[rows]
    return beliefs


def _apply_corrections(problem: LabellingProblem, beliefs: Floats, occasions: Indices) -> Floats:
    """Return `beliefs` after the corrections, which weigh less in a large, confident occasion."""
    user = problem.user.with_none()
    rows = np.flatnonzero(user.fixed.any(axis=1))
    label_counts, denial_counts = np.zeros((2, *beliefs.shape))
    np.add.at(label_counts, occasions[rows], user.member[rows])
    np.add.at(denial_counts, occasions[rows], user.fixed[rows] & ~user.settled[rows, None])

    uncertainty = (1 - beliefs[:, :-1].max(axis=1)).clip(min=MIN_UNCERTAINTY)
    weight = (CORRECTION_WEIGHT * uncertainty / np.sqrt(np.bincount(occasions)))[:, None]
    discounted_beliefs = beliefs / (1 + weight * denial_counts)
    corrected: Floats = (discounted_beliefs + weight * label_counts) / (
        1 + weight * label_counts.sum(axis=1, keepdims=True)
    )
    return corrected
