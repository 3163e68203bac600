"""The JSON sidecars that Ente exports to each album's `metadata` directory."""

import json
from datetime import datetime

import pytest
from support import create_image, save_image

from albumevents.grouping.detection import find_unconstrained_albums
from albumevents.grouping.timeline import PhotoTimeline
from albumevents.library.catalog.scan import scan_directory

TIMESTAMP = 1653123600  # 2022-05-21 09:00 UTC


def write_ente_photo(path, seed=0, **fields):
    save_image(create_image(seed), path)
    content = {
        "title": path.name,
        "creationTime": {"timestamp": TIMESTAMP + 60 * seed},
        "modificationTime": {"timestamp": TIMESTAMP + 10**7},
        "geoData": {"latitude": 41.9, "longitude": 12.5},
    }
    (path.parent / "metadata").mkdir(exist_ok=True)
    (path.parent / f"metadata/{path.name}.json").write_text(json.dumps(content | fields))


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"creationTime": {"timestamp": TIMESTAMP + 0.25}},
        {"creationTime": {"timestamp": str(TIMESTAMP)}},
        {"photoTakenTime": {"timestamp": str(TIMESTAMP)}},
    ],
)
def test_scan_reads_ente_sidecar(tmp_path, fields):
    write_ente_photo(tmp_path / "Rome/image(1).jpg", caption="Lunch", **fields)
    (row,) = scan_directory(tmp_path, cache=tmp_path / ".cache").catalog.to_pylist()
    assert (row["taken"], row["time_source"]) == (datetime(2022, 5, 21, 11), "ente")
    assert (row["latitude"], row["captions"], row["trashed"]) == (41.9, ["Lunch"], False)


def test_scan_marks_ente_trash_and_keeps_album_named_with_a_year(tmp_path):
    for seed, directory in enumerate(["Rome 2022"] * 3 + ["Trash/Rome 2022"]):
        write_ente_photo(tmp_path / directory / f"{seed}.jpg", seed)
    catalog = scan_directory(tmp_path, cache=tmp_path / ".cache").catalog
    assert catalog["trashed"].to_pylist() == [False, False, False, True]
    assert (
        list(find_unconstrained_albums(PhotoTimeline.from_catalog(catalog[:3]), "auto", 3, None))
        == ["Rome 2022"] * 3
    )


def test_scan_does_not_take_takeout_upload_time_for_capture_time(tmp_path):
    write_ente_photo(tmp_path / "a.jpg", imageViews="3")
    assert scan_directory(tmp_path, cache=tmp_path / ".cache").catalog["taken"].to_pylist() == [
        None
    ]
