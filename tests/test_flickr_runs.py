"""The workflow against the fake Flickr server."""

import json
import os
import signal
import subprocess
import time
from collections import Counter
from random import Random

import pytest
from fake_flickr import SECRET, FakeFlickrServer
from flickr_support import EVENTS, SMALL
from support import (
    build_snakemake_command,
    count_encoded_photos,
    get_error_line,
    parse_job_counts,
    read_csv,
    run_snakemake,
)
from synthetic_flickr import TOWN
from test_dry_runs import TRAINING
from test_training_runs import QUICK

from albumevents.storage.tables import read_table

pytestmark = pytest.mark.slow

CURATING = {"reach_flickr": 1, "crawl_flickr": 1, "balance_albums": 1, "flag_albums": 1}
# No title matches the first event, so the class index of every later event shifts.
CUSTOM_EVENTS = ["abseiling", *EVENTS]


def format_flickr_settings(**changes):
    return json.dumps({**SMALL, "max_users": 60, **changes})


@pytest.fixture(scope="module")
def server():
    with FakeFlickrServer(TOWN) as fake_server:
        yield fake_server


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory, server, tiny_model):
    """Run from crawl to tables with faults, and return the directory, settings and output."""
    directory = tmp_path_factory.mktemp("flickr")
    (directory / "events.yaml").write_text(json.dumps(CUSTOM_EVENTS))
    config = {"dataset": "flickr22", "events": directory / "events.yaml", "backbone": tiny_model}
    # No album reaches this threshold, so all are flagged.
    config |= {
        "flickr": format_flickr_settings(timeout=0.5),
        "min_evidence": 1,
        "methods": "[model]",
        **QUICK,
    }
    server.enable_faults(rate=0.1)
    flags = ("--verbose", "--skip-script-cleanup")
    output = run_snakemake(directory, *flags, env=server.environment, **config)
    server.fault = lambda *_: None
    return directory / "results", config, output


def test_dry_run_lists_every_stage_without_key(tmp_path):
    assert parse_job_counts(run_snakemake(tmp_path, "-n", dataset="flickr22")) == {
        **TRAINING,
        **CURATING,
    }
    crawl = parse_job_counts(run_snakemake(tmp_path, "-n", "crawl", dataset="flickr22"))
    assert crawl.keys() == {"reach_flickr", "crawl_flickr", "crawl"}
    assert not (tmp_path / "results/flickr").exists()
    assert "dataset=flickr22" in get_error_line(run_snakemake(tmp_path, "crawl", succeeds=False))


def test_missing_or_invalid_key_stops_run_before_crawl(tmp_path, server, tiny_model):
    def get_error(**env):
        config = {"dataset": "flickr22", "backbone": tiny_model}
        output = run_snakemake(tmp_path, "crawl", succeeds=False, env=env, **config)
        assert not (tmp_path / "results/logs/crawl_flickr.log").exists()
        return get_error_line(output)

    assert "https://www.flickr.com/services/apps/create/" in get_error()
    before = len(server.requests)
    assert "rejected the API key" in get_error(
        FLICKR_API_KEY=f"{server.key}0", FLICKR_API_SECRET=SECRET
    )
    assert len(server.requests) == before + 1
    assert "starts from users" in get_error(**server.environment)


def test_one_command_crawls_curates_trains_and_evaluates(finished_run):
    results, _, output = finished_run
    rows = read_csv(results / "curation/albums.csv")
    albums = {row["album"]: row for row in rows}.values()
    splits = Counter((row["event"], row["split"]) for row in albums)
    assert splits == {(e, split): n for e in EVENTS for split, n in (("train", 4), ("test", 2))}
    assert "left out, for want of two training albums and a test album" in output
    assert "abseiling 0, birthday 7, skiing 7, wedding 7" in output
    assert [row["short_by"] for row in read_csv(results / "curation/events.csv")] == list("6000")

    assert json.loads((results / "model/model.json").read_text())["events"] == EVENTS
    methods = {row["method"]: row for row in read_csv(results / "evaluation/methods.csv")}
    assert float(methods["model"]["recall"]) == 1
    assert "not the paper's photos" in methods["model"]["data"]
    overlap = read_csv(results / "evaluation/overlap.csv")
    assert [r["albums_related_to_training"] for r in overlap if r["split"] == "test"] == ["0"]
    catalog = read_table(results / "catalog.parquet").to_pydict()
    assert set(catalog["latitude"]) == {None, -33.856784}
    assert set(catalog["time_source"]) == {None, "sheet"}

    credits = read_csv(results / "curation/attribution.csv")
    assert [row["path"] for row in credits] == [row["path"] for row in rows]
    assert all("CC" in row["licence"] and row["author"].startswith("Person") for row in credits)


def test_flags_drop_no_album_and_no_photo_is_encoded_twice(finished_run):
    results, _, output = finished_run
    review = {row["album"]: row for row in read_csv(results / "flickr/review.csv")}
    selected_albums = {row["album"] for row in read_csv(results / "curation/albums.csv")}
    dropped_rows = {
        r["album"]: r for r in read_csv(results / "curation/dropped.csv") if not r["photo"]
    }
    assert any(review[album]["flag"] for album in selected_albums)
    assert [dropped_rows[a]["reason"] for a in review.keys() - selected_albums] == [
        "a spare that was not needed"
    ] * 3
    shards = results.glob("features/embedding-*/*.parquet")
    keys = [key for shard in shards for key in read_table(shard)["key"].to_pylist()]
    assert count_encoded_photos(output) == len(keys) == len(set(keys))
    assert "Features: 0 encoded" in output


def test_key_appears_in_no_file_or_output(finished_run, server):
    results, config, output = finished_run
    output += run_snakemake(
        results.parent, "--report", "report.html", env=server.environment, **config
    )
    roots = (results.parent, type(results)(os.environ["ALBUMEVENTS_CACHE"]))
    files = [path for root in roots for path in root.rglob("*") if path.is_file()]
    assert {"report.html", "state.sqlite", "crawl_flickr.log"} <= {path.name for path in files}
    assert any(path.name.endswith(".crawl_flickr.py") for path in files)
    for secret in (server.key.rpartition("-")[2], SECRET):
        assert secret not in output
        assert not [path for path in files if secret.encode() in path.read_bytes() + bytes(path)]


def test_killed_run_resumes_to_same_dataset(finished_run, server, tmp_path):
    results, config, _ = finished_run
    config, random = {**config, "flickr": format_flickr_settings(calls_per_hour=360_000)}, Random(1)
    for kill in (os.kill, os.killpg):  # Snakemake alone, then its job too.
        kill_request_count = len(server.requests) + random.randint(10, 70)
        process = subprocess.Popen(
            build_snakemake_command("crawl", **config),
            cwd=tmp_path,
            env=os.environ | server.environment,
            start_new_session=True,
        )
        while len(server.requests) < kill_request_count and process.poll() is None:
            time.sleep(0.002)
        kill(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
    run_snakemake(tmp_path, "balance_albums", env=server.environment, **config)
    for name in ("albums.csv", "dropped.csv", "census.csv", "attribution.csv", "manifest.json"):
        path = f"curation/{name}"
        assert (tmp_path / "results" / path).read_bytes() == (results / path).read_bytes()


def test_manifest_rebuilds_same_dataset_in_new_directory(finished_run, server, tmp_path):
    results, *_ = finished_run
    manifest = results / "curation/manifest.json"
    albums = json.loads(manifest.read_text())["albums"]
    assert {key for album in albums for key in album} == {"id", "owner", "event", "split", "photos"}
    config = {
        "dataset": "flickr22",
        "seed": 5,
        "flickr": format_flickr_settings(manifest=str(manifest), users=[]),
    }
    output = run_snakemake(tmp_path, "balance_albums", env=server.environment, **config)
    assert "Rebuilt 18 of 18 albums" in output
    assert read_csv(tmp_path / "results/curation/vanished.csv") == []
    for path in ("curation/albums.csv", "curation/manifest.json"):
        assert (tmp_path / "results" / path).read_bytes() == (results / path).read_bytes()


def test_review_is_applied_and_not_overwritten(finished_run, server, tmp_path):
    results, config, _ = finished_run
    rate_limited_config = {**config, "flickr": format_flickr_settings(calls_per_hour=100)}
    assert "Nothing to be done" in run_snakemake(results.parent, "-n", **rate_limited_config)

    config = {**config, "crawl_dir": tmp_path / "crawl", "store": results / "features"}
    run_snakemake(tmp_path, "curate", env=server.environment, **config)
    first, *_, last = read_csv(tmp_path / "results/curation/albums.csv")
    review = tmp_path / "crawl/review.csv"
    review.write_text(
        text := review.read_text().replace(f"{first['album']},", f"{first['album']},drop")
    )
    (deleted_path := tmp_path / "results/curation" / last["path"]).unlink()
    output = run_snakemake(tmp_path, "curate", env=server.environment, **config)
    assert parse_job_counts(output).keys() == {*CURATING, "curate"} - {"reach_flickr"}
    albums = {row["album"] for row in read_csv(tmp_path / "results/curation/albums.csv")}
    assert len(albums - {first["album"]}) == 18
    assert review.read_text() == text
    assert deleted_path.exists()
