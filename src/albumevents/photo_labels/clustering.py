"""Find each photo's nearest neighbours and its occasion within an album."""

from collections.abc import Iterator

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from albumevents.storage.arrays import Floats, Indices, normalize_vectors, softmax

# A larger album is searched in blocks of similar photos, so that the cost stays near linear.
BLOCK_SIZE = 1024
SPLIT_ROUNDS = 2
ROW_BATCH_SIZE = 256

SECONDS_PER_DAY = 86_400
# Added to the cosine of two photos taken an hour, a day and a month apart.
GAPS, GAP_BONUSES = (3600, SECONDS_PER_DAY, 30 * SECONDS_PER_DAY), (0.1, 0.05, -0.1)
# The softmax that picks a photo's neighbours. A photo that is less like every other than
# `SELF_SIMILARITY` is its own neighbour.
TEMPERATURE, SELF_SIMILARITY = 0.05, 0.55
# Groups merge while their mean similarity is above a threshold. Chance similarity is more common
# among many occasions, so the threshold rises with the logarithm of their number.
THRESHOLD, THRESHOLD_RISE = 0.74, 0.03
# Only an album below this mean pairwise cosine can consist of unrelated photos.
MAX_UNRELATED_MEAN_COSINE = 0.6
# The cosine that unrelated photos reach by chance with their nearest neighbour grows with the
# logarithm of their count, from the base to the maximum.
CHANCE_COSINE_BASE, CHANCE_COSINE_SLOPE, MAX_CHANCE_COSINE = 0.66, 0.025, 0.8


def list_all_pairs(count: int) -> Indices:
    """Return all pairs of `count` rows, with shape (2, pairs) and the lower row first."""
    return np.array(np.triu_indices(count, 1))


def find_near_pairs(embeddings: Floats, timed_count: int, neighbours: int) -> Indices:
    """Return pairs of each photo with its nearest `neighbours` by embedding, and by time.

    The first `timed_count` photos are in order of time.
    """
    count = len(embeddings)
    if count <= neighbours + 1:
        return list_all_pairs(count)
    nearest = _find_nearest_neighbours(embeddings, neighbours)
    pairs = [np.array([np.arange(count).repeat(neighbours), nearest.ravel()])]
    for step in range(1, min(timed_count, neighbours // 4 + 1)):
        pairs.append(np.array([np.arange(timed_count - step), np.arange(step, timed_count)]))
    lower, upper = np.sort(np.hstack(pairs), axis=0)
    codes = np.sort(lower * count + upper)  # `np.unique` hashes, which is far slower on millions.
    return np.array(np.divmod(codes[np.diff(codes, prepend=-1) > 0], count))


def _find_nearest_neighbours(embeddings: Floats, neighbours: int) -> Indices:
    count, block = len(embeddings), max(BLOCK_SIZE, 4 * neighbours)
    round_count = SPLIT_ROUNDS if count > block else 1
    neighbour_rows = np.empty((count, round_count, neighbours), np.intp)
    cosines = np.empty(neighbour_rows.shape, np.float32)
    random = np.random.default_rng(0)
    for round_index in range(round_count):
        for rows in split_into_blocks(embeddings, np.arange(count), block, random):
            block_embeddings = embeddings[rows]
            similarities = block_embeddings @ block_embeddings.T
            np.fill_diagonal(similarities, -np.inf)
            best = similarities.argpartition(-neighbours, axis=1)[:, -neighbours:]
            neighbour_rows[rows, round_index], cosines[rows, round_index] = (
                rows[best],
                np.take_along_axis(similarities, best, 1),
            )
    candidates = neighbour_rows.reshape(count, -1)
    repeated = np.triu(candidates[:, :, None] == candidates[:, None, :], 1).any(axis=1)
    order = np.where(repeated, -np.inf, cosines.reshape(count, -1)).argsort(axis=1)
    return np.take_along_axis(candidates, order[:, -neighbours:], 1)


def split_into_blocks(
    embeddings: Floats, rows: Indices, block_size: int, random: np.random.Generator
) -> Iterator[Indices]:
    """Yield `rows` halved along a direction of high variance, until each fits `block_size`."""
    if len(rows) <= block_size:
        yield rows
        return
    sample = embeddings[random.choice(rows, 64)]
    sample -= sample.mean(axis=0)
    direction = sample.T @ (sample @ sample[0])
    parts = np.array_split(rows, len(rows) // ROW_BATCH_SIZE + 1)
    projections = np.concatenate([embeddings[part] @ direction for part in parts])
    for half in np.array_split(rows[projections.argsort(kind="stable")], 2):
        yield from split_into_blocks(embeddings, half, block_size, random)


def find_occasions(embeddings: Floats, seconds: Floats) -> Indices:
    """Return, for each photo of one album, the first row of its occasion.

    Photos with a time come first, in order of time. A large album is cut into blocks, so that the
    cost stays near linear, and no occasion spans two of them. Among unrelated photos, each is an
    occasion of its own.
    """
    rows, timed_count = np.arange(len(embeddings)), int(np.isfinite(seconds).sum())
    blocks = [rows]
    if len(rows) > BLOCK_SIZE:
        blocks = np.array_split(rows[:timed_count], timed_count // BLOCK_SIZE + 1)
        blocks += split_into_blocks(
            embeddings, rows[timed_count:], BLOCK_SIZE, np.random.default_rng(0)
        )
    occasions = rows.copy()
    is_diverse = _compute_mean_cosine(embeddings) < MAX_UNRELATED_MEAN_COSINE
    for block in (np.sort(block) for block in blocks if len(block) > 1):
        if is_diverse and _are_unrelated(embeddings[block], seconds[block]):
            continue
        groups = _cluster_photos(_compute_similarities(embeddings[block], seconds[block]))
        _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
        occasions[block] = block[first_rows][group_indices]
    return occasions


def _compute_mean_cosine(embeddings: Floats) -> float:
    """Return the mean cosine over all pairs of the unit vectors `embeddings`, in linear time."""
    count, total = len(embeddings), embeddings.sum(axis=0)
    return float(total @ total - count) / (count * (count - 1)) if count > 1 else 1.0


def _are_unrelated(embeddings: Floats, seconds: Floats) -> bool:
    """Return True unless most photos have another within a day, or more similar than chance."""
    chance_cosine = CHANCE_COSINE_BASE + CHANCE_COSINE_SLOPE * np.log(len(embeddings))
    is_related = embeddings @ embeddings.T >= min(chance_cosine, MAX_CHANCE_COSINE)
    is_related |= np.abs(seconds[:, None] - seconds) <= SECONDS_PER_DAY
    np.fill_diagonal(is_related, False)
    return bool(is_related.any(axis=1).mean() <= 0.5)


def _compute_similarities(embeddings: Floats, seconds: Floats) -> Floats:
    """Return pairwise similarities, after averaging each photo with its nearest neighbours."""
    bonus: Floats | float = 0.0
    if np.isfinite(seconds).any():
        gaps = np.log1p(np.abs(seconds[:, None] - seconds))
        bonus = np.nan_to_num(np.interp(gaps, np.log(GAPS), GAP_BONUSES)).astype(np.float32)
    neighbour_scores = embeddings @ embeddings.T + bonus
    np.fill_diagonal(neighbour_scores, SELF_SIMILARITY)
    smoothed = normalize_vectors(embeddings + softmax(neighbour_scores / TEMPERATURE) @ embeddings)
    return smoothed @ smoothed.T + bonus


def _cluster_photos(similarities: Floats) -> Indices:
    """Return cluster ids by average linkage. A first cut sets the threshold of the final one."""
    max_similarity = 2  # Above any similarity, so that no distance is negative.
    tree = linkage(max_similarity - similarities[np.triu_indices(len(similarities), 1)], "average")

    def cut_tree(occasions: float) -> Indices:
        threshold = THRESHOLD + THRESHOLD_RISE * np.log(occasions)
        groups: Indices = fcluster(tree, max_similarity - threshold, "distance")
        return groups

    size_fractions = np.bincount(cut_tree(occasions=4)) / len(similarities)
    return cut_tree(occasions=1 / float(size_fractions @ size_fractions))
