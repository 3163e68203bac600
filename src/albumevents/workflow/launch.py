"""Run Snakemake for the command, on the bundled workflow."""

import json
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import yaml
from platformdirs import site_config_path, user_config_path
from snakemake.cli import main as snakemake

from albumevents.ablations import validate_unique_keys
from albumevents.config import TEXT_KEYS
from albumevents.errors import UserError
from albumevents.pipeline.context import to_json
from albumevents.pipeline.saved_settings import get_inherited_settings
from albumevents.storage.files import write_text
from albumevents.storage.layout import WORK
from albumevents.workflow import SNAKEFILE
from albumevents.workflow.job import BRIEF
from albumevents.workflow.session import Hooks, build_checked_context, format_serve_hint, start_run

PROFILES = SNAKEFILE.parent / "profiles"
YAML_SAFE_VALUE = re.compile(r"""([A-Za-z~/][^#:]*(?<!['"]))?""")


def read_config(path: str) -> dict[str, object]:
    """Return the settings in the YAML file `path`, or raise `UserError` if it is invalid."""
    try:
        values = yaml.safe_load(text := Path(path).read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} must be a mapping of settings, each as `key: value`.")
    validate_unique_keys(text, path)
    return values


def run_all(values: Mapping[str, object], *, cores: int | None, verbose: bool) -> None:
    """Make the target `all`. Snakemake works in the results directory, and writes to no other."""
    if not (values.get("photos") or values.get("dataset") or get_inherited_settings(values)):
        results = values.get("results") or "results"
        raise UserError(f"{results} has no saved photo directory: pass PHOTOS.")
    context = build_checked_context(values)
    start_run(context, Path())
    os.chdir(context.results)
    # The Snakefile reads the other settings from the context that `start_run` has shared.
    source = {key: getattr(context.settings, key) for key in ("photos", "dataset")}
    write_text(to_json(source | {"results": "."}), config := Path(WORK, "config.json"))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    arguments = ["--workflow-profile", str(PROFILES / "default"), "--configfile", str(config)]
    run_snakemake([*arguments, "--cores", str(cores or "all")], brief=not verbose)


def run_snakemake(arguments: Sequence[str], *, brief: bool) -> None:
    """Run Snakemake in this process. If `brief`, its own messages go to a file while jobs run."""
    arguments = ["--snakefile", str(SNAKEFILE), *adapt_arguments(arguments)]
    if not brief:
        snakemake(arguments)
    descriptor, os.environ[BRIEF] = tempfile.mkstemp(".log", "snakemake-")
    log_file, terminal = Path(os.environ[BRIEF]), os.dup(sys.stderr.fileno())
    logging.getLogger("snakemake.logging").addFilter(errors := ErrorCollector())
    os.dup2(descriptor, sys.stderr.fileno())
    try:
        snakemake(arguments)
    except SystemExit as system_exit:
        status = system_exit.code
    finally:
        sys.stderr.flush()
        os.dup2(terminal, sys.stderr.fileno())
    output, hooks = log_file.read_text(errors="replace"), Hooks.latest
    if status and isinstance(status, int):
        cause = (errors.last_message or output).strip().removeprefix("Error: ")
        raise UserError(f"{cause} (Snakemake's messages are in {log_file})")
    if str(log_file) not in str(status):
        log_file.unlink()
    if status:
        sys.exit(status)
    if hooks and not hooks.has_started and hooks.planned_jobs.are_current():
        output = f"Nothing to be done: the results are current.\n{format_serve_hint(hooks.context)}"
    if not (hooks and hooks.has_started):
        print(output, end="", file=sys.stderr)


class ErrorCollector(logging.Filter):
    """Keeps the message of the last error that a logger receives, and passes every record."""

    last_message = ""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            self.last_message = record.getMessage()
        return True


def adapt_arguments(arguments: Sequence[str]) -> Iterator[str]:
    """Quote the names that `--config` would misread, and resolve the name of a bundled profile."""
    for previous, argument in pairwise(["", *arguments]):
        key, _, value = argument.partition("=")
        is_list = key in ("events", "exclude") and value.startswith("[")
        if key in (*TEXT_KEYS, "exclude") and not (is_list or YAML_SAFE_VALUE.fullmatch(value)):
            # The spaces keep Snakemake from stripping the quotes before it reads the YAML.
            name = value[1:-1] if value[0] == value[-1] and value[0] in "'\"" else value
            yield f"{key}= {json.dumps(name, ensure_ascii=False)} "
        elif key == "--profile" and value:
            yield f"--profile={_resolve_profile(value)}"
        else:
            yield _resolve_profile(argument) if previous == "--profile" else argument


def _resolve_profile(name: str) -> str:
    """Return the path of the bundled profile `name`, unless the user has one of that name."""
    directories = (Path(), user_config_path("snakemake"), site_config_path("snakemake"))
    is_user_profile = any((directory / name).exists() for directory in directories)
    return name if is_user_profile or not (PROFILES / name).is_dir() else str(PROFILES / name)
