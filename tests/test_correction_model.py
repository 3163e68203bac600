"""Random corrections, undos, filing and clock fixes, against a model of what the user meant."""

import os
import shutil

import pytest
from correction_model import run_simulation
from correction_support import Workspace, describe_albums
from grouping_support import hash_text

from albumevents.corrections.actions import ACTION

SEEDS = range(int(os.environ.get("ALBUMEVENTS_SEEDS", "4")))


class SimulatedLibrary(Workspace):
    """The interface that `play` drives."""

    def __init__(self, results, group_by):
        super().__init__(results, [], group_by=group_by, min_album_photos=1)

    def rerun(self, files):
        rows = [
            {"path": file.path, "album": file.directory.name, "taken": file.taken}
            | {"photo_hash": hash_text(f"{file.content} {file.revision}")}
            for file in files
        ]
        assert describe_albums(self.run(rows)) == self.get_albums()

    def get_photo_hash(self, path):
        return self.get_photo_reference(path)["photo_hash"]

    def save(self, action):
        self.editor.save_action(ACTION.validate_python(action))

    def undo(self, correction_id):
        self.editor.undo_correction(correction_id)

    def get_albums(self):
        return describe_albums(self.editor.get_grouped())


@pytest.mark.parametrize("group_by", ["folder", "auto"])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_corrections_match_reference_model(tmp_path, seed, group_by):
    run_simulation(SimulatedLibrary(tmp_path, group_by), seed, 50, by_time=group_by == "auto")


@pytest.mark.parametrize(("seed", "group_by"), [(18, "folder"), (77, "folder"), (76, "auto")])
def test_albums_spanning_directories_match_reference_model(tmp_path, seed, group_by):
    """In these series, an album loses the last file in its directory, or could take two names."""
    run_simulation(SimulatedLibrary(tmp_path, group_by), seed, 50, by_time=group_by == "auto")


@pytest.mark.parametrize("group_by", ["folder", "auto"])
@pytest.mark.parametrize("seed", SEEDS)
def test_corrections_csv_without_state_gives_same_albums(tmp_path, seed, group_by):
    library = SimulatedLibrary(tmp_path / "first", group_by)
    run_simulation(library, seed, 25, changes_files=False, by_time=group_by == "auto")
    fresh_workspace = SimulatedLibrary(tmp_path / "fresh", group_by).scan(library.files)
    shutil.copy(library.sheet, fresh_workspace.sheet)
    assert describe_albums(fresh_workspace.run()) == library.get_albums()
