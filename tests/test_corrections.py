"""The corrections sheet as people write it: reading it, and finding its photos and albums."""

import json

import pytest
from correction_support import HEADER, Workspace, create_files
from grouping_support import hash_text

from albumevents.corrections.sheet import Correction, read_corrections
from albumevents.errors import UserError
from albumevents.storage.files import compute_digest

B = "b" * 64
CLEAN = HEADER + f"Café/1.jpg,,photo,event,'=1+1,\n,{B},album,scene,none,yes\n"
PARTY, PARK = create_files("Party", "1234"), create_files("Park", "678")


def locate_paths(workspace, files):
    return workspace.run(files).corrections["path"].to_pylist()


def rewrite_files(files, **columns):
    return [{**file, "photo_hash": hash_text(file["photo_hash"]), **columns} for file in files]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("none", "none\0").encode(),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("My corrections\n\n" + CLEAN + ",,,,,\n").encode("utf-8-sig"),
        CLEAN.replace(HEADER, HEADER.replace("_", " ").title()).replace("yes", "TRUE").encode(),
        CLEAN.replace(B, B.upper()).replace("album", " Album ").replace(",photo,", ",,").encode(),
    ],
)
def test_read_corrections_accepts_encodings_and_layouts(tmp_path, data):
    (tmp_path / "sheet.csv").write_bytes(data)
    assert list(read_corrections(tmp_path / "sheet.csv").values()) == [
        Correction("Café/1.jpg", None, "photo", "event", "=1+1", False),
        Correction(None, B, "album", "scene", "none", True),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (",,photo,event,x,", "no `path` or `photo_hash`"),
        (",1.2E+63,photo,event,x,", "is not a `photo_hash`"),
        ("1.jpg,,folder,event,x,", "not photo or album"),
        ("1.jpg,,photo,colour,x,", "not event, scene"),
        ("1.jpg,,photo,event,,", "no `value`"),
        ("1.jpg,,photo,event,x,maybe", "not yes, no or empty"),
        ("1.jpg,,photo,cover,,yes", "cannot be negated"),
    ],
)
def test_invalid_row_is_reported_with_its_line(tmp_path, row, message):
    (tmp_path / "sheet.csv").write_text(HEADER + row)
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        read_corrections(tmp_path / "sheet.csv")


@pytest.mark.parametrize(
    "path_text",
    [
        "Café/1.jpg",
        "./Café/1.jpg",
        "CAFÉ\\1.JPG",
        "Cafe\u0301/1.jpg",
        "photos/Café/1.jpg",
        "{}/photos/Café/1.jpg",
    ],
)
def test_correction_path_resolves_in_any_notation(tmp_path, path_text):
    files = [{**PARK[0], "path": "1.jpg"}, *create_files("Café", "1")]
    workspace = Workspace(tmp_path, files, f"{path_text.format(tmp_path)},,photo,event,x,")
    assert locate_paths(workspace, files) == ["Café/1.jpg"]


@pytest.mark.parametrize(
    ("later_files", "expected"),
    [
        (
            create_files("Party", "234") + create_files("Park", "1678"),
            "Party",
        ),  # Its cover is moved,
        (create_files("Party", "34") + PARK, "Party"),  # or deleted,
        (
            create_files("Best of", "16") + create_files("Fest", "1234"),
            "Fest",
        ),  # or has a copy elsewhere.
        (create_files("Backup", "1234") + create_files("Party", "1235") + PARK, "Party"),
        (create_files("Party", "678") + create_files("Park", "1234"), "Park"),
        (create_files("Party", "1") + create_files("Fest", "234") + PARK, "Fest"),
        (create_files("Fest", "1234abcdefghijkl") + PARK, "Fest"),
        (
            create_files("Park", "1234678"),
            "Party",
        ),  # It stays apart from the album in that directory.
        (create_files("Keep", "1") + create_files("Keep", "abcd", dated=False) + PARK, "Party"),
        (rewrite_files(PARTY) + PARK, "Party"),  # A photo manager has written to every file.
        (create_files("Party", "abcd") + PARK, None),
        (PARK, None),
    ],
)
@pytest.mark.parametrize("path_text", ["Party/1.jpg", "party/"])
def test_album_correction_follows_library_changes(tmp_path, path_text, later_files, expected):
    workspace = Workspace(tmp_path, PARTY + PARK, f"{path_text},,album,event,wedding,")
    for files, album in [
        (PARTY + PARK, "Party"),
        *[(later_files, expected)] * 2,
        (PARTY + PARK, "Party"),
    ]:
        assert workspace.run(files).corrections["album"].to_pylist() == [album]


@pytest.mark.parametrize("path_text", ["Prints/1.jpg", "Prints"])
@pytest.mark.parametrize("contents", ["12", "129", "1234"])
def test_correction_of_copies_never_passes_to_originals(tmp_path, path_text, contents):
    workspace = Workspace(tmp_path, [], f"{path_text},,album,event,none,")
    for name in ("Prints", "To print"):
        assert workspace.summarise_albums(PARTY + create_files(name, contents)) == {
            "Party": "1234",
            name: f"{contents} none",
        }
    assert workspace.summarise_albums(PARTY) == {"Party": "1234"}
    assert workspace.summarise_albums(create_files("Fest", "1234")) == {"Fest": "1234"}


def test_deleted_copies_do_not_match_later_copies(tmp_path):
    workspace = Workspace(tmp_path, [], "Prints,,album,event,none,")
    assert workspace.summarise_albums(PARTY + create_files("Prints", "12"))["Prints"] == "12 none"
    workspace.run(PARTY)
    assert workspace.summarise_albums(PARTY + create_files("Backup", "1234"))["Backup"] == "1234"


def test_corrected_albums_stay_apart_when_detected_as_one(tmp_path):
    parts = {"A": "1234", "B": "567", "C": "abc", "D": "def", "E": "ghi", "F": "jkl"}
    files = [file for name, contents in parts.items() for file in create_files(name, contents)]
    workspace = Workspace(tmp_path, files, "A/1.jpg,,album,event,x,\nB/5.jpg,,album,event,y,")
    before = workspace.summarise_albums()
    combined_summary = workspace.summarise_albums([{**file, "album": "All"} for file in files])
    assert combined_summary == {"A": "1234 x", "B": "567 y", "All": "abcdefghijkl"}
    assert workspace.summarise_albums(files) == before


def test_move_of_deleted_copy_does_not_move_original(tmp_path):
    workspace = Workspace(tmp_path, [], "Prints/1.jpg,,photo,album,Park,")
    for name in ("Prints", "Zoo"):
        summary = workspace.summarise_albums(PARTY + PARK + create_files(name, "12"))
        assert summary == {"Party": "1234", "Park": "1678", name: "2"}
    assert workspace.summarise_albums(PARTY + PARK) == {"Party": "1234", "Park": "678"}


@pytest.mark.parametrize("dated", [True, False])
def test_other_memory_card_at_same_path_gets_no_correction(tmp_path, dated):
    rows = "DCIM,,album,event,x,\nDCIM/1.jpg,,album,album,Y,\nDCIM/2.jpg,,photo,scene,z,"
    first, workspace = create_files("DCIM", "1234", dated=dated), Workspace(tmp_path, [], rows)
    other_files = create_files("DCIM", "abcd", dated=dated)
    second = [
        {**new_file, "path": old_file["path"]}
        for old_file, new_file in zip(first, other_files, strict=True)
    ]
    for files in (first, second[:1], second, second, first):
        assert workspace.run(files).corrections["found"].to_pylist() == [files is first] * 3


def test_target_album_follows_directory_rename(tmp_path):
    workspace = Workspace(tmp_path, [], "Party/1.jpg,,photo,album,park,")
    assert workspace.summarise_albums(PARTY + PARK) == {"Party": "234", "Park": "1678"}
    later_files = PARTY + create_files("Zoo", "678") + create_files("Park", "abc")
    assert workspace.summarise_albums(later_files) == {"Party": "234", "Zoo": "1678", "Park": "abc"}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("Party/{},,photo,album,Park,", {"Party": "4 none", "Park": "123678"}),
        ("Party/{},,album,album,Park,", {"Park": "1234678"}),
        ("Party/2.jpg,,photo,split,Late,", {"Party": "1 none", "Late": "234", "Park": "678"}),
        ("Party/1.jpg,,photo,split,Late,", {"Late": "1234 none", "Park": "678"}),
        ("Park,,album,album,Party,\nParty,,album,album,All,", {"All": "1234678 none"}),
        (
            "Park,,album,name,party,\nParty (2),,album,event,x,",
            {"Party": "1234 none", "party (2)": "678 x"},
        ),
    ],
)
def test_album_label_stays_when_photos_leave(tmp_path, rows, expected):
    rows = dict.fromkeys(rows.format(f"{n}.jpg") for n in "123")
    workspace = Workspace(
        tmp_path, PARTY + PARK, "\n".join(["Party/1.jpg,,album,event,none,", *rows])
    )
    assert workspace.summarise_albums() == workspace.summarise_albums() == expected


def test_split_album_keeps_label_when_its_first_photo_is_deleted(tmp_path):
    workspace = Workspace(
        tmp_path, PARTY, "Party/3.jpg,,photo,split,Late,\nParty/3.jpg,,album,event,x,"
    )
    assert workspace.summarise_albums() == {"Party": "12", "Late": "34 x"}
    assert workspace.summarise_albums(create_files("Party", "1245")) == {
        "Party": "12",
        "Late": "45 x",
    }


def test_album_row_for_unassigned_photo_applies_to_photo(tmp_path):
    rows = "Party/1.jpg,,photo,album,,yes\nParty/1.jpg,,album,event,x,"
    label = Workspace(tmp_path, PARTY, rows).run().corrections.to_pylist()[1]
    assert (label["found"], label["applies_to"], label["album"]) == (True, "photo", None)


def test_photo_in_several_dataset_albums_resolves_no_album(tmp_path):
    files = [{**PARTY[0], "album": name} for name in "ab"]
    rows = "Party/1.jpg,,album,event,x,\nb,,album,event,y,\nb,,album,album,z,"
    workspace = Workspace(tmp_path, files, rows, regroups=False)
    assert workspace.summarise_albums() == {"a": "1", "b": "1 y"}
    assert workspace.run().corrections["found"].to_pylist() == [False, True, True]
    workspace.label("a", "w")
    assert workspace.summarise_albums() == {"a": "1 w", "b": "1 y"}
    with pytest.raises(UserError, match="data set"):
        workspace.correct("merge", "a", into="b")


@pytest.mark.parametrize("dated", [True, False])
def test_photo_correction_follows_move_and_edit(tmp_path, dated):
    workspace, (first_file, *other_files) = (
        Workspace(tmp_path, [], "A/1.jpg,,photo,event,x,"),
        create_files("A", "123", dated=dated),
    )
    moved_files, other_file = {**first_file, "path": "A/9.jpg"}, {**PARK[0], "path": "A/1.jpg"}
    assert locate_paths(workspace, [first_file, *other_files]) == ["A/1.jpg"]
    assert locate_paths(workspace, [other_file, moved_files, *other_files]) == ["A/9.jpg"]
    assert locate_paths(workspace, [*rewrite_files([moved_files]), *other_files]) == ["A/9.jpg"]
    assert locate_paths(workspace, other_files) == [None]  # Temporarily missing.
    workspace.sheet.write_text(HEADER + "A/1.jpg,,photo,event,other,")
    assert locate_paths(workspace, rewrite_files([moved_files], path="far/9.jpg")) == ["far/9.jpg"]


def test_edited_row_keeps_album_after_directory_rename(tmp_path):
    (workspace := Workspace(tmp_path, PARTY, "Party,,album,event,x,")).run()
    workspace.sheet.write_text(HEADER + "Party,,album,event,y,")
    assert workspace.summarise_albums(create_files("Fest", "1234")) == {"Fest": "1234 y"}


def test_hash_takes_precedence_and_path_selects_copy(tmp_path):
    files, digest = (
        create_files("a", "1") + create_files("b", "1") + create_files("c", "2"),
        hash_text("1"),
    )
    rows = f"b/1.jpg,{digest},album,event,x,\nc/2.jpg,{digest},album,event,x,\n"
    rows += f"c/2.jpg,{B},photo,event,x,"
    assert locate_paths(Workspace(tmp_path, files, rows), files) == [
        "b/1.jpg",
        "a/1.jpg",
        "c/2.jpg",
    ]


def test_unknown_hash_falls_back_to_path_only_in_same_library(tmp_path):
    workspace = Workspace(tmp_path, PARTY, f"Party/1.jpg,{B},photo,event,x,")
    for last, root, expected in [("a", "b", None), ("b", "b", None), ("b", "a", "Party/1.jpg")]:
        record = {"format": 1, "settings": {"photos": str(tmp_path / last)}}
        (tmp_path / "provenance.json").write_text(json.dumps(record))
        assert workspace.locate_corrections(root)["path"].to_pylist() == [expected]


@pytest.mark.parametrize("sample", [{"landmarks": [hash_text("2"), hash_text("7")]}, {}])
def test_state_of_format_1_is_migrated(tmp_path, sample):
    """0.1.0 stored no landmarks. Directories were then renamed, and a photo was edited."""
    rows = {
        ("Party", None, "album", "event", "x", False): (None, "1234"),
        ("Party/1.jpg", None, "album", "album", "Do", False): ("1", "1234"),
        ("Gone", None, "album", "event", "y", False): (None, "abc"),
        ("Park/6.jpg", None, "photo", "album", "Do", False): ("6", None),
    }
    workspace = Workspace(
        tmp_path, [], "".join(",".join(c or "" for c in row) + "\n" for row in rows)
    )
    observed_rows = {
        compute_digest(row): {"written": row[0], "root": str(tmp_path / "photos"), **sample}
        | {"path": photo and row[0], "photo_hash": photo and hash_text(photo)}
        | {"witnesses": album and list(map(hash_text, album))}
        for row, (photo, album) in rows.items()
    }
    workspace.state_path.write_text(json.dumps({"format": 1, "rows": observed_rows}))
    files = (
        create_files("Fest", "234")
        + rewrite_files(PARK[:1])
        + PARK[1:]
        + create_files("Party", "9")
    )
    expected = {"Do": "2346 x", "Park": "78", "Party": "9", "Gone": "z"}
    assert (
        workspace.summarise_albums(files + create_files("Gone", "z"))
        == workspace.summarise_albums()
        == expected
    )
    assert json.loads(workspace.state_path.read_text())["format"] == 3
    assert workspace.summarise_albums(files + create_files("Back", "abc"))["Back"] == "abc y"


@pytest.mark.parametrize(
    ("content", "message"), [(json.dumps({"format": 4}), "has format 4"), ("{", "is damaged")]
)
def test_unreadable_state_is_not_overwritten(tmp_path, content, message):
    workspace = Workspace(tmp_path, PARTY, "Party,,album,event,x,")
    workspace.state_path.write_text(content)
    with pytest.raises(UserError, match=message):
        workspace.run()
    assert workspace.state_path.read_text() == content


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["Party/3.jpg,,photo,split,Late,", "Party/4.jpg,,album,event,x,"], {}),
        (["Party,,album,album,Park,", "Party/1.jpg,,album,event,x,"], {"Park": "678 x"}),
        (["Party,,album,name,Do,", "Do,,album,event,x,"], {"Party": "1234 x"}),
        (
            ["Party,,album,name,Do,", "Park/6.jpg,,photo,album,Do,"],
            {"Party": "12346", "Park": "78"},
        ),
        (["Party,,album,name,Do,", "Park,,album,album,Party,"], {"Park": None, "Party (2)": "678"}),
        (["Party/1.jpg,,photo,album,,yes", "Party/1.jpg,,album,event,x,"], {}),
        (
            ["Party/1.jpg,,album,event,x,", "Party/1.jpg,,photo,album,Park,"] * 2,
            {"Party": "234", "Park": "1678 x"},
        ),
    ],
)
def test_deleting_first_csv_row_does_not_retarget_other_corrections(tmp_path, rows, expected):
    workspace = Workspace(tmp_path, PARTY + PARK, "\n".join(rows))
    workspace.run()
    workspace.sheet.write_text(HEADER + "\n".join(rows[1:]))
    expected = {"Party": "1234", "Park": "678"} | expected
    assert workspace.summarise_albums() == {
        name: photos for name, photos in expected.items() if photos
    }


def test_editing_name_of_split_keeps_later_rows_on_its_album(tmp_path):
    rows = "Party/3.jpg,,photo,split,{},\nParty/4.jpg,,album,event,x,"
    (workspace := Workspace(tmp_path, PARTY, rows.format("Late"))).run()
    workspace.sheet.write_text(HEADER + rows.format("Night"))
    assert workspace.summarise_albums() == {"Party": "12", "Night": "34 x"}


def test_hidden_photo_and_its_copy_stay_hidden_through_move_and_edit(tmp_path):
    other_files = PARTY[1:] + create_files("Prints", "1a")
    workspace = Workspace(tmp_path, PARTY[:1] + other_files, "Party/1.jpg,,photo,hidden,yes,")
    moved_files = [PARTY[0] | {"path": "Private/9.jpg", "album": "Private"}]
    for files in PARTY[:1], moved_files, rewrite_files(moved_files), []:
        assert workspace.summarise_albums(files + other_files) == {"Party": "234", "Prints": "a"}


def test_format_2_state_migration_restores_album_merged_by_file_move(tmp_path):
    rows = [("Party/1.jpg", None, "album", "event", "x", False)]
    rows += [("Park/6.jpg", None, "album", "event", "y", False)]
    files = create_files("All", "1234678")
    workspace = Workspace(
        tmp_path, files, "Party/1.jpg,,album,event,x,\nPark/6.jpg,,album,event,y,"
    )
    suffixes = [" ".join(hash_text(c)[-12:] for c in contents) for contents in ("1234678", "678")]
    state = {
        "format": 2,
        "rows": {
            compute_digest(row): {
                "written": row[0],
                "path": f"All/{c}.jpg",
                "photo_hash": hash_text(c),
            }
            for row, c in zip(rows, "16", strict=True)
        },
        "meant": {compute_digest(row): {"album": key} for row, key in zip(rows, "ab", strict=True)},
        "albums": {"a": ["All", suffixes[0], "", False], "b": ["Park", suffixes[1], "", True]},
        "strays": "",
    }
    workspace.state_path.write_text(json.dumps(state))
    assert (
        workspace.summarise_albums()
        == workspace.summarise_albums()
        == {"All": "1234 x", "Park": "678 y"}
    )
