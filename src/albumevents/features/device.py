"""Select the device that runs the models, and its batch size."""

import ctypes
import logging
import platform
import warnings
from dataclasses import dataclass

from albumevents.errors import UserError, summarize_error
from albumevents.extras import (
    GPU_INFERENCE_MODULES,
    find_missing_modules,
    format_install_command,
    require_extra,
)

log = logging.getLogger(__name__)

# Upper bounds: extraction uses smaller batches where each photo takes long.
BATCH_SIZES = {"cpu": 64, "cuda": 128, "mps": 32}
# The batches that each GPU copies or computes, or that wait for it, while all cores decode.
BATCHES_PER_GPU = 4


@dataclass(frozen=True)
class Device:
    kind: str
    """The device type: `cpu`, `cuda` or `mps`."""
    threads: int
    batch_size: int
    gpus: tuple[int, ...] = (0,)
    """The indices of the CUDA devices that share the work."""
    is_automatic: bool = False
    """True if the user named no device, so that the CPU may take over from failing GPUs."""

    @property
    def concurrent_batch_count(self) -> int:
        return self.threads + (0 if self.kind == "cpu" else BATCHES_PER_GPU * len(self.gpus))

    @property
    def torch_name(self) -> str:
        """The torch device for work that uses only one."""
        return f"cuda:{self.gpus[0]}" if self.kind == "cuda" else self.kind


def choose_device(
    requested_device: str = "auto", *, threads: int, batch_size: int | None = None
) -> Device:
    """Return the requested device. `auto` is a working GPU if torch is installed, else the CPU."""
    require_device_extra(requested_device)
    is_automatic = requested_device == "auto"
    kinds = [] if requested_device in ("auto", "cpu") else [requested_device]
    if is_automatic and not find_missing_modules(GPU_INFERENCE_MODULES):
        kinds = _list_gpu_kinds()
    for kind in kinds:
        if gpus := _find_working_gpus(kind):
            return Device(kind, threads, batch_size or BATCH_SIZES[kind], gpus, is_automatic)
    if requested_device not in ("auto", "cpu"):
        raise UserError(
            f"torch finds no {requested_device} device that is usable: set `device` to auto or cpu."
        )
    return Device("cpu", threads, batch_size or BATCH_SIZES["cpu"])


def require_device_extra(requested_device: str) -> None:
    """Raise `UserError` if `requested_device` names a GPU and the `gpu` extra is missing."""
    if requested_device not in ("auto", "cpu"):
        require_extra("gpu", f"`device={requested_device}`", GPU_INFERENCE_MODULES)


def describe_unused_gpu(requested_device: str) -> str | None:
    """Return a one-line note if `auto` selects the CPU only because the `gpu` extra is missing."""
    if requested_device == "auto" and find_missing_modules(GPU_INFERENCE_MODULES) and _has_gpu():
        return (
            "Using the CPU. To use this machine's GPU, install the extra albumevents[gpu] "
            f"with `{format_install_command('gpu')}`."
        )
    return None


def _has_gpu() -> bool:
    """Detect a GPU without torch. The CUDA driver may be installed on a machine that has none."""
    if (kinds := _list_gpu_kinds()) != ["cuda"]:
        return bool(kinds)
    # `cuInit` returns CUDA_ERROR_NO_DEVICE if no GPU is visible.
    return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)


def _list_gpu_kinds() -> list[str]:
    """Return the GPU kinds that have a driver on this machine, without importing torch."""
    if platform.system() == "Darwin":
        return ["mps"] if platform.machine() == "arm64" else []
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    return ["cuda"]


def _find_working_gpus(kind: str) -> tuple[int, ...]:
    """Return the GPUs that pass a self-test. torch also lists unsupported and busy ones."""
    import torch

    # torch sees only the GPUs in CUDA_VISIBLE_DEVICES, which is how schedulers allocate them.
    if kind == "cuda":
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    else:
        count = int(torch.backends.mps.is_available())
    working_gpus = []
    for index in range(count):
        try:
            # torch warns of an unsupported GPU in a dozen lines.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                _run_self_test(kind, index)
        except Exception as error:  # Starting CUDA raises more than RuntimeError.
            log.warning("Warning: excluding GPU %d (%s).", index, summarize_error(error))
        else:
            working_gpus.append(index)
    return tuple(working_gpus)


def _run_self_test(kind: str, index: int) -> None:
    """Run one kernel each of cuBLAS, cuDNN and torch, which support different sets of GPUs."""
    import torch

    ones = torch.ones(1, 1, 8, 8).to(torch.device(kind, index), torch.float16)
    if (total := (torch.nn.functional.conv2d(ones @ ones, ones) + 1).item()) != 513:
        raise ArithmeticError(f"float16 self-test failed: expected 513, got {total}")
