"""The Snakefile's side of a run: planning, and the hooks at its start and end."""

import glob
import os
import shlex
import shutil
import signal
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import psutil

from albumevents.errors import RESUME_HINT, UserError
from albumevents.pipeline.artifacts import get_network_paths
from albumevents.pipeline.context import RunContext, parse_run_context, to_json
from albumevents.pipeline.planning import (
    build_run_context,
    prepare_results,
    validate_results_directory,
)
from albumevents.pipeline.saved_settings import (
    NETWORK_KEYS,
    describe_inherited_settings,
    get_inherited_settings,
    resolve_settings,
    save_settings,
)
from albumevents.storage.files import write_text
from albumevents.storage.layout import (
    CATALOG_RECORD,
    CORRECTIONS_HISTORY,
    DEMO,
    FAILURES,
    RECORDS,
    SAVED_SETTINGS,
    SNAPSHOT,
    SUMMARIES,
    WORK,
)
from albumevents.storage.locks import acquire_results_lock
from albumevents.storage.partial_files import HOST_ID
from albumevents.storage.records import read_record
from albumevents.workflow.credentials import withhold_credentials
from albumevents.workflow.failures import adapt_to_memory_limit, format_error
from albumevents.workflow.job import BRIEF, MAIN_PROCESS, get_context_variable
from albumevents.workflow.params import PlannedJobs

CONTEXT_FILE = f"{WORK}/context.json"


def get_results_prefix(config: Mapping[str, Any]) -> Path:
    """Return the output directory as the user spelt it, so that its files can be targets."""
    values = _parse_nulls(config)
    directory = Path(os.path.expanduser(str(values.get("results") or "results")))  # noqa: PTH111
    # Snakemake would put its backup of a result among the user's files.
    if directory.parts.count("..") > 1:
        directory = directory.resolve()
    if {"{", "}"} & set(str(directory)):
        sys.exit(f"Error: Snakemake would find a wildcard in {directory}: set `results` elsewhere.")
    with _reporting_user_errors():
        return directory / DEMO if _is_demo(values) else directory


def plan_run(config: Mapping[str, Any], prefix: Path) -> RunContext:
    """Return the run's context. `prefix` is `get_results_prefix`, under a module's own prefix."""
    _prepare_job_environment()
    with _reporting_user_errors():
        if path := os.environ.get(get_context_variable(prefix)):
            context = parse_run_context(Path(path).read_text("utf-8"))
        else:
            values = _parse_nulls(config)
            _validate_untruncated_names(values)
            if is_demo := _is_demo(values):
                values["photos"] = None
            if isinstance(results := values.get("results"), str | Path | None) and results != "":
                values["results"] = prefix.parent if is_demo else prefix
            context = build_checked_context(values)
        withhold_credentials(share_with_local_jobs=context.settings.crawls)
    return replace(context, stores_thumbnails=context.settings.has_gallery)


def build_checked_context(requested_values: Mapping[str, Any]) -> RunContext:
    """Plan a workflow run with `requested_values`, and print the saved settings that it uses."""
    settings = resolve_settings(requested_values)
    validate_results_directory(settings.output_directory)
    context = build_run_context(settings)
    _print_line(describe_inherited_settings(requested_values))
    return context


def start_run(context: RunContext, prefix: Path) -> None:
    """Lock the results, save the settings, and share `context` with the jobs.

    Each job on a cluster starts a Snakemake of its own, which would list the library again.
    """
    acquire_results_lock(context.results)  # Held until this process ends.
    prepare_results(context)
    _print_line(save_settings(context.settings))
    write_text(to_json(context), path := context.results / CONTEXT_FILE)
    os.environ[get_context_variable(prefix)] = str(path)


def format_command(*arguments: object) -> str:
    """Return an `albumevents` command line for a shell. Under `make` it is not on `PATH`."""
    installed = Path(sysconfig.get_path("scripts"), "albumevents")
    needs_path = installed.exists() and shutil.which(installed.name) != str(installed)
    return shlex.join(map(str, [installed if needs_path else installed.name, *arguments]))


def format_serve_hint(context: RunContext) -> str:
    """Return the last line of a run's output, or an empty string if it left nothing to serve."""
    if context.embeddings or not (context.results / SNAPSHOT).exists():
        return ""
    command = format_command("serve", "--results", context.results)
    return f"To search and correct the albums: {command}\n"


class Hooks:
    """The Snakefile's `onstart`, `onsuccess` and `onerror`."""

    latest: ClassVar["Hooks | None"] = None
    """The latest instance, for the command: Snakemake calls no hook if no job needs to run."""

    def __init__(self, context: RunContext, prefix: Path, planned_jobs: PlannedJobs) -> None:
        self.context, self.planned_jobs, self.has_started = context, planned_jobs, False
        self._prefix, self._results = prefix, context.results
        self._initial_records = {name: read_record(self._results / name) for name in RECORDS}
        self._initial_summaries, Hooks.latest = self._list_summaries(), self

    def handle_start(self) -> None:
        self.has_started = True
        # The command may have done so already.
        if get_context_variable(self._prefix) not in os.environ:
            with _reporting_user_errors():
                start_run(self.context, self._prefix)
        shutil.rmtree(self._results / FAILURES, ignore_errors=True)
        signal.signal(signal.SIGTERM, _stop_jobs)

    def handle_success(self) -> None:
        os.environ.pop(get_context_variable(self._prefix), None)
        with _reporting_user_errors():
            for _, path in sorted(self._list_summaries() - self._initial_summaries):
                print(f"\n{path.read_text('utf-8')}", file=sys.stderr)
            if (self._results / CORRECTIONS_HISTORY).exists():
                from albumevents.corrections.history import summarise_lost_rows  # Slow to import.

                csv_path = self.context.settings.corrections_csv
                print(summarise_lost_rows(csv_path, self._results), end="", file=sys.stderr)
            print(format_serve_hint(self.context), end="", file=sys.stderr)

    def handle_error(self) -> NoReturn:
        os.environ.pop(get_context_variable(self._prefix), None)
        with suppress(UserError, OSError), _reporting_to_terminal():
            self._revert_network_settings()
        messages = sorted(path.read_text() for path in (self._results / FAILURES).glob("*"))
        line = next(filter(None, messages), None) or self._diagnose_failure()
        unchanged = [
            os.path.dirname(name) or "tables"  # noqa: PTH120
            for name, record in self._initial_records.items()
            if record and name != CATALOG_RECORD and read_record(self._results / name) == record
        ]
        if unchanged:
            names = ", ".join(unchanged)
            line += f" The results in {self._results} are from the run before: {names}."
        sys.exit(f"\nError: {line.removeprefix('Error: ')}")

    def _revert_network_settings(self) -> None:
        """Revert the saved network settings, so that no run inherits an unfetchable name."""
        context = self.context
        is_fetched = all((self._results / path).exists() for path in get_network_paths(context))
        if not is_fetched and (self._results / SAVED_SETTINGS).exists():
            previous = {key: context.previous_settings.get(key) for key in NETWORK_KEYS}
            _print_line(save_settings(context.settings, previous))

    def _diagnose_failure(self) -> str:
        """Explain a failure for which no job has left a message."""
        if not self._results.is_dir():
            return (
                f"The results directory {self._results} no longer exists: restore it, and "
                f"{RESUME_HINT}."
            )
        if not shutil.disk_usage(self._results).free:
            return f"{self._results}: No space left. Free disk space, and {RESUME_HINT}."
        return f"The run stopped early: see {os.environ.get(BRIEF, 'the messages above')}."

    def _list_summaries(self) -> set[tuple[int, Path]]:
        return {(path.stat().st_mtime_ns, path) for path in self._results.glob(f"{SUMMARIES}/*")}


def _prepare_job_environment() -> None:
    os.environ[MAIN_PROCESS] = f"{HOST_ID} {os.getpid()}"
    adapt_to_memory_limit()
    # Otherwise an active venv would hide a job's conda environment.
    os.environ.pop("CONDA_SHLVL", None)
    # Snakemake puts `sys.executable` into each job's shell command without quoting it, and has no
    # setting for another interpreter. Without this, no job starts from a path with a space.
    if Path(sys.executable).exists() and (quoted := shlex.quote(sys.executable)) != sys.executable:
        sys.executable = quoted


@contextmanager
def _reporting_user_errors() -> Iterator[None]:
    try:
        with _reporting_to_terminal():
            yield
    except (UserError, OSError) as error:
        sys.exit(format_error(error))


def _reporting_to_terminal() -> AbstractContextManager[object]:
    return redirect_stderr(sys.stdout if BRIEF in os.environ else sys.stderr)


def _print_line(line: str) -> None:
    if line:
        print(line, file=sys.stderr, flush=True)


def _parse_nulls(config: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `null`, which Snakemake's `--config` passes as a string, to None."""
    return {key: None if value == "null" else value for key, value in config.items()}


def _is_demo(values: Mapping[str, Any]) -> bool:
    if values.get("photos") is not None or values.get("dataset") is not None:
        return False
    return "photos" not in get_inherited_settings(values)


def _validate_untruncated_names(values: Mapping[str, Any]) -> None:
    """Reject a path that `--config` may have truncated, as `Rome #2` to `Rome`."""
    for key in ("photos", "dataset", "results"):
        if isinstance(name := values.get(key), str) and not name.endswith("/"):
            for match in glob.glob(f"{glob.escape(os.path.expanduser(name))} #*"):  # noqa: PTH111, PTH207
                raise UserError(
                    f"`{key}` may be truncated: pass `{name}/`, or put `{match}` in a config file."
                )


def _stop_jobs(*_: object) -> NoReturn:
    """Handle SIGTERM like Ctrl-C. Snakemake would wait for an extraction that takes hours."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            # A job's shell keeps running, to wait for the job.
            if child.name() not in ("bash", "sh") or not child.children():
                child.terminate()
    raise KeyboardInterrupt
