"""A linear discriminant of album means, in closed form, under the covariance of all photos."""

from typing import NamedTuple

import numpy as np

from albumevents.storage.arrays import Floats, Indices

# Added to every variance, as a multiple of their mean: a few albums show only the main directions.
SHRINKAGE = 3.0
RIDGE = 0.5
MAX_COVARIANCE_PHOTOS = 20_000


class Discriminant(NamedTuple):
    photo_whitening: Floats
    """Whitens a centred embedding, and preserves its typical norm."""
    album_whitening: Floats
    """Whitens an album's mean, and scales its typical norm to 1."""
    weights: Floats
    """Maps an album's mean to event scores, which are about 1 for a training album's copy."""
    held_out_scores: Floats
    """The training albums' leave-one-group-out scores."""


def fit_discriminant(
    centred: Floats, means: Floats, targets: Floats, groups: Indices
) -> Discriminant:
    """Fit a ridge regression of `targets` on the whitened album `means`.

    The whitening is estimated from the `centred` photo embeddings and needs no labels. It
    attenuates the directions of highest variance, such as indoors or outdoors, which would
    otherwise dominate the similarity of two albums.
    """
    photos = centred[:: -(-len(centred) // MAX_COVARIANCE_PHOTOS)]
    variances, axes = np.linalg.eigh((photos.T @ photos).astype(np.float64))
    whitening = axes / np.sqrt(variances.clip(0) + SHRINKAGE * variances.mean() + 1e-12)
    photo_whitening = (
        whitening
        * _compute_mean_norm(photos)
        / _compute_mean_norm(photos @ whitening.astype(photos.dtype))
    )
    album_whitening = whitening / _compute_mean_norm(means @ whitening)

    whitened = means @ album_whitening
    projection = np.linalg.solve(
        whitened.T @ whitened + RIDGE * np.eye(whitened.shape[1]), whitened.T
    )
    weights = projection @ targets
    residuals = targets - whitened @ weights
    for group in np.unique(groups):
        indices = np.flatnonzero(groups == group)
        residuals[indices] = np.linalg.solve(
            np.eye(len(indices)) - whitened[indices] @ projection[:, indices], residuals[indices]
        )
    return Discriminant(
        photo_whitening, album_whitening, album_whitening @ weights, targets - residuals
    )


def _compute_mean_norm(vectors: Floats) -> float:
    return float(np.linalg.norm(vectors, axis=1).mean()) or 1.0
