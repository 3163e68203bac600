"""Reader for the checkpoint format of torch before 1.6, which the Places365 models use.

`torch.load` reads this format only with an unrestricted unpickler, which would execute code from
the file. The file is five pickles (magic number, format version, system information, the saved
object and a list of storage keys), then each storage as an int64 element count and raw data.
"""

import os
import pickle
import re
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import torch

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
FORMAT_VERSION = 1001
STORAGE_DTYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
# torch 0.1 pickled a tensor as its class and state; later versions call a rebuild function.
TENSOR_CONSTRUCTOR = re.compile(r"torch\._utils\._rebuild_tensor(_v2)?|torch(\.cuda)?\.\w+Tensor")


class _TensorRecord:
    """A pickled tensor's storage reference, offset, size and stride, without its data."""

    def __init__(self, *state: Any) -> None:
        self.state = state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves globals to inert records only, and imports nothing that the file names."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="utf-8")  # Python 2 pickles hold their strings as bytes.
        self.storage_dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        qualified_name = f"{module}.{name}"
        if qualified_name == "collections.OrderedDict":
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in STORAGE_DTYPES:
            return name
        if TENSOR_CONSTRUCTOR.fullmatch(qualified_name):
            return _TensorRecord
        if qualified_name == "torch._utils._rebuild_parameter":
            return lambda tensor, *_: tensor
        raise pickle.UnpicklingError(
            f"the checkpoint refers to {qualified_name}, which is not tensor data"
        )

    def persistent_load(self, persistent_id: Any) -> tuple[str, int]:
        """Return a storage's key, and its element offset if it is a view of another storage."""
        if persistent_id[0] != "storage":
            raise pickle.UnpicklingError(
                "the checkpoint contains a pickled module; expected a state dict"
            )
        _, storage_type, key, _device, _element_count, view = persistent_id
        self.storage_dtypes[key] = STORAGE_DTYPES[storage_type]
        return key, view[1] if view else 0


def load_legacy_checkpoint(path: Path) -> Any:
    """Return the dictionary saved in `path`, with its tensors on the CPU.

    Raises `pickle.UnpicklingError` if the file is in another format, is truncated, or refers to
    any Python object other than tensors and `OrderedDict`.
    """
    with path.open("rb") as file:
        if any(_load_pickle(file) != expected for expected in (MAGIC_NUMBER, FORMAT_VERSION)):
            raise pickle.UnpicklingError(
                "the file is not a torch checkpoint: unexpected magic number or format version"
            )
        _load_pickle(file)  # The system information. Storages are little-endian on every system.
        unpickler = _RestrictedUnpickler(file)
        saved = unpickler.load()
        dtypes = unpickler.storage_dtypes
        storages = {key: _read_storage(file, dtypes[key]) for key in _load_pickle(file)}
    return _build_tensors(saved, storages)


def _load_pickle(file: BinaryIO) -> Any:
    return _RestrictedUnpickler(file).load()


def _read_storage(file: BinaryIO, dtype: torch.dtype) -> torch.Tensor:
    byte_count = int.from_bytes(file.read(8), "little") * dtype.itemsize
    if byte_count > os.fstat(file.fileno()).st_size - file.tell():
        raise pickle.UnpicklingError(
            f"the checkpoint is truncated inside a storage of {byte_count} bytes"
        )
    if not byte_count:
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer(bytearray(file.read(byte_count)), dtype=dtype)


def _build_tensors(value: Any, storages: Mapping[str, torch.Tensor]) -> Any:
    """Replace each `_TensorRecord` in the nested dictionary `value` by a view of its storage."""
    if isinstance(value, dict):
        return {key: _build_tensors(item, storages) for key, item in value.items()}
    if isinstance(value, _TensorRecord):
        (key, view_offset), offset, size, stride = value.state[:4]
        return storages[key].as_strided(size, stride, view_offset + offset)
    return value
