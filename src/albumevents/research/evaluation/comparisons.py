"""Paired tests of the difference in recall between two methods."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from albumevents.storage.arrays import Floats

# Up to this many groups, all sign vectors are enumerated. Above it, as many are sampled.
MAX_EXACT_GROUPS = 16
CHUNK_SIZE = 1024
COMPARISON_COLUMNS = (
    "recall_difference",
    "only_this_right",
    "only_other_right",
    "groups",
    "p_value",
)


def compare_methods(
    predictions: pd.DataFrame, keys: Sequence[str] = ("method", "feature")
) -> pd.DataFrame:
    """Return a paired permutation test of the recall for each pair of methods that `keys` identify.

    The predictions of all albums in a `group` are exchanged together, in every seed, so that
    neither an owner nor a seed counts as several tests. Raises `ValueError` if the methods' test
    albums differ.
    """
    keys, albums = list(keys), ["seed", "album", "event", "group"]
    names = list(predictions[keys].drop_duplicates().itertuples(index=False, name=None))
    numbered = predictions.assign(number=predictions.groupby(keys, sort=False).ngroup())
    is_correct = numbered.pivot(index=albums, columns="number", values="right").astype(float)
    if is_correct.isna().any(axis=None):
        raise ValueError("The methods in `predictions` have different test albums.")
    tests = is_correct.index.to_frame(index=False)
    seed_count = tests["seed"].nunique()
    # The contribution of one correct prediction to the recall,
    # which is a mean over events and then over seeds.
    event_counts = tests.groupby("seed")["event"].transform("nunique")
    weights = 1 / (
        seed_count * event_counts * tests.groupby(["seed", "event"])["album"].transform("size")
    )
    contributions = (
        is_correct.mul(weights.to_numpy(), axis=0).groupby(level="group").sum().to_numpy()
    )
    permuted_totals, hits, rows = _compute_permuted_totals(contributions), is_correct.to_numpy(), []
    for first, second in combinations(range(len(names)), 2):
        differences = permuted_totals[:, first] - permuted_totals[:, second]
        exclusive_hits = [
            (hits[:, a] > hits[:, b]).sum() / seed_count
            for a, b in ((first, second), (second, first))
        ]
        p_value = (np.abs(differences) >= abs(differences[0]) - 1e-12).mean()
        statistics = (round(differences[0], 12) + 0, *exclusive_hits, len(contributions), p_value)
        rows.append((*names[first], *names[second], *statistics))
    table = pd.DataFrame(
        rows, columns=[*keys, *(f"other_{key}" for key in keys), *COMPARISON_COLUMNS]
    )
    return table.assign(p_holm=adjust_holm(table["p_value"].to_numpy(float)))


def _compute_permuted_totals(contributions: Floats) -> Floats:
    """Return the signed sums of the rows of `contributions` for many sign vectors, the first all
    positive.
    """
    group_count, random = len(contributions), np.random.default_rng(0)
    if group_count <= MAX_EXACT_GROUPS:
        totals: Floats = (
            1 - 2 * (np.arange(2**group_count)[:, None] >> np.arange(group_count) & 1)
        ) @ contributions
        return totals
    signs = (
        random.choice([-1.0, 1.0], (CHUNK_SIZE, group_count))
        for _ in range(2**MAX_EXACT_GROUPS // CHUNK_SIZE)
    )
    return np.vstack([contributions.sum(axis=0), *(chunk @ contributions for chunk in signs)])


def adjust_holm(p_values: Floats) -> Floats:
    """Return `p_values` adjusted by the Holm-Bonferroni method."""
    order, adjusted = np.argsort(p_values), np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
