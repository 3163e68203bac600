"""The labels, names and covers that the applied corrections give, also as training data."""

import difflib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.corrections.sheet import ALBUM, COVER, HIDDEN, NAME, SPLIT
from albumevents.library.labels import EVENT, SEPARATOR, is_no_label, normalise_label

log = logging.getLogger(__name__)

PHOTO_TRAINING_SCHEMA = pa.schema(
    dict.fromkeys(["path", "photo_event", "photo_scene"], pa.string())
)


@dataclass
class UserLabel:
    labels: list[str] | None = None
    """The user's labels: empty for an explicit "no label", and None if none was given."""
    denied: set[str] = field(default_factory=set)

    def add(self, names: list[str], *, negate: bool) -> None:
        """Set `names`, or rule them out. Empty `names` mean "no label". Later calls override."""
        if not negate:
            self.labels = names
            self.denied -= set(names)
        elif names or not self.labels:
            self.denied |= set(names)
            remaining = [label for label in self.labels or [] if label not in names]
            self.labels = remaining or ([] if names and self.labels == [] else None)


@dataclass
class UserLabels:
    """The user's labels for one field: event or scene."""

    photos: dict[str, UserLabel] = field(default_factory=dict)
    """The photo labels by photo hash, so that they apply to every copy."""
    albums: dict[str, UserLabel] = field(default_factory=dict)
    new_classes: list[str] = field(default_factory=list)
    """The labels that are not in the vocabulary."""

    @classmethod
    def from_corrections(
        cls, corrections: pa.Table, field_name: str, classes: Sequence[str]
    ) -> Self:
        """Collect the labels for `field_name`, spelt as in `classes` where they are among those."""
        user_labels, spellings = cls(), {normalise_label(name): name for name in classes}
        for row in _get_active_rows(corrections, field_name):
            values = [row["value"]] if field_name == EVENT else row["value"].split(SEPARATOR)
            names = [name.strip() for name in values if name.strip() and not is_no_label(name)]
            for name in names:
                if normalise_label(name) not in spellings:
                    spellings[normalise_label(name)] = name
                    user_labels.new_classes.append(name)
            user_label = (
                user_labels.albums.setdefault(row["album"], UserLabel())
                if row["album"] is not None
                else user_labels.photos.setdefault(row["photo_hash"], UserLabel())
            )
            user_label.add(
                [spellings[normalise_label(name)] for name in names], negate=row["negate"]
            )
        return user_labels

    def warn_of_new_classes(self, classes: Sequence[str]) -> None:
        """Log a warning for each of `new_classes`, with the closest match in `classes`."""
        for name in self.new_classes:
            matches = difflib.get_close_matches(name, classes, n=1, cutoff=0.7)
            hint = f" Did you mean {matches[0]!r}?" if matches else ""
            log.warning("Warning: the corrections introduce a new label, %r.%s", name, hint)


def get_chosen_covers(corrections: pa.Table) -> dict[str, str]:
    """Return the hash of the cover that the user chose, by `album`."""
    rows = _get_active_rows(corrections, COVER)
    return {row["album"]: row["photo_hash"] for row in rows if row["album"] is not None}


def get_assigned_names(corrections: pa.Table) -> dict[str, str]:
    """Return the name that the user gave to each album, by `album`. Names may repeat."""
    rows = corrections.filter(corrections["album"].is_valid())
    columns = (rows[name].to_pylist() for name in ("album", "field", "value"))
    return {
        album: value or album
        for album, field_name, value in zip(*columns, strict=True)
        if field_name in (ALBUM, SPLIT, NAME)
    }


def get_hidden_overrides(corrections: pa.Table) -> list[tuple[str, bool]]:
    """Return `(photo_hash, is_hidden)` for each located `hidden` row, in the CSV file's order."""
    rows = corrections.filter(pc.equal(corrections["field"], HIDDEN)).to_pylist()
    return [
        (photo_hash, not row["negate"])
        for row in rows
        for photo_hash in filter(None, [*(row["earlier_hashes"] or ()), row["photo_hash"]])
    ]


def _get_active_rows(corrections: pa.Table, field_name: str) -> list[dict[str, Any]]:
    """Return the rows for `field_name`, except those whose album is absent or was emptied."""
    is_match = pc.and_(pc.equal(corrections["field"], field_name), corrections["found"])
    table = corrections.filter(is_match)
    rows = table.select(["applies_to", "album", "photo_hash", "value", "negate"]).to_pylist()
    return [row for row in rows if row["album"] is not None or row["applies_to"] != ALBUM]


def build_photo_training_table(photos: pa.Table, root: Path) -> pa.Table:
    """Return the corrected `photos` as a CSV file for the settings that take example photos."""
    is_corrected = pc.or_(
        *(pc.equal(photos[name], "user") for name in ("label_source", "scene_source"))
    )
    rows = []
    for row in photos.filter(is_corrected).to_pylist():
        scenes = SEPARATOR.join(filter(None, [row["scene"], row["other_scenes"]]))
        rows.append(
            {
                "path": str(root / row["path"]),
                "photo_event": row["event"] if row["label_source"] == "user" else None,
                "photo_scene": scenes if row["scene_source"] == "user" else None,
            }
        )
    return pa.Table.from_pylist(rows, PHOTO_TRAINING_SCHEMA)


def build_album_training_table(
    photos: pa.Table, albums: pa.Table, corrections: pa.Table, root: Path
) -> pa.Table:
    """Return the `albums` whose event the user set as a CSV file for `dataset`."""
    user_labels = UserLabels.from_corrections(corrections, EVENT, []).albums
    names = pa.array([name for name, label in user_labels.items() if label.labels], pa.string())
    labelled = albums.filter(pc.is_in(albums["album"], names))
    members = photos.filter(pc.is_in(photos["album"], labelled["album"]))
    paths = [str(root / path) for path in members["path"].to_pylist()]
    return pa.table(
        {
            "album": members["album"],
            "event": labelled["event"].take(pc.index_in(members["album"], labelled["album"])),
            "path": pa.array(paths, pa.string()),
        }
    )
