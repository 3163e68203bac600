"""Cluster the events that the coarse classifier confuses (Guo et al., section III-C)."""

import logging
import warnings
from collections.abc import Callable

import numpy as np
from sklearn.cluster import affinity_propagation
from sklearn.exceptions import ConvergenceWarning

from albumevents.research.training.corpus import Corpus, Task, normalize_labels
from albumevents.research.training.splits import iter_folds
from albumevents.storage.arrays import Floats, Tree

FOLD_COUNT = 3
log = logging.getLogger(__name__)


def compute_confusion_matrix(
    corpus: Corpus, kind: str, coarse: Floats, retrain: Callable[[Task], Floats], seed: int
) -> Floats:
    """Return the coarse classifier's confusion matrix, with a normalized row for each true event.

    The `kind` `counts` uses the `coarse` predictions for the validation albums, as the paper does.
    Those are few, so `out_of_fold` uses cross-validated probabilities from `retrain`.
    """
    if kind == "counts":
        rows = corpus.task.validation
        predictions = np.eye(len(corpus.events))[coarse[rows].argmax(axis=1)]
    else:
        rows = corpus.training_indices
        predictions = np.empty((len(rows), len(corpus.events)))
        for fit_indices, test_indices in iter_folds(
            corpus.labels[rows].argmax(axis=1), corpus.groups[rows], FOLD_COUNT, seed
        ):
            predictions[test_indices] = retrain(
                Task(corpus.labels, rows[fit_indices], rows[test_indices])
            )[rows[test_indices]]
    totals = normalize_labels(corpus.labels[rows]).T @ predictions
    confusion: Floats = totals / np.maximum(totals.sum(axis=1, keepdims=True), 1e-12)
    return confusion


def cluster_events(confusion: Floats, *, damping: float, seed: int) -> Tree:
    """Return the `clusters`, as lists of event indices, and whether the algorithm `converged`."""
    similarity = (confusion + confusion.T) / 2
    # The diagonal is excluded: it would raise the median, and the preference replaces it.
    preference = np.median(similarity[~np.eye(len(similarity), dtype=bool)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _, labels = affinity_propagation(
            similarity, preference=preference, damping=damping, random_state=seed
        )
    converged = not any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    # With no exemplar at all every label is -1, which makes one cluster.
    clusters = sorted(np.flatnonzero(labels == label).tolist() for label in np.unique(labels))
    log_suffix = "" if converged else ", without converging"
    log.info("Events per cluster: %s%s.", [len(cluster) for cluster in clusters], log_suffix)
    return {"clusters": clusters, "converged": converged}
