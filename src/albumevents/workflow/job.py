"""The process of one Snakemake job: its log, its result's record, and its failure message."""

import gc
import json
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from albumevents.errors import RESUME_HINT, UserError
from albumevents.pipeline.artifacts import FileArtifacts
from albumevents.pipeline.context import RunContext
from albumevents.pipeline.runner import run_stage
from albumevents.progress import set_progress_file
from albumevents.storage.access import restrict_results
from albumevents.storage.files import compute_digest
from albumevents.storage.layout import FAILURES, PROGRESS, WORK
from albumevents.storage.partial_files import HOST_ID, has_process_ended
from albumevents.workflow.credentials import restore_credentials
from albumevents.workflow.failures import MEMORY_REMEDY, find_actionable_cause, format_error

log = logging.getLogger("albumevents")

MAIN_PROCESS = "ALBUMEVENTS_MAIN_PID"
# The command sets it to the file that receives Snakemake's stderr. The terminal is then on stdout.
BRIEF = "ALBUMEVENTS_SNAKEMAKE_OUTPUT"
# Snakemake gives a job's threads to OpenMP and BLAS, and Arrow and torch follow OpenMP.
OTHER_THREAD_LIMITS = ("OPENCV_FOR_THREADS_NUM", "RAYON_NUM_THREADS")


class Job:
    def __init__(self, snakemake: Any) -> None:
        self.context: RunContext = snakemake.config["context"]
        self.results, self.store = self.context.results, self.context.store
        self.root = self.context.root
        self.params = SimpleNamespace(
            **json.loads(Path(snakemake.input.params).read_bytes())["params"]
        )
        self.is_provisional = False
        """Set to True after a transient failure, so that the next run repeats this job."""


def run_stage_job(snakemake: Any) -> None:
    """Run the stage that the Snakefile planned for this job, on the job's files."""
    with run_job(snakemake) as job:
        name, context = snakemake.config["stage_jobs"][Path(snakemake.log[0]).stem]
        artifacts = FileArtifacts(_get_paths(snakemake.input), _get_paths(snakemake.output))
        context = replace(context, threads=snakemake.threads)
        job.is_provisional = not run_stage(name, context, artifacts)


@contextmanager
def run_job(snakemake: Any, *, needs_credentials: bool = False) -> Iterator[Job]:
    """Set up a job's log and record. A failure that the user can fix ends in a one-line message.

    Only a job on the submitting host may set `needs_credentials`, to get the Flickr key.
    """
    set_up_process(snakemake.log[0])
    context: RunContext = snakemake.config["context"]
    name = Path(snakemake.log[0]).stem
    failure = context.results / FAILURES / name
    try:
        # Snakemake has just created the directories of the job's outputs.
        restrict_results(context.results, context.store, context.readers)
        failure.parent.mkdir(parents=True, exist_ok=True)
        set_progress_file(context.results / PROGRESS)
        # A job that is killed cannot write this later.
        failure.write_text(
            f"The job `{name}` was killed, perhaps for lack of memory: {MEMORY_REMEDY}."
        )
        if needs_credentials:
            restore_credentials()
        if get_context_variable(snakemake.config["prefix"]) not in os.environ:
            _save_settings(context)
        with _recording_provenance(snakemake, context):
            try:
                yield (job := Job(snakemake))
            finally:  # An unmounted drive explains any other error too.
                context.drives.check_and_save(context.results)
        _write_marker(snakemake, job)
        failure.unlink()
    except (Exception, KeyboardInterrupt) as error:
        cause = find_actionable_cause(error) or _find_damaged_input(snakemake.input)
        log.log(logging.DEBUG if cause else logging.ERROR, "The job failed.", exc_info=True)
        line = format_error(cause or UserError(f"The job `{name}` failed: see {snakemake.log[0]}."))
        try:
            with failure.open("r+", errors="replace") as file:  # This works on a full disk.
                file.write(line)
                file.truncate()
        except OSError:
            sys.exit(line)
        sys.exit(1 if BRIEF in os.environ else line)
    finally:
        gc.freeze()  # Skips the garbage collection of all imported modules at exit.


def get_context_variable(prefix: Path | str) -> str:
    """Return the environment variable that names the context file, once a run has started."""
    return f"ALBUMEVENTS_CONTEXT_{compute_digest(str(prefix))}"


def _save_settings(context: RunContext) -> None:
    """Save the settings if a parent workflow imports this module without calling its `onstart`."""
    from albumevents.pipeline.saved_settings import save_settings

    if changes := save_settings(context.settings):
        log.warning("%s", changes)


def _get_paths(named_files: Any) -> dict[str, list[Path]]:
    return {
        name: [Path(files)] if isinstance(files, str) else [Path(file) for file in files]
        for name, files in named_files.items()
    }


@contextmanager
def _recording_provenance(snakemake: Any, context: RunContext) -> Iterator[None]:
    """Back up edited results, then write the provenance, if the job has a `record` output."""
    if not (record := snakemake.output.get("record")):
        yield
        return
    from albumevents.pipeline.provenance import back_up_edited_files, write_record

    results = context.results
    record, *files = (
        results / os.path.relpath(path, snakemake.config["prefix"])
        for path in (record, *snakemake.output)
    )
    files = [file for file in files if file != record and not file.is_relative_to(results / WORK)]
    for copy in back_up_edited_files(files, record, results):
        log.warning("Warning: a manually edited result was backed up as %s", copy)
    yield
    write_record(context.provenance, dict(snakemake.input.items()), files, record)


def _write_marker(snakemake: Any, job: Job) -> None:
    if marker := snakemake.output.get("done"):
        params = Path(snakemake.input.params)  # It is named by the job's fingerprint.
        Path(marker).write_text(params.stem + (", provisional" if job.is_provisional else ""))
        for obsolete in set(params.parent.glob("*.json")) - {params}:
            obsolete.unlink(missing_ok=True)


def _find_damaged_input(inputs: list[str]) -> BaseException | None:
    from albumevents.storage.arrays import load_tree
    from albumevents.storage.tables import read_table

    for path in map(Path, inputs):
        try:
            {".parquet": read_table, ".safetensors": load_tree}.get(path.suffix, Path.stat)(path)
        except MemoryError as error:
            return find_actionable_cause(error)
        except Exception:
            return UserError(
                f"{path.absolute()} is damaged: delete it and {RESUME_HINT}, or pass it to "
                "`--forcerun`."
            )
    return None


def set_up_process(log_file: str) -> None:
    """Configure a job's output streams, thread limits, signals and logging to `log_file`."""
    if BRIEF in os.environ:
        os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    if threads := os.environ.get("OMP_NUM_THREADS"):
        os.environ.update(dict.fromkeys(OTHER_THREAD_LIMITS, threads))
    # This lets the job save its progress.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    host, _, main_pid = os.environ.get(MAIN_PROCESS, "").partition(" ")
    if host == HOST_ID:
        threading.Thread(target=_exit_with_process, args=[int(main_pid)], daemon=True).start()

    logging.raiseExceptions = False  # On a full disk, each line of the log would be a traceback.
    (terminal := logging.StreamHandler()).setLevel(logging.INFO)
    log.addHandler(terminal)
    log.setLevel(logging.DEBUG)
    line_format = "%(asctime)s %(levelname)s %(message)s"
    with suppress(OSError):  # The next write fails too, and is reported.
        logging.basicConfig(filename=log_file, encoding="utf-8", format=line_format, force=True)
    logging.captureWarnings(True)


def _exit_with_process(pid: int) -> None:
    """Exit the job when Snakemake is killed, so that it cannot race with the next run."""
    while not has_process_ended(pid):
        time.sleep(0.2)
    with suppress(OSError):  # The line may hold a progress bar.
        print(f"\nError: Snakemake was killed: {RESUME_HINT}.", file=sys.stderr)
    os._exit(1)
