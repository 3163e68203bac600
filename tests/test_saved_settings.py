"""A results directory saves its library's settings, and every interface inherits them."""

import json
import shutil
import subprocess
import sys

import pytest
from export_support import create_results
from released_fixture import extract_release
from simulation import simulate_workflow
from support import get_error_line, make_library, parse_job_counts, read_csv, run_snakemake

from albumevents.api import label_photos
from albumevents.config import Settings, load_settings
from albumevents.errors import UserError
from albumevents.exports.results import Results
from albumevents.pipeline.saved_settings import (
    read_saved_settings,
    resolve_settings,
    save_settings,
)


@pytest.fixture
def library(tmp_path, monkeypatch):
    """The settings of a library with a private album, relative to the working directory."""
    monkeypatch.chdir(tmp_path)
    make_library(tmp_path / "lib", ["Trip", "Private"])
    (tmp_path / "mine.yaml").write_text("party: balloons\nwalk: a path")
    return {"photos": "lib", "results": "res", "exclude": "Private", "events": "mine.yaml"}


def resolve_and_save(**explicit_settings):
    return save_settings(resolve_settings(explicit_settings))


def run_command(*arguments, exit_code=0):
    command = [sys.executable, "-m", "albumevents.cli", *map(str, arguments)]
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert process.returncode == exit_code, process.stdout
    return process.stdout


def test_settings_that_are_not_given_are_inherited_from_any_directory(
    library, tmp_path, monkeypatch
):
    expected = load_settings(library | {"min_evidence": 0.5})
    assert resolve_and_save(**library) == ""
    monkeypatch.chdir(tmp_path / "lib")
    assert resolve_settings({"results": "../res", "min_evidence": 0.5}) == expected


def test_only_changed_library_settings_are_saved(library, tmp_path):
    per_run_settings = {"limit": 1, "quick": True, "sidecar_action": "remove", "device": "cpu"}
    resolve_and_save(**library, **per_run_settings, batch_size=2, group_by="auto")
    assert read_saved_settings(tmp_path / "res") == {
        "photos": str(tmp_path / "lib"),
        "events": str(tmp_path / "mine.yaml"),
        "exclude": ["Private"],
    }


def test_changed_settings_are_reported_and_none_restores_the_default(library):
    resolve_and_save(**library)
    assert resolve_and_save(results="res") == ""
    assert resolve_and_save(results="res", exclude=None, neighbours=3) == (
        'Changed the saved settings: exclude from ["Private"] to the default; '
        "neighbours from the default to 3."
    )
    assert resolve_settings({"results": "res"}).exclude == []


@pytest.mark.parametrize("key", sorted(Settings.model_fields.keys() - {"photos", "results"}))
def test_none_selects_the_default_of_every_setting(library, key):
    explicit_settings = {"photos": "lib", "results": "res"}
    assert resolve_settings(explicit_settings | {key: None}) == load_settings(explicit_settings)


def test_resetting_the_preset_resets_the_values_that_it_filled_in(library):
    resolve_and_save(**library, preset="paper", event_examples="lib", neighbours=4)
    settings = resolve_settings({"results": "res", "preset": None})
    assert (settings.propagation, settings.seeds, settings.neighbours) == ("anchored", "text", 4)


def test_another_backbone_does_not_inherit_the_revision(library):
    resolve_and_save(**library, backbone="a/one", backbone_revision="v1")
    assert resolve_settings({"results": "res", "backbone": "a/one"}).backbone_revision == "v1"
    assert resolve_settings({"results": "res", "backbone": "a/two"}).backbone_revision is None


@pytest.mark.parametrize(
    "explicit_settings", [{"dataset": "lib"}, {"dataset": "flickr22"}, {"photos": None}]
)
def test_data_set_and_demo_neither_inherit_nor_save(library, tmp_path, explicit_settings):
    resolve_and_save(**library)
    saved_bytes = (tmp_path / "res/saved_settings.json").read_bytes()
    explicit_settings = explicit_settings | {"results": "res", "seed": 3}
    assert resolve_settings(explicit_settings) == load_settings(explicit_settings)
    resolve_and_save(**explicit_settings)
    assert (tmp_path / "res/saved_settings.json").read_bytes() == saved_bytes


def test_saved_paths_inside_results_directory_resolve_after_move(library, tmp_path):
    resolve_and_save(**library, store="res/own store")
    shutil.move("res", "moved")
    assert resolve_settings({"results": "moved"}).store == tmp_path / "moved/own store"


def test_invalid_saved_setting_is_named_with_its_reset(library, tmp_path):
    resolve_and_save(**library, scenes="mine.yaml")
    (tmp_path / "mine.yaml").unlink()
    with pytest.raises(UserError, match="`scenes=null` resets it"):
        resolve_settings({"results": "res"})
    assert resolve_settings({"results": "res", "scenes": None}).scenes is None


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1}', '{"format": 1, "settings": 3}'])
def test_damaged_settings_file_is_rejected_without_using_defaults(library, tmp_path, content):
    resolve_and_save(**library)
    (tmp_path / "res/saved_settings.json").write_text(content)
    with pytest.raises(UserError, match=r"saved_settings\.json is damaged"):
        resolve_settings({"results": "res", "photos": "lib"})


def test_released_results_inherit_the_settings_in_their_record(tmp_path):
    results = extract_release("0.4.0", tmp_path) / "results"
    recorded_settings = json.loads((results / "provenance.json").read_bytes())["settings"]
    assert recorded_settings["backbone"] == str(tmp_path / "backbone")
    expected = load_settings(recorded_settings | {"results": results, "device": "auto"})
    assert resolve_settings({"results": results}) == expected


def test_export_refuses_tables_that_predate_a_saved_exclude(library, tmp_path):
    results = create_results(tmp_path / "lib", tmp_path / "res")
    resolve_and_save(photos="lib", results="res")
    assert len(Results.load(results).albums) == 2
    resolve_and_save(**library)
    with pytest.raises(UserError, match="`Private` was added to `exclude`"):
        Results.load(results)


@pytest.mark.slow
def test_python_api_saves_and_inherits_settings(library, tmp_path, tiny_model, caplog):
    first = label_photos(**library, backbone=tiny_model)
    assert first.albums["album"].to_pylist() == ["Trip"]
    with pytest.raises(UserError, match="no model"):
        label_photos(results="res", backbone=make_library(tmp_path / "no model"))
    assert label_photos(results="res").photos == first.photos
    assert len(label_photos(results="res", exclude=None).albums) == 2
    assert 'exclude from ["Private"] to the default' in caplog.text


@pytest.mark.slow
def test_dry_and_rejected_runs_save_no_settings(library, tmp_path):
    simulate_workflow(tmp_path, "-n", **library)
    assert not (tmp_path / "res/saved_settings.json").exists()
    simulate_workflow(tmp_path, **library)
    saved_bytes = read_saved_settings(tmp_path / "res")
    assert "scan_photos" in parse_job_counts(
        simulate_workflow(tmp_path, "-n", results="res", exclude="null")
    )
    simulate_workflow(tmp_path, results="res", exclude="null", events="absent", succeeds=False)
    simulate_workflow(tmp_path, "no_target", results="res", exclude="null", succeeds=False)
    simulate_workflow(
        tmp_path, results="res", backbone="a/typo", fails_at="fetch_network", succeeds=False
    )
    assert read_saved_settings(tmp_path / "res") == saved_bytes
    assert "Nothing to be done" in simulate_workflow(tmp_path, results="res")


@pytest.mark.slow
def test_sidecars_command_inherits_settings_of_annotate(library, tmp_path, tiny_model):
    assert "pass PHOTOS" in get_error_line(run_command("annotate", "--out", "res", exit_code=1))
    options = ["--set", "exclude=Private", "--events", "mine.yaml", "--set", "min_evidence=0"]
    options += ["--set", f"backbone={tiny_model}", "--set", "sidecar_min_confidence=0"]
    run_command("annotate", "lib", "--out", "res", *options)
    output = run_snakemake(tmp_path, "sidecars", photos="lib", results="res")
    assert parse_job_counts(output) == {"sidecars": 1}
    assert 'exclude=["Private"]' in output
    assert {path.parent.name for path in tmp_path.glob("lib/*/*.xmp")} == {"Trip"}
    output = run_command("annotate", "--out", "res", "--set", "sidecar_min_confidence=null")
    assert "sidecar_min_confidence from 0.0 to the default" in output
    assert "Nothing to be done" in output
    (album,) = read_csv(tmp_path / "res/albums.csv")
    assert album["event"] in ("party", "walk")
