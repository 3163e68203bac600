"""Reduce the catalog to one item for each shot before grouping, and restore the rest after it.

Copies and junk are restored. Hidden photos are not: this filter keeps them out of all outputs.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.corrections.sheet import ALBUM
from albumevents.corrections.user_labels import get_hidden_overrides
from albumevents.features.backbone import Backbone
from albumevents.features.phrases import LOOSE_MATCH_LOGIT, format_prompts, load_background
from albumevents.features.prompts import encode_prompts
from albumevents.features.store import FeatureStore
from albumevents.grouping.copies import find_originals
from albumevents.library.catalog.capture_time import CAPTURE_TIME_SOURCES
from albumevents.library.catalog.hidden import (
    drop_hidden_rows,
    has_hidden_reason,
    resolve_hidden_reasons,
)
from albumevents.library.catalog.rows import (
    drop_marked_copies,
    has_hash_in,
    replace_columns,
    share_shot_metadata,
)
from albumevents.library.labels import TRASHED, HiddenReason
from albumevents.storage.arrays import Floats, Indices, Mask, normalize_vectors
from albumevents.storage.tables import DETECTED_ALBUM

# Each kind of junk, with the keywords of its descriptions in `phrases.yaml`.
JUNK_KEYWORDS = {
    "screenshot": ("screenshot",),
    "document": ("document", "receipt", "chart", "a map"),
    "meme": ("meme",),
}
# The logit of a kind of junk must exceed that of every other description by this much.
MIN_JUNK_MARGIN = 2.0
# The reasons that make a picture private, whereas the others discard one file.
PRIVATE_REASONS = (
    HiddenReason.LOCKED,
    HiddenReason.ARCHIVED,
    HiddenReason.HIDDEN,
    HiddenReason.CORRECTION,
)


class JunkClassifier:
    """Recognises screenshots, documents and memes by their embeddings."""

    def __init__(self, backbone: Backbone) -> None:
        phrases = load_background()
        texts = [format_prompts(phrase) for phrase in phrases]
        prompts = encode_prompts(backbone, [text for variants in texts for text in variants])
        self._vectors = normalize_vectors(
            np.array([prompts.select_vectors(variants).sum(axis=0) for variants in texts])
        )
        self._vectors *= prompts.scale
        self._min_logit = -np.inf if prompts.bias is None else LOOSE_MATCH_LOGIT - prompts.bias
        self._kinds = np.array([_find_junk_kind(phrase) for phrase in phrases])

    def predict_kinds(self, embeddings: Floats) -> Floats:
        """Return an index in `JUNK_KEYWORDS`, or -1 for a photograph, in the shape (photos, 1)."""
        logits, is_junk = embeddings @ self._vectors.T, self._kinds >= 0
        other_logits = np.maximum(logits[:, ~is_junk].max(axis=1), self._min_logit)
        is_confident = logits[:, is_junk].max(axis=1) >= other_logits + MIN_JUNK_MARGIN
        return np.where(is_confident, self._kinds[logits.argmax(axis=1)], -1.0)[:, None]


def get_junk_names(kinds: Floats) -> pa.Array:
    """Return the name of each of the predicted `kinds`, with null for a photograph."""
    return pa.array(list(JUNK_KEYWORDS)).take(pa.array(kinds.astype(int), mask=kinds < 0))


def _find_junk_kind(phrase: str) -> int:
    matches = (any(word in phrase for word in words) for words in JUNK_KEYWORDS.values())
    return next((index for index, is_match in enumerate(matches) if is_match), -1)


@dataclass(frozen=True)
class Shots:
    catalog: pa.Table
    """The catalog, with the values of `copy_of` and `junk` that are known so far."""
    overruled_junk: pa.Array
    """The paths of the files that would be junk if the user had not corrected them."""
    hidden_overrides: Sequence[tuple[str, bool]]
    """The `(photo_hash, is_hidden)` pairs from `get_hidden_overrides`."""
    scanned: pa.Table
    """`catalog` before any copy has shared its capture time."""
    link_hidden_copies: Callable[[Mask], pa.ChunkedArray] | None = None
    """The function from `_create_copy_linker`, set once the content has been analysed."""

    @classmethod
    def from_catalog(cls, catalog: pa.Table, corrections: pa.Table) -> Self:
        """Use the copies and junk that the scan found. A photo with a correction is no junk."""
        overrides = get_hidden_overrides(corrections)
        if catalog["junk"].null_count == len(catalog):
            return cls(catalog, pa.array([], pa.string()), overrides, catalog)
        is_overruled = pc.and_(_is_corrected(catalog, corrections), catalog["junk"].is_valid())
        junk = pc.if_else(is_overruled, None, catalog["junk"])
        paths = catalog["path"].filter(is_overruled).unique()
        return cls(replace_columns(catalog, junk=junk), paths, overrides, catalog)

    def has_same_junk(self, corrections: pa.Table) -> bool:
        """Return True if `corrections` overrule the same junk as those that this was built with."""
        catalog = self.catalog
        if catalog["junk"].null_count == len(catalog) and not len(self.overruled_junk):
            return True
        corrected = catalog.select(["path", "junk"]).filter(_is_corrected(catalog, corrections))
        is_still_overruled = pc.is_in(self.overruled_junk, corrected["path"])
        return corrected["junk"].null_count == len(corrected) and not is_still_overruled.false_count

    def analyse_content(
        self,
        encoded_hashes: Collection[str],
        corrections: pa.Table,
        backbone: Backbone,
        *,
        store: Path,
        root: Path,
        within_directories: bool,
    ) -> Self:
        """Return these shots with the junk and copies that the photos of `encoded_hashes` show."""
        catalog, embeddings = self.catalog, FeatureStore(store, backbone.image_space)
        is_encoded = np.asarray(has_hash_in(catalog, encoded_hashes))
        if not len(rows := np.flatnonzero(is_encoded & _is_item(catalog))):
            return self
        kinds, hashes = np.full(len(catalog), -1.0), catalog["photo_hash"].take(rows).to_pylist()
        kinds[rows] = embeddings.read_vectors(hashes, JunkClassifier(backbone).predict_kinds)[:, 0]
        catalog = replace_columns(catalog, junk=pc.coalesce(catalog["junk"], get_junk_names(kinds)))
        shots = self.from_catalog(catalog, corrections)
        catalog = shots.catalog
        overruled_junk = pa.concat_arrays([self.overruled_junk, shots.overruled_junk])

        rows, originals = np.flatnonzero(is_encoded & _is_item(catalog)), np.arange(len(catalog))
        originals[rows] = rows[
            find_originals(
                catalog.take(rows), embeddings, root=root, within_directories=within_directories
            )
        ]
        # Rejecting or deleting a smaller copy must not hide its original.
        is_discarded = has_hidden_reason(catalog, HiddenReason.REJECTED, HiddenReason.DELETED)
        originals[is_discarded] = np.flatnonzero(is_discarded)
        if catalog["copy_of"].null_count < len(catalog):
            original_paths = pc.coalesce(catalog["copy_of"], catalog["path"])
            originals = originals[pc.index_in(original_paths, catalog["path"]).to_numpy()]
            catalog = replace_columns(catalog, junk=catalog["junk"].take(originals))
        catalog = share_shot_metadata(catalog, originals)
        linker = _create_copy_linker(
            catalog, is_encoded, embeddings, root=root, within_directories=within_directories
        )
        return replace(
            self, catalog=catalog, overruled_junk=overruled_junk, link_hidden_copies=linker
        )

    @cached_property
    def _resolved_catalog(self) -> pa.Table:
        reasons = resolve_hidden_reasons(self.catalog, self.hidden_overrides)
        catalog = replace_columns(self.catalog, hidden=reasons)
        if not (self.link_hidden_copies and has_hidden_reason(catalog, *PRIVATE_REASONS).any()):
            return catalog
        copy_of = self.link_hidden_copies(np.asarray(reasons.is_valid()))
        linked = replace_columns(self.catalog, copy_of=copy_of)
        extended = resolve_hidden_reasons(linked, self.hidden_overrides)
        return replace_columns(catalog, hidden=pc.coalesce(reasons, extended))

    @cached_property
    def _visible(self) -> pa.Table:
        return drop_hidden_rows(self._resolved_catalog)

    @cached_property
    def hidden(self) -> pa.Table:
        """The rows of the hidden photos and their copies, each with its reason in `hidden`."""
        return self._resolved_catalog.filter(self._resolved_catalog["hidden"].is_valid())

    @cached_property
    def items(self) -> pa.Table:
        """The rows to group: those that are neither copies, junk nor hidden."""
        is_item = _is_item(self._visible)
        return self._visible if is_item.all() else self._visible.filter(is_item)

    def select_private_originals(self) -> pa.Table:
        """Return the private photos, whose features are needed to recognise their copies."""
        is_private = has_hidden_reason(self.hidden, *PRIVATE_REASONS)
        return self.hidden.filter(is_private)

    def select_possible_copies(self, photos: pa.Table) -> pa.Table:
        """Return the rows of `photos` whose time and size allow a copy of a private photo."""
        if not len(private := self.select_private_originals()):
            return photos[:0]
        is_timed = pc.is_in(photos["time_source"], pa.array(CAPTURE_TIME_SOURCES))
        seconds, private_seconds = (
            table["taken"].to_numpy().astype("datetime64[s]") for table in (photos, private)
        )
        max_pixels = pc.max(private["pixels"], skip_nulls=False)
        is_larger = pc.greater(photos["pixels"], max_pixels).fill_null(False)
        is_untimed_copy = ~np.asarray(is_timed) & ~np.asarray(is_larger)
        return photos.filter(is_untimed_copy | np.isin(seconds, private_seconds))

    def redirect_corrections(self, corrections: pa.Table) -> pa.Table:
        """Return `corrections` with the path and hash of each copy replaced by its original's."""
        if (catalog := self.catalog)["copy_of"].null_count == len(catalog):
            return corrections
        paths = catalog["copy_of"].take(pc.index_in(corrections["path"], catalog["path"]))
        hashes = catalog["photo_hash"].take(pc.index_in(paths, catalog["path"]))
        return replace_columns(
            corrections,
            path=pc.coalesce(paths, corrections["path"]),
            photo_hash=pc.coalesce(hashes, corrections["photo_hash"]),
        )

    def select_junk(self, hashes: Collection[str], album_names: Sequence[str]) -> pa.Table:
        """Return the junk with `hashes`. Its detected album is its directory, if that is one."""
        junk = drop_marked_copies(self._visible.filter(self._visible["junk"].is_valid()))
        junk = junk.filter(has_hash_in(junk, hashes)) if len(junk) else junk
        is_in_album = pc.is_in(junk["album"], pa.array(album_names, pa.string()))
        is_kept = pc.and_(is_in_album, pc.not_equal(junk["junk"], TRASHED))
        return junk.append_column(DETECTED_ALBUM, pc.if_else(is_kept, junk["album"], None))

    def append_copies(self, grouped: pa.Table) -> pa.Table:
        """Append each copy of a row of `grouped`, with that row's album and hash."""
        copies = self._visible.filter(pc.is_in(self._visible["copy_of"], grouped["path"]))
        if not len(copies):
            return grouped
        originals = grouped.take(pc.index_in(copies["copy_of"], grouped["path"]))
        copies = replace_columns(
            copies, album=originals["album"], photo_hash=originals["photo_hash"]
        )
        return pa.concat_tables(
            [grouped, copies.append_column(DETECTED_ALBUM, originals[DETECTED_ALBUM])]
        )


def _create_copy_linker(
    catalog: pa.Table,
    is_encoded: Mask,
    embeddings: FeatureStore,
    *,
    root: Path,
    within_directories: bool,
) -> Callable[[Mask], pa.ChunkedArray]:
    """Return a function from a mask of the hidden rows to a more complete `copy_of` column.

    Grouping compares no junk, and under `within_directories` no files of different directories.
    The function compares those too. Its links hide photos, and change no album.
    """
    is_discarded = has_hidden_reason(catalog, HiddenReason.REJECTED, HiddenReason.DELETED)
    is_candidate = is_encoded & np.asarray(catalog["copy_of"].is_null()) & ~is_discarded
    is_uncompared = np.asarray(catalog["junk"].is_valid()) | within_directories

    @lru_cache(maxsize=1)
    def link_rows(row_bytes: bytes) -> pa.ChunkedArray:
        rows: Indices = np.frombuffer(row_bytes, np.intp)
        originals = np.arange(len(catalog))
        originals[rows] = rows[
            find_originals(catalog.take(rows), embeddings, root=root, within_directories=False)
        ]
        shot_paths = pc.coalesce(catalog["copy_of"], catalog["path"])
        originals = originals[pc.index_in(shot_paths, catalog["path"]).to_numpy()]
        is_original = originals == np.arange(len(catalog))
        return catalog["path"].take(pa.array(originals, mask=is_original))

    def link_copies(is_hidden: Mask) -> pa.ChunkedArray:
        if not (is_candidate & is_uncompared).any():
            return catalog["copy_of"]
        return link_rows(np.flatnonzero(is_candidate & (is_uncompared | is_hidden)).tobytes())

    return link_copies


def _is_corrected(catalog: pa.Table, corrections: pa.Table) -> pa.ChunkedArray:
    """Return a mask of the files of each shot that has a correction of its own."""
    paths = corrections["path"].filter(pc.not_equal(corrections["applies_to"], ALBUM))
    original_paths = pc.coalesce(catalog["copy_of"], catalog["path"])
    return pc.is_in(original_paths, original_paths.filter(pc.is_in(catalog["path"], paths)))


def _is_item(catalog: pa.Table) -> Mask:
    return np.asarray(pc.and_(catalog["copy_of"].is_null(), catalog["junk"].is_null()))
