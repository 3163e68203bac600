"""The start-up cost of a run, and the thread limits of a job."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, make_library, run_snakemake

from albumevents.features.fetch import fetch_backbone


@pytest.mark.slow
def test_planning_imports_no_large_library(tmp_path, monkeypatch):
    make_library(tmp_path / "photos")
    (tmp_path / "pandas.py").touch()  # Snakemake's Slurm plugin imports it, and so Arrow.
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    output = run_snakemake(tmp_path, "-n", env={"PYTHONPROFILEIMPORTTIME": "1"}, photos="photos")
    loaded_modules = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "albumevents.config" in loaded_modules
    assert not loaded_modules & {"pyarrow", "chardet", "scipy", "torch", "huggingface_hub"}


@pytest.mark.parametrize("by_commit", [False, True])
def test_cached_model_is_found_without_a_connection(real_backbone, monkeypatch, by_commit):
    import huggingface_hub

    name = real_backbone.name
    config = huggingface_hub.hf_hub_download(name, "config.json", local_files_only=True)
    monkeypatch.setattr(socket.socket, "connect", None)
    backbone = fetch_backbone(name, real_backbone.revision if by_commit else None)
    assert (backbone.directory / "config.json").samefile(config)
    assert backbone.revision == Path(config).parent.name


@pytest.mark.slow
def test_every_library_respects_the_job_thread_limit(tmp_path):
    code = """
import os
from albumevents.workflow.job import set_up_process
set_up_process("log")
import albumevents.library.formats.images
import cv2, PIL, pyarrow, scipy.linalg, threadpoolctl, tokenizers, torch
print(*(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
print(cv2.getNumThreads(), pyarrow.cpu_count(), torch.get_num_threads())
print(PIL.AvifImagePlugin.DEFAULT_MAX_THREADS, os.environ["RAYON_NUM_THREADS"])
"""
    # What Snakemake sets for a job of one thread.
    env = os.environ | {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
    counts = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env, text=True)
    assert set(counts.split()) == {"1"}


def test_rules_use_only_documented_workflow_attributes():
    rules = [ROOT / "Snakefile", *ROOT.glob("workflow/rules/*.smk")]
    used_attributes = {
        name
        for path in rules
        for name in re.findall(r"(?<![\w./])workflow\.(\w+)", path.read_text())
    }
    assert used_attributes == {"cores", "source_path"}
