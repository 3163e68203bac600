"""The database of Flickr's responses, through which a crawl never repeats a request."""

import json
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from albumevents.errors import UserError
from albumevents.storage.migrations import CRAWL_STATE_FORMAT

SCHEMA = "CREATE TABLE facts (kind TEXT, subject TEXT, fact TEXT, PRIMARY KEY (kind, subject));"
STATE_FILE = "state.sqlite"
# Long enough for the job of a killed run to detect that and exit.
LOCK_TIMEOUT_SECONDS = 3.0


class CrawlState:
    """A thread-safe store of JSON values, keyed by kind and subject. `put` commits at once."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._lock = Lock()

    def get(self, kind: str, subject: str) -> Any:
        values = self._execute_query(
            "SELECT fact FROM facts WHERE kind = ? AND subject = ?", kind, subject
        )
        return values[0] if values else None

    def put(self, kind: str, subject: str, value: object) -> None:
        text = json.dumps(value, separators=(",", ":"))
        self._execute_query("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", kind, subject, text)

    def find_items(self, kind: str, ids: Collection[str]) -> list[Any]:
        """Return the `items` in all values of `kind` whose first element is in `ids`."""
        query = """
            SELECT item.value FROM facts, json_each(fact, '$.items') AS item
            WHERE kind = ? AND json_extract(item.value, '$[0]') IN (SELECT value FROM json_each(?))
        """
        return self._execute_query(query, kind, json.dumps(list(ids))) if ids else []

    def _execute_query(self, query: str, *values: str) -> list[Any]:
        with self._lock:
            return [json.loads(text) for (text,) in self._database.execute(query, values)]


@contextmanager
def open_state(crawl_dir: Path) -> Iterator[CrawlState]:
    """Open the state in `crawl_dir` under an exclusive lock, which ends with the process."""
    path = crawl_dir / STATE_FILE
    crawl_dir.mkdir(parents=True, exist_ok=True)
    try:
        with closing(
            sqlite3.connect(
                path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
        ) as database:
            # An exclusive lock also lets the write-ahead log work on a network file system.
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            CRAWL_STATE_FORMAT.prepare_database(path, database, SCHEMA)
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            yield CrawlState(database)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise UserError(f"Another crawl is using {crawl_dir}: wait for it to finish.") from None
        raise UserError(
            f"Cannot use {path} ({error}): check the disk, or set `crawl_dir` to another directory."
        ) from error


def open_temp_database(schema: str) -> "closing[sqlite3.Connection]":
    """Open a temporary database with `schema`, which spills to disk to limit memory use."""
    database = sqlite3.connect("")
    database.execute(schema)
    return closing(database)
