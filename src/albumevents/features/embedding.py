"""Extract a network's output as a feature: an embedding, or fc7 activations."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from albumevents.errors import UserError, summarize_error
from albumevents.features.backbone import Backbone
from albumevents.features.device import Device
from albumevents.features.extract import Feature
from albumevents.features.preparation import SourcePhoto
from albumevents.features.store import Vectors, arrow_to_matrix, matrix_to_arrow
from albumevents.storage.arrays import normalize_vectors
from albumevents.storage.files import compute_digest
from albumevents.storage.tables import read_table


class Runtime(Protocol):
    """Runs an image network on some hardware."""

    name: str

    def embed(self, inputs: Any, /) -> Vectors:
        """Return a row for each input. It is called from several threads at once."""


class EmbeddingExtractor:
    """An extractor that stores the output of `runtime` as unit vectors in half precision."""

    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        preprocessing = backbone.preprocessing
        self.space, self.decode_side = backbone.image_space, preprocessing.decode_side
        self.runtime, self._runtime = runtime.name, runtime
        self.prepare: Callable[[SourcePhoto], Any] = attrgetter("photo_hash")
        self.input_shape: tuple[int, ...] | None = None
        if backbone.kind != "precomputed":
            self.prepare = partial(SourcePhoto.get_pixels, preprocessing=preprocessing)
            self.input_shape = (preprocessing.side, preprocessing.side, 3)

    def encode(self, prepared: Any) -> pa.Array:
        vectors = self._runtime.embed(prepared)
        if not np.isfinite(vectors).all():  # Once stored, these would never be recomputed.
            raise UserError(
                f"The model's output is not finite on {self.runtime}: "
                "choose another `device` or `backbone`."
            )
        return matrix_to_arrow(normalize_vectors(vectors).astype(np.float16))


def create_embedding_features(networks: Iterable[Backbone]) -> list[Feature]:
    """Return one feature for each distinct network."""
    networks_by_identity = {
        compute_digest(network.image_space.identity): network for network in networks
    }
    return [
        (network.image_space, partial(_create_extractor, network))
        for network in networks_by_identity.values()
    ]


def _create_extractor(backbone: Backbone, device: Device) -> EmbeddingExtractor:
    if backbone.kind == "precomputed":
        return EmbeddingExtractor(backbone, PrecomputedRuntime(backbone))
    if device.kind == "cpu":
        from albumevents.features.cpu_runtime import load_cpu_engine

        return EmbeddingExtractor(backbone, load_cpu_engine(backbone, device.threads))
    from albumevents.features.gpus import GpuPool

    return EmbeddingExtractor(backbone, GpuPool(backbone, device))


class PrecomputedRuntime:
    """Looks up vectors by photo hash in a Parquet file with columns `photo_hash` and `value`."""

    name = "precomputed"

    def __init__(self, backbone: Backbone) -> None:
        (self._path,) = backbone.files
        try:
            table = read_table(self._path, ["photo_hash", "value"])
            self._rows = {key: row for row, key in enumerate(table["photo_hash"].to_pylist())}
            values = table["value"].combine_chunks()
            self._vectors = arrow_to_matrix(values.cast(pa.list_(pa.float32(), len(values[0]))))
        except (pa.ArrowException, LookupError, TypeError) as error:
            raise UserError(
                f"{self._path} needs a `photo_hash` column, and a `value` column of vectors of "
                f"one length ({summarize_error(error)})."
            ) from error

    def embed(self, photo_hashes: Sequence[str]) -> Vectors:
        for key in photo_hashes:
            if key not in self._rows:
                raise UserError(
                    f"{self._path} has no row for photo_hash {key}: catalog.parquet has its path."
                )
        return self._vectors.take([self._rows[key] for key in photo_hashes], axis=0)
