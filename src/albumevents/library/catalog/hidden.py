"""Hidden photos: the reasons in the catalog's `hidden` column, and how they apply to copies.

A hidden photo stays in the catalog, so that corrections can refer to it. `grouping.shots`
removes it, so no later stage and no output receives it.
"""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.library.catalog.metadata_fields import REJECTED
from albumevents.library.catalog.rows import factorize_strings, replace_columns
from albumevents.library.labels import HIDDEN_PREFIX, HiddenReason
from albumevents.storage.arrays import Indices, Mask
from albumevents.storage.layout import SKIPPED_CSV
from albumevents.storage.spreadsheet import unescape_formula


def drop_hidden_rows(catalog: pa.Table) -> pa.Table:
    """Return the rows of `catalog` whose `hidden` is null."""
    if catalog["hidden"].null_count == len(catalog):
        return catalog
    return catalog.filter(catalog["hidden"].is_null())


def read_hidden_reasons(results: Path) -> dict[str, str]:
    """Return the `HiddenReason` of each hidden path in skipped.csv in `results`, if that exists."""
    if not (csv_path := results / SKIPPED_CSV).exists():
        return {}
    with csv_path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return {
            unescape_formula(row[0]): row[-1].removeprefix(HIDDEN_PREFIX)
            for row in csv.reader(file)
            if row and row[-1].startswith(HIDDEN_PREFIX)
        }


def read_hidden_paths(results: Path) -> list[str]:
    """Return the paths that skipped.csv in `results` lists as hidden, or none if it is missing."""
    return list(read_hidden_reasons(results))


def has_hidden_reason(catalog: pa.Table, *reasons: HiddenReason) -> Mask:
    """Return a mask of the rows of `catalog` whose `hidden` is one of `reasons`."""
    return np.asarray(pc.is_in(catalog["hidden"], pa.array(reasons, pa.string())))


def mark_rejected(catalog: pa.Table) -> pa.Table:
    """Return `catalog` with `hidden` set for the rows whose `rating` is -1."""
    reasons = pc.if_else(pc.equal(catalog["rating"], REJECTED), HiddenReason.REJECTED.value, None)
    return replace_columns(catalog, hidden=pc.coalesce(catalog["hidden"], reasons))


def resolve_hidden_reasons(
    catalog: pa.Table, overrides: Sequence[tuple[str, bool]]
) -> pa.ChunkedArray:
    """Return the `hidden` column after extending each mark to all copies of its photo.

    Copies have the same `photo_hash` or are linked by `copy_of`. Deleting or rejecting a file is
    also how duplicates are discarded. So `DELETED` is not extended, and neither is `REJECTED` if
    some copy has a star rating.

    `overrides` are `(photo_hash, is_hidden)` pairs from the corrections. The last pair that names
    any copy of a photo decides for all of them.
    """
    # Any correction clears `junk`. That must not bring back a photo that was trashed afterwards.
    is_deleted = pc.and_(catalog["trashed"], catalog["junk"].is_null())
    reasons = pc.coalesce(
        catalog["hidden"], pc.if_else(is_deleted, HiddenReason.DELETED.value, None)
    )
    if reasons.null_count == len(catalog) and not overrides:
        return reasons
    group_ids = _find_copy_groups(catalog)

    def is_in_any_copy(mask: Mask) -> Mask:
        return _compute_group_maximum(group_ids, mask.astype(np.intp)) > 0

    catalog = replace_columns(catalog, hidden=reasons)
    is_discarded = has_hidden_reason(catalog, HiddenReason.REJECTED, HiddenReason.DELETED)
    is_private = is_in_any_copy(np.asarray(reasons.is_valid()) & ~is_discarded)
    is_rejected = is_in_any_copy(has_hidden_reason(catalog, HiddenReason.REJECTED))
    has_stars = is_in_any_copy((np.asarray(catalog["rating"].fill_null(0)) > 0) & ~is_discarded)
    has_hidden_original = pc.is_in(catalog["copy_of"], catalog["path"].filter(reasons.is_valid()))
    is_copy_of_hidden = pa.array(
        is_private | (is_rejected & ~has_stars) | np.asarray(has_hidden_original)
    )
    reasons = pc.coalesce(reasons, pc.if_else(is_copy_of_hidden, HiddenReason.COPY.value, None))
    if not overrides:
        return reasons

    hashes, values = zip(*reversed(overrides), strict=True)
    # 0 without an override, and highest for the last one.
    ranks = len(hashes) - np.asarray(
        pc.index_in(catalog["photo_hash"], pa.array(hashes)).fill_null(len(hashes)), np.intp
    )
    ranks = _compute_group_maximum(group_ids, ranks)
    is_hidden = pa.array(np.array([False, *reversed(values)])[ranks])
    overridden = pc.if_else(is_hidden, HiddenReason.CORRECTION.value, None)
    return pc.if_else(pa.array(ranks > 0), overridden, reasons)


def _find_copy_groups(catalog: pa.Table) -> Indices:
    """Return an id for each row, equal for rows connected by `photo_hash` or `copy_of`."""
    hash_ids = factorize_strings(catalog["photo_hash"])
    if catalog["copy_of"].null_count == len(catalog):
        return hash_ids
    shot_ids, group_ids = (
        factorize_strings(pc.coalesce(catalog["copy_of"], catalog["path"])),
        hash_ids,
    )
    while True:
        merged_ids = _compute_group_maximum(hash_ids, _compute_group_maximum(shot_ids, group_ids))
        if np.array_equal(merged_ids, group_ids):
            return group_ids
        group_ids = merged_ids


def _compute_group_maximum(group_ids: Indices, values: Indices) -> Indices:
    """Return, for each row, the maximum of the non-negative `values` in its group."""
    maxima = np.zeros(len(group_ids), np.intp)
    np.maximum.at(maxima, group_ids, values)
    return maxima[group_ids]
