from datetime import datetime, timedelta
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC, LinearSVC
from synthetic_albums import (
    HYPERPARAMETERS,
    compute_accuracy,
    create_label_vectors,
    create_planted_albums,
    split_task,
)

from albumevents.recognition.album_index import AlbumIndex
from albumevents.recognition.models.fitting import fit_linear_svm
from albumevents.recognition.models.fusion import combine_predictions, fuse_features
from albumevents.recognition.models.time_features import TimeScale
from albumevents.research.training import clusters as clustering
from albumevents.research.training.clusters import cluster_events, compute_confusion_matrix
from albumevents.research.training.corpus import Corpus, Task
from albumevents.research.training.fine import (
    create_simplex_grid,
    create_time_learner,
    fit_rbf_svm,
    search_weights,
    train_fine,
    train_time_classifier,
)
from albumevents.research.training.networks import NetworkTrainer


def create_dated_albums(*albums):
    rows = [
        {"album": f"{index:04}", "path": "p", "photo_hash": f"h{n}", "taken": capture_time}
        for index, times in enumerate(albums)
        for n, capture_time in enumerate(times)
    ]
    return AlbumIndex.from_catalog(pa.Table.from_pylist(rows))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["counts", "out_of_fold"])
def test_similar_events_share_cluster_and_time_classifier_separates_them(kind):
    albums, events, _ = create_planted_albums(subjects=[0, 0, 1, 1, 2, 2], per_event=48, size=6)
    task, test = split_task(events)
    splits = np.full(len(events), "test", object)
    splits[task.fit], splits[task.validation] = "train", "validation"
    corpus = Corpus(None, list("abcdef"), task.labels, list(splits), np.arange(len(events)), [])
    trainer = NetworkTrainer(albums, create_label_vectors(events), HYPERPARAMETERS)
    coarse = trainer.predict_coarse(task)
    confusion = compute_confusion_matrix(corpus, kind, coarse, trainer.predict_coarse, seed=0)
    clusters = cluster_events(confusion, damping=0.5, seed=0)["clusters"]
    assert clusters == [[0, 1], [2, 3], [4, 5]]

    random = np.random.default_rng(0)
    days = [180 * (event % 2) + 365 * random.integers(5) + random.normal(0, 15) for event in events]
    index = create_dated_albums(*([datetime(2010, 2, 1) + timedelta(float(day))] for day in days))
    times = TimeScale.fit(
        "paper" if kind == "counts" else "cyclic", index, task.fit
    ).compute_vectors(index)
    learners = (trainer.train_cluster, create_time_learner(times))
    fine = np.array([train_fine(task, clusters, learner)["probabilities"] for learner in learners])
    weights = search_weights(fine, task, clusters, 0.05)
    assert compute_accuracy(coarse, events, test) < 0.65
    assert (
        compute_accuracy(combine_predictions(coarse, fine, clusters, weights), events, test) > 0.93
    )


def test_paper_time_vectors_match_worked_example():
    index = create_dated_albums(
        [datetime(2010, 1, 1, 0), datetime(2014, 12, 29, 20)],  # A Friday and a Monday.
        [datetime(2012, 12, 15, 10), None, datetime(2012, 12, 15, 22)],  # A Saturday.
        [None],
    )
    vectors = TimeScale.fit("paper", index, np.array([0])).compute_vectors(index)
    assert vectors[1] == pytest.approx([2 / 4, 11 / 11, 14 / 28, 16 / 20, 5 / 4, 2 / 4, 0.5])
    assert np.isnan(vectors[2]).all()


def test_cyclic_time_vectors_ignore_year_and_are_continuous():
    index = create_dated_albums(
        [datetime(2001, 12, 31, 23, 59)], [datetime(2019, 1, 1)], [datetime(2019, 7, 2, 12)]
    )
    december, january, july = TimeScale.fit("cyclic", index, np.arange(3)).compute_vectors(index)
    month_and_hour = [0, 1, 4, 5]
    assert december[month_and_hour] == pytest.approx(january[month_and_hour], abs=0.02)
    assert july[month_and_hour] == pytest.approx(-january[month_and_hour], abs=0.02)


def test_svms_match_scikit_learn():
    random = np.random.default_rng(0)
    inputs, events = random.normal(size=(60, 7)), np.arange(60) % 3
    inputs[np.arange(60), events] += 1.5
    labels = np.eye(3, dtype=bool)[events]
    linear = LinearSVC(C=0.1, tol=1e-8).fit(inputs, events)
    expected = np.vstack([linear.coef_.T, linear.intercept_])
    np.testing.assert_allclose(fit_linear_svm(inputs, labels, 0.1), expected, atol=3e-3)
    item = [
        SVC(C=10, gamma=0.3).fit(inputs, subset).decision_function(inputs + 1)
        for subset in labels.T
    ]
    np.testing.assert_allclose(
        fit_rbf_svm(inputs, labels, 10, 0.3).compute_logits(inputs + 1).T, item, atol=1e-9
    )


def test_time_svm_handles_one_album_per_event_and_abstains_without_times():
    times = np.array([[0.0] * 7, [1.0] * 7, [0.9] * 7, [np.nan] * 7])
    labels = np.eye(2, dtype=bool)[[0, 1, 1, 0]]
    probabilities = train_time_classifier(
        times, Task(labels, np.array([0, 1, 3]), np.array([], int))
    ).predict_probabilities(times)
    assert probabilities[:3].argmax(axis=1).tolist() == [0, 1, 1]
    assert np.isnan(probabilities[3]).all()
    undated_result = train_time_classifier(times, Task(labels, np.array([3]), np.array([2])))
    assert np.isnan(undated_result.predict_probabilities(times)).all()


@given(st.integers(0, 999))
def test_fusion_matches_loop_over_equations_11_to_13(seed):
    random, clusters = np.random.default_rng(seed), [[0, 3], [1], [2, 4, 5]]
    coarse, weights = random.dirichlet(np.ones(6), 5), random.dirichlet(np.ones(4), 3)
    fine = np.empty((4, 5, 6))
    for events in clusters:
        fine[..., events] = random.dirichlet(np.ones(len(events)), (4, 5))
    fine[3, 0] = np.nan
    expected = np.zeros((5, 6))
    for album, (cluster, events) in product(range(5), enumerate(clusters)):
        active_features = range(3) if album == 0 else range(4)
        for event, feature in product(events, active_features):
            weight = weights[cluster, feature] / sum(
                weights[cluster, feature_index] for feature_index in active_features
            )
            in_cluster = sum(coarse[album, member] for member in events)
            expected[album, event] += weight * in_cluster * fine[feature, album, event]
    combined_probabilities = combine_predictions(coarse, fine, clusters, weights)
    np.testing.assert_allclose(combined_probabilities, expected)
    np.testing.assert_allclose(combined_probabilities.sum(axis=1), 1)


def test_fusion_redistributes_weight_of_abstaining_features():
    fine = np.array([[[1.0, 0.0]], [[0.5, 0.5]], [[np.nan, np.nan]]])
    assert fuse_features(fine, np.array([0.0, 0.0, 1.0])).tolist() == [[0.75, 0.25]]


def test_weight_search_covers_simplex_and_breaks_ties_by_log_loss():
    grid = create_simplex_grid(4, 0.05)
    assert len(np.unique(grid, axis=0)) == len(grid) == 1771
    np.testing.assert_allclose(grid.sum(axis=1), 1)
    labels = np.eye(2, dtype=bool)
    fine = np.array([np.where(labels, p, 1 - p) for p in (0.6, 0.9, 0.2, np.nan)])
    task = Task(labels, np.arange(2), np.arange(2))
    assert search_weights(fine, task, [[0, 1]], 0.05).tolist() == [[0, 1, 0, 0]]


@given(st.integers(2, 9), st.sampled_from([0, 0.1, 0.5]), st.integers(0, 99))
def test_cluster_events_always_returns_partition(events, density, seed):
    random = np.random.default_rng(seed)
    counts = 9 * np.eye(events) + (random.random((events, events)) < density)
    result = cluster_events(counts / counts.sum(axis=1, keepdims=True), damping=0.5, seed=seed)
    assert sorted(event for cluster in result["clusters"] for event in cluster) == list(
        range(events)
    )


def test_cluster_events_reports_non_convergence(monkeypatch):
    propagate = clustering.affinity_propagation
    monkeypatch.setattr(
        clustering, "affinity_propagation", lambda *a, **k: propagate(*a, **k, max_iter=1)
    )
    confusion = np.random.default_rng(0).dirichlet(np.ones(5), 5)
    assert not cluster_events(confusion, damping=0.5, seed=0)["converged"]
