"""Actions and their undoing, and what they do to the user's sheet."""

import csv
import io
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from correction_support import HEADER, Workspace, create_files, describe_albums
from grouping_support import hash_text
from pydantic import ValidationError

from albumevents.corrections.sheet import read_corrections
from albumevents.errors import UserError
from albumevents.grouping.editor import NOT_FOUND_NOTE, SUPERSEDED_NOTE, OutdatedError
from albumevents.recognition.titles import build_title_parts

FILES = create_files("A", "123456789") + create_files("B", "abc")


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "results", FILES)


def get_titles(workspace):
    encoded_photos, _, corrections, _ = workspace.run()
    return {
        row["album"]: row["title_name"]
        for row in build_title_parts(encoded_photos, corrections).to_pylist()
    }


def test_label_stays_with_album_through_move_split_and_merge(workspace):
    workspace.label("A", "none")
    workspace.correct("move", "A", photos=[f"A/{n}.jpg" for n in "12345"], to="B")
    assert workspace.summarise_albums() == {"A": "6789 none", "B": "12345abc"}
    workspace.correct("split", "A", photo="A/7.jpg", name="C")
    assert workspace.summarise_albums() == {"A": "6 none", "B": "12345abc", "C": "789"}
    merge = workspace.correct("merge", "A", into="C")
    workspace.label("C", "hike")
    assert workspace.summarise_albums() == {"B": "12345abc", "C": "6789 hike"}
    assert workspace.editor.undo_correction(merge) == "A"
    assert workspace.summarise_albums() == {"A": "6 none", "B": "12345abc", "C": "789 hike"}


def test_undo_of_split_passes_no_correction_to_source_album(workspace):
    split = workspace.correct("split", "A", photo="A/2.jpg", name="C")
    workspace.label("C", "hike")
    workspace.correct("rename", "C", name="D")
    workspace.correct("merge", "B", into="D")
    workspace.editor.undo_correction(split)
    assert workspace.summarise_albums() == {"A": "123456789", "B": "abc"}
    assert [entry.found for entry in workspace.editor.list_corrections({})] == [False] * 3


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("A/5.jpg,,photo,split,C,\nA/6.jpg,,album,event,x,", {"A": "123456789", "B": "abc"}),
        ("A,,album,album,B,\nA/6.jpg,,album,event,x,", {"A": "123456789", "B": "abc x"}),
        ("A,,album,album,C,\nB/a.jpg,,photo,album,C,", {"A": "123456789a", "B": "bc"}),
        ("A,,album,album,C,\nB,,album,album,A,", {"A": "123456789", "A (2)": "abc"}),
    ],
)
def test_undo_keeps_manual_rows_on_their_albums(tmp_path, rows, expected):
    workspace = Workspace(tmp_path, FILES, rows)
    workspace.editor.undo_correction(workspace.editor.list_corrections({})[-1].id)
    assert workspace.summarise_albums() == expected
    workspace.state_path.unlink()
    assert workspace.summarise_albums() == expected


def test_rename_to_existing_name_does_not_merge(tmp_path):
    workspace = Workspace(tmp_path, create_files("Rome", "12") + create_files("Oslo", "ab"))
    workspace.correct("rename", "Rome", name="oslo")
    assert get_titles(workspace) == {"Oslo": "Oslo", "oslo (2)": "oslo"}
    workspace.correct("rename", "oslo (2)", name="Rome")
    assert workspace.summarise_albums() == {"Rome": "12", "Oslo": "ab"}
    workspace.correct("move", photos=["Rome/1.jpg"], to="+Oslo")
    assert workspace.summarise_albums() == {"Rome": "2", "Oslo": "ab", "Oslo (2)": "1"}


@pytest.mark.parametrize("is_manual", [False, True])
def test_rename_to_directory_name_sets_title(tmp_path, is_manual):
    workspace = Workspace(
        tmp_path, create_files("DCIM", "12"), "DCIM,,album,album,DCIM," * is_manual
    )
    if not is_manual:
        assert get_titles(workspace) == {"DCIM": None}
        workspace.correct("rename", "DCIM", name="DCIM")
    assert get_titles(workspace) == {"DCIM": "DCIM"}


@pytest.mark.parametrize(
    ("split_point", "expected_letters"), [("7", "1278"), ("1", "12"), ("2", "2")]
)
@pytest.mark.parametrize("is_manual", [False, True])
def test_split_follows_display_order(tmp_path, split_point, expected_letters, is_manual):
    files = create_files("A", "678") + create_files("A", "12", dated=False)
    workspace = Workspace(tmp_path, files, f"A/{split_point}.jpg,,photo,split,C," * is_manual)
    if not is_manual:
        workspace.correct("split", "A", photo=f"A/{split_point}.jpg", name="C")
    assert workspace.summarise_albums()["C"] == expected_letters


def test_cover_applies_only_while_photo_is_in_album(workspace):
    for path in ("A/2.jpg", "A/3.jpg"):
        workspace.correct("cover", "A", photo=path)
    assert describe_albums(workspace.run())["A"]["cover"] == hash_text("3")
    workspace.correct("move", photos=["A/3.jpg"], to="B")
    assert [entry["cover"] for entry in describe_albums(workspace.run()).values()] == [
        hash_text("2"),
        None,
    ]


def test_junk_and_marked_copies_follow_their_album(tmp_path):
    extras = create_files("A", "j", junk="screenshot") + create_files(
        "Chat", "c", copy_of="A/1.jpg"
    )
    workspace = Workspace(tmp_path, create_files("A", "12") + create_files("B", "ab") + extras)
    workspace.correct("rename", "A", name="C")
    workspace.correct("rename", "B", name="A")
    assert {
        name: len(entry["paths"]) for name, entry in describe_albums(workspace.run()).items()
    } == {
        "C": 4,
        "A": 2,
    }
    move = workspace.correct("move", photos=["A/j.jpg", "Chat/c.jpg"], to="A")
    assert workspace.summarise_albums() == {"C": "2", "A": "1abcj"}
    assert workspace.editor.get_grouped().encoded["junk"].null_count == 6
    workspace.editor.undo_correction(move)
    workspace.correct("merge", "C", into="A")
    assert workspace.summarise_albums() == {"A": "12abcj"}
    assert workspace.editor.get_grouped().encoded["junk"].null_count == 5


def test_limit_selects_corrected_albums_and_keeps_state_of_others(workspace):
    workspace.label("A", "x")
    workspace.correct("split", "A", photo="A/8.jpg", name="C")
    workspace.correct("merge", "C", into="B")
    later_files = create_files("Z", "12345689") + create_files("Y", "abc")
    limited_workspace = Workspace(workspace.results, later_files, limit=1)
    assert (
        limited_workspace.grouping.select_photos(
            limited_workspace.catalog, limited_workspace.locate_corrections()
        )["album"].to_pylist()
        == ["Y"] * 5
    )
    assert limited_workspace.summarise_albums() == {"Y": "89abc"}
    assert workspace.summarise_albums(later_files) == {"Y": "89abc", "Z": "123456 x"}


def test_list_corrections_describes_each_kind(tmp_path):
    workspace = Workspace(tmp_path, FILES, "A/1.jpg,,photo,scene,coast,yes\nGone,,album,album,X,\n")
    workspace.label("A", "Our regatta")
    workspace.correct("label", photos=["A/1.jpg", "A/2.jpg"], field="event", value="none")
    workspace.correct("cover", "A", photo="A/2.jpg")
    workspace.correct("split", "A", photo="A/8.jpg", name="C")
    workspace.correct("rename", "C", name="D")
    workspace.correct("move", photos=["A/3.jpg", "A/4.jpg"], to="B")
    workspace.correct("move", photos=["A/5.jpg"], to=None)
    workspace.correct("merge", "D", into="A")
    workspace.correct("dissolve", "B")
    entries = workspace.editor.list_corrections({"A": "Rome, 1 May"})[::-1]
    assert [entry.text for entry in entries] == [
        "Ruled out the scene “coast” for “1.jpg”.",
        "Renamed “Gone” to “X”.",
        "Set the event of “Rome, 1 May” to “Our regatta”.",
        "Set no event for 2 photos.",
        "Made “2.jpg” the cover of “Rome, 1 May”.",
        "Split “Rome, 1 May” at “8.jpg”.",
        "Renamed “C” to “D”.",
        "Moved 2 photos to “B”.",
        "Took “5.jpg” out of its album.",
        "Merged “D” into “Rome, 1 May”.",
        "Marked “B” as not an album.",
    ]
    assert {entry.text: entry.note for entry in entries if not entry.found} == {
        "Renamed “Gone” to “X”.": NOT_FOUND_NOTE,
        "Renamed “C” to “D”.": SUPERSEDED_NOTE,
    }


def test_save_and_undo_are_idempotent(tmp_path):
    workspace = Workspace(tmp_path, FILES, "A,,album,event,x,\n" * 2)
    action = workspace.create_action("merge", "A", into="B")
    assert [workspace.editor.save_action(action) for _ in range(2)] == ["B", "B"]
    for remaining_count, entry in zip(
        [2, 1, 1], workspace.editor.list_corrections({}), strict=True
    ):
        for _ in range(2):
            workspace.editor.undo_correction(entry.id)
            assert len(read_corrections(workspace.sheet)) == remaining_count


def test_invalid_action_leaves_corrections_csv_unchanged(workspace):
    outdated = [
        workspace.create_action("rename", "A", name="X"),
        workspace.create_action("move", "B", photos=["A/1.jpg"], to=None),
    ]
    outdated.append(workspace.create_action("cover", "B", photo="A/1.jpg"))
    workspace.correct("rename", "A", name="C")
    workspace.correct("rename", "B", name="A")
    before = workspace.sheet.read_bytes()
    for action in outdated:
        with pytest.raises(OutdatedError):
            workspace.editor.save_action(action)
    with pytest.raises(UserError, match="into itself"):
        workspace.correct("merge", "C", into="C")
    with pytest.raises(UserError, match="first photo"):
        workspace.correct("split", "C", photo="A/1.jpg")
    for name in (" ", "a\0", "x" * 201):
        with pytest.raises(ValidationError):
            workspace.correct("rename", "C", name=name)
    assert workspace.sheet.read_bytes() == before


@pytest.mark.parametrize("name", ["=1+1", "'=x", '"a";\tb,|', "-", "none", "Łódź", "x #by:y"])
@pytest.mark.parametrize(
    ("encoding", "separator", "end"),
    [
        ("utf-8", ",", "\n"),
        ("cp1252", ";", "\r\n"),
        ("utf-16", "\t", "\r\n"),
        ("utf-8-sig", "|", "\r"),
    ],
)
def test_editor_preserves_manual_rows_and_format(workspace, name, encoding, separator, end):
    lines = ["Mes corrections", "", "Path,ID,Field,Value,Album", 'A/1.jpg,7,scene,café,"a', 'b"']
    lines = [line.replace(",", separator) for line in lines]
    workspace.sheet.write_bytes(end.join(lines).encode(encoding))
    move = workspace.correct("move", photos=["A/2.jpg"], to=f"+{name}")
    workspace.label(name := " ".join(name.split()), name)
    assert workspace.summarise_albums()[name] == f"2 {name}"
    text = workspace.sheet.read_bytes().decode(
        "utf-8-sig" if (name, encoding) == ("Łódź", "cp1252") else encoding
    )
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    assert not any(cell.startswith(("=", "-")) for row in rows for cell in row)
    workspace.editor.undo_correction(move)
    original_lines = text.split(end)
    assert original_lines[:2] + original_lines[3:5] == lines[:2] + lines[3:]
    assert original_lines[2].startswith(lines[2])
    assert [row.value for row in read_corrections(workspace.sheet).values()] == ["café", name]


def test_editor_follows_symlink_and_rereads_corrections_csv(workspace, tmp_path):
    (target_path := tmp_path / "mine.csv").write_text(HEADER)
    target_path.chmod(0o600)
    workspace.sheet.symlink_to(target_path)
    workspace.label("A", "x")
    target_path.write_text(target_path.read_text() + "B,,album,event,y\n")
    workspace.correct("rename", "A", name="C")
    assert workspace.summarise_albums() == {"C": "123456789 x", "B": "abc y"}
    assert (workspace.sheet.is_symlink(), target_path.stat().st_mode & 0o777) == (True, 0o600)


@pytest.mark.parametrize("text", ["", "notes", HEADER + "A,,album,colour,x,", HEADER + 'A,"'])
def test_invalid_corrections_csv_is_not_overwritten(workspace, text):
    first, action = workspace.label("A", "x"), workspace.create_action("dissolve", "A")
    workspace.sheet.write_text(text)
    for attempt in (
        lambda: workspace.editor.save_action(action),
        lambda: workspace.editor.undo_correction(first),
    ):
        with pytest.raises(UserError, match=r"corrections\.csv"):
            attempt()
    assert workspace.sheet.read_text() == text


def test_undecodable_corrections_csv_is_not_overwritten(workspace):
    workspace.sheet.write_bytes(data := HEADER.encode("utf-8-sig") + b"A,,album,event,\x81\xff,")
    with pytest.raises(UserError, match="UTF-8"):
        workspace.label("B", "x")
    assert workspace.sheet.read_bytes() == data


def test_list_corrections_writes_no_file(tmp_path):
    assert Workspace(tmp_path, FILES, "A,,album,event,x,").editor.list_corrections({})
    assert [path.name for path in tmp_path.iterdir()] == ["corrections.csv"]


@pytest.mark.parametrize("undoes", [False, True])
def test_interrupted_write_loses_no_album(workspace, monkeypatch, undoes):
    first, replace, completed_calls = workspace.label("A", "x"), os.replace, []

    def replace_only_once(source, target):
        if completed_calls:
            raise KeyboardInterrupt
        completed_calls.append(replace(source, target))

    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.replace", replace_only_once)
        with pytest.raises(KeyboardInterrupt):
            workspace.editor.undo_correction(first) if undoes else workspace.label("B", "y")
    later_files = create_files("B", "123456789") + create_files("A", "abc")
    assert workspace.summarise_albums(later_files) == {
        "B": "123456789" + " x" * (not undoes),
        "A": "abc",
    }


def test_concurrent_run_keeps_ids_of_later_corrections(workspace):
    workspace.label("B", "y")
    located_corrections = workspace.locate_corrections()
    workspace.label("A", "x")
    workspace.detect_albums(located_corrections).correct_and_save(located_corrections)
    # The photo named in the CSV is missing, so only the state can resolve the row.
    assert workspace.summarise_albums(create_files("C", "23456789")) == {"C": "23456789 x"}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_concurrent_writers_lose_no_row(workspace):
    actions = [
        workspace.create_action("label", "A", field="event", value=f"e{n}") for n in range(12)
    ]

    def save_actions(action_batch):
        editor = workspace.create_editor()
        for action in action_batch:
            editor.save_action(action)

    (
        other_process := multiprocessing.get_context("fork").Process(
            target=save_actions, args=[actions[:4]]
        )
    ).start()
    with ThreadPoolExecutor() as pool:
        list(pool.map(save_actions, [actions[4:8], actions[8:]]))
    other_process.join()
    assert sorted(entry.id for entry in workspace.editor.list_corrections({})) == sorted(
        a.id for a in actions
    )
