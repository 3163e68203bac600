"""The `albumevents` command, as a wheel installs it."""

import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib.metadata import version

import pytest
from support import ROOT, get_error_line, make_library, parse_job_counts, read_csv

from albumevents.server.library import LiveLibrary

pytestmark = pytest.mark.slow

WORKFLOW = ["Snakefile", "config.yaml", "envs", "profiles", "workflow"]
UNTRACKED_FILES = ["Pictures/1.jpg", "mine/albums.csv", "src/albumevents/__pycache__/a.pyc"]
UNTRACKED_FILES += ["workflow/.snakemake/log/a.log", "workflow/scripts/.ruff_cache/a"]


def list_files(directory, *names):
    paths = (path for name in names for path in [directory / name, *(directory / name).rglob("*")])
    return {path.relative_to(directory) for path in paths if path.is_file()}


def build_distribution(kind, source, directory):
    command = [sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", directory]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    return next(directory.iterdir())


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A copy of the files that a build reads."""
    directory = tmp_path_factory.mktemp("clone")
    extras = ["src", "pyproject.toml", "README.md", "LICENSE", ".gitignore"]
    for path in list_files(ROOT, *WORKFLOW, *extras):
        if not {"__pycache__", ".DS_Store"} & set(path.parts):
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / path, directory / path)
    return directory


@pytest.fixture(scope="module")
def sdist(clone, tmp_path_factory):
    """An unpacked source distribution, built in a clone that has untracked files."""
    directory = tmp_path_factory.mktemp("sdist")
    dirty_checkout = shutil.copytree(clone, directory / "used")
    for path in (dirty_checkout / name for name in UNTRACKED_FILES):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("private")
    with tarfile.open(build_distribution("sdist", dirty_checkout, directory / "dist")) as archive:
        archive.extractall(directory / "unpacked", filter="data")
    return next((directory / "unpacked").iterdir())


@pytest.fixture(scope="module")
def site(sdist, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    zipfile.ZipFile(build_distribution("wheel", sdist, directory)).extractall(directory / "site")
    return directory / "site"


@pytest.fixture
def albumevents(site):
    def run_command(cwd, *arguments, code=0):
        process = subprocess.run(
            [sys.executable, "-P", "-m", "albumevents.cli", *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, "PYTHONPATH": str(site)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert process.returncode == code, process.stdout
        assert str(ROOT / "workflow") not in process.stdout
        return process.stdout

    return run_command


def test_distributions_contain_exactly_the_project_files(clone, sdist, site):
    assert {str(path) for path in list_files(sdist, "") ^ list_files(clone, "")} == {"PKG-INFO"}
    workflow = {"albumevents/snakefiles" / path for path in list_files(clone, *WORKFLOW)}
    installed_files = {path for path in list_files(site, "") if "__pycache__" not in path.parts}
    code = {path for path in installed_files if not path.parts[0].endswith(".dist-info")}
    assert code == list_files(clone / "src", "") | workflow


def test_help_and_version_are_printed(albumevents, tmp_path, site):
    assert albumevents(tmp_path, "--version") == f"albumevents {version('albumevents')}\n"
    assert "albumevents annotate ~/Pictures" in albumevents(tmp_path, code=2)
    settings = albumevents(tmp_path, "train", "--help").split(" listed in ")[1].strip()
    assert settings == str(site / "albumevents/snakefiles/config.yaml")


def test_annotate_works_from_within_the_photo_directory(albumevents, tmp_path, tiny_model):
    photos = make_library(tmp_path / "2024_06 #2", ["one", "Zoë 🎉"])
    (tmp_path / "events.yaml").write_text("party: balloons\nwalk: a path")
    before = photos.stat().st_mtime_ns
    options = ["--events", "../events.yaml", "--set", f"backbone={tiny_model}"]
    options += ["--set", "exclude=*ë 🎉", "--set", "min_evidence=0"]
    output = albumevents(photos, "annotate", ".", "--out", "../out", *options)
    assert "3 photos in 1 album" in output
    assert not any(
        snakemake_text in output for snakemake_text in ("Job ", "profile", "Config file")
    )
    assert read_csv(tmp_path / "out/albums.csv")[0]["event"] in ("party", "walk")
    assert (tmp_path / "out/gallery/index.html").exists()
    assert LiveLibrary(tmp_path / "out").tables_current
    assert photos.stat().st_mtime_ns == before
    assert "Job " in max(tmp_path.glob("out/.snakemake/log/*")).read_text()
    second_output = albumevents(photos, "annotate", ".", "--out", "../out", *options)
    assert "Nothing to be done" in second_output
    for command_output in (output, second_output):
        last_arguments = shlex.split(command_output.splitlines()[-1])[-3:]
        assert last_arguments == ["serve", "--results", f"{tmp_path}/out"]


def test_run_passes_its_arguments_to_snakemake(albumevents, tmp_path):
    make_library(tmp_path / "photos")
    (tmp_path / "random.py").write_text("raise SystemExit('the wrong module')")
    output = albumevents(tmp_path, "run", "-n", "catalog", "--config", "photos=photos")
    assert parse_job_counts(output) == {"scan_photos": 1, "catalog": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["annotate", "absent"], "absent does not exist"),
        (["annotate", "."], "inside the photo directory"),
        (["annotate", "photos", "--set", "evnts=pec"], "did you mean `events`"),
        (["train", "photos"], "is not in a directory <event>/<album>/"),
        (["annotate", "photos", "--set", "flickr.user=x"], "did you mean `users`"),
    ],
)
def test_invalid_input_is_a_one_line_error_and_writes_nothing(
    albumevents, tmp_path, arguments, message
):
    make_library(tmp_path / "photos")
    output = albumevents(tmp_path, *arguments, code=1)
    assert message in get_error_line(output)
    assert output.count("\n") == 1
    assert list(tmp_path.iterdir()) == [tmp_path / "photos"]


def test_set_merges_nested_keys(albumevents, tmp_path):
    options = ["--set", "flickr.users=[x]", "--set", "flickr.max_users=5", "--verbose"]
    output = albumevents(tmp_path, "train", "flickr22", *options, code=1)
    assert "Reaching Flickr" in output
    assert "FLICKR_API_KEY" in get_error_line(output)


def test_missing_profile_is_named_in_the_error(albumevents, tmp_path, monkeypatch):
    make_library(tmp_path / "photos")
    monkeypatch.setenv("SNAKEMAKE_PROFILE", "absent")
    assert "absent" in get_error_line(albumevents(tmp_path, "annotate", "photos", code=1))


@pytest.mark.parametrize(
    ("option", "message"), [("--set=quick", "KEY=VALUE"), ("--cores=0", "not a positive integer")]
)
def test_invalid_arguments_exit_with_2(albumevents, tmp_path, option, message):
    assert message in albumevents(tmp_path, "annotate", "x", option, code=2)


def test_failed_job_is_a_one_line_error(albumevents, tmp_path):
    make_library(tmp_path / "photos")
    (tmp_path / "no model").mkdir()
    output = albumevents(tmp_path, "annotate", "photos", "--set", "backbone=./no model", code=1)
    assert "no model" in get_error_line(output)
    assert not any(snakemake_text in output for snakemake_text in ("Traceback", "Job ", "rule "))
    assert output.count("Error") == 1


def test_brief_run_hides_snakemake_messages(albumevents, tmp_path):
    make_library(tmp_path / "2024_06")
    arguments = ("run", "--brief", "catalog", "--config", "photos=2024_06")
    output = albumevents(tmp_path, *arguments)
    assert output.startswith("Scanning photos: 6 to read")
    assert not any(
        snakemake_text in output for snakemake_text in ("Job ", "profile", "Config file")
    )
    assert albumevents(tmp_path, *arguments).startswith("Nothing to be done")
    assert "No rule to produce" in get_error_line(
        albumevents(tmp_path, "run", "--brief", "x", code=1)
    )
