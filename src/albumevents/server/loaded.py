"""One run's library in memory, kept in sync with the corrections file."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.corrections.history import describe_lost_rows
from albumevents.errors import UserError
from albumevents.features.text_encoder import get_text_encoder
from albumevents.grouping.editor import Editor
from albumevents.library.labels import TRASHED
from albumevents.outputs.gallery.groups import Row, build_photo_records
from albumevents.pipeline.incremental import IncrementalPipeline, LibraryState
from albumevents.pipeline.snapshot import RunSnapshot, digest_snapshot
from albumevents.search import Searcher
from albumevents.server.media import Media
from albumevents.server.view import View
from albumevents.storage.layout import CORRECTION_STATE, SNAPSHOT

MAX_MATCHES, MAX_GUESSES = 500, 24


class LoadedLibrary:
    """The snapshot in `results`, with its corrections. Only `view` and `media` are thread-safe."""

    def __init__(self, results: Path) -> None:
        self.snapshot_signature = get_file_signature(results / SNAPSHOT)
        self.snapshot_digest, self.snapshot = digest_snapshot(results), RunSnapshot.load(results)
        snapshot, context = self.snapshot, self.snapshot.context
        if context.embeddings:
            raise UserError(f"A gallery needs photos, and {context.root} has only embeddings.")
        self._pipeline = IncrementalPipeline(snapshot, self.snapshot_digest)
        self.editor = Editor(
            snapshot.catalog,
            self._pipeline.prepare_grouping,
            root=context.root,
            csv_path=context.settings.corrections_csv,
            state_path=results / CORRECTION_STATE,
        )
        self._applied_signatures, self.corrections_digest = (
            self.get_csv_signatures(),
            self.editor.compute_digest(),
        )
        self.lost_notice = self._describe_lost_rows()
        state = self._pipeline.compute_initial_state(self.editor.get_grouped())
        self.view = View.from_state(context, state)
        self.searcher = self._create_searcher(state)
        self.media = Media(snapshot, _list_hidden_paths(state))

    def load_text_model(self) -> None:
        """Load the text encoder and keep it in memory, for searches and new album names."""
        with suppress(UserError, OSError):  # The first search reports the error.
            self._tower = get_text_encoder(self.snapshot.backbone)

    def warm_caches(self) -> None:
        """Load the text encoder and the search index."""
        self.load_text_model()
        with suppress(UserError, OSError):
            self.searcher.preload()
        pa.default_memory_pool().release_unused()

    def get_csv_signatures(self) -> list[object]:
        return [get_file_signature(path) for path in self.editor.watched_paths]

    def is_outdated(self) -> bool:
        """Return True if the corrections have changed on disk since they were applied."""
        return self.get_csv_signatures() != self._applied_signatures

    def apply_csv_changes(self) -> None:
        """Update `view` for the corrections file. A version that fails is not tried again."""
        signatures, previous_view = self.get_csv_signatures(), self.view
        try:
            if (grouped := self.editor.get_grouped()) is not previous_view.state.grouped:
                state = self._pipeline.update_albums(previous_view.state, grouped)
                hidden_paths = _list_hidden_paths(state)
                if is_visibility_changed := hidden_paths != self.media.hidden_paths:
                    self.media = Media(self.snapshot, hidden_paths)
                # Under a `limit`, any correction may add or remove photos.
                if is_visibility_changed or self.snapshot.newest_hashes is not None:
                    self.searcher = self._create_searcher(state)
                elif len(state.changed_photos):
                    self.searcher.update(state.photos, state.albums)
                self.view = previous_view.with_state(state)
                self.corrections_digest = self.editor.compute_digest()
            self.lost_notice = self._describe_lost_rows()
        finally:
            self._applied_signatures = signatures
            pa.default_memory_pool().release_unused()

    def list_corrections(self) -> list[Row]:
        """Return the entries of the page's list of corrections."""
        albums = self.view.state.albums.select(["album", "title"]).to_pydict()
        titles = dict(zip(albums["album"], albums["title"], strict=True))
        return [entry._asdict() for entry in self.editor.list_corrections(titles)]

    def search(self, query: str) -> Row:
        """Return the JSON of the albums and photos that match `query`."""
        (albums, photo_matches), is_fallback = self.searcher.search_with_fallback(
            query, MAX_MATCHES, MAX_GUESSES
        )
        photos, paths = (
            self.view.state.photos,
            pa.array([m.path for m in photo_matches], pa.string()),
        )
        records = build_photo_records(photos.filter(pc.is_in(photos["path"], paths)))
        by_path = {record["path"]: record for record in records}
        return {
            "albums": [match.album for match in albums],
            "photos": [by_path[match.path] for match in photo_matches if match.path in by_path],
            "guessed": is_fallback,
            "cut": len(photo_matches) == MAX_MATCHES,
        }

    def _describe_lost_rows(self) -> str | None:
        lost_rows = self.editor.find_lost_rows()
        return describe_lost_rows(lost_rows) if lost_rows else None

    def _create_searcher(self, state: LibraryState) -> Searcher:
        return Searcher(
            self.snapshot.context.results, state.photos, state.albums, self.snapshot.catalog
        )


def _list_hidden_paths(state: LibraryState) -> pa.Array:
    """Return the sorted paths of the hidden and the trashed photos."""
    trashed_paths = state.photos["path"].filter(pc.equal(state.photos["junk"], TRASHED))
    chunks = [*state.grouped.hidden["path"].chunks, *trashed_paths.chunks]
    return pa.chunked_array(chunks, pa.string()).combine_chunks().sort()


def get_file_signature(path: Path) -> object:
    """Return a value that changes whenever the file at `path` does, or None if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
