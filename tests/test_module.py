"""Another workflow that uses this one as a `module`."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from clusters import ShellScheduler, wait_for
from support import (
    ROOT,
    count_encoded_photos,
    create_image,
    make_library,
    parse_job_counts,
    read_csv,
    run_snakemake,
    save_image,
)

from albumevents.storage.tables import read_table

pytestmark = pytest.mark.slow

PARENT_SNAKEFILE = """
from albumevents.workflow import SNAKEFILE

configfile: "settings.yaml"

rule all:
    input: "before.txt", "after.txt"

rule before:
    input: "note.txt"
    output: "before.txt"
    shell: "cp {input} {output}"

module albumevents:
    snakefile: SNAKEFILE
    config: config["labels"]

use rule * from albumevents as ae_*

rule after:
    input: "before.txt", "labels/albums.csv", rules.ae_build_gallery.output.page
    output: "after.txt"
    run:
        Path(output[0]).write_text(Path(input[0]).read_text() + Path(input[1]).read_text())

onstart:
    albumevents.onstart()

onsuccess:
    albumevents.onsuccess()
"""


def run_parent_workflow(directory, *arguments, exit_code=0):
    process = subprocess.run(
        [sys.executable, "-m", "snakemake", "--cores", "2", *arguments],
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert process.returncode == exit_code, process.stdout
    return process.stdout


def write_module_snakefile(directory, *directives):
    """Write a Snakefile that uses all rules of the module, as snakedeploy does."""
    lines = ["module albumevents:", f"snakefile: {str(ROOT / 'Snakefile')!r}", *directives]
    (directory / "Snakefile").write_text("\n    ".join(lines) + "\nuse rule * from albumevents\n")
    return directory


@pytest.fixture
def project(tmp_path, tiny_model):
    make_library(tmp_path / "photos")
    (tmp_path / "Snakefile").write_text(PARENT_SNAKEFILE)
    (tmp_path / "note.txt").write_text("first\n")
    (tmp_path / "events.yaml").write_text("party: balloons\nwalk: a path")
    (tmp_path / "settings.yaml").write_text(
        f"labels: {{photos: photos, results: labels, events: events.yaml, backbone: {tiny_model}}}"
    )
    return tmp_path


def test_parent_and_module_keep_their_files_and_rerun_only_outdated_jobs(project):
    albums, initial_files = project / "labels/albums.csv", set(project.iterdir())
    output = run_parent_workflow(project, "--config", "photos=theirs", "unknown_to_us=1")
    assert count_encoded_photos(output) == 6
    assert f"Results are in {project / 'labels'}" in output
    assert [row["album"] for row in read_csv(albums)] == ["one", "two/inner"]
    assert (project / "after.txt").read_text() == f"first\n{albums.read_text()}"
    created_names = {path.name for path in set(project.iterdir()) - initial_files}
    assert created_names == {".snakemake", "before.txt", "after.txt", "labels"}
    assert "ae_scan_photos" in max(project.glob(".snakemake/log/*")).read_text()
    assert "Nothing to be done" in run_parent_workflow(project)

    (project / "note.txt").write_text("second\n")
    assert parse_job_counts(run_parent_workflow(project, "-n")).keys() == {"before", "after"}
    (project / "events.yaml").write_text("fête: ein Fest")
    job_counts = parse_job_counts(run_parent_workflow(project, "-n"))
    assert {"ae_encode_prompts", "after"} <= job_counts.keys()
    assert "ae_extract_features" not in job_counts

    save_image(create_image(500), project / "photos/one/new.jpg")
    assert count_encoded_photos(run_parent_workflow(project)) == 1
    assert "fête" in (project / "after.txt").read_text()

    shutil.rmtree(project / "labels/features")
    assert count_encoded_photos(run_parent_workflow(project, "ae_features")) == 7


def test_results_changed_by_a_direct_run_are_rebuilt(project):
    def run_catalog_in_parent():
        return parse_job_counts(run_parent_workflow(project, "ae_catalog"))

    def run_catalog_directly():
        return parse_job_counts(
            run_snakemake(project, "catalog", photos="photos/one", results="labels")
        )

    for _ in range(2):
        assert "ae_scan_photos" in run_catalog_in_parent()
        assert "scan_photos" in run_catalog_directly()
    assert not run_catalog_directly()


def test_queued_job_uses_the_planned_settings(project):
    scheduler = ShellScheduler(project / "scheduler")
    (pause_marker := scheduler.directory / "hold").touch()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(
            run_parent_workflow, project, "labels/work/prompts/all.parquet", *scheduler.flags
        )
        try:
            wait_for(lambda: scheduler.read_scripts() or run.done())
            (project / "events.yaml").write_text("[regatta, picnic]")
        finally:
            pause_marker.unlink()
        run.result()
    texts = read_table(project / "labels/work/prompts/all.parquet")["key"].to_pylist()
    assert "balloons" in texts
    assert "regatta" not in texts


def test_failed_job_names_its_cause(project):
    (project / "labels").mkdir()
    (project / "labels/corrections.csv").write_text("path,field,value\none/0.jpg,event,x")
    (project / "labels/corrections.found.json").write_text("{")
    assert "corrections.found.json is damaged" in run_parent_workflow(
        project, "ae_find_corrections", exit_code=1
    )


def test_deployed_workflow_reads_its_config_file(tmp_path):
    make_library(tmp_path / "photos")
    shutil.copytree(ROOT / "config", tmp_path / "config")
    write_module_snakefile(tmp_path, "config: config")
    output = run_parent_workflow(
        tmp_path, "-n", "--configfile=config/config.yaml", "--config", "photos=photos"
    )
    assert "results/gallery/index.html" in output


@pytest.mark.parametrize(
    ("directives", "directory"),
    [
        ([], "results/demo"),
        (
            [
                "config: {'results': './a b/', 'ablations': {'a': {'epochs': 1}}}",
                "prefix: 'theirs'",
            ],
            "theirs/a b/demo",
        ),
        (["config: {'results': '../out'}"], "../out/demo"),
        (["config: {'dataset': 'flickr22', 'flickr': {'users': ['x']}}"], "results"),
        (["config: {'results': '~/out'}"], "{home}/out/demo"),
    ],
)
def test_every_output_is_under_the_results_directory(tmp_path, monkeypatch, directives, directory):
    monkeypatch.setenv("HOME", str(tmp_path))
    (project := tmp_path / "project").mkdir()
    output = run_parent_workflow(write_module_snakefile(project, *directives), "--summary")
    files = [line.split("\t")[0] for line in output.splitlines() if "\tmissing\t" in line]
    directory = directory.format(home=tmp_path)
    assert {f"{directory}/albums.csv", f"{directory}/model/model.json"} <= set(files)
    assert all(file.startswith(f"{directory}/") for file in files)


def test_planning_unsets_the_conda_shell_level(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_SHLVL", "1")
    with (write_module_snakefile(tmp_path) / "Snakefile").open("a") as file:
        file.write("print('Level', os.environ.get('CONDA_SHLVL'))\n")
    assert "Level None\n" in run_parent_workflow(tmp_path, "--list-rules")
