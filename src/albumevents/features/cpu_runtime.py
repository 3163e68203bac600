"""Select the fastest CPU engine that agrees with float32, and cache its converted model."""

import json
import logging
import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np

from albumevents.errors import UserError, summarize_error
from albumevents.extras import GPU_INFERENCE_MODULES, require_extra
from albumevents.features.backbone import Backbone
from albumevents.features.preprocessing import Pixels
from albumevents.features.reference_check import (
    MIN_COSINE,
    compute_mean_cosine,
    create_sample_pixels,
)
from albumevents.features.store import Vectors
from albumevents.storage.files import compute_digest, verify_checksum, write_with_checksum
from albumevents.storage.locks import acquire_file_lock
from albumevents.storage.user_cache import get_cache_directory

log = logging.getLogger(__name__)

# Increment it when the graphs or their check change, so that cached models are converted again.
CONVERSION_VERSION = 1
# The networks other than SigLIP whose accuracy in int8 has been measured on many photos.
INT8_CONVOLUTIONAL_MODELS = ("timm/vgg16.tv_in1k",)
# A rotation cannot spread the outliers of a narrower transformer, which is fast anyway.
MIN_INT8_WIDTH = 256
REJECTED_MARKER = b"This model failed its check against fp32."


class Engine(Protocol):
    """An inference library at one precision."""

    name: str
    version: str
    batch_size: int
    is_int8: bool
    is_bf16: bool
    prefers_gather: bool

    def compile_graph(self, graph: bytes) -> memoryview:
        """Convert a serialized ONNX graph to the form that is cached."""

    def load_model(self, model: memoryview) -> None: ...

    def embed(self, pixels: Pixels) -> Vectors:
        """Map pixels (photos, side, side, 3) to features (photos, width). Thread-safe."""


class TorchEngine:
    """The engine for a model that cannot be converted, such as one over ONNX's limit of 2 GiB."""

    name = "torch cpu f32"

    def __init__(self, backbone: Backbone) -> None:
        require_extra("gpu", f"The model {backbone.name}", GPU_INFERENCE_MODULES)
        from albumevents.features.towers import ImageTower

        self.tower = ImageTower(backbone)

    def embed(self, pixels: Pixels) -> Vectors:
        import torch

        torch.set_num_threads(1)  # Each core runs batches of its own.
        with torch.no_grad():
            embeddings: Vectors = self.tower(torch.from_numpy(pixels)).numpy()
        return embeddings


def load_cpu_engine(backbone: Backbone, thread_count: int) -> Engine | TorchEngine:
    """Return the fastest engine that passes its check, for `thread_count` calling threads."""
    engines = iterate_engines(backbone, thread_count)
    loaded = (engine for engine in engines if load_converted_model(engine, backbone))
    return next(loaded, None) or TorchEngine(backbone)


def iterate_engines(backbone: Backbone, thread_count: int) -> Iterator[Engine]:
    """Yield the engines that suit `backbone` and this CPU, fastest first, without a model."""
    int8_choices = [True, False] if _supports_int8(backbone) else [False]
    if has_openvino_bf16():
        from albumevents.features.openvino_runtime import OpenVinoEngine

        for is_int8 in int8_choices:
            yield OpenVinoEngine(thread_count, "bf16", is_int8=is_int8)
    for is_int8 in int8_choices:
        yield _create_portable_engine(thread_count, is_int8=is_int8)


def _create_portable_engine(thread_count: int, *, is_int8: bool) -> Engine:
    if find_spec("onnxruntime"):
        from albumevents.features.onnx_runtime import OnnxRuntimeEngine

        return OnnxRuntimeEngine(is_int8=is_int8)
    from albumevents.features.openvino_runtime import OpenVinoEngine

    return OpenVinoEngine(thread_count, "f32", is_int8=is_int8)


def has_openvino_bf16() -> bool:
    """Return whether OpenVINO runs bf16 natively here. Other CPUs do not import it."""
    if "avx512_bf16" not in describe_cpu() or not find_spec("openvino"):
        return False
    from albumevents.features.openvino_runtime import has_bf16_kernels

    return has_bf16_kernels()


def describe_cpu() -> str:
    """Return the CPU's name and instruction sets. Hosts with other CPUs may share the cache."""
    try:
        with Path("/proc/cpuinfo").open() as file:
            first_core = list(iter(lambda: file.readline().strip(), ""))
    except OSError:
        return platform.machine()
    keys = ("model name", "flags", "Features", "CPU part")
    return "\n".join(line for line in first_core if line.startswith(keys))


def _supports_int8(backbone: Backbone) -> bool:
    if backbone.kind != "transformers":
        return backbone.name in INT8_CONVOLUTIONAL_MODELS
    config = json.loads((backbone.directory / "config.json").read_bytes())
    width = int(config.get("vision_config", {}).get("hidden_size", 768))
    return config["model_type"] == "siglip" and width >= MIN_INT8_WIDTH


def load_converted_model(engine: Engine, backbone: Backbone) -> bool:
    """Load `backbone` into `engine` from the user's cache, converting it first if necessary.

    Returns False if the conversion fails, or if its mean cosine to float32 is under `MIN_COSINE`.
    """
    identity = backbone.image_space.identity
    key = compute_digest(
        [identity, engine.name, engine.version, describe_cpu(), CONVERSION_VERSION]
    )
    path = get_cache_directory() / "models" / f"{key}.blob"
    # Over NFS, replacing the file would crash each job on another host that has mapped it.
    with acquire_file_lock(path.with_suffix(".lock")):
        with suppress(FileNotFoundError, ValueError, RuntimeError):  # Absent, empty or damaged.
            if (model := verify_checksum(np.memmap(path, np.uint8, "c").data)) == REJECTED_MARKER:
                return False
            engine.load_model(model)
            return True
        log.info("Converting the model for the CPU, once for this user.")
        try:
            model, cosine = _convert_model(engine, backbone)
        except UserError:
            raise
        except Exception as error:  # Not cached, since the cause may be a lack of memory.
            log.warning("The model does not run on %s (%s).", engine.name, summarize_error(error))
            return False
        if not (is_accurate := cosine >= MIN_COSINE):
            log.warning(
                "Not using %s, whose cosine similarity to fp32 is only %.4f.", engine.name, cosine
            )
        write_with_checksum(model if is_accurate else REJECTED_MARKER, path)
        return is_accurate


def _convert_model(engine: Engine, backbone: Backbone) -> tuple[memoryview, float]:
    """Load a new model into `engine`. Return the model and its mean cosine to float32."""
    pixels = create_sample_pixels(backbone.preprocessing)
    expected = _embed_in_float32(backbone, pixels)
    engine.load_model(model := engine.compile_graph(_build_graph(backbone, engine)))
    return model, compute_mean_cosine(engine.embed(pixels), expected)


def _embed_in_float32(backbone: Backbone, pixels: Pixels) -> Vectors:
    from albumevents.features.siglip_graph import read_vision_config

    if read_vision_config(backbone) is None:
        return TorchEngine(backbone).embed(pixels)
    engine = _create_portable_engine(1, is_int8=False)
    engine.load_model(engine.compile_graph(_build_graph(backbone, engine)))
    return engine.embed(pixels)


def _build_graph(backbone: Backbone, engine: Engine) -> bytes:
    from albumevents.features.onnx_builder import GraphOptions
    from albumevents.features.siglip_graph import build_siglip_graph, read_vision_config

    options = GraphOptions(engine.batch_size, engine.is_int8, engine.prefers_gather, engine.is_bf16)
    if config := read_vision_config(backbone):
        return build_siglip_graph(backbone, config, options)
    require_extra("gpu", f"The model {backbone.name}")
    from albumevents.features.onnx_export import export_graph

    return export_graph(backbone, options)
