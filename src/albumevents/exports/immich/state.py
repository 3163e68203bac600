"""The database of exported albums and tags.

Each change is recorded before its request is sent, and again once it is confirmed. Immich's ids
are globally unique, so one database serves any number of servers, accounts and URLs.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from albumevents.errors import UserError
from albumevents.storage.layout import IMMICH, IMMICH_LOCK
from albumevents.storage.locks import FileLock
from albumevents.storage.migrations import IMMICH_STATE_FORMAT

SCHEMA = """
    CREATE TABLE albums (token TEXT PRIMARY KEY, record TEXT);
    CREATE TABLE tags (
        value TEXT, asset TEXT, settled INT, asset_updated_at TEXT, PRIMARY KEY (value, asset)
    ) WITHOUT ROWID;
"""
# The stored status of an asset in an album.
ADDING, EXPORTED, REMOVING = "adding", "ours", "removing"
USER_ADDED, USER_REMOVED = "added", "removed"
DESCRIPTION_PREFIX = "Made by albumevents"
# The JSON key in the column `albums.record` for each field of `AlbumRecord`.
ALBUM_KEYS = {
    "token": "token",
    "album_id": "id",
    "names": "names",
    "cover_ids": "covers",
    "asset_statuses": "assets",
}


@dataclass
class AlbumRecord:
    """An album that an export created."""

    token: str
    album_id: str | None = None
    """Immich's album id, or None until the response to the album's creation has arrived."""
    names: list[str] = field(default_factory=list)
    """The exported name and any pending one. Any other name was set by the user."""
    cover_ids: list[str | None] = field(default_factory=list)
    asset_statuses: dict[str, str] = field(default_factory=dict)

    @property
    def description(self) -> str:
        return f"{DESCRIPTION_PREFIX} ({self.token})"


class TagRecord(NamedTuple):
    """The state of one tag on one asset."""

    is_confirmed: bool
    """True once the tag was read back after Immich had processed the asset."""
    asset_updated_at: str | None = None
    """The asset's `updatedAt` before the pending request, if one was sent."""


class ExportState:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def load_albums(self) -> list[AlbumRecord]:
        rows = self._database.execute("SELECT record FROM albums ORDER BY token")
        return [
            AlbumRecord(**{name: stored[key] for name, key in ALBUM_KEYS.items()})
            for stored in (json.loads(text) for (text,) in rows)
        ]

    def save_album(self, record: AlbumRecord) -> None:
        stored = {key: getattr(record, name) for name, key in ALBUM_KEYS.items()}
        statement = "REPLACE INTO albums (token, record) VALUES (?, ?)"
        self._execute_many(statement, [(record.token, json.dumps(stored))])

    def delete_album(self, record: AlbumRecord) -> None:
        self._execute_many("DELETE FROM albums WHERE token = ?", [(record.token,)])

    def load_tags(self) -> dict[str, dict[str, TagRecord]]:
        """Return the records by tag value and asset id."""
        records: dict[str, dict[str, TagRecord]] = defaultdict(dict)
        rows = self._database.execute("SELECT value, asset, settled, asset_updated_at FROM tags")
        for value, asset_id, is_confirmed, asset_updated_at in rows:
            records[value][asset_id] = TagRecord(bool(is_confirmed), asset_updated_at)
        return records

    def save_tags(self, records: Iterable[tuple[str, str, TagRecord]]) -> None:
        """Store each `(tag value, asset id, record)` in one transaction."""
        self._execute_many(
            "REPLACE INTO tags (value, asset, settled, asset_updated_at) VALUES (?, ?, ?, ?)",
            (
                (value, asset_id, record.is_confirmed, record.asset_updated_at)
                for value, asset_id, record in records
            ),
        )

    def delete_tags(self, keys: Iterable[tuple[str, str]]) -> None:
        """Delete the record of each `(tag value, asset id)` in one transaction."""
        self._execute_many("DELETE FROM tags WHERE value = ? AND asset = ?", keys)

    def _execute_many(self, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        with self._database:
            self._database.executemany(statement, rows)


@contextmanager
def open_state(results_directory: Path, *, dry_run: bool) -> Iterator[ExportState]:
    """Lock and open the database in `results_directory`. `dry_run` opens an in-memory copy."""
    path = results_directory / IMMICH
    try:
        with ExitStack() as stack:

            def connect(name: Path | str) -> sqlite3.Connection:
                return stack.enter_context(closing(sqlite3.connect(name)))

            if dry_run:
                database = connect(":memory:")
                if path.exists():
                    connect(path).backup(database)
            else:
                stack.callback((lock := FileLock(results_directory / IMMICH_LOCK)).release)
                if not lock.acquire(wait=False):
                    raise UserError(
                        f"Another export to Immich is using {results_directory}: wait for it."
                    )
                if not path.exists():
                    path.touch(0o600)
                database = connect(path)
            IMMICH_STATE_FORMAT.prepare_database(path, database, SCHEMA)
            yield ExportState(database)
    except sqlite3.OperationalError as error:
        raise UserError(
            f"Cannot open the Immich state database {path}: {error}. "
            "Check permissions and free space."
        ) from None
    except sqlite3.DatabaseError as error:
        raise UserError(
            f"{path} is damaged ({error}): restore it, or delete it to discard the record of "
            "earlier exports."
        ) from None
