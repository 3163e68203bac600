"""Run an ONNX graph on the CPU through OpenVINO."""

from queue import SimpleQueue
from typing import Any

import numpy as np

from albumevents.features.preprocessing import Pixels
from albumevents.features.store import Vectors
from albumevents.privacy import disable_telemetry

disable_telemetry()
import openvino  # noqa: E402


class OpenVinoEngine:
    """Runs one stream for each of `thread_count` calling threads. `precision` is f32 or bf16."""

    batch_size = 2
    prefers_gather = False

    def __init__(self, thread_count: int, precision: str, *, is_int8: bool) -> None:
        self.name = f"openvino cpu {precision}{'+int8' if is_int8 else ''}"
        self.version: str = openvino.get_version()
        self.is_int8, self.is_bf16 = is_int8, precision == "bf16"
        self._core, self._thread_count = openvino.Core(), thread_count
        self._options = {
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": thread_count,
            "NUM_STREAMS": thread_count,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # Two jobs would pin themselves to the same cores.
        }

    def compile_graph(self, graph: bytes) -> memoryview:
        compiled = self._core.compile_model(self._core.read_model(graph), "CPU", self._options)
        return memoryview(compiled.export_model().getbuffer())

    def load_model(self, model: memoryview) -> None:
        # The model reads its weights from this memory for as long as it exists.
        self._mapped = openvino.Tensor(np.frombuffer(model, np.uint8), shared_memory=True)
        compiled = self._core.import_model(self._mapped, "CPU", self._options)
        self._input_shape = tuple(compiled.input().shape)
        self._idle_requests: SimpleQueue[Any] = SimpleQueue()
        for _ in range(self._thread_count):
            self._idle_requests.put(compiled.create_infer_request())
        # The bindings initialize on first use, and deadlock if two threads do so at once.
        self.embed(np.zeros(self._input_shape, np.uint8))

    def embed(self, pixels: Pixels) -> Vectors:
        outputs, batch = [], np.zeros(self._input_shape, np.uint8)
        request = self._idle_requests.get()
        try:
            for start in range(0, len(pixels), self.batch_size):
                part = pixels[start : start + self.batch_size]
                batch[: len(part)] = part
                outputs.append(request.infer(batch)[0][: len(part)])
        finally:
            self._idle_requests.put(request)
        return np.concatenate(outputs)


def has_bf16_kernels() -> bool:
    """Return whether bf16 products get a native kernel, which the listed capabilities overstate."""
    core = openvino.Core()
    if "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        return False
    ones = np.ones((64, 64), np.float32)
    inputs = openvino.opset13.parameter(ones.shape, ones.dtype)
    product = openvino.Model([openvino.opset13.matmul(inputs, ones, False, True)], [inputs])
    try:
        compiled = core.compile_model(product, "CPU", {"INFERENCE_PRECISION_HINT": "bf16"})
    except RuntimeError:
        return False
    operations = compiled.get_runtime_model().get_ops()
    kernels = (operation.get_rt_info()["primitiveType"].astype(str) for operation in operations)
    return any(kernel.startswith("brgemm") and "bf16" in kernel for kernel in kernels)
