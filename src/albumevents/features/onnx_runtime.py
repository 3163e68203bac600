"""Run an ONNX graph on the CPU through ONNX Runtime."""

import numpy as np

from albumevents.features.preprocessing import Pixels
from albumevents.features.store import Vectors
from albumevents.privacy import disable_telemetry

disable_telemetry()
import onnxruntime  # noqa: E402

# The first fused operator is several times slower than its parts. The second prevents int8 kernels.
DISABLED_OPTIMIZERS = ["SkipLayerNormFusion", "MatMulAddFusion"]


class OnnxRuntimeEngine:
    """An ONNX Runtime engine. Each thread runs one photo at a time, for CPU cache locality."""

    batch_size = 1
    is_bf16 = False
    prefers_gather = True

    def __init__(self, *, is_int8: bool) -> None:
        self.name = f"onnxruntime cpu {'int8' if is_int8 else 'f32'}"
        self.version: str = onnxruntime.__version__
        self.is_int8 = is_int8

    def compile_graph(self, graph: bytes) -> memoryview:
        return memoryview(graph)

    def load_model(self, model: memoryview) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(
            bytes(model), options, ["CPUExecutionProvider"], disabled_optimizers=DISABLED_OPTIMIZERS
        )

    def embed(self, pixels: Pixels) -> Vectors:
        outputs = [self.session.run(None, {"pixels": image[None]})[0] for image in pixels]
        return np.concatenate(outputs)
