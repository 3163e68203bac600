"""Every stored format: a file of a newer version is refused by name, and left as it is."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from simulation import simulate_workflow
from support import get_error_line, make_library

from albumevents.corrections.locate import locate_corrections
from albumevents.errors import UserError
from albumevents.exports import destination as export_manifest
from albumevents.exports.immich import state as immich_state
from albumevents.features.store import FeatureSpace, FeatureStore
from albumevents.library.datasets.embedded import read_declared_backbone
from albumevents.library.formats.xmp import NAMESPACES
from albumevents.outputs.sidecars.document import SidecarDocument
from albumevents.pipeline.drives import RequiredDirectories
from albumevents.pipeline.saved_settings import read_saved_settings
from albumevents.pipeline.snapshot import RunSnapshot
from albumevents.recognition.models.model_card import ModelCard
from albumevents.research.flickr.records import read_manifest
from albumevents.research.flickr.review import read_review
from albumevents.research.flickr.state import open_state
from albumevents.search import search
from albumevents.storage import migrations
from albumevents.storage.arrays import save_tree
from albumevents.storage.file_manifests import is_file_manifest_valid
from albumevents.storage.layout import RECORDS
from albumevents.storage.migrations import StoredFormat
from albumevents.storage.records import read_record
from albumevents.storage.tables import read_table

NEWER = 99
SPACE = FeatureSpace("embedding", {})
IN_STORE = FeatureStore(Path("store"), SPACE).directory


def write_newer_json(path):
    path.write_text(json.dumps({"format": NEWER}))


def write_newer_parquet(path):
    pq.write_table(pa.table({"key": ["a"]}, metadata={"albumevents.format": str(NEWER)}), path)


def write_newer_embeddings(path):
    pq.write_table(pa.table({"a": [1]}, metadata={"albumevents.embeddings": str(NEWER)}), path)


def write_newer_tree(path):
    save_tree({"format": NEWER}, path)


def write_newer_database(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {NEWER}")


def write_newer_sheet(path):
    path.write_text(f"album,decision,format\n1,drop,{NEWER}")


def write_newer_sidecar(path):
    spaces = " ".join(f'xmlns:{name}="{NAMESPACES[name]}"' for name in ("rdf", "albumevents"))
    path.write_text(f'<rdf:RDF {spaces}><rdf:Description albumevents:Format="{NEWER}"/></rdf:RDF>')


def load_model(path):
    path.with_name("weights.safetensors").touch()
    ModelCard.load(path.parent)


def find_corrections(path):
    (corrections_path := path.with_name("corrections.csv")).write_text(
        "path,field,value\n1.jpg,event,x"
    )
    catalog = pa.table({"path": ["1.jpg"], "photo_hash": ["a"], "taken": [None]})
    locate_corrections(corrections_path, catalog, root=path.parent, state_path=path)


def open_crawl(path):
    with open_state(path.parent):
        pass


def open_immich(path):
    with immich_state.open_state(path.parent, dry_run=False):
        pass


def load_drives(path):
    RequiredDirectories.inspect(
        path.parent.parent, path.with_name("store"), path.with_name("photos"), [], []
    )


def open_store(path):
    FeatureStore(path.parent.parent, SPACE).locate_keys({"a"})


# (file name, function that writes it in a newer version, function that reads it)
FORMATS = [
    ("photos.parquet", write_newer_parquet, read_table),
    (IN_STORE / "1-shard.parquet", write_newer_parquet, open_store),
    (IN_STORE / "space.json", write_newer_json, open_store),
    ("embeddings.parquet", write_newer_embeddings, read_declared_backbone),
    ("work/drives.json", write_newer_json, load_drives),
    ("work/basis.safetensors", write_newer_tree, lambda p: RunSnapshot.load(p.parents[1])),
    ("0.receipt.json", write_newer_json, is_file_manifest_valid),
    ("provenance.json", write_newer_json, read_record),
    ("provenance.json", write_newer_json, lambda path: search("a", path.parent)),
    ("saved_settings.json", write_newer_json, lambda path: read_saved_settings(path.parent)),
    ("model.json", write_newer_json, load_model),
    ("corrections.found.json", write_newer_json, find_corrections),
    (
        "1.jpg.xmp",
        write_newer_sidecar,
        lambda p: SidecarDocument(p.read_bytes(), str(p)),
    ),
    ("export.jsonl", write_newer_json, export_manifest.read_manifest),
    ("immich.sqlite", write_newer_database, open_immich),
    ("state.sqlite", write_newer_database, open_crawl),
    (
        "review.csv",
        write_newer_sheet,
        lambda path: read_review(path.parent, []),
    ),
    ("manifest.json", write_newer_json, read_manifest),
]


@pytest.mark.parametrize(("name", "write", "read"), FORMATS)
def test_newer_version_is_rejected_and_left_unchanged(tmp_path, name, write, read):
    path = tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path)
    before = path.read_bytes()
    with pytest.raises(UserError, match=f"{re.escape(str(path))} has format {NEWER}.*upgrade"):
        read(path)
    assert path.read_bytes() == before


def test_every_declared_format_is_covered(tmp_path, monkeypatch):
    validate, checked_ids = StoredFormat.validate_not_newer, set()

    def record_format(stored_format, path, version):
        checked_ids.add(id(stored_format))
        validate(stored_format, path, version)

    monkeypatch.setattr(StoredFormat, "validate_not_newer", record_format)
    for index, row in enumerate(FORMATS):
        test_newer_version_is_rejected_and_left_unchanged(tmp_path / str(index), *row)
    declared_formats = {k: v for k, v in vars(migrations).items() if isinstance(v, StoredFormat)}
    assert declared_formats
    assert [name for name, value in declared_formats.items() if id(value) not in checked_ids] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDS)
def test_run_rejects_results_of_newer_version(tmp_path, name):
    path = tmp_path / "results" / name
    path.parent.mkdir(parents=True)
    write_newer_json(path)
    output = simulate_workflow(tmp_path, photos=make_library(tmp_path / "photos"), succeeds=False)
    assert f"{path} has format {NEWER}" in get_error_line(output)
    assert path.exists()
    assert not (tmp_path / "results/catalog.parquet").exists()
