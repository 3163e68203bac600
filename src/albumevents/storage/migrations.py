"""The version of every stored format, the versioned reader, and the migrations between versions.

No other module knows an old format. Data that users cannot recompute has a migration from each
released version. Derived data has none: an old version is rejected, and one run recomputes it.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from albumevents.errors import UserError

VERSION_KEY = "format"
RERUN_ADVICE = "run the workflow again with the same settings, which encodes no photo twice"
# The exceptions that decoding or parsing raises for content of the wrong structure.
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

Document = dict[str, Any]


class OutdatedFormatError(UserError):
    """A file has an older version that has no migration, and must be recomputed."""


class DamagedFileError(UserError):
    """A file cannot be decoded or lacks required keys."""


@dataclass(frozen=True)
class StoredFormat:
    """The current `version` of a file format, and the `migrations` from its older versions.

    `migrations[n]` converts content of version n to version n + 1, and returns it. The content is
    whatever the format's reader passes to `migrate`: a decoded JSON document, or a database.
    """

    version: int
    migrations: Mapping[int, Callable[[Any], Any]] = field(default_factory=dict)

    def validate_not_newer(self, path: Path, version: int) -> None:
        """Raise `UserError` if `version`, read from `path`, is above the current version."""
        if version > self.version:
            raise UserError(
                f"{path} has format {version}, and this albumevents reads up to {self.version}: "
                "upgrade albumevents."
            )

    def migrate[Content](self, path: Path, version: int, content: Content) -> Content:
        """Convert `content`, read from `path` in `version`, to the current version.

        Raises `UserError` for a newer version, and `OutdatedFormatError` if a migration is missing.
        """
        self.validate_not_newer(path, version)
        for source_version in range(version, self.version):
            if source_version not in self.migrations:
                raise OutdatedFormatError(
                    f"{path} is from an earlier version of albumevents "
                    f"(format {version}, expected {self.version}): {RERUN_ADVICE}."
                )
            content = self.migrations[source_version](content)
        return content

    def read_json[Result](
        self,
        path: Path,
        parse: Callable[[Document], Result],
        *,
        recovery: str = f"delete it, and {RERUN_ADVICE}",
    ) -> Result:
        """Read the JSON object at `path`, migrate it, and return `parse(document)`.

        The file is not modified. If decoding, migrating or parsing fails, raises `DamagedFileError`
        with `recovery` as the advice to the user. An `OSError` is passed on.
        """
        try:
            document = json.loads(path.read_bytes())
            document = self.migrate(path.absolute(), document[VERSION_KEY], document)
            return parse(document | {VERSION_KEY: self.version})
        except PARSE_ERRORS as error:
            raise DamagedFileError(f"{path.absolute()} is damaged: {recovery}.") from error

    def prepare_database(self, path: Path, database: sqlite3.Connection, schema: str) -> None:
        """Create `schema` in the empty `database` at `path`, or migrate it, in one transaction.

        A migration must use `execute`, because `executescript` commits.
        """
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version == self.version:
            return
        self.validate_not_newer(path, version)
        with database:
            database.executescript(f"BEGIN; {'' if version else schema}")
            self.migrate(path, version or self.version, database)
            database.execute(f"PRAGMA user_version = {self.version}")


def _add_scoring_to_model_card(card: Document) -> Document:
    """Version 2 stores the scoring constants, which were fixed in version 1."""
    scoring = {
        "photo_temperature": 1,
        "sharpness": 1,
        "half_sharp_photos": 0,
        "presence_slope": None,
        "calendar_weight": 0,
        "words_weight": 0,
    }
    return card | {"scoring": scoring}


def _unconfirm_immich_tags(database: sqlite3.Connection) -> sqlite3.Connection:
    """Version 1 recorded a tag as done without reading it back, so Immich may have lost any."""
    database.execute("ALTER TABLE tags ADD COLUMN asset_updated_at TEXT")
    database.execute("UPDATE tags SET settled = 0")
    return database


def _rename_correction_samples(state: Document) -> Document:
    """Version 1 had only rows, each with a sample of its album's and its library's hashes."""
    keys = {"landmarks": "library_sample", "witnesses": "album_sample"}
    rows = {
        row_key: {keys.get(key, key): value for key, value in row.items() if value is not None}
        for row_key, row in state["rows"].items()
    }
    return {"rows": rows, "meant": {}, "albums": {}, "strays": ""}


class _CorrectionStateConverter:
    """Converts version 2 to 3, in which photos and albums have ids.

    Version 2 listed an album's photos by hash suffix, and had a path only for the photo of a row.
    Any other photo gets its album's name as its directory, which tells copies apart.
    """

    def __init__(self, state: Document) -> None:
        self.state = state
        self.albums: dict[str, Document] = {}
        self.photos: list[Document] = []
        self.photos_by_suffix: dict[str, list[Document]] = defaultdict(list)

    def convert_state(self) -> Document:
        albums = sorted(self.state["albums"].items(), key=lambda item: item[1][3])
        for key, (name, suffixes, _, is_missing) in albums:
            album_id = self._get_album_id(key)
            self.albums[key] |= {"detected_name": name, "is_missing": is_missing}
            present_photos = [self.photos_by_suffix[suffix][:1] for suffix in suffixes.split()]
            if (
                is_missing
                and 2 * present_photos.count([]) <= len(present_photos)
                and self._was_merged_into_other_album(key)
            ):
                for photo in chain.from_iterable(present_photos):
                    photo["album_id"] = album_id
                suffixes = " ".join(s for s in suffixes.split() if not self.photos_by_suffix[s])
            for suffix in suffixes.split():
                self._add_photo(f"{name}/", suffix, album_id, is_missing=is_missing)
        for suffix in self.state["strays"].split():
            self._add_photo("/", suffix, -1)
        corrections = [self._convert_row(key, row) for key, row in self.state["rows"].items()]
        for row in self.state["rows"].values():
            for photo_hash in (*row.get("library_sample", ()), *row.get("album_sample", ())):
                if not self.photos_by_suffix[photo_hash[-12:]]:
                    self._add_photo("/", photo_hash[-12:], None)
        members = [photo for photo in self.photos if photo["album_id"] is not None]
        photo_keys = ("photo_id", "path", "hash_suffix", "capture_time", "is_missing")
        return {
            "resolved_corrections": corrections,
            "albums": list(self.albums.values()),
            "photos": {key: [photo[key] for photo in self.photos] for key in photo_keys},
            "album_members": {
                "photo_id": [photo["photo_id"] for photo in members],
                "album_id": [photo["album_id"] for photo in members],
                "corrected_album_id": [photo["album_id"] for photo in members],
                "directory": [None] * len(members),
                "capture_time": [0] * len(members),
            },
        }

    def _get_roles(self, row_key: str) -> Document:
        """Return the keys of a row's albums. The rows of one action shared most of them."""
        resolved_by_key: dict[str, Document] = self.state["meant"]
        return resolved_by_key.get(row_key.partition(" ")[0], {}) | resolved_by_key.get(row_key, {})

    def _was_merged_into_other_album(self, album_key: str) -> bool:
        """Return True if a missing album's photos were filed with others, and were not deleted."""
        suffixes = self.state["albums"][album_key][1]
        return any(
            "path" in row
            and not row.get("deleted")
            and row["photo_hash"][-12:] in suffixes
            and album_key in self._get_roles(row_key).values()
            for row_key, row in self.state["rows"].items()
        )

    def _get_album_id(self, key: str | None) -> int | None:
        if not key:
            return None if key is None else -1
        creator = key.removeprefix("by:") if key.startswith("by:") else None
        album = {"album_id": len(self.albums), "created_by_correction_id": creator}
        album_id: int = self.albums.setdefault(key, album)["album_id"]
        return album_id

    def _add_photo(
        self, path: str, suffix: str, album_id: int | None, *, is_missing: bool = False
    ) -> Document:
        photo = {"photo_id": len(self.photos), "path": path, "hash_suffix": suffix}
        photo |= {"capture_time": 0, "is_missing": is_missing, "album_id": album_id}
        self.photos.append(photo)
        self.photos_by_suffix[suffix].append(photo)
        return photo

    def _convert_row(self, row_key: str, row: Document) -> Document:
        roles = {role: self._get_album_id(key) for role, key in self._get_roles(row_key).items()}
        references = {text: album_id for text, album_id in roles.items() if "#" in text}
        origin_id = roles.get("photo", next(iter(references.values()), None))
        return {
            "row_key": row_key,
            "written_path": row.get("written"),
            "photo_id": self._find_photo(row, origin_id)["photo_id"] if "path" in row else None,
            "album_id": roles.get("album"),
            "target_album_id": roles.get("into"),
            "source_album_id": roles.get("photo"),
            "references": references,
            "member_sample": [photo_hash[-12:] for photo_hash in row.get("album_sample", ())],
            "library_root": row.get("root"),
        }

    def _find_photo(self, row: Document, album_id: int | None) -> Document:
        """Return the photo of `row`: the album member that it most likely is, or a new one."""
        path, suffix, is_deleted = row["path"], row["photo_hash"][-12:], row.get("deleted", False)
        copies = self.photos_by_suffix[suffix]
        if known := [p for p in copies if p["path"] == path and p["is_missing"] >= is_deleted]:
            return known[0]
        candidates = [
            photo
            for photo in copies
            if photo["path"].endswith("/")
            and photo["is_missing"] >= is_deleted
            and (
                path.startswith(photo["path"])
                or not any(copy.startswith(photo["path"]) for copy in row.get("copies", ()))
            )
        ]
        photo = max(
            candidates,
            key=lambda p: (path.startswith(p["path"]), p["album_id"] == album_id),
            default=None,
        ) or self._add_photo(path, suffix, None, is_missing=is_deleted)
        photo |= {"path": path, "capture_time": row.get("taken", 0)}
        return photo


# Data that users cannot recompute, or only by encoding, training or crawling again.
CORRECTION_STATE_FORMAT = StoredFormat(
    3,
    {
        1: _rename_correction_samples,
        2: lambda state: _CorrectionStateConverter(state).convert_state(),
    },
)
CRAWL_MANIFEST_FORMAT = StoredFormat(1)
CRAWL_REVIEW_FORMAT = StoredFormat(1)
CRAWL_STATE_FORMAT = StoredFormat(1)
EMBEDDING_DATASET_FORMAT = StoredFormat(1)
EXPORT_MANIFEST_FORMAT = StoredFormat(1)
FEATURE_STORE_FORMAT = StoredFormat(1)
IMMICH_STATE_FORMAT = StoredFormat(2, {1: _unconfirm_immich_tags})
MODEL_FORMAT = StoredFormat(2, {1: _add_scoring_to_model_card})
PROVENANCE_FORMAT = StoredFormat(1)
SIDECAR_FORMAT = StoredFormat(1)
SAVED_SETTINGS_FORMAT = StoredFormat(1)

# Derived data.
DRIVES_FORMAT = StoredFormat(1)
FILE_MANIFEST_FORMAT = StoredFormat(1)
SNAPSHOT_FORMAT = StoredFormat(2)
