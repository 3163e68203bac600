"""The trained parts of one seed, together with the test labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from albumevents.library.datasets.labelled import TEST
from albumevents.research.evaluation.metrics import GroundTruth
from albumevents.research.methods import (
    BASELINES,
    COARSE,
    CUSTOM_FEATURE,
    MODEL,
    ZERO_SHOT,
    Methods,
    get_custom_part_name,
)
from albumevents.research.training.corpus import Corpus, build_label_matrix
from albumevents.storage.arrays import Floats, Indices, Tree, load_tree
from albumevents.storage.tables import read_table


class Prediction(NamedTuple):
    answers: Indices
    scores: Floats
    """Scores of shape (albums, events). NaN for a method that predicts only labels."""


@dataclass(frozen=True)
class Experiment:
    seed: int
    corpus: Corpus
    labels: pa.Table
    parts: Mapping[str, Path]
    methods: Methods
    excluded_count: int = 0
    """The number of the data set's albums that are in no split."""

    def load_part(self, name: str) -> Tree:
        return load_tree(self.parts[name])

    @property
    def test_indices(self) -> Indices:
        return self.corpus.get_split_indices(TEST)

    def get_truth(self, rows: Indices) -> GroundTruth:
        """Return the true labels of the albums at the indices `rows`."""
        by_album = {row["album"]: row["events"] for row in self.labels.to_pylist()}
        album_events = [by_album[self.corpus.albums.names[row]] for row in rows]
        events = self.corpus.events
        return GroundTruth(
            build_label_matrix(album_events, events),
            np.array([events.index(e[0]) for e in album_events], np.intp),
        )

    @cached_property
    def predictions(self) -> dict[tuple[str, str], Prediction]:
        """The predictions for the test albums, by method and feature."""
        load_part, predictions = cache(self.load_part), {}
        custom_parts = {path.stem: get_custom_part_name(path) for path in self.methods.custom_paths}
        for method, feature in self.methods.rows:
            name = self.methods.resolve_name(method)
            if feature == CUSTOM_FEATURE:
                predictions[method, feature] = Prediction(**load_part(custom_parts[method]))
                continue
            if name in BASELINES:
                scores = load_part("baselines")[name][feature]
            else:
                scores = self._load_outputs(name)["probabilities"]
            scores = scores[self.test_indices].astype(float)
            predictions[method, feature] = Prediction(scores.argmax(axis=1), scores)
        return predictions

    def iter_rankings(self) -> Iterator[tuple[str, str, Floats]]:
        """Yield each method and feature that ranks photos, with its weight for every photo."""
        for method, feature in self.methods.rows:
            name = self.methods.resolve_name(method)
            if name == "AN":
                yield method, feature, self.load_part(f"networks-{feature}")["attention"]
            elif name in (ZERO_SHOT, "refined"):
                yield method, feature, self._load_outputs(name)["importance"]
            elif method == MODEL:
                yield method, feature, self.load_part(COARSE)["attention"]

    def _load_outputs(self, method: str) -> Tree:
        tree = self.load_part("predictions" if method == "H-AN" else method)
        outputs: Tree = tree["predictions"] if method == "refined" else tree
        return outputs


def load_experiments(
    files: Mapping[str, Any], seeds: Sequence[int], methods: Methods
) -> list[Experiment]:
    """Load an experiment for each of `seeds`.

    `files` has the paths of `labels`, the corpus, and each seed's `all_splits` and `parts`.
    """
    labels, experiments = read_table(files["labels"]), []
    album_count = len(read_table(files["catalog"], ["album"])["album"].drop_null().unique())
    for seed, splits in zip(seeds, files["all_splits"], strict=True):
        corpus = Corpus.load(dict(files.items(), splits=splits))
        paths = (path for path in map(Path, files["parts"]) if path.parent == Path(splits).parent)
        parts = {path.name.partition(".")[0]: path for path in paths}
        excluded_count = album_count - len(corpus.splits)
        experiments.append(Experiment(seed, corpus, labels, parts, methods, excluded_count))
    return experiments
