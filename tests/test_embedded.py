"""Data sets that consist of embeddings without photos."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from embedding_datasets import write_embedding_dataset
from simulation import simulate_workflow
from support import MODEL, get_error_line, make_library, parse_job_counts

from albumevents.config import load_settings
from albumevents.errors import UserError
from albumevents.features.catalog_encoding import encode_photos
from albumevents.features.dataset_embeddings import import_dataset_embeddings
from albumevents.features.store import FeatureStore
from albumevents.library.catalog.scan import scan_dataset
from albumevents.library.datasets.embedded import read_embeddings
from albumevents.library.datasets.labelled import LabelledAlbum
from albumevents.library.datasets.layouts import read_dataset
from albumevents.pipeline.planning import build_run_context
from albumevents.research.training.corpus import Corpus
from albumevents.research.training.shared_embeddings import write_embeddings
from albumevents.research.training.splits import (
    build_importance_table,
    build_label_table,
    build_training_label_table,
    split_albums,
)

ALBUMS_CSV = "album,owner,event,name\n1,Ann,party|picnic,secret\n2,Bo,Unknown,\n"
COLUMNS = {"album": ["1", "1", "2"], "embedding": [[3.0, 4.0], [0.0, 2.0], [1.0, 0.0]]}


def write_dataset(directory, csv_text=ALBUMS_CSV, metadata=None, **columns):
    (directory / "albums.csv").write_text(csv_text)
    table = pa.table(
        {name: column for name, column in (COLUMNS | columns).items() if column is not None}
    )
    pq.write_table(table.replace_schema_metadata(metadata), directory / "embeddings.parquet")
    return directory


def build_catalog(dataset, tmp_path):
    return scan_dataset(dataset, cache=tmp_path / "cache").catalog


@pytest.mark.parametrize("name", ["", "albums.csv", "embeddings.parquet"])
def test_dataset_loads_from_directory_or_either_file(tmp_path, name):
    evening = datetime(2020, 7, 1, 20)
    capture_times = [evening.replace(tzinfo=ZoneInfo("Asia/Tokyo")), None, None]
    write_dataset(
        tmp_path, album=[1, 1, 2], photo=[7, 8, 7], taken=capture_times, importance=[0.5, None, 1]
    )
    dataset = read_dataset(tmp_path / name)
    assert dataset.albums == {
        "1": LabelledAlbum(["party", "picnic"], None, "ann"),
        "2": LabelledAlbum([], None, "bo"),
    }
    catalog = build_catalog(dataset, tmp_path).to_pydict()
    assert catalog["path"] == ["1/7", "1/8", "2/7"]
    assert catalog["taken"] == [evening, None, None]
    assert dataset.importance == {("1", "1/7"): 0.5, ("2", "2/7"): 1}
    ((_, vectors),) = read_embeddings(dataset.embeddings)
    np.testing.assert_allclose(vectors, [[0.6, 0.8], [0, 1], [1, 0]], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"embedding": [[1.0, 0], [np.nan, 1], [0, 1]]}, "row 2: the embedding has a NaN"),
        ({"embedding": [[1.0, 0], [0, 1], [None, 1]]}, "row 3: the embedding has a NaN"),
        ({"embedding": [[1.0], [0, 1], [0, 1]]}, "row 1: the embedding does not have 2 numbers"),
        ({"embedding": [[1.0, 0], None, [0, 1]]}, "row 2: the embedding does not have 2 numbers"),
        ({"embedding": [[1.0, 0], [0, 0], [0, 1]]}, "row 2: the embedding is all zeros"),
        ({"embedding": ["[1, 0]"] * 3}, "a list of numbers in each row"),
        ({"embedding": None}, "has no column `embedding`"),
        ({"album": ["1", None, "2"]}, "row 2: no album"),
        ({"album": ["1", "1", "3"]}, "album `2` has no embeddings"),
        ({"photo": ["x", "x", "x"]}, "row 2: `1/x` duplicates an earlier row"),
        ({"taken": [1600000000] * 3}, "`taken` must be a column of timestamps"),
        ({"importance": ["high"] * 3}, "cannot read `importance`"),
        ({"csv_text": ALBUMS_CSV + "2,Bo,party,\n"}, "line 4.*`party` here and `unknown` above"),
        ({"csv_text": "album,event"}, "lists no album"),
        ({"csv_text": ALBUMS_CSV + "3,Cy,,\n"}, "line 4: no event"),
    ],
)
def test_invalid_content_is_reported(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        read_dataset(write_dataset(tmp_path, **change))


def test_missing_or_damaged_file_is_reported(tmp_path):
    (write_dataset(tmp_path) / "embeddings.parquet").write_text("version https://git-lfs")
    with pytest.raises(UserError, match=r"embeddings\.parquet is damaged"):
        read_dataset(tmp_path)
    (tmp_path / "albums.csv").unlink()
    with pytest.raises(UserError, match=r"albums\.csv.* does not exist"):
        read_dataset(tmp_path)


def test_csv_with_path_column_is_read_as_photo_dataset(tmp_path):
    make_library(tmp_path, ["one"], photos=1)
    write_dataset(tmp_path, "album,event,path\nx,party,one/0.jpg\n")
    assert read_dataset(tmp_path / "albums.csv").embeddings is None


def test_unknown_albums_and_rare_events_are_excluded(tmp_path, caplog):
    events = ["a", "a", "rare|a", "b", "b|rarer", "b", "rare", "unknown"]
    names = [str(index) for index in range(len(events))]
    csv_text = "album,event\n" + "\n".join(map(",".join, zip(names, events, strict=True)))
    vectors = list(np.eye(len(events) + 1))
    dataset = read_dataset(
        write_dataset(tmp_path, csv_text, album=[*names, "unlisted"], embedding=vectors)
    )
    labels, catalog = build_training_label_table(dataset), build_catalog(dataset, tmp_path)
    assert labels["events"].to_pylist() == [["a"]] * 3 + [["b"]] * 3
    assert "as too rare: rare, rarer." in caplog.text
    assert (len(catalog), len(dataset.skipped)) == (len(events), 1)
    splits = split_albums(labels, catalog, seed=0, test_share=0.2, validation_share=0.2)
    assert Corpus.from_tables(catalog, splits).albums.names == names[:6]


@pytest.mark.parametrize("seed", range(5))
def test_real_albums_split_keeps_owners_together(tmp_path, real_data, seed):
    dataset = read_dataset(real_data / "real_albums")
    labels, catalog = build_label_table(dataset), build_catalog(dataset, tmp_path)
    splits = split_albums(labels, catalog, seed=seed, test_share=0.18, validation_share=0.2)
    owner_splits = {(row["owner"], row["split"] == "test") for row in splits.to_pylist()}
    assert len(owner_splits) == len(set(splits["owner"].to_pylist()))


@pytest.mark.parametrize(
    ("settings", "metadata", "message"),
    [
        ({"backbone": "openai/clip"}, None, f"names no backbone, which means {MODEL}"),
        ({}, {"albumevents.backbone": "openai/clip"}, "was made with openai/clip"),
        ({"preset": "paper"}, None, "no photos, which `image_feature` and `scene_feature` and the"),
        ({"cues": "colour"}, None, "no photos, which the cue `colour` would need"),
    ],
)
def test_other_backbone_and_pixel_features_are_rejected(tmp_path, settings, metadata, message):
    (data := tmp_path / "data").mkdir()
    csv_text = "album,event\n" + "\n".join(f"{index},{'ab'[index % 2]}" for index in range(6))
    write_dataset(data, csv_text, metadata, album=list(range(6)), embedding=list(np.eye(6)))
    with pytest.raises(UserError, match=message):
        build_run_context(load_settings({"dataset": data, "results": tmp_path / "out", **settings}))


@pytest.mark.parametrize(
    ("metadata", "message"),
    [(None, "have 2 dimensions, and those of"), ({"albumevents.revision": "old"}, "revision old")],
)
def test_embeddings_of_wrong_size_are_not_stored(tmp_path, tiny_backbone, metadata, message):
    dataset, store = read_dataset(write_dataset(tmp_path, metadata=metadata)), tmp_path / "store"
    with pytest.raises(UserError, match=message):
        import_dataset_embeddings(
            build_catalog(dataset, tmp_path), dataset.embeddings, tiny_backbone, store=store
        )
    assert not list(store.rglob("*.parquet"))


@pytest.mark.slow
def test_exported_embeddings_train_identically_and_contain_no_names(tmp_path, tiny_backbone):
    names = [f"private {index}" for index in range(6)]
    make_library(tmp_path / "own", names, photos=2)
    lines = [
        f"{name},{'ab'[index % 2]},{name}/{photo}.jpg,private{index // 2},"
        f"2020-01-0{index + 1},48.5,2,{photo}"
        for index, name in enumerate(names)
        for photo in range(2)
    ]
    header = "album,event,path,owner,taken,latitude,longitude,importance"
    (csv_path := tmp_path / "own/sheet.csv").write_text("\n".join([header, *lines]))
    photo_dataset, store, shared = read_dataset(csv_path), tmp_path / "store", tmp_path / "shared"
    catalog, networks = build_catalog(photo_dataset, tmp_path), {"backbone": tiny_backbone}
    encode_photos(catalog, networks, root=photo_dataset.root, cues=[], store=store, threads=1)
    tables = catalog, build_label_table(photo_dataset), build_importance_table(photo_dataset)
    write_embeddings(shared, *tables, tiny_backbone, failed=[], store=store)

    table = pq.read_table(shared / "embeddings.parquet")
    exported_text = (
        f"{(shared / 'albums.csv').read_text()}{table.to_pydict()}{table.schema.metadata}"
    )
    assert not any(secret in exported_text for secret in ("private", "48.5", ".jpg", "/"))
    dataset, features = read_dataset(shared), FeatureStore(store, tiny_backbone.image_space)
    assert [(album.events, album.owner) for album in dataset.albums.values()] == [
        (["ab"[index % 2]], f"o{index // 2}") for index in range(6)
    ]
    assert list(dataset.importance.values()) == [0, 1] * 6
    embedding_catalog, hashes = build_catalog(dataset, tmp_path), catalog["photo_hash"].to_pylist()
    expected_vectors = features.read_matrix(hashes)
    results = [
        import_dataset_embeddings(embedding_catalog, dataset.embeddings, tiny_backbone, store=store)
        for _ in range(2)
    ]
    assert [(result.encoded, result.reused) for result in results] == [(12, 0), (0, 12)]
    keys = embedding_catalog["photo_hash"].to_pylist()
    assert embedding_catalog["taken"] == catalog["taken"]
    assert {len(key) for key in keys}.isdisjoint(map(len, hashes))
    np.testing.assert_array_equal(
        features.read_matrix([*hashes, *keys]), np.vstack([expected_vectors, expected_vectors])
    )


@pytest.mark.slow
def test_workflow_plans_embedding_dataset_and_rejects_gallery(tmp_path, tiny_backbone):
    data = write_embedding_dataset(tmp_path / "data", tiny_backbone)
    config = {"dataset": data, "backbone": tiny_backbone.name}
    assert "save_model" in parse_job_counts(simulate_workflow(tmp_path, "-n", **config))
    failed_run = simulate_workflow(tmp_path, "gallery", "-n", succeeds=False, **config)
    assert "A gallery needs photos" in get_error_line(failed_run)
