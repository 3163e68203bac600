"""Methods of the user's own, the choice of methods, and the loaders that notebooks use."""

import json
import re
import shutil
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import synthetic_experiments
from embedding_datasets import write_embedding_dataset
from simulation import simulate_workflow
from support import ROOT, parse_job_counts, read_csv, run_snakemake
from synthetic_experiments import ALBUMS, EVENTS, LABELLED

from albumevents.config import load_settings
from albumevents.errors import UserError
from albumevents.features.store import (
    FeatureSpace,
    FeatureStore,
    create_store_table,
    matrix_to_arrow,
)
from albumevents.loaders import load_features, load_results, load_splits
from albumevents.pipeline.provenance import redact_record
from albumevents.research.evaluation.custom_class import run_method_class
from albumevents.research.evaluation.custom_predictions import read_predictions
from albumevents.storage.files import compute_file_hash

CORPUS = synthetic_experiments.create_corpus()
TEST = [ALBUMS[row] for row in CORPUS.get_split_indices("test")]
SCORES = "score:=5% & co_,score:NA,score:run"


@pytest.mark.slow
def test_documented_custom_methods_appear_in_tables(tmp_path, tiny_backbone, monkeypatch, capsys):
    docs = (ROOT / "docs/evaluation.md").read_text()
    class_source, predictions_source, notebook = re.findall(r"```python\n(.*?)```", docs, re.S)
    (tmp_path / "nearest.py").write_text(class_source)
    data = write_embedding_dataset(tmp_path / "data", tiny_backbone)
    albums_csv_text = (data / "albums.csv").read_text()
    (data / "albums.csv").write_text(re.sub(r"a00,[^,]*", "a00,unknown", albums_csv_text))
    config = {"dataset": data, "backbone": tiny_backbone.directory}
    snakemake_output = run_snakemake(tmp_path, **config, methods="[zero-shot,nearest.py]")
    results = tmp_path / "results"
    for text in (snakemake_output, (results / "evaluation/methods.md").read_text()):
        assert f"too rare or unreadable: 1 of {albums_csv_text.count(',o') - 1} albums" in text
    assert not (results / "model").exists()

    monkeypatch.chdir(tmp_path)
    exec(predictions_source, {})
    (results / "evaluation/confusion/zero-shot.csv").write_text("My notes")
    config["methods"] = "[nearest.py,forest.csv]"
    assert parse_job_counts(run_snakemake(tmp_path, **config)).keys() == {
        "read_predictions",
        "write_evaluation",
    }
    result = read_csv(results / "evaluation/methods.csv")
    assert [
        (row["method"], row["recall"], row["run"], bool(row["log_loss"])) for row in result
    ] == [
        ("nearest", "1", "results", False),
        ("forest", "1", "results", True),
    ]
    assert {p.stem for p in results.glob("evaluation/confusion/*")} == {"nearest", "forest"}
    assert [p.read_text() for p in results.glob("edited/**/*.csv")] == ["My notes"]
    record = json.loads((results / "evaluation/provenance.json").read_text())
    assert record["inputs"]["methods"]["nearest"] == compute_file_hash(tmp_path / "nearest.py")
    assert str(tmp_path) not in json.dumps(redact_record(record))
    exec(notebook, {})
    assert "forest" in capsys.readouterr().out

    (tmp_path / "nearest.py").write_text(f"{class_source}# Edited.")
    planned = parse_job_counts(simulate_workflow(tmp_path, "-n", **config))
    assert planned.keys() == {"train_own_method", "write_evaluation"}

    moved = shutil.move(results, tmp_path / "moved")
    inputs = np.array(pq.read_table(data / "embeddings.parquet")["embedding"].to_pylist())
    inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
    assert load_features(moved).to_numpy() == pytest.approx(inputs, abs=1e-3)
    labels = {row["album"]: row["event"] for row in read_csv(data / "albums.csv")[1:]}
    assert load_splits(moved).set_index("album")["event"].to_dict() == labels
    with pytest.raises(UserError, match=r"no table `methods`.*evaluation/methods"):
        load_results(moved, "methods")


@pytest.mark.slow
def test_unselected_methods_are_not_run(tmp_path):
    planned = parse_job_counts(simulate_workflow(tmp_path, "-n", methods="[avs]"))
    trained = {rule for rule in planned if re.match("train|predict|trace|save|embed|cluster", rule)}
    assert trained == {"train_svm_baselines"}


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ("[H-NA]", "`H-NA` is neither"),
        ("[]", "at least one"),
        ("absent.py", "there is no file"),
        ("Model.py", "another method is named `Model`"),
        ("[a b.py, a_b.csv]", "another method is named `a_b`"),
        ("results/evaluation/predictions.csv", "copy it elsewhere"),
    ],
)
def test_invalid_methods_setting_is_rejected(tmp_path, monkeypatch, methods, message):
    monkeypatch.chdir(tmp_path)
    for name in ("Model.py", "a b.py", "a_b.csv"):
        (tmp_path / name).touch()
    with pytest.raises(UserError, match=message):
        load_settings({"methods": methods})


def read_prediction_file(directory, header, *rows, extra_text=""):
    """Write and read a predictions CSV that repeats `rows` for each test album."""
    lines = [header, *(row.format(album) for album in TEST for row in rows), extra_text]
    (directory / "mine.csv").write_text("\n".join(lines))
    return read_predictions(directory / "mine.csv", CORPUS, ALBUMS, seed=0)


@pytest.mark.parametrize(
    ("header", "rows", "scores"),
    [
        ("album,answer", ["{},run"], None),
        ("Album;Event", ["{}; RUN"], None),
        (",album,event,prediction", ["7,{},NA,run"], None),
        ("album,seed,answer", ["{},1,NA", "{},0.0,run"], None),
        (f"album,event,run,{SCORES}", ["{},NA,first,0.1,0.2,0.7"], [0.1, 0.2, 0.7]),
        (f"album,answer,{SCORES}", ["{},run,3,-2,1"], [3, -2, 1]),
        (f"album,event,answer,{SCORES}", ["{},NA,run,,,"], None),
        ("album;Run;NA;'=5% & co_", ["{};70%;0,2;1E-1"], [0.1, 0.2, 0.7]),
        ('album,"note, if any",answer', ["{},a,run"], None),
        ("album,event,score", ["{},run,3", "{},NA,2", "{},=5% & co_,1"], [1, 2, 3]),
    ],
)
def test_read_predictions_accepts_common_csv_layouts(tmp_path, header, rows, scores):
    result = read_prediction_file(tmp_path, header, *rows)
    assert result["answers"].tolist() == [2] * len(TEST)
    np.testing.assert_allclose(result["scores"], [scores or [np.nan] * 3] * len(TEST))


@pytest.mark.parametrize(
    ("header", "row", "extra_text", "message"),
    [
        ("album,answer", "", f"{TEST[0]},run", f"lacks 19 of the 20 test albums.*`{TEST[1]}`"),
        ("album,answer", "{},run", "7,run", "line 22: `7` is not an album"),
        ("album,answer", "{},run", f"{TEST[0]},NA", f"`{TEST[0]}`: the album is on line 22 too"),
        ("album,answer", "{},walk", "", "line 2.*`walk` is not among the events"),
        ("album,event,answer", "{},run,", "", "line 2.*no answer"),
        ("album,event,my_method", "{},NA,run", "", "needs a column named `answer`"),
        ("album,score:NA,score:run", "{},1,2", "", "no column of scores for =5%"),
        (f"album,{SCORES},score:walk", "{},1,2,3,4", "", "not trained on: `score:walk`"),
        (f"album,{SCORES}", "{},1,nan,3", "", "no score for NA"),
        (f"album,{SCORES}", "{},1,high,3", "", "`high` is not a number"),
        ("album,event,score", "{},run,1", f"{TEST[0]},NA,2", "no score for =5%"),
    ],
)
def test_read_predictions_reports_invalid_rows(tmp_path, header, row, extra_text, message):
    with pytest.raises(UserError, match=message):
        read_prediction_file(tmp_path, header, row, extra_text=extra_text)


@pytest.fixture
def run_class(tmp_path, monkeypatch):
    """Return a function that runs a custom class. A photo's embedding is its album's number."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    store, hashes = FeatureStore(tmp_path, FeatureSpace("made-up", {})), CORPUS.albums.hashes
    with store.create_writer("made up") as writer:
        writer.add(
            create_store_table(hashes, matrix_to_arrow(np.float32([[key[:3]] for key in hashes])))
        )

    def run_custom_class(predict, fit="pass", extra_text=""):
        lines = ["class Mine:", f" def fit(self, albums, seed): {fit}"]
        lines += [f" def predict(self, album): {predict}", "import numpy as np", extra_text]
        (path := tmp_path / "mine.py").write_text("\n".join(lines))
        return run_method_class(
            path, CORPUS, synthetic_experiments.create_splits(), store, root=tmp_path, seed=0
        )

    return run_custom_class


def test_method_class_sees_no_test_labels_and_answers_map_to_albums(run_class):
    predict_source = f"seen.append(album); return {EVENTS}[int(album.embeddings[0, 0]) % 3]"
    result = run_class(predict_source, "seen.extend(albums)", "seen = []")
    assert result["answers"].tolist() == [int(album) % 3 for album in TEST]
    received_albums = {
        f"{a.embeddings[0, 0]:03.0f}": a for a in sys.modules["albumevents_own_method"].seen
    }
    assert {name: album.events for name, album in received_albums.items()} == LABELLED | {
        a: [] for a in TEST
    }
    assert list(received_albums)[-len(TEST) :] != TEST
    groups = [received_albums[album].group for album in ALBUMS]
    assert groups != sorted(groups)
    assert (np.equal.outer(groups, groups) == np.equal.outer(CORPUS.groups, CORPUS.groups)).all()
    random_predict_source = f"return dict(zip({EVENTS}, np.random.rand(3)))"
    assert (
        run_class(random_predict_source)["scores"] == run_class(random_predict_source)["scores"]
    ).all()


@pytest.mark.parametrize(
    ("predict", "extra_text", "message"),
    [
        ("return 1 / 0", "", r"mine\.py, line 3: ZeroDivisionError"),
        ("return (", "", "SyntaxError"),
        ("exit(3)", "", "line 3: SystemExit"),
        ("return 'walk'", "", "`walk` is not one of"),
        ("return np.ones(3)", "", "a dict of scores by name, not ndarray"),
        ("return {'run': 1, 'NA': np.nan}", "", "no finite score for =5% & co_, NA"),
        (
            "return 'run'",
            "class Other(Mine): pass",
            "one class with `fit` and `predict`, and has 2",
        ),
    ],
)
def test_method_class_error_is_reported_in_one_line(run_class, predict, extra_text, message):
    with pytest.raises(UserError, match=message):
        run_class(predict, extra_text=extra_text)


def test_requesting_images_of_embedding_dataset_raises_clear_error(run_class, monkeypatch):
    monkeypatch.setattr("albumevents.research.evaluation.custom_class.KEY_SUFFIX", "1")
    with pytest.raises(UserError, match=r"line 3: .*a data set of embeddings has no images"):
        run_class("album.images()")
