import pytest
import yaml
from snakemake.cli import parse_config
from support import ROOT

from albumevents.config import Settings, load_settings
from albumevents.errors import UserError
from albumevents.pipeline.planning import resolve_networks
from albumevents.workflow.launch import adapt_arguments


def test_config_file_documents_every_setting_at_its_default():
    text = (ROOT / "config.yaml").read_text()
    values = yaml.safe_load(text)
    assert values.keys() == Settings.model_fields.keys()
    assert load_settings(values) == Settings()
    lines = text.splitlines()
    for key in values:
        (line_index,) = [n for n, line in enumerate(lines) if line.startswith(f"{key}:")]
        assert lines[line_index - 1].startswith("# ")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"fotos": "x"}, "Unknown setting `fotos`: did you mean `photos`"),
        ({"Events": "pec"}, "did you mean `events`"),
        ({"zzz": 1}, "config.yaml lists them all"),
        ({"photos": 202406}, "`photos` is 202406: must be text"),
        ({"photos": ""}, "must not be empty"),
        ({"device": "tpu"}, "'auto', 'cpu', 'cuda' or 'mps'"),
        ({"fusion_step": 0.3}, "must divide 1"),
        ({"photos": "a", "dataset": "b"}, "in a second run"),
        ({"photos": "a", "preset": "paper"}, "needs labels"),
        ({"model": "m"}, "needs `photos`"),
        ({"scene_feature": "places.pth.tar"}, "no such directory or file"),
        ({"shards": 0}, "`shards` is 0"),
        ({"backbone": "./nowhere"}, "no such directory"),
    ],
)
def test_invalid_setting_is_named_in_the_error(values, message):
    with pytest.raises(UserError, match=message):
        load_settings(values)


def test_paths_resolve_against_the_working_directory_or_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    settings = load_settings({"photos": "~/Pictures", "results": "a/../out", "events": "my.yaml"})
    assert settings.photos == tmp_path / "home/Pictures"
    assert settings.store_directory == tmp_path / "out/features"
    assert settings.events == str(tmp_path / "my.yaml")


def test_preset_fills_only_unset_keys():
    settings = load_settings({"preset": "paper", "label_vectors": "text", "method": None})
    assert (settings.label_vectors, settings.method) == ("text", "H-AN")
    assert resolve_networks(settings)["image"]["name"] == "timm/vgg16.tv_in1k"
    assert resolve_networks(Settings()).keys() == {"backbone"}


def test_demo_writes_to_its_own_subdirectory(tmp_path):
    assert load_settings({"results": tmp_path}).output_directory == tmp_path / "demo"


@pytest.mark.parametrize(
    ("photos", "values", "key"),
    [
        ("p", {"results": "p"}, "results"),
        ("p", {"results": "p/deep/out"}, "results"),
        ("p", {"results": "link/out"}, "results"),
        ("p", {"store": "p/store"}, "store"),
        ("work", {"results": "."}, "results"),
        ("features", {"results": "."}, "results"),
    ],
)
def test_outputs_inside_the_photo_directory_are_rejected(
    tmp_path, monkeypatch, photos, values, key
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / photos).mkdir()
    (tmp_path / "link").symlink_to(photos)
    with pytest.raises(UserError, match=f"inside the photo directory.*`{key}`"):
        load_settings({"photos": photos, **values})


@pytest.mark.parametrize("name", ["2024_06", "Rome #2", "{a}", "[2019] x", "a: b", "Bob's 'do'"])
def test_command_line_paths_are_not_parsed_as_yaml(name):
    adapted_arguments = adapt_arguments(
        [f"photos={name}", f'store="{name}"', "shards=2", "exclude=[a, b]"]
    )
    expected = {"photos": name, "store": name, "shards": 2, "exclude": ["a", "b"]}
    assert parse_config(list(adapted_arguments)) == expected


def test_results_that_would_replace_the_dataset_file_are_rejected(tmp_path):
    (tmp_path / "albums.csv").touch()
    with pytest.raises(UserError, match="could replace"):
        load_settings({"dataset": tmp_path / "albums.csv", "results": tmp_path})
