"""The evaluation's files, against what scikit-learn and SciPy make of its predictions."""

import re
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from scipy.stats import binomtest
from sklearn import metrics
from synthetic_experiments import EVENTS, LABELLED, create_experiment

from albumevents.loaders import load_results
from albumevents.research.evaluation import figures
from albumevents.research.evaluation.comparisons import adjust_holm, compare_methods
from albumevents.research.evaluation.documents import Table
from albumevents.research.evaluation.frames import read_frame, write_frame
from albumevents.research.evaluation.report import write_evaluation
from albumevents.research.evaluation.tables import compute_learning_curve
from albumevents.storage.arrays import save_tree
from albumevents.storage.tables import IMPORTANCE

METHOD = ["method", "feature"]
ROUNDED = {"rel": 1e-3, "nan_ok": True}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    experiments = [create_experiment(directory, seed) for seed in (0, 1)]
    run_metadata = {"run": "first try", "data": "the synthetic demo", "photos": None}
    write_evaluation(
        directory / "evaluation", experiments, IMPORTANCE.empty_table(), {}, **run_metadata
    )
    experiment_list = {
        str(p.relative_to(directory / "evaluation")) for p in directory.glob("evaluation/**/*.*")
    }
    assert experiment_list == set().union(
        *experiments[0].methods.list_output_files(with_photos=False).values()
    )
    return directory


def load_table(results, name):
    return load_results(results, f"evaluation/{name}")


def get_credited_answers(rows):
    """Return the predictions, mapping any of an album's true events to its first event."""
    is_correct = [row.answer in LABELLED[row.album] for row in rows.itertuples()]
    return rows["event"].where(is_correct, rows["answer"])


def compute_reference_metrics(rows):
    scores = rows[[f"score:{event}" for event in EVENTS]].to_numpy()
    truth = np.array(
        [[event in subset.split("|") for event in EVENTS] for subset in rows["events"]]
    )
    result = metrics.precision_recall_fscore_support(
        rows["event"], get_credited_answers(rows), average="macro"
    )
    result = dict(zip(["precision", "recall", "f1"], result, strict=False))
    result["errors"] = metrics.zero_one_loss(
        rows["event"], get_credited_answers(rows), normalize=False
    )
    if not np.isnan(scores).any():
        result["mean_average_precision"] = metrics.average_precision_score(truth, scores)
        true_event_scores = (scores * truth).sum(axis=1)
        result["log_loss"] = metrics.log_loss(np.ones(len(rows)), true_event_scores, labels=[0, 1])
    return pd.Series(result)


@pytest.mark.slow
def test_tables_match_scikit_learn_on_predictions(results):
    predictions = load_table(results, "predictions")
    assert len(predictions) == 2 * 4 * 20
    assert (predictions["events"].str.split("|") == predictions["album"].map(LABELLED)).all()
    assert (
        predictions["right"] == (get_credited_answers(predictions) == predictions["event"])
    ).all()
    by_seed = predictions.groupby([*METHOD, "seed"], sort=False)
    runs = pd.DataFrame({key: compute_reference_metrics(rows) for key, rows in by_seed}).T
    runs_table = (
        load_table(results, "runs").set_index([*METHOD, "seed"]).loc[runs.index, runs.columns]
    )
    assert runs_table.to_numpy() == pytest.approx(runs.to_numpy(), **ROUNDED)

    methods = load_table(results, "methods").set_index(METHOD)
    events = load_table(results, "events").set_index([*METHOD, "event"]).sort_index()
    for key, rows in predictions.groupby(METHOD):
        subset = runs[runs.index.droplevel(2) == key]
        expected = [*subset.mean(), subset["recall"].std(), subset["f1"].std()]
        assert list(methods.loc[key, [*subset, "recall_sd", "f1_sd"]]) == pytest.approx(
            expected, **ROUNDED
        )
        recalls = [
            metrics.recall_score(item["event"], get_credited_answers(item), average=None)
            for _, item in rows.groupby("seed")
        ]
        assert list(events.loc[key]["recall"]) == pytest.approx(np.mean(recalls, 0), **ROUNDED)
        name = "-".join(key) if key[0] == "AvS" else "my_guess"
        matrix = load_table(results, f"confusion/{name}").set_index("event").filter(like="answer:")
        assert list(matrix.index) == EVENTS
        assert (matrix == metrics.confusion_matrix(rows["event"], get_credited_answers(rows))).all(
            axis=None
        )

    columns = ["seed", *METHOD, "album", "answer"]
    misclassified = predictions.loc[~predictions["right"], columns].reset_index(drop=True)
    assert load_table(results, "mistakes")[columns].equals(misclassified)
    for row in load_table(results, "comparisons").itertuples():
        method_key, other_method_key = (
            (row.method, row.feature),
            (row.other_method, row.other_feature),
        )
        difference = methods.loc[method_key, "recall"] - methods.loc[other_method_key, "recall"]
        assert row.recall_difference == pytest.approx(difference, abs=2e-4)


@pytest.mark.slow
def test_files_name_run_and_data_and_pdfs_meet_publisher_requirements(results):
    directory = results / "evaluation"
    for path in directory.glob("**/*.csv"):
        assert set(read_frame(path)["run"]) <= {"first try"}
    assert r"\label{tab:first-try-methods}" in (directory / "methods.tex").read_text()
    captions = re.findall(r"\\caption\{.*", "".join(p.read_text() for p in directory.glob("*.tex")))
    assert len(captions) == 5
    assert all("the synthetic demo" in caption for caption in captions)
    assert b"the synthetic demo" in (directory / "confusion.png").read_bytes()
    for pdf in map(type(directory).read_bytes, directory.glob("*.pdf")):
        assert all(word in pdf for word in (b"/FontFile2", b"/MediaBox [ 0 0 237.6 ", b"synthetic"))
        assert not any(word in pdf for word in (b"/Type3", b"Date"))


def test_learning_curve_points_average_all_seeds(tmp_path):
    correct_probabilities = np.eye(3)[np.arange(len(LABELLED)) % 3]
    uniform_probabilities = np.full_like(correct_probabilities, 1 / 3)
    curves = [
        [(0, uniform_probabilities), (2, correct_probabilities)],
        [(0, uniform_probabilities), (3, uniform_probabilities), (4, correct_probabilities)],
    ]
    runs = []
    for seed, curve in enumerate(curves):
        save_tree({"curve": curve}, path := tmp_path / f"curve.{seed}")
        runs.append(replace(create_experiment(tmp_path, seed), parts={"learning_curve": path}))
    result = compute_learning_curve(runs)
    assert result["albums_per_event"].tolist() == [0, 3, 4]
    assert result["seeds"].tolist() == [2, 2, 2]
    assert result["log_loss"][1] == pytest.approx(result["log_loss"][0] / 2, abs=0.1)
    assert result["recall"][2] == 1


def test_notes_report_test_albums_of_each_seed(tmp_path, monkeypatch):
    monkeypatch.setattr("albumevents.research.evaluation.report._iter_figures", lambda *_: [])
    first, second = (create_experiment(tmp_path, seed) for seed in (0, 1))
    labels = [{"album": a, "events": [EVENTS[int(a) % 2]]} for a in LABELLED]
    runs = [first, replace(second, labels=pa.Table.from_pylist(labels))]
    run_metadata = {"run": "r", "data": "d", "photos": None}
    summary = write_evaluation(tmp_path, runs, IMPORTANCE.empty_table(), {}, **run_metadata)
    for text in (summary, (tmp_path / "methods.md").read_text()):
        assert "Only 2 to 3 of the 3 events have test albums" in text
    overlap_rows = read_frame(tmp_path / "overlap.csv").query("split == 'test'")
    min_count, max_count = sorted(overlap_rows["albums_related_to_training"])
    assert f"Of 20 test albums, {min_count} to {max_count} share an owner" in text
    rows = re.findall(r"^(NA|run) & (\d) &", (tmp_path / "events.tex").read_text(), re.M)
    assert rows == [("NA", "2"), ("run", "1")]


def create_predictions(first, second, groups=None, seeds=1):
    """Build two methods' predictions for albums of one event. A 1 means correct."""
    albums = list(enumerate(zip(first, second, groups or range(len(first)), strict=True)))
    return pd.DataFrame(
        {"seed": seed, "method": method, "feature": "", "album": album, "event": "e"}
        | {"group": album_fields[2], "right": bool(album_fields[method])}
        for seed, method, (album, album_fields) in product(range(seeds), (0, 1), albums)
    )


@pytest.mark.parametrize(("wins", "losses", "error"), [(9, 2, 1e-9), (0, 0, 0), (20, 9, 0.003)])
def test_comparison_equals_mcnemar_test_for_independent_albums(wins, losses, error):
    first, second = [1] * wins + [0] * losses + [1, 0], [0] * wins + [1] * losses + [1, 0]
    expected = binomtest(wins, wins + losses).pvalue if wins else 1
    for seeds in (1, 3):
        (row,) = compare_methods(create_predictions(first, second, seeds=seeds)).itertuples()
        assert (row.only_this_right, row.only_other_right) == (wins, losses)
        assert row.p_value == pytest.approx(expected, abs=error)


def test_comparison_counts_each_owner_once():
    assert (
        compare_methods(create_predictions([1] * 12, [0] * 12, [0, 1, 2] * 4))["p_value"].item()
        == 2 / 2**3
    )


def test_adjust_holm_matches_worked_example():
    assert adjust_holm(np.array([0.01, 0.04, 0.03, 0.005])) == pytest.approx(
        [0.03, 0.06, 0.06, 0.02]
    )
    assert adjust_holm(np.array([0.6, 0.7])).tolist() == [1, 1]


def test_table_marks_best_in_bold_and_escapes_names():
    rows = {"name": [r"[a] 5% \input{x}", "<b>--a_b|"], "recall": [0.5, 0.75]}
    rows |= {"recall_sd": [0.125, 0.01], "f1": [0.50001, 0.5], "map": [0.2, None]}
    headers = {"recall": "Recall", "f1": "F1", "map": "mAP"}
    table = Table("t", "In $.", pd.DataFrame(rows), {"name": "Name"}, headers, ["a\n\\b"])
    latex = table.to_latex("r_1")
    assert r"{[}a{]} 5\% \textbackslash{}input\{x\} & 50.0 $\pm$ 12.5 & \textbf{50.0} &" in latex
    assert r"\textless{}b\textgreater{}-{}-a\_b\textbar{} & \textbf{75.0} $\pm$" in latex
    assert r"\phantom{0}1.0 & \textbf{50.0} & -- \\" in latex
    assert r"\caption{In \$.}\label{tab:r-1-t}" in latex
    assert latex.startswith("% a \\b\n")
    assert r"| \<b\>--a\_b\| | **75.0** ± 1.0 | **50.0** | -- |" in table.to_markdown()


def test_frame_round_trips_names_counts_and_scores(tmp_path):
    frame = {"album": ["007", "=1"], "event": ["NA", None], "photos": [123456.0, 2.0]}
    frame = pd.DataFrame(frame | {"score:a": [-1 / 3, 1e-300]})
    write_frame(frame, tmp_path / "a.csv")
    assert "'=1" in (tmp_path / "a.csv").read_text()
    loaded_frame = read_frame(tmp_path / "a.csv")
    pd.testing.assert_frame_equal(
        loaded_frame.fillna(""), frame.fillna(""), check_dtype=False, rtol=1e-14, atol=0
    )


def test_confusion_labels_of_22_events_fit_without_overlap():
    names = [f"running or cycling race, number {n}" for n in range(22)]
    figure = figures.plot_confusion_matrix(pd.DataFrame(np.eye(22), names, names), "Answer")
    FigureCanvasAgg(figure).draw()
    assert figure.get_figwidth() == 3.3
    for labels in (figure.axes[0].get_xticklabels(), figure.axes[0].get_yticklabels()):
        # A line of text is higher than its letters.
        boxes = [label.get_window_extent().shrunk(0.85, 0.85) for label in labels]
        assert len({label.get_text() for label in labels}) == 22
        assert all(box.count_overlaps(boxes) == 1 and box.min.min() >= 0 for box in boxes)


def test_coinciding_series_are_all_visible():
    rows = product(["scene", "image", "attribute"], [4, 16, 64], [1.0])
    figure = figures.plot_accuracy_by_m(pd.DataFrame(rows, columns=["feature", "m", "accuracy"]))
    (canvas := FigureCanvasAgg(figure)).draw()
    full_image = np.array(canvas.buffer_rgba())
    for line in figure.axes[0].lines:
        line.set_alpha(0)
        canvas.draw()
        assert (full_image != np.array(canvas.buffer_rgba())).any(axis=2).sum() > 100
        line.set_alpha(1)
