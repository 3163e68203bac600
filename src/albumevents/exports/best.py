"""Pick the best photos of a selection, as for a book: important, spread out and dissimilar."""

import heapq
import math
from functools import lru_cache

import numpy as np
import pyarrow as pa

from albumevents.library.catalog.rows import factorize_strings
from albumevents.recognition.highlights import NEAR_DUPLICATE, compute_gains
from albumevents.storage.arrays import Floats, Indices

# Similar photos may fill the remaining count, but none with this cosine to a pick.
MAX_FALLBACK_SIMILARITY = 0.95
# The importance of an off-topic photo, or of one in no album.
MIN_IMPORTANCE = 0.01
# The weight of a photo with five stars, relative to an unrated one.
FIVE_STAR_WEIGHT = 8
# The album code of the unrated photos in no album.
UNRATED_UNASSIGNED = -2


def pick_best(photos: pa.Table, embeddings: Floats, count: int) -> tuple[list[int], int]:
    """Pick up to `count` photos. Albums alternate, each giving its best photo unlike earlier picks.

    Returns the row indices, and how many of them were picked although they resemble another.
    """
    stars, album_codes = photos["rating"].to_numpy(), factorize_strings(photos["album"])
    importance = photos["importance"].fill_null(0).to_numpy().clip(min=MIN_IMPORTANCE)
    weights = 1 + (FIVE_STAR_WEIGHT - 1) * (stars / 5) ** 2
    days = photos["taken"].to_numpy().astype("datetime64[D]").view(np.int64)
    # Photos in no album compete only if they are rated, or once the albums are exhausted.
    album_codes[(album_codes < 0) & (stars == 0)] = UNRATED_UNASSIGNED
    order = np.argsort(album_codes, kind="stable")
    pools = [
        _CandidatePool(rows, importance[rows], weights[rows], days[rows])
        for rows in np.split(order, np.flatnonzero(np.diff(album_codes[order])) + 1)
    ]
    preferred_pools = [pool for pool in pools if album_codes[pool.rows[0]] != UNRATED_UNASSIGNED]
    picks: list[int] = []
    picked_vectors = np.empty((min(count, len(photos)), embeddings.shape[1]), np.float32)
    similar_count = 0
    get_vectors = lru_cache(8)(lambda pool: embeddings[pool.rows].astype(np.float32))
    for max_similarity, active_pools in (
        (NEAR_DUPLICATE, preferred_pools),
        (NEAR_DUPLICATE, pools),
        (MAX_FALLBACK_SIMILARITY, pools),
    ):
        heap = sorted(
            (-pool.get_priority(max_similarity), index) for index, pool in enumerate(active_pools)
        )
        while heap and len(picks) < count:
            pool = active_pools[index := heapq.heappop(heap)[1]]
            pool.update_similarities(get_vectors(pool), picked_vectors[: len(picks)])
            if (row := pool.pick_row(max_similarity)) is not None:
                picked_vectors[len(picks)] = embeddings[row]
                picks.append(row)
                similar_count += max_similarity == MAX_FALLBACK_SIMILARITY
                pool.update_similarities(get_vectors(pool), picked_vectors[: len(picks)])
                heapq.heappush(heap, (-pool.get_priority(max_similarity), index))
    return picks, similar_count


def _compute_quotient(size: Indices | int, pick_count: Indices | int) -> Floats:
    """Apportion picks by the square root of `size`, and first to albums or days with none."""
    quotient: Floats = np.sqrt(size) / (pick_count + 0.01)
    return quotient


class _CandidatePool:
    """The photos of one album, or those in no album."""

    def __init__(self, rows: Indices, importance: Floats, weights: Floats, days: Indices) -> None:
        self.rows, self._importance, self._weights = rows, importance, weights
        _, self._days, self._day_sizes = np.unique(days, return_inverse=True, return_counts=True)
        self._day_pick_counts = np.zeros_like(self._day_sizes)
        # For each photo, its highest cosine to the first `_compared_count` picks.
        self._similarities, self._compared_count = np.zeros(len(rows)), 0

    def update_similarities(self, vectors: Floats, picked_vectors: Floats) -> None:
        if len(new_vectors := picked_vectors[self._compared_count :]):
            self._similarities = np.maximum(
                self._similarities, (vectors @ new_vectors.T).max(axis=1)
            )
            self._compared_count = len(picked_vectors)

    def get_priority(self, max_similarity: float) -> float:
        """Return the priority for the next turn, which is higher while a rated photo is left."""
        weight = self._weights[self._similarities < max_similarity].max(initial=0)
        return float(weight * _compute_quotient(len(self.rows), int(self._day_pick_counts.sum())))

    def pick_row(self, max_similarity: float) -> int | None:
        day_quotients = _compute_quotient(self._day_sizes, self._day_pick_counts)[self._days]
        scores = compute_gains(self._importance, self._similarities) * self._weights * day_quotients
        scores[self._similarities >= max_similarity] = -math.inf
        if scores[index := scores.argmax()] == -math.inf:
            return None
        self._day_pick_counts[self._days[index]] += 1
        return int(self.rows[index])
