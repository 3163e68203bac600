"""An album's capture times as a vector, and the SVM that classifies it."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import numpy as np

from albumevents.recognition.album_index import AlbumIndex
from albumevents.storage.arrays import Floats, Indices, Tree, softmax


@dataclass(frozen=True)
class TimeScale:
    """Turns an album's capture times into a scaled vector."""

    kind: str
    """`paper`: the 6-d vector, min-max scaled, and days. `cyclic`: sines and cosines, no year."""
    low: Floats
    span: Floats

    def to_tree(self) -> Tree:
        return {"kind": self.kind, "low": self.low, "span": self.span}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(kind=tree["kind"], low=tree["low"], span=tree["span"])

    @classmethod
    def fit(cls, kind: str, albums: AlbumIndex, training: Indices) -> Self:
        """Fit a scale of `kind` to the dated photos of the albums at the indices `training`."""
        photos = albums.split_by_album(_compute_photo_vectors(kind, albums))[training].stack_rows()[
            :, :-1
        ]
        timed = photos[~np.isnan(photos[:, 0])]
        if kind == "cyclic" or not len(timed):
            return cls(kind, np.zeros(6), np.ones(6))
        span = np.ptp(timed, axis=0)
        # An infinite span zeroes the features that were constant in training.
        return cls(kind, timed.min(axis=0), np.where(span > 0, span, np.inf))

    def compute_vectors(self, albums: AlbumIndex) -> Floats:
        """Return vectors (albums, 7): the dated photos' mean, then the duration; NaN if undated."""
        vectors = np.full((len(albums.names), 7), np.nan)
        for row, photos in enumerate(
            albums.split_by_album(_compute_photo_vectors(self.kind, albums))
        ):
            if len(timed := photos[~np.isnan(photos[:, 0])]):
                days = float(np.ptp(timed[:, -1]))
                vectors[row, :6] = (timed[:, :6].mean(axis=0) - self.low) / self.span
                # One wrong clock can make an album last years.
                vectors[row, 6] = days if self.kind == "paper" else math.log1p(min(days, 30))
        return vectors


def _compute_photo_vectors(kind: str, albums: AlbumIndex) -> Floats:
    """Return six features for each photo, followed by its time in days."""
    describe = _encode_calendar if kind == "paper" else _encode_cycles
    rows = [
        (*describe(taken), (taken - datetime.min) / timedelta(days=1)) if taken else (np.nan,) * 7
        for taken in albums.photos["taken"].to_pylist()
    ]
    return np.array(rows, np.float64).reshape(-1, 7)


def _encode_calendar(taken: datetime) -> tuple[float, ...]:
    week_of_month = (taken.day - 1) // 7 + 1
    return taken.year, taken.month, taken.day, taken.hour, taken.weekday(), week_of_month


def _encode_cycles(taken: datetime) -> tuple[float, ...]:
    month = taken.month - 1 + (taken.day - 1) / 31
    phases = (month / 12, taken.weekday() / 7, (taken.hour + taken.minute / 60) / 24)
    return tuple(
        function(math.tau * phase) for phase in phases for function in (math.sin, math.cos)
    )


@dataclass(frozen=True)
class TimeClassifier:
    """One-versus-rest RBF SVMs on time vectors, over shared support vectors."""

    support: Floats
    coefficients: Floats
    """Coefficients (support vectors, events). Like `bias`, they are divided by the temperature."""
    bias: Floats
    gamma: float

    def to_tree(self) -> Tree:
        return {
            "support": self.support,
            "coefficients": self.coefficients,
            "bias": self.bias,
            "gamma": self.gamma,
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(
            support=tree["support"],
            coefficients=tree["coefficients"],
            bias=tree["bias"],
            gamma=tree["gamma"],
        )

    def compute_logits(self, times: Floats) -> Floats:
        """Return logits (albums, events) for the time vectors `times`."""
        distances = (
            (times**2).sum(1)[:, None] - 2 * times @ self.support.T + (self.support**2).sum(1)
        )
        logits: Floats = np.exp(-self.gamma * distances) @ self.coefficients + self.bias
        return logits

    def predict_probabilities(self, times: Floats) -> Floats:
        """Return probabilities (albums, events); NaN for an undated album or an untrained model."""
        if not len(self.support):
            return np.full((len(times), len(self.bias)), np.nan)
        return softmax(self.compute_logits(times))
