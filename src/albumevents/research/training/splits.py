"""Seeded, stratified splits that keep related albums in the same split."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from scipy import sparse

from albumevents.errors import UserError
from albumevents.library.datasets.labelled import (
    TEST,
    TRAIN,
    VALIDATION,
    Dataset,
    LabelledAlbum,
    validate_album_counts,
)
from albumevents.research.training.corpus import list_events
from albumevents.storage.arrays import Indices, Mask
from albumevents.storage.tables import IMPORTANCE, LABELS, SPLITS

log = logging.getLogger(__name__)


def build_label_table(dataset: Dataset) -> pa.Table:
    """Return the labels of the albums in `dataset` that can be trained and tested on."""
    rows = [
        {"album": name, **vars(album), "tags": sorted(album.tags)}
        for name, album in sorted(dataset.select_trainable_albums().items())
    ]
    return pa.Table.from_pylist(rows, LABELS)


def build_training_label_table(dataset: Dataset) -> pa.Table:
    """Return the label table without the predefined test labels, and log the excluded albums."""
    labels = build_label_table(dataset)
    if unknown_count := sum(not album.events for album in dataset.albums.values()):
        log.info("Neither trained nor tested on: %d `unknown` albums.", unknown_count)
    if rare_events := sorted(set(dataset.events).difference(list_events(labels))):
        excluded_count = len(dataset.albums) - unknown_count - len(labels)
        log.warning(
            "Events excluded with their %d albums, as too rare: %s.",
            excluded_count,
            ", ".join(rare_events),
        )
    return _remove_test_labels(labels)


def build_importance_table(dataset: Dataset) -> pa.Table:
    """Return the ground-truth importance of the photos in `dataset`."""
    items = sorted(dataset.importance.items())
    rows = [{"album": album, "path": path, "importance": value} for (album, path), value in items]
    return pa.Table.from_pylist(rows, IMPORTANCE)


def split_albums(
    labels: pa.Table, catalog: pa.Table, *, seed: int, test_share: float, validation_share: float
) -> pa.Table:
    """Assign a split to every album with photos, and remove the test albums' labels.

    Predefined splits are kept. Raises `UserError` if an event has too few readable albums.
    """
    catalog_albums = set(catalog["album"].to_pylist())
    rows = [row for row in labels.to_pylist() if row["album"] in catalog_albums]
    validate_album_counts(
        {row["album"]: LabelledAlbum(row["events"], row["split"]) for row in rows}
    )
    if missing_events := set(list_events(labels)).difference(*(row["events"] for row in rows)):
        raise UserError(
            f"There is no readable album of {min(missing_events)}: repair or remove its albums."
        )
    groups = group_related_albums(
        [row["album"] for row in rows], [row["owner"] for row in rows], catalog
    )
    events = np.array([next(iter(row["events"]), "") for row in rows])
    splits = np.array([row["split"] or TRAIN for row in rows], object)
    random = np.random.default_rng(seed)
    for split_name, fraction, min_remaining in (
        (TEST, test_share, 2),
        (VALIDATION, validation_share, 1),
    ):
        if split_name not in splits:
            candidates = np.flatnonzero(splits == TRAIN)
            splits[
                candidates[
                    _select_held_out(
                        events[candidates], groups[candidates], fraction, min_remaining, random
                    )
                ]
            ] = split_name
    if shared_group_count := _count_shared_groups(groups, splits == TEST):
        log.warning(
            "%d owners or sets of duplicate albums are in both training and test.",
            shared_group_count,
        )
    if not any(row["split"] for row in rows) and (
        untested_events := set(events) - set(events[splits == TEST])
    ):
        log.warning(
            "Events not tested, since an owner would be in both training and test: %s.",
            ", ".join(sorted(untested_events)),
        )
    for row, split, group in zip(rows, splits, groups, strict=True):
        row.update(split=split, group=group)
    return _remove_test_labels(pa.Table.from_pylist(rows, SPLITS))


def _remove_test_labels(labels: pa.Table) -> pa.Table:
    empty_labels: dict[str, list[str]] = {"events": [], "tags": []}
    rows = [row | empty_labels if row["split"] == TEST else row for row in labels.to_pylist()]
    return pa.Table.from_pylist(rows, labels.schema)


def group_related_albums(
    names: Sequence[str], owners: Sequence[str | None], catalog: pa.Table
) -> Indices:
    """Return a group index for each album in `names`.

    Two albums are in one group if they have the same owner, or share most photos of the smaller.
    """
    album_indices = {name: row for row, name in enumerate(names)}
    pairs = set(zip(catalog["album"].to_pylist(), catalog["photo_hash"].to_pylist(), strict=True))
    photos = _build_incidence_matrix(
        ((album_indices[album], key) for album, key in pairs if album in album_indices), len(names)
    )
    shared, sizes = (photos @ photos.T).tocoo(), photos.sum(axis=1)
    shared.data = 2 * shared.data > np.minimum(sizes[shared.row], sizes[shared.col])
    shared.eliminate_zeros()
    ownership = _build_incidence_matrix(
        ((row, owner) for row, owner in enumerate(owners) if owner), len(names)
    )
    groups: Indices = sparse.csgraph.connected_components(shared + ownership @ ownership.T)[1]
    return groups


def iter_folds(
    events: Indices, groups: Indices, count: int, seed: int
) -> Iterator[tuple[Indices, Indices]]:
    """Yield the fit and test indices of `count` stratified folds that keep `groups` together.

    A group is divided only if it contains every album of an event.
    """
    # A group that holds all albums of an event would leave nothing to learn that event from.
    is_single_group = [len(set(groups[events == event])) == 1 for event in events]
    groups = np.where(is_single_group, groups.max() + 1 + np.arange(len(groups)), groups)
    return iter_group_folds(events, groups, count, seed)


def iter_group_folds(
    events: Indices, groups: Indices, count: int, seed: int
) -> Iterator[tuple[Indices, Indices]]:
    """Yield the fit and test indices of `count` stratified folds that never divide a group."""
    album_folds = np.empty(len(events), np.intp)
    event_counts = np.zeros((count, events.max() + 1), np.intp)
    for members in _shuffle_groups(groups, np.random.default_rng(seed)):
        fold = np.lexsort((event_counts.sum(axis=1), event_counts[:, events[members]].sum(axis=1)))[
            0
        ]
        album_folds[members] = fold
        np.add.at(event_counts[fold], events[members], 1)
    return (
        (np.flatnonzero(album_folds != f), np.flatnonzero(album_folds == f))
        for f in np.unique(album_folds)
    )


def _select_held_out(
    events: Indices,
    groups: Indices,
    fraction: float,
    min_remaining: int,
    random: np.random.Generator,
) -> Mask:
    """Select about `fraction` of each event's albums, and leave at least `min_remaining`.

    Groups are divided only if whole groups would leave half of the events without an album.
    """
    totals = Counter(events.tolist())
    target_counts = {
        event: min(max(1, round(fraction * n)), n - min_remaining) for event, n in totals.items()
    }
    is_selected, selected_counts = np.zeros(len(events), bool), Counter[Hashable]()
    for members in _shuffle_groups(groups, random):
        new_counts = {
            event: selected_counts[event] + n
            for event, n in Counter(events[members].tolist()).items()
        }
        gain = sum(
            abs(target_counts[e] - selected_counts[e]) - abs(target_counts[e] - n)
            for e, n in new_counts.items()
        )
        adds_event = any(not selected_counts[event] for event in new_counts)
        if (gain > 0 or (adds_event and gain == 0)) and all(
            totals[e] - n >= min_remaining for e, n in new_counts.items()
        ):
            is_selected[members] = True
            selected_counts.update(events[members].tolist())
    for event in (
        sorted(totals.keys() - selected_counts.keys())
        if 2 * len(selected_counts) <= len(totals)
        else ()
    ):
        is_selected[
            _select_least_related(
                np.flatnonzero(events == event), groups, target_counts[event], random
            )
        ] = True
    return is_selected


def _select_least_related(
    albums: Indices, groups: Indices, count: int, random: np.random.Generator
) -> Indices:
    """Return the smallest group among `albums` or, failing that, `count` random albums."""
    subgroups = sorted(_shuffle_groups(groups[albums], random), key=len)
    return (
        albums[subgroups[0]]
        if len(subgroups[-1]) > 1 < len(subgroups)
        else random.permutation(albums)[:count]
    )


def _shuffle_groups(groups: Indices, random: np.random.Generator) -> list[Indices]:
    return [np.flatnonzero(groups == group) for group in random.permutation(np.unique(groups))]


def _count_shared_groups(groups: Indices, mask: Mask) -> int:
    return len(set(groups[mask]) & set(groups[~mask]))


def _build_incidence_matrix(pairs: Iterable[tuple[int, str]], row_count: int) -> sparse.csr_array:
    column_indices: dict[str, int] = {}
    cells = [(row, column_indices.setdefault(key, len(column_indices))) for row, key in pairs]
    coordinates = np.array(cells, np.intp).reshape(-1, 2).T
    return sparse.csr_array(
        (np.ones(len(cells)), tuple(coordinates)), shape=(row_count, len(column_indices))
    )
