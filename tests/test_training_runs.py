"""Whole training runs with tiny models, on events that differ in colour."""

import json
import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest
from clusters import ShellScheduler
from faults import ROUNDS, Site, damage_file
from PIL import Image
from support import (
    count_encoded_photos,
    create_image,
    get_error_line,
    parse_job_counts,
    read_csv,
    run_snakemake,
    save_image,
)
from tiny_models import save_places_checkpoint, save_timm_model

from albumevents.api import label_photos
from albumevents.errors import UserError
from albumevents.storage.arrays import load_tree
from albumevents.storage.files import compute_file_hash

pytestmark = pytest.mark.slow

COLOURS = {"red": "#f00", "green": "#0f0", "=$blue$": "#00f"}
QUICK = {"latent_sizes": 8, "hidden_sizes": 16, "curve_photos": 2, "curve_albums": "[0, 2]"}
PER_FEATURE = ["AgS", "AvS", "FC", "AN"]
FUSED = ["LF-AvS", "LF-FC", "LF-AN", "H-AvS", "H-AN"]
# Each stage depends on the previous one.
STAGES = ("split_albums", "train_coarse", "search_fusion", "write_evaluation")
TRAINED = ("training/seed-0/*", "model/model.json", "model/*.safetensors", "*.csv")
EVALUATED = ("evaluation/*.csv", "evaluation/*.png", "evaluation/*.jpg", "evaluation/*.pdf")


@pytest.fixture(scope="module")
def dataset_csv(tmp_path_factory):
    directory, rows = tmp_path_factory.mktemp("data"), ["album,event,path,split,taken,relevant"]
    for album in range(24):
        event = list(COLOURS)[album % 3]
        capture_time = (
            datetime(2020, 1 + 4 * (album % 3), 1) + timedelta(album) if album % 5 else ""
        )
        for photo in range(3):
            image = create_image(10 * album + photo)
            if photo:
                image = Image.blend(image, Image.new("RGB", image.size, COLOURS[event]), 0.85)
            save_image(image, directory / f"a{album:02}/{photo}.jpg")
            split = "train" if album < 18 else "test"
            rows.append(
                f"a{album:02},{event},a{album:02}/{photo}.jpg,{split},{capture_time},{photo > 0}"
            )
    (directory / "albums.csv").write_text("\n".join(rows))
    return directory / "albums.csv"


@pytest.fixture(scope="module")
def trained_config(tmp_path_factory, dataset_csv, tiny_model):
    """The settings of a finished run."""
    directory = tmp_path_factory.mktemp("trained")
    config = {"dataset": dataset_csv, "backbone": tiny_model, "results": directory / "out", **QUICK}
    config["run_name"] = "colours"
    run_snakemake(directory, **config)
    return config


def read_files(directory, *patterns):
    paths = (path for pattern in patterns for path in directory.glob(pattern))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def read_best_guesses(results):
    return {row["album"]: row["best_guess"] for row in read_csv(results / "albums.csv")}


def test_methods_table_lists_every_method_above_chance(trained_config):
    rows = read_csv(trained_config["results"] / "evaluation/methods.csv")
    recall = {(row["method"], row["feature"]): float(row["recall"]) for row in rows}
    assert list(recall) == [
        *(
            (method, feature)
            for method in PER_FEATURE
            for feature in ("scene", "image", "attribute")
        ),
        *((method, "all") for method in FUSED),
        ("zero-shot", "embedding"),
        ("model", "embedding"),
    ]
    assert recall["H-AN", "all"] == recall["model", "embedding"] == 1
    assert all(
        float(r["recall_low"]) <= float(r["recall"]) <= float(r["recall_high"]) for r in rows
    )
    assert len(read_csv(trained_config["results"] / "evaluation/importance.csv")) == 5


def test_trained_files_do_not_depend_on_test_labels(trained_config, dataset_csv, tmp_path):
    """Every method learns from the same splits, which are among the files compared."""
    swap = {"red": "green", "green": "red"}
    rows = [line.split(",") for line in dataset_csv.read_text().splitlines()]
    rows = [[r[0], swap.get(r[1], r[1]), *r[2:]] if r[3] == "test" else r for r in rows]
    dataset_csv.with_name("swapped.csv").write_text("\n".join(map(",".join, rows)))
    config = {
        **trained_config,
        "dataset": dataset_csv.with_name("swapped.csv"),
        "results": tmp_path,
    }
    run_snakemake(tmp_path, "evaluate", methods="[model]", **config)
    before, after = (
        read_files(item, "training/seed-0/*", "model/model.json", "model/*.safetensors")
        for item in (trained_config["results"], tmp_path)
    )
    assert {"splits.parquet", "refined.safetensors"} < {path.name for path in after}
    assert after.items() <= before.items()
    assert float(read_csv(tmp_path / "evaluation/methods.csv")[-1]["recall"]) == pytest.approx(
        1 / 3, abs=1e-3
    )


def test_model_and_evaluation_have_provenance_records(trained_config, dataset_csv):
    output_directory = trained_config["results"]
    text = (output_directory / "model/provenance.json").read_text()
    assert dataset_csv.parent.name + "/" not in text
    model, evaluation = (
        json.loads(text),
        json.loads((output_directory / "evaluation/provenance.json").read_text()),
    )
    assert model["inputs"]["splits"] == compute_file_hash(
        output_directory / "training/seed-0/splits.parquet"
    )
    assert model["files"].keys() == {"model.json", "weights.safetensors"}
    assert model["models"]["backbone"]["revision"] == evaluation["models"]["backbone"]["revision"]
    assert evaluation["settings"]["dataset"] == str(dataset_csv)
    evaluation_files = read_files(output_directory / "evaluation", "**/*.*")
    assert {*evaluation["files"], "provenance.json"} == set(map(str, evaluation_files))


def test_report_contains_evaluation(trained_config, tmp_path):
    run_snakemake(tmp_path, "--report", "report.html", **trained_config)
    report = (tmp_path / "report.html").read_text()
    names = {path.name for path in trained_config["results"].glob("evaluation/**/*.*")}
    assert all(name in report for name in names - {"provenance.json"})


def test_cluster_ablation_runs_only_changed_stages(trained_config, tmp_path):
    results = shutil.copytree(trained_config["results"], tmp_path / "out")
    config = {**trained_config, "results": results, "store": trained_config["results"] / "features"}
    (tmp_path / "runs.yaml").write_text("ablations: {step_0.5: {fusion_step: 0.5}}")
    flags = (*ShellScheduler(tmp_path / "scheduler").flags, "--configfile", "runs.yaml")
    job_counts = parse_job_counts(run_snakemake(tmp_path, "ablations", *flags, **config))
    expected_job_counts = {"search_fusion": 1, "predict_hierarchy": 1, "fuse_baselines": 1}
    assert job_counts == {
        **expected_job_counts,
        "score_run": 2,
        "compare_ablations": 1,
        "ablations": 1,
    }
    assert len(list(results.glob("training/seed-0/fusion.*.safetensors"))) == 1

    standalone_rows, rows = (
        read_csv(results / item / "methods.csv") for item in ("evaluation", "ablations")
    )
    assert [row["run"] for row in rows] == ["colours"] * len(standalone_rows) + ["step_0.5"] * len(
        standalone_rows
    )
    assert all(
        subset.items() <= row.items() for subset, row in zip(standalone_rows, rows, strict=False)
    )
    assert all(row["p_value"] for row in rows[len(standalone_rows) :])


def test_copied_model_labels_new_photos(trained_config, dataset_csv, tmp_path):
    shutil.copytree(trained_config["results"] / "model", tmp_path / "results/model")
    before = read_files(tmp_path, "results/model/*")
    output = run_snakemake(tmp_path, "--forceall", photos=dataset_csv.parent, model="results/model")
    assert "train" not in " ".join(parse_job_counts(output))
    assert read_files(tmp_path, "results/model/*") == before
    assert read_best_guesses(tmp_path / "results") == read_best_guesses(trained_config["results"])

    albums = label_photos(dataset_csv.parent, model=tmp_path / "results/model").albums.to_pydict()
    assert albums["best_guess"] == list(COLOURS) * 8

    card = tmp_path / "results/model/model.json"
    card.write_text(json.dumps({**json.loads(card.read_text()), "format": 3}))
    with pytest.raises(UserError, match=r"model\.json has format 3"):
        label_photos(dataset_csv.parent, model=card.parent)


def test_paper_preset_trains_model_from_photos(dataset_csv, tiny_model, tmp_path):
    save_places_checkpoint(tmp_path / "places.pth.tar", "resnet18")
    (tmp_path / "words.txt").write_text("2 2\nred 1 0\ngreen 0 1\n")
    config = {
        **QUICK,
        "dataset": dataset_csv,
        "preset": "paper",
        "methods": "[model]",
        "backbone": tiny_model,
        "image_feature": save_timm_model(tmp_path / "timm"),
        "scene_feature": "places.pth.tar",
        "label_vectors": "words.txt",
    }
    output = run_snakemake(tmp_path, succeeds=False, **config)
    assert "lack `blue`" in get_error_line(output)
    assert not (tmp_path / "results/features").exists()

    (tmp_path / "words.txt").write_text("3 2\nred 1 0\ngreen 0 1\nblue 1 1\n")
    assert (
        count_encoded_photos(run_snakemake(tmp_path, **config)) == 3 * 72
    )  # Once for each network.
    results = tmp_path / "results"
    assert "places.pth.tar" in (results / "evaluation/methods.md").read_text()
    assert json.loads((results / "model/model.json").read_text())["method"] == "H-AN"
    # The saved model reproduces the evaluated predictions.
    evaluated_probabilities = load_tree(results / "training/seed-0/predictions.safetensors")[
        "probabilities"
    ]
    confidence = [float(row["confidence"]) for row in read_csv(results / "albums.csv")]
    np.testing.assert_allclose(confidence, evaluated_probabilities.max(axis=1), atol=1e-3)
    albums = label_photos(
        dataset_csv.parent, model=results / "model", store=results / "features"
    ).albums
    assert albums["event"].to_pylist() == list(COLOURS) * 8


@pytest.mark.parametrize("first", ROUNDS)
def test_training_with_injected_faults_matches_clean_run(
    trained_config, dataset_csv, tmp_path, first
):
    config = {key: value for key, value in trained_config.items() if key != "results"}
    clean_files = read_files(trained_config["results"], *TRAINED, *EVALUATED)
    site = Site(tmp_path / "site", **config)
    site.fail_at_each(STAGES, first=first)
    damage_file(refined := site.results / "training/seed-0/refined.safetensors", "flipped")
    assert f"{refined} is damaged" in site.run_until_error("-R", "save_model")
    refined.unlink()
    site.run()
    assert read_files(site.results, *TRAINED, *EVALUATED) == clean_files
    assert site.list_partial_files() == []

    # A model passed as an input is never overwritten, even inside the results directory.
    model = site.read_files("model/model.json", "model/*.safetensors")
    inputs = {
        "dataset": "null",
        "photos": dataset_csv.parent / "a00",
        "model": site.results / "model",
    }
    for flag in ("--forceall", "--delete-all-output"):
        site.run(flag, **inputs)
        assert site.read_files("model/model.json", "model/*.safetensors") == model
