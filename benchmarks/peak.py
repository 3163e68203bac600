"""This CPU's peak rate of matrix products, and the number of operations that a network needs."""

import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from albumevents.features.cpu_runtime import has_openvino_bf16
from albumevents.features.onnx_builder import INPUT_NAME, GraphBuilder
from albumevents.features.onnx_runtime import OnnxRuntimeEngine
from albumevents.features.towers import ImageTower

ROW_COUNT, WIDTH, LAYER_COUNT, CALLS_PER_THREAD = 384, 768, 16, 2


def measure_matmul_peaks(thread_count):
    """Return operations a second by type, in this CPU's runtime: the best of ten runs."""
    if has_openvino_bf16():
        from albumevents.features.openvino_runtime import OpenVinoEngine

        engines = {
            "f32": OpenVinoEngine(thread_count, "f32", is_int8=False),
            "bf16": OpenVinoEngine(thread_count, "bf16", is_int8=False),
            "int8": OpenVinoEngine(thread_count, "bf16", is_int8=True),
        }
    else:
        engines = {dtype: OnnxRuntimeEngine(is_int8=dtype == "int8") for dtype in ("f32", "int8")}
    return {dtype: measure_peak(engine, thread_count) for dtype, engine in engines.items()}


def measure_peak(engine, thread_count):
    shape, random = (engine.batch_size, ROW_COUNT, WIDTH), np.random.default_rng(0)
    graph = GraphBuilder.create(shape)
    value = graph.add_node("Cast", INPUT_NAME, to=graph.FLOAT)
    for _ in range(LAYER_COUNT):
        weight = random.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
        if engine.is_int8:
            value = graph.multiply_int8(graph.quantize(value, 1, np.uint8(0)), weight)
        else:
            value = graph.add_node("MatMul", value, weight)
    graph.add_output(value, shape)
    engine.load_model(engine.compile_graph(graph.model.SerializeToString()))
    batches = [random.integers(0, 256, shape, np.uint8)] * CALLS_PER_THREAD * thread_count
    with ThreadPoolExecutor(thread_count) as pool:
        timings = timeit.repeat(lambda: list(pool.map(engine.embed, batches)), number=1, repeat=10)
    return 2 * np.prod(shape) * WIDTH * LAYER_COUNT * len(batches) / min(timings)


def count_operations_per_photo(network):
    """Return the floating-point operations that `network` needs to embed one photo."""
    side = network.preprocessing.side
    encoder = ImageTower(network)
    # The FLOP counter omits fused attention on a CPU.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        encoder(torch.zeros((1, side, side, 3), dtype=torch.uint8))
    return counter.get_total_flops()
