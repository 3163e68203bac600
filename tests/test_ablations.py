"""Several named settings in one run: what they share, and the table that compares them."""

import json

import pandas as pd
import pytest
from simulation import simulate_workflow
from support import make_library, parse_job_counts, read_csv

from albumevents.ablations import VARIABLE_KEYS
from albumevents.cli import main
from albumevents.config import load_settings
from albumevents.errors import UserError
from albumevents.pipeline.planning import build_run_context
from albumevents.research.evaluation.ablations import write_ablations
from albumevents.workflow.launch import read_config

SHORT = {"epochs": 5}
TABLE = {"compare_ablations": 1, "ablations": 1}
FUSION = {"search_fusion": 1, "predict_hierarchy": 1, "score_run": 1, **TABLE}


@pytest.fixture
def simulate_ablations(tmp_path):
    make_library(tmp_path / "data", [f"{event}/{n}" for event in "ab" for n in range(3)], photos=1)
    return lambda *flags, **config: parse_job_counts(
        simulate_workflow(tmp_path, "ablations", *flags, dataset="data", **config)
    )


@pytest.mark.slow
def test_changed_ablations_run_only_new_jobs(simulate_ablations, tmp_path):
    def plan_ablations(ablations, *flags, **base):
        return simulate_ablations(*flags, methods="H-AN", ablations=ablations, **base)

    time, step = {"time_feature": "paper"}, {"fusion_step": 0.5}
    first = plan_ablations(two_ablations := {"time": time, "both": time | step})
    jobs_run_twice = {"time_vectors": 2, "train_fine_time": 2, "fit_view": 3, "train_fine": 3}
    jobs_run_three_times = {"search_fusion": 3, "predict_hierarchy": 3, "score_run": 3}
    assert {
        rule: count for rule, count in first.items() if count > 1
    } == jobs_run_twice | jobs_run_three_times
    assert not plan_ablations(two_ablations, "-n")
    assert plan_ablations({**two_ablations, "step": step}, "-n") == FUSION
    # `time` shares its stages with `both`, which must not be rerun.
    assert plan_ablations({**two_ablations, "time": {"fusion_step": 0.1}}, "-n") == FUSION
    assert plan_ablations({"time": time, "renamed": time | step}, "-n") == {"score_run": 1, **TABLE}
    # H-AN reads the events' names, and not their descriptions.
    (tmp_path / "events.yaml").write_text("a: one thing\nb: another")
    ablations_with_descriptions = {"time": time, "words": {"events": "events.yaml"}}
    assert plan_ablations(ablations_with_descriptions, "-n") == {"score_run": 1, **TABLE}
    assert plan_ablations({"time": time}, "-n") == TABLE
    # The inputs of `both` are older than its scores, which came from other settings.
    assert plan_ablations({**two_ablations, "both": time}, "-n") == {"score_run": 1, **TABLE}


@pytest.mark.slow
def test_ablation_job_parameters_match_standalone_run(simulate_ablations, tmp_path):
    def read_parameters(results, **config):
        simulate_ablations("-n", results=results, store="store", **config)
        return {
            (path.parent.name.partition(".")[0], json.dumps(json.loads(path.read_text())["params"]))
            for path in (tmp_path / results).glob("work/params/*/*.json")
            if path.parent.name
            not in ("score_run._base", "compare_ablations", "encode_prompts.all")
        }

    (tmp_path / "events.yaml").write_text("a: one thing\nb: another")
    (tmp_path / "words.txt").write_text("a 1\nb 2")
    for name in ("mine.py", "theirs.csv"):
        (tmp_path / name).touch()
    changes = {
        **{"preset": "paper", "image_feature": "a/b", "scene_feature": "c/d", "seed": 1},
        **{"label_vectors": "words.txt", "time_feature": "paper", "confusion": "counts"},
        **{"method": "H-AN", "events": "events.yaml", "repeats": 2},
        "methods": ["all", "refined", "mine.py", "theirs.csv"],
        **{"test_share": 0.3, "validation_share": 0.3, "latent_sizes": 8, "hidden_sizes": 8},
        **{"photos_per_album": 8, "label_loss_weight": 0, "epochs": 1, "damping": 0.7},
        "fusion_step": 0.5,
    }
    assert changes.keys() == set(VARIABLE_KEYS)
    standalone_parameters = read_parameters("alone", **changes, ablations={"x": {"seed": 1}})
    assert len(standalone_parameters) > 20
    assert standalone_parameters <= read_parameters(
        "joint", methods="zero-shot", ablations={"x": changes}
    )


@pytest.mark.parametrize(
    ("ablations", "message"),
    [
        ({"a": {"epoch": 5}}, "Ablation 'a': Unknown setting `epoch`: did you mean `epochs`"),
        ({"a": {"epochs": 0}}, "Ablation 'a': Setting `epochs` is 0"),
        ({"a": {"backbone": "a/b"}}, "`backbone` cannot vary.*Settings that can vary: preset"),
        ({"a": {"ablations": {"b": SHORT}}}, "`ablations` cannot vary"),
        ({"a": None}, "It must override at least one setting"),
        (SHORT, "Ablation 'epochs': It must override at least one setting"),
        ([SHORT], "must map names to their settings"),
        ("runs.yaml", "must map names to their settings"),
        ({False: SHORT}, "name as False: put it in quotes"),
        ({"a": SHORT, "A": SHORT}, "'a' but for letter case"),
        ({"Demo": SHORT}, "already used by the base run"),
        *(
            ({name: SHORT}, "The name must have up to 60")
            for name in ("", "..", "../a", "a/b", "a b", "{a}", "-a", "_base", "é", "a\n", "a" * 61)
        ),
    ],
)
def test_invalid_ablation_is_named_in_the_error(ablations, message):
    with pytest.raises(UserError, match=message):
        load_settings({"ablations": ablations})


def test_ablation_of_unsupported_setting_is_rejected():
    with pytest.raises(UserError, match="apply only to training"):
        load_settings({"photos": "photos", "ablations": {"a": SHORT}})
    with pytest.raises(UserError, match="`events` cannot vary"):
        load_settings({"dataset": "flickr22", "ablations": {"a": {"events": "pec"}}})


def test_base_settings_override_ablation_preset_and_records_omit_tokens(tmp_path):
    config = {"preset": "paper", "scene_feature": "https://me:secret@host.invalid/alexnet.pth"}
    values = {"results": tmp_path, "time_feature": "cyclic", "ablations": {2018: config}}
    settings = load_settings(values)
    ablation_settings = settings.ablation_settings["2018"]
    assert (
        ablation_settings.name,
        ablation_settings.confusion,
        ablation_settings.time_feature,
    ) == ("2018", "counts", "cyclic")
    # The command hands the checked settings to Snakemake, which checks them again.
    assert load_settings(settings.model_dump(mode="json", include=set(values))) == settings
    assert "secret@" not in json.dumps(build_run_context(settings).provenance)


def test_ablations_command_options_override_config_file(tmp_path, monkeypatch, capsys):
    calls, file = [], tmp_path / "runs.yaml"
    monkeypatch.setattr("albumevents.workflow.launch.run_all", lambda v, **_: calls.append(v))
    arguments = ["train", "data", "--configfile", str(file), "--set", "ablations.b={seed: 1}"]
    file.write_text("results: out\ndataset: other\nablations: {a: {epochs: 5}}", "utf-16")
    assert main(arguments) == 0
    ablations = {"a": SHORT, "b": {"seed": 1}}
    assert calls == [{"results": "out", "dataset": "data", "ablations": ablations}]
    for text, message in (
        ("a: [", "is not valid YAML"),
        ("- a", "must be a mapping of settings"),
        ("ablations:\n  a: {seed: 1}\n  a: {seed: 2}", "line 3: `a` is on line 2 too"),
        ("ablations:\n  0.1: {seed: 1}\n  0.10: {seed: 2}", "line 3: `0.10` is on line 2 too"),
        ("ablations:\n  a:\n    seed: 1\n    'seed': 2", "line 4: `seed` is on line 3 too"),
        ("ablations: {a: {seed: 1}}\nablations: {b: {seed: 2}}", "`ablations` is on line 1 too"),
    ):
        file.write_text(text)
        assert main(arguments) == 1
        assert message in capsys.readouterr().err


def test_ablations_file_allows_overriding_merged_keys(tmp_path):
    (file := tmp_path / "runs.yaml").write_text(
        "ablations: {a: &a {seed: 1}, b: {<<: *a, seed: 2}}"
    )
    assert read_config(file)["ablations"] == {"a": {"seed": 1}, "b": {"seed": 2}}


def create_result_tables(runs):
    """Build result tables. Each run is its seed, its test albums and per-album correctness."""
    predictions = pd.DataFrame(
        {"run": run, "seed": seed, "method": method, "feature": "embedding", "album": album}
        | {
            "group": ord(album),
            "event": "x",
            "right": (is_correct := mark == "+" or method != "model"),
        }
        | {"answer": "x" if is_correct else "y", "score:x": float(is_correct)}
        for run, (seed, albums, outcomes) in runs.items()
        for method in ("model", "zero-shot")
        for album, mark in zip(albums, outcomes, strict=True)
    )
    methods = predictions.groupby(["run", "method", "feature"], sort=False)["right"].mean()
    methods = methods.reset_index(name="recall").assign(precision=1.0, f1=1.0, seeds=1, data="d")
    return {"methods": methods, "predictions": predictions}


def read_comparison(directory, **runs):
    headlines = [["model", "embedding"], ["zero-shot", "embedding"]]
    changes = {name: {"latent_sizes": [8]} for name in runs}
    write_ablations(
        directory, create_result_tables({"base": (0, "abcde", "++++-"), **runs}), changes, headlines
    )
    return {(row["run"], row["method"]): row for row in read_csv(directory / "methods.csv")}


def test_comparison_pairs_runs_with_same_test_albums_as_base(tmp_path):
    rows = read_comparison(
        tmp_path,
        worse=(0, "abcde", "-----"),
        seed_1=(1, "edcba", "+++++"),
        other=(1, "abcdf", "+++++"),
    )
    columns = ("recall_difference", "only_this_right", "only_base_right", "p_value", "p_holm")
    # Four discordant albums, all in one direction: p = 2 / 16, doubled by Holm's correction.
    assert [rows["worse", "model"][name] for name in columns] == ["-0.8", "0", "4", "0.125", "0.25"]
    assert [rows["seed_1", "model"][name] for name in columns] == ["0.2", "1", "0", "1", "1"]
    assert not any(rows[run, "model"][name] for run in ("base", "other") for name in columns)
    assert rows["worse", "zero-shot"]["same_as_base"] == "True"
    assert [rows[run, "model"]["changes"] for run in ("base", "worse")] == ["", "latent_sizes=[8]"]
    assert "| 0.0 | **100.0** | -80.0 | 0.125 |" in (tmp_path / "methods.md").read_text()
    assert r"model & seed\_1 &" in (tmp_path / "methods.tex").read_text()


def test_comparison_pairs_model_of_another_method_with_base_model(tmp_path):
    result_tables = create_result_tables(
        {"base": (0, "abcde", "++++-"), "other": (0, "abcde", "-----")}
    )
    for rows in result_tables.values():
        rows.loc[(rows["run"] == "other") & (rows["method"] == "model"), "feature"] = "all"
    headlines = [["model", "embedding"], ["zero-shot", "embedding"], ["model", "all"]]
    write_ablations(tmp_path, result_tables, {"other": {"method": "H-AN"}}, headlines)
    base, ablation_line = (tmp_path / "methods.md").read_text().splitlines()[2:4]
    assert base.startswith("| model | base |")
    assert ablation_line.endswith("| -80.0 | 0.125 |")


def test_comparison_table_marks_best_run_per_method_in_bold(tmp_path):
    read_comparison(tmp_path, idle=(0, "abcde", "++++-"))
    assert "| model | base | **100.0** | **80.0** |" in (tmp_path / "methods.md").read_text()


def test_printed_comparison_omits_unchanged_methods(tmp_path):
    read_comparison(tmp_path, worse=(0, "abcde", "-----"))
    assert "zero-shot" not in (tmp_path / "methods.md").read_text()
    read_comparison(tmp_path, idle=(0, "abcde", "++++-"))
    assert (tmp_path / "methods.md").read_text().count("| same |") == 2
    assert len(read_comparison(tmp_path, unpaired=(0, "vwxyz", "+++++"))) == 4
