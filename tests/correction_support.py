"""A library of synthetic files, corrected through the stage functions without any picture."""

from datetime import datetime, timedelta
from itertools import count

import pyarrow as pa
from grouping_support import hash_text

from albumevents.corrections.actions import ACTION
from albumevents.corrections.locate import locate_corrections
from albumevents.corrections.user_labels import UserLabels, get_assigned_names, get_chosen_covers
from albumevents.grouping.editor import Editor
from albumevents.grouping.group import Grouping, GroupingResult
from albumevents.grouping.shots import Shots
from albumevents.storage.tables import CATALOG

HEADER = "path,photo_hash,applies_to,field,value,negate\n"


def create_files(name, contents, *, dated=True, **columns):
    """Return a catalog row per letter of `contents`, in time order. Equal letters are copies."""
    return [
        {
            "path": f"{name}/{content}.jpg",
            "album": name,
            "photo_hash": hash_text(content),
            "taken": datetime(2024, 5, 1) + timedelta(minutes=ord(content)) if dated else None,
            **columns,
        }
        for content in contents
    ]


class Workspace:
    """A results directory, and the catalog rows that a run sees. Each directory is an album."""

    def __init__(self, results, files, text=None, **grouping):
        self.results, self.ids = results, count()
        self.sheet, self.state_path = (
            results / "corrections.csv",
            results / "corrections.found.json",
        )
        settings = {"group_by": "folder", "min_album_photos": 3, "limit": None} | grouping
        self.grouping = Grouping(**settings, state_path=self.state_path)
        results.mkdir(exist_ok=True)
        if text is not None:
            self.sheet.write_text(HEADER + text, "utf-8")
        self.scan(files)

    def scan(self, files):
        self.files, self.catalog = files, pa.Table.from_pylist(files, CATALOG).sort_by("path")
        self.editor = self.create_editor()
        return self

    def create_editor(self):
        locations = {
            "root": self.results / "photos",
            "csv_path": self.sheet,
            "state_path": self.state_path,
        }
        return Editor(self.catalog, self.detect_albums, **locations)

    def detect_albums(self, corrections):
        shots = Shots.from_catalog(self.catalog, corrections)
        hashes = {file["photo_hash"] for file in self.files}
        return GroupingResult(self.grouping, shots, hashes, None)

    def locate_corrections(self, root="photos"):
        locations = {"root": self.results / root, "state_path": self.state_path}
        return locate_corrections(self.sheet, self.catalog, **locations)

    def run(self, files=None):
        """Rescan `files` if given, then group and apply corrections as the workflow does."""
        if files is not None:
            self.scan(files)
        located_corrections = self.locate_corrections()
        return self.detect_albums(located_corrections).correct_and_save(located_corrections)

    def get_photo_reference(self, path):
        return next(
            {"path": path, "photo_hash": f["photo_hash"]} for f in self.files if f["path"] == path
        )

    def get_album_reference(self, name):
        rows = self.editor.get_grouped().encoded.to_pylist()
        return {
            "album": name,
            "photo": self.get_photo_reference(next(r["path"] for r in rows if r["album"] == name)),
        }

    def create_action(self, kind, album=None, **options):
        """Build an action from album names and photo paths. `to="+Name"` is a new album."""
        for key, value in options.items():
            if key in ("into", "to") and value:
                options[key] = value[1:] if value[0] == "+" else self.get_album_reference(value)
            elif key in ("photo", "photos"):
                options[key] = (
                    self.get_photo_reference(value)
                    if key == "photo"
                    else list(map(self.get_photo_reference, value))
                )
        fields = {
            "id": f"c{next(self.ids)}",
            "kind": kind,
            "album": album and self.get_album_reference(album),
        }
        return ACTION.validate_python(fields | options)

    def correct(self, *arguments, **options):
        self.editor.save_action(action := self.create_action(*arguments, **options))
        return action.id

    def label(self, album, event):
        return self.correct("label", album, field="event", value=event)

    def summarise_albums(self, files=None):
        """Run, and return each album's content letters followed by its corrected event."""
        grouped_catalog = self.run(files)
        live = self.editor.get_grouped()
        assert (live.encoded, describe_albums(live)) == (
            grouped_catalog.encoded,
            describe_albums(grouped_catalog),
        )
        return {
            name: " ".join(
                filter(None, ["".join(sorted(p[-5] for p in entry["paths"])), entry["event"]])
            )
            for name, entry in describe_albums(grouped_catalog).items()
        }


def describe_albums(grouped_catalog):
    """Return each album's `paths`, and its user-assigned `name`, `event` and `cover`."""
    corrections, albums = grouped_catalog.corrections, {}
    names, covers = get_assigned_names(corrections), get_chosen_covers(corrections)
    labels = UserLabels.from_corrections(corrections, "event", []).albums
    for row in grouped_catalog.encoded.select(["path", "album"]).to_pylist():
        user_labels = labels[name].labels if (name := row["album"]) in labels else None
        event = None if user_labels is None else next(iter(user_labels), "none")
        attributes = {"name": names.get(name), "event": event, "cover": covers.get(name)}
        albums.setdefault(name, {"paths": set(), **attributes})["paths"].add(row["path"])
    return albums
