"""The features of Guo et al., and the fusion of their predictions: eqs. 11 to 13."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from albumevents.features.store import FeatureSpace, FeatureStore
from albumevents.recognition.album_index import AlbumIndex, AlbumValues
from albumevents.storage.arrays import Floats, Tree, softmax

VIEWS = ("scene", "image", "attribute")
FEATURES = (*VIEWS, "time")

Clusters = Sequence[Sequence[int]]
"""Each cluster's events."""


@dataclass(frozen=True)
class View:
    """One of the paper's features, as a projection of the vectors in a feature store."""

    space: FeatureSpace
    texts: Floats | None
    """Scaled vectors of scene names or tags to score against; None for the stored vector."""
    centre: Floats | float = 0.0
    scale: float = 1.0

    def read(self, albums: AlbumIndex, store: Path) -> AlbumValues:
        """Return this feature for each photo of `albums`, from the vectors in `store`."""
        return albums.split_by_album(
            FeatureStore(store, self.space).read_vectors(albums.hashes, self.project)
        )

    def project(self, stored: Floats) -> Floats:
        """Return the centred and scaled feature of the `stored` vectors."""
        # The square root of the probabilities preserves a photo's second and third subjects.
        values = stored if self.texts is None else softmax(stored @ self.texts.T) ** 0.5
        return (values - self.centre) * self.scale

    def to_tree(self) -> Tree:
        return {
            "space": self.space.to_tree(),
            "texts": self.texts,
            "centre": self.centre,
            "scale": self.scale,
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(
            space=FeatureSpace.from_tree(tree["space"]),
            texts=tree["texts"],
            centre=tree["centre"],
            scale=tree["scale"],
        )


def fuse_features(fine: Floats, weights: Floats) -> Floats:
    """Apply eq. 13 to `fine` (features, albums, events) with `weights` (…, features).

    A feature with NaN is left out, and the other weights are renormalised. If those are all zero,
    the other features get equal weights.
    """
    has_vote = ~np.isnan(fine[..., 0])
    effective_weights = weights[..., None] * has_vote
    effective_weights = np.where(
        effective_weights.sum(axis=-2, keepdims=True) > 0, effective_weights, has_vote
    )
    effective_weights /= effective_weights.sum(axis=-2, keepdims=True)
    fused: Floats = np.einsum("...fa,fae->...ae", effective_weights, np.nan_to_num(fine))
    return fused


def combine_predictions(
    coarse: Floats, fine: Floats, clusters: Clusters, weights: Floats
) -> Floats:
    """Return the final probabilities (albums, events) by eqs. 11 and 12; each row sums to one.

    In `fine` (features, albums, events), each cluster's columns hold its own classifier's
    probabilities. `weights` has shape (clusters, features).
    """
    final_probabilities = np.zeros_like(coarse)
    for events, cluster_weights in zip(map(list, clusters), weights, strict=True):
        in_cluster = coarse[:, events].sum(axis=1, keepdims=True)  # Eq. 11
        final_probabilities[:, events] = in_cluster * fuse_features(
            fine[..., events], cluster_weights
        )  # Eq. 12
    return final_probabilities
