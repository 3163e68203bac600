"""Balance and split the candidates into a data set, and write the tables that describe it."""

import csv
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from albumevents.library.datasets.labelled import TEST, TRAIN
from albumevents.research.flickr.records import DROP_COLUMNS, Candidate, Drop
from albumevents.research.flickr.settings import FlickrSettings
from albumevents.storage.arrays import Indices, Mask
from albumevents.storage.files import compute_digest
from albumevents.storage.spreadsheet import write_rows

# Training needs three albums of an event: one each to fit, validate and test.
MIN_ALBUMS = {TRAIN: 2, TEST: 1}
SEARCH_RESTARTS = 8


def balance_albums(
    candidates: Sequence[Candidate], settings: FlickrSettings, seed: int
) -> tuple[list[Candidate], list[Drop]]:
    """Return the data set's albums, sorted by event and id, and the drops.

    With `settings.manifest`, the candidates keep their splits.
    """
    albums, drops = (
        (candidates, []) if settings.manifest else _select_and_split(candidates, settings, seed)
    )
    counts = Counter((album.event, album.split) for album in albums)
    selected = []
    for album in sorted(albums, key=lambda album: (album.event, album.photoset.id)):
        if all(counts[album.event, split] >= min_count for split, min_count in MIN_ALBUMS.items()):
            selected.append(album)
        else:
            drops.append(
                Drop.from_photoset(
                    album.photoset, album.event, "its event is too small to train on"
                )
            )
    return selected, drops


def _select_and_split(
    candidates: Sequence[Candidate], settings: FlickrSettings, seed: int
) -> tuple[list[Candidate], list[Drop]]:
    # A digest orders each id alone, so one album more or less does not reshuffle the rest.
    candidates = sorted(
        candidates, key=lambda album: (not album.is_kept, compute_digest([seed, album.photoset.id]))
    )
    owners = sorted(
        {album.photoset.owner for album in candidates}, key=lambda o: compute_digest([seed, o])
    )
    events = sorted({album.event for album in candidates})
    album_counts = Counter((album.photoset.owner, album.event) for album in candidates)
    counts = np.array(
        [[album_counts[owner, event] for event in events] for owner in owners], np.intp
    )
    counts = counts.reshape(len(owners), len(events))

    totals = counts.sum(axis=0).clip(max=settings.albums_per_event)
    test_counts = np.rint(totals * settings.test_albums / settings.albums_per_event).astype(np.intp)
    test_counts = np.minimum(test_counts, totals - MIN_ALBUMS[TRAIN]).clip(min=MIN_ALBUMS[TEST])
    in_test = dict(
        zip(owners, select_test_owners(counts, totals - test_counts, test_counts), strict=True)
    )

    capacity = {TEST: settings.test_albums, TRAIN: settings.albums_per_event - settings.test_albums}
    selected_counts, albums, drops = Counter[tuple[str, str]](), [], []
    for album in candidates:
        split = TEST if in_test[album.photoset.owner] else TRAIN
        selected_counts[album.event, split] += 1
        if selected_counts[album.event, split] <= capacity[split]:
            albums.append(album._replace(split=split))
        else:
            drops.append(
                Drop.from_photoset(album.photoset, album.event, "a spare that was not needed")
            )
    return albums, drops


def select_test_owners(counts: Indices, train: Indices, test: Indices) -> Mask:
    """Return a mask of test owners that gives each event about `train` and `test` albums.

    `counts` has shape (owners, events). The result is random only through the owners' order.
    """
    totals = counts.sum(axis=0)

    def compute_shortfall(test_totals: Indices) -> Indices:
        deficits = (test - test_totals).clip(min=0) + (train - (totals - test_totals)).clip(min=0)
        untrainable = (test_totals < MIN_ALBUMS[TEST]) | (totals - test_totals < MIN_ALBUMS[TRAIN])
        cost: Indices = (deficits + untrainable * totals) * (totals >= sum(MIN_ALBUMS.values()))
        return cost

    # With no album to spare, one search may end just short of an exact split.
    offsets = np.linspace(0, len(counts), SEARCH_RESTARTS, endpoint=False, dtype=int)
    searches = (
        np.roll(_search_split(np.roll(counts, n, axis=0), compute_shortfall), -n) for n in offsets
    )
    return min(
        searches, key=lambda in_test: int(compute_shortfall(counts[in_test].sum(axis=0)).sum())
    )


def _search_split(counts: Indices, compute_shortfall: Callable[[Indices], Indices]) -> Mask:
    """Greedily move one owner, or else two, to the other split while the shortfall decreases."""
    in_test = np.zeros(len(counts), bool)
    while (deficits := compute_shortfall(test_totals := counts[in_test].sum(axis=0))).any():
        moves = np.where(in_test[:, None], -counts, counts)
        relevant_owners = np.flatnonzero(counts[:, deficits > 0].any(axis=1))
        for moved in ([], *([owner] for owner in relevant_owners)):
            is_improvement = (
                compute_shortfall(test_totals + moves[moved].sum(axis=0) + moves).sum(axis=1)
                < deficits.sum()
            )
            is_improvement[moved] = False
            if is_improvement.any():
                in_test[[*moved, is_improvement.argmax()]] ^= True
                break
        else:
            break
    return in_test


log = logging.getLogger(__name__)

CSV_COLUMNS = (
    *("album", "event", "path", "split", "owner"),
    *("taken", "latitude", "longitude", "tags"),
)
ATTRIBUTION_COLUMNS = ("path", "title", "author", "link", "licence", "licence_link")
EVENT_COLUMNS = ("event", "candidates", "albums", "train", "test", "photos", "short_by")


class EventCounts(NamedTuple):
    """A row of `events.csv`, in the order of `EVENT_COLUMNS`."""

    event: str
    candidates: int
    albums: int
    train: int
    test: int
    photos: int
    short_by: int


def write_albums_csv(albums: Sequence[Candidate], crawl_dir: Path, path: Path) -> None:
    root = get_relative_path(crawl_dir, path)
    rows = (
        (
            *(album.photoset.name, album.event, photo.get_path(root), album.split, photo.owner),
            *(
                photo.taken,
                _format_degrees(photo.latitude),
                _format_degrees(photo.longitude),
                photo.tags,
            ),
        )
        for album in albums
        for photo in album.photos
    )
    write_rows(CSV_COLUMNS, rows, path)


def write_attribution(
    albums: Sequence[Candidate], licences: Mapping[str, Sequence[str]], crawl_dir: Path, path: Path
) -> None:
    root = get_relative_path(crawl_dir, path)
    photos = {photo.id: photo for album in albums for photo in album.photos}
    rows = (
        (
            *(photo.get_path(root), photo.title, photo.author, photo.link),
            *licences.get(str(photo.licence), ("unknown", None)),
        )
        for photo in photos.values()
    )
    write_rows(ATTRIBUTION_COLUMNS, rows, path)


def write_drops(crawl_drops_path: Path, balancing_drops: Iterable[Drop], path: Path) -> None:
    with crawl_drops_path.open(encoding="utf-8", newline="") as file:
        write_rows(DROP_COLUMNS, chain(balancing_drops, islice(csv.reader(file), 1, None)), path)


def count_by_event(
    target_counts: Mapping[str, int], candidates: Sequence[Candidate], albums: Sequence[Candidate]
) -> Iterator[EventCounts]:
    """Yield the album and photo counts of each event in `target_counts`."""
    candidate_counts = Counter(album.event for album in candidates)
    for event, target_count in target_counts.items():
        event_albums = [album for album in albums if album.event == event]
        splits, photos = (
            Counter(album.split for album in event_albums),
            sum(len(album.photos) for album in event_albums),
        )
        shortfall = max(0, target_count - len(event_albums))
        yield EventCounts(
            event,
            candidate_counts[event],
            len(event_albums),
            splits[TRAIN],
            splits[TEST],
            photos,
            shortfall,
        )


def write_event_counts(event_counts: Sequence[EventCounts], path: Path) -> None:
    write_rows(EVENT_COLUMNS, event_counts, path)
    if short_events := sum(row.short_by > 0 for row in event_counts):
        log.warning(
            "%d of %d events are below their target album count: see %s",
            short_events,
            len(event_counts),
            path.absolute(),
        )


def summarize_dataset(
    event_counts: Sequence[EventCounts], settings: FlickrSettings, csv_path: Path
) -> str:
    albums, photos = (
        sum(getattr(row, key) for row in event_counts) for key in ("albums", "photos")
    )
    lines = [f"The data set has {albums} albums and {photos} photos: {csv_path.absolute()}"]
    short_events = [row for row in event_counts if row.short_by and row.albums]
    if short_events:
        descriptions = (
            f"{row.event} ({row.albums} of {row.albums + row.short_by})" for row in short_events
        )
        lines.append(f"These events fell short: {', '.join(descriptions)}.")
    if excluded_events := [
        f"{row.event} ({row.candidates})" for row in event_counts if not row.albums
    ]:
        lines.append(
            "These events are left out, for want of two training albums and a test album "
            f"by another owner: {', '.join(excluded_events)}."
        )
    if not (short_events or excluded_events):
        lines.append("No event fell short.")
    elif not settings.manifest:
        lines.append("To find more, add to `flickr.users` or raise `flickr.max_users`.")
    return "\n".join([*lines, ""])


def get_relative_path(directory: Path, file: Path) -> Path:
    """Return the path of `directory` relative to the directory that contains `file`."""
    return Path(os.path.relpath(directory, file.resolve().parent))


def _format_degrees(value: float | None) -> Decimal | None:
    """Return a `Decimal`, since `write_rows` rounds floats and escapes negative strings."""
    return None if value is None else Decimal(f"{value:.6f}")
