"""Encode text prompts in the backbone's embedding space, with a per-user cache."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

import numpy as np

from albumevents.features.backbone import Backbone
from albumevents.features.store import (
    FeatureStore,
    Vectors,
    arrow_to_matrix,
    create_store_table,
    matrix_to_arrow,
)
from albumevents.storage.access import AllowedReaders, restrict_new_files
from albumevents.storage.files import verify_checksum, write_with_checksum
from albumevents.storage.shards import list_shards, read_shards
from albumevents.storage.tables import read_table, write_table
from albumevents.storage.user_cache import get_cache_directory

log = logging.getLogger(__name__)

BATCH_SIZE = 16


@dataclass(frozen=True)
class PromptVectors:
    """The embeddings of `texts`, and the model's parameters that turn a cosine into a logit."""

    texts: list[str]
    vectors: Vectors
    """Unit vectors of shape (texts, dimensions)."""
    scale: float
    """The model's logit for a photo and a text is `scale * cosine + bias`."""
    bias: float | None
    """The logit bias, or None for a model such as CLIP, whose logits are only relative."""

    @property
    def by_text(self) -> dict[str, Vectors]:
        return dict(zip(self.texts, self.vectors, strict=True))

    def select_vectors(self, texts: Sequence[str]) -> Vectors:
        """Return one row for each of `texts`. Raises `KeyError` for a text that was not encoded."""
        by_text = self.by_text
        return np.array([by_text[text] for text in texts])

    def save(self, path: Path) -> None:
        """Write a Parquet file to `path`, with the logit parameters in its metadata."""
        logit_json = json.dumps({"scale": self.scale, "bias": self.bias})
        write_table(
            create_store_table(self.texts, matrix_to_arrow(self.vectors)), path, logit=logit_json
        )

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Read the Parquet file that `save` wrote to `path`."""
        table = read_table(path)
        logit = json.loads(table.schema.metadata[b"logit"])
        return cls(
            table["key"].to_pylist(), arrow_to_matrix(table["value"].combine_chunks()), **logit
        )


@dataclass
class PromptCache:
    """Prompt vectors in memory, with the model's logit scale and bias."""

    by_text: dict[str, Vectors]
    logit: tuple[float, float | None]


_memory_caches: WeakValueDictionary[str, PromptCache] = WeakValueDictionary()


def cache_prompts_in_memory(backbone: Backbone, texts: Sequence[str]) -> PromptCache:
    """Encode `texts`, and load all cached and shipped vectors of `backbone` into memory.

    While the result is referenced, `encode_prompts` reads no vector from disk in this process.
    """
    encoded, vectors_by_text = encode_prompts(backbone, texts), dict[str, Vectors]()
    for _, shard in read_shards(_open_disk_cache(backbone).directory):
        vectors = arrow_to_matrix(shard["value"].combine_chunks())
        for text, vector in zip(shard["key"].to_pylist(), vectors, strict=True):
            vectors_by_text.setdefault(text, vector)
    if (path := get_shipped_vectors_path(backbone)).exists():
        vectors_by_text |= PromptVectors.load(path).by_text
    _memory_caches[backbone.revision] = cache = PromptCache(
        vectors_by_text, (encoded.scale, encoded.bias)
    )
    return cache


def encode_prompts(backbone: Backbone, texts: Sequence[str], *, threads: int = 1) -> PromptVectors:
    """Return the vectors of the distinct `texts`, in order of first occurrence.

    Only texts that are neither shipped nor cached are encoded. They are added to the user's cache.
    """
    texts = list(dict.fromkeys(texts))
    if cache := _memory_caches.get(backbone.revision):
        if missing_texts := [text for text in texts if text not in cache.by_text]:
            cache.by_text |= _encode_and_store(backbone, missing_texts, threads).by_text
        return PromptVectors(texts, np.array([cache.by_text[text] for text in texts]), *cache.logit)
    if not (path := get_shipped_vectors_path(backbone)).exists():
        return _encode_with_disk_cache(backbone, texts, threads)
    shipped = PromptVectors.load(path)
    vectors_by_text = shipped.by_text
    if missing_texts := [text for text in texts if text not in vectors_by_text]:
        vectors_by_text |= _encode_with_disk_cache(backbone, missing_texts, threads).by_text
    return replace(
        shipped, texts=texts, vectors=np.array([vectors_by_text[text] for text in texts])
    )


def get_shipped_vectors_path(backbone: Backbone) -> Path:
    """Return the path of the package's vectors of the built-in prompts, which may not exist."""
    return Path(__file__).with_name("prompt_vectors") / f"{backbone.revision}.parquet"


def _encode_with_disk_cache(backbone: Backbone, texts: list[str], threads: int) -> PromptVectors:
    store = _open_disk_cache(backbone)
    for shard in list_shards(store.directory):
        AllowedReaders().restrict(shard)
    logit_path = store.directory / "logit"
    logit = None
    with suppress(FileNotFoundError, ValueError):
        logit = json.loads(bytes(verify_checksum(logit_path.read_bytes())))
    cached_texts = store.locate_keys(set(texts))
    missing_texts = [text for text in texts if text not in cached_texts]
    if missing_texts or not logit:
        encoded = _encode_and_store(backbone, missing_texts, threads)
        logit = {"scale": encoded.scale, "bias": encoded.bias}
        write_with_checksum(json.dumps(logit).encode(), logit_path)
    return PromptVectors(texts, store.read_vectors(texts), **logit)


def _open_disk_cache(backbone: Backbone) -> FeatureStore:
    store = FeatureStore(get_cache_directory(), backbone.text_space)
    restrict_new_files(
        store.directory, AllowedReaders()
    )  # The texts include directory names and captions.
    return store


def _encode_and_store(backbone: Backbone, texts: list[str], threads: int) -> PromptVectors:
    """Encode `texts` with the text encoder of `backbone`, and add the vectors to the disk cache."""
    log.info("Encoding %d texts, once for this user.", len(texts))
    from albumevents.features.text_encoder import get_text_encoder
    from albumevents.progress import create_progress_bar

    encoder, vectors = get_text_encoder(backbone, threads), list[Vectors]()
    with (
        _open_disk_cache(backbone).create_writer("cpu float32") as writer,
        create_progress_bar(
            "Encoding text", len(texts) * (len(texts) > BATCH_SIZE), "texts"
        ) as progress,
    ):
        for batch in batched(texts, BATCH_SIZE):
            writer.add(
                create_store_table(batch, matrix_to_arrow(matrix := encoder.encode(list(batch))))
            )
            vectors.extend(matrix.astype(np.float32))
            progress.update(len(batch))
    return PromptVectors(texts, np.array(vectors), encoder.scale, encoder.bias)
