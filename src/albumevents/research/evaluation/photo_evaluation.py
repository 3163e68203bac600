"""Evaluate the methods that label photos: Tables 2 and 3 and Figs. 3 to 5 of Cao et al."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from albumevents.library.labels import FIELDS, normalise_label
from albumevents.photo_labels.annotate import METHODS, Annotation, Labeller, Method
from albumevents.photo_labels.propagation import (
    NONE,
    PhotoPredictions,
    label_alone,
    label_by_best_guess,
    label_linearly,
)
from albumevents.research.evaluation import figures
from albumevents.research.evaluation.documents import Table, format_percent_note
from albumevents.research.evaluation.figures import Page
from albumevents.research.evaluation.frames import average_over_seeds, write_frame
from albumevents.research.evaluation.metrics import compute_wilson_interval
from albumevents.storage.arrays import Floats, Indices, Mask
from albumevents.storage.files import write_text

log = logging.getLogger(__name__)

ALPHAS = (0.3, 0.5, 0.7)
CLASSIFIER_ONLY, ALL_CUES = "classifier", "all"
Row = dict[str, Any]
NO_CLASS = "none"
TABLE_NAMES = ("methods", "runs", "classes", "confusion")
# Here `seeds` is the source of the seed labels, so the random seeds are counted as `repeats`.
KEY_COLUMNS = ["field", "seeds"]
KEY_HEADERS = {"method": "Method", "cues": "Cues"}
SCORE_HEADERS = {name: name.capitalize() for name in ("precision", "recall", "accuracy")}
NOT_EVALUATED = "No held-out photo has a label, so photo labels are not evaluated."


def iter_method_predictions(
    labeller: Labeller,
) -> Iterator[tuple[str, str | None, PhotoPredictions]]:
    """Yield the name, the cues and the predictions of each method to compare."""
    baselines = {CLASSIFIER_ONLY: label_alone, "best guess": label_by_best_guess}
    linear = {f"linear {alpha}": partial(label_linearly, alpha=alpha) for alpha in ALPHAS}
    methods: dict[str, Method] = {**baselines, **METHODS, **linear}
    by_all_cues = labeller.compare_methods(*methods.values())
    by_cue = {
        cue: dict(zip(METHODS, labeller.compare_methods(*METHODS.values(), cue=cue), strict=True))
        for cue in labeller.links.cues
    }
    for name, predictions in zip(methods, by_all_cues, strict=True):
        yield from (
            (name, cue, results[name]) for cue, results in by_cue.items() if name in results
        )
        yield name, None if name in baselines else ALL_CUES, predictions


@dataclass(frozen=True)
class PhotoTruth:
    classes: list[str]
    """The classifier's classes, followed by those that occur only in the ground truth."""
    rows: Indices
    members: Mask
    """The true class membership, of shape (labelled photos, classes)."""
    first_classes: Indices
    """Each labelled photo's first class, or `NONE`."""

    @classmethod
    def from_labels(cls, labels: Mapping[int, list[str]], classes: list[str]) -> "PhotoTruth":
        spellings = {normalise_label(name): name for name in classes}
        for name in sorted({name for names in labels.values() for name in names}):
            if normalise_label(name) not in spellings:
                log.warning("Warning: no classifier has a class for the photo label %r.", name)
                spellings[normalise_label(name)] = name
        class_indices = {key: index for index, key in enumerate(spellings)}
        photo_classes = [
            [class_indices[normalise_label(name)] for name in names] for names in labels.values()
        ]
        members = np.zeros((len(labels), len(class_indices)), bool)
        for row, indices in zip(members, photo_classes, strict=True):
            row[indices] = True
        first_classes = np.array([indices[0] if indices else NONE for indices in photo_classes])
        return cls(list(spellings.values()), np.array(list(labels)), members, first_classes)

    def score_classes(self, predictions: PhotoPredictions) -> dict[str, Floats | Indices]:
        predicted = np.zeros_like(self.members)
        predicted[:, : predictions.member.shape[1]] = predictions.member[self.rows]
        hits, photos = (predicted & self.members).sum(axis=0), self.members.sum(axis=0)
        return {
            "photos": photos,
            "precision": hits / np.maximum(predicted.sum(axis=0), 1),
            "recall": hits / np.maximum(photos, 1),
        }

    def compute_scores(self, predictions: PhotoPredictions) -> dict[str, Any]:
        """Return the accuracy, and means over the classes with photos, excluding `none`."""
        classes, is_correct = (
            self.score_classes(predictions),
            self.is_correct(predictions.best[self.rows]),
        )
        has_photos = classes["photos"] > 0
        low, high = compute_wilson_interval(float(is_correct.mean()), len(is_correct))
        return {
            **{
                name: float(classes[name][has_photos].mean()) if has_photos.any() else None
                for name in ("precision", "recall")
            },
            "accuracy": float(is_correct.mean()),
            "accuracy_low": low,
            "accuracy_high": high,
            "errors": int((~is_correct).sum()),
            "photos": len(is_correct),
        }

    def is_correct(self, best: Indices) -> Mask:
        return np.where(
            best == NONE, self.first_classes == NONE, self.members[np.arange(len(best)), best]
        )

    def compute_confusion(self, predictions: PhotoPredictions, *, with_none: bool) -> Floats:
        """Return counts with the true classes as rows and `none` last.

        Without `with_none`, each photo is assigned its most probable class.
        """
        best = (predictions.best if with_none else predictions.best_guess)[self.rows]
        counts = np.zeros((len(self.classes) + 1,) * 2)
        np.add.at(counts, (np.where(self.is_correct(best), best, self.first_classes), best), 1)
        return counts if with_none else counts[:-1, :-1]


def build_photo_tables(
    annotations: Iterable[tuple[int, Annotation]], **settings: Any
) -> dict[str, pd.DataFrame]:
    """Score the held-out photos of each seed's annotation, and return the tables by file stem."""
    rows: dict[str, list[Row]] = {name: [] for name in TABLE_NAMES}
    for seed, annotation in annotations:
        for field in FIELDS:
            for name, row in _iter_rows(annotation, field, settings):
                rows[name].append({**row, "seed": seed})
    tables = {name: pd.DataFrame(table_rows) for name, table_rows in rows.items()}
    if rows["runs"]:
        tables["methods"] = average_over_seeds(
            tables["runs"], *KEY_COLUMNS, "method", "cues", count="repeats"
        )
        cells = tables["confusion"].groupby(
            [*KEY_COLUMNS, "with_none", "truth", "answer"], sort=False
        )
        tables["confusion"] = cells["photos"].sum().reset_index()
    if rows["classes"]:
        tables["classes"] = average_over_seeds(
            tables["classes"], *KEY_COLUMNS, "class", count="repeats"
        )
    return tables


def _iter_rows(
    annotation: Annotation, field: str, settings: Mapping[str, Any]
) -> Iterator[tuple[str, Row]]:
    """Yield the rows for `field`, each with the name of its table."""
    if not (labels := annotation.collections.get_labels(annotation.truth, field, held_out=True)):
        return
    labeller = annotation.build_labeller(field, **settings)
    truth, predictions_by_stage = PhotoTruth.from_labels(labels, labeller.scores.classes), {}
    key_cells = {"field": field, "seeds": "text" if labeller.scores.svm_margins is None else "svm"}
    stages = {(CLASSIFIER_ONLY, None): "before", (labeller.propagation, ALL_CUES): "after"}
    for method, cues, predictions in iter_method_predictions(labeller):
        yield (
            "runs",
            {
                **key_cells,
                "method": method,
                "cues": cues or "",
                **truth.compute_scores(predictions),
            },
        )
        if stage := stages.get((method, cues)):
            predictions_by_stage[stage] = predictions
    yield from (
        ("classes", key_cells | row) for row in _iter_class_rows(truth, predictions_by_stage)
    )
    names = [*truth.classes, NO_CLASS]
    for with_none in (True, False):
        counts = truth.compute_confusion(predictions_by_stage["after"], with_none=with_none)
        for row, column in np.argwhere(counts):
            cell = {"with_none": with_none, "truth": names[row], "answer": names[column]}
            yield "confusion", {**key_cells, **cell, "photos": int(counts[row, column])}


def _iter_class_rows(
    truth: PhotoTruth, predictions_by_stage: Mapping[str, PhotoPredictions]
) -> Iterator[Row]:
    scores = {
        stage: truth.score_classes(predictions)
        for stage, predictions in predictions_by_stage.items()
    }
    for class_index in np.flatnonzero(truth.members.any(axis=0)):
        yield {
            "class": truth.classes[class_index],
            "photos": int(truth.members[:, class_index].sum()),
        } | {
            f"{name}_{stage}": float(stage_scores[name][class_index])
            for name in ("precision", "recall")
            for stage, stage_scores in scores.items()
        }


def write_photo_evaluation(
    output_directory: Path,
    annotations: Iterable[tuple[int, Annotation]],
    source: Mapping[str, str],
    **settings: Any,
) -> str:
    """Write the tables and figures to `output_directory`, and return a summary for the terminal.

    `source` has the values of the columns `data`, `features` and `run`.
    """
    tables, run = build_photo_tables(annotations, **settings), source["run"]
    for name, table in tables.items():
        write_frame(table.assign(**source), output_directory / f"{name}.csv")
    test_set = f"held-out photos of {source['data']}"
    latex, lines = [], [f"Accuracy on {test_set}:"]
    for field, rows in _iter_groups(tables["methods"], "field"):
        caption = (
            f"Labelling the {field}s of {test_set} {format_percent_note(rows['repeats'].max())}."
        )
        latex.append(
            Table(f"photo-{field}s", caption, rows, KEY_HEADERS, SCORE_HEADERS).to_latex(run)
        )
        lines += [
            "  {field} by {method:10} {accuracy:.3f} of {photos:.0f}".format(**row)
            for row in rows.to_dict("records")
            if (row["method"], row["cues"])
            in ((CLASSIFIER_ONLY, ""), (settings["propagation"], ALL_CUES))
        ]
    write_text("\n".join(latex), output_directory / "methods.tex")

    classes = [
        Page(
            figures.plot_class_metrics(rows), f"Precision and recall of each {field} in {test_set}."
        )
        for field, rows in _iter_groups(tables["classes"], "field")
    ]
    matrices = [
        Page(
            figures.plot_confusion_matrix(_pivot_confusion(rows), f"Answer for the {field}"),
            f"Confusion of {field}s in {test_set}, {'with' if with_none else 'without'} none.",
        )
        for (field, with_none), rows in _iter_groups(tables["confusion"], ["field", "with_none"])
    ]
    placeholder_pages = [Page(Figure((1, 1)), NOT_EVALUATED)]
    pages_by_file = {
        "classes.png": classes or placeholder_pages,
        "confusion.png": matrices or placeholder_pages,
    }
    figures.write_figures(pages_by_file, output_directory, f"{run}-photo")
    lines = lines if latex else [NOT_EVALUATED]
    return "\n".join([*lines, f"Tables and figures are in {output_directory.absolute()}", ""])


def _iter_groups(table: pd.DataFrame, keys: str | list[str]) -> Iterator[tuple[Any, pd.DataFrame]]:
    return iter(() if table.empty else table.groupby(keys, sort=False))


def _pivot_confusion(cells: pd.DataFrame) -> pd.DataFrame:
    """Pivot `cells` into a confusion matrix of the classes that are true or predicted."""
    names = sorted({*cells["truth"], *cells["answer"]}, key=lambda name: (name == NO_CLASS, name))
    counts = cells.pivot(index="truth", columns="answer", values="photos")
    return counts.reindex(index=names, columns=names).fillna(0)
