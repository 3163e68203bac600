"""Classifiers' scores for single photos."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from albumevents.recognition.scoring import Scoring
from albumevents.storage.arrays import Floats, load_tree, save_tree, softmax

# Log odds of this size correspond to an SVM's margin of 1, so that the paper's thresholds serve
# both.
LOG_ODDS_PER_MARGIN = 3.0
IMPOSSIBLE = -1e4
MEASURES = ("logits", "svm_margins", "logits_without_svms")
Measure = Callable[[Floats], Floats]


class Classifier(NamedTuple):
    """Functions from embeddings to the fields of `Scores` with the same names."""

    classes: list[str]
    logits: Measure
    svm_margins: Measure | None = None
    logits_without_svms: Measure | None = None
    scoring: Scoring = Scoring()


@dataclass(frozen=True)
class Scores:
    """A classifier's outputs for each photo alone, for one field."""

    classes: list[str]
    logits: Floats
    """Logits of shape (photos, classes + 1). The last column is for no class."""
    blank: Floats
    """Each photo's probability of being a screenshot, a scan or noise."""
    svm_margins: Floats | None = None
    """The SVM margins, with the shape of `logits`, if SVMs were trained."""
    logits_without_svms: Floats | None = None
    """The base classifier's logits, if the SVMs are combined with one."""
    scoring: Scoring = field(default_factory=Scoring)
    """The constants that pool `logits` into the scores of a group of photos."""

    def __getitem__(self, rows: slice) -> "Scores":
        return replace(self._map_measures(lambda values: values[rows]), blank=self.blank[rows])

    def compute_probabilities(self) -> Floats:
        """Return probabilities (photos, classes). A row's remainder to 1 is that of no class."""
        return softmax(self.logits)[:, :-1]

    def compute_margins(self) -> Floats:
        """Return one-versus-rest margins (photos, classes), positive for a member of a class."""
        if self.svm_margins is None:
            return to_margins(self.compute_probabilities())
        return self.svm_margins[:, :-1]

    def with_classes(self, new_classes: list[str]) -> "Scores":
        """Return a copy with `new_classes` appended, each with a probability of zero."""
        if not new_classes:
            return self
        extended = self._map_measures(
            lambda values: np.insert(values, [-1] * len(new_classes), IMPOSSIBLE, 1)
        )
        return replace(extended, classes=[*self.classes, *new_classes])

    def _map_measures(self, change: Measure) -> "Scores":
        present_measures = {
            name: values for name in MEASURES if (values := getattr(self, name)) is not None
        }
        changed: dict[str, Any] = {
            name: change(values) for name, values in present_measures.items()
        }
        return replace(self, **changed)


def to_margins(probabilities: Floats) -> Floats:
    """Convert `probabilities` to log odds on the scale of SVM margins."""
    probabilities = probabilities.clip(1e-6, 1 - 1e-6)
    margins: Floats = np.log(probabilities / (1 - probabilities)) / LOG_ODDS_PER_MARGIN
    return margins


def save_scores(scores: Mapping[str, Scores], path: Path | str) -> None:
    """Write the `scores` of each field to `path`."""
    save_tree(
        {
            key: vars(field_scores) | {"scoring": vars(field_scores.scoring)}
            for key, field_scores in scores.items()
        },
        path,
    )


def load_scores(path: Path | str) -> dict[str, Scores]:
    """Read the scores by field that `save_scores` wrote to `path`."""
    return {
        key: Scores(**tree | {"scoring": Scoring(**tree["scoring"])})
        for key, tree in load_tree(path).items()
    }
