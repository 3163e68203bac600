"""The baselines of Guo et al.: the AvS and AgS SVMs, late fusion, and the SVM hierarchy H-AvS."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from albumevents.recognition.album_index import AlbumValues
from albumevents.recognition.models.fitting import (
    fit_linear_svm,
    fit_temperature,
    select_most_accurate,
)
from albumevents.recognition.models.fusion import VIEWS, View, combine_predictions, fuse_features
from albumevents.research.training.clusters import cluster_events, compute_confusion_matrix
from albumevents.research.training.corpus import Corpus, Task
from albumevents.research.training.fine import (
    Learner,
    create_time_learner,
    search_weights,
    train_fine,
)
from albumevents.storage.arrays import Floats, Mask, Tree, softmax

LINEAR_SVM_COSTS = (0.001, 0.01, 0.1, 1.0)


def train_average_svm(albums: AlbumValues, task: Task) -> Floats:
    """Train AvS, an SVM on album means, and return every album's probabilities."""
    means = albums.compute_means()
    return _train_best_svm(means[task.fit], task.labels[task.fit], means, task, samples_per_album=1)


def train_aggregated_svm(albums: AlbumValues, task: Task) -> Floats:
    """Train AgS, an SVM on photos that inherit their labels, and return album probabilities.

    The SVM is linear, so an album's summed scores rank the events as the scores of its mean do.
    """
    fit_albums = albums[task.fit]
    labels = np.repeat(task.labels[task.fit], fit_albums.sizes, axis=0)
    return _train_best_svm(
        fit_albums.stack_rows(),
        labels,
        albums.compute_means(),
        task,
        samples_per_album=fit_albums.sizes.mean(),
    )


def _train_best_svm(
    inputs: Floats, labels: Mask, means: Floats, task: Task, samples_per_album: float
) -> Floats:
    validation_labels, weights, candidates = task.labels[task.validation], None, []
    for cost in LINEAR_SVM_COSTS:
        weights = fit_linear_svm(inputs, labels, cost / float(samples_per_album), start=weights)
        scores = means @ weights[:-1] + weights[-1]
        candidates.append(
            softmax(scores / fit_temperature(scores[task.validation], validation_labels))
        )
    return candidates[
        select_most_accurate(np.array(candidates)[:, task.validation], validation_labels)
    ]


def train_svm_baselines(
    corpus: Corpus,
    views: Mapping[str, Tree],
    times: Floats,
    *,
    requested: Collection[str],
    store: Path,
    confusion: str,
    damping: float,
    seed: int,
) -> Tree:
    """Train the SVMs in `requested`, and return their probabilities under the same names.

    `AgS` and `AvS` are trained on each view, `time` on `times`, and `fine` on H-AvS's clusters.
    """
    task, single_cluster = corpus.task, [range(len(corpus.events))]
    results: Tree = {"AgS": {}, "AvS": {}}
    means = {}
    for name, view in views.items():
        albums = View.from_tree(view).read(corpus.albums, store)
        if "AgS" in requested:
            results["AgS"][name] = train_aggregated_svm(albums, task)
        rows = np.arange(len(albums))
        means[name] = AlbumValues(albums.compute_means(), rows, np.ones_like(rows))
        if "AvS" in requested:
            results["AvS"][name] = train_average_svm(means[name], task)
        del albums  # At 4,096 dimensions, two views at once would be gigabytes.
    if "time" in requested:
        results["time"] = train_fine(task, single_cluster, create_time_learner(times))[
            "probabilities"
        ]
    if "fine" not in requested:
        return results

    def create_svm_learner(name: str) -> Learner:
        return lambda subtask, _: (None, train_average_svm(means[name], subtask))

    matrix = compute_confusion_matrix(
        corpus,
        confusion,
        results["AvS"]["scene"],
        lambda subtask: train_average_svm(means["scene"], subtask),
        seed,
    )
    results["clusters"] = cluster_events(matrix, damping=damping, seed=seed)["clusters"]
    learners = [*map(create_svm_learner, VIEWS), create_time_learner(times)]
    results["fine"] = np.array(
        [train_fine(task, results["clusters"], learner)["probabilities"] for learner in learners]
    )
    return results


def predict_baselines(
    methods: Sequence[str], task: Task, svms: Tree, networks: Mapping[str, Tree], step: float
) -> Tree:
    """Return every album's probabilities, by method and feature, fusing LF-* and H-AvS."""

    def get_view_predictions(method: str) -> Tree:
        return svms.get(method) or {name: networks[name][method] for name in VIEWS}

    def predict_method(method: str) -> Tree:
        if method == "H-AvS":
            weights = search_weights(svms["fine"], task, svms["clusters"], step)
            return {
                "all": combine_predictions(
                    svms["AvS"]["scene"], svms["fine"], svms["clusters"], weights
                )
            }
        if method.startswith("LF-"):
            probabilities = np.array(
                [*get_view_predictions(method.removeprefix("LF-")).values(), svms["time"]]
            )
            (weights,) = search_weights(probabilities, task, [range(task.labels.shape[1])], step)
            return {"all": fuse_features(probabilities, weights)}
        return get_view_predictions(method)

    return {method: predict_method(method) for method in methods}
