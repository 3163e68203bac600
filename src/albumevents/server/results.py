"""Find the results directory to serve, or name the command that completes it."""

import json
from pathlib import Path

from albumevents.errors import UserError
from albumevents.pipeline.saved_settings import remove_defaults
from albumevents.pipeline.snapshot import is_snapshot_outdated
from albumevents.storage import layout
from albumevents.storage.locks import is_run_active
from albumevents.storage.records import Provenance, read_record
from albumevents.workflow.session import format_command


def find_served_directory(results: Path) -> Path:
    """Return `results`, or its demo if it has no tables. Raises `UserError` without a snapshot."""
    if not (results / layout.PHOTOS).exists() and (results / layout.DEMO / layout.PHOTOS).exists():
        results /= layout.DEMO
    record = read_record(results / layout.RECORD)  # It refuses the results of a newer version.
    if (results / layout.SNAPSHOT).exists() and not is_snapshot_outdated(results):
        return results
    if is_run_active(results):
        raise UserError(f"A run is still computing the albums in {results}: wait for it to finish.")
    if not record:
        raise UserError(
            f"{results} has no albums: name a results directory with --results, or first run "
            + format_command("annotate", "PHOTOS", "--out", results)
        )
    raise UserError(
        f"The results in {results} are from an earlier version, or incomplete. "
        "To update them, which encodes no photo twice, run " + format_rerun_command(record, results)
    )


def format_rerun_command(record: Provenance, results: Path) -> str:
    """Return the command that repeats the run of `record` in `results`."""
    settings = remove_defaults(record["settings"])
    if "photos" in settings:  # The results directory has saved the other settings.
        command = ["annotate", "--out", results]
        settings = {key: settings[key] for key in ("limit", "quick") if key in settings}
    elif dataset := settings.pop("dataset", None):
        command = ["train", dataset, "--out", results]
    else:
        return format_command("run", "--config", "photos=null", f"results={results.parent}")
    for key, value in settings.items():
        command += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    return format_command(*command)
