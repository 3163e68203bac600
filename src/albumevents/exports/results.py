"""The tables of a labelled library, and the current state of its photo directory."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.concurrency import map_with_prefetch
from albumevents.corrections.sheet import ALBUM, PHOTO, compute_corrections_digest, read_corrections
from albumevents.corrections.state import find_removed_paths, load_state
from albumevents.errors import UserError
from albumevents.exports.report import Progress, format_count, format_example
from albumevents.library.catalog.hidden import read_hidden_reasons
from albumevents.library.catalog.paired_files import get_companion_reason
from albumevents.library.catalog.scan_cache import read_scanned_fingerprints
from albumevents.library.csv_values import PhotoFinder
from albumevents.library.file_names import get_file_kind, get_shot_key
from albumevents.library.labels import HIDDEN_PREFIX, HiddenReason
from albumevents.library.listing import Listing, list_directory
from albumevents.pipeline.saved_settings import read_saved_settings
from albumevents.search.content import ContentScorer
from albumevents.search.results import RERUN_HINT, read_search_table, validate_results_directory
from albumevents.storage import layout
from albumevents.storage.arrays import Floats
from albumevents.storage.files import compute_digest, compute_file_hash
from albumevents.storage.records import read_record

READER_COUNT = 4


def get_hashes_by_path(photos: pa.Table) -> dict[str, str]:
    return dict(zip(photos["path"].to_pylist(), photos["photo_hash"].to_pylist(), strict=True))


@dataclass(frozen=True)
class Results:
    """The tables and photo directory of a run, as input to an export.

    It caches the listing of the photo directory, so each export needs a new instance.
    """

    directory: Path
    photos: pa.Table
    albums: pa.Table
    hidden: pa.Table | None = None
    """The `path` and `reason` of each hidden photo. If None, they are read from `skipped.csv`."""

    @classmethod
    def load(cls, directory: Path | str = "results") -> Self:
        """Read the tables in `directory`. Raises `UserError` if they are missing or outdated."""
        directory = Path(directory).expanduser().absolute()
        record = read_record(directory / layout.RECORD)
        validate_results_directory(directory)
        photos, albums = (
            read_search_table(directory / name) for name in (layout.PHOTOS, layout.ALBUMS)
        )
        results = cls(directory, photos, albums)
        applied_digest = record.get("inputs", {}).get("corrections", compute_digest([]))
        if applied_digest != compute_corrections_digest(results.corrections_path):
            raise UserError(
                f"{results.corrections_path} has changed since the tables were written: "
                f"{RERUN_HINT}, or wait for the live gallery to write them."
            )
        return results

    @cached_property
    def settings(self) -> dict[str, Any]:
        record_path = self.directory / layout.RECORD
        settings: dict[str, Any] = read_record(record_path).get("settings", {})
        if not settings:
            raise UserError(f"{record_path} is missing or damaged: {RERUN_HINT}.")
        if settings.get("dataset"):
            raise UserError(
                f"{self.directory} describes a data set, which cannot be exported: "
                "label a photo directory with `albumevents annotate`."
            )
        # `label_photos` and a run that fails both save settings, and leave the old tables.
        saved_globs = read_saved_settings(self.directory).get("exclude", ())
        if new_globs := sorted(set(saved_globs).difference(settings.get("exclude", ()))):
            raise UserError(
                f"`{new_globs[0]}` was added to `exclude` since the tables were written: "
                f"{RERUN_HINT}."
            )
        return settings

    @property
    def root(self) -> Path:
        """The directory that the photos' paths are relative to. The demo has no `photos`."""
        return Path(self.settings.get("photos") or self.directory / layout.DRAWINGS)

    @property
    def store(self) -> Path:
        return Path(self.settings.get("store") or self.directory / layout.STORE)

    @property
    def corrections_path(self) -> Path:
        return Path(self.settings.get("corrections") or self.directory / layout.CORRECTIONS)

    @cached_property
    def catalog(self) -> pa.Table:
        """Some columns of the catalog, which also has the hidden photos."""
        columns = ["path", "photo_hash", "rating", "copy_of"]
        return read_search_table(self.directory / layout.CATALOG, columns)

    @cached_property
    def listing(self) -> Listing:
        """The current content of the photo directory."""
        try:
            return list_directory(self.root, self.settings.get("exclude", ()))
        except UserError:
            raise UserError(
                f"The photos are no longer in {self.root}: mount their drive, "
                "or run the workflow again on their new directory."
            ) from None

    @cached_property
    def signatures(self) -> dict[str, str]:
        """The current `PhotoFile.fingerprint` of each photo and sidecar, by path."""
        return {
            file.path: file.fingerprint for file in (*self.listing.photos, *self.listing.sidecars)
        }

    @cached_property
    def paired_files(self) -> dict[str, list[str]]:
        """By a photo's path, its RAW file and Live Photo video, which have no rows in `photos`."""
        paired, unreadable_paths = defaultdict(list), []
        skipped = read_search_table(self.directory / layout.SKIPPED_IN_SCAN, ["path", "reason"])
        for path, reason in zip(*skipped.to_pydict().values(), strict=True):
            if (prefix := get_companion_reason(path, "")) and reason.startswith(prefix):
                paired[reason.removeprefix(prefix)].append(path)
            elif prefix and path in self.signatures:
                unreadable_paths.append(path)
        # A file that the scan could not read is paired by its name alone.
        paths = self.photos["path"].to_pylist() if unreadable_paths else []
        paths_by_shot = {get_shot_key(path): path for path in paths}
        for path in (path for path in unreadable_paths if get_shot_key(path) in paths_by_shot):
            paired[paths_by_shot[get_shot_key(path)]].append(path)
        return dict(paired)

    @cached_property
    def hidden_hashes(self) -> dict[str, str]:
        """By path, the hash of each hidden photo to remove from earlier exports.

        A deleted photo is not among them: its export may be the copy that the user means to keep.
        Nor is one whose content is also that of a visible photo.
        """
        if not (reasons := self._hidden_reasons):
            return {}
        visible_hashes = set(self.photos["photo_hash"].to_pylist())
        rows = self.catalog.filter(pc.is_in(self.catalog["path"], pa.array(list(reasons))))
        return {
            row["path"]: row["photo_hash"]
            for row in rows.to_pylist()
            if row["photo_hash"] not in visible_hashes
            and HiddenReason.DELETED not in (reasons[row["path"]], reasons.get(row["copy_of"]))
        }

    @cached_property
    def _hidden_reasons(self) -> dict[str, str]:
        if self.hidden is None:
            return read_hidden_reasons(self.directory)
        rows = self.hidden.to_pylist()
        return {row["path"]: row["reason"].removeprefix(HIDDEN_PREFIX) for row in rows}

    @cached_property
    def removed_paths(self) -> set[str]:
        """The photos, with their copies, that are in no album because the user took them out."""
        rows = [
            row
            for row in read_corrections(self.corrections_path).values()
            if (row.applies_to, row.field, row.negate) == (PHOTO, ALBUM, True)
        ]
        if not rows:
            return set()
        hashes = get_hashes_by_path(self.photos.filter(self.photos["album"].is_null()))
        finder = PhotoFinder(list(hashes), self.root, self.corrections_path)
        written_paths = {row.path for row in rows if row.path}
        # The state follows a photo that was moved or edited after its row was written.
        state = load_state(self.directory / layout.CORRECTION_STATE)
        photo_ids = [row.photo_id for row in state.corrections if row.written_path in written_paths]
        is_named = np.isin(state.photos.photo_id, [key for key in photo_ids if key is not None])
        paths = list(state.photos.path[is_named])
        paths += (finder.find_photo(row.path) for row in rows if row.path and not row.photo_hash)
        named_hashes = {row.photo_hash for row in rows}.union(map(hashes.get, paths))
        return self._find_unassigned_shots(path for path in hashes if hashes[path] in named_hashes)

    def find_ungrouped_paths(self) -> set[str]:
        """Return the photos that corrections left in no album, also by dissolving their album."""
        paths = find_removed_paths(self.directory / layout.CORRECTION_STATE)
        return self._find_unassigned_shots(paths) | self.removed_paths

    def _find_unassigned_shots(self, paths: Iterable[str]) -> set[str]:
        """Return the files in no album that are one of `paths`, or of the same shot."""
        unassigned = self.photos.filter(self.photos["album"].is_null())
        shots = pc.coalesce(unassigned["copy_of"], unassigned["path"])
        named = shots.filter(pc.is_in(unassigned["path"], pa.array(list(paths), pa.string())))
        return set(unassigned["path"].filter(pc.is_in(shots, named)).to_pylist())

    def find_unlabelled_paths(self) -> set[str]:
        """Return the visible files that the tables lack: new, unreadable, or beyond a `limit`."""
        skipped_paths = (path for path, _ in self.listing.skipped if get_file_kind(path))
        paths = {*(file.path for file in self.listing.photos), *skipped_paths}
        labelled_paths = self.photos["path"].to_pylist()
        return paths.difference(labelled_paths, self._hidden_reasons, *self.paired_files.values())

    def get_ratings(self, photos: pa.Table) -> pa.ChunkedArray:
        indices = pc.index_in(photos["path"], self.catalog["path"])
        return self.catalog["rating"].take(indices).fill_null(0)

    def load_embeddings(self, photos: pa.Table) -> Floats:
        store = ContentScorer(self.directory, resident=False).store
        return store.read_matrix(photos["photo_hash"].to_pylist())

    def validate_unchanged(self, photos: pa.Table, progress: Progress) -> None:
        """Raise `UserError` if a file of `photos` is missing or has changed since the scan.

        Only files whose size or times differ are hashed.
        """
        hashes = get_hashes_by_path(photos)
        signatures, old_signatures = (
            self.signatures,
            read_scanned_fingerprints(self.directory / layout.SCAN_CACHE),
        )
        paths = [
            *hashes,
            *(paired for path in hashes for paired in self.paired_files.get(path, ())),
        ]
        if missing := [path for path in paths if path not in signatures]:
            raise UserError(
                f"Since the last run, {format_count(len(missing), 'file')} went missing from "
                f"{self.root}{format_example(missing)}: mount any absent drive, or {RERUN_HINT}."
            )

        def has_changed(path: str) -> bool:
            old_signature, file = old_signatures.get((path, hashes[path]), ""), self.root / path
            # Creating a hard link, as an export may, changes only the file's ctime.
            has_same_mtime = old_signature.rpartition(":")[0] == signatures[path].rpartition(":")[0]
            is_linked = has_same_mtime and file.stat().st_nlink > 1
            return not is_linked and compute_file_hash(file) != hashes[path]

        modified_paths = [
            path
            for path, key in hashes.items()
            if old_signatures.get((path, key)) != signatures[path]
        ]
        changed, checks = (
            [],
            map_with_prefetch(
                has_changed, modified_paths, worker_count=READER_COUNT, max_pending=2 * READER_COUNT
            ),
        )
        for done_count, (path, is_changed) in enumerate(
            zip(modified_paths, checks, strict=True), 1
        ):
            if is_changed:
                changed.append(path)
            progress("Checking", done_count, len(modified_paths))
        if changed:
            raise UserError(
                f"Since the last run, {format_count(len(changed), 'photo')} changed in {self.root}"
                f"{format_example(changed)}: {RERUN_HINT}."
            )
