"""Build ONNX graphs from standard operators, with matrix products in float32 or in int8.

An int8 product is a `MatMul` of dequantized operands, which ONNX Runtime and OpenVINO both fuse
into an integer kernel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from albumevents.storage.arrays import Floats

OPSET_VERSION = 23
INPUT_NAME = "pixels"

# The name of a value in the graph, or an array that becomes a constant.
Operand = str | NDArray[Any] | np.generic


@dataclass(frozen=True)
class GraphOptions:
    batch_size: int = 1
    is_int8: bool = False
    uses_gather: bool = False
    """Use `Gather` to skip inactive neurons and to turn convolutions into matrix products.

    That is faster in ONNX Runtime and slower in OpenVINO. It requires `batch_size` 1.
    """
    is_bf16: bool = False
    """Avoid what int8 loses beside bf16: a zero point of 128, and a quantized first layer."""


class GraphBuilder:
    """Appends nodes and constants to `model`. Each method returns the name of its output."""

    FLOAT = TensorProto.FLOAT

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self._name_count = 0

    @classmethod
    def create(cls, input_shape: Sequence[int]) -> "GraphBuilder":
        """Start a graph with one uint8 input, `INPUT_NAME`."""
        pixels = helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, input_shape)
        graph = helper.make_graph([], "image_encoder", [pixels], [])
        opsets = [helper.make_opsetid("", OPSET_VERSION)]
        return cls(helper.make_model_gen_version(graph, opset_imports=opsets))

    def add_node(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        inputs = [
            operand if isinstance(operand, str) else self.add_constant(operand)
            for operand in operands
        ]
        output = self._create_name(operator)
        self.model.graph.node.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_constant(self, array: NDArray[Any] | np.generic) -> str:
        name = self._create_name("constant")
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def add_output(self, value: str, shape: Sequence[int]) -> None:
        self.model.graph.output.append(helper.make_tensor_value_info(value, self.FLOAT, shape))

    def reshape(self, value: str, *shape: int) -> str:
        return self.add_node("Reshape", value, np.array(shape))

    def transpose(self, value: str, *permutation: int) -> str:
        return self.add_node("Transpose", value, perm=permutation)

    def reduce_max(self, value: str, *axes: int) -> str:
        return self.add_node("ReduceMax", value, np.array(axes))

    def add_dense(self, value: str, weight: Floats, bias: Floats) -> str:
        """Compute `value @ weight.T + bias` in floating point."""
        return self.add_node("Add", self.add_node("MatMul", value, weight.T), bias)

    def quantize(self, value: str, scale: float, zero_point: np.uint8 | np.int8) -> str:
        """Round `value` to the integer grid of `scale` and `zero_point`, keeping its float type."""
        grid = np.float32(scale), zero_point
        quantized = self.add_node("QuantizeLinear", value, *grid)
        return self.add_node("DequantizeLinear", quantized, *grid)

    def dequantize_weight(self, weight: Operand, scales: Floats, axis: int = 1) -> str:
        zero_points = np.zeros(len(scales), np.int8)
        return self.add_node("DequantizeLinear", weight, scales, zero_points, axis=axis)

    def multiply_int8(self, quantized_value: str, weight: Floats) -> str:
        """Compute `quantized_value @ weight.T`, with `weight` quantized to int8."""
        dequantized = self.dequantize_weight(*quantize_weight(weight))
        return self.add_node("MatMul", quantized_value, dequantized)

    def divide(self, value: str, divisor: str) -> str:
        """Divide by a broadcast `divisor`, whose reciprocal is computed only once."""
        return self.add_node("Mul", value, self.add_node("Reciprocal", divisor))

    def rescale(self, product: str, scale: str, bias: Floats) -> str:
        return self.add_node("Add", self.add_node("Mul", product, scale), bias)

    def _create_name(self, prefix: str) -> str:
        self._name_count += 1
        return f"albumevents_{prefix}_{self._name_count}"


def quantize_weight(weight: Floats, *, any_order: bool = False) -> tuple[NDArray[np.int8], Floats]:
    """Quantize `weight` of shape (outputs, inputs) to int8 (inputs, outputs) and output scales.

    Without VNNI, x86 adds each two adjacent products in 16 bits, which hold 255 * 128. Therefore no
    two adjacent weights may sum to more than 128. That keeps half a bit more than the 7-bit
    weights that are needed if the inputs may come in `any_order`.
    """
    padded = np.pad(weight, ((0, 0), (0, weight.shape[1] % 2)))
    pair_sums = 2 * weight if any_order else padded[:, ::2] + padded[:, 1::2]
    peaks = np.maximum(np.abs(weight).max(axis=1), np.abs(pair_sums).max(axis=1))
    scales = (np.maximum(peaks, 1e-12) / 127).astype(np.float32)
    return np.rint(weight.T / scales).astype(np.int8), scales
