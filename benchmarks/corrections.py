"""Time saving, undoing and applying corrections in a large synthetic library, in CPU seconds."""

import argparse
import hashlib
import random
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa

from albumevents.corrections.actions import Move, Rename
from albumevents.corrections.locate import locate_corrections
from albumevents.features.store import FeatureSpace, FeatureStore
from albumevents.grouping.editor import Editor
from albumevents.grouping.group import Grouping, GroupingResult
from albumevents.grouping.shots import Shots
from albumevents.storage.spreadsheet import write_rows
from albumevents.storage.tables import CATALOG, CORRECTIONS

ALBUM_SIZE = 50
KINDS = [("album", "event"), ("album", "name"), ("album", "album"), ("photo", "album")]
KINDS += [("photo", "split"), ("photo", "cover"), ("photo", "scene")]


def create_photo_rows(count):
    return [
        {
            "path": f"Album {index // ALBUM_SIZE:05}/{index:07}.jpg",
            "album": f"Album {index // ALBUM_SIZE:05}",
            "photo_hash": hashlib.sha256(str(index).encode()).hexdigest(),
            "taken": datetime(2010, 1, 1) + timedelta(minutes=index),
        }
        for index in range(count)
    ]


def time_step(title, action):
    """Call `action`, print its CPU seconds under `title`, and return its result."""
    start = time.process_time()
    result = action()
    print(f"{title}: {time.process_time() - start:.2f} s")
    return result


def measure_corrections(directory, photos, count):
    """Time each operation on `count` random corrections of `photos`, stored in `directory`."""
    corrections_path, state_path, choose = (
        directory / "sheet.csv",
        directory / "memory.json",
        random.Random(0).choice,
    )
    rows = [(choose(photos)["path"], *choose(KINDS), choose(photos)["album"]) for _ in range(count)]
    write_rows(["path", "applies_to", "field", "value"], rows, corrections_path)
    catalog, grouping = (
        pa.Table.from_pylist(photos, CATALOG),
        Grouping("folder", 3, None, state_path=state_path),
    )
    shots = Shots.from_catalog(catalog, CORRECTIONS.empty_table())
    store = FeatureStore(directory, FeatureSpace("none", {}))
    grouping_result = GroupingResult(
        grouping, shots, {photo["photo_hash"] for photo in photos}, store
    )
    located_corrections = time_step(
        "Locate",
        lambda: locate_corrections(
            corrections_path, catalog, root=directory, state_path=state_path
        ),
    )
    time_step(
        "Apply, the first time", lambda: grouping_result.correct_and_save(located_corrections)
    )
    grouped_catalog = time_step(
        "Apply again", lambda: grouping_result.correct_and_save(located_corrections)
    ).encoded.select(["path", "album"])

    editor = Editor(
        catalog,
        lambda _: grouping_result,
        root=directory,
        csv_path=corrections_path,
        state_path=state_path,
    )
    editor.get_grouped()
    album = {"album": grouped_catalog["album"][-1].as_py(), "photo": photos[-1]}
    rename = Rename(id="a", album=album, name="Ours")
    time_step(
        "Save a rename, and apply all", lambda: (editor.save_action(rename), editor.get_grouped())
    )
    move = Move(id="b", photos=photos[:5000], to="Many")
    time_step(
        "Save a move of 5,000, and apply all",
        lambda: (editor.save_action(move), editor.get_grouped()),
    )
    located_corrections = locate_corrections(
        corrections_path, catalog, root=directory, state_path=state_path
    )
    time_step(
        "Apply, with that move", lambda: grouping_result.correct_and_save(located_corrections)
    )
    time_step(
        "Undo the rename, and apply all",
        lambda: (editor.undo_correction("a"), editor.get_grouped()),
    )
    time_step("List", lambda: editor.list_corrections({}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=100_000)
    parser.add_argument("--corrections", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure_corrections(
            Path(scratch), create_photo_rows(arguments.photos), arguments.corrections
        )
