import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from albumevents.research.evaluation.metrics import (
    GroundTruth,
    compute_album_metrics,
    compute_calibration_error,
    compute_ranking_auc,
)


@pytest.mark.slow
@given(st.integers(0, 999))
def test_metrics_match_scikit_learn_and_scipy(seed):
    random, events = np.random.default_rng(seed), np.arange(40) % 4
    probabilities = random.dirichlet(np.ones(4), 40) + random.random() * np.eye(4)[events]
    scores = compute_album_metrics(
        probabilities, GroundTruth(np.eye(4, dtype=bool)[events], events)
    )
    predicted_indices = probabilities.argmax(axis=1)
    expected = precision_recall_fscore_support(
        events, predicted_indices, average="macro", zero_division=0
    )
    assert [scores[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected[:3])
    interval = binomtest(int((predicted_indices == events).sum()), 40).proportion_ci(
        method="wilson"
    )
    assert (scores["recall_low"], scores["recall_high"]) == pytest.approx(interval, abs=1e-6)

    weights, relevant = random.integers(5, size=40) * 1.0, (events == 0) * 1.0
    assert compute_ranking_auc([(weights, relevant)]) == pytest.approx(
        roc_auc_score(relevant, weights)
    )


def test_prediction_of_any_album_event_is_correct():
    truth = GroundTruth(np.array([[1, 1, 0], [1, 0, 0], [0, 0, 1]], bool), np.array([0, 0, 2]))
    scores = compute_album_metrics(
        np.array([[0.1, 0.8, 0.1], [0.6, 0.2, 0.2], [0.5, 0.1, 0.4]]), truth
    )
    assert (scores["errors"], scores["recall"]) == (
        1,
        0.5,
    )  # All of the first event, none of the third.
    assert scores["mean_average_precision"] == pytest.approx(((1 + 2 / 3) / 2 + 1 + 1) / 3)


def test_ranking_auc_handles_graded_and_missing_importance():
    scores, truth = np.array([0.9, 0.1, 0.5, 0.7]), np.array([2, -1, -2, np.nan])
    assert compute_ranking_auc([(scores, truth), (scores, np.zeros(4))]) == pytest.approx(2 / 3)
    assert compute_ranking_auc([(scores, np.full(4, np.nan))]) is None


def test_calibration_error_matches_worked_example():
    confidence, is_correct = np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 0, 1, 0], bool)
    assert compute_calibration_error(confidence, is_correct) == pytest.approx((0.9 + 0.1) / 4)
