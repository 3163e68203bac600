"""The server's state of a results directory, across corrections, manual edits and runs."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from albumevents.corrections.actions import Action
from albumevents.errors import UserError
from albumevents.outputs.gallery.groups import Row
from albumevents.pipeline.fingerprint import digest_package
from albumevents.pipeline.snapshot import are_tables_current
from albumevents.progress import read_progress
from albumevents.server.loaded import LoadedLibrary, get_file_signature
from albumevents.server.media import Media
from albumevents.server.view import View
from albumevents.server.writer import WriteRequest, write_results_in_worker
from albumevents.storage.layout import PROGRESS, RECORD, SNAPSHOT
from albumevents.storage.locks import is_run_active
from albumevents.storage.records import read_record
from albumevents.workflow.failures import explain_server_error

# A browser tab may still request the data chunks of this many previous views.
MAX_RETAINED_VIEWS = 5
# The messages for the background steps that can fail.
APPLY_FAILURE = "The corrections cannot be applied"
LOAD_FAILURE = "The new results cannot be loaded"
WRITE_FAILURE = "The tables cannot be updated"


class LiveLibrary:
    """Thread-safe access to the library in `results`. `write` writes the tables to disk."""

    def __init__(
        self, results: Path, write: Callable[[WriteRequest], None] = write_results_in_worker
    ) -> None:
        self.results, self._write, self._package_digest = results, write, digest_package()
        # One thread does all the computing. Each further one would keep 50 MB of freed memory.
        self._worker = ThreadPoolExecutor(1)
        self.loaded = self._worker.submit(LoadedLibrary, results).result()
        self._last_load_attempt: object = None
        self._previous_chunks: deque[dict[str, bytes]] = deque(maxlen=MAX_RETAINED_VIEWS)
        self._errors: dict[str, str] = {}

    def get_current_view(self) -> View:
        """Return the view for the corrections file, or the last valid view if that is invalid."""
        return (
            self._run_in_worker(lambda loaded: loaded.view)
            if self.loaded.is_outdated()
            else self.loaded.view
        )

    def get_data_chunk(self, name: str) -> bytes | None:
        """Return the data file `name` of the current or a recent view, or None."""
        chunk_sets = (self.loaded.view.pieces, *self._previous_chunks.copy())
        return next((chunks[name] for chunks in chunk_sets if name in chunks), None)

    def add_correction(self, action: Action) -> Row:
        """Save and apply `action`. Return the new `version` and the affected `album`."""
        return self._run_in_worker(
            lambda loaded: self._build_edit_response(loaded.editor.save_action(action))
        )

    def undo_correction(self, correction_id: str) -> Row:
        """Remove a correction. Return the new `version` and the affected `album`."""
        return self._run_in_worker(
            lambda loaded: self._build_edit_response(loaded.editor.undo_correction(correction_id))
        )

    def restore_lost_corrections(self) -> Row:
        """Append the rows that have vanished from the CSV file to it again."""
        self._run_in_worker(lambda loaded: loaded.editor.restore_lost_rows())
        return self._run_in_worker(lambda _: self._build_edit_response(None))

    def discard_lost_corrections(self) -> Row:
        """Stop offering the rows that have vanished from the CSV file."""
        self._run_in_worker(lambda loaded: loaded.editor.discard_lost_rows())
        return self._run_in_worker(lambda _: self._build_edit_response(None))

    def list_corrections(self) -> list[Row]:
        return self._run_in_worker(LoadedLibrary.list_corrections)

    def search(self, query: str) -> Row:
        return self._run_in_worker(lambda loaded: loaded.search(query))

    def warm_caches(self) -> None:
        """Load the text encoder and the search index, so that the first search is fast."""
        self._run_in_worker(LoadedLibrary.warm_caches)

    def get_status(self) -> Row:
        """Return the JSON that the page polls: the version, a run's progress, and any error."""
        run = None
        if is_run_active(self.results):
            text, fraction = read_progress(self.results / PROGRESS) or (
                "Updating the library",
                None,
            )
            run = {"text": text, "share": fraction}
        elif self._has_new_results():
            run = {"text": "Loading the new results", "share": None}
        return {
            "version": self.loaded.view.version,
            "run": run,
            "lost_corrections": self.loaded.lost_notice,
            "tables_current": self.tables_current,
            "problem": next(iter(self._errors.copy().values()), None),
        }

    @property
    def tables_current(self) -> bool:
        """True if the tables on disk, and their record, reflect the current corrections."""
        loaded, record = self.loaded, read_record(self.results / RECORD)
        if loaded.is_outdated() or not are_tables_current(
            self.results, loaded.view.state.fingerprint
        ):
            return False
        return not record or record["inputs"].get("corrections") == loaded.corrections_digest

    def load_new_results(self) -> None:
        """Load the results of a run that has ended. The old ones are served in the meantime."""
        if not self._has_new_results() or is_run_active(self.results):
            return
        attempt = self._get_load_attempt()
        with self._recording_failure(LOAD_FAILURE):
            loaded = LoadedLibrary(self.results)
            loaded.load_text_model()  # While the previous library still keeps it in memory.
            self._run_in_worker(lambda _: self._replace_loaded_library(loaded))
            self.warm_caches()
        self._last_load_attempt = attempt

    def write_tables(self) -> bool:
        """Write the tables, unless they are current or a run is active. Return False on failure."""
        with self._recording_failure(WRITE_FAILURE):
            is_due = not (self.tables_current or is_run_active(self.results))
            if (
                is_due and digest_package() != self._package_digest
            ):  # The writer would run the new code.
                raise UserError("albumevents has been updated: start `albumevents serve` again.")
            if is_due and (request := self._run_in_worker(self._build_write_request)):
                self._write(request)
        return WRITE_FAILURE not in self._errors

    def _run_in_worker[Result](self, task: Callable[[LoadedLibrary], Result]) -> Result:
        """Run `task` in the worker thread, after applying any change of the corrections file."""

        def run_task() -> Result:
            if self.loaded.is_outdated():
                self._apply_csv_changes()
            return task(self.loaded)

        return self._worker.submit(run_task).result()

    def _replace_loaded_library(self, loaded: LoadedLibrary) -> None:
        self._retain_chunks(self.loaded.view, self.loaded.media, loaded)
        self.loaded = loaded
        self._apply_csv_changes()

    def _build_write_request(self, loaded: LoadedLibrary) -> WriteRequest | None:
        if APPLY_FAILURE in self._errors or loaded.snapshot_signature != get_file_signature(
            self.results / SNAPSHOT
        ):
            return None
        loaded.editor.persist_state()
        state = loaded.view.state
        grouped = state.grouped
        tables = grouped.corrections, grouped.hidden, state.albums, state.photos
        return WriteRequest(
            self.results,
            loaded.snapshot_digest,
            state.fingerprint,
            loaded.corrections_digest,
            *tables,
        )

    def _build_edit_response(self, album: str | None) -> Row:
        self._apply_csv_changes()
        if message := self._errors.get(APPLY_FAILURE):
            raise UserError(f"The correction is saved. {message}")
        return {"version": self.loaded.view.version, "album": album}

    def _apply_csv_changes(self) -> None:
        old_view, old_media = self.loaded.view, self.loaded.media
        with self._recording_failure(APPLY_FAILURE):
            self.loaded.apply_csv_changes()
        if self.loaded.view.version != old_view.version:
            self._retain_chunks(old_view, old_media, self.loaded)

    def _retain_chunks(self, old_view: View, old_media: Media, current: LoadedLibrary) -> None:
        """Keep the data of `old_view` for open tabs, unless it may list a photo now hidden."""
        if old_media.hidden_paths == current.media.hidden_paths:
            self._previous_chunks.appendleft(old_view.pieces)
        else:
            self._previous_chunks.clear()

    def _has_new_results(self) -> bool:
        """Return True for a new snapshot. After a failed load, it or the CSV file must change."""
        is_new = get_file_signature(self.results / SNAPSHOT) not in (
            self.loaded.snapshot_signature,
            None,
        )
        return is_new and self._get_load_attempt() != self._last_load_attempt

    def _get_load_attempt(self) -> object:
        return get_file_signature(self.results / SNAPSHOT), self.loaded.get_csv_signatures()

    @contextmanager
    def _recording_failure(self, failure: str) -> Iterator[None]:
        """Report an exception in the status under `failure`, until the same step succeeds."""
        try:
            yield
        except Exception as error:
            self._errors[failure] = f"{failure}. {explain_server_error(error)}"
        else:
            self._errors.pop(failure, None)
