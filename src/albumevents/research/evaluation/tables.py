"""The evaluation's tables. With several seeds, each metric is their mean."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from albumevents.library.datasets.labelled import TEST, TRAIN, VALIDATION
from albumevents.library.labels import SEPARATOR
from albumevents.recognition.models.fusion import FEATURES, VIEWS
from albumevents.research.evaluation.comparisons import compare_methods
from albumevents.research.evaluation.experiment import Experiment
from albumevents.research.evaluation.frames import SCORE, average_over_seeds
from albumevents.research.evaluation.metrics import (
    compute_album_metrics,
    compute_event_metrics,
    compute_ranking_auc,
    get_confidences,
)
from albumevents.research.methods import COARSE

Row = dict[str, Any]
METHOD = ["method", "feature"]
MISTAKE_COLUMNS = ["seed", "method", "album", "event", "answer", "confidence", "feature"]


def build_score_tables(experiments: Sequence[Experiment]) -> dict[str, pd.DataFrame]:
    """Return the tables that need only each method's predictions, by file stem."""
    runs = _collect_rows(experiments, _iter_method_rows)
    frames = [frame for experiment in experiments for frame in _iter_prediction_frames(experiment)]
    return {
        "methods": average_over_seeds(runs, *METHOD),
        "runs": runs,
        "predictions": pd.concat(frames, ignore_index=True),
        "events": average_over_seeds(
            _collect_rows(experiments, _iter_event_rows), *METHOD, "event"
        ),
    }


def build_evaluation_tables(
    experiments: Sequence[Experiment], importance: pa.Table
) -> dict[str, pd.DataFrame]:
    """Return all tables by file stem. `importance` has the photos' true importance."""
    methods, collect_rows = experiments[0].methods, partial(_collect_rows, experiments)
    tables = build_score_tables(experiments)
    predictions = tables["predictions"]
    rankings = collect_rows(
        lambda experiment: _iter_importance_rows(experiment, importance), *METHOD, "auc"
    )
    tables |= {
        "mistakes": predictions.loc[~predictions["right"], MISTAKE_COLUMNS],
        "comparisons": compare_methods(predictions),
        "importance": average_over_seeds(rankings, *METHOD),
        "dataset": collect_rows(_iter_dataset_rows),
        "overlap": collect_rows(_iter_overlap_rows),
    }
    if methods.includes_any("AN"):
        tables["label_loss"] = average_over_seeds(
            collect_rows(_iter_label_loss_rows), "feature", "label_loss"
        )
        by_m = collect_rows(_iter_accuracy_by_m_rows, "feature", "m", "accuracy")
        tables["accuracy_by_m"] = average_over_seeds(by_m, "feature", "m")
    if methods.includes_any("H-AN"):
        tables["clusters"] = collect_rows(_iter_cluster_rows)
    if methods.includes_any("refined"):
        tables["learning_curve"] = compute_learning_curve(experiments)
    return tables


def compute_learning_curve(experiments: Sequence[Experiment]) -> pd.DataFrame:
    """Return the mean recall for each training size. A seed with fewer albums repeats its last
    point.
    """
    curves = {
        experiment.seed: dict(experiment.load_part("learning_curve")["curve"])
        for experiment in experiments
    }
    sizes = max(map(sorted, curves.values()), key=lambda curve_sizes: curve_sizes[-1:])

    def iter_points(experiment: Experiment) -> Iterator[Row]:
        curve, truth = curves[experiment.seed], experiment.get_truth(experiment.test_indices)
        for size in sizes:
            scores = curve[min(size, max(curve))][experiment.test_indices]
            yield {"albums_per_event": size, **compute_album_metrics(scores, truth)}

    columns = ("albums_per_event", "recall", "recall_low", "recall_high")
    return average_over_seeds(_collect_rows(experiments, iter_points, *columns), "albums_per_event")


def build_confusion_matrices(
    experiments: Sequence[Experiment],
) -> dict[tuple[str, str], pd.DataFrame]:
    """Return the counts over all seeds by method and feature, and the first seed's coarse
    confusion.
    """
    first, events = experiments[0], experiments[0].corpus.events
    truths = [
        (experiment.get_truth(experiment.test_indices), experiment.predictions)
        for experiment in experiments
    ]
    matrices = {
        row: np.sum(
            [truth.compute_confusion(predictions[row].answers) for truth, predictions in truths],
            0,
            int,
        )
        for row in first.methods.rows
    }
    if first.methods.includes_any("H-AN"):
        matrices[COARSE, ""] = first.load_part("confusion")["confusion"]
    return {row: pd.DataFrame(matrix, events, events) for row, matrix in matrices.items()}


def _collect_rows(
    experiments: Sequence[Experiment],
    iter_rows: Callable[[Experiment], Iterable[Row]],
    *columns: str,
) -> pd.DataFrame:
    """Concatenate each experiment's rows with its seed. An empty result has the given `columns`."""
    rows = [
        {"seed": experiment.seed, **row}
        for experiment in experiments
        for row in iter_rows(experiment)
    ]
    return pd.DataFrame(rows or None, columns=None if rows else ["seed", *columns])


def _iter_prediction_frames(experiment: Experiment) -> Iterator[pd.DataFrame]:
    corpus, truth = experiment.corpus, experiment.get_truth(experiment.test_indices)
    events = np.array(corpus.events, object)
    labels = zip(truth.first_events, truth.labels, strict=True)
    albums = {
        "album": [corpus.albums.names[row] for row in experiment.test_indices],
        "group": corpus.groups[experiment.test_indices],
        "event": events[truth.first_events],
        "events": [
            SEPARATOR.join(dict.fromkeys([events[i], *events[is_labelled]]))
            for i, is_labelled in labels
        ],
    }
    for (method, feature), (predicted_indices, scores) in experiment.predictions.items():
        yield pd.DataFrame(
            {"seed": experiment.seed, "method": method, "feature": feature, **albums}
            | {"answer": events[predicted_indices], "right": truth.is_correct(predicted_indices)}
            | {"confidence": get_confidences(scores, predicted_indices)}
            | dict(zip(SCORE + events, scores.T, strict=True))
        )


def _iter_method_rows(experiment: Experiment) -> Iterator[Row]:
    truth = experiment.get_truth(experiment.test_indices)
    for (method, feature), (predicted_indices, scores) in experiment.predictions.items():
        yield {
            "method": method,
            "feature": feature,
            **compute_album_metrics(scores, truth, predicted_indices),
        }


def _iter_event_rows(experiment: Experiment) -> Iterator[Row]:
    truth = experiment.get_truth(experiment.test_indices)
    for (method, feature), prediction in experiment.predictions.items():
        scores = compute_event_metrics(truth.compute_confusion(prediction.answers))
        for event in np.flatnonzero(scores["albums"]):
            names = {"method": method, "feature": feature, "event": experiment.corpus.events[event]}
            yield names | {name: values[event] for name, values in scores.items()}


def _iter_label_loss_rows(experiment: Experiment) -> Iterator[Row]:
    truth = experiment.get_truth(experiment.test_indices)
    for name in VIEWS:
        networks = experiment.load_part(f"networks-{name}")
        for key, label_loss in (("AN", "with"), ("AN without label loss", "without")):
            scores = compute_album_metrics(networks[key][experiment.test_indices], truth)
            yield {"feature": name, "label_loss": label_loss, **scores}


def _iter_accuracy_by_m_rows(experiment: Experiment) -> Iterator[Row]:
    for name in VIEWS:
        for m, accuracy in experiment.load_part(f"networks-{name}")["accuracy_by_m"]:
            yield {"feature": name, "m": m, "accuracy": accuracy}


def _iter_importance_rows(experiment: Experiment, importance: pa.Table) -> Iterator[Row]:
    albums = experiment.corpus.albums
    importance_by_photo = {
        (row["album"], row["path"]): row["importance"] for row in importance.to_pylist()
    }
    photos = zip(albums.photos["album"].to_pylist(), albums.photos["path"].to_pylist(), strict=True)
    by_photo = np.array([importance_by_photo.get(photo, np.nan) for photo in photos])
    truth = albums.split_by_album(by_photo)[experiment.test_indices]
    for method, feature, weights in experiment.iter_rankings() if importance_by_photo else ():
        auc = compute_ranking_auc(
            zip(albums.split_by_album(weights)[experiment.test_indices], truth, strict=True)
        )
        if auc is not None:
            yield {"method": method, "feature": feature, "auc": auc}


def _iter_cluster_rows(experiment: Experiment) -> Iterator[Row]:
    clustering = experiment.load_part("clusters")
    for events, weights in zip(
        clustering["clusters"], experiment.load_part("fusion")["weights"], strict=True
    ):
        names = ", ".join(experiment.corpus.events[event] for event in events)
        feature_weights = dict(zip(FEATURES, weights.tolist(), strict=True))
        yield {"events": names, **feature_weights, "converged": clustering["converged"]}


def _iter_dataset_rows(experiment: Experiment) -> Iterator[Row]:
    corpus = experiment.corpus
    labels = experiment.get_truth(np.arange(len(corpus.splits))).labels
    files = np.asarray(corpus.albums.files["album"].value_counts().field("counts"))
    members = [*labels.T, np.ones(len(labels), bool)]
    for event, is_member in zip([*corpus.events, "(all)"], members, strict=True):
        split_counts = {
            split: int(is_member[corpus.get_split_indices(split)].sum())
            for split in (TRAIN, VALIDATION, TEST)
        }
        photos = int(files[is_member].sum())
        yield {"event": event, "albums": int(is_member.sum()), "photos": photos, **split_counts}


def _iter_overlap_rows(experiment: Experiment) -> Iterator[Row]:
    corpus = experiment.corpus
    albums, hashes = corpus.albums, np.array(corpus.albums.hashes, object)
    for split, other_splits in (
        (VALIDATION, corpus.get_split_indices(TRAIN)),
        (TEST, corpus.training_indices),
    ):
        indices = corpus.get_split_indices(split)
        photos, training_photos = (
            albums.split_by_album(hashes)[rows].stack_rows() for rows in (indices, other_splits)
        )
        yield {
            "split": split,
            "albums_related_to_training": int(
                np.isin(corpus.groups[indices], corpus.groups[other_splits]).sum()
            ),
            "photos_also_in_training": len(set(photos) & set(training_photos)),
        }
