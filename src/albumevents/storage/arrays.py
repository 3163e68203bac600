"""Nested dicts and lists of arrays and plain values, as one safetensors file. No pickles."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from albumevents.storage.files import write_atomically

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Tree = dict[str, Any]
ARRAY_KEY, CHECKSUM_KEY = "__array__", "crc32"


def save_tree(tree: Tree, path: Path | str) -> None:
    """Write `tree`, a nested structure of arrays and JSON values, atomically with a checksum."""
    arrays: dict[str, NDArray[Any]] = {}

    def encode_array(array: NDArray[Any] | np.generic) -> object:
        if isinstance(array, np.generic):
            return array.item()
        arrays[name := str(len(arrays))] = np.ascontiguousarray(array)
        return {ARRAY_KEY: name}

    structure_json = json.dumps(tree, default=encode_array)
    arrays[CHECKSUM_KEY] = np.array([_compute_checksum(structure_json, arrays)], np.uint32)
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(arrays, {"tree": structure_json}))


def load_tree(path: Path | str) -> Tree:
    """Read a file of `save_tree`. Raises `SafetensorError` if it is damaged."""
    with safetensors.safe_open(path, "numpy") as file:
        structure_json = file.metadata()["tree"]
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if CHECKSUM_KEY in arrays and arrays.pop(CHECKSUM_KEY) != _compute_checksum(
        structure_json, arrays
    ):
        raise safetensors.SafetensorError(f"The checksum does not match the content of {path}.")
    tree: Tree = json.loads(
        structure_json,
        object_hook=lambda node: arrays[node[ARRAY_KEY]] if ARRAY_KEY in node else node,
    )
    return tree


def _compute_checksum(structure_json: str, arrays: dict[str, NDArray[Any]]) -> int:
    checksum = zlib.crc32(structure_json.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, checksum)
    return checksum


def softmax(logits: Floats) -> Floats:
    """Return the softmax of `logits` along the last axis, without the cost of importing SciPy."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return probabilities


def sigmoid(logits: Floats) -> Floats:
    probabilities: Floats = np.exp(-np.logaddexp(0, -logits))
    return probabilities


def normalize_vectors(vectors: Floats) -> Floats:
    """Return `vectors` scaled to norm 1 along the last axis. A zero vector stays zero."""
    scaled: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
    return scaled
