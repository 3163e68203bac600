"""The data model of a labelled data set, and its validation for training."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from albumevents.errors import UserError
from albumevents.library.listing import PhotoFile
from albumevents.storage.files import compute_digest

TRAIN, VALIDATION, TEST = "train", "validation", "test"
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}
MAX_REPORTED_PROBLEMS = 20
EMBEDDING_ALBUMS_CSV, EMBEDDINGS = "albums.csv", "embeddings.parquet"


class AlbumMember(NamedTuple):
    """A photo in an album, with any time and coordinates that the data set specifies."""

    album: str
    file: PhotoFile
    taken: datetime | None = None
    latitude: float | None = None
    longitude: float | None = None


@dataclass
class LabelledAlbum:
    """The labels, split and owner of one album in a data set."""

    events: list[str]
    """The album's events; none for `unknown`. A single-label method uses the first."""
    split: str | None = None
    owner: str | None = None
    tags: set[str] = field(default_factory=set)


@dataclass
class Dataset:
    """Labelled albums by name and their photos, whose paths are relative to `root`."""

    root: Path
    albums: dict[str, LabelledAlbum] = field(default_factory=dict)
    members: list[AlbumMember] = field(default_factory=list)
    importance: dict[tuple[str, str], float] = field(default_factory=dict)
    """The importance score by album and path."""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    photo_rows: list[tuple[int, dict[str, str]]] = field(default_factory=list)
    """The line, path and labels of each row that labels a single photo."""
    embeddings: Path | None = None
    """The Parquet file of embeddings, in a data set without photos."""

    @property
    def events(self) -> list[str]:
        """The sorted names of the events of all albums."""
        return sorted({event for album in self.albums.values() for event in album.events})

    def select_trainable_albums(self) -> dict[str, LabelledAlbum]:
        """Return the labelled albums to train and test on, by name.

        Events with too few albums are dropped from an embedding data set, so that a shared one
        works unedited. For other data sets they raise `UserError`.
        """
        albums = {name: album for name, album in self.albums.items() if album.events}
        while self.embeddings and (rare_events := _find_rare_events(albums)):
            event_counts = Counter(
                event for album in albums.values() if album.split != TEST for event in album.events
            )
            rarest_event = min(rare_events, key=event_counts.__getitem__)
            albums = {
                name: replace(album, events=events)
                for name, album in albums.items()
                if (events := [event for event in album.events if event != rarest_event])
            }
        if self.embeddings and len({album.events[0] for album in albums.values()}) < 2:
            raise UserError(
                f"Training needs two events with three albums each, and {self.embeddings} has "
                "fewer: add albums."
            )
        validate_album_counts(albums)
        return albums

    def compute_photos_digest(self) -> str:
        """Return a hash of the members' albums, paths, fingerprints, times and coordinates."""
        rows = [(member.album, *member.file[:2], str(member[2:])) for member in self.members]
        return compute_digest([sorted(rows), self.skipped])

    def compute_labels_digest(self) -> str:
        """Return a hash of all album labels and importance scores."""
        albums = {
            name: [album.events, album.split, album.owner, sorted(album.tags)]
            for name, album in self.albums.items()
        }
        return compute_digest([albums, sorted(self.importance.items())])

    def compute_training_digest(self) -> str:
        """Return a hash of the labels used in training, which excludes those of the test split."""
        albums = {
            name: [album.split, album.owner]
            + ([] if album.split == TEST else [album.events, sorted(album.tags)])
            for name, album in self.select_trainable_albums().items()
        }
        return compute_digest(albums)


def raise_if_problems(source: Path, problems: list[str]) -> None:
    """Raise a `UserError` that lists the `problems` found in `source`, if there are any."""
    if problems:
        omitted_count = len(problems) - MAX_REPORTED_PROBLEMS
        summary = "; ".join(problems[:MAX_REPORTED_PROBLEMS]) + (
            f"; and {omitted_count} more" if omitted_count > 0 else ""
        )
        raise UserError(f"{source}: {summary}.")


def validate_album_counts(albums: dict[str, LabelledAlbum]) -> None:
    """Raise `UserError` unless `albums` has two events, each with enough albums for every split."""
    splits = {album.split for album in albums.values()} - {None}
    if splits and TEST not in splits:
        raise UserError(
            "No album's split is `test`: assign that split to some albums, or omit all splits."
        )
    if len(events := {event for album in albums.values() for event in album.events}) < 2:
        raise UserError(
            f"Training needs at least two events, and the data set has {len(events)}: add "
            "albums of another event."
        )
    if rare_events := [f"{event} ({count})" for event, count in _find_rare_events(albums).items()]:
        raise UserError(
            f"Each event needs {'2 training' if splits else 3} albums, and these have fewer: "
            f"{', '.join(rare_events)}. Add albums, or remove those events. "
            "An album counts for its first event."
        )
    trained_events = {album.events[0] for album in albums.values() if album.split in (TRAIN, None)}
    if untrained_events := sorted(events - trained_events):
        raise UserError(
            f"No album of {', '.join(untrained_events)} has the split `train`: assign it to some."
        )


def _find_rare_events(albums: dict[str, LabelledAlbum]) -> dict[str, int]:
    """Return the album count of each event that has too few albums.

    An event needs one to train and one to validate, plus one to test if no split is specified.
    """
    min_album_count = 2 if any(album.split for album in albums.values()) else 3
    counts = Counter({event: 0 for album in albums.values() for event in album.events})
    counts.update(album.events[0] for album in albums.values() if album.split != TEST)
    return {event: count for event, count in sorted(counts.items()) if count < min_album_count}
