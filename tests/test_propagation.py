"""The equations of Cao et al., beside plain loops."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from albumevents.photo_labels.propagation import (
    build_transition_matrix,
    find_paper_seeds,
    propagate_beliefs,
    propagate_linearly,
)
from albumevents.photo_labels.same_label import SCALES, SameLabelModel
from albumevents.photo_labels.scores import Scores


def create_random_graph(seed, photos, density=1.0):
    random = np.random.default_rng(seed)
    upper_triangle = np.triu(
        random.random((photos, photos)) * (random.random((photos, photos)) < density), 1
    )
    is_fixed = random.random((photos, 3)) < 0.4
    return (
        upper_triangle + upper_triangle.T,
        is_fixed,
        np.where(is_fixed, random.random((photos, 3)) < 0.5, 0.5),
    )


def propagate_with_loop(same_label_probabilities, is_fixed, belief):
    photos = range(len(same_label_probabilities))
    transition_weights = [
        [
            same_label_probabilities[i][j]
            / sum(same_label_probabilities[i][k] for k in photos if k != i)
            for j in photos
        ]
        for i in photos
    ]
    for _ in range(100):
        updated = list(belief)
        for j in (j for j in photos if not is_fixed[j]):
            positive_message = sum(belief[i] * transition_weights[i][j] for i in photos if i != j)
            negative_message = sum(
                (1 - belief[i]) * transition_weights[i][j] for i in photos if i != j
            )
            updated[j] = positive_message / (positive_message + negative_message)
        belief = updated
    return belief


@given(st.integers(0, 10**6), st.integers(2, 8))
def test_propagate_beliefs_equals_reference_loop(seed, photos):
    same_label_probabilities, is_fixed, start = create_random_graph(seed, photos)
    result = propagate_beliefs(
        build_transition_matrix(sparse.csr_array(same_label_probabilities)), start, is_fixed
    )
    for column in range(3):
        expected = propagate_with_loop(
            same_label_probabilities, is_fixed[:, column], start[:, column]
        )
        assert result[:, column] == pytest.approx(expected, abs=2e-3)


def test_transition_matrix_normalises_by_sender():
    # The transition weights to photo 2 are 0.6 / 0.8 from photo 0 and 0.2 / 0.4 from photo 1.
    same_label_probabilities = sparse.csr_array([[0, 0.2, 0.6], [0.2, 0, 0.2], [0.6, 0.2, 0]])
    start, is_fixed = np.array([[1], [0], [0.5]]), np.array([[True], [True], [False]])
    assert propagate_beliefs(build_transition_matrix(same_label_probabilities), start, is_fixed)[
        2, 0
    ] == pytest.approx(0.75 / 1.25)
    anchored_beliefs = propagate_beliefs(
        build_transition_matrix(same_label_probabilities), start, is_fixed, anchor_weight=0.75
    )
    assert anchored_beliefs[2, 0] == pytest.approx((0.75 + 0.75 * 0.5) / 2)


@given(st.integers(0, 10**6), st.integers(1, 20), st.sampled_from([0, 0.05]))
def test_propagate_beliefs_keeps_seeds_and_ignores_order(seed, photos, anchor_weight):
    same_label_probabilities, is_fixed, start = create_random_graph(seed, photos, density=0.3)
    result = propagate_beliefs(
        build_transition_matrix(sparse.csr_array(same_label_probabilities)),
        start,
        is_fixed,
        anchor_weight,
    )
    assert (result[is_fixed] == start[is_fixed]).all()
    assert ((result >= 0) & (result <= 1 + 1e-9)).all()
    order = np.random.default_rng(seed).permutation(photos)
    transition_matrix = build_transition_matrix(
        sparse.csr_array(same_label_probabilities[np.ix_(order, order)])
    )
    assert propagate_beliefs(
        transition_matrix, start[order], is_fixed[order], anchor_weight
    ) == pytest.approx(result[order])


@pytest.mark.parametrize("alpha", [0.3, 0.7])
def test_linear_propagation_reaches_its_closed_form(alpha):
    same_label_probabilities, _, start = create_random_graph(1, 7)
    normalized_weights = same_label_probabilities / np.sqrt(
        np.outer(same_label_probabilities.sum(axis=0), same_label_probabilities.sum(axis=0))
    )
    expected = (1 - alpha) * np.linalg.solve(np.eye(7) - alpha * normalized_weights, start)
    assert propagate_linearly(
        sparse.csr_array(same_label_probabilities), start, alpha
    ) == pytest.approx(expected)


def test_find_paper_seeds_applies_both_thresholds():
    margins = np.array([[0.21, 0.19, -0.99, -1.01, 0]])
    seeds = find_paper_seeds(Scores(list("abcd"), margins, np.zeros(1), svm_margins=margins))
    assert seeds.fixed.tolist() == [[True, False, False, True]]
    assert seeds.member.tolist() == [[True, False, False, False]]


def test_same_label_model_combines_cues_by_bayes_rule_and_ignores_missing():
    random = np.random.default_rng(0)
    same_label_probabilities = random.random(500) < 0.7
    cues = {
        "time": np.where(same_label_probabilities, 60, 9000) * random.lognormal(0, 1.5, 500),
        "gps": np.where(
            random.random(500) < 0.3, np.nan, np.where(same_label_probabilities, 10, 5000)
        ),
        "sift": random.poisson(np.where(same_label_probabilities, 3, 0.3)).astype(float),
    }
    model = SameLabelModel.fit(cues, same_label_probabilities)
    assert all(
        cue_values.sum(axis=1) == pytest.approx(1) for cue_values in model.densities.values()
    )
    for pair, result in enumerate(model.predict_probability(cues)):
        joint_probabilities = [1 - model.prior, model.prior]
        for cue, values in cues.items():
            if not math.isnan(values[pair]):
                column = SCALES[cue].to_bins(values[pair])
                joint_probabilities = [
                    joint_probabilities[s] * model.densities[cue][s, column] for s in (0, 1)
                ]
        assert result == pytest.approx(joint_probabilities[1] / sum(joint_probabilities))
    assert ((model.predict_probability(cues) > 0.5) == same_label_probabilities).mean() > 0.95


def test_same_label_model_overrides_prior_with_enough_pairs():
    gaps = {"time": np.repeat([30.0, 10**6], 400)}
    near_probability, far_probability = SameLabelModel.fit(
        gaps, np.repeat([False, True], 400)
    ).predict_probability(gaps)[[0, -1]]
    assert near_probability < 0.1 < 0.9 < far_probability


@pytest.mark.parametrize(
    ("cue", "similar_value", "dissimilar_value"),
    [
        ("embedding", 0.9, 0.5),
        ("colour", 0.95, 0),
        ("sift", 20, 0),
        ("time", 60, 1e6),
        ("gps", 5, 1e5),
    ],
)
def test_same_label_prior_favours_similar_pairs(cue, similar_value, dissimilar_value):
    model = SameLabelModel.fit({cue: np.empty(0)}, np.empty(0, bool))
    high_probability, missing, low_probability = model.predict_probability(
        {cue: np.array([similar_value, np.nan, dissimilar_value])}
    )
    assert low_probability < missing == 0.5 < high_probability


def test_zero_sift_matches_has_separate_bin():
    assert SCALES["sift"].to_bins(np.array([0, 0.5])).tolist() == [0, 2]
