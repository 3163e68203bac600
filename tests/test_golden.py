"""The result tables equal tests/golden/, starting from the files that release 0.4.0 stored."""

import pytest
from released_fixture import (
    assert_matches_golden,
    extract_release,
    label_without_encoding,
    read_expected,
    to_rows,
)
from support import read_csv, run_snakemake

pytestmark = pytest.mark.slow


@pytest.fixture
def release(tmp_path, monkeypatch):
    # With the archived prompt vectors, no network has to run.
    monkeypatch.setenv("ALBUMEVENTS_CACHE", str(tmp_path / "cache"))
    return extract_release("0.4.0", tmp_path)


def assert_labels_match_golden(name, release, **settings):
    labels = label_without_encoding(release, events=release / "events.yaml", **settings)
    assert_matches_golden(f"{name}.albums", to_rows(labels.albums))
    assert_matches_golden(f"{name}.photos", to_rows(labels.photos))
    assert len(labels.skipped) == 0


def test_library_without_corrections_matches_golden(release):
    assert_labels_match_golden("uncorrected", release, results=release / "new")


def test_corrections_with_released_state_match_golden_on_every_run(release):
    corrections = (release / "results/corrections.csv").read_bytes()
    for _ in range(2):
        assert_labels_match_golden("corrected", release, results=release / "results")
    assert (release / "results/corrections.csv").read_bytes() == corrections


def test_corrections_without_state_match_golden(release):
    (release / "results/corrections.found.json").unlink()
    assert_labels_match_golden("corrected", release, results=release / "results")


def test_released_state_follows_renamed_directories(release):
    for old_name, new_name in read_expected(release)["renamed_directories"].items():
        (release / "photos" / old_name).rename(release / "photos" / new_name)
    for _ in range(2):
        assert_labels_match_golden("renamed", release, results=release / "results")


@pytest.mark.parametrize("method", ["refined", "H-AN"])
def test_released_model_matches_golden(release, method):
    model = release / "models" / method
    labels = label_without_encoding(release, model=model, results=release / "new")
    assert_matches_golden(f"{method}.albums", to_rows(labels.albums))


def test_training_on_released_embeddings_matches_golden(release):
    config = {"dataset": "embeddings", "backbone": release / "backbone", "results": "evaluated"}
    run_snakemake(release, "--cores", "1", **config, **read_expected(release)["training"])
    assert_matches_golden("training.albums", read_csv(release / "evaluated/albums.csv"))
    methods = read_csv(release / "evaluated/evaluation/methods.csv")
    assert_matches_golden("training.methods", methods, ignored_columns=("data", "features"))
