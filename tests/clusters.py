"""Runs on the tests' own Slurm, and on a scheduler that is only a shell."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from support import ROOT, build_snakemake_command, skip_unless_ci

SLURM = ("--profile", str(ROOT / "profiles/slurm"), "--slurm-init-seconds-before-status-checks=2")
GENERIC = ("--profile", str(ROOT / "profiles/cluster-generic"), "--seconds-between-status-checks=1")
GENERIC += ("--latency-wait=5",)
TABLES = ["albums.csv", "photos.csv", "skipped.csv"]
# Submit script: saves each job's script and environment, and delays the job while `hold` exists.
SUBMIT = """#!/bin/sh
here=$(dirname "$0")
cp "$1" "$here/$$.job"
env >"$here/$$.environment"
(while [ -e "$here/hold" ]; do sleep 0.1; done; sh "$here/$$.job"; touch "$here/$$.ended") \\
    </dev/null >"$here/$$.out" 2>&1 &
echo $$
"""


def get_slurm_environment():
    """Return the variables that select the Slurm of `.ci/slurm`, and never the machine's own."""
    if not (directory := os.environ.get("ALBUMEVENTS_TEST_SLURM")):
        skip_unless_ci("ALBUMEVENTS_TEST_SLURM does not name the folder of `.ci/slurm start`")
    return {
        "SLURM_CONF": f"{directory}/slurm.conf",
        "PATH": f"{directory}/bin:{os.environ['PATH']}",
    }


def run_slurm_command(*arguments):
    env = {**os.environ, **get_slurm_environment()}
    return subprocess.check_output(arguments, env=env, text=True)


def list_slurm_jobs(directory):
    """Return the jobs submitted from `directory` or below it, oldest first."""
    fields = {"id": "%i", "state": "%T", "memory": "%m", "time": "%l", "rule": "%k", "from": "%Z"}
    lines = run_slurm_command(
        "squeue", "-h", "--states=all", "--sort=i", "-o", "|".join(fields.values())
    )
    rows = [dict(zip(fields, line.split("|"), strict=True)) for line in lines.splitlines()]
    return [row for row in rows if Path(row["from"]).is_relative_to(directory)]


class ShellScheduler:
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        (directory / "submit").write_text(SUBMIT)
        self.flags = (*GENERIC, f"--cluster-generic-submit-cmd=sh {directory}/submit")

    def read_scripts(self):
        return [path.read_text() for path in self.directory.glob("*.job")]

    def list_submitted_jobs(self):
        """Return the properties of each job."""
        lines = (script.splitlines()[1] for script in self.read_scripts())
        return [json.loads(line.removeprefix("# properties = ")) for line in lines]

    def list_job_names(self):
        return sorted(job.get("rule") or job["groupid"] for job in self.list_submitted_jobs())

    def is_idle(self):
        return all(job.with_suffix(".ended").exists() for job in self.directory.glob("*.job"))


@contextmanager
def start_workflow(cwd, *flags, env=None, **config):
    """Start a run in the background, with its output in `cwd`/output.txt."""
    with (cwd / "output.txt").open("w") as output:
        run = subprocess.Popen(
            build_snakemake_command(*flags, **config),
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdout=output,
            stderr=output,
        )
    try:
        yield run
    finally:
        run.kill()
        run.wait()


def wait_for(condition, run=None):
    deadline = time.monotonic() + 600
    while not (result := condition()):
        assert time.monotonic() < deadline
        assert run is None or run.poll() is None, "the run has ended"
        time.sleep(0.05)
    return result


def read_tables(results, names=TABLES):
    return {name: (results / name).read_text() for name in names}
