"""The jobs that each target plans, and the errors that planning reports."""

import pytest
from simulation import simulate_workflow
from support import get_error_line, make_library, parse_job_counts

pytestmark = pytest.mark.slow

FEATURES = {"scan_photos": 1, "fetch_network": 1, "extract_features": 1}
LABELLING = {
    **FEATURES,
    **dict.fromkeys(["find_corrections", "group_photos", "encode_prompts", "recognise_albums"], 1),
    **dict.fromkeys(["link_photos", "score_photos", "propagate_labels", "export_tables"], 1),
}
ONCE = ["read_labels", "read_training_labels", "embed_labels", "save_model", "write_evaluation"]
EACH_SEED = {
    **dict.fromkeys(["split_albums", "time_vectors", "train_coarse"], 1),
    **dict.fromkeys(["coarse_confusion", "cluster_events", "train_fine_time", "search_fusion"], 1),
    **dict.fromkeys(["predict_hierarchy", "train_svm_baselines", "fuse_baselines"], 1),
    **dict.fromkeys(["train_refined", "trace_learning_curve", "predict_zero_shot"], 1),
    **dict.fromkeys(["fit_view", "train_fine", "train_network_baselines"], 3),
}
TRAINING = {**LABELLING, **dict.fromkeys(ONCE, 1), **EACH_SEED, "encode_prompts": 2}


def list_files(directory):
    return {path for path in directory.rglob("*") if ".snakemake" not in path.parts}


@pytest.mark.parametrize(
    ("target", "config", "expected"),
    [
        ("all", {}, {**LABELLING, "build_gallery": 1}),
        (
            "annotate",
            {"shards": 3},
            {**LABELLING, "extract_features": 3, "gather_features": 1, "annotate": 1},
        ),
        ("all", {"limit": 1}, {**LABELLING, "choose_newest": 1, "build_gallery": 1}),
        ("features", {}, {**FEATURES, "features": 1}),
        ("catalog", {}, {"scan_photos": 1, "catalog": 1}),
    ],
)
def test_dry_run_lists_every_job_without_a_model(tmp_path, target, config, expected):
    make_library(tmp_path / "photos")
    assert (
        parse_job_counts(simulate_workflow(tmp_path, "-n", target, photos="photos", **config))
        == expected
    )


def test_dry_run_without_settings_plans_the_demo(tmp_path):
    assert parse_job_counts(simulate_workflow(tmp_path, "-n")) == {
        **TRAINING,
        "draw_demo": 1,
        "build_gallery": 1,
    }


def test_dry_run_plans_the_paper_preset_for_two_seeds(tmp_path):
    make_library(tmp_path / "data", [f"{event}/{n}" for event in "ab" for n in range(3)], photos=1)
    job_counts = parse_job_counts(
        simulate_workflow(tmp_path, "-n", dataset="data", preset="paper", repeats=2)
    )
    two_seed_counts = {rule: 2 * count for rule, count in EACH_SEED.items()}
    assert job_counts == {
        **TRAINING,
        **two_seed_counts,
        "fetch_network": 3,
        "extract_more_features": 3,
    }


@pytest.mark.parametrize(
    ("target", "last_rule", "next_rule"),
    [
        ("coarse", "train_coarse", "coarse_confusion"),
        ("clusters", "cluster_events", "train_fine"),
        ("fine", "train_fine_time", "search_fusion"),
        ("fusion", "predict_hierarchy", "write_evaluation"),
        ("evaluate", "write_evaluation", "export_tables"),
    ],
)
def test_training_target_ends_at_its_last_rule(tmp_path, target, last_rule, next_rule):
    job_counts = parse_job_counts(simulate_workflow(tmp_path, "-n", target))
    assert last_rule in job_counts
    assert next_rule not in job_counts


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"photos": "absent"}, "absent does not exist"),
        ({"photos": "empty"}, "No JPEG"),
        ({"dataset": "absent.csv"}, "does not exist"),
        ({"dataset": "photos"}, "`one/0.jpg` is not in a directory <event>/<album>/"),
        ({"photos": "photos", "model": "empty"}, "has no model.json"),
        ({"photo": "photos"}, "did you mean `photos`?"),
        ({"photos": "photos", "events": "cufd"}, "No events file"),
        ({"photos": "photos", "results": "photos/out"}, "inside the photo directory"),
    ],
)
def test_invalid_config_is_a_one_line_error_and_writes_nothing(tmp_path, config, message):
    make_library(tmp_path / "photos")
    (tmp_path / "empty").mkdir()
    before = list_files(tmp_path)
    assert message in get_error_line(simulate_workflow(tmp_path, succeeds=False, **config))
    assert list_files(tmp_path) == before


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"photos": "data", "limit": 1, "event_examples": "data"},
        {"photos": "data", "quick": True},
        {"photos": "data", "photo_labels": "labels.csv"},
        {"dataset": "data", "ablations": {"short": {"epochs": 5}}},
        {"dataset": "flickr22", "flickr": "{users: [x]}"},
    ],
    ids=["demo", "photos", "quick", "photo labels", "dataset", "crawl"],
)
def test_snakemake_lint_passes_and_writes_nothing(tmp_path, config):
    make_library(tmp_path / "data", [f"{event}/{n}" for event in "ab" for n in range(3)], photos=1)
    (tmp_path / "labels.csv").write_text("path,photo_event\na/0/0.jpg,wedding")
    before = list_files(tmp_path)
    assert "good condition" in simulate_workflow(tmp_path, "--lint", **config)
    assert list_files(tmp_path) == before
