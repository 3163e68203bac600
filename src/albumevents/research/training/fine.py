"""Train the fine classifiers within each cluster of events, and search their fusion weights."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from albumevents.recognition.models.fitting import (
    compute_accuracy,
    compute_log_loss,
    fit_temperature,
    select_most_accurate,
)
from albumevents.recognition.models.fusion import Clusters, fuse_features
from albumevents.recognition.models.time_features import TimeClassifier
from albumevents.research.training.corpus import Task
from albumevents.storage.arrays import Floats, Mask, Tree, load_tree

Learner = Callable[[Task, Sequence[int]], tuple[Tree | None, Floats]]
"""Given a cluster's task and events, returns the classifier and every album's probabilities."""
RBF_SVM_COSTS = (1.0, 10.0, 100.0)
RBF_SVM_GAMMAS = (1.0, 0.1, 10.0)
GRID_BATCH_SIZE = 500


def train_fine(task: Task, clusters: Clusters, learner: Learner) -> Tree:
    """Train a classifier for each of `clusters`, and return the `classifiers` and `probabilities`.

    The probabilities have shape (albums, events), and sum to one within each cluster.
    """
    classifiers, probabilities = [], np.ones(task.labels.shape)
    for events in clusters:
        classifier = None  # A cluster of one event needs no classifier.
        if len(events) > 1:
            classifier, probabilities[:, list(events)] = learner(
                task.restrict_to_events(events), events
            )
        classifiers.append(classifier)
    return {"classifiers": classifiers, "probabilities": probabilities}


def load_fine_probabilities(paths: Iterable[str]) -> Floats:
    """Load the probabilities at `paths` into an array of shape (features, albums, events)."""
    return np.array([load_tree(path)["probabilities"] for path in paths])


def create_time_learner(times: Floats) -> Learner:
    def train_for_cluster(task: Task, _: Sequence[int]) -> tuple[Tree, Floats]:
        classifier = train_time_classifier(times, task)
        return classifier.to_tree(), classifier.predict_probabilities(times)

    return train_for_cluster


def train_time_classifier(times: Floats, task: Task) -> TimeClassifier:
    """Train an RBF SVM on `times`, and choose cost, gamma and temperature by validation."""
    fit, validation = (rows[~np.isnan(times[rows, 0])] for rows in (task.fit, task.validation))
    labels, validation_labels = task.labels[fit], task.labels[validation]
    candidates = []
    for cost, gamma in product(RBF_SVM_COSTS, RBF_SVM_GAMMAS):
        svm = fit_rbf_svm(times[fit], labels, cost, gamma)
        if not len(svm.support):
            return svm
        temperature = fit_temperature(svm.compute_logits(times[validation]), validation_labels)
        candidates.append(
            replace(svm, coefficients=svm.coefficients / temperature, bias=svm.bias / temperature)
        )
    validation_probabilities = np.array(
        [svm.predict_probabilities(times[validation]) for svm in candidates]
    )
    return candidates[select_most_accurate(validation_probabilities, validation_labels)]


def fit_rbf_svm(times: Floats, labels: Mask, cost: float, gamma: float) -> TimeClassifier:
    from sklearn.svm import SVC  # Its import takes a second, which the other fine jobs avoid.

    coefficients = np.zeros(labels.shape)
    bias = np.where(labels.any(axis=0), 1.0, -1.0)  # Kept for an event with only one class.
    for event, positive in enumerate(labels.T):
        if positive.any() and not positive.all():
            svm = SVC(C=cost, gamma=gamma).fit(times, positive)
            coefficients[svm.support_, event], bias[event] = svm.dual_coef_[0], svm.intercept_[0]
    is_support = coefficients.any(axis=1)
    return TimeClassifier(times[is_support], coefficients[is_support], bias, gamma)


def create_simplex_grid(feature_count: int, step: float) -> Floats:
    """Return all weight vectors that sum to 1 in multiples of `step`, the most uniform first."""
    units = round(1 / step)
    separators = np.array(list(combinations(range(units + feature_count - 1), feature_count - 1)))
    grid: Floats = (np.diff(separators, prepend=-1, append=units + feature_count - 1) - 1) / units
    return grid[np.argsort(np.square(grid).sum(axis=1).round(9), kind="stable")]


def search_weights(fine: Floats, task: Task, clusters: Clusters, step: float) -> Floats:
    """Grid-search fusion weights (clusters, features) for `fine` (features, albums, events).

    Candidates are ranked by validation accuracy, then by log loss. A feature that abstains on every
    validation album has weight 0.
    """
    weights = np.zeros((len(clusters), len(fine)))
    for cluster_index, events in enumerate(clusters):
        subtask = task.restrict_to_events(events)
        probabilities, labels = (
            fine[:, subtask.validation][..., list(events)],
            subtask.labels[subtask.validation],
        )
        if len(events) == 1 or not len(labels):  # No data: weight the views equally.
            weights[cluster_index, :-1] = 1 / (len(fine) - 1)
            continue
        is_active = ~np.isnan(probabilities).all(axis=(1, 2))
        grid = create_simplex_grid(int(is_active.sum()), step)
        scores = [
            (compute_log_loss(fused, labels).round(9), -compute_accuracy(fused, labels))
            for start in range(0, len(grid), GRID_BATCH_SIZE)
            for fused in [
                fuse_features(probabilities[is_active], grid[start : start + GRID_BATCH_SIZE])
            ]
        ]
        weights[cluster_index, is_active] = grid[np.lexsort(np.hstack(scores))[0]]
    return weights
