"""Results stay in place until they are replaced, and Snakemake's own options work as usual."""

import os
import shutil

import pytest
from simulation import simulate_workflow
from support import get_error_line, make_library, parse_job_counts

pytestmark = pytest.mark.slow

RESULT_PATTERNS = ("*.csv", "*.parquet", "*provenance.json", "corrected/*", "gallery/*")
NOTHING_TO_DO = "Nothing to be done"


def read_files(directory, *patterns):
    paths = (path for pattern in patterns for path in directory.glob(pattern) if path.is_file())
    return {path: path.read_bytes() for path in paths}


@pytest.fixture
def results(tmp_path):
    """The results of the library `first`. A library `second` exists too."""
    make_library(tmp_path / "first", photos=1)
    make_library(tmp_path / "second", ["other"], photos=1)
    simulate_workflow(tmp_path, photos="first")
    return tmp_path / "results"


@pytest.mark.parametrize("backend", ["file", "db"])
def test_changed_setting_is_detected_from_any_working_directory(tmp_path, backend):
    def run_and_list_jobs(directory, **change):
        (cwd := tmp_path / directory).mkdir(exist_ok=True)
        flags = ("../out/albums.csv", "--persistence-backend", backend)
        return parse_job_counts(
            simulate_workflow(cwd, *flags, photos="../photos", results="../out", **change)
        ).keys()

    make_library(tmp_path / "photos", photos=1)
    assert "scan_photos" in run_and_list_jobs("a")
    assert not run_and_list_jobs("b")
    for directory, change in (
        ("c", {"neighbours": 3}),
        ("a", {"neighbours": "null"}),
        ("b", {"neighbours": 3}),
    ):
        assert run_and_list_jobs(directory, **change) == {
            "link_photos",
            "propagate_labels",
            "export_tables",
        }
    assert not run_and_list_jobs("a")


@pytest.mark.parametrize("stage", ["group_photos", "export_tables"])
def test_failed_run_keeps_and_names_the_previous_results(results, stage):
    before = read_files(results, *RESULT_PATTERNS)
    config = {"photos": "first", "group_by": "time"}
    output = simulate_workflow(results.parent, **config, fails_at=stage, succeeds=False)
    assert get_error_line(output).endswith(
        f"in {results} are from the run before: tables, gallery."
    )
    assert read_files(results, *RESULT_PATTERNS) == before
    # The files that Snakemake restores have new times, and must not count as current.
    assert stage in parse_job_counts(
        simulate_workflow(results.parent, "results/albums.csv", **config)
    )
    assert read_files(results, "albums.csv") != {(path := results / "albums.csv"): before[path]}


def test_failed_first_run_mentions_no_previous_results(tmp_path):
    photos = make_library(tmp_path / "photos", photos=1)
    output = simulate_workflow(tmp_path, photos=photos, fails_at="group_photos", succeeds=False)
    assert "run before" not in get_error_line(output)


def test_annotate_rebuilds_an_existing_gallery_after_a_correction(results):
    (results / "corrections.csv").write_text("path,field,value\none/0.jpg,event,x")
    assert "build_gallery" in parse_job_counts(
        simulate_workflow(results.parent, "-n", "annotate", photos="first")
    )


def test_invalid_config_and_dry_runs_leave_results_unchanged(results):
    before = read_files(results, *RESULT_PATTERNS, "work/networks/*", "work/features/*")
    for flags in (["-n"], ["--summary"], ["--list-rules"]):
        simulate_workflow(results.parent, *flags, photos="second")
    simulate_workflow(results.parent, "anotate", photos="second", succeeds=False)
    simulate_workflow(results.parent, photos="secnod", succeeds=False)
    mistyped = {"photos": "first", "backbone": "a/typo"}
    simulate_workflow(results.parent, **mistyped, fails_at="fetch_network", succeeds=False)
    assert read_files(results, *RESULT_PATTERNS, "work/networks/*", "work/features/*") == before
    assert NOTHING_TO_DO in simulate_workflow(results.parent, photos="first")


def test_failed_download_retrains_nothing_and_report_rejects_stale_results(tmp_path):
    def simulate_run(*flags, **change):
        return simulate_workflow(tmp_path, *flags, dataset="data", **change)

    def is_report_rejected(**change):
        error = get_error_line(simulate_run("--report", "report.html", succeeds=False, **change))
        return "out of date for these settings" in error and not (tmp_path / "report.html").exists()

    make_library(tmp_path / "data", [f"{event}/{n}" for event in "ab" for n in range(3)], photos=1)
    simulate_run()
    simulate_run(backbone="a/typo", fails_at="fetch_network", succeeds=False)
    simulate_run("download", label_vectors="glove-typo", fails_at="embed_labels", succeeds=False)
    assert NOTHING_TO_DO in simulate_run()
    assert is_report_rejected(fusion_step=0.1)
    simulate_run("--report", "earlier.html", batch_size=3)
    simulate_run("clusters", damping=0.7)
    simulate_run("clusters")
    assert is_report_rejected()  # Each job's settings match, but the downstream jobs are stale.


def test_run_replaces_only_the_outputs_of_its_target(tmp_path):
    make_library(tmp_path / "data", [f"{event}/{n}" for event in "ab" for n in range(3)], photos=1)
    simulate_workflow(tmp_path, dataset="data", repeats=2)
    trained = read_files(tmp_path / "results", "evaluation/*", "model/*", "training/*/*")
    assert NOTHING_TO_DO in simulate_workflow(tmp_path, "catalog", dataset="data")
    simulate_workflow(tmp_path, photos="data")
    assert read_files(tmp_path / "results", "evaluation/*", "model/*", "training/*/*") == trained


def test_moved_results_rerun_the_tables_but_not_the_scan(results):
    moved = shutil.move(results, results.with_name("moved"))
    planned = parse_job_counts(
        simulate_workflow(results.parent, "-n", photos="first", results=moved)
    )
    assert "export_tables" in planned
    assert "scan_photos" not in planned


def test_backup_of_a_result_overwrites_no_user_file(tmp_path):
    photos, user_file = make_library(tmp_path / "photos", photos=1), tmp_path / "a/b/out/albums.csv"
    user_file.parent.mkdir(parents=True)
    user_file.write_text("mine")
    for flags in ([], ["-R", "export_tables"]):
        simulate_workflow(tmp_path / "a/b", *flags, photos=photos, results="../../out")
    assert user_file.read_text() == "mine"


def test_corrections_file_among_the_outputs_is_rejected(results):
    csv_path = "results/corrected/photos.csv"
    output = simulate_workflow(results.parent, photos="first", corrections=csv_path, succeeds=False)
    assert "would replace" in get_error_line(output)


@pytest.mark.parametrize("name", ["albums.csv", "sidecars.csv", "gallery/index.html"])
def test_first_run_refuses_to_replace_a_user_file(tmp_path, name):
    for directory in ("work", "gallery"):
        (tmp_path / "results" / directory).mkdir(parents=True)
    (tmp_path / "results" / name).write_text(name)
    photos = make_library(tmp_path / "photos", photos=1)
    for flags in (["-n"], []):
        output = simulate_workflow(tmp_path, *flags, photos=photos, succeeds=False)
        assert f"would replace {tmp_path / 'results' / name}" in get_error_line(output)
    assert (tmp_path / "results" / name).read_text() == name


def test_path_that_snakemake_may_have_truncated_is_rejected(tmp_path):
    for name in ("Rome", "Rome #2"):
        make_library(tmp_path / name, photos=1)
    assert "may be truncated" in get_error_line(
        simulate_workflow(tmp_path, "-n", photos="Rome #2", succeeds=False)
    )
    simulate_workflow(tmp_path, "-n", photos="Rome/")


def test_reinstall_reruns_nothing(results):
    for path in list(results.rglob("*")):
        modified = path.stat().st_mtime_ns - 10**18  # Now every script is newer.
        os.utime(path, ns=(modified, modified))
    assert NOTHING_TO_DO in simulate_workflow(results.parent, photos="first")
