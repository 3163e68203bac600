"""The shipped profiles on a real Slurm of one node."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from clusters import (
    GENERIC,
    SLURM,
    get_slurm_environment,
    list_slurm_jobs,
    read_tables,
    run_slurm_command,
    start_workflow,
    wait_for,
)
from support import count_encoded_photos, make_library, read_csv, run_snakemake
from test_training_runs import QUICK

pytestmark = pytest.mark.slow

NOTHING_TO_DO = "Nothing to be done"


@pytest.fixture
def env():
    return get_slurm_environment()


def test_slurm_daemons_listen_on_loopback_only(env):
    for daemon, expected in {"slurmctld": 1, "slurmd": 1, "munged": 0}.items():
        pid = int(Path(env["SLURM_CONF"]).with_name(f"{daemon}.pid").read_text())
        sockets = psutil.Process(pid).net_connections()
        listening = [item.laddr.ip for item in sockets if item.status == psutil.CONN_LISTEN]
        assert listening == ["127.0.0.1"] * expected


def test_sharded_run_matches_a_local_run_after_a_cancelled_job(tmp_path, tiny_model, env):
    working_directory = tmp_path / "my (projects) & more"
    photos = """Rome #2 "it's" $(echo) \\ é"""
    make_library(working_directory / photos, ["one", "two/inner", "three", "left out"], photos=6)
    (working_directory / "my events.yaml").write_text(json.dumps(["picnic", "regatta"]))
    (working_directory / "run #1.yaml").write_text(
        json.dumps({"photos": photos, "events": "my events.yaml", "exclude": ["left out"]})
    )
    flags = ("--configfile", "run #1.yaml")
    config = {"backbone": tiny_model, "shards": 3, "min_evidence": 0}
    # One shard then converts the model while the others wait, which leaves time to cancel it.
    env["ALBUMEVENTS_CACHE"] = str(tmp_path / "cache")
    results = working_directory / "my results"

    def list_converting_shards():
        logs = results.glob("logs/extract_features.*.log")
        return [
            log.name.split(".")[1].partition("-")[0]
            for log in logs
            if "Converting" in log.read_text()
        ]

    def list_attempts(shard):
        return [
            job
            for job in list_slurm_jobs(working_directory)
            if job["rule"].endswith(f"wildcards_{shard}_3")
        ]

    with start_workflow(
        working_directory, *SLURM, "-c2", *flags, env=env, results=results.name, **config
    ) as run:
        (shard,) = wait_for(list_converting_shards, run)
        run_slurm_command("scancel", list_attempts(shard)[0]["id"])
        assert run.wait(900) == 0, (working_directory / "output.txt").read_text()

    assert len(list_converting_shards()) == 1
    first, second = list_attempts(shard)
    assert (first["state"], second["state"]) == ("CANCELLED", "COMPLETED")
    assert (first["memory"], second["memory"]) == ("3801M", "7602M")
    assert (first["time"], second["time"]) == ("31:00", "1:02:00")
    assert (
        len(list_slurm_jobs(working_directory)) == 7
    )  # Scan, prompts, three shards, the retry, and all the rest.

    assert (
        count_encoded_photos(
            run_snakemake(working_directory, *flags, env=env, results="local", **config)
        )
        == 18
    )
    assert read_tables(results) == read_tables(working_directory / "local")
    assert "picnic" in (results / "albums.csv").read_text()
    assert (results / "gallery/index.html").exists()
    assert NOTHING_TO_DO in run_snakemake(
        working_directory, *SLURM, *flags, env=env, results=results.name, **config
    )
    assert NOTHING_TO_DO in run_snakemake(
        working_directory, *flags, env=env, results=results.name, **config
    )
    assert NOTHING_TO_DO in run_snakemake(
        working_directory, *SLURM, *flags, env=env, results="local", **config
    )


def test_demo_trains_on_slurm_without_storing_the_flickr_key(tmp_path, tiny_model, env):
    env |= {"FLICKR_API_KEY": "stand-in-1-key", "FLICKR_API_SECRET": "stand-in-secret"}
    config = {"backbone": tiny_model, "shards": 2, "methods": "[model, LF-AvS]", **QUICK}
    command = [sys.executable, "-m", "albumevents.cli", "run", "--profile", "slurm", SLURM[-1]]
    command += ["--config", *(f"{key}={value}" for key, value in config.items())]
    process = subprocess.run(
        command, cwd=tmp_path, env={**os.environ, **env}, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert (
        len(list_slurm_jobs(tmp_path)) == 6
    )  # The labelling jobs, with two shards and two prompt jobs.
    for job in list_slurm_jobs(tmp_path):
        (environment_path,) = Path(env["SLURM_CONF"]).parent.glob(
            f"state/*/job.{job['id']}/environment"
        )
        assert b"ALBUMEVENTS_MAIN_PID=" in environment_path.read_bytes()
        assert b"stand-in-" not in environment_path.read_bytes()
    assert len(read_csv(tmp_path / "results/demo/albums.csv")) == 24
    assert "LF-AvS" in {
        row["method"] for row in read_csv(tmp_path / "results/demo/evaluation/methods.csv")
    }
    assert NOTHING_TO_DO in run_snakemake(tmp_path, "-n", **config)


def test_cluster_generic_resubmits_a_cancelled_job(tmp_path, tiny_model, env):
    make_library(tmp_path / "photos")
    env["ALBUMEVENTS_CACHE"] = str(tmp_path / "cache")
    log = tmp_path / "results/logs/extract_features.log"
    config = {"photos": "photos", "backbone": tiny_model}
    with start_workflow(tmp_path, "features", *GENERIC, env=env, **config) as run:
        wait_for(lambda: log.exists() and "Converting" in log.read_text(), run)
        run_slurm_command("scancel", list_slurm_jobs(tmp_path)[-1]["id"])
        assert run.wait(900) == 0, (tmp_path / "output.txt").read_text()
    assert [job["memory"] for job in list_slurm_jobs(tmp_path)] == ["1001M", "3801M", "7602M"]
    assert count_encoded_photos(log.read_text()) == 6
