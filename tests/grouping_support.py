"""Synthetic camera rolls, as catalogs and stores."""

import hashlib
from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from albumevents.corrections.locate import locate_corrections
from albumevents.features.store import (
    FeatureSpace,
    FeatureStore,
    create_store_table,
    matrix_to_arrow,
)
from albumevents.grouping.group import Grouping, GroupingResult
from albumevents.grouping.shots import Shots
from albumevents.storage.spreadsheet import write_rows
from albumevents.storage.tables import CATALOG, CORRECTIONS, DETECTED_ALBUM

SPACE = FeatureSpace("embedding", {})
BERLIN, POTSDAM, ROME, NAPLES = (52.52, 13.40), (52.39, 13.06), (41.90, 12.50), (40.85, 14.27)


def get_content_vector(content):
    """Return the one-hot vector for an integer `content`, or `content` if it is a vector."""
    return np.eye(40)[content] if isinstance(content, int) else content


def hash_text(text):
    return hashlib.sha256(text.encode()).hexdigest()


def create_photo_rows(
    start, count, directory=".", *, minutes=5, coordinates=(None, None), content=0
):
    """Return `count` catalog rows, `minutes` apart from `start`.

    Dated rows that differ only in `directory` have the same hashes.
    """
    times = [
        start and datetime.fromisoformat(start) + timedelta(minutes=minutes * n)
        for n in range(count)
    ]
    return [
        {
            "path": f"{directory}/{capture_time or f'scan{n}'}.jpg".removeprefix("./"),
            "album": directory,
            "photo_hash": hash_text(f"{capture_time or (directory, n)} {coordinates} {content}"),
            "taken": capture_time,
            "latitude": coordinates[0],
            "longitude": coordinates[1],
            "content": content,
        }
        for n, capture_time in enumerate(times)
    ]


def create_daily_rows(start, days, count, directory=".", *, interval_days=1, **options):
    """Return `count` rows for each of `days` days. `directory` may contain `strftime` fields."""
    start_times = (
        datetime.fromisoformat(start) + timedelta(day * interval_days) for day in range(days)
    )
    return [
        r
        for day in start_times
        for r in create_photo_rows(str(day), count, day.strftime(directory), **options)
    ]


def vary_content_by_day(photos):
    """Return copies of `photos` with a different `content` for each day."""
    days = sorted({photo["taken"].date() for photo in photos})
    return [{**photo, "content": 5 + days.index(photo["taken"].date()) % 35} for photo in photos]


def rows_to_catalog(photos):
    return pa.Table.from_pylist(photos, CATALOG).sort_by("path")


def create_vector_store(directory, vectors):
    """Create a feature store in `directory` from `vectors`, a mapping of hash to vector."""
    store = FeatureStore(directory, SPACE)
    with store.create_writer("test") as writer:
        if vectors:
            writer.add(
                create_store_table(list(vectors), matrix_to_arrow(np.array(list(vectors.values()))))
            )
    return store


def write_and_locate_corrections(directory, catalog, changes):
    """Write the rows `changes` to a sheet in `directory`, and resolve them against `catalog`."""
    write_rows(["path", "applies_to", "field", "value", "negate"], changes, directory / "sheet.csv")
    return locate_corrections(
        directory / "sheet.csv", catalog, root=directory, state_path=directory / "state.json"
    )


def group_photos(
    tmp_path,
    photos,
    *changes,
    group_by="auto",
    min_album_photos=3,
    limit=None,
    failed=(),
    state_directory=None,
):
    """Group `photos` and return each album by path. Only selected photos get features."""
    (directory := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
    catalog, state_directory = rows_to_catalog(photos), state_directory or directory
    corrections_path = (
        write_and_locate_corrections(state_directory, catalog, changes)
        if changes
        else CORRECTIONS.empty_table()
    )
    grouping = Grouping(
        group_by, min_album_photos, limit, state_path=state_directory / "state.json"
    )
    selected_hashes = set(
        grouping.select_photos(catalog, corrections_path)["photo_hash"].to_pylist()
    ) - set(failed)
    vectors = {
        p["photo_hash"]: get_content_vector(p["content"])
        for p in photos
        if p["photo_hash"] in selected_hashes
    }
    result = GroupingResult(
        grouping,
        Shots.from_catalog(catalog, corrections_path),
        selected_hashes,
        create_vector_store(directory, vectors),
    )
    grouped_catalog = result.correct_and_save(corrections_path).encoded
    assert grouped_catalog.drop_columns(DETECTED_ALBUM).schema == CATALOG
    return dict(
        zip(grouped_catalog["path"].to_pylist(), grouped_catalog["album"].to_pylist(), strict=True)
    )


def count_album_sizes(*arguments, **options):
    return Counter(group_photos(*arguments, **options).values())
