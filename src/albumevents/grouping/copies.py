"""Find smaller and converted copies by their content, where names and times prove nothing."""

from collections.abc import Iterator
from math import isqrt
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.features.fingerprints import (
    compare_fingerprints,
    compare_video_fingerprints,
    load_photo_fingerprints,
    load_video_fingerprints,
)
from albumevents.features.store import FeatureStore
from albumevents.library.catalog.capture_time import CAPTURE_TIME_SOURCES
from albumevents.library.catalog.rows import factorize_strings
from albumevents.storage.arrays import Floats, Indices, Mask, normalize_vectors

# The maximum difference between the fingerprints of a photo and its copy.
MAX_PHOTO_DIFFERENCE = 0.2
# Videos are compressed harder.
MAX_VIDEO_DIFFERENCE = 0.4
MAX_DURATION_DIFFERENCE_SECONDS = 0.1
# The date in a copy's name may be that of another time zone.
MIN_COPY_DELAY = np.timedelta64(-2, "D")
ASSUMED_RAW_PIXELS = 10_000_000  # A RAW file's header gives no pixel count.
PAIR_BATCH_SIZE = 10_000
MAX_NEIGHBOURS = 4
# A recompressed copy keeps a cosine of 0.85 to 0.96. This only saves comparisons of pixels.
MIN_COPY_COSINE = 0.8
# Above this many pairs, photos are clustered into cells, and each is sought in its nearest cells.
MAX_EXACT_PAIRS, PROBE_COUNT = 50_000_000, 8
BLOCK_SIZE, SAMPLES_PER_CELL = 2048, 12


def find_originals(
    photos: pa.Table, embeddings: FeatureStore, *, root: Path, within_directories: bool
) -> Indices:
    """Return, for each row of `photos`, the row of the best file of its shot.

    A copy is smaller than its original, or in another format, and it has the same time of capture
    or none. So frames of one burst, and photos with capture times of their own, are never compared.
    """
    originals, grades = np.arange(len(photos)), _compute_grades(photos)
    taken = photos["taken"].to_numpy()
    seconds = taken.astype("datetime64[s]")
    is_timed = np.asarray(pc.is_in(photos["time_source"], pa.array(CAPTURE_TIME_SOURCES)))
    time_codes = np.where(is_timed, np.unique(seconds.view(np.int64), return_inverse=True)[1], -1)
    max_grades = np.zeros(len(photos) + 1, np.int64)
    np.maximum.at(max_grades, time_codes, grades)
    max_grades[-1] = grades.max(initial=0)
    if not len(queries := np.flatnonzero(grades < max_grades[time_codes])):
        return originals

    hashes = photos["photo_hash"].to_pylist()
    copy, original = find_nearest_superiors(embeddings.read_matrix(hashes), grades, queries)
    has_fraction = is_timed & (taken != seconds)
    is_exact = has_fraction[copy] & has_fraction[original]
    durations, directories = (
        photos["duration"].fill_null(-1).to_numpy(),
        factorize_strings(photos["album"]),
    )
    is_candidate = (
        (~is_timed[copy] | (time_codes[copy] == time_codes[original]))
        & (~is_exact | (taken[copy] == taken[original]))
        & ~(is_timed[original] & (taken[copy] - taken[original] < MIN_COPY_DELAY))
        & (np.abs(durations[copy] - durations[original]) <= MAX_DURATION_DIFFERENCE_SECONDS)
        & ((directories[copy] == directories[original]) | (not within_directories))
        & ~_is_another_recording(photos, copy, original)
    )
    pairs, is_video = (
        np.array([copy, original])[:, is_candidate],
        (durations[copy] >= 0)[is_candidate],
    )
    distances, store = np.zeros(len(is_video)), embeddings.directory.parent
    # An edited photo that keeps the exact instant of capture needs no comparison of pixels.
    for is_compared, are_videos in ((~is_video & ~is_exact[is_candidate], False), (is_video, True)):
        if is_compared.any():
            distances[is_compared] = _compare_pairs(
                photos, pairs[:, is_compared], root, store, are_videos=are_videos
            )
    order = np.argsort(distances, kind="stable")
    is_match = distances <= np.where(is_video, MAX_VIDEO_DIFFERENCE, MAX_PHOTO_DIFFERENCE)
    copy, original = pairs[:, order[is_match[order]]]
    copies, first_indices = np.unique(copy, return_index=True)
    originals[copies] = original[first_indices]
    while (originals != originals[originals]).any():  # A copy of a copy.
        originals = originals[originals]
    return originals


def _compute_grades(photos: pa.Table) -> Indices:
    """Rank each file by its pixel count, and then by format: JPEG, HEIC, and all others."""
    jpeg, heic = (
        np.asarray(pc.match_substring_regex(photos["path"], suffix, ignore_case=True))
        for suffix in (r"\.(jpe?g?|jfif)$", r"\.he?i[cf]$")
    )
    grades: Indices = (
        3 * photos["pixels"].fill_null(ASSUMED_RAW_PIXELS).to_numpy() + 2 * jpeg + heic
    )
    return grades


def _is_another_recording(photos: pa.Table, copy_rows: Indices, original_rows: Indices) -> Mask:
    """Return a mask of the pairs of videos that one camera numbered and dated differently.

    Clips of a fixed length from a tripod can agree in every frame that is compared.
    """
    copies, originals = (
        photos.select(["path", "taken", "duration"]).take(rows)
        for rows in (copy_rows, original_rows)
    )
    series = [
        pc.replace_substring_regex(table["path"], r"\d+(\.\w+)$", r"\1")
        for table in (copies, originals)
    ]
    has_other_time = pc.not_equal(copies["taken"], originals["taken"]).fill_null(False)
    return np.asarray(
        pc.and_(pc.and_(pc.equal(*series), has_other_time), copies["duration"].is_valid())
    )


def _compare_pairs(
    photos: pa.Table, pairs: Indices, root: Path, store: Path, *, are_videos: bool
) -> list[float]:
    """Return the difference between the fingerprints of each column of rows in `pairs`."""
    load, compare = (
        (load_video_fingerprints, compare_video_fingerprints)
        if are_videos
        else (load_photo_fingerprints, compare_fingerprints)
    )
    rows, indices = np.unique(pairs, return_inverse=True)
    hashes, paths = (photos[name].take(rows) for name in ("photo_hash", "path"))
    files = dict(zip(hashes.to_pylist(), map(root.joinpath, paths.to_pylist()), strict=True))
    fingerprints, indices = load(files, store), factorize_strings(hashes)[indices.reshape(2, -1)]
    batches = np.array_split(indices, -(-indices.shape[1] // PAIR_BATCH_SIZE), axis=1)
    return [
        difference
        for first, second in batches
        for difference in compare(fingerprints[first], fingerprints[second])
    ]


def find_nearest_superiors(vectors: Floats, grades: Indices, queries: Indices) -> Indices:
    """Return pairs, shape (2, pairs): each of `queries`, and its nearest rows of a higher grade.

    The search is approximate if comparing all pairs would take more than `MAX_EXACT_PAIRS`.
    """
    targets = np.flatnonzero(grades > grades[queries].min())
    if not (blocks := list(_search_neighbours(vectors, grades, queries, targets))):
        return np.empty((2, 0), np.intp)
    sources, neighbours, cosines = map(np.concatenate, zip(*blocks, strict=True))
    order = np.lexsort([neighbours, -cosines, sources])
    sources, neighbours = sources[order], neighbours[order]
    ranks = np.arange(len(sources)) - sources.searchsorted(sources)
    return np.array([sources, neighbours])[:, ranks < MAX_NEIGHBOURS]


def _search_neighbours(
    vectors: Floats, grades: Indices, queries: Indices, targets: Indices
) -> Iterator[tuple[Indices, Indices, Floats]]:
    """Yield blocks of query rows, target rows and their cosines, using an inverted file index."""

    def iterate_blocks(rows: Indices) -> Iterator[tuple[Indices, Floats]]:
        for start in range(0, len(rows), BLOCK_SIZE):
            block = rows[start : start + BLOCK_SIZE]
            yield block, vectors[block].astype(np.float32)

    if len(queries) * len(targets) > MAX_EXACT_PAIRS:
        # This gives about the square root of `len(targets)` cells.
        step = max(1, isqrt(len(targets)) // SAMPLES_PER_CELL)
        centroids, offsets = _fit_centroids(vectors[targets[::step]])
        cells = np.concatenate(
            [(block @ centroids.T - offsets).argmax(axis=1) for _, block in iterate_blocks(targets)]
        )
        probes = np.vstack(
            [
                (block @ centroids.T - offsets).argsort()[:, -PROBE_COUNT:]
                for _, block in iterate_blocks(queries)
            ]
        )
        if cells.min() < cells.max():
            for cell in np.unique(cells):
                cell_queries = queries[(probes == cell).any(axis=1)]
                yield from _search_neighbours(vectors, grades, cell_queries, targets[cells == cell])
            return
        targets = targets[:BLOCK_SIZE]  # They are all the same picture, or few.
    for target_rows, target_vectors in iterate_blocks(targets):
        for query_rows, query_vectors in iterate_blocks(queries):
            cosines = query_vectors @ target_vectors.T
            cosines *= grades[query_rows, None] < grades[target_rows]
            hits = np.flatnonzero(cosines.max(axis=1) >= MIN_COPY_COSINE)
            cosines, count = cosines[hits], min(MAX_NEIGHBOURS, len(target_rows))
            nearest = cosines.argpartition(-count)[:, -count:]
            values = np.take_along_axis(cosines, nearest, axis=1)
            is_similar = values >= MIN_COPY_COSINE
            sources = query_rows[hits[is_similar.nonzero()[0]]]
            yield sources, target_rows[nearest[is_similar]], values[is_similar]


def _fit_centroids(sample: Floats) -> tuple[Floats, Floats]:
    """Return the spherical k-means centroids about the mean, and their products with that mean.

    Without centring, what all photos have in common would draw most of them into one cell.
    """
    mean = sample.mean(axis=0, dtype=np.float32)
    sample = sample - mean
    centroids = normalize_vectors(sample[::SAMPLES_PER_CELL])
    for _ in range(3):
        cells = (sample @ centroids.T).argmax(axis=1)
        centroids = normalize_vectors(
            (np.unique(cells)[:, None] == cells).astype(np.float32) @ sample
        )
    return centroids, centroids @ mean
