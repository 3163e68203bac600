"""Photo labels from CSV files and directories: reading, training and evaluation."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from sklearn.svm import LinearSVC
from support import make_library
from synthetic_labels import create_annotation, create_embedding, create_photos

from albumevents.config import load_settings
from albumevents.errors import UserError
from albumevents.library.datasets.photo_labels import read_examples, read_photo_label_csv
from albumevents.photo_labels.classifiers import build_svm_classifier
from albumevents.photo_labels.propagation import PhotoPredictions, to_one_hot
from albumevents.photo_labels.seed_svms import fit_seed_svms
from albumevents.photo_labels.truth import match_labels
from albumevents.pipeline.planning import build_run_context
from albumevents.research.evaluation.photo_evaluation import PhotoTruth, write_photo_evaluation


def build_truth(directory, result, lines, splits=None, seed=0):
    (directory / "labels.csv").write_text("\n".join(["path,photo_event", *lines]))
    labels_path = directory / "labels.csv"
    return match_labels(
        labels_path, result.grouped, splits, root=directory, is_dataset=False, seed=seed
    )


def test_label_csv_distinguishes_none_from_empty_cell(tmp_path):
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text(
        "Path;Photo Event;photo_scene;event\n"
        "1;None;Living Room|coast;x\n2;;living_room;y\n3;N/A;none;z"
    )
    assert read_photo_label_csv(labels_path) == {
        "event": {"1": []},
        "scene": {"1": ["Living Room", "coast"], "2": ["Living Room"], "3": []},
    }
    labels_path.write_text("path,event\n1,x")
    assert read_photo_label_csv(labels_path) == {"event": {"1": ["x"]}}
    labels_path.write_text("path,event\n1,x\n1,y")
    with pytest.raises(UserError, match="line 3: `1` has another event in an earlier row"):
        read_photo_label_csv(labels_path)


@pytest.mark.parametrize("labelled", [False, True])
def test_planning_reads_dataset_csv_once(tmp_path, monkeypatch, labelled):
    lines = ["album,event,path,scene,photo_event"]
    for index in range(6):
        (tmp_path / f"{index}.jpg").touch()
        lines.append(f"{index},e{index % 2},{index}.jpg,coast,{'none' if labelled else ''}")
    (labels_path := tmp_path / "albums.csv").write_text("\n".join(lines))
    opened_paths, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: opened_paths.append(path) or read_bytes(path)
    )
    run = build_run_context(load_settings({"dataset": labels_path, "results": tmp_path / "out"}))
    assert opened_paths.count(labels_path) == 1
    # The albums' `event`, like any other plain column, labels no single photo.
    assert run.label_csv == (labels_path if labelled else None)


def test_examples_load_from_directories_and_csv(tmp_path):
    directory = make_library(tmp_path / "examples", ["Coast/deeper", "none"], photos=1)
    expected = {"Coast/deeper/0.jpg": ["Coast"], "none/0.jpg": []}
    assert read_examples(directory, "scene")[1] == expected
    (labels_path := directory / "sheet.csv").write_text(
        "path,photo_scene\nCoast\\deeper\\0.jpg,Coast\nnone/0.jpg,none"
    )
    assert read_examples(labels_path, "scene")[1] == expected
    with pytest.raises(UserError, match="needs photos of two events"):
        read_examples(labels_path, "event")
    with pytest.raises(UserError, match="is not in a directory <class>/"):
        read_examples(directory / "none", "scene")


def test_seed_svms_match_liblinear():
    random = np.random.default_rng(0)
    kinds = np.arange(90) % 3
    vectors = 5 + random.normal(size=(3, 12))[kinds] + random.normal(size=(90, 12))
    svms = fit_seed_svms(vectors, [[["a"], ["b"], []][kind] for kind in kinds])
    assert svms["classes"] == ["a", "b"]
    inputs = vectors - vectors.mean(axis=0)
    inputs /= np.sqrt((inputs**2).sum(axis=1).mean())
    expected = LinearSVC(C=svms["cost"]).fit(inputs, kinds).decision_function(inputs)
    assert vectors @ svms["weights"][:-1] + svms["weights"][-1] == pytest.approx(expected, abs=0.02)


def test_held_out_labels_do_not_affect_same_label_model(tmp_path):
    library = [
        photo for album in "abcd" for kind in "xy" for photo in create_photos(6, kind, album)
    ]
    result = create_annotation(tmp_path, library)
    lines = [f"{index}.jpg,{photo['looks']}" for index, photo in enumerate(library)]
    truth = build_truth(tmp_path, result, lines)
    held_out_by_album = {row["album"]: row["held_out"] for row in truth.to_pylist()}
    assert sorted(held_out_by_album.values()) == [False, False, True, True]

    def fit_same_label_model(relabelled):
        changed = [
            f"{n}.jpg,z" if relabelled(p["album"]) else lines[n] for n, p in enumerate(library)
        ]
        relabelled_result = replace(result, truth=build_truth(tmp_path, result, changed))
        return relabelled_result.build_labeller(
            "event", propagation="paper", min_evidence=0
        ).same_label.prior

    assert (
        fit_same_label_model(held_out_by_album.get)
        == fit_same_label_model(lambda album: False)
        != fit_same_label_model(lambda album: not held_out_by_album[album])
    )

    splits = pa.table({"album": list("abcd"), "split": ["train", "test", "validation", "train"]})
    rows = build_truth(tmp_path, result, lines, splits).to_pylist()
    assert {row["album"] for row in rows if row["held_out"]} == {"b"}
    with pytest.raises(UserError, match=r"there is no photo `99\.jpg`"):
        build_truth(tmp_path, result, [*lines, "99.jpg,x"])


def test_photo_metrics_match_scikit_learn():
    random = np.random.default_rng(0)
    true_labels, predicted, best_guesses = (
        random.integers(-1, 3, 200),
        random.integers(-1, 3, 200),
        random.integers(0, 3, 200),
    )
    labels = {row: [["A_a"], ["b"], ["c"], []][kind] for row, kind in enumerate(true_labels)}
    truth = PhotoTruth.from_labels(labels, ["a a", "b", "c"])
    result = PhotoPredictions(predicted, best_guesses, to_one_hot(predicted, 3), None, None)
    precision, recall, _, _ = precision_recall_fscore_support(
        true_labels, predicted, labels=[0, 1, 2]
    )
    assert truth.score_classes(result)["precision"] == pytest.approx(precision)
    scores = truth.compute_scores(result)
    assert (scores["recall"], scores["accuracy"]) == pytest.approx(
        (recall.mean(), (true_labels == predicted).mean())
    )
    assert (
        truth.compute_confusion(result, with_none=True)
        == confusion_matrix(true_labels, predicted, labels=[0, 1, 2, -1])
    ).all()
    assert (
        truth.compute_confusion(result, with_none=False)
        == confusion_matrix(true_labels, best_guesses, labels=[0, 1, 2])
    ).all()


def test_photo_dissimilar_to_all_examples_is_none():
    random = np.random.default_rng(0)
    training_vectors, test_vectors = (
        np.array([create_embedding(kind, 0.4, random) for kind in kinds])
        for kinds in ("ab" * 10, "abc")
    )
    svm = build_svm_classifier(fit_seed_svms(training_vectors, [[kind] for kind in "ab" * 10]))
    assert svm.logits(test_vectors).argmax(axis=1).tolist() == [0, 1, 2]


def test_match_labels_follows_dataset_split(tmp_path):
    result = create_annotation(
        tmp_path, [photo for album in "abcd" for photo in create_photos(1, "x", album)]
    )
    lines = ["album,event,path,split,photo_event"]
    for index, album in enumerate("abcd"):
        (tmp_path / f"{index}.jpg").touch()
        lines.append(f"{album},e,{index}.jpg,{'test' if album == 'c' else 'train'},e")
    (labels_path := tmp_path / "albums.csv").write_text("\n".join(lines))
    truth = match_labels(labels_path, result.grouped, None, root=tmp_path, is_dataset=True, seed=0)
    assert truth["held_out"].to_pylist() == [False, False, True, False]

    result_without_held_out = replace(result, truth=truth[:2])
    sources, settings = {"data": "", "run": ""}, {"propagation": "paper", "min_evidence": 0}
    sources_by_album = write_photo_evaluation(
        tmp_path / "out", [(0, result_without_held_out)], sources, **settings
    )
    assert "not evaluated" in sources_by_album
