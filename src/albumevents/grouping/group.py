"""The grouping stage: from the catalog to the photos to label, each with its corrected album."""

import logging
from collections.abc import Collection, Set
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.corrections.applying import (
    TIMESTAMP_NAME,
    AlbumLayout,
    CorrectionRow,
    DetectedAlbums,
    ItemIndex,
    apply_corrections,
)
from albumevents.corrections.matching import match_albums, match_photos
from albumevents.corrections.resolving import resolve_corrections
from albumevents.corrections.state import (
    NO_ALBUM,
    AlbumRecord,
    CorrectionState,
    MemberTable,
    PhotoTable,
    ResolvedCorrection,
    create_empty_state,
    get_album_ids,
    get_capture_times,
    load_state,
    lock_state,
    save_state,
    update_state,
)
from albumevents.corrections.user_labels import get_hidden_overrides
from albumevents.features.backbone import Backbone
from albumevents.features.extract import ExtractionResult
from albumevents.features.store import FeatureStore, HashIndex
from albumevents.grouping.detection import (
    AlbumAssignment,
    AlbumNames,
    detect_albums,
    find_unconstrained_albums,
)
from albumevents.grouping.directories import get_named_prefix
from albumevents.grouping.occasions import MAX_TRIP_DAYS, MAX_TRIP_GAP, EmbeddingSampler
from albumevents.grouping.shots import PRIVATE_REASONS, Shots
from albumevents.grouping.timeline import DAY, PhotoTimeline, group_indices
from albumevents.library.catalog.hidden import has_hidden_reason
from albumevents.library.catalog.rows import has_hash_in, replace_columns
from albumevents.library.labels import HIDDEN_PREFIX
from albumevents.progress import format_duration
from albumevents.storage.tables import DETECTED_ALBUM, SKIPPED

log = logging.getLogger(__name__)


class Grouped(NamedTuple):
    """The photos to label, with a null `album` for those in no album."""

    encoded: pa.Table
    unsampled: pa.Table
    """The photos that are not in quick mode's sample."""
    corrections: pa.Table
    """The corrections table, with the columns `album` and `found` filled in."""
    hidden: pa.Table
    """The rows of skipped.csv for the hidden photos, which are in none of the other tables."""


@dataclass(frozen=True)
class Grouping:
    """The parameters of grouping. The first fields are the settings of the same names."""

    group_by: str
    min_album_photos: int
    limit: int | None
    regroups: bool = True
    """True if corrections may change the albums. A data set's stay as they are."""
    state_path: Path | None = None
    """The state file of the corrections."""

    def select_photos(self, catalog: pa.Table, corrections: pa.Table) -> pa.Table:
        """Return the rows that need features. Under a `limit`, times and locations decide."""
        if not self.limit:
            return catalog
        newest_photos = self.group_without_features(catalog, corrections)
        # The copies of a hidden photo are recognised by its features.
        shots = Shots.from_catalog(catalog, corrections)
        hidden = shots.hidden
        if start := pc.min(newest_photos["taken"]).as_py():
            is_recent = pc.greater_equal(hidden["taken"], start - timedelta(days=1))
            is_needed = np.asarray(is_recent.fill_null(True))
            if len(shots.select_possible_copies(newest_photos)):  # A copy may be dated years later.
                is_needed = is_needed | has_hidden_reason(hidden, *PRIVATE_REASONS)
            hidden = hidden.filter(is_needed)
        return pa.concat_tables(
            [newest_photos, replace_columns(hidden, album=pa.nulls(len(hidden), pa.string()))]
        )

    def group_without_features(self, catalog: pa.Table, corrections: pa.Table) -> pa.Table:
        """Return the rows to label, in the albums that times and locations alone give."""
        shots = Shots.from_catalog(catalog, corrections)
        timeline = PhotoTimeline.from_catalog(items := shots.items)
        names = find_unconstrained_albums(timeline, self.group_by, self.min_album_photos, None)
        column = pa.array(names, pa.string())
        if len(corrections):
            state = load_state(self.state_path) if self.state_path else create_empty_state()
            corrector = AlbumCorrector(shots, timeline, names, can_regroup=self.regroups)
            column = corrector.correct_albums(corrections, state).layout.get_album_column()
        grouped = replace_columns(items, album=column)
        return (
            _select_newest_with_neighbours(grouped, timeline, self.limit) if self.limit else grouped
        )


class CorrectionResult(NamedTuple):
    layout: AlbumLayout
    state: CorrectionState
    corrections: pa.Table
    """The corrections table, with the columns `album` and `found` filled in."""


class AlbumCorrector:
    """Applies any number of versions of the corrections to one detection of the albums."""

    def __init__(
        self, shots: Shots, timeline: PhotoTimeline, names: AlbumNames, *, can_regroup: bool
    ) -> None:
        """Take the `timeline` and the unconstrained album `names` of the items of `shots`."""
        self._shots, self._timeline, self._can_regroup = shots, timeline, can_regroup
        self.unconstrained = AlbumAssignment.from_names(names)
        self._files = PhotoTable.from_catalog(shots.scanned)
        self._directories = np.array(timeline.directories, object)
        paths = shots.catalog["path"].unique()
        files = shots.catalog.select(["path", "copy_of", "taken"])
        files = files.take(pc.index_in(paths, files["path"]))
        originals = pc.coalesce(files["copy_of"], files["path"])
        self._paths, self._original_indices = paths, np.asarray(pc.index_in(originals, paths))
        self._item_indices = np.asarray(pc.index_in(shots.items["path"], paths))
        self._shot_times = get_capture_times(files)
        self._last_index: tuple[PhotoTable, ItemIndex] | None = None

    def correct_albums(self, corrections: pa.Table, state: CorrectionState) -> CorrectionResult:
        """Apply the located `corrections`, with the ids in `state`. No file is read or written."""
        state = replace(state, photos=match_photos(state, self._files))
        index, rows = self._get_index(state.photos), CorrectionRow.from_table(corrections)
        records = self._get_records(corrections, state)
        pinned_ids = get_album_ids(records) if self._can_regroup else set()
        detection = detect_albums(self._timeline, self.unconstrained, index, state, pinned_ids)
        names, album_indices = detection.assignment.names, detection.assignment.album_indices
        photo_ids = index.items.photo_id
        album_ids = match_albums(state, names, album_indices, photo_ids, detection.pinned_ids)
        detected = DetectedAlbums(
            index, album_indices, album_ids, names, _is_directory_name, self._can_regroup
        )
        albums = {
            album_id: AlbumRecord(name, is_remainder=position in detection.remainder_indices)
            for position, (album_id, name) in enumerate(zip(album_ids, names, strict=True))
        }
        missing_keys = {
            album_id: album._replace(is_missing=not album.created_by_correction_id)
            for album_id, album in state.albums.items()
            if album_id not in albums
        }
        records, albums = resolve_corrections(detected, missing_keys | albums, rows, records)
        layout = apply_corrections(detected, albums, rows, records)
        members = MemberTable(
            photo_ids,
            np.array([*album_ids, NO_ALBUM])[album_indices],
            layout.get_album_ids(),
            self._directories,
            index.items.capture_time,
        )
        table = layout.annotate_table(self._shots.redirect_corrections(corrections))
        return CorrectionResult(layout, update_state(state, albums, members, records), table)

    def _get_records(
        self, corrections: pa.Table, state: CorrectionState
    ) -> list[ResolvedCorrection]:
        """Return the record of each row. One that was undone since it was located has none left."""
        records = {record.row_key: record for record in state.corrections}
        file_indices = pc.index_in(corrections["path"], self._paths).to_pylist()
        return [
            records.get(key)
            or ResolvedCorrection(
                key, photo_id=None if index is None else int(state.photos.photo_id[index])
            )
            for key, index in zip(corrections["key"].to_pylist(), file_indices, strict=True)
        ]

    def _get_index(self, photos: PhotoTable) -> ItemIndex:
        if not self._last_index or self._last_index[0] is not photos:
            missing_indices = np.arange(len(self._files), len(photos))
            times = np.append(self._shot_times, photos.capture_time[missing_indices])
            originals = np.append(self._original_indices, missing_indices)
            index = ItemIndex(replace(photos, capture_time=times), self._item_indices, originals)
            self._last_index = photos, index
        return self._last_index[1]


def _is_directory_name(album_name: str) -> bool:
    return not TIMESTAMP_NAME.match(album_name) and get_named_prefix(album_name) is not None


class GroupingResult:
    """The albums before corrections, valid for any corrections that override the same junk."""

    def __init__(
        self,
        grouping: Grouping,
        shots: Shots,
        valid_hashes: Set[str],
        embeddings: FeatureStore | None,
        sample: Collection[str] | None = None,
    ) -> None:
        """Group the photos in `valid_hashes`. In quick mode, only a `sample` is encoded."""
        self.grouping, self.shots = grouping, shots
        self._valid_hashes, self._embeddings, self._sample = valid_hashes, embeddings, sample
        encoded_hashes = valid_hashes if sample is None else valid_hashes & set(sample)
        # All photos take part, so that habits and home are the same under any `limit`.
        timeline = PhotoTimeline.from_catalog(shots.items)
        sampler = EmbeddingSampler(timeline.hashes, embeddings, encoded_hashes)
        names = find_unconstrained_albums(
            timeline, grouping.group_by, grouping.min_album_photos, sampler
        )
        self.corrector = AlbumCorrector(shots, timeline, names, can_regroup=grouping.regroups)
        self._items = shots.items.append_column(DETECTED_ALBUM, pa.array(names, pa.string()))
        self._is_valid = has_hash_in(shots.items, valid_hashes)
        self._encoded_junk, self._unsampled_junk = (
            shots.select_junk(hashes, self.corrector.unconstrained.names)
            for hashes in (encoded_hashes, valid_hashes - encoded_hashes)
        )

    @classmethod
    def from_catalog(
        cls,
        catalog: pa.Table,
        chosen: pa.Table,
        corrections: pa.Table,
        backbone: Backbone,
        *,
        failed: Collection[str],
        sample: Collection[str] | None,
        grouping: Grouping,
        root: Path,
        store: Path,
    ) -> Self:
        """Group `catalog` for labelling its `chosen` rows, except for the `failed` hashes.

        `corrections` are used only to overrule junk and to hide photos.
        """
        valid_hashes = set(chosen["photo_hash"].to_pylist()).difference(failed)
        shots = Shots.from_catalog(catalog, corrections)
        if grouping.regroups:
            shots = shots.analyse_content(
                valid_hashes if sample is None else valid_hashes.intersection(sample),
                corrections,
                backbone,
                store=store,
                root=root,
                within_directories=grouping.group_by == "folder",
            )
        return cls(grouping, shots, valid_hashes, FeatureStore(store, backbone.image_space), sample)

    def update_hidden(self, corrections: pa.Table) -> Self:
        """Return a result with the `hidden` rows of `corrections` applied; `self` if unchanged."""
        if (overrides := get_hidden_overrides(corrections)) == self.shots.hidden_overrides:
            return self
        shots = replace(self.shots, hidden_overrides=overrides)
        return type(self)(self.grouping, shots, self._valid_hashes, self._embeddings, self._sample)

    def correct_and_save(self, corrections: pa.Table) -> Grouped:
        """Apply the located `corrections`, and save the state if there is any to keep."""
        path = self.grouping.state_path
        if not (path and (len(corrections) or path.exists())):
            return self.build_tables(
                self.corrector.correct_albums(corrections, create_empty_state())
            )
        with lock_state(path):
            result = self.corrector.correct_albums(corrections, load_state(path))
            save_state(result.state, path)
        return self.build_tables(result)

    def build_tables(self, result: CorrectionResult) -> Grouped:
        """Return the photos to label, with their junk and copies, in the albums of `result`."""
        limit, layout = self.grouping.limit, result.layout
        photos = replace_columns(self._items, album=layout.get_album_column())
        encoded = _select_newest_albums(photos.filter(self._is_valid), limit)
        unsampled = encoded[:0]
        if self._sample is not None:
            is_sampled = has_hash_in(encoded, self._sample)
            # Regrouping can leave a few photos in an album of which none was sampled.
            photos = _restrict_albums(encoded, encoded["album"].filter(is_sampled).unique())
            encoded, unsampled = photos.filter(is_sampled), photos.filter(pc.invert(is_sampled))
        albums, merge_targets = encoded["album"].unique(), layout.get_merge_target_names()
        detected_names = pa.array(layout.detected.names, pa.string())

        def append_junk(photos: pa.Table, junk: pa.Table) -> pa.Table:
            indices = pc.index_in(junk[DETECTED_ALBUM], detected_names)
            junk = _restrict_albums(
                replace_columns(junk, album=merge_targets.take(indices)), albums
            )
            return pa.concat_tables([photos, junk]) if len(junk) else photos

        encoded = append_junk(encoded, self._encoded_junk)
        if limit:
            encoded = encoded.filter(encoded["album"].is_valid())
        else:
            unsampled = append_junk(unsampled, self._unsampled_junk)
        hidden, corrections = self.shots.hidden, result.corrections
        if len(hidden):  # The other corrections of a hidden photo are suspended without a warning.
            is_visible = pc.invert(pc.is_in(corrections["path"], hidden["path"]))
            corrections = corrections.filter(pc.or_(corrections["found"], is_visible))
        reasons = pc.binary_join_element_wise(HIDDEN_PREFIX, hidden["hidden"], "")
        return Grouped(
            self.shots.append_copies(encoded),
            self.shots.append_copies(unsampled),
            corrections,
            pa.table([hidden["path"], reasons], schema=SKIPPED),
        )


def group_photos(
    catalog: pa.Table,
    chosen: pa.Table,
    corrections: pa.Table,
    backbone: Backbone,
    *,
    failed: Collection[str],
    sample: Collection[str] | None,
    grouping: Grouping,
    root: Path,
    store: Path,
) -> Grouped:
    """Give each `chosen` photo its album, and warn of unmatched `corrections`.

    `failed` are the hashes that could not be encoded, and `sample` those that quick mode encoded.
    """

    def detect(rows: pa.Table) -> GroupingResult:
        return GroupingResult.from_catalog(
            catalog,
            chosen,
            rows,
            backbone,
            failed=failed,
            sample=sample,
            grouping=grouping,
            root=root,
            store=store,
        )

    result = detect(corrections)
    grouped = result.correct_and_save(corrections)
    if len(result.shots.overruled_junk):  # `DETECTED_ALBUM` must not depend on the corrections.
        uncorrected_result = detect(corrections[:0])
        uncorrected = uncorrected_result.corrector.correct_albums(
            corrections[:0], create_empty_state()
        )
        photos = uncorrected_result.build_tables(uncorrected).encoded
        albums = photos[DETECTED_ALBUM].take(pc.index_in(grouped.encoded["path"], photos["path"]))
        grouped = grouped._replace(
            encoded=replace_columns(grouped.encoded, **{DETECTED_ALBUM: albums})
        )
    for row in grouped.corrections.filter(pc.invert(grouped.corrections["found"])).to_pylist():
        name, problem = row["written"] or row["photo_hash"], "is not found"
        if row["path"] and not (grouping.regroups or row["album_id"]):
            problem = "is in several albums: specify the album's name"
        elif row["path"]:
            problem = "is found, but the album that the row refers to is not"
        log.warning("Warning: line %d of the corrections: %r %s.", row["line"], name, problem)
    return grouped


def estimate_remaining_work(
    catalog: pa.Table, grouped: Grouped, *, extraction: ExtractionResult, embeddings: FeatureStore
) -> str:
    """Return summary lines on what `limit` left out, and its cost at the rate of `extraction`."""
    is_valid = ~np.asarray(has_hash_in(catalog, extraction.failures))
    grouped_count = len(grouped.encoded) + len(grouped.unsampled) + len(grouped.hidden)
    if (omitted_count := is_valid.sum() - grouped_count) <= 0:
        return "`limit` left no photo out.\n"
    index = HashIndex(catalog["photo_hash"])
    is_missing = is_valid & np.asarray(catalog["copy_of"].is_null()) & ~embeddings.search(index)[0]
    missing_count = len(index.deduplicate_rows(np.flatnonzero(is_missing)))
    if not missing_count:
        cost = "Their features are stored already."
    elif not extraction.encoded:
        cost = f"Encoding the other {missing_count:,} cannot be timed, since this run encoded none."
    else:
        rate = extraction.encoded / extraction.seconds
        cost = (
            f"At the measured {rate:,.1f} photos/s, encoding the other {missing_count:,} "
            f"would take about {format_duration(missing_count / rate)}."
        )
    return (
        f"`limit` left out {omitted_count:,} of {len(is_valid):,} photos: "
        f"run without it to label them.\n{cost}\n"
    )


def _select_newest_albums(grouped: pa.Table, album_count: int | None) -> pa.Table:
    """Return the photos of the `album_count` albums that end last. Undated albums rank lowest."""
    if not album_count:
        return grouped
    members = grouped.filter(grouped["album"].is_valid())
    albums = members.sort_by([("taken", "descending"), ("album", "descending")])["album"].unique()
    return members.filter(pc.is_in(members["album"], albums[:album_count]))


def _select_newest_with_neighbours(
    grouped: pa.Table, timeline: PhotoTimeline, album_count: int
) -> pa.Table:
    """Return the photos of the newest albums, and those that content analysis may add to them.

    Occasions that are close enough to form a trip count as one album, with the photos around them.
    """
    names = np.array(grouped["album"].to_pylist(), object)
    occasions = [
        dated_rows
        for name, rows in group_indices(names).items()
        if not any(timeline.is_in_directory(row, name) for row in rows)
        and len(dated_rows := timeline.sort_dated(rows))
    ]
    trip_names, trip_name, trip_start, trip_end = names.copy(), None, -np.inf, -np.inf
    for rows in sorted(occasions, key=lambda rows: timeline.seconds[rows[0]]):
        start, end = timeline.seconds[rows[[0, -1]]]
        if start - trip_end > MAX_TRIP_GAP or end - trip_start > MAX_TRIP_DAYS * DAY:
            trip_name, trip_start = names[rows[0]], start
        trip_names[rows], trip_end = trip_name, end
    trips = pa.table({"album": pa.array(trip_names, pa.string()), "taken": grouped["taken"]})
    newest_trips = _select_newest_albums(trips, album_count)["album"].unique()
    albums = grouped["album"].filter(pc.is_in(trips["album"], newest_trips)).unique()
    is_chosen = np.array(pc.is_in(grouped["album"], albums))
    times = np.sort(
        timeline.seconds[[row for rows in occasions if is_chosen[rows[0]] for row in rows]]
    )
    first, last = (times.searchsorted(timeline.seconds + sign * MAX_TRIP_GAP) for sign in (-1, 1))
    return grouped.filter(is_chosen | (np.asarray(grouped["album"].is_null()) & (first < last)))


def _restrict_albums(photos: pa.Table, albums: pa.Array) -> pa.Table:
    """Return `photos` with a null `album` in place of each that is not in `albums`."""
    is_kept = pc.is_in(photos["album"], albums)
    return replace_columns(photos, album=pc.if_else(is_kept, photos["album"], None))
