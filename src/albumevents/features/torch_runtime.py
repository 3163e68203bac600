"""Run an image network on one GPU, NVIDIA's or Apple's, through torch in half precision."""

import logging
import re
from threading import Lock

import numpy as np
import torch

from albumevents.features.preprocessing import Pixels
from albumevents.features.store import Vectors

log = logging.getLogger(__name__)

# Apple's backend, cuBLAS and cuDNN raise a plain RuntimeError. The last two fail to start, or
# to find an algorithm, when they cannot allocate.
OUT_OF_MEMORY_PATTERN = re.compile(
    "out of memory|_ALLOC(ATION)?_FAILED|_STATUS_NOT_INITIALIZED|unable to find an engine"
)


class TorchRuntime:
    """Runs and owns `network`, which maps uint8 pixels to features. `embed` is thread-safe."""

    def __init__(self, network: torch.nn.Module, device: torch.device, batch_size: int) -> None:
        self.name = f"torch {device.type} float16"
        self.batch_size = batch_size
        self._device, self._lock = device, Lock()
        self._is_cuda = device.type == "cuda"
        self.network = network.to(device, torch.float16)
        if self._is_cuda:
            self.network.to(memory_format=torch.channels_last)
            self._copy_stream = torch.cuda.Stream(device)

    def embed(self, pixels: Pixels) -> Vectors:
        """Embed in parts of `batch_size`, which is halved after each out-of-memory error."""
        outputs: list[Vectors] = []
        while len(pixels):
            part = pixels[: self.batch_size]
            try:
                outputs.append(self._run_batch(part))
                pixels = pixels[len(part) :]
            except RuntimeError as error:
                if not _is_out_of_memory(error) or len(part) == 1:
                    raise
                with self._lock:
                    self.batch_size = min(self.batch_size, len(part) // 2)
                log.warning("Out of GPU memory: continuing with batches of %d.", self.batch_size)
        return np.concatenate(outputs)

    @torch.inference_mode()
    def _run_batch(self, pixels: Pixels) -> Vectors:
        if not self._is_cuda:
            with self._lock:
                return _to_numpy(self.network(torch.from_numpy(pixels).to(self._device)))
        with torch.cuda.stream(self._copy_stream):  # This copy overlaps another batch's kernels.
            inputs = torch.from_numpy(pixels).to(self._device)
        with self._lock, torch.cuda.device(self._device):
            return _to_numpy(self.network(inputs))


def _to_numpy(outputs: torch.Tensor) -> Vectors:
    return outputs.float().cpu().numpy()


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(
        OUT_OF_MEMORY_PATTERN.search(str(error))
    )
