import json

import numpy as np
import pyarrow as pa
import pytest

from albumevents.errors import UserError
from albumevents.features.store import (
    FeatureSpace,
    FeatureStore,
    HashIndex,
    create_store_table,
    iterate_group_vectors,
    matrix_to_arrow,
)
from albumevents.storage import shards, tables
from albumevents.storage.migrations import StoredFormat

SPACE = FeatureSpace("test", {"revision": "1"})


def add_vectors(store, **vectors):
    with store.create_writer("a runtime") as writer:
        writer.add(
            create_store_table(
                list(vectors), matrix_to_arrow(np.array(list(vectors.values()), np.float16))
            )
        )


def test_read_vectors_keeps_key_order_and_prefers_oldest_shard(tmp_path):
    store = FeatureStore(tmp_path, SPACE)
    add_vectors(store, a=[1, 2], b=[3, 4])
    add_vectors(store, c=[5, 6], a=[9, 9])
    assert store.read_vectors(["c", "a", "c"]).tolist() == [[5, 6], [1, 2], [5, 6]]
    assert store.read_vectors(["b", "c"], lambda v: v.sum(1, keepdims=True)).tolist() == [[7], [11]]
    assert (
        tables.read_table(store.locate_keys({"b"})["b"]).schema.metadata[b"runtime"] == b"a runtime"
    )


def test_iterate_group_vectors_reads_each_needed_shard_once(tmp_path, monkeypatch):
    random, store = np.random.default_rng(0), FeatureStore(tmp_path, SPACE)
    expected_vectors = {str(index): random.random(3).astype(np.float16) for index in range(40)}
    for start in range(0, 40, 10):
        add_vectors(store, **dict(list(expected_vectors.items())[start : start + 10]))
    groups = [random.integers(30, size=size).astype(str).tolist() for size in (9, 0, 1, 25_000, 9)]
    fully_read_paths = []

    def read_table(path, columns):
        fully_read_paths.extend([] if columns else [path])
        return tables.read_table(path, columns)

    monkeypatch.setattr(shards, "read_table", read_table)
    for keys, vectors in zip(groups, iterate_group_vectors(store, groups), strict=True):
        assert vectors.dtype == np.float32
        assert vectors.tolist() == [expected_vectors[key].tolist() for key in keys]
    assert fully_read_paths == shards.list_shards(store.directory)[:3]


@pytest.mark.parametrize("seed", range(5))
def test_hash_index_search_agrees_with_locate_keys(tmp_path, seed):
    random, store = np.random.default_rng(seed), FeatureStore(tmp_path, SPACE)
    for _ in range(6):
        add_vectors(store, **{str(key): [0] for key in random.integers(30, size=3)})
    keys = random.integers(30, size=10 * seed).astype(str).tolist()
    is_stored, shard_paths = store.search(HashIndex(pa.chunked_array([keys], pa.string())))
    expected = store.locate_keys(set(keys))
    assert is_stored.tolist() == [key in expected for key in keys]
    assert shard_paths == set(expected.values())


def test_stores_with_different_identities_share_no_keys(tmp_path):
    add_vectors(FeatureStore(tmp_path, SPACE), a=[1])
    assert FeatureStore(tmp_path, FeatureSpace("test", {"revision": "2"})).locate_keys({"a"}) == {}


def test_writer_flushes_periodically_before_close(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(shards.time, "monotonic", lambda: now[0])
    store = FeatureStore(tmp_path, SPACE)
    writer = store.create_writer("x")
    for key, now[0] in {"a": 1.0, "b": 59.0, "c": 60.0}.items():
        writer.add(create_store_table([key], pa.array([b"any type"])))
    assert store.locate_keys({"a", "b", "c"}).keys() == {"a", "b"}


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_damaged_shard_is_quarantined_and_not_read(tmp_path, damage):
    store = FeatureStore(tmp_path, SPACE)
    add_vectors(store, a=np.random.default_rng(0).random(4000))
    add_vectors(store, b=np.ones(4000))
    path = store.locate_keys({"a"})["a"]
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data[:100] if damage == "cut" else data)
    with pytest.raises(UserError, match="run the same command again"):
        store.read_vectors(["a", "b"])
    assert store.locate_keys({"a", "b"}).keys() == {"b"}


def test_writer_replaces_damaged_manifest(tmp_path):
    add_vectors(store := FeatureStore(tmp_path, SPACE), a=[1])
    (store.directory / "space.json").write_text("")
    add_vectors(FeatureStore(tmp_path, SPACE), b=[2])
    assert json.loads((store.directory / "space.json").read_text())["identity"] == SPACE.identity


def test_store_rejects_newer_format_and_names_the_file(tmp_path, monkeypatch):
    store = FeatureStore(tmp_path, SPACE)
    with monkeypatch.context() as patch:
        patch.setattr(shards, "FEATURE_STORE_FORMAT", StoredFormat(2))
        add_vectors(store, a=[1])
    with pytest.raises(UserError, match=r"\.parquet has format 2"):
        store.locate_keys({"a"})
    (store.directory / "space.json").write_text(json.dumps({"format": 9}))
    with pytest.raises(UserError, match=r"space\.json has format 9"):
        FeatureStore(tmp_path, SPACE)
