"""Label every photo's event and scenes, and return them as a table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.corrections.user_labels import UserLabel, UserLabels
from albumevents.library.labels import EVENT, NO_LABEL, SCENE, SEPARATOR, UNKNOWN, normalise_label
from albumevents.photo_labels.anchored import find_confident_seeds, label_anchored
from albumevents.photo_labels.collections import Collections
from albumevents.photo_labels.links import Links
from albumevents.photo_labels.propagation import (
    NONE,
    SOURCES,
    FixedLabels,
    LabellingProblem,
    PhotoPredictions,
    find_paper_seeds,
    label_as_published,
    to_one_hot,
)
from albumevents.photo_labels.same_label import SameLabelModel
from albumevents.photo_labels.scores import Scores, load_scores
from albumevents.storage.arrays import Floats, Indices
from albumevents.storage.tables import ANNOTATIONS, cast_to_schema, read_table

Method = Callable[[LabellingProblem], PhotoPredictions]
METHODS: dict[str, Method] = {"anchored": label_anchored, "paper": label_as_published}
UNLABELLED = -2


@dataclass(frozen=True)
class Labeller:
    """Labels one field of every photo: fits the same-label model, and runs a method in batches."""

    field: str
    collections: Collections
    links: Links
    scores: Scores
    """The classifier's scores, extended by the user's new classes."""
    user_labels: UserLabels
    album_events: pa.Table
    learned_from: Mapping[int, list[str]]
    """The true labels of some photos, by row."""
    propagation: str
    min_evidence: float
    fitted: SameLabelModel | None = None
    """The same-label model fitted on the whole library, if `collections` are a subset of it."""

    @cached_property
    def same_label(self) -> SameLabelModel:
        """The same-label model, fitted on true labels if there are any, and otherwise on seeds."""
        if self.fitted:
            return self.fitted
        labels, links = self._get_true_labels(), self.links.as_found or self.links
        if (labels == UNLABELLED).all():
            for batch in self.collections.iterate_batches():
                labels[batch.rows] = self._get_seed_labels(batch)
        pair_labels = labels[links.pairs]
        is_labelled = (pair_labels != UNLABELLED).all(axis=0)
        return SameLabelModel.fit(
            links.get_cues(is_labelled), (pair_labels[0] == pair_labels[1])[is_labelled]
        )

    def predict_labels(self) -> PhotoPredictions:
        """Return the predictions of the method that `propagation` names."""
        return self.compare_methods(METHODS[self.propagation])[0]

    def compare_methods(self, *methods: Method, cue: str | None = None) -> list[PhotoPredictions]:
        """Return each method's predictions for the same problems, from one `cue` or from all."""
        links = self.links.select_cue(cue) if cue else self.links
        problems = (
            self._build_problem(batch, links) for batch in self.collections.iterate_batches()
        )
        by_batch = [[method(problem) for method in methods] for problem in problems]
        return [PhotoPredictions.concatenate(parts) for parts in zip(*by_batch, strict=True)]

    def _build_problem(self, batch: Collections, links: Links) -> LabellingProblem:
        batch_links = links.select_rows(batch.rows)
        return LabellingProblem(
            batch,
            self.scores[batch.rows],
            batch_links.to_matrix(
                self.same_label.predict_probability(batch_links.cues), len(batch)
            ),
            batch_links.to_matrix(
                batch_links.cues.get("embedding", np.zeros(batch_links.pairs.shape[1])), len(batch)
            ),
            self._build_user_labels(batch),
            self.field == EVENT,
            batch_links.occasions,
            *self._get_album_events(batch),
            self.min_evidence,
        )

    def _get_true_labels(self) -> Indices:
        labels, label_ids = np.full(len(self.collections), UNLABELLED), dict[str, int]()
        for row, names in self.learned_from.items():
            labels[row] = (
                label_ids.setdefault(normalise_label(names[0]), len(label_ids)) if names else NONE
            )
        return labels

    def _get_seed_labels(self, batch: Collections) -> Indices:
        scores = self.scores[batch.rows]
        if self.propagation == "paper":
            seeds = find_paper_seeds(scores)
        else:
            seeds = find_confident_seeds(scores, exclusive=self.field == EVENT)
        best = np.where(seeds.member, scores.logits[:, :-1], -np.inf).argmax(axis=1)
        return np.select([seeds.member.any(axis=1), seeds.settled], [best, NONE], UNLABELLED)

    def _build_user_labels(self, batch: Collections) -> FixedLabels:
        """Return the user's labels for `batch`. A photo's label overrides its album's."""
        fixed_labels = FixedLabels.create_empty(len(batch), len(self.scores.classes))
        for column, user_labels in (
            ("album", self.user_labels.albums),
            ("photo_hash", self.user_labels.photos),
        ):
            for row, key in enumerate(batch.photos[column].to_pylist() if user_labels else ()):
                if key in user_labels:
                    self._apply_user_label(user_labels[key], fixed_labels.get_row(row))
        return fixed_labels

    def _apply_user_label(self, user_label: UserLabel, photo: FixedLabels) -> None:
        column = self.scores.classes.index
        if user_label.labels is not None:
            photo.fixed[:], photo.member[:] = True, False
            photo.member[list(map(column, user_label.labels))] = True
        for denied in map(column, user_label.denied):
            if photo.member[denied] and photo.member.sum() == 1:
                # That was its album's label, so the other classes are not fixed.
                photo.fixed[:] = False
            photo.fixed[denied], photo.member[denied] = True, False

    def _get_album_events(self, batch: Collections) -> tuple[Indices, Floats]:
        class_indices = {
            normalise_label(name): index for index, name in enumerate(self.scores.classes)
        }
        albums = pc.index_in(batch.photos["album"].take(batch.starts), self.album_events["album"])
        events = self.album_events["event"].take(albums).fill_null("").to_pylist()
        classes = np.array([class_indices.get(normalise_label(event), NONE) for event in events])
        album_confidences = self.album_events["confidence"].take(albums).to_numpy()
        # For `unknown`, the table has the confidence in the best guess.
        is_unknown = np.array(events) == UNKNOWN
        confidences = np.select(
            [classes != NONE, is_unknown], [album_confidences, 1 - album_confidences], np.nan
        )
        return classes.repeat(batch.sizes), confidences.repeat(batch.sizes)


@dataclass(frozen=True)
class Annotation:
    """The inputs of photo labelling."""

    grouped: pa.Table
    collections: Collections
    links: Links
    scores: Mapping[str, Scores]
    corrections: pa.Table
    album_events: pa.Table
    truth: pa.Table | None = None
    same_label: Mapping[str, SameLabelModel] | None = None
    """The same-label models by field. If absent, they are fitted on these photos."""

    @classmethod
    def load(cls, files: Any) -> Self:
        """Load the inputs from `files`, the named inputs of a Snakemake rule."""
        grouped = read_table(files.grouped)
        return cls(
            grouped,
            Collections.from_catalog(grouped),
            Links.load(files.links),
            load_scores(files.scores),
            read_table(files.corrections),
            read_table(files.events),
            read_table(files.truth) if files.truth else None,
        )

    def build_labeller(self, field: str, *, propagation: str, min_evidence: float) -> Labeller:
        """Return the labeller of `field`, whose classes include those that corrections add."""
        scores = self.scores[field]
        user_labels = UserLabels.from_corrections(self.corrections, field, scores.classes)
        return Labeller(
            field,
            self.collections,
            self.links,
            scores.with_classes(sorted(user_labels.new_classes)),
            user_labels,
            self.album_events,
            self.collections.get_labels(self.truth, field, held_out=False) if self.truth else {},
            propagation,
            min_evidence,
            self.same_label[field] if self.same_label else None,
        )

    def build_table(self, *, propagation: str, min_evidence: float) -> pa.Table:
        """Return the table `ANNOTATIONS`, with a row for each row of `grouped`."""
        if not len(self.grouped):
            return ANNOTATIONS.empty_table()
        columns = {}
        for field, source in ((EVENT, "label_source"), (SCENE, "scene_source")):
            labeller = self.build_labeller(
                field, propagation=propagation, min_evidence=min_evidence
            )
            labeller.user_labels.warn_of_new_classes(self.scores[field].classes)
            predictions, classes = labeller.predict_labels(), labeller.scores.classes
            names = pa.array([*classes, NO_LABEL[field]])
            columns[field] = names.take(predictions.best % len(names))
            columns[f"{field}_confidence"] = predictions.confidence
            columns[source] = pa.array(SOURCES).take(predictions.source)
        columns["other_scenes"] = _join_other_classes(predictions, classes)
        table = pa.table(columns).take(self.collections.find_rows(self.grouped))
        for name in ("path", "album"):
            table = table.append_column(name, self.grouped[name])
        return cast_to_schema(table, ANNOTATIONS)


def propagate_labels(
    grouped: pa.Table,
    links: Links,
    scores: Mapping[str, Scores],
    corrections: pa.Table,
    events: pa.Table,
    truth: pa.Table | None,
    *,
    propagation: str,
    min_evidence: float,
    same_label: Mapping[str, SameLabelModel] | None = None,
) -> tuple[pa.Table, Mapping[str, SameLabelModel]]:
    """Return the labels, and the same-label models with which any album can be relabelled."""
    photos = Collections.from_catalog(grouped)
    annotation = Annotation(grouped, photos, links, scores, corrections, events, truth)
    models = same_label or {
        field: annotation.build_labeller(
            field, propagation=propagation, min_evidence=min_evidence
        ).same_label
        for field in scores
    }
    annotation = replace(annotation, same_label=models)
    return annotation.build_table(propagation=propagation, min_evidence=min_evidence), models


def _join_other_classes(predictions: PhotoPredictions, classes: list[str]) -> pa.Array:
    is_other_class = predictions.member & ~to_one_hot(predictions.best, len(classes))
    texts: list[str | None] = [None] * len(is_other_class)
    for row in np.flatnonzero(is_other_class.any(axis=1)):
        texts[row] = SEPARATOR.join(classes[index] for index in np.flatnonzero(is_other_class[row]))
    return pa.array(texts, pa.string())
