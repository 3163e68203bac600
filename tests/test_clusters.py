"""Cluster behaviour, tested with cluster-generic and a fake scheduler that runs a shell."""

import pytest
import yaml
from clusters import SLURM, ShellScheduler, start_workflow, wait_for
from fake_flickr import SECRET, FakeFlickrServer
from flickr_support import EVENTS
from support import ROOT, get_error_line, make_library, parse_job_counts, read_csv, run_snakemake
from synthetic_flickr import TOWN
from test_flickr_runs import format_flickr_settings

from albumevents.workflow.launch import adapt_arguments

pytestmark = pytest.mark.slow


@pytest.fixture
def scheduler(tmp_path):
    scheduler = ShellScheduler(tmp_path / "scheduler")
    yield scheduler
    (scheduler.directory / "hold").unlink(missing_ok=True)
    wait_for(scheduler.is_idle)


@pytest.fixture
def config(tmp_path, tiny_model):
    return {"photos": make_library(tmp_path / "photos").name, "backbone": tiny_model}


def test_job_error_on_a_node_is_reported_in_one_line(tmp_path, scheduler, config):
    env = {"CUDA_VISIBLE_DEVICES": ""}
    flags = ("features", *scheduler.flags, "--retries=0")
    output = run_snakemake(tmp_path, *flags, succeeds=False, env=env, device="cuda", **config)
    assert "no cuda device" in get_error_line(output)
    requested_gpus = {
        job["rule"]: job["resources"]["gpu"] for job in scheduler.list_submitted_jobs()
    }
    assert requested_gpus == {"scan_photos": 0, "extract_features": 1}


def test_profile_accepts_a_relative_path(tmp_path, scheduler, config):
    (tmp_path / "site").symlink_to(scheduler.flags[1])
    run_snakemake(tmp_path, "catalog", "--profile", "site", *scheduler.flags[2:], **config)
    assert (tmp_path / "results/catalog.parquet").exists()


def test_queued_job_uses_the_planned_settings(tmp_path, scheduler, config):
    settings, events = tmp_path / "settings.yaml", tmp_path / "events.yaml"
    settings.write_text("events: events.yaml")
    events.write_text("[picnic, regatta]")
    (scheduler.directory / "hold").touch()
    with start_workflow(tmp_path, *scheduler.flags, "--configfile", settings.name, **config) as run:
        wait_for(scheduler.read_scripts, run)
        settings.write_text("events: pec")
        events.write_text("[wedding, funeral]")
        (scheduler.directory / "hold").unlink()
        assert run.wait(900) == 0, (tmp_path / "output.txt").read_text()
    assert scheduler.list_job_names() == [
        "analyse",
        "encode_prompts",
        "extract_features",
        "prepare",
    ]
    predicted_events = {row["best_guess"] for row in read_csv(tmp_path / "results/albums.csv")}
    assert predicted_events & {"picnic", "regatta"} == predicted_events != set()


def test_job_output_written_after_run_is_killed_is_stale(tmp_path, scheduler, config):
    (scheduler.directory / "hold").touch()
    with start_workflow(tmp_path, "catalog", *scheduler.flags, exclude="one", **config) as run:
        wait_for(scheduler.read_scripts, run)
    run_snakemake(tmp_path, "catalog", **config)
    catalog = (tmp_path / "results/catalog.parquet").read_bytes()
    (scheduler.directory / "hold").unlink()
    wait_for(scheduler.is_idle)
    run_snakemake(tmp_path, "catalog", **config)
    assert (tmp_path / "results/catalog.parquet").read_bytes() == catalog


def test_downloads_and_the_flickr_key_stay_on_the_submitting_host(tmp_path, scheduler, tiny_model):
    (tmp_path / "events.yaml").write_text(yaml.safe_dump(list(EVENTS)))
    config = {"dataset": "flickr22", "events": "events.yaml", "backbone": tiny_model}
    with FakeFlickrServer(TOWN) as server:
        flags = ("curate", *scheduler.flags, "--verbose", "--skip-script-cleanup")
        output = run_snakemake(
            tmp_path, *flags, env=server.environment, flickr=format_flickr_settings(), **config
        )
    assert {"reach_flickr", "crawl_flickr", "fetch_network"} <= parse_job_counts(output).keys()
    assert scheduler.list_job_names() == ["encode_prompts", "flag_albums", "prepare"]
    output_contents = [
        output.encode(),
        *(p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()),
    ]
    assert len(list(scheduler.directory.glob("*.environment"))) == 3  # Read into `output_contents`.
    for secret in (SECRET, server.environment["FLICKR_API_KEY"]):
        assert not any(secret.encode() in item for item in output_contents)


def test_download_needs_no_compute_node(tmp_path, scheduler, config):
    output = run_snakemake(tmp_path, "download", *scheduler.flags, **config)
    assert parse_job_counts(output) == {"fetch_network": 1, "download": 1}
    assert not scheduler.read_scripts()


def test_local_run_ignores_resource_limits(tmp_path, config):
    run_snakemake(tmp_path, "features", "--resources", "mem_mb=100", "gpu=0", "runtime=1", **config)


def test_default_profile_overrides_no_key_of_a_site_profile(tmp_path, scheduler, config):
    def read_profile_keys(name):
        return set(yaml.safe_load((ROOT / "profiles" / name / "config.yaml").read_text()))

    assert not read_profile_keys("default") & (
        read_profile_keys("slurm") | read_profile_keys("cluster-generic")
    )
    run_snakemake(tmp_path, "features", *scheduler.flags, "--cores=37", **config)
    assert [job["threads"] for job in scheduler.list_submitted_jobs()] == [8, 8]
    # No rule or profile requests a GPU by default: the default partition may have none.
    assert [job["resources"]["gpu"] for job in scheduler.list_submitted_jobs()] == [0, 0]
    assert not {
        key
        for key in read_profile_keys("slurm") | read_profile_keys("default")
        if "resources" in key
    }


@pytest.mark.parametrize(
    ("changes", "groups"),
    [
        ({"quick": True}, 2),
        ({"limit": 1, "shards": 2, "cues": "sift"}, 2),
        ({"photo_labels": "labels.csv", "seeds": "svm"}, 2),
        ({"photos": "null", "dataset": "flickr22", "repeats": 2, "preset": "paper"}, 2),
        ({"photos": "null", "ablations": "{a: {preset: paper, events: pec}}"}, 2),
        ({"device": "cuda"}, 0),
    ],
)
def test_jobs_are_submitted_in_groups(tmp_path, config, changes, groups):
    (tmp_path / "labels.csv").write_text("path,photo_event\none/0.jpg,wedding\n")
    assert run_snakemake(tmp_path, "-n", *SLURM, **config | changes).count("Group job") == groups


def test_slurm_profile_dry_run_needs_no_slurm(tmp_path, config):
    assert (
        parse_job_counts(run_snakemake(tmp_path, "-n", *SLURM, shards=4, **config))[
            "extract_features"
        ]
        == 4
    )


def test_user_profile_takes_precedence_over_the_bundled_one(tmp_path, monkeypatch):
    def get_adapted_arguments(*arguments):
        return list(adapt_arguments(arguments))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    bundled_profile = ROOT / "profiles/slurm"
    assert get_adapted_arguments("slurm", "--profile", "slurm") == [
        "slurm",
        "--profile",
        str(bundled_profile),
    ]
    assert get_adapted_arguments("--profile=slurm", "--profile", "x") == [
        f"--profile={bundled_profile}",
        "--profile",
        "x",
    ]
    (tmp_path / "config/snakemake/slurm").mkdir(parents=True)
    (tmp_path / "config/snakemake/slurm/config.yaml").touch()
    assert get_adapted_arguments("--profile", "slurm") == ["--profile", "slurm"]
