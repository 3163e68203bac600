"""The stage table's declarations, the fingerprints of code, and the serialised run context."""

import ast
import inspect
import json
import os
from dataclasses import replace

import pytest
from support import make_library

from albumevents.config import load_settings
from albumevents.pipeline import fingerprint, stages
from albumevents.pipeline.artifacts import CATALOG, Artifact, MemoryArtifacts
from albumevents.pipeline.context import parse_run_context, to_json
from albumevents.pipeline.fingerprint import digest_directory, digest_script, find_definitions
from albumevents.pipeline.planning import build_run_context
from albumevents.pipeline.runner import get_parameters, get_upstream_stages, run_stage
from albumevents.pipeline.stages import STAGES

STAGES_MODULE = ast.parse(inspect.getsource(stages))
# The research rules, or an incremental update, provide these.
EXTERNAL_ARTIFACTS = {"source", "model", "splits", "shards", "fitted_same_label"}


def list_nodes(stage):
    definitions = find_definitions(STAGES_MODULE, stage.function.__name__)
    return [node for definition in definitions for node in ast.walk(definition)]


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_stage_declares_every_setting_that_it_reads(stage):
    read_keys = {
        node.attr
        for node in list_nodes(stage)
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith("settings")
    }
    assert read_keys <= {*stage.setting_keys, *stage.runtime_keys}


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_stage_declares_every_artifact_that_it_uses(stage):
    names = (node.id for node in list_nodes(stage) if isinstance(node, ast.Name))
    values = (getattr(stages, name, None) for name in names)
    used_artifacts = {value.name for value in values if isinstance(value, Artifact)}
    assert used_artifacts <= {artifact.name for artifact in (*stage.inputs, *stage.outputs)}


def test_stages_are_in_execution_order():
    available = set(EXTERNAL_ARTIFACTS)
    for stage in STAGES.values():
        assert {artifact.name for artifact in stage.inputs} <= available, stage.name
        available |= {artifact.name for artifact in stage.outputs}


def test_upstream_stages_are_those_that_provide_the_inputs():
    assert get_upstream_stages("choose_newest") == ["scan_photos", "find_corrections"]
    assert get_upstream_stages("encode_prompts") == ["fetch_network"]


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"photos": "data", "limit": 2, "exclude": "b", "store": "store", "cues": "sift"},
        {"photos": os.fsdecode(b"caf\xe9"), "quick": True},
        {"dataset": "data", "ablations": {"short": {"epochs": 5, "events": "pec"}}},
        {"dataset": "flickr22", "flickr": {"users": ["x"], "max_days": {"wedding": 2}}},
    ],
    ids=["demo", "photos", "undecodable path", "ablations", "crawl"],
)
def test_context_survives_serialisation(tmp_path, monkeypatch, values):
    monkeypatch.chdir(tmp_path)
    for name in ("data", os.fsdecode(b"caf\xe9")):
        make_library(tmp_path / name, [f"{event}/{n}" for event in "ab" for n in range(3)], 1)
    context = build_run_context(load_settings(values))
    restored_context = parse_run_context(to_json(context))
    assert json.loads(to_json(restored_context)) == json.loads(to_json(context))
    assert vars(restored_context.settings) == vars(context.settings)
    assert (restored_context.root, restored_context.drives) == (context.root, context.drives)
    for stage in STAGES.values():
        assert get_parameters(stage, restored_context) == get_parameters(stage, context)


def test_scan_is_provisional_if_the_photos_changed_after_planning(tmp_path):
    photos = make_library(tmp_path / "photos")
    context = build_run_context(load_settings({"photos": photos, "results": tmp_path / "out"}))
    assert run_stage("scan_photos", replace(context, threads=2), artifacts := MemoryArtifacts())
    (photos / "one/0.jpg").unlink()
    assert not run_stage("scan_photos", context, artifacts)
    assert len(artifacts.get(CATALOG)) == 5


SCRIPT = '''
"""A script."""
LIMIT = 3
"""An attribute."""
def compute(value):
    """A function."""
    from albumevents.grouping import timeline
    return min(value, LIMIT), "# text"
'''


@pytest.mark.parametrize(
    ("old_source", "new_source", "is_same"),
    [
        ("A script", "The script", True),
        ('"""An attribute."""', "", True),
        ("A function.", "A function.\n\n    With details.\n    ", True),
        ("LIMIT = 3", "# A comment.\n\nLIMIT = (3)  # Another.", True),
        ("LIMIT = 3", "LIMIT = 4", False),
        ("# text", "# other text", False),
        ("import timeline", "import timeline, occasions", False),
    ],
)
def test_code_digest_ignores_only_comments_docstrings_and_layout(
    tmp_path, old_source, new_source, is_same
):
    (tmp_path / "old.py").write_text(SCRIPT)
    (tmp_path / "new.py").write_text(SCRIPT.replace(old_source, new_source))
    assert old_source in SCRIPT
    assert (digest_script(tmp_path / "old.py") == digest_script(tmp_path / "new.py")) == is_same


def test_definitions_of_a_function_exclude_the_rest_of_its_module():
    module = ast.parse("from a import b, c\nN = b\nM: int = 2\nK = 1\ndef f(): N, M\ndef g(): c, K")
    definitions = set(map(ast.unparse, find_definitions(module, "f")))
    assert definitions == {"def f():\n    (N, M)", "N = b", "M: int = 2", "from a import b"}


def test_directory_digest_follows_its_visible_files(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "PACKAGE", tmp_path.parent)
    (tmp_path / "a.js").write_text("one")
    before = digest_directory(tmp_path.name)
    (tmp_path / ".DS_Store").write_bytes(b"\xff")
    assert digest_directory(tmp_path.name) == before
    (tmp_path / "a.js").write_text("two")
    assert digest_directory(tmp_path.name) != before
