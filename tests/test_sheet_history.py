"""Earlier versions of the corrections sheet, and rows that a spreadsheet has saved over."""

import pytest
from correction_support import HEADER, Workspace, create_files

from albumevents.corrections import history
from albumevents.corrections.history import summarise_lost_rows

MANUAL_ROW = "B,,album,event,walk,\n"
FILES = create_files("A", "1234") + create_files("B", "abc")
CORRECTED = {"A": "1", "Late": "34 party", "B": "abc walk"}


@pytest.fixture
def workspace(tmp_path):
    """A library whose sheet a spreadsheet has just overwritten with its first version."""
    workspace = Workspace(tmp_path / "results", FILES, MANUAL_ROW)
    workspace.correct("split", "A", photo="A/3.jpg", name="Late")
    workspace.label("Late", "party")
    workspace.correct("hide", "A", photos=["A/2.jpg"])
    workspace.editor.undo_correction(workspace.correct("rename", "B", name="Undone"))
    assert workspace.summarise_albums() == CORRECTED
    assert workspace.editor.find_lost_rows() == []
    workspace.sheet.write_text(HEADER + MANUAL_ROW)
    return workspace


def get_summary(workspace):
    workspace.run()
    return summarise_lost_rows(workspace.sheet, workspace.results)


def test_summary_counts_lost_corrections_and_hidden_photos(workspace):
    for _ in range(2):
        assert "3 corrections have been removed" in get_summary(workspace)
    assert "1 photo is no longer hidden" in get_summary(workspace)
    assert "2.jpg" not in get_summary(workspace)


@pytest.mark.parametrize("runs_first", [False, True])
def test_restore_returns_rows_to_their_albums(workspace, runs_first):
    if runs_first:
        workspace.run(create_files("Renamed", "234") + create_files("B", "abc"))
        workspace.run(FILES)
    workspace.correct("cover", "B", photo="B/b.jpg")
    assert [row.field for row in workspace.editor.find_lost_rows()] == ["split", "event", "hidden"]
    for _ in range(2):
        workspace.editor.restore_lost_rows()
    assert workspace.summarise_albums() == CORRECTED
    assert (len(workspace.editor.list_corrections({})), get_summary(workspace)) == (5, "")


def test_manually_restored_rows_are_not_offered_for_recovery(workspace):
    workspace.run()
    lost_path = workspace.results / "corrections_history/corrections.lost.csv"
    workspace.sheet.write_text(lost_path.read_text() + MANUAL_ROW)
    assert (workspace.summarise_albums(), get_summary(workspace)) == (CORRECTED, "")


@pytest.mark.parametrize("in_gallery", [False, True])
def test_declined_rows_are_not_offered_again(workspace, in_gallery):
    if in_gallery:
        workspace.editor.discard_lost_rows()
    else:
        workspace.run()
        (workspace.results / "corrections_history/corrections.lost.csv").unlink()
    assert workspace.editor.find_lost_rows() == []
    workspace.label("A", "x")
    assert get_summary(workspace) == ""
    assert any(
        "Late" in path.read_text() for path in workspace.results.glob("corrections_history/*")
    )


def test_deleted_manual_row_and_edited_gallery_row_are_not_offered(tmp_path):
    workspace = Workspace(tmp_path, FILES, MANUAL_ROW)
    workspace.label("A", "party")
    workspace.sheet.write_text(
        workspace.sheet.read_text().replace(MANUAL_ROW, "").replace("party", "fair")
    )
    assert (workspace.summarise_albums(), get_summary(workspace)) == (
        {"A": "1234 fair", "B": "abc"},
        "",
    )


def test_history_is_bounded_and_keeps_lost_rows(workspace, monkeypatch):
    monkeypatch.setattr(history, "MAX_VERSIONS", 3)
    for index in range(4):
        workspace.label("B", f"event {index}")
    *versions, _ = sorted(workspace.results.glob("corrections_history/*"))
    assert [path.read_text().count("event ") for path in versions] == [2, 3, 4]
    assert len(workspace.editor.find_lost_rows()) == 3


@pytest.mark.parametrize("is_file_private", [False, True])
def test_history_has_permissions_of_corrections_csv(tmp_path, is_file_private):
    workspace = Workspace(tmp_path / "results", FILES)
    (csv_path := tmp_path / "private/mine.csv").parent.mkdir()
    csv_path.write_text(HEADER)
    csv_path.chmod(0o600) if is_file_private else csv_path.parent.chmod(0o700)
    workspace.sheet.symlink_to(csv_path)
    workspace.label("A", "x")
    csv_path.write_text(HEADER)
    workspace.run()
    modes = [
        path.stat().st_mode & 0o077 for path in workspace.results.glob("corrections_history/*")
    ]
    assert modes == [0] * 4
