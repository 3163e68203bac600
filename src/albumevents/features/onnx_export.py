"""Export a backbone other than SigLIP to ONNX through torch, and quantize its convolutions."""

import logging

import numpy as np
import onnx
import torch
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from albumevents.features.backbone import Backbone
from albumevents.features.onnx_builder import (
    INPUT_NAME,
    GraphBuilder,
    GraphOptions,
    quantize_weight,
)
from albumevents.features.towers import ImageTower
from albumevents.storage.arrays import Floats


def export_graph(backbone: Backbone, options: GraphOptions) -> bytes:
    """Serialize a graph from uint8 pixels (batch, side, side, 3) to features (batch, width)."""
    side = backbone.preprocessing.side
    return export_module(ImageTower(backbone), (options.batch_size, side, side, 3), options)


def export_module(module: torch.nn.Module, shape: tuple[int, ...], options: GraphOptions) -> bytes:
    """Serialize `module` for a uint8 input of `shape`.

    `options.is_int8` requires a network like VGG: each convolution but the first has stride 1, a
    bias, and an input that is never negative.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    example = torch.zeros(shape, dtype=torch.uint8)
    program = torch.onnx.export(module, (example,), input_names=[INPUT_NAME], verbose=False)
    assert program is not None
    model = program.model_proto
    if options.is_int8:
        _quantize_convolutions(model, options)
    return bytes(model.SerializeToString())


def _quantize_convolutions(model: onnx.ModelProto, options: GraphOptions) -> None:
    graph, nodes = GraphBuilder(model), list(model.graph.node)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    shapes = {
        value_info.name: [
            dimension.dim_value for dimension in value_info.type.tensor_type.shape.dim
        ]
        for value_info in model.graph.value_info
    }
    first_convolution = next(node for node in nodes if node.op_type == "Conv")
    del model.graph.node[:]
    for node in nodes:
        if node.op_type != "Conv" or node is first_convolution:
            model.graph.node.append(node)
            continue
        value, *names = node.input
        weight, bias = (numpy_helper.to_array(constants[name]) for name in names)
        padding = helper.get_node_attr_value(node, "pads")[0]
        if options.uses_gather:
            _add_gathered_convolution(graph, value, shapes[value], weight, bias, padding)
        else:
            _add_convolution(graph, value, weight, bias, padding)
        model.graph.node[-1].output[0] = node.output[0]
    used_names = {name for node in model.graph.node for name in node.input}
    for index in reversed(range(len(model.graph.initializer))):
        if model.graph.initializer[index].name not in used_names:
            del model.graph.initializer[index]


def _add_peaks(graph: GraphBuilder, value: str) -> str:
    return graph.add_node("Add", graph.reduce_max(value, 1, 2, 3), np.float32(1e-6))


def _add_convolution(
    graph: GraphBuilder, value: str, weight: Floats, bias: Floats, padding: int
) -> None:
    """Add an int8 convolution in which each photo is scaled by its own peak."""
    peaks = _add_peaks(graph, value)
    quantized = graph.quantize(graph.divide(value, peaks), 1 / 255, np.uint8(0))
    # In this order, adjacent weights are those that the integer kernels add in pairs.
    channels_last = weight.transpose(0, 2, 3, 1)
    rows, scales = quantize_weight(channels_last.reshape(len(weight), -1))
    kernel = rows.T.reshape(channels_last.shape).transpose(0, 3, 1, 2)
    dequantized = graph.dequantize_weight(kernel, scales, axis=0)
    output = graph.add_node("Conv", quantized, dequantized, pads=[padding] * 4)
    graph.rescale(output, peaks, bias.reshape(-1, 1, 1))


def _add_gathered_convolution(
    graph: GraphBuilder, value: str, shape: list[int], weight: Floats, bias: Floats, padding: int
) -> None:
    """Add an int8 convolution as a product of gathered windows, scaled by the photo's peak.

    ONNX Runtime's own int8 convolution requires the range of its output in advance.
    """
    channel_count, height, width = shape[1], shape[2] + 2 * padding, shape[3] + 2 * padding
    channels_last = graph.transpose(value, 0, 2, 3, 1)
    peaks = _add_peaks(graph, channels_last)
    grid = np.float32(1 / 255), np.uint8(0)
    quantized = graph.add_node("QuantizeLinear", graph.divide(channels_last, peaks), *grid)
    padded = graph.add_node("Pad", quantized, np.array([0, padding, padding, 0] * 2))
    positions = np.arange(height * width, dtype=np.int32).reshape(height, width)
    windows = sliding_window_view(positions, weight.shape[2:])
    gathered = graph.add_node("Gather", graph.reshape(padded, -1, channel_count), windows.ravel())
    rows = graph.add_node(
        "DequantizeLinear", graph.reshape(gathered, 1, *windows.shape[:2], -1), *grid
    )
    product = graph.multiply_int8(rows, weight.transpose(0, 2, 3, 1).reshape(len(weight), -1))
    graph.transpose(graph.rescale(product, peaks, bias), 0, 3, 1, 2)
