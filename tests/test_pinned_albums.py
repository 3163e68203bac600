"""A corrected album keeps its photos through new photos, filing and clock fixes."""

import random
from datetime import datetime, timedelta

import pytest
from correction_support import HEADER, Workspace, describe_albums
from grouping_support import hash_text

from albumevents.corrections.state import find_removed_paths

FIRST, SECOND = "2024-05-01_0900", "2024-05-02_0900"


def create_series(letters, start, step=0.25, directory="DCIM"):
    """Create one photo per letter, beginning at `start`. Times are in hours."""
    return [
        {
            "path": f"{directory}/{letter}.jpg",
            "album": directory,
            "photo_hash": hash_text(letter),
            "taken": datetime(2024, 5, 1) + timedelta(hours=start + index * step),
        }
        for index, letter in enumerate(letters)
    ]


TWO_DAYS = create_series("abcdef", 9) + create_series("123", 33)
NIGHT = create_series("GHIJKLMNOPQRSTUVWXYZ!#", 11.1, 1)


def rename_directory(files, name):
    return [file | {"path": file["path"].replace("Alps", name), "album": name} for file in files]


def create_workspace(tmp_path, files):
    return Workspace(tmp_path / "results", files, group_by="auto")


def test_grouping_merges_two_uncorrected_days_linked_by_new_photos(tmp_path):
    assert create_workspace(tmp_path, TWO_DAYS).summarise_albums() == {
        FIRST: "abcdef",
        SECOND: "123",
    }
    assert len(create_workspace(tmp_path, TWO_DAYS + NIGHT).summarise_albums()) == 1


def test_renamed_album_stays_apart_until_undo(tmp_path):
    workspace = create_workspace(tmp_path, TWO_DAYS)
    rename = workspace.correct("rename", SECOND, name="Picnic")
    expected = {FIRST: "GHIJKLMNOPQabcdef", "Picnic": "!#123RSTUVWXYZ"}
    assert workspace.summarise_albums(TWO_DAYS + NIGHT) == expected == workspace.summarise_albums()
    move = workspace.correct("move", "Picnic", photos=["DCIM/R.jpg"], to=FIRST)
    assert workspace.summarise_albums() == {FIRST: "GHIJKLMNOPQRabcdef", "Picnic": "!#123STUVWXYZ"}
    workspace.editor.undo_correction(move), workspace.editor.undo_correction(rename)
    assert list(workspace.summarise_albums()) == [FIRST]


def test_merged_album_keeps_name_and_event_when_detected_as_one(tmp_path):
    workspace = create_workspace(tmp_path, TWO_DAYS)
    workspace.correct("merge", FIRST, into=SECOND)
    workspace.label(SECOND, "camping")
    workspace.correct("rename", SECOND, name="Lake")
    assert workspace.summarise_albums(TWO_DAYS + NIGHT) == {
        "Lake": "!#123GHIJKLMNOPQRSTUVWXYZabcdef camping"
    }


def test_split_album_keeps_name_when_detected_as_two(tmp_path):
    workspace = create_workspace(tmp_path, TWO_DAYS + NIGHT)
    workspace.correct("split", FIRST, photo="DCIM/1.jpg", name="Picnic")
    workspace.label(FIRST, "hike")
    assert workspace.summarise_albums(TWO_DAYS) == {FIRST: "abcdef hike", "Picnic": "123"}


def test_album_moved_to_directory_keeps_event(tmp_path):
    workspace = create_workspace(tmp_path, TWO_DAYS)
    workspace.label(FIRST, "hike")
    moved_files = create_series("abcdef", 9, directory="Alps") + create_series("123", 33)
    assert workspace.summarise_albums(moved_files) == {"Alps": "abcdef hike", SECOND: "123"}


def test_corrected_directory_stays_album_when_it_gains_occasions(tmp_path):
    trip = [
        file
        for day, entry in enumerate(["ab", "cd", "ef"])
        for file in create_series(entry, day * 60, 1, "Alps")
    ]
    later_files = create_series("1234", 900, directory="Alps") + create_series(
        "5678", 1809, directory="Alps"
    )
    assert "Alps" not in create_workspace(tmp_path, trip + later_files).summarise_albums()
    workspace = create_workspace(tmp_path, trip)
    workspace.label("Alps", "hike")
    other_albums = {"2024-06-07_1200": "1234", "2024-07-15_0900": "5678"}
    assert (
        workspace.summarise_albums(trip + later_files)
        == {"Alps": "abcdef hike", **other_albums}
        == workspace.summarise_albums()
    )
    for name in "Berge", "Old/Berge", "Alps":
        assert workspace.summarise_albums(rename_directory(trip + later_files, name)) == {
            name: "abcdef hike",
            **other_albums,
        }
    assert workspace.summarise_albums(create_series("xyz", 9)) == {
        FIRST: "xyz"
    }  # Its drive is unplugged.
    assert workspace.summarise_albums(trip + later_files) == {"Alps": "abcdef hike", **other_albums}


def test_directory_pinned_by_manual_row_follows_rename(tmp_path):
    trip = (
        create_series("ab", 0, 1, "Alps")
        + create_series("cd", 60, 1, "Alps")
        + create_series("ef", 120, 1, "Alps")
    )
    later_files = create_series("1234", 900, directory="Alps") + create_series(
        "5678", 1809, directory="Alps"
    )
    workspace = Workspace(tmp_path, trip, "Alps,,album,event,hike,\n", group_by="auto")
    assert workspace.summarise_albums() == {"Alps": "abcdef hike"}
    assert (
        workspace.summarise_albums(rename_directory(trip + later_files, "Berge"))["Berge"]
        == "abcdef hike"
    )


def test_deleted_directory_of_copies_does_not_pin_originals(tmp_path):
    days = create_series("abcdef", 9, directory="Alps") + create_series(
        "123456", 369, directory="Alps"
    )
    scanned_prints = rename_directory(days[:2] + days[6:8], "Prints")
    workspace = create_workspace(tmp_path, days + scanned_prints)
    workspace.label("Prints", "zoo")
    assert workspace.summarise_albums(days).keys() == {FIRST, "2024-05-16_0900"}


def test_corrected_occasion_stays_apart_when_directory_becomes_album(tmp_path):
    days = create_series("abcd", 9, directory="Alps") + create_series("1234", 369, directory="Alps")
    intervening_files = create_series("xyz", 130, 70, "Alps")
    assert list(create_workspace(tmp_path, days + intervening_files).summarise_albums()) == ["Alps"]
    workspace = create_workspace(tmp_path, days)
    workspace.correct("rename", FIRST, name="Summit")
    assert (
        workspace.summarise_albums(days + intervening_files)
        == {"Summit": "abcd", "Alps": "1234xyz"}
        == workspace.summarise_albums()
    )
    assert workspace.summarise_albums(rename_directory(days + intervening_files, "Berge")) == {
        "Summit": "abcd",
        "Berge": "1234xyz",
    }


def test_occasion_moved_to_directory_includes_its_new_photos(tmp_path):
    workspace = create_workspace(
        tmp_path,
        create_series("abcd", 9, directory="Alps") + create_series("1234", 369, directory="Alps"),
    )
    workspace.label(FIRST, "hike")
    moved_files = create_series("abcde", 9, directory="Summit") + create_series(
        "1234", 369, directory="Lake"
    )
    assert workspace.summarise_albums(moved_files) == {"Summit": "abcde hike", "Lake": "1234"}


@pytest.mark.parametrize("seed", range(12))
def test_renaming_album_leaves_its_membership_unchanged(tmp_path, seed):
    generator = random.Random(seed)
    bursts = [
        create_series(
            [f"{burst}-{n}" for n in range(generator.randint(2, 8))],
            generator.uniform(0, 200),
            step,
        )
        for burst, step in enumerate(generator.choices([0.1, 1, 3], k=14))
    ]
    workspace, renamed_albums = (
        create_workspace(tmp_path, files := [f for series in bursts[:6] for f in series]),
        [],
    )
    for index, burst in enumerate(bursts[6:]):
        if unnamed_albums := sorted(
            describe_albums(workspace.run()).keys() - {None, *renamed_albums}
        ):
            workspace.correct("rename", generator.choice(unnamed_albums), name=f"Day {index}")
            renamed_albums.append(f"Day {index}")
        before = {
            name: entry["paths"] for name, entry in describe_albums(workspace.run()).items() if name
        }
        after = describe_albums(workspace.run(files := files + burst))
        assert (
            after
            == describe_albums(workspace.run())
            == describe_albums(workspace.editor.get_grouped())
        )
        for name in renamed_albums:
            assert after[name]["paths"] & set().union(*before.values()) == before[name]


def move_files(files, letters, directory):
    return [
        file | {"path": f"{directory}/{file['path'][-5:]}", "album": directory}
        if file["path"][-5] in letters
        else file
        for file in files
    ]


def shift_files(files, letters, hours, *, is_rewritten):
    return [
        file
        | {"taken": file["taken"] + timedelta(hours=hours)}
        | ({"photo_hash": hash_text(file["photo_hash"])} if is_rewritten else {})
        if file["path"][-5] in letters
        else file
        for file in files
    ]


FIRST_HALF, SECOND_HALF = "ABCDEFGHIJKLMNOPQR", "abcdefghijklmnopqr"


@pytest.mark.parametrize(
    "moved", [SECOND_HALF, FIRST_HALF, SECOND_HALF[:12], FIRST_HALF + SECOND_HALF]
)
@pytest.mark.parametrize("source", ["DCIM", "Trip"])
def test_moving_half_of_split_album_to_directory_keeps_both_halves(tmp_path, source, moved):
    files = create_series(FIRST_HALF + SECOND_HALF, 9, 1, source)
    workspace = create_workspace(tmp_path, files)
    (album,) = workspace.summarise_albums()
    workspace.correct("split", album, photo=f"{source}/a.jpg", name="Pisa")
    workspace.correct("rename", album, name="Rome")
    expected = {"Rome": FIRST_HALF, "Pisa": SECOND_HALF}
    assert (
        workspace.summarise_albums(move_files(files, moved, "Holiday"))
        == expected
        == workspace.summarise_albums()
    )
    assert workspace.summarise_albums(files) == expected


def test_moving_undated_half_of_split_album_to_directory_keeps_both_halves(tmp_path):
    files = [file | {"taken": None} for file in create_series("abcdef", 9, directory="Scans")]
    workspace = create_workspace(tmp_path, files)
    workspace.correct("split", "Scans", photo="Scans/d.jpg", name="Later")
    assert workspace.summarise_albums(move_files(files, "def", "Attic")) == {
        "Scans": "abc",
        "Later": "def",
    }


@pytest.mark.parametrize("group_by", ["auto", "folder", "time"])
def test_corrected_albums_moved_to_one_directory_keep_their_events(tmp_path, group_by):
    files = create_series("abcdef", 9, directory="2024-05-01") + create_series(
        "123", 33, directory="2024-05-02"
    )
    workspace = Workspace(tmp_path, files, group_by=group_by)
    first, second = sorted(workspace.summarise_albums())
    workspace.label(first, "birthday"), workspace.label(second, "graduation")
    expected = {first: "abcdef birthday", second: "123 graduation"}
    assert (
        workspace.summarise_albums(move_files(files, "abcdef123", "Family"))
        == expected
        == workspace.summarise_albums()
    )


def test_renaming_camera_roll_labels_no_other_photo(tmp_path):
    files = TWO_DAYS + create_series("456", 57) + create_series("x", 21)
    workspace = create_workspace(tmp_path, files)
    workspace.label(FIRST, "birthday"), workspace.label(SECOND, "graduation")
    moved_files = move_files(files, "abcdef123456x", "Family")
    expected = {FIRST: "abcdef birthday", SECOND: "123 graduation", "Family": "456x"}
    assert workspace.summarise_albums(moved_files) == expected == workspace.summarise_albums()
    workspace.run(create_series("xyz", 900))  # The drive is unplugged.
    assert workspace.summarise_albums(moved_files) == expected
    added_files = create_series("g", 11, directory="Family") + create_series(
        "7", 80, directory="Family"
    )
    assert workspace.summarise_albums(moved_files + added_files) == expected | {
        FIRST: "abcdefg birthday",
        "Family": "4567x",
    }


def test_photo_moved_to_other_directory_is_removed_from_corrected_album(tmp_path):
    files = create_series("abcdef", 9, directory="Alps") + create_series(
        "123", 33, directory="Lake"
    )
    workspace = create_workspace(tmp_path, files)
    workspace.label("Alps", "hike"), workspace.label("Lake", "swim")
    assert workspace.summarise_albums(move_files(files, "a", "Lake")) == {
        "Alps": "bcdef hike",
        "Lake": "123a swim",
    }
    expected = {"Alps": "abcd hike", "Summit": "ef", "Lake": "123 swim"}
    assert workspace.summarise_albums(move_files(files, "ef", "Summit")) == expected


@pytest.mark.parametrize("is_rewritten", [False, True])
@pytest.mark.parametrize(
    ("start", "renamed_albums", "expected"),
    [
        (-8760, [FIRST], {"Name 0": "abcdefwxyz", SECOND: "123"}),
        (-8750, ["2023-05-02_1000"], {"Name 0": "abcdefwxyz", SECOND: "123"}),
        (32, [FIRST, "2024-05-02_0800"], {"Name 0": "abcdefwxyz", "Name 1": "123"}),
    ],
)
def test_photos_rejoin_renamed_album_after_clock_fix(
    tmp_path, is_rewritten, start, renamed_albums, expected
):
    files = TWO_DAYS + create_series("wxyz", start)
    workspace = create_workspace(tmp_path, files)
    for index, album in enumerate(renamed_albums):
        workspace.correct("rename", album, name=f"Name {index}")
    corrected_files = shift_files(files, "wxyz", 9.1 - start, is_rewritten=is_rewritten)
    assert workspace.summarise_albums(corrected_files) == expected == workspace.summarise_albums()


def test_directory_keeps_event_when_clock_of_all_files_is_rewritten(tmp_path):
    files = create_series("ab", 9, directory="Alps") + create_series("cd", 11, directory="Alps")
    workspace = create_workspace(tmp_path, files)
    workspace.label("Alps", "hike")
    assert workspace.summarise_albums(shift_files(files, "abcd", 8760, is_rewritten=True)) == {
        "Alps": "abcd hike"
    }


def test_album_keeps_event_when_all_photos_are_replaced_by_better_versions(tmp_path):
    workspace = create_workspace(tmp_path, small_album := create_series("abc", 9))
    workspace.label(FIRST, "hike")
    copies = [file | {"copy_of": f"DCIM/{file['path'][-5].upper()}.jpg"} for file in small_album]
    assert workspace.summarise_albums(copies + create_series("ABC", 9)) == {FIRST: "ABCabc hike"}


@pytest.mark.parametrize("is_manual", [False, True])
def test_merge_into_unnamed_album_keeps_name_event_and_cover(tmp_path, is_manual):
    workspace = create_workspace(tmp_path, TWO_DAYS)
    if is_manual:
        rows = [
            f"{FIRST},,album,name,Ski,",
            "Ski,,album,event,skiing,",
            "DCIM/c.jpg,,photo,cover,,",
        ]
        rows += [f"Ski,,album,album,{SECOND},", f"{SECOND},,album,scene,snow,"]
        workspace.sheet.write_text(HEADER + "\n".join(rows))
    else:
        workspace.correct("rename", FIRST, name="Ski")
        workspace.label("Ski", "skiing")
        workspace.correct("cover", "Ski", photo="DCIM/c.jpg")
        workspace.correct("merge", "Ski", into=SECOND)
    assert workspace.summarise_albums() == {"Ski": "123abcdef skiing"}
    assert describe_albums(workspace.run())["Ski"]["cover"] == hash_text("c")
    entries = workspace.editor.list_corrections({})
    assert all(entry.found for entry in entries)
    (merge,) = (
        entry for entry in entries if entry.text == "Merged “Ski” into the album of 2 May 2024."
    )
    workspace.editor.undo_correction(merge.id)
    assert workspace.summarise_albums() == {"Ski": "abcdef skiing", SECOND: "123"}


def test_inherited_album_name_persists_after_move_to_directory(tmp_path):
    workspace = create_workspace(tmp_path, TWO_DAYS)
    workspace.correct("rename", FIRST, name="Ski")
    workspace.correct("merge", "Ski", into=SECOND)
    assert workspace.summarise_albums(move_files(TWO_DAYS, "abcdef123", "Alps")) == {
        "Ski": "123abcdef"
    }


def test_corrections_superseded_by_merge_are_not_listed_as_active(tmp_path):
    workspace = create_workspace(tmp_path, TWO_DAYS)
    superseded_ids = {
        workspace.label(FIRST, "skiing"),
        workspace.correct("rename", FIRST, name="Ski"),
    }
    workspace.label(SECOND, "picnic"), workspace.correct("rename", SECOND, name="Lake")
    workspace.correct("merge", "Ski", into="Lake")
    assert workspace.summarise_albums() == {"Lake": "123abcdef picnic"}
    assert {
        entry.id for entry in workspace.editor.list_corrections({}) if not entry.found
    } == superseded_ids


def test_find_removed_paths_lists_photos_removed_from_album_and_dissolved(tmp_path):
    workspace = create_workspace(tmp_path, TWO_DAYS + create_series("x", 900))
    workspace.correct("move", photos=["DCIM/a.jpg"], to=None)
    workspace.correct("dissolve", SECOND)
    assert find_removed_paths(workspace.state_path) == {f"DCIM/{letter}.jpg" for letter in "a123"}
