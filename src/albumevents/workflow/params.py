"""Make Snakemake rerun the jobs whose fingerprint has changed, from any working directory.

Snakemake keeps its own record of `params` in the directory that it was started in, and does not
see imported code. So each job has an input file named by its fingerprint, which planning rewrites
when the job is not current. That makes it newer than the job's outputs.
"""

import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from albumevents.pipeline.fingerprint import compute_fingerprint, is_job_current
from albumevents.storage.files import write_json
from albumevents.storage.layout import MARKERS, PARAMS


class PlannedJobs:
    """The jobs that a run's targets depend on."""

    def __init__(self, results: Path) -> None:
        self._results = results
        self._jobs: dict[str, tuple[str, Sequence[str]]] = {}

    def add(
        self,
        job: str,
        parameters: Mapping[str, object],
        inputs: Sequence[str],
        code_digest: str,
        manifest: str | None = None,
    ) -> str:
        """Return the parameter file of `job`, which is rewritten unless the job is current.

        All paths are relative to the results directory. Other parameters give another file, so
        trying them in a dry run invalidates nothing.
        """
        fingerprint = compute_fingerprint(parameters, inputs, code_digest)
        self._jobs[job] = fingerprint, inputs
        path = self._results / (name := f"{PARAMS}/{job}/{fingerprint}.json")
        if not (path.exists() and is_job_current(self._results, job, fingerprint, manifest)):
            # Snakemake ignores a newer file whose content it has seen before.
            write_json({"params": parameters, "written": uuid.uuid4().hex}, path)
        return name

    def are_current(self) -> bool:
        """Return True if there are jobs, and none of them needs to run."""
        return bool(self._jobs) and all(map(self._has_run, self._jobs))

    def validate_report(self) -> str:
        """Exit if a job has yet to run. The report's template calls it, as there is no hook."""
        if job := next((job for job in self._jobs if not self._has_run(job)), None):
            sys.exit(
                f"Error: The results in {self._results} are out of date for these settings, as "
                f"`{job}` has yet to run: run the workflow first, or pass the target that you ran."
            )
        return ""

    def _has_run(self, job: str) -> bool:
        (fingerprint, inputs), marker = self._jobs[job], self._results / MARKERS / job
        try:
            newest_mtime = max(
                ((self._results / path).stat().st_mtime for path in inputs), default=0
            )
            return (
                marker.read_text().startswith(fingerprint)
                and newest_mtime <= marker.stat().st_mtime
            )
        except OSError:
            return False
