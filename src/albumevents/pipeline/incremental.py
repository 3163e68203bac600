"""Update a finished run's tables for other corrections, by running stages on a subset of albums."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.corrections.user_labels import UserLabels, get_chosen_covers
from albumevents.errors import UserError
from albumevents.features.prompts import cache_prompts_in_memory
from albumevents.features.store import FeatureStore
from albumevents.grouping.group import Grouped, GroupingResult
from albumevents.library.catalog.rows import drop_marked_copies, filter_by_albums, has_hash_in
from albumevents.library.labels import FIELDS
from albumevents.outputs.tables import build_album_and_photo_tables
from albumevents.photo_labels.texts import list_text_prompts
from albumevents.pipeline.artifacts import (
    CATALOG,
    CORRECTIONS,
    EVENTS,
    FEATURES,
    FITTED_SAME_LABEL,
    GROUPED,
    NEWEST,
    UNSAMPLED,
    Artifacts,
)
from albumevents.pipeline.runner import run_pipeline, run_stage
from albumevents.pipeline.snapshot import (
    RunSnapshot,
    are_tables_current,
    compute_tables_fingerprint,
)
from albumevents.pipeline.stages import (
    STAGES,
    build_album_classifier,
    get_album_texts,
    get_labelled_photos,
    prepare_grouping,
)
from albumevents.recognition.album_index import AlbumIndex
from albumevents.recognition.place_names import PlaceNames
from albumevents.recognition.recognise import AlbumClassifier, AlbumPrediction, build_result_tables
from albumevents.storage import layout, tables

PER_ALBUM_STAGES = [stage.name for stage in STAGES.values() if stage.per_album]
# Two confidences with a smaller relative difference differ only by rounding.
CONFIDENCE_TOLERANCE = 1e-5
# A few minutes of encoding. More photos are left to the user's next run.
MAX_PHOTOS_TO_ENCODE = 500

type CorrectionIndex = dict[tuple[str, str], list[object]]
"""The corrections of each `("album", name)` and each `("photo", hash)`."""


@dataclass(frozen=True)
class LibraryState:
    """The library under one version of the corrections."""

    grouped: Grouped
    corrections_by_target: CorrectionIndex
    classifier: AlbumClassifier
    predictions: Mapping[str, AlbumPrediction]
    fingerprint: str
    albums: pa.Table
    photos: pa.Table
    """The rows of the photo table. Like `albums`, they are unsorted."""
    changed_photos: pa.Table
    """The `album` and `taken` of the photos that may have changed, both before and after."""


class Subset(NamedTuple):
    """Whole albums, and photos outside any album. No `per_album` stage looks beyond one."""

    album_names: set[str]
    unassigned_hashes: set[str]

    def select_rows(self, grouped: pa.Table) -> pa.Table:
        albums = grouped["album"]
        is_unassigned = pc.and_(albums.is_null(), has_hash_in(grouped, self.unassigned_hashes))
        return grouped.filter(pc.or_(_is_in(albums, self.album_names), is_unassigned))


class IncrementalPipeline:
    """Computes the tables of `snapshot` for any corrections. It keeps the features in memory."""

    def __init__(self, snapshot: RunSnapshot, snapshot_digest: str) -> None:
        self._context, self._snapshot_digest = snapshot.context, snapshot_digest
        self._artifacts, backbone = snapshot.to_artifacts(), snapshot.backbone
        self._embeddings = FeatureStore(self._context.store, backbone.image_space)
        self._cache_references = (
            cache_prompts_in_memory(backbone, list_text_prompts(self._context.texts)),
            self._embeddings.cache_in_memory(_list_encoded_hashes(snapshot, self._artifacts)),
        )
        self._places = PlaceNames(snapshot.catalog)
        run_stage("encode_prompts", self._context, self._artifacts)

    def prepare_grouping(self, located: pa.Table) -> GroupingResult:
        """Run the slow part of `group_photos`, for the `located` corrections."""
        return prepare_grouping(self._context, self._artifacts, located)

    def compute_initial_state(self, grouped: Grouped) -> LibraryState:
        """Label all of `grouped`, or read the tables on disk if they are current."""
        classifier, predictions = self._classify_albums(
            build_album_classifier(self._context, self._artifacts), grouped, grouped.encoded
        )
        fingerprint = compute_tables_fingerprint(self._snapshot_digest, grouped.corrections)
        albums, photos = self._read_tables(fingerprint) or self._compute_tables(
            grouped, classifier, predictions
        )
        # Fill the caches that the first correction would otherwise wait for.
        self._places.name_places(grouped.encoded.filter(grouped.encoded["latitude"].is_valid())[:1])
        if predictions:
            classifier.get_mean_embeddings(list(predictions), _make_album_selector(grouped))
        index = _index_corrections(grouped.corrections)
        return LibraryState(
            grouped, index, classifier, predictions, fingerprint, albums, photos, photos
        )

    def update_albums(self, previous: LibraryState, grouped: Grouped) -> LibraryState:
        """Relabel the albums whose photos, corrections or prediction differ from `previous`."""
        index = _index_corrections(grouped.corrections)
        previous_photos, current_photos = _list_photos(previous.grouped), _list_photos(grouped)
        targets = _find_changed_keys(previous.corrections_by_target, index, list.__eq__)
        subset = _find_affected_subset(previous_photos, current_photos, targets)
        classifier, predictions = self._classify_albums(
            previous.classifier, grouped, filter_by_albums(grouped.encoded, subset.album_names)
        )
        changed_names = subset.album_names
        changed_names |= _find_changed_keys(previous.predictions, predictions, _is_same_prediction)
        predictions = {
            name: prediction if name in changed_names else previous.predictions[name]
            for name, prediction in predictions.items()
        }

        selected = grouped._replace(
            encoded=subset.select_rows(grouped.encoded),
            unsampled=subset.select_rows(grouped.unsampled),
        )
        albums, photos = self._compute_tables(selected, classifier, predictions)
        # A copy has its own hash only in the tables, and a data set's file may be in many albums.
        old_albums, old_photos = previous.albums, previous.photos
        is_stale = pc.if_else(
            old_photos["album"].is_valid(),
            _is_in(old_photos["album"], changed_names),
            pc.is_in(old_photos["path"], subset.select_rows(previous_photos)["path"]),
        )
        other_albums = old_albums.filter(pc.invert(_is_in(old_albums["album"], changed_names)))
        return LibraryState(
            grouped,
            index,
            classifier,
            predictions,
            compute_tables_fingerprint(self._snapshot_digest, grouped.corrections),
            pa.concat_tables([other_albums, albums]),
            pa.concat_tables([old_photos.filter(pc.invert(is_stale)), photos]).combine_chunks(),
            pa.concat_tables([old_photos.filter(is_stale), photos]).select(["album", "taken"]),
        )

    def _classify_albums(
        self, classifier: AlbumClassifier, grouped: Grouped, changed_rows: pa.Table
    ) -> tuple[AlbumClassifier, dict[str, AlbumPrediction]]:
        """Classify the albums, scoring again only those with photos in `changed_rows`."""
        corrections = grouped.corrections
        texts = get_album_texts(self._context, changed_rows, corrections)
        classifier = classifier.with_albums(AlbumIndex.from_catalog(changed_rows), texts)
        names = sorted(grouped.encoded["album"].unique().drop_null().to_pylist())
        return classifier, classifier.predict(names, corrections, _make_album_selector(grouped))

    def _compute_tables(
        self,
        grouped: Grouped,
        classifier: AlbumClassifier,
        predictions: Mapping[str, AlbumPrediction],
    ) -> tuple[pa.Table, pa.Table]:
        """Return the rows of albums.csv and photos.csv for `grouped`, which is a `Subset`."""
        if not len(grouped.encoded) + len(grouped.unsampled):
            return tables.ALBUMS.empty_table(), tables.PHOTOS.empty_table()
        albums, corrections = AlbumIndex.from_catalog(grouped.encoded), grouped.corrections
        importance = classifier.compute_importance(
            albums, predictions, get_chosen_covers(corrections)
        )
        events, importance = build_result_tables(albums, predictions, importance, self._embeddings)
        artifacts = self._artifacts.copy()
        # That column serves only to fit the same-label models, which the snapshot has.
        artifacts.put(GROUPED, grouped.encoded.drop_columns(tables.DETECTED_ALBUM))
        artifacts.put(UNSAMPLED, grouped.unsampled.drop_columns(tables.DETECTED_ALBUM))
        artifacts.put(CORRECTIONS, corrections)
        artifacts.put(EVENTS, events)
        run_pipeline(self._context, artifacts, PER_ALBUM_STAGES)
        photos, labels = get_labelled_photos(artifacts)
        return build_album_and_photo_tables(
            self._places, photos, labels, events, importance, corrections
        )

    def _read_tables(self, fingerprint: str) -> tuple[pa.Table, pa.Table] | None:
        results = self._context.results
        with suppress(OSError, pa.ArrowException, UserError):
            albums = tables.read_table(results / layout.ALBUMS).replace_schema_metadata()
            photos = tables.read_table(results / layout.PHOTOS).replace_schema_metadata()
            if are_tables_current(results, fingerprint):
                return albums, photos
        return None


def refresh_snapshot(snapshot: RunSnapshot) -> RunSnapshot | None:
    """Return the snapshot that a run with the current corrections would save, if it differs.

    It can differ under `limit` and in quick mode, where corrections affect which photos are
    encoded. This encodes those photos, unless they are too many or cannot be read.
    """
    if snapshot.newest_hashes is None and snapshot.sample_hashes is None:
        return None
    context = replace(snapshot.context.replace_settings({"shards": 1}), threads=1)
    artifacts = snapshot.to_artifacts()
    run_pipeline(context, artifacts, ["find_corrections", "encode_prompts", "choose_newest"])
    if snapshot.sample_hashes is None:
        hashes = set(drop_marked_copies(artifacts.get(NEWEST))["photo_hash"].to_pylist())
        stored = FeatureStore(context.store, snapshot.backbone.image_space).locate_keys(hashes)
        if len(hashes) - len(stored) > MAX_PHOTOS_TO_ENCODE:
            return None
    run_pipeline(context, artifacts, ["extract_features", "sample_features"])
    extraction = artifacts.get(FEATURES)
    if extraction.has_transient_failures and extraction.failures.keys() - snapshot.failures.keys():
        return None
    artifacts.put(EVENTS, tables.ALBUM_EVENTS.empty_table())
    artifacts.put(FITTED_SAME_LABEL, {})  # Omit the models, so that they are fitted again.
    run_pipeline(context, artifacts, ["group_photos", *PER_ALBUM_STAGES])
    refreshed = RunSnapshot.from_artifacts(snapshot.context, artifacts, snapshot.catalog)
    is_same = (
        refreshed.newest_hashes == snapshot.newest_hashes
        and refreshed.sample_hashes == snapshot.sample_hashes
        and all(
            model.prior == snapshot.same_label[field].prior
            for field, model in refreshed.same_label.items()
        )
    )
    return None if is_same else refreshed


def _list_encoded_hashes(snapshot: RunSnapshot, artifacts: Artifacts) -> list[str]:
    hashes = snapshot.sample_hashes
    if hashes is None:
        rows = artifacts.get(NEWEST if artifacts.has(NEWEST) else CATALOG)
        hashes = drop_marked_copies(rows)["photo_hash"].unique().to_pylist()
    return [photo_hash for photo_hash in hashes if photo_hash not in snapshot.failures]


def _index_corrections(corrections: pa.Table) -> CorrectionIndex:
    index: CorrectionIndex = defaultdict(list)
    for row in corrections.drop_columns("line").to_pylist():
        key = ("album", row["album"]) if row["album"] is not None else ("photo", row["photo_hash"])
        index[key].append(row)
    for field in FIELDS:  # A new label is spelt as in the first row that has it.
        labels = UserLabels.from_corrections(corrections, field, [])
        for kind, labels_by_name in (("album", labels.albums), ("photo", labels.photos)):
            for name, label in labels_by_name.items():
                index[kind, name].append(label)
    return index


def _list_photos(grouped: Grouped) -> pa.Table:
    columns = ["path", "album", "photo_hash", "junk", "copy_of"]
    return pa.concat_tables([grouped.encoded.select(columns), grouped.unsampled.select(columns)])


def _find_affected_subset(
    before: pa.Table, after: pa.Table, targets: set[tuple[str, str]]
) -> Subset:
    """Return the subset whose membership changed, or that is among the corrections' `targets`."""
    old_keys, new_keys = (
        pc.binary_join_element_wise(
            *photos.drop_columns("photo_hash").columns, "\0", null_handling="replace"
        )
        for photos in (before, after)
    )
    changed = pa.concat_tables(
        [
            before.filter(pc.invert(pc.is_in(old_keys, new_keys))),
            after.filter(pc.invert(pc.is_in(new_keys, old_keys))),
            after.filter(has_hash_in(after, {key for kind, key in targets if kind == "photo"})),
        ]
    )
    album_names = {key for kind, key in targets if kind == "album"}
    return Subset(
        album_names.union(changed["album"].unique().drop_null().to_pylist()),
        set(changed["photo_hash"].filter(changed["album"].is_null()).to_pylist()),
    )


def _find_changed_keys[Key](
    old: Mapping[Key, Any], new: Mapping[Key, Any], is_same: Callable[[Any, Any], bool]
) -> set[Key]:
    return {k for k in {*old, *new} if not (k in old and k in new and is_same(old[k], new[k]))}


def _is_same_prediction(first: AlbumPrediction, second: AlbumPrediction) -> bool:
    return first == second or all(
        math.isclose(a, b, rel_tol=CONFIDENCE_TOLERANCE)
        if isinstance(a, float) and isinstance(b, float)
        else a == b
        for a, b in zip(first, second, strict=True)
    )


def _make_album_selector(grouped: Grouped) -> Callable[[list[str]], AlbumIndex]:
    return lambda names: AlbumIndex.from_catalog(filter_by_albums(grouped.encoded, names))


def _is_in(values: pa.ChunkedArray, members: set[str]) -> pa.ChunkedArray:
    return pc.is_in(values, pa.array(list(members), pa.string()))
