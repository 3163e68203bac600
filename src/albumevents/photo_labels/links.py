"""The pairs of photos that are compared, and their cues. NaN means that a photo lacks a cue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from albumevents.errors import UserError
from albumevents.features.appearance import APPEARANCE_EXTRACTORS, SIFT_LENGTH
from albumevents.features.backbone import Backbone
from albumevents.features.store import (
    FeatureReader,
    FeatureSpace,
    FeatureStore,
    arrow_to_matrix,
    iterate_group_vectors,
)
from albumevents.grouping.timeline import compute_distance_km, to_seconds
from albumevents.library.catalog.rows import filter_by_albums, replace_columns
from albumevents.photo_labels.clustering import find_near_pairs, find_occasions, list_all_pairs
from albumevents.photo_labels.collections import Collections
from albumevents.storage.arrays import (
    Floats,
    Indices,
    Mask,
    load_tree,
    normalize_vectors,
    save_tree,
)
from albumevents.storage.tables import DETECTED_ALBUM

MAX_FOR_ALL_PAIRS = 5_000

SIFT_RATIO = 1.2
PAIR_BATCH_SIZE = 256
SIFT_CACHE_SIZE = 5_000


@dataclass(frozen=True)
class Links:
    """The pairs of photos that are compared, each cue's values, and each photo's occasion."""

    pairs: Indices
    """Pairs of rows of `Collections`, of shape (2, pairs), sorted by the first, lower row."""
    cues: dict[str, Floats]
    occasions: Indices
    """For each photo, the first row of its occasion."""
    as_found: "Links | None" = None
    """If corrections have regrouped photos, the pairs that they would otherwise have, in any order.

    The same-label model is fitted on these, so that a correction changes no other album.
    """

    def select_rows(self, rows: slice) -> "Links":
        """Return the links of the whole collections in `rows`, indexed from the first row."""
        # With bounds of another type, NumPy would first convert every pair.
        part = slice(*self.pairs[0].searchsorted(np.array([rows.start, rows.stop], np.int32)))
        pairs, occasions = self.pairs[:, part], self.occasions[rows]
        return Links(pairs - rows.start, self.get_cues(part), occasions - rows.start)

    def get_cues(self, pairs: slice | Mask) -> dict[str, Floats]:
        """Return each cue's values for the selected `pairs`."""
        return {cue: values[pairs] for cue, values in self.cues.items()}

    def select_cue(self, cue: str) -> "Links":
        """Return a copy that has only `cue`."""
        return replace(self, cues={cue: self.cues[cue]})

    def to_matrix(self, values: Floats, photo_count: int) -> sparse.csr_array:
        """Return the symmetric sparse matrix that has one of `values` for each pair."""
        upper_triangle = sparse.coo_array(
            (values, tuple(self.pairs)), shape=(photo_count, photo_count)
        )
        return (upper_triangle + upper_triangle.T).tocsr()

    def save(self, path: Path | str) -> None:
        save_tree(vars(self) | {"as_found": self.as_found and vars(self.as_found)}, path)

    @classmethod
    def load(cls, path: Path | str) -> Self:
        tree = load_tree(path)
        as_found = tree.pop("as_found")
        return cls(**tree, as_found=cls(**as_found) if as_found else None)


def link_photos(
    grouped: pa.Table,
    backbone: Backbone,
    *,
    store: Path,
    cues: Sequence[str],
    neighbours: int | Literal["all"],
) -> Links:
    """Return the links within each album. Without a column `DETECTED_ALBUM`, none is regrouped."""
    space = backbone.image_space
    link = partial(find_links, store=store, embedding=space, cues=cues, neighbours=neighbours)
    links = link(photos := Collections.from_catalog(grouped))
    if DETECTED_ALBUM not in grouped.column_names:
        return links
    current_albums, detected_albums = (
        grouped[name].fill_null("") for name in ("album", DETECTED_ALBUM)
    )
    has_moved = pc.not_equal(current_albums, detected_albums)
    if not (
        changed := {
            *current_albums.filter(has_moved).to_pylist(),
            *detected_albums.filter(has_moved).to_pylist(),
        }
    ):
        return links
    uncorrected = filter_by_albums(replace_columns(grouped, album=grouped[DETECTED_ALBUM]), changed)
    uncorrected_links = link(uncorrected_photos := Collections.from_catalog(uncorrected))
    rows = np.asarray(
        pc.index_in(uncorrected_photos.photos["photo_hash"], photos.photos["photo_hash"])
    )
    is_kept = ~np.asarray(pc.is_in(photos.photos["album"], pa.array(changed)))[links.pairs[0]]
    pairs = np.hstack([links.pairs[:, is_kept], rows[uncorrected_links.pairs]])
    values = {
        cue: np.hstack([links.cues[cue][is_kept], uncorrected_links.cues[cue]]) for cue in cues
    }
    return replace(links, as_found=Links(pairs, values, links.occasions))


def find_links(
    collections: Collections,
    *,
    store: Path,
    embedding: FeatureSpace,
    cues: Sequence[str],
    neighbours: int | Literal["all"],
) -> Links:
    """Return the pairs, cue values and occasions of `collections`, one batch at a time."""
    if neighbours == "all" and collections.sizes.max(initial=0) > MAX_FOR_ALL_PAIRS:
        album = collections.photos["album"][collections.starts[collections.sizes.argmax()]]
        raise UserError(
            f"The album `{album}` is over the limit of {MAX_FOR_ALL_PAIRS:,} photos for comparing "
            "all pairs: set `neighbours` to a number, such as 50."
        )
    readers = {
        cue: FeatureReader(FeatureStore(store, item.space), collections.hashes)
        for cue, item in APPEARANCE_EXTRACTORS.items()
        if cue in cues
    }
    batches = list(collections.iterate_batches())
    by_batch = iterate_group_vectors(
        FeatureStore(store, embedding), (item.hashes for item in batches)
    )
    empty_values = {cue: np.empty(0, np.float32) for cue in cues}
    parts = [Links(np.empty((2, 0), np.int32), empty_values, np.empty(0, np.intp))]
    for batch, embeddings in zip(batches, by_batch, strict=True):
        features = {cue: reader.read_values(batch.hashes) for cue, reader in readers.items()}
        pairs = _find_batch_pairs(batch, embeddings, neighbours)
        values = {cue: _compute_cue(cue, pairs, batch.photos, embeddings, features) for cue in cues}
        occasions = batch.first_row + _find_batch_occasions(
            batch, embeddings, use_time="time" in cues
        )
        parts.append(Links((pairs + batch.first_row).astype(np.int32), values, occasions))
    return Links(
        np.hstack([part.pairs for part in parts]),
        {cue: np.hstack([part.cues[cue] for part in parts], dtype=np.float32) for cue in cues},
        np.hstack([part.occasions for part in parts]),
    )


def _find_batch_occasions(batch: Collections, embeddings: Floats, *, use_time: bool) -> Indices:
    seconds = to_seconds(batch.photos["taken"]) if use_time else np.full(len(batch), np.nan)
    return np.hstack(
        [
            span.start + find_occasions(embeddings[span], seconds[span])
            for span in batch.iterate_spans()
        ]
    )


def _find_batch_pairs(
    batch: Collections, embeddings: Floats, neighbours: int | Literal["all"]
) -> Indices:
    timed = ~np.isnan(to_seconds(batch.photos["taken"]))
    return np.hstack(
        [
            span.start + list_all_pairs(span.stop - span.start)
            if neighbours == "all"
            else span.start + find_near_pairs(embeddings[span], int(timed[span].sum()), neighbours)
            for span in batch.iterate_spans()
        ]
    )


def _compute_cue(
    cue: str, pairs: Indices, photos: pa.Table, embeddings: Floats, stored: Mapping[str, pa.Array]
) -> Floats:
    match cue:
        case "embedding":
            return compute_cosines(embeddings, pairs)
        case "colour":
            return compute_correlations(arrow_to_matrix(stored[cue]), pairs)
        case "sift":
            points = [
                descriptors.values.to_numpy().reshape(-1, SIFT_LENGTH)
                for descriptors in stored[cue]
            ]
            return count_sift_matches(points, pairs)
        case "time":
            return compute_time_gaps(to_seconds(photos["taken"]), pairs)
    return compute_distances(np.asarray(photos["latitude"]), np.asarray(photos["longitude"]), pairs)


def compute_cosines(vectors: Floats, pairs: Indices) -> Floats:
    """Return the cosine of each of `pairs` of the unit `vectors`."""
    parts = np.array_split(pairs, pairs.shape[1] // PAIR_BATCH_SIZE + 1, axis=1)
    return np.concatenate([np.vecdot(vectors[first], vectors[second]) for first, second in parts])


def compute_correlations(histograms: Floats, pairs: Indices) -> Floats:
    """Return the Pearson correlation of each of `pairs` of `histograms`."""
    return compute_cosines(
        normalize_vectors(histograms - histograms.mean(axis=1, keepdims=True)), pairs
    )


def compute_time_gaps(seconds: Floats, pairs: Indices) -> Floats:
    """Return the absolute difference in `seconds` for each of `pairs`."""
    gaps: Floats = np.abs(seconds[pairs[0]] - seconds[pairs[1]])
    return gaps


def compute_distances(latitudes: Floats, longitudes: Floats, pairs: Indices) -> Floats:
    """Return the great-circle distance of each of `pairs`, in metres."""
    return 1000 * compute_distance_km(*np.column_stack([latitudes, longitudes])[pairs])


def count_sift_matches(descriptors: Sequence[NDArray[np.uint8]], pairs: Indices) -> Floats:
    """Count the points whose best correlation in the other photo is over 1.2 times their second.

    The correlation is the cosine. Both photos are counted and the mean is taken, so that their
    order does not matter.
    """

    @lru_cache(SIFT_CACHE_SIZE)
    def get_descriptors(photo: int) -> Floats:
        return normalize_vectors(descriptors[photo].astype(np.float32))

    matches = np.zeros(pairs.shape[1])
    for pair, (first, second) in enumerate(pairs.T.tolist()):
        if len(get_descriptors(first)) > 1 < len(get_descriptors(second)):
            similarities = get_descriptors(first) @ get_descriptors(second).T
            matches[pair] = (
                _count_distinct_matches(similarities.T.copy())
                + _count_distinct_matches(similarities)
            ) / 2
    return matches


def _count_distinct_matches(similarities: Floats) -> int:
    best_indices = np.arange(len(similarities)), similarities.argmax(axis=1)
    best = similarities[best_indices]
    similarities[best_indices] = 0
    return int(np.count_nonzero(best > SIFT_RATIO * similarities.max(axis=1)))
