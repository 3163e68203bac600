"""Photo selection for exports, and rejection of unusable results."""

import json
import os
import shutil
from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from clips import write_clip
from export_support import (
    ROME,
    SKIING,
    create_photo,
    create_results,
    create_two_albums,
    remove_from_album,
    store_embeddings,
)
from metadata_support import build_xmp_packet

from albumevents.cli import main
from albumevents.corrections.sheet import compute_corrections_digest
from albumevents.corrections.state import (
    NO_ALBUM,
    CorrectionState,
    MemberTable,
    PhotoTable,
    ResolvedCorrection,
    save_state,
)
from albumevents.errors import UserError
from albumevents.exports.best import pick_best
from albumevents.exports.selection import select
from albumevents.search import Searcher
from albumevents.storage import layout
from albumevents.storage.arrays import normalize_vectors
from albumevents.storage.tables import read_table

IN_ROME, IN_SKI = ({f"{album}/IMG_{n}.jpg" for n in range(3)} for album in ("Rome", "Ski"))


def select_paths(results, **limits):
    return set(select(results, **limits).photos["path"].to_pylist())


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = create_two_albums(tmp_path_factory.mktemp("library") / "photos")
    create_photo(root / "Rome/IMG_0.png", 0, ROME)
    create_photo(root / "Ski/undated.jpg", 20)
    create_photo(root / "piste.jpg", 21, datetime(2021, 1, 1))
    events, columns = {"Ski": "ski trip", "Rome": "zoo"}, {"piste.jpg": {"event": "ski trip"}}
    return create_results(root, events=events, columns=columns)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"albums": "ski/"}, IN_SKI | {"Ski/undated.jpg"}),
        ({"albums": ["Ski, 12-14 february 2023"]}, IN_SKI | {"Ski/undated.jpg"}),
        ({"events": "SkiTrip"}, IN_SKI | {"Ski/undated.jpg", "piste.jpg"}),
        ({"years": [2021, 2023]}, IN_SKI | {"Ski/undated.jpg", "piste.jpg"}),
        ({"events": ["zoo", "ski trip"], "years": 2021}, {"piste.jpg"}),
        ({"photos": ["Rome/IMG_0.png"]}, {"Rome/IMG_0.jpg", "Rome/IMG_0.png"}),
        ({"words": "a fountain", "years": 2024}, {"Rome/IMG_0.jpg", "Rome/IMG_0.png"}),
    ],
)
def test_filters_select_expected_photos(results, monkeypatch, limits, expected):
    monkeypatch.setattr(Searcher, "matching", lambda _, words: {"Rome/IMG_0.jpg", "piste.jpg"})
    assert select_paths(results, **limits) == expected


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"albums": ["Ski", "Roma"]}, "no album `Roma`: did you mean `Rome`"),
        ({"events": "wedding"}, "no event `wedding`"),
        ({"albums": "Rome", "years": 2023}, "No photo matches"),
        ({"years": 10**30}, "No photo matches"),
        ({"albums": []}, "No photo matches"),
        ({"photos": ["../secret.jpg"]}, "is not a `path`"),
        ({"albums": "august"}, "no album `august`: did you mean `Rome`"),
        ({"best": 0}, "`best` must be at least 1"),
    ],
)
def test_empty_or_invalid_filters_are_reported(results, limits, message):
    with pytest.raises(UserError, match=message):
        select(results, **limits)


def test_photo_removed_from_album_is_selected_only_by_year_path_or_user_label(
    tmp_path, monkeypatch
):
    root = create_two_albums(tmp_path / "photos")
    create_photo(root / "piste.jpg", 21, SKIING)
    create_photo(root / "Ski/small.jpg", 22, SKIING)
    removed_paths = {"Ski/IMG_0.jpg", "Ski/small.jpg"}
    columns = {path: {"event": "skiing"} for path in ("piste.jpg", *removed_paths)}
    columns["Ski/small.jpg"]["copy_of"] = "Ski/IMG_0.jpg"
    options = {
        "albums": dict.fromkeys(removed_paths),
        "events": {"Ski": "skiing"},
        "columns": columns,
    }
    results = store_embeddings(remove_from_album(create_results(root, **options), "Ski/IMG_0.jpg"))
    monkeypatch.setattr(Searcher, "matching", lambda _, words: {*IN_SKI, "piste.jpg"})
    expected = {*IN_SKI, "piste.jpg"} - removed_paths
    for limits in ({"events": "skiing"}, {"words": "snow"}, {"years": 2023, "best": 9}):
        assert select_paths(results, **limits) == expected
        assert "took out of an album" in select(results, **limits).notes[0]
    assert select_paths(results, years=2023) == expected | removed_paths
    assert select_paths(results, photos=["Ski/IMG_0.jpg"]) == removed_paths
    columns["Ski/IMG_0.jpg"] = {"event": "wedding", "label_source": "user"}
    results = remove_from_album(create_results(root, **options), "Ski/IMG_0.jpg")
    assert select_paths(results, events="wedding") == {"Ski/IMG_0.jpg"}


def test_selection_follows_the_correction_state_for_moved_and_dissolved_photos(tmp_path):
    root, moved_path = create_two_albums(tmp_path / "photos"), "Ski/IMG_0.jpg"
    columns = {path: {"event": "skiing"} for path in IN_SKI}
    results = create_results(root, albums={"Ski": None}, events={"Rome": "skiing"}, columns=columns)
    remove_from_album(results, "Old name/IMG_0.jpg")
    photos = PhotoTable.from_catalog(read_table(results / layout.CATALOG))
    detected_ids = np.array([path in IN_SKI for path in photos.path], np.intp)
    corrected_ids = np.where(detected_ids, NO_ALBUM, 0)
    members = MemberTable(
        photos.photo_id, detected_ids, corrected_ids, photos.path, photos.capture_time
    )
    correction = ResolvedCorrection(
        "key", "Old name/IMG_0.jpg", list(photos.path).index(moved_path)
    )
    save_state(
        CorrectionState(photos, {}, members, [correction]), results / layout.CORRECTION_STATE
    )
    assert select_paths(results, events="skiing") == IN_ROME
    assert select_paths(store_embeddings(results), best=9) == (IN_ROME | IN_SKI) - {moved_path}


def test_options_are_accepted_before_and_after_subcommand(results, tmp_path, capsys):
    before = ["export", "--results", str(results), "--album", "Rome", "--dry-run"]
    assert main([*before, "folders", str(tmp_path / "out"), "--album", "Ski", "--link"]) == 0
    *steps, summary, _ = capsys.readouterr().out.splitlines()
    assert steps[0] == "link   2023/2023-02-12 Ski/IMG_0.jpg"
    assert (len(steps), summary[:7], (tmp_path / "out").exists()) == (8, "Dry run", False)
    for invalid_arguments in (["--link", "gallery", "x"], ["--link", "folders", "x", "--symlink"]):
        with pytest.raises(SystemExit, match="2"):
            main([*before, *invalid_arguments])


def test_changed_or_missing_photo_stops_export(tmp_path):
    root = create_two_albums(tmp_path / "photos")
    write_clip(video := root / "Ski/IMG_0.mov")
    results = create_results(root)
    (root / "Rome/IMG_0.jpg").touch()
    create_photo(root / "Rome/new.jpg", 5)
    assert "did not see (Rome/new.jpg)" in select(results, albums="Rome").notes[0]
    assert not select(results, albums="Ski").notes

    status = (edited_path := root / "Rome/IMG_1.jpg").stat()
    edited_path.write_bytes(edited_path.read_bytes()[::-1])
    os.utime(edited_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(UserError, match=r"1 photo changed .*\(Rome/IMG_1.jpg\): run"):
        select(results)
    assert select_paths(results, albums="Ski") == IN_SKI
    video.unlink()
    with pytest.raises(UserError, match=r"1 file went missing .*\(Ski/IMG_0.mov\)"):
        select(results, albums="Ski")
    shutil.rmtree(root)
    with pytest.raises(UserError, match="mount their drive"):
        select(results)


def test_tables_older_than_corrections_are_rejected(tmp_path):
    results = create_results(create_two_albums(tmp_path / "photos"))
    (corrections_path := results / layout.CORRECTIONS).write_text(
        header := "path,applies_to,field,value\n"
    )
    select(results)
    corrections_path.write_text(f"{header}Ski/IMG_0.jpg,album,album,Snow")
    with pytest.raises(UserError, match=r"corrections\.csv has changed"):
        select(results)
    record = json.loads((results / layout.RECORD).read_text())
    record["inputs"]["corrections"] = compute_corrections_digest(corrections_path)
    (results / layout.RECORD).write_text(json.dumps(record))
    select(results)
    corrections_path.unlink()
    with pytest.raises(UserError, match=r"corrections\.csv has changed"):
        select(results)


def test_unusable_results_raise_actionable_errors(tmp_path):
    with pytest.raises(UserError, match="label a library first"):
        select(tmp_path)
    root = create_two_albums(tmp_path / "photos")
    with pytest.raises(UserError, match="a data set"):
        select(create_results(root, photos=None, dataset="albums.csv"))
    drawings = create_two_albums(tmp_path / "demo" / layout.DRAWINGS)
    assert len(select(create_results(drawings, tmp_path / "demo", photos=None)).photos) == 6


def test_best_selection_excludes_unsuitable_photos(tmp_path):
    root = create_two_albums(tmp_path / "photos")
    write_clip(root / "Rome/film.mp4")
    for seed, name in enumerate(["Screenshot 1.jpg", "rejected.jpg", "again.jpg", "starred.jpg"]):
        create_photo(root / "Rome" / name, 20 + seed, ROME)
    create_photo(root / "Ski/unseen.jpg", 30, SKIING)
    create_photo(root / "stray.jpg", 31, SKIING)
    for name, stars in {"rejected": -1, "starred": 4}.items():
        rating = f'<xmp:Rating xmlns:xmp="http://ns.adobe.com/xap/1.0/">{stars}</xmp:Rating>'
        (root / f"Rome/{name}.xmp").write_bytes(build_xmp_packet(rating))
    columns = {
        "Ski/unseen.jpg": {"label_source": "inferred"},
        "Rome/again.jpg": {"importance": 0.1},
    }
    results = store_embeddings(
        create_results(root, columns=columns), {"Rome/again.jpg": "Rome/IMG_0.jpg"}
    )
    assert select_paths(results, best=1) == {"Rome/starred.jpg"}
    assert select_paths(results, best=7) == IN_ROME | IN_SKI | {"Rome/starred.jpg"}
    full_selection = select(results, best=20)
    assert len(full_selection.photos) == 8
    assert "Found only 8 photos of the 20" in full_selection.notes[-1]


def create_synthetic_tables(sizes, seed):
    """Build tables of albums of up to four days. Every third photo repeats the previous one."""
    random, count = np.random.default_rng(seed), sum(sizes)
    vectors = normalize_vectors(random.normal(size=(count, 256)))
    vectors[2::3] = vectors[1::3][: count // 3]
    photos = {
        "album": np.arange(len(sizes)).repeat(sizes).astype(str),
        "taken": [ROME + timedelta(days=int(day)) for day in random.integers(4, size=count)],
        "importance": random.random(count) ** 4,
        "rating": np.zeros(count, np.int8),
    }
    return pa.table(photos), vectors


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("count", [3, 12, 40, 500])
def test_best_selection_has_requested_count_across_albums(count, seed):
    photos, vectors = create_synthetic_tables([300, 30, 3], seed)
    selected_rows, similar_count = pick_best(photos, vectors, count)
    assert (len(selected_rows), similar_count) == (min(count, 222), 0)
    assert np.triu(vectors[selected_rows] @ vectors[selected_rows].T, 1).max() < 0.5
    by_album = Counter(photos["album"].take(selected_rows).to_pylist())
    assert by_album["0"] >= by_album["1"] >= by_album["2"] >= 1
    days = {photos["taken"][row] for row in selected_rows if row < 300}
    assert len(days) == min(4, by_album["0"])


def test_best_selection_allows_same_subject_but_not_retakes():
    angles = np.arccos([1, 0.97, 0.9])
    vectors = np.c_[np.cos(angles), np.sin(angles)]
    photos = (
        create_synthetic_tables([3], 0)[0]
        .drop_columns("importance")
        .append_column("importance", [[1, 0, 0]])
    )
    photos = photos.set_column(1, "taken", pa.array([ROME] * 3))
    assert pick_best(photos, vectors, 3) == ([0, 2], 1)
