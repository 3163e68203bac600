"""The probability that two photos share a label, given their cues: eqs. 3 and 5 of Cao et al."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from albumevents.storage.arrays import Floats, Indices, Mask, sigmoid

BINS = 24
SMOOTHING = np.array([0.25, 0.5, 0.25])
# The weak prior counts as this many pairs in each bin.
PRIOR_PAIRS = 16.0


class Scale(NamedTuple):
    """A cue's histogram bins, and its prior."""

    low: float
    high: float
    even: float
    """The value at which a shared label is as likely as not."""
    likely: float
    """The value at which the odds are e to 1."""
    logarithmic: bool = False

    def to_position(self, values: Floats | float) -> Floats:
        """Map `values` to the range from 0 to `BINS`. On a log scale, 0 has a bin of its own."""
        low, high, scaled = (
            np.log1p(np.multiply(value, 2)) if self.logarithmic else np.asarray(value)
            for value in (self.low, self.high, values)
        )
        position: Floats = BINS * (scaled - low) / (high - low)
        return position

    def to_bins(self, values: Floats) -> Indices:
        """Return the bin index of each of `values`."""
        return self.to_position(values).clip(0, BINS - 1).astype(np.intp)

    def compute_prior(self) -> Floats:
        """Return the prior P(s = 1) in each bin."""
        even_position, likely_position = self.to_position(self.even), self.to_position(self.likely)
        return sigmoid((np.arange(BINS) + 0.5 - even_position) / (likely_position - even_position))


SCALES = {
    "embedding": Scale(0.4, 1, even=0.7, likely=0.75),
    "colour": Scale(-0.2, 1, even=0.4, likely=0.8),
    "sift": Scale(0, 256, even=1, likely=5, logarithmic=True),
    "time": Scale(0, 3e7, even=7200, likely=900, logarithmic=True),
    "gps": Scale(0, 2e7, even=2000, likely=200, logarithmic=True),
}
Cues = Mapping[str, Floats]
"""For each cue in use, its value for each pair."""


@dataclass(frozen=True)
class SameLabelModel:
    """A naive Bayes model of whether two photos share a label."""

    prior: float
    """P(s = 1)."""
    densities: dict[str, Floats]
    """For each cue, P(bin | s) with shape (2, bins)."""

    @classmethod
    def fit(cls, cues: Cues, same: Mask) -> Self:
        """Fit the model to the `cues` of zero or more pairs, with `same` True for equal labels."""
        densities: dict[str, Floats] = {}
        for cue, values in cues.items():
            scale, has_value = SCALES[cue], ~np.isnan(values)
            counts = PRIOR_PAIRS * np.array([1 - scale.compute_prior(), scale.compute_prior()])
            for side, pairs in enumerate((~same, same)):
                histogram = np.bincount(scale.to_bins(values[has_value & pairs]), minlength=BINS)
                counts[side] += np.convolve(np.pad(histogram, 1, "edge"), SMOOTHING, "valid")
            densities[cue] = counts / counts.sum(axis=1, keepdims=True)
        pseudo_count = PRIOR_PAIRS * BINS
        return cls(float((same.sum() + pseudo_count / 2) / (len(same) + pseudo_count)), densities)

    def predict_probability(self, cues: Cues) -> Floats:
        """Return P(s = 1 given d) for each pair, ignoring its `cues` that are NaN."""
        log_odds = np.log(self.prior / (1 - self.prior))
        for cue, values in cues.items():
            different_log_density, same_log_density = np.log(self.densities[cue])
            evidence = (same_log_density - different_log_density)[
                SCALES[cue].to_bins(np.nan_to_num(values))
            ]
            log_odds = log_odds + np.where(np.isnan(values), 0, evidence)
        return sigmoid(log_odds)
