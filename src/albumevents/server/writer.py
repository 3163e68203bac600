"""Write the server's tables and gallery to the results directory, in a worker process.

In a thread, that work would delay every request.
"""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from albumevents.errors import UserError
from albumevents.outputs.table_files import RECORDED_FILES, write_tables
from albumevents.outputs.tables import Labels, build_skipped_table, sort_tables
from albumevents.pipeline.artifacts import ALBUMS_TABLE, CORRECTIONS, PHOTOS_TABLE, MemoryArtifacts
from albumevents.pipeline.fingerprint import invalidate_job
from albumevents.pipeline.incremental import refresh_snapshot
from albumevents.pipeline.provenance import updating_record
from albumevents.pipeline.runner import run_stage
from albumevents.pipeline.snapshot import RunSnapshot, digest_snapshot, mark_tables_current
from albumevents.storage import layout
from albumevents.storage.locks import try_lock_tables
from albumevents.workflow.failures import find_actionable_cause, format_error

NICENESS = 10


@dataclass(frozen=True)
class WriteRequest:
    """The tables to write, and the digests of what they were computed from."""

    results: Path
    snapshot_digest: str
    fingerprint: str
    corrections_digest: str | None
    corrections: pa.Table
    hidden: pa.Table
    albums: pa.Table
    photos: pa.Table
    """The rows of the photo table. Like `albums`, they are unsorted."""


def write_results_in_worker(request: WriteRequest) -> None:
    """Call `write_results` in a new process, which returns its memory when it ends."""
    # The worker's interpreter would otherwise import from the working directory as it starts.
    os.environ["PYTHONSAFEPATH"] = "1"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up_worker) as pool:
        try:
            pool.submit(_write_with_error_message, request).result()
        except BrokenProcessPool:
            raise UserError(
                "The writer process was killed, perhaps for lack of memory: close other "
                "programs, and restart `albumevents serve`."
            ) from None


def write_results(request: WriteRequest) -> None:
    """Write the tables, unless a run is active or has replaced the snapshot since `request`."""
    results, snapshot = request.results, RunSnapshot.load(request.results)
    refreshed = refresh_snapshot(snapshot)
    with try_lock_tables(results) as is_locked:
        if not is_locked or digest_snapshot(results) != request.snapshot_digest:
            return
        # The next run must repeat these jobs, even if the corrections are undone by then.
        for job in ("group_photos", "export_tables", "build_gallery"):
            invalidate_job(results, job)
        if refreshed:
            refreshed.save()  # The server loads it, as after a run.
            return
        context, corrections = replace(snapshot.context, threads=1), request.corrections
        skipped = build_skipped_table(
            snapshot.catalog, snapshot.skipped, snapshot.failures, request.hidden
        )
        labels = Labels(*sort_tables(request.albums, request.photos), skipped)
        files, digest = [results / name for name in RECORDED_FILES], request.corrections_digest
        with updating_record(results / layout.RECORD, files, results, digest):
            write_tables(
                labels, corrections, results, root=context.root, backbone=snapshot.backbone
            )
        if (page := results / layout.GALLERY_PAGE).exists():
            artifacts = MemoryArtifacts()
            artifacts.put(PHOTOS_TABLE, labels.photos)
            artifacts.put(ALBUMS_TABLE, labels.albums)
            artifacts.put(CORRECTIONS, corrections)
            with updating_record(page.with_name(layout.RECORD), [page], results, digest):
                run_stage("build_gallery", context, artifacts)
        mark_tables_current(results, request.fingerprint)


def _write_with_error_message(request: WriteRequest) -> None:
    """Run the write `request`, and convert a failure to its message.

    An exception loses its `__cause__` on the way to the server, so that is examined here.
    """
    try:
        write_results(request)
    except Exception as error:
        if cause := find_actionable_cause(error):
            raise UserError(format_error(cause).removeprefix("Error: ")) from None
        raise


def _set_up_worker() -> None:
    os.setsid()  # This lets the worker finish after Ctrl-C in the server's terminal.
    os.nice(NICENESS)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # It would show progress bars.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
