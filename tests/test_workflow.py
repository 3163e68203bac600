"""End-to-end runs with a tiny model: incremental reruns, special paths and interruptions."""

import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest
from faults import prepend_python_path, wait_for
from support import (
    build_snakemake_command,
    count_encoded_photos,
    create_image,
    get_error_line,
    make_library,
    parse_job_counts,
    read_csv,
    run_snakemake,
    save_image,
    save_truncated_jpeg,
)

from albumevents.storage.partial_files import has_process_ended
from albumevents.storage.tables import read_table

pytestmark = pytest.mark.slow

AFTER_RECOGNITION = {"recognise_albums", "propagate_labels", "export_tables", "build_gallery"}


@pytest.fixture
def config(tmp_path, tiny_model):
    (tmp_path / "events.yaml").write_text("party: balloons\nwalk: a path")
    return {
        "photos": make_library(tmp_path / "photos"),
        "results": tmp_path / "out",
        "events": tmp_path / "events.yaml",
        "backbone": tiny_model,
    }


def read_directory_state(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return set(directory.rglob("*")), {
        path: (path.stat().st_ctime_ns, path.read_bytes()) for path in files
    }


def test_each_change_reruns_and_encodes_only_what_it_affects(tmp_path, config):
    photos, results_directory = config["photos"], config["results"]
    shutil.copy(photos / "one/0.jpg", photos / "one/copy.jpg")
    save_truncated_jpeg(photos / "one/cut.jpg")
    output = run_snakemake(tmp_path, **config)
    assert count_encoded_photos(output) == 6
    assert "photos/s]" in output
    assert f"Results are in {results_directory}" in output
    assert [row["path"] for row in read_csv(results_directory / "skipped.csv")] == ["one/cut.jpg"]
    assert [row["photos"] for row in read_csv(results_directory / "albums.csv")] == ["4", "3"]
    assert read_table(results_directory / "photos.parquet").schema.metadata[b"revision"]

    (other_directory := tmp_path / "elsewhere").mkdir()
    config.update(photos="../photos/", results="../out")
    assert "Nothing to be done" in run_snakemake(tmp_path, "--directory", "elsewhere", **config)
    edited_text = (results_directory / "albums.csv").read_text() + "my own row\n"
    (results_directory / "albums.csv").write_text(edited_text)
    output = run_snakemake(other_directory, **config, min_evidence=1)
    assert parse_job_counts(output).keys() == AFTER_RECOGNITION
    assert {row["event"] for row in read_csv(results_directory / "albums.csv")} == {"unknown"}
    (backup,) = (results_directory / "edited").iterdir()
    assert backup.read_text() == edited_text
    assert f"was backed up as {backup}" in output

    config["events"].write_text("fête: ein {großes} Fest")
    output = run_snakemake(other_directory, **config)
    assert parse_job_counts(output).keys() == {"encode_prompts", "score_photos", *AFTER_RECOGNITION}
    assert {row["best_guess"] for row in read_csv(results_directory / "albums.csv")} == {"fête"}

    save_image(create_image(500), photos / "two/inner/new.png")
    assert count_encoded_photos(run_snakemake(other_directory, **config)) == 1

    (photos / "two").rename(photos / "renamed")
    assert count_encoded_photos(run_snakemake(other_directory, **config, shards=3)) == 0
    albums = read_csv(results_directory / "albums.csv")
    assert [row["album"] for row in albums] == ["one", "renamed/inner"]

    shutil.rmtree(results_directory / "features")
    assert "extract_features" in parse_job_counts(run_snakemake(other_directory, "-n", **config))
    assert count_encoded_photos(run_snakemake(other_directory, **config)) == 7
    assert read_csv(results_directory / "albums.csv") == albums
    assert list((results_directory / "edited").iterdir()) == [backup]


def test_special_characters_in_paths_work_and_photos_stay_unchanged(tmp_path, config):
    special_name = 'Zoë\'s {best} "$HOME" `id` #2'
    albums = [f"{special_name}/{{album}}", "=1+1"]
    photos = make_library(tmp_path / special_name, albums)
    before = read_directory_state(photos)
    results_directory = tmp_path / f"{special_name} out"
    options = [
        "--out",
        results_directory,
        "--events",
        config["events"],
        "--set",
        f"store={results_directory}/{{store}}",
    ]
    options += ["--set", f"backbone={config['backbone']}"]
    annotate = [sys.executable, "-m", "albumevents.cli", "annotate", photos, *options]
    subprocess.run(annotate, cwd=photos, check=True)
    assert read_directory_state(photos) == before
    assert set(read_table(results_directory / "photos.parquet")["album"].to_pylist()) == set(albums)
    assert [row["album"] for row in read_csv(results_directory / "albums.csv")] == [
        "'=1+1",
        albums[0],
    ]


def test_jobs_start_from_an_interpreter_path_with_spaces(tmp_path, config):
    (tmp_path / "My Projects").symlink_to(sys.prefix)
    _, *arguments = build_snakemake_command("catalog", **config)
    subprocess.run([tmp_path / "My Projects/bin/python", *arguments], cwd=tmp_path, check=True)
    assert len(read_table(tmp_path / "out/catalog.parquet")) == 6


def test_results_behind_a_link_in_the_photo_directory_are_rejected(tmp_path, config):
    (tmp_path / "nas").mkdir()
    (tmp_path / "photos/nas").symlink_to(tmp_path / "nas")
    output = run_snakemake(tmp_path, succeeds=False, **{**config, "results": "photos/nas/out"})
    assert "A link in the photo directory" in get_error_line(output)


def test_results_directories_share_a_store(tmp_path, config):
    config["store"] = tmp_path / "store"
    assert count_encoded_photos(run_snakemake(tmp_path, "features", **config, shards=2)) == 6
    assert count_encoded_photos(run_snakemake(tmp_path, **{**config, "results": "second"})) == 0
    assert len(read_csv(tmp_path / "second/photos.csv")) == 6


def test_library_without_readable_photos_reports_the_reason(tmp_path, config):
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/a.jpg").touch()
    assert "0 photos in 0 albums, 1 skipped" in run_snakemake(
        tmp_path, **{**config, "photos": "bad"}
    )
    assert read_csv(tmp_path / "out/skipped.csv") == [{"path": "a.jpg", "reason": "empty file"}]


def test_failed_model_download_is_a_one_line_error(tmp_path, config):
    del config["backbone"]
    env = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    output = run_snakemake(tmp_path, succeeds=False, env=env, **config)
    assert get_error_line(output).startswith("Error: Cannot download the model google/siglip2")


# As the jobs' `sitecustomize`, this blocks extraction after two shards.
STALL_SCRIPT = """
import sys, time
if "run_stage" in sys.orig_argv[-1]:
    from albumevents.storage import shards
    shards.FLUSH_INTERVAL_SECONDS = 0
    flush = shards.ShardWriter.flush
    def stalling(self):
        flush(self)
        is_embedding = self.directory.name.startswith("embedding")
        if is_embedding and len(shards.list_shards(self.directory)) == 2:
            shards.ShardWriter.flush = flush
            time.sleep(600)
    shards.ShardWriter.flush = stalling
"""


@pytest.mark.parametrize(
    ("kill", "signal_number"),
    [
        (os.kill, signal.SIGKILL),
        (os.killpg, signal.SIGKILL),
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGTERM),
    ],
    ids=["kill -9 of the main process", "kill -9 of all", "Ctrl-C", "SIGTERM"],
)
def test_interrupted_run_resumes_without_encoding_again(tmp_path, config, kill, signal_number):
    (tmp_path / "sitecustomize.py").write_text(STALL_SCRIPT)
    config["batch_size"] = 2
    env = {**os.environ, **prepend_python_path(tmp_path)}
    # A shell's background jobs ignore Ctrl-C, and would pass that on.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"cwd": tmp_path, "env": env, "start_new_session": True, "preexec_fn": restore_sigint}
    with subprocess.Popen(build_snakemake_command(**config), **options) as run:
        try:
            wait_for(lambda: len(list(tmp_path.glob("out/features/embedding*/*.parquet"))) == 2)
            children = psutil.Process(run.pid).children(recursive=True)
            assert "albums.csv" in run_snakemake(tmp_path, "-S", **config)
            second = run_snakemake(tmp_path, succeeds=False, **config)
        finally:
            kill(run.pid, signal_number)
    assert "Another run is using" in get_error_line(second)
    wait_for(lambda: all(has_process_ended(child.pid) for child in children))
    assert count_encoded_photos(run_snakemake(tmp_path, **config)) == 2
    assert len(read_csv(tmp_path / "out/photos.csv")) == 6


# This makes a photo unreadable in one extraction, without changing the file.
READ_ERROR_SCRIPT = """
import pathlib, sys
open_file = pathlib.Path.open
def open_or_fail(path, *arguments, **options):
    if path.match("one/1.jpg") and sys._getframe(1).f_code.co_name == "read_verified":
        raise OSError(5, "Input/output error")
    return open_file(path, *arguments, **options)
pathlib.Path.open = open_or_fail
"""


def test_photo_with_a_transient_read_error_is_retried(tmp_path, config):
    (tmp_path / "sitecustomize.py").write_text(READ_ERROR_SCRIPT)
    assert (
        count_encoded_photos(run_snakemake(tmp_path, env=prepend_python_path(tmp_path), **config))
        == 5
    )
    assert count_encoded_photos(run_snakemake(tmp_path, **config)) == 1
    assert read_csv(tmp_path / "out/skipped.csv") == []
    assert "Nothing to be done" in run_snakemake(tmp_path, **config)
