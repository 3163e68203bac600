"""Fit linear SVMs, and select and calibrate models on held-out data."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from albumevents.storage.arrays import Floats, Mask

MAX_ITERATIONS = 60

MIN_PROBABILITY = 1e-12


def fit_linear_svm(
    inputs: Floats, labels: Mask, cost: float, start: Floats | None = None
) -> Floats:
    """Return weights (dimensions + 1, events), bias last, for LIBLINEAR's squared hinge loss.

    All one-versus-rest SVMs are fitted together by matrix products, which is faster than LIBLINEAR.
    """
    signs = np.where(labels, 1, -1).astype(inputs.dtype)
    shape = (inputs.shape[1] + 1, labels.shape[1])

    def compute_objective(flat: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(shape).astype(inputs.dtype)
        slack = np.maximum(0, 1 - signs * (inputs @ weights[:-1] + weights[-1]))
        score_gradient = -2 * cost * signs * slack
        gradient = (
            flat + np.vstack([(score_gradient.T @ inputs).T, score_gradient.sum(axis=0)]).ravel()
        )
        hinge = float(np.square(slack).sum(dtype=np.float64))
        return float(flat @ flat) / 2 + cost * hinge, gradient

    initial_weights = np.zeros(shape) if start is None else start
    options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-6}
    solution = minimize(
        compute_objective, initial_weights.ravel(), jac=True, method="L-BFGS-B", options=options
    )
    weights: Floats = solution.x.reshape(shape)
    return weights


def compute_accuracy(probabilities: Floats, labels: Mask) -> Floats:
    """Return the mean over the albums of (…, albums, events); any true event is correct."""
    is_correct: Floats = labels[np.arange(len(labels)), probabilities.argmax(axis=-1)].mean(axis=-1)
    return is_correct


def compute_log_loss(probabilities: Floats, labels: Mask) -> Floats:
    """Return the mean over the albums of the negative log probability of their true events."""
    loss: Floats = _compute_losses(probabilities, labels).mean(axis=-1)
    return loss


def _compute_losses(probabilities: Floats, labels: Mask) -> Floats:
    losses: Floats = -np.log(np.maximum((probabilities * labels).sum(axis=-1), MIN_PROBABILITY))
    return losses


def select_by_paired_test(candidates: Floats, labels: Mask) -> int:
    """Return the index of the best of `candidates` (candidates, albums, events) by log loss.

    It is 0 unless another beats the first by two standard errors of the paired differences.
    """
    gains = _compute_losses(candidates[0], labels) - _compute_losses(candidates, labels)
    is_significant = gains.mean(axis=1) > 2 * gains.std(axis=1) / np.sqrt(len(labels))
    return int((gains.mean(axis=1) * is_significant).argmax())


def select_most_accurate(candidates: Floats, labels: Mask) -> int:
    """Return the index of the most accurate of `candidates`; log loss breaks ties."""
    if not len(labels):
        return 0
    losses = compute_log_loss(candidates, labels).round(9)
    return int(np.lexsort((losses, -compute_accuracy(candidates, labels)))[0])


def fit_temperature(logits: Floats, labels: Mask, spread: float = np.inf) -> float:
    """Return the divisor that calibrates `logits`. Its log has a prior of 0 ± `spread`.

    As in Platt's method, the targets allow for one more error than was observed, so that a few
    correct albums do not give certainty.
    """
    if not len(labels):
        return 1.0
    smoothing = 1 / (len(labels) + 2)
    others = np.where(labels.all(axis=1, keepdims=True), labels, ~labels)

    def compute_loss(log_temperature: float) -> float:
        log_probabilities = log_softmax(logits / np.exp(log_temperature), axis=1)
        log_correct, log_incorrect = (
            np.logaddexp.reduce(np.where(mask, log_probabilities, -np.inf), axis=1)
            for mask in (labels, others)
        )
        prior = (log_temperature / spread) ** 2 / 2 / len(labels)
        return float(prior - ((1 - smoothing) * log_correct + smoothing * log_incorrect).mean())

    return float(np.exp(minimize_scalar(compute_loss, bounds=(-5, 5), method="bounded").x))
