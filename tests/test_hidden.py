"""Hidden photos: how a mark extends to copies, and the correction that sets it."""

import errno
from datetime import datetime
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clips import write_clip
from correction_support import Workspace, create_files
from metadata_support import build_xmp_packet, write_exif_photo, write_takeout_sidecar

from albumevents.errors import UserError
from albumevents.features.store import FeatureStore, create_store_table, matrix_to_arrow
from albumevents.library.catalog import sidecar_files
from albumevents.library.catalog.hidden import resolve_hidden_reasons
from albumevents.library.catalog.scan import scan_directory
from albumevents.research.training.shared_embeddings import write_embeddings
from albumevents.storage.tables import CATALOG, IMPORTANCE, LABELS

COPY = "copy of a hidden photo"


def get_hidden_reasons(grouped_catalog):
    return {
        row["path"]: row["reason"].removeprefix("hidden: ")
        for row in grouped_catalog.hidden.to_pylist()
    }


@pytest.mark.parametrize(
    ("reason", "copy_rating", "overrides", "expected"),
    [
        ("locked folder", 5, [], ["locked folder", COPY, COPY, None]),
        ("rejected", None, [], ["rejected", COPY, COPY, None]),
        ("rejected", 4, [], ["rejected", None, None, None]),
        ("deleted", None, [], ["deleted", None, None, None]),
        ("archived", None, [("h2", False)], [None] * 4),
        (None, None, [("h2", True)], ["correction"] * 3 + [None]),
        (None, None, [("h2", True), ("h1", False)], [None] * 4),
        (None, None, [("h1", False), ("h2", True), ("h9", False)], ["correction"] * 3 + [None]),
    ],
)
def test_resolve_hidden_reasons_follows_hashes_and_copy_of(
    reason, copy_rating, overrides, expected
):
    files = [
        {"path": "a/1.jpg", "photo_hash": "h1", "hidden": reason},
        {"path": "b/1.jpg", "photo_hash": "h1", "rating": copy_rating},
        {"path": "b/1-edited.jpg", "photo_hash": "h2", "copy_of": "b/1.jpg"},
        {"path": "b/2.jpg", "photo_hash": "h3"},
    ]
    catalog = pa.Table.from_pylist(files, CATALOG)
    assert resolve_hidden_reasons(catalog, overrides).to_pylist() == expected


def scan_hidden_reasons(root):
    catalog = scan_directory(root, cache=root / ".cache").catalog
    return dict(zip(*catalog.select(["path", "hidden"]).to_pydict().values(), strict=True))


def test_scan_omits_a_photo_while_its_takeout_sidecar_is_unreadable(tmp_path, monkeypatch):
    write_exif_photo(tmp_path / "a.jpg")
    write_exif_photo(tmp_path / "b.jpg", DateTimeOriginal="2020:05:06 07:08:09")
    write_takeout_sidecar(tmp_path / "a.jpg.json", datetime(2020, 5, 1), inLockedFolder=True)
    with monkeypatch.context() as patch:
        error = OSError(errno.EIO, "Input/output error")
        patch.setattr(sidecar_files, "read_sidecar", Mock(side_effect=error))
        assert scan_hidden_reasons(tmp_path) == {"b.jpg": None}
    assert scan_hidden_reasons(tmp_path) == {"a.jpg": "locked folder", "b.jpg": None}


def create_pick_xmp(value):
    return build_xmp_packet(
        f'<d:pick xmlns:d="http://ns.adobe.com/xmp/1.0/DynamicMedia/">{value}</d:pick>'
    )


@pytest.mark.parametrize(
    ("embedded_pick", "sidecar_pick", "expected"),
    [(-1, "", "rejected"), (-1, 0, None), (1, -1, "rejected"), (1, "", None)],
)
def test_scan_prefers_the_pick_flag_of_a_sidecar(tmp_path, embedded_pick, sidecar_pick, expected):
    write_exif_photo(tmp_path / "a.jpg", xmp=create_pick_xmp(embedded_pick))
    (tmp_path / "a.jpg.xmp").write_bytes(create_pick_xmp(sidecar_pick))
    assert scan_hidden_reasons(tmp_path) == {"a.jpg": expected}


def test_scan_hides_a_live_photo_if_its_video_is_hidden(tmp_path):
    write_exif_photo(tmp_path / "a.jpg")
    write_clip(tmp_path / "a.mov")
    write_takeout_sidecar(tmp_path / "a.mov.json", "2020-01-02T10:00:00", inLockedFolder=True)
    assert scan_hidden_reasons(tmp_path) == {"a.jpg": "locked folder"}


def test_scan_hides_by_takeout_directory_if_the_sidecar_is_missing(tmp_path):
    expected = {
        "Archive/a.jpg": None,
        "Google Photos/Archive/b.jpg": "archived",
        "Google Photos/Archive/c.jpg": None,
        "Google Photos/Locked Folder/d.jpg": "locked folder",
    }
    for path in expected:
        write_exif_photo(tmp_path / path)
    write_takeout_sidecar(tmp_path / "Google Photos/Archive/c.jpg.json", "2020-01-02T10:00:00")
    assert scan_hidden_reasons(tmp_path) == expected


def test_write_embeddings_omits_hidden_photos(tmp_path, tiny_backbone):
    files = create_files("Rome", "ab") + create_files("Rejected", "c", hidden="rejected")
    hashes, vectors = [file["photo_hash"] for file in files], np.eye(3, dtype=np.float16)
    with FeatureStore(tmp_path, tiny_backbone.image_space).create_writer("test") as writer:
        writer.add(create_store_table(hashes, matrix_to_arrow(vectors)))
    labels = [{"album": name, "events": ["trip"]} for name in ("Rome", "Rejected")]
    write_embeddings(
        tmp_path,
        pa.Table.from_pylist(files, CATALOG),
        pa.Table.from_pylist(labels, LABELS),
        IMPORTANCE.empty_table(),
        tiny_backbone,
        failed=[],
        store=tmp_path,
        hidden_overrides=[(hashes[0], True)],
    )
    assert pq.read_table(tmp_path / "embeddings.parquet")["embedding"].to_pylist() == [[0, 1, 0]]


def test_hide_action_removes_all_copies_and_undo_restores_them(tmp_path):
    workspace = Workspace(tmp_path, create_files("Rome", "abc") + create_files("Best", "bd"))
    workspace.correct("cover", "Rome", photo="Rome/b.jpg")
    correction_id = workspace.correct("hide", "Rome", photos=["Rome/b.jpg"])
    assert workspace.summarise_albums() == {"Best": "d", "Rome": "ac"}
    assert get_hidden_reasons(workspace.run()) == dict.fromkeys(
        ["Best/b.jpg", "Rome/b.jpg"], "correction"
    )
    assert not any("b.jpg" in entry.text for entry in workspace.editor.list_corrections({}))
    workspace.editor.undo_correction(correction_id)
    assert workspace.summarise_albums() == {"Best": "bd", "Rome": "abc"}


def test_hiding_any_photo_keeps_the_corrections_of_its_album(tmp_path):
    for letter in "abc":
        workspace = Workspace(tmp_path / letter, create_files("Rome", "abc"))
        workspace.label("Rome", "wedding")
        workspace.correct("hide", "Rome", photos=[f"Rome/{letter}.jpg"])
        assert workspace.summarise_albums() == {"Rome": f"{'abc'.replace(letter, '')} wedding"}


@pytest.mark.parametrize("cells", ["no,", "yes,yes", "FALSE,"])
def test_hidden_correction_overrides_hidden_flag_in_metadata(tmp_path, cells):
    files = create_files("Rome", "a") + create_files("Rome", "bc", hidden="archived")
    workspace = Workspace(tmp_path, files, f"Rome/b.jpg,,photo,hidden,{cells}\n")
    assert workspace.summarise_albums() == {"Rome": "ab"}


@pytest.mark.parametrize(("row", "expected"), [("event,party", "a"), ("hidden,no", "ab")])
def test_only_unhiding_restores_a_trashed_photo(tmp_path, row, expected):
    files = create_files("Rome", "a") + create_files("Rome", "b", trashed=True, junk="trashed")
    assert Workspace(tmp_path, files, f"Rome/b.jpg,,photo,{row},\n").summarise_albums() == {
        "Rome": expected
    }


def test_hidden_photo_suspends_its_other_corrections(tmp_path):
    text = "Rome/b.jpg,,photo,event,secret,\nRome/b.jpg,,photo,hidden,yes,\n"
    corrections = Workspace(tmp_path, create_files("Rome", "abc"), text).run().corrections
    assert corrections.select(["field", "found"]).to_pylist() == [
        {"field": "hidden", "found": True}
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [("Rome,,album,hidden,yes,", "`exclude`"), ("Rome/a.jpg,,photo,hidden,soon,", "yes or no")],
)
def test_invalid_hidden_row_is_rejected(tmp_path, row, message):
    with pytest.raises(UserError, match=message):
        Workspace(tmp_path, create_files("Rome", "ab"), f"{row}\n").run()
