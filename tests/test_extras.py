"""The plain install: what runs without the extras, and the error for what does not."""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from types import SimpleNamespace

import pytest
from faults import prepend_python_path
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT, make_library, read_csv

from albumevents import requirements
from albumevents.config import load_settings
from albumevents.errors import UserError
from albumevents.extras import EXTRA_MODULES
from albumevents.features import device
from albumevents.requirements import validate_extras

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OPTIONAL_MODULES = set(EXTRA_MODULES["research"])
# Modules in these packages may import an extra, provided that no other module imports them on load.
MIXED_PACKAGES = ("albumevents.research.", "albumevents.features.")
BLOCK_OPTIONAL_MODULES = f"""
import sys
from importlib.machinery import PathFinder
blocked, find_spec = {sorted(OPTIONAL_MODULES)}, PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in blocked else find_spec(name, *rest)
if "annotate" in sys.orig_argv or "run" in sys.orig_argv:
    blocked.remove("pandas")  # Snakemake's main process loads the Slurm plugin, which imports it.
"""
HAN_MODULES = {f"albumevents.recognition.models.{name}" for name in ("attention", "hierarchy")}


@pytest.fixture
def plain_install(monkeypatch):
    """Simulate an installation without extras on a machine without a GPU."""
    for module in OPTIONAL_MODULES:
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(device, "_list_gpu_kinds", list)


def validate_network_extras(directory, network_name="google/siglip2-base-patch16-224", **values):
    (directory / "photos").mkdir(exist_ok=True)
    settings = load_settings(
        {"photos": directory / "photos", "results": directory / "out"} | values
    )
    network = {"name": str(network_name), "revision": None, "setting": "backbone"}
    validate_extras(settings, {"backbone": network})


def write_model_config(directory, model_type):
    (directory / "config.json").write_text(json.dumps({"model_type": model_type}))
    return directory


@pytest.mark.parametrize(
    ("values", "purpose", "extra"),
    [
        ({"photos": None}, "The demo", "research"),
        ({"photos": None, "dataset": "sheet.csv"}, "Training", "research"),
        ({"photos": None, "dataset": "flickr22"}, "The Flickr crawl", "research"),
        ({"photo_labels": "sheet.csv"}, "Evaluation", "research"),
        ({"cues": "sift time"}, "The cue `sift`", "research"),
        ({"cues": "colour", "device": "cuda"}, "The cue `colour`", "research"),
        ({"device": "cuda"}, "`device=cuda`", "gpu"),
        ({"device": "mps"}, "`device=mps`", "gpu"),
        ({"network_name": "http://localhost/alexnet.pth.tar"}, "`backbone=http", "gpu"),
    ],
)
def test_validate_extras_names_the_missing_extra(tmp_path, monkeypatch, values, purpose, extra):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sheet.csv").touch()
    validate_network_extras(tmp_path, **values)
    for module in OPTIONAL_MODULES:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError) as error_info:
        validate_network_extras(tmp_path, **values)
    assert re.fullmatch(rf'{purpose}.*`pip install "\.\[{extra}\]"`\.', str(error_info.value))


def test_validate_extras_accepts_siglip_and_precomputed_features(tmp_path, plain_install, capsys):
    (tmp_path / "features.parquet").touch()
    validate_network_extras(tmp_path, quick=True)
    validate_network_extras(tmp_path, tmp_path / "features.parquet")
    validate_network_extras(tmp_path, write_model_config(tmp_path, "siglip"))
    assert capsys.readouterr().err == ""
    with pytest.raises(UserError, match=r"albumevents\[gpu\]"):
        validate_network_extras(tmp_path, write_model_config(tmp_path, "clip"))


def test_validate_extras_reads_the_type_of_a_hub_model(tmp_path, plain_install, monkeypatch):
    config_path = tmp_path / "config.json"
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: config_path)
    write_model_config(tmp_path, "siglip")
    validate_network_extras(tmp_path, "someone/fine-tuned")
    write_model_config(tmp_path, "clip")
    with pytest.raises(UserError, match=r"someone/fine-tuned.*albumevents\[gpu\]"):
        validate_network_extras(tmp_path, "someone/fine-tuned")


def test_validate_extras_requires_torch_for_han_models_only(tmp_path, plain_install, monkeypatch):
    (tmp_path / "model").mkdir()
    card = SimpleNamespace(method="refined")
    monkeypatch.setattr(requirements.ModelCard, "load", lambda _: card)
    validate_network_extras(tmp_path, model=tmp_path / "model")
    card.method = "H-AN"
    with pytest.raises(UserError, match=r"H-AN.*albumevents\[research\]"):
        validate_network_extras(tmp_path, model=tmp_path / "model")


@pytest.mark.parametrize(
    ("requested_device", "cuda_status", "expected_line_count"),
    [("auto", 0, 1), ("auto", 100, 0), ("cpu", 0, 0)],
)
def test_gpu_without_torch_selects_cpu_with_one_note(
    tmp_path, plain_install, monkeypatch, capsys, requested_device, cuda_status, expected_line_count
):
    driver = SimpleNamespace(cuInit=lambda _: cuda_status)
    monkeypatch.setattr(device, "_list_gpu_kinds", lambda: ["cuda"])
    monkeypatch.setattr(device.ctypes, "CDLL", lambda _: driver)
    validate_network_extras(tmp_path, device=requested_device)
    lines = capsys.readouterr().err.splitlines()
    assert ["albumevents[gpu]" in line for line in lines] == [True] * expected_line_count
    assert device.choose_device(requested_device, threads=1).kind == "cpu"


@pytest.mark.parametrize("extra", EXTRA_MODULES)
def test_extra_modules_match_pyproject(extra):
    def get_distributions(requirement_lines):
        for requirement in map(Requirement, requirement_lines):
            if requirement.name != "albumevents":
                yield canonicalize_name(requirement.name)
            for included_extra in requirement.extras:
                yield from get_distributions(PROJECT["optional-dependencies"][included_extra])

    distributions_by_module = packages_distributions()
    expected = {canonicalize_name(distributions_by_module[m][0]) for m in EXTRA_MODULES[extra]}
    assert set(get_distributions(PROJECT["optional-dependencies"][extra])) == expected
    assert expected.isdisjoint(get_distributions(PROJECT["dependencies"]))


def list_top_level_imports(path):
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_plain_install_modules_import_no_extra_on_load():
    imports_by_module = {
        ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__"): {
            name if name.startswith("albumevents") else name.partition(".")[0]
            for name in list_top_level_imports(path)
        }
        for path in (ROOT / "src/albumevents").rglob("*.py")
    }
    dependents = set(OPTIONAL_MODULES)
    while (
        added_modules := {m for m, names in imports_by_module.items() if names & dependents}
        - dependents
    ):
        dependents |= added_modules
    unexpected_modules = {module for module in dependents if not module.startswith(MIXED_PACKAGES)}
    assert unexpected_modules - OPTIONAL_MODULES == {*HAN_MODULES, "albumevents.loaders"}


@pytest.mark.slow
def test_plain_install_labels_searches_and_exports(tmp_path, tiny_model):
    make_library(tmp_path / "photos")
    make_library(tmp_path / "examples", ["party", "walk"])
    (tmp_path / "events.yaml").write_text("party: balloons\nwalk: a path")
    (tmp_path / "sitecustomize.py").write_text(BLOCK_OPTIONAL_MODULES)
    environment = (
        os.environ | prepend_python_path(tmp_path) | {"ALBUMEVENTS_CACHE": str(tmp_path / "cache")}
    )

    def run_command(*arguments, expected_code=0):
        command = [sys.executable, "-m", "albumevents.cli", *arguments]
        process = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert process.returncode == expected_code, process.stderr
        return process.stdout + process.stderr

    settings = [f"--set=backbone={tiny_model}", "--set=event_examples=examples"]
    assert "nanobind" not in run_command("annotate", "photos", "--events=events.yaml", *settings)
    assert len(read_csv(tmp_path / "results/photos.csv")) == 6
    assert len(json.loads(run_command("search", "a cake", "--top=2", "--json"))) == 2
    run_command("export", "folders", "exported")
    assert len(list((tmp_path / "exported").rglob("*.jpg"))) == 6
    demo_arguments = ["run", "--dry-run", "--brief", "--config", "results=demo"]
    (format_error,) = run_command(*demo_arguments, expected_code=1).splitlines()
    assert format_error.startswith("Error: The demo")
    assert "albumevents[research]" in format_error
