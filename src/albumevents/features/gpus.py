"""Distribute batches among a machine's GPUs, and continue without those that fail."""

import copy
import logging
from queue import SimpleQueue
from threading import Lock

import numpy as np
import torch

from albumevents.concurrency import map_with_prefetch
from albumevents.errors import UserError, summarize_error
from albumevents.features.backbone import Backbone
from albumevents.features.cpu_runtime import Engine, TorchEngine, load_cpu_engine
from albumevents.features.device import BATCHES_PER_GPU, Device
from albumevents.features.preprocessing import Pixels
from albumevents.features.reference_check import (
    MIN_COSINE,
    compute_mean_cosine,
    create_sample_pixels,
)
from albumevents.features.store import Vectors
from albumevents.features.torch_runtime import TorchRuntime
from albumevents.features.towers import ImageTower

log = logging.getLogger(__name__)

CPU_BATCH_SIZE = 2


class GpuPool:
    """Holds a copy of the model on each GPU whose output agrees with float32 on the CPU.

    Once no GPU is left, the CPU takes over if `device.is_automatic`; else `UserError` is raised.
    """

    def __init__(self, backbone: Backbone, device: Device) -> None:
        self._backbone, self._device = backbone, device
        self._cpu_engine: Engine | TorchEngine | None = None
        self._lock, self._last_failure = Lock(), ""
        self._runtimes: dict[int, TorchRuntime] = {}
        network, samples = ImageTower(backbone), create_sample_pixels(backbone.preprocessing)
        with torch.inference_mode():
            expected = network(torch.from_numpy(samples)).numpy()
        for gpu in device.gpus:
            try:
                gpu_network = network if gpu == device.gpus[-1] else copy.deepcopy(network)
                torch_device = torch.device(device.kind, gpu)
                runtime = TorchRuntime(gpu_network, torch_device, device.batch_size)
                _check_against_float32(runtime, samples, expected)
                self._runtimes[gpu] = runtime
            except RuntimeError as error:
                self._record_failure(gpu, error)
        # A GPU's index for each batch that it can accept, or None once no GPU is left.
        self._idle_gpus: SimpleQueue[int | None] = SimpleQueue()
        indices: list[int | None] = [*self._runtimes]
        for index in indices * BATCHES_PER_GPU or [None]:
            self._idle_gpus.put(index)
        self.name = (next(iter(self._runtimes.values()), None) or self._get_cpu_engine()).name

    def embed(self, pixels: Pixels) -> Vectors:
        while (gpu := self._idle_gpus.get()) is not None:
            if runtime := self._runtimes.get(gpu):
                try:
                    if not np.isfinite(vectors := runtime.embed(pixels)).all():
                        raise RuntimeError("the model output is not finite")
                    return vectors
                except RuntimeError as error:
                    self._remove_gpu(gpu, error)
                finally:
                    self._idle_gpus.put(gpu)
        self._idle_gpus.put(None)
        with self._lock:  # One batch keeps every core busy.
            engine, thread_count = self._get_cpu_engine(), self._device.threads
            parts = np.split(pixels, range(CPU_BATCH_SIZE, len(pixels), CPU_BATCH_SIZE))
            outputs = map_with_prefetch(
                engine.embed, parts, worker_count=thread_count, max_pending=2 * thread_count
            )
            return np.concatenate(list(outputs))

    def _remove_gpu(self, gpu: int, error: RuntimeError) -> None:
        with self._lock:
            if self._runtimes.pop(gpu, None):
                self._record_failure(gpu, error)
                if not self._runtimes:
                    self._idle_gpus.put(None)

    def _record_failure(self, gpu: int, error: RuntimeError) -> None:
        self._last_failure = summarize_error(error)
        log.warning("Warning: excluding GPU %d (%s).", gpu, self._last_failure)

    def _get_cpu_engine(self) -> Engine | TorchEngine:
        if not self._device.is_automatic:
            raise UserError(f"No GPU can run the model ({self._last_failure}): set `device=cpu`.")
        if self._cpu_engine is None:
            log.warning("Warning: no usable GPU remains: falling back to the CPU.")
            self._cpu_engine = load_cpu_engine(self._backbone, self._device.threads)
        return self._cpu_engine


def _check_against_float32(runtime: TorchRuntime, samples: Pixels, expected: Vectors) -> None:
    """Raise `RuntimeError` unless a full batch of `samples` agrees with `expected`."""
    rows = np.arange(max(runtime.batch_size, len(samples))) % len(samples)
    if (cosine := compute_mean_cosine(runtime.embed(samples[rows]), expected[rows])) < MIN_COSINE:
        raise RuntimeError(
            f"cosine similarity to fp32 is {cosine:.4f}, expected at least {MIN_COSINE}"
        )
