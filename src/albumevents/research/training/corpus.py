"""The albums of a data set as input to training, without the test labels."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.errors import UserError
from albumevents.library.datasets.labelled import TEST, TRAIN, VALIDATION
from albumevents.recognition.album_index import AlbumIndex
from albumevents.storage.arrays import Floats, Indices, Mask
from albumevents.storage.file_manifests import read_failures
from albumevents.storage.tables import read_table


class Task(NamedTuple):
    """One classification problem. `fit` and `validation` are album indices in the corpus."""

    labels: Mask
    """The label matrix, of shape (all albums, this problem's events)."""
    fit: Indices
    validation: Indices

    def restrict_to_events(self, events: Sequence[int]) -> "Task":
        """Return the subproblem of distinguishing `events`, with only the albums that have one of
        them.
        """
        labels = self.labels[:, list(events)]
        return Task(
            labels, *(rows[labels[rows].any(axis=1)] for rows in (self.fit, self.validation))
        )


@dataclass(frozen=True)
class Corpus:
    albums: AlbumIndex
    events: list[str]
    labels: Mask
    """The label matrix, of shape (albums, events). A test album's row is all False."""
    splits: list[str]
    groups: Indices
    tags: list[list[str]]

    @classmethod
    def load(cls, files: Mapping[str, Any]) -> Self:
        """Load the corpus from the paths `catalog`, `features` and `splits` in `files`."""
        catalog, table = read_table(files["catalog"]), read_table(files["splits"])
        return cls.from_tables(catalog, table, read_failures(files["features"]))

    @classmethod
    def from_tables(cls, catalog: pa.Table, table: pa.Table, failed: Collection[str] = ()) -> Self:
        """Build the corpus of the albums in the splits `table`, without the `failed` photo hashes.

        Raises `UserError` if an event has no training album, or a split is empty.
        """
        has_split = pc.is_in(catalog["album"], table["album"])
        albums = AlbumIndex.from_catalog(catalog.filter(has_split), failed)
        by_name, events = {row["album"]: row for row in table.to_pylist()}, list_events(table)
        rows = [by_name[name] for name in albums.names]
        corpus = cls(
            albums,
            events,
            build_label_matrix([row["events"] for row in rows], events),
            [row["split"] for row in rows],
            np.array([row["group"] for row in rows]),
            [row["tags"] for row in rows],
        )
        counts = corpus.labels[corpus.get_split_indices(TRAIN)].sum(axis=0)
        missing = [
            f"training album of {event}"
            for event, count in zip(events, counts, strict=True)
            if not count
        ]
        missing += [f"{split} album" for split in (VALIDATION, TEST) if split not in corpus.splits]
        if missing:
            raise UserError(
                f"There is no readable {missing[0]}: add albums, or repair their photos."
            )
        return corpus

    def get_split_indices(self, *splits: str) -> Indices:
        """Return the indices of the albums in any of `splits`."""
        return np.flatnonzero(np.isin(self.splits, splits))

    @property
    def training_indices(self) -> Indices:
        """The indices of the training and validation albums."""
        return self.get_split_indices(TRAIN, VALIDATION)

    @property
    def task(self) -> Task:
        return Task(self.labels, self.get_split_indices(TRAIN), self.get_split_indices(VALIDATION))


def list_events(labels: pa.Table) -> list[str]:
    """Return the sorted events in `labels`, which is the order of every classifier's outputs."""
    return sorted({event for events in labels["events"].to_pylist() for event in events})


def build_label_matrix(album_events: Sequence[Sequence[str]], events: Sequence[str]) -> Mask:
    """Return a boolean matrix (albums, events) of each album's events."""
    return np.array([[event in names for event in events] for names in album_events], bool)


def normalize_labels(labels: Mask) -> Floats:
    """Divide each row of `labels` by its sum, so that an album's events have equal weight."""
    targets: Floats = labels / labels.sum(axis=1, keepdims=True)
    return targets
