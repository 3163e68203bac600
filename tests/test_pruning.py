"""`prune_store` on stores of synthetic rows."""

import multiprocessing
import shutil
import stat

import pyarrow as pa
import pytest

from albumevents.cli import main
from albumevents.errors import UserError
from albumevents.features.store import FeatureSpace, FeatureStore, create_store_table
from albumevents.features.thumbnails import ThumbnailExtractor
from albumevents.outputs.pruning import prune_store
from albumevents.storage.files import write_json
from albumevents.storage.locks import acquire_results_lock
from albumevents.storage.shards import list_shards, read_shards
from albumevents.storage.store_users import register_store_user
from albumevents.storage.tables import CATALOG, write_table

EMBEDDING, THUMBNAIL = FeatureSpace("embedding", {}), ThumbnailExtractor.space
ALL_KEYS = ["deleted", "hidden", "other", "shared", "trashed", "visible"]


def add_rows(root, space, keys):
    with FeatureStore(root, space).create_writer("test") as writer:
        writer.add(create_store_table(keys, pa.array([key.encode() for key in keys])))


def read_keys(root, space):
    shards = [shard for _, shard in read_shards(FeatureStore(root, space).directory)]
    stored_rows = [row for shard in shards for row in shard.to_pylist()]
    assert all(row["value"] == row["key"].encode() for row in stored_rows)
    return sorted(row["key"] for row in stored_rows)


def create_results(results, store, keys, hidden_keys=()):
    catalog = [
        {"path": f"={key}.jpg", "photo_hash": key, "junk": key if key == "trashed" else None}
        for key in keys
    ]
    write_table(pa.Table.from_pylist(catalog, CATALOG), results / "catalog.parquet")
    lines = "".join(f"'={key}.jpg,hidden: correction\n" for key in hidden_keys)
    (results / "skipped.csv").write_text(f"path,reason\n{lines}")
    (results / "work").mkdir()
    register_store_user(store, results)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Create a store shared by `first` and `second`. Only `first` hides the photo `shared`."""
    monkeypatch.setenv("ALBUMEVENTS_CACHE", str(tmp_path / "cache"))
    store = tmp_path / "store"
    keys = ["hidden", "shared", "trashed", "visible"]
    create_results(tmp_path / "first", store, keys, ["hidden", "shared"])
    create_results(tmp_path / "second", store, ["other", "shared"])
    for space in (EMBEDDING, THUMBNAIL):
        add_rows(store, space, ALL_KEYS)
    return store


def test_prune_store_keeps_what_any_registered_library_uses(tmp_path, store):
    add_rows(tmp_path / "cache", text_space := FeatureSpace("prompts", {}), ["a caption"])
    thumbnail_directory = FeatureStore(store, THUMBNAIL).directory
    list_shards(thumbnail_directory)[0].chmod(0o600)
    (thumbnail_directory / "1-a.damaged").write_text("hidden")
    expected_counts = {"embedding": 1, "thumbnail": 3, "text": 1}

    assert prune_store(store, [tmp_path / "first"], dry_run=True).removed_counts == expected_counts
    assert read_keys(store, THUMBNAIL) == ALL_KEYS
    assert prune_store(store, [tmp_path / "first"]).removed_counts == expected_counts

    assert read_keys(store, EMBEDDING) == ALL_KEYS[1:]
    assert read_keys(store, THUMBNAIL) == ["other", "shared", "visible"]
    assert read_keys(tmp_path / "cache", text_space) == []
    shard_path, _ = sorted(thumbnail_directory.iterdir())
    assert stat.S_IMODE(shard_path.stat().st_mode) == 0o600
    assert not prune_store(store, [tmp_path / "first"]).removed_counts


def test_prune_store_keeps_the_features_of_the_library_that_contains_it(tmp_path, store):
    store = tmp_path / "third/features"
    create_results(tmp_path / "third", store, ["visible"])
    add_rows(store, EMBEDDING, ALL_KEYS)
    prune_store(store, [tmp_path / "second"])
    assert read_keys(store, EMBEDDING) == ["other", "shared", "visible"]


def test_prune_store_raises_if_a_library_is_damaged_or_missing(tmp_path, store):
    (tmp_path / "second/catalog.parquet").write_bytes(b"damaged")
    with pytest.raises(UserError, match="run that library again"):
        prune_store(store, [tmp_path / "first"])
    shutil.rmtree(tmp_path / "second")
    with pytest.raises(UserError, match="Mount its drive"):
        prune_store(store, [tmp_path / "first"])
    assert read_keys(store, EMBEDDING) == ALL_KEYS


def test_prune_command_needs_confirmation_for_an_external_store(tmp_path, store, capsys):
    command = ["prune", "--results", str(tmp_path / "first")]
    assert main(command) == 1
    assert "not the results directory" in capsys.readouterr().err
    write_json({"format": 1, "settings": {"store": str(store)}}, tmp_path / "first/provenance.json")
    assert [main(command), main([*command, "--dry-run"])] == [1, 0]
    assert str(tmp_path / "second") in capsys.readouterr().out
    assert read_keys(store, EMBEDDING) == ALL_KEYS
    assert main([*command, "--shared"]) == 0
    assert "Removed entries: 1 embedding, 3 thumbnail." in capsys.readouterr().out


def hold_lock(results, barrier):
    acquire_results_lock(results)
    barrier.wait(60)
    barrier.wait(60)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_prune_store_raises_during_a_run_of_any_library(tmp_path, store):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2)
    process = context.Process(target=hold_lock, args=[tmp_path / "second", barrier], daemon=True)
    process.start()
    barrier.wait(60)
    with pytest.raises(UserError, match="Another run"):
        prune_store(store, [tmp_path / "first"])
    barrier.wait(60)
    process.join()
    assert read_keys(store, EMBEDDING) == ALL_KEYS
