"""Results for export tests: a real scan, with synthetic albums and embeddings."""

import hashlib
import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image
from support import create_image, save_image

from albumevents.corrections.sheet import compute_corrections_digest
from albumevents.features.backbone import Backbone
from albumevents.features.preprocessing import Preprocessing
from albumevents.features.store import FeatureStore, create_store_table, matrix_to_arrow
from albumevents.library.catalog.rows import replace_columns
from albumevents.library.catalog.scan import scan_directory
from albumevents.outputs.tables import build_album_table
from albumevents.recognition.titles import build_title_parts
from albumevents.storage import layout, tables
from albumevents.storage.arrays import normalize_vectors
from albumevents.storage.files import write_json
from albumevents.storage.spreadsheet import write_rows

ROME, SKIING = datetime(2024, 8, 10, 9), datetime(2023, 2, 12, 10)


def create_photo(path, seed, capture_time=None, size=(96, 64)):
    exif = Image.Exif()
    if capture_time:
        exif.get_ifd(0x8769)[0x9003] = f"{capture_time:%Y:%m:%d %H:%M:%S}"
    return save_image(create_image(seed, size), path, exif=exif.tobytes())


def create_two_albums(root):
    for index in range(3):
        create_photo(root / f"Rome/IMG_{index}.jpg", index, ROME + timedelta(hours=index))
        create_photo(root / f"Ski/IMG_{index}.jpg", 10 + index, SKIING + timedelta(days=index))
    return root


def create_results(
    root, results=None, *, albums=None, events=None, columns=None, hidden=None, **settings
):
    """Scan `root` and build results with one album per subdirectory.

    `albums` overrides the album by directory or path, `columns` overrides values in a path's row,
    and `hidden` maps each hidden path to its reason.
    """
    results = results or root.with_name("results")
    scan = scan_directory(
        root, cache=results / layout.SCAN_CACHE, exclude=settings.get("exclude", ())
    )
    albums, photos = {".": None, **(albums or {})}, []
    hidden = hidden or {}
    for row in (row for row in scan.catalog.to_pylist() if row["path"] not in hidden):
        album = albums.get(row["path"], albums.get(row["album"], row["album"]))
        labels = {"event": "unknown", "scene": "none", "label_source": "album", "importance": 0.5}
        photos.append(row | labels | {"album": album} | (columns or {}).get(row["path"], {}))
    grouped_catalog = pa.Table.from_pylist(
        [{**row, "folder_title": None} for row in photos], tables.CATALOG
    )
    album_rows = [
        {"album": album, "cover": path, "event": (events or {}).get(album, "unknown")}
        | {"confidence": 0.9}
        for album, path in {row["album"]: row["path"] for row in photos if row["album"]}.items()
    ]
    photos = pa.Table.from_pylist(photos, tables.PHOTOS)
    album_rows = pa.Table.from_pylist(album_rows, tables.ALBUM_EVENTS)
    parts = build_title_parts(grouped_catalog, tables.CORRECTIONS.empty_table())
    names = pc.replace_substring_regex(parts["album"], ".*/", "")
    album_rows = build_album_table(photos, album_rows, replace_columns(parts, title_name=names), {})
    save_results(results, root, photos, album_rows, scan.catalog, scan.skipped, **settings)
    skipped_rows = [(path, f"hidden: {reason}") for path, reason in hidden.items()]
    write_rows(["path", "reason"], skipped_rows, results / layout.SKIPPED_CSV)
    return results


def remove_from_album(results, *paths):
    """Record the corrections that took `paths` out of their albums, as applied to `results`."""
    rows = [(path, "photo", "album", "", "yes") for path in paths]
    write_rows(
        ["path", "applies_to", "field", "value", "negate"], rows, results / layout.CORRECTIONS
    )
    record = json.loads((results / layout.RECORD).read_bytes())
    record["inputs"]["corrections"] = compute_corrections_digest(results / layout.CORRECTIONS)
    write_json(record, results / layout.RECORD)
    return results


def save_results(results, root, photos, albums, catalog, skipped, /, **settings):
    tables.write_table(photos, results / layout.PHOTOS, revision="made up")
    tables.write_table(albums, results / layout.ALBUMS)
    tables.write_table(catalog, results / layout.CATALOG)
    tables.write_table(skipped, results / layout.SKIPPED_IN_SCAN)
    record = {"format": 1, "inputs": {}, "settings": {"photos": str(root), **settings}}
    write_json(record, results / layout.RECORD)


def create_fake_backbone(results):
    backbone = Backbone("made up", "made up", results / "none", Preprocessing(1, None, 0, [], []))
    backbone.save(results / layout.NETWORKS / "backbone.receipt.json")
    return backbone


def store_embeddings(results, subjects=None):
    """Store unrelated embeddings, except for photos with the same value in `subjects`."""
    backbone = create_fake_backbone(results)
    photos, vectors = tables.read_table(results / layout.PHOTOS).to_pydict(), []
    for path in photos["path"]:
        seed = list((subjects or {}).get(path, path).encode())
        vectors.append(np.random.default_rng(seed).normal(size=64))
    with FeatureStore(results / layout.STORE, backbone.image_space).create_writer(
        "made up"
    ) as writer:
        writer.add(
            create_store_table(
                photos["photo_hash"], matrix_to_arrow(normalize_vectors(np.float32(vectors)))
            )
        )
    return results


def hash_files(directory):
    """Return the hash of each visible file in `directory`, by relative path."""
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {
        str(path.relative_to(directory)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in files
        if ".albumevents" not in path.parts
    }
