"""The versioned reader."""

import json
import sqlite3
from contextlib import closing

import pytest

from albumevents.storage.migrations import DamagedFileError, OutdatedFormatError, StoredFormat

SCHEMA = "CREATE TABLE items (name TEXT, size INT);"


def append_step(name):
    return lambda document: document | {"steps": [*document["steps"], name]}


def add_size_column(database):
    database.execute("ALTER TABLE items ADD COLUMN size INT DEFAULT 7")
    return database


@pytest.fixture
def database_path(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as database:
        database.executescript(
            "CREATE TABLE items (name TEXT); INSERT INTO items VALUES ('a'); PRAGMA user_version=1"
        )
    return tmp_path / "state.sqlite"


def read_database(path):
    with closing(sqlite3.connect(path)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        return version, database.execute("SELECT * FROM items").fetchall()


@pytest.mark.parametrize(("version", "expected_steps"), [(1, ["a", "b"]), (2, ["b"]), (3, [])])
def test_read_json_applies_migrations_in_order_without_writing(tmp_path, version, expected_steps):
    stored_format = StoredFormat(3, {2: append_step("b"), 1: append_step("a")})
    (path := tmp_path / "a.json").write_text(text := json.dumps({"format": version, "steps": []}))
    assert stored_format.read_json(path, dict) == {"format": 3, "steps": expected_steps}
    assert path.read_text() == text


def test_read_json_rejects_old_version_without_migration(tmp_path):
    (path := tmp_path / "a.json").write_text('{"format": 1}')
    with pytest.raises(OutdatedFormatError, match=r"a\.json .*format 1, expected 2.*run the work"):
        StoredFormat(2).read_json(path, dict)


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b"[]", b"{}", b"\xff", b'{"format": "1"}', b'{"format": 1}', b"[" * 10**6],
    ids=lambda content: repr(content[:20]),
)
def test_read_json_reports_damaged_file_with_recovery(tmp_path, content):
    (path := tmp_path / "a.json").write_bytes(content)
    with pytest.raises(DamagedFileError, match=r"a\.json is damaged: restore it\.$"):
        StoredFormat(1).read_json(path, lambda document: document["key"], recovery="restore it")


@pytest.mark.parametrize("isolation_level", [None, "DEFERRED"])
def test_prepare_database_creates_schema_once(tmp_path, isolation_level):
    path = tmp_path / "new.sqlite"
    for _ in range(2):
        with closing(sqlite3.connect(path, isolation_level=isolation_level)) as database:
            StoredFormat(2, {1: add_size_column}).prepare_database(path, database, SCHEMA)
    assert read_database(path) == (2, [])


def test_prepare_database_migrates_rows(database_path):
    with closing(sqlite3.connect(database_path)) as database:
        StoredFormat(2, {1: add_size_column}).prepare_database(database_path, database, SCHEMA)
    assert read_database(database_path) == (2, [("a", 7)])


def test_prepare_database_rolls_back_failed_migration(database_path):
    stored_format = StoredFormat(3, {1: add_size_column, 2: add_size_column})
    with closing(sqlite3.connect(database_path)) as database, pytest.raises(sqlite3.Error):
        stored_format.prepare_database(database_path, database, SCHEMA)
    assert read_database(database_path) == (1, [("a",)])
