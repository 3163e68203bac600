"""Score the similarity of photo embeddings to query texts."""

import math
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.errors import UserError
from albumevents.features.backbone import Backbone
from albumevents.features.phrases import format_prompts
from albumevents.features.store import FeatureStore, arrow_to_matrix
from albumevents.features.text_encoder import TextEncoder, get_text_encoder
from albumevents.search.results import RERUN_HINT
from albumevents.storage.arrays import Floats
from albumevents.storage.file_manifests import is_file_manifest_valid
from albumevents.storage.layout import NETWORKS, PHOTOS, RECORD, STORE
from albumevents.storage.records import read_record
from albumevents.storage.shards import read_shards
from albumevents.storage.tables import read_table

# SigLIP predicts whether a text is the photo's exact caption, so short queries score low.
MIN_PROBABILITY = 0.003
# CLIP has no probability. A match lies this many standard deviations above the library's mean.
MIN_DEVIATIONS = 2.5
# Embeddings are cached as int16, which NumPy converts to float32 four times as fast as float16.
INT16_SCALE, CHUNK_ROW_COUNT = 2**15 - 1, 256


class Similarities(NamedTuple):
    cosines: Floats
    """The cosine similarities, of shape (texts, photos)."""
    thresholds: Floats
    """The minimum cosine of a match, for each text."""


class ContentScorer:
    """Scores photos against texts. If `resident`, the model and embeddings stay loaded."""

    def __init__(self, results: Path, *, resident: bool) -> None:
        self._results, self._is_resident = results, resident
        self._encoder: TextEncoder | None = None
        self._keys, self._matrix = pa.array([], pa.string()), np.empty((0, 0), np.int16)

    def compute_similarities(self, texts: list[str], hashes: pa.ChunkedArray) -> Similarities:
        """Return the cosines between `texts` and the photos with `hashes`, and match thresholds."""
        store = self.store
        encoder = self._encoder or get_text_encoder(self._backbone)
        self._encoder = encoder if self._is_resident else None
        # A second prompt template would double the time without improving recall.
        vectors = encoder.encode([format_prompts(text)[-1] for text in texts]).T
        scale, bias = encoder.scale, encoder.bias
        del encoder
        compute_cosines = self._score_in_memory if self._is_resident else _score_from_shards
        cosines = compute_cosines(store, hashes, vectors).T
        if bias is None:
            return Similarities(
                cosines, cosines.mean(axis=1) + MIN_DEVIATIONS * cosines.std(axis=1)
            )
        logit = math.log(MIN_PROBABILITY / (1 - MIN_PROBABILITY))
        return Similarities(cosines, np.full(len(texts), (logit - bias) / scale))

    @cached_property
    def _backbone(self) -> Backbone:
        """The backbone that produced the tables, which a running workflow may have replaced."""
        revision = read_table(self._results / PHOTOS, []).schema.metadata[b"revision"].decode()
        for manifest_path in filter(
            is_file_manifest_valid, (self._results / NETWORKS).glob("backbone.*")
        ):
            if (backbone := Backbone.load(manifest_path)).revision == revision:
                return backbone
        raise UserError(f"The backbone of {self._results} has been moved or changed: {RERUN_HINT}.")

    @cached_property
    def store(self) -> FeatureStore:
        settings = read_record(self._results / RECORD).get("settings", {})
        root = Path(settings.get("store") or self._results / STORE)
        if not (store := FeatureStore(root, self._backbone.image_space)).directory.is_dir():
            raise UserError(
                f"The features of {self._results} are no longer in {root}: {RERUN_HINT}."
            )
        return store

    def _score_in_memory(
        self, store: FeatureStore, hashes: pa.ChunkedArray, vectors: Floats
    ) -> Floats:
        if (rows := pc.index_in(hashes, self._keys)).null_count:
            self._keys, self._matrix = self._keys[:0], self._matrix[:0].copy()
            self._matrix = store.read_matrix(hashes.to_pylist(), _quantize_to_int16)
            self._keys, rows = hashes, np.arange(len(hashes))
            pa.default_memory_pool().release_unused()
        chunks = np.split(self._matrix, range(CHUNK_ROW_COUNT, len(self._matrix), CHUNK_ROW_COUNT))
        products = np.concatenate([chunk.astype(np.float32) @ vectors for chunk in chunks])
        cosines: Floats = products[np.asarray(rows)] / INT16_SCALE
        return cosines


def _quantize_to_int16(embeddings: Floats) -> np.ndarray:
    return (embeddings.astype(np.float32) * INT16_SCALE).round().astype(np.int16)


def _score_from_shards(store: FeatureStore, hashes: pa.ChunkedArray, vectors: Floats) -> Floats:
    keys, scores = [], []
    for _, shard in read_shards(store.directory):
        keys += shard["key"].chunks
        scores.append(arrow_to_matrix(shard["value"].combine_chunks()) @ vectors)
    indices = pc.index_in(hashes, pa.chunked_array(keys, pa.string()))
    if indices.null_count:
        raise UserError(
            f"{store.directory} lacks the features of {indices.null_count:,} photos: {RERUN_HINT}."
        )
    cosines: Floats = np.concatenate(scores)[indices.to_numpy()]
    return cosines
