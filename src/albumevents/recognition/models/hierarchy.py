"""The whole coarse-to-fine model of Guo et al. (H-AN), for labelling new photos."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from albumevents.recognition.album_index import AlbumIndex
from albumevents.recognition.models.attention import AttentionNetwork
from albumevents.recognition.models.fusion import FEATURES, VIEWS, View, combine_predictions
from albumevents.recognition.models.time_features import TimeClassifier, TimeScale
from albumevents.recognition.scoring import EventScores, Scoring, normalize_importance
from albumevents.storage.arrays import Tree


class HierarchicalModel:
    """The H-AN model. It has no class for no event, so it always predicts one."""

    def __init__(self, events: list[str], tree: Tree, scoring: Scoring) -> None:
        self.events, self.scoring = events, scoring
        self._tree = tree

    def score_albums(
        self, albums: AlbumIndex, store: Path, min_evidence: float
    ) -> Iterator[EventScores]:
        """Yield each album's fused scores, with the coarse network's attention as importance."""
        tree = self._tree
        fine = np.ones((len(FEATURES), len(albums.names), len(self.events)))
        times = TimeScale.from_tree(tree["time_scale"]).compute_vectors(albums)
        for row, feature in enumerate(FEATURES):
            if feature in VIEWS:
                values = View.from_tree(tree["views"][feature]).read(albums, store)
            if feature == "scene":
                coarse, attention = AttentionNetwork.from_tree(tree["coarse"]).predict(values)
            for events, saved in zip(tree["clusters"], tree["fine"][feature], strict=True):
                if saved and feature in VIEWS:
                    fine[row][:, events] = AttentionNetwork.from_tree(saved).predict(values)[0]
                elif saved:
                    fine[row][:, events] = TimeClassifier.from_tree(saved).predict_probabilities(
                        times
                    )
        final_probabilities = combine_predictions(coarse, fine, tree["clusters"], tree["weights"])
        for probabilities, weights in zip(final_probabilities, attention, strict=True):
            yield EventScores(probabilities, True, normalize_importance(weights))
