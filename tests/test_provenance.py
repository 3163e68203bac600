"""Each result's provenance record, in end-to-end runs with a tiny model."""

import hashlib
import json
import shutil
from importlib.metadata import version

import pytest
from support import (
    count_encoded_photos,
    create_image,
    make_library,
    read_csv,
    run_snakemake,
    save_image,
)

from albumevents.api import label_photos
from albumevents.config import load_settings
from albumevents.pipeline.planning import build_run_context
from albumevents.pipeline.provenance import redact_record


def read_record(path):
    return json.loads(path.read_text())


def hash_file(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.slow
def test_records_identify_the_inputs_across_a_move_and_another_library(tmp_path, tiny_backbone):
    results_directory, first = tmp_path / "results", make_library(tmp_path / "first")
    results_directory.mkdir()
    (results_directory / "corrections.csv").write_text(
        "path,applies_to,field,value\none,album,event,mine\ntwo/inner/0.jpg,photo,event,own\n"
    )
    config = {"backbone": tiny_backbone.name, "events": "pec", "seed": 7}
    run_snakemake(tmp_path, photos=first, **config)
    record = read_record(results_directory / "provenance.json")
    assert (record["format"], record["seed"]) == (1, 7)
    assert record["code"]["version"] == version("albumevents")
    assert record["models"] == {
        "backbone": {"name": tiny_backbone.name, "revision": tiny_backbone.revision}
    }
    assert record["inputs"]["catalog"] == hash_file(results_directory / "catalog.parquet")
    assert load_settings(record["settings"]) == load_settings({"photos": first, **config})
    assert {"albums.csv", "photos.csv", "photos.parquet", "skipped.csv"} <= record["files"].keys()
    for path in (
        results_directory / "provenance.json",
        results_directory / "gallery/provenance.json",
    ):
        files = read_record(path)["files"]
        assert files == {name: hash_file(path.parent / name) for name in files}

    options = {
        **config,
        "store": results_directory / "features",
        "corrections": results_directory / "corrections.csv",
    }
    albums, _, _ = labels = label_photos(first, **options)
    for key in ("format", "seed", "models", "inputs"):
        assert labels.provenance[key] == record[key]
    assert labels.provenance["code"] == record["code"]
    assert json.loads(albums.schema.metadata[b"albumevents.provenance"]) == labels.provenance

    def read_user_events():
        rows = read_csv(results_directory / "photos.csv")
        return {row["event"] for row in rows if row["label_source"] == "user"}

    second = shutil.copytree(first, tmp_path / "second")
    for index, path in enumerate(second.rglob("*.jpg")):
        save_image(create_image(50 + index), path)
    run_snakemake(tmp_path, "annotate", photos=second, **config)
    assert read_user_events() == set()
    assert (
        read_record(results_directory / "provenance.json")["inputs"]["catalog"]
        != record["inputs"]["catalog"]
    )

    moved_directory = first.rename(tmp_path / "remounted")
    assert (
        count_encoded_photos(run_snakemake(tmp_path, "annotate", photos=moved_directory, **config))
        == 0
    )
    assert read_user_events() == {"mine", "own"}
    assert read_record(results_directory / "provenance.json")["inputs"] == record["inputs"]


def test_records_omit_secrets_and_model_records_omit_user_paths(tmp_path):
    (tmp_path / "events.yaml").write_text("a: one\nb: two")
    address = "https://me:s3cret@example.invalid/places.pth?token=k3y"
    values = {"dataset": "flickr22", "flickr": {"users": ["aunt"]}, "scene_feature": address}
    values |= {
        "events": tmp_path / "events.yaml",
        "exclude": "private*",
        "results": tmp_path / "out",
    }
    record = build_run_context(load_settings(values)).provenance
    assert record["settings"]["scene_feature"] == "https://example.invalid/places.pth"
    redacted_record = redact_record(record)
    assert redacted_record["settings"].keys() == record["settings"].keys()
    for name in (tmp_path.name, "events.yaml", "private", "aunt"):
        assert name in json.dumps(record)
        assert name not in json.dumps(redacted_record)


def test_label_photos_with_a_store_reads_each_photo_once(tmp_path, tiny_model, caplog):
    options = {"backbone": tiny_model, "events": "pec", "store": tmp_path / "store"}
    photos = make_library(tmp_path / "photos")
    caplog.set_level("INFO")
    assert label_photos(photos, **options).photos == label_photos(photos, **options).photos
    scans = [line for line in caplog.messages if line.startswith("Scanning")]
    assert [scan.split()[2] for scan in scans] == ["6", "0"]
