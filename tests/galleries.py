"""Small libraries, as the tables that a run leaves for the gallery and for search."""

from datetime import datetime

import pyarrow as pa
from support import create_image, save_image

from albumevents.outputs.gallery.build import Library
from albumevents.storage.files import compute_file_hash
from albumevents.storage.tables import ALBUMS, CORRECTIONS, PHOTOS


def create_photo_row(path, album, taken=None, event="unknown", scene="none", **extra_fields):
    return {
        "path": path,
        "album": album,
        "taken": taken and datetime.fromisoformat(taken),
        "event": event,
        "scene": scene,
        **dict.fromkeys(["event_confidence", "scene_confidence"], 0.9),
        **dict.fromkeys(["label_source", "scene_source"], "seed"),
        "importance": None if album is None else 0.5,
        **extra_fields,
    }


def create_album_row(name, title, event, confidence, cover, **extra_fields):
    row = {"album": name, "title": title, "event": event, "confidence": confidence, "cover": cover}
    return {**row, "best_guess": event, **extra_fields}


def create_gallery_library(directory, photos, albums, corrections=(), **extra_fields):
    """Return a `Library`, writing an image in `directory`/photos for each row without a hash."""
    root = directory / "photos"
    for seed, row in enumerate(photos):
        if "photo_hash" not in row:
            row["photo_hash"] = compute_file_hash(
                save_image(create_image(seed, (480, 320)), root / row["path"])
            )
    return Library(
        root=root,
        photos=pa.Table.from_pylist(photos, PHOTOS),
        albums=pa.Table.from_pylist(albums, ALBUMS),
        corrections=pa.Table.from_pylist(list(corrections), CORRECTIONS),
        **extra_fields,
    )
