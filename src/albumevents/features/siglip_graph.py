"""The SigLIP vision encoder as an ONNX graph, built from its safetensors files without torch.

A few channels of a transformer are far larger than the rest, so one int8 range loses the others.
The int8 graph multiplies the residual stream by a random rotation, which spreads each token evenly
over all channels (as in QuaRot, Ashkboos et al., 2024). After a layer norm each channel is then
close to a standard normal for any photo, and one fixed range fits. The rotation folds into the
weights. The first layer is not rotated: its norms suppress the large channels that hold positions.
"""

import json
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from onnx.reference import ReferenceEvaluator
from PIL import Image
from safetensors import SafetensorError, safe_open

from albumevents.features.backbone import Backbone, create_load_error
from albumevents.features.onnx_builder import (
    INPUT_NAME,
    GraphBuilder,
    GraphOptions,
    quantize_weight,
)
from albumevents.storage.arrays import Floats

# The `approximate` attribute of ONNX's Gelu, by transformers' name of the activation.
GELU_APPROXIMATIONS = {"gelu_pytorch_tanh": "tanh", "gelu": "none"}
NORMALIZED_SCALE = 4 / 127  # Four standard deviations.
# GELU is never below -0.17, so positive outputs get most of the range.
GELU_ZERO_POINT, MIN_GELU_PEAK = 20, 2.0
# With a median bias below this, most neurons of an MLP are inactive in any one photo.
SPARSE_MEDIAN_BIAS = -4.0


@dataclass(frozen=True)
class VisionConfig:
    """The keys of `vision_config` in `config.json`, with transformers' defaults."""

    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    patch_size: int = 16
    layer_norm_eps: float = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"


class Parameters(NamedTuple):
    """The parameters of a layer norm, or of a dense layer with `weight` (outputs, inputs)."""

    weight: Floats
    bias: Floats


def read_vision_config(backbone: Backbone) -> VisionConfig | None:
    """Return the encoder's configuration, or None if `build_siglip_graph` does not support it."""
    if backbone.kind != "transformers":
        return None
    model = json.loads((backbone.directory / "config.json").read_bytes())
    values = model.get("vision_config", {})
    config = VisionConfig(
        **{field.name: values[field.name] for field in fields(VisionConfig) if field.name in values}
    )
    is_supported = model["model_type"] == "siglip" and config.hidden_act in GELU_APPROXIMATIONS
    return config if is_supported else None


def build_siglip_graph(backbone: Backbone, config: VisionConfig, options: GraphOptions) -> bytes:
    """Serialize a graph from uint8 pixels (batch, side, side, 3) to embeddings (batch, width).

    Raises `UserError` if a weight file is damaged or incomplete.
    """
    try:
        return _EncoderBuilder(backbone, config, options).build()
    except (SafetensorError, KeyError) as error:
        raise create_load_error(backbone, error) from error


def create_rotation(size: int) -> Floats:
    """Return a seeded orthogonal matrix that keeps a vector's mean, as a layer norm requires."""
    matrices = np.random.default_rng(0).standard_normal((2, size, size))
    matrices[:, :, 0] = 1
    bases = np.linalg.qr(matrices).Q
    bases[:, :, 0] = size**-0.5  # QR does not determine its sign.
    return np.asarray(bases[0] @ bases[1].T, np.float32)


class _EncoderBuilder:
    def __init__(self, backbone: Backbone, config: VisionConfig, options: GraphOptions) -> None:
        self.backbone, self.config, self.options = backbone, config, options
        side = backbone.preprocessing.side
        self.graph = GraphBuilder.create([options.batch_size, side, side, 3])
        files = [safe_open(path, "numpy") for path in backbone.directory.glob("model*.safetensors")]
        self.files = {name: file for file in files for name in file.keys()}  # noqa: SIM118
        self.symmetric_zero_point = np.int8(0) if options.is_bf16 else np.uint8(128)
        self.rotation = create_rotation(config.hidden_size) if options.is_int8 else None

    def build(self) -> bytes:
        graph, hidden = self.graph, self.add_patch_embedding()
        for index in range(self.config.num_hidden_layers):
            hidden = self.add_layer(hidden, index)
        output_shape = [self.options.batch_size, self.config.hidden_size]
        graph.add_output(self.add_pooling_head(hidden), output_shape)
        return bytes(graph.model.SerializeToString())

    def read_tensor(self, name: str) -> Floats:
        if (name := f"vision_model.{name}") not in self.files:
            raise KeyError(f"no weights for {name}")
        return np.asarray(self.files[name].get_tensor(name), np.float32)

    def read_parameters(self, name: str) -> Parameters:
        return Parameters(self.read_tensor(f"{name}.weight"), self.read_tensor(f"{name}.bias"))

    def add_patch_embedding(self) -> str:
        """Add the patch embedding as a matrix product, which is faster than a convolution."""
        graph, preprocessing = self.graph, self.backbone.preprocessing
        size, batch_size = self.config.patch_size, self.options.batch_size
        count, pixels = preprocessing.side // size, INPUT_NAME
        if preprocessing.side % size:
            starts, ends, axes = np.array([[0, 0], [count * size] * 2, [1, 2]])
            pixels = graph.add_node("Slice", pixels, starts, ends, axes)
        rows = graph.reshape(pixels, batch_size * count, size, count, size * 3)
        patches = graph.reshape(graph.transpose(rows, 0, 2, 1, 3), batch_size, count**2, -1)
        mean, std = (
            np.tile(np.array(channel_values, np.float32), size**2)
            for channel_values in (preprocessing.mean, preprocessing.std)
        )
        values = graph.add_node("Cast", patches, to=graph.FLOAT)
        values = graph.add_node("Sub", graph.add_node("Mul", values, 1 / (255 * std)), mean / std)
        weight, bias = self.read_parameters("embeddings.patch_embedding")
        positions = self.read_tensor("embeddings.position_embedding.weight")
        weight = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
        return graph.add_dense(values, weight, bias + positions)

    def add_layer(self, hidden: str, index: int) -> str:
        prefix, graph = f"encoder.layers.{index}", self.graph
        if self.rotation is not None and index > 0:
            return self.add_rotated_mlp(self.add_rotated_attention(hidden, prefix), prefix)
        hidden = self.add_attention(hidden, prefix)
        norm = self.read_parameters(f"{prefix}.layer_norm2")
        expansion = self.read_parameters(f"{prefix}.mlp.fc1")
        if self.options.is_int8 and not self.options.is_bf16:
            norm, expansion = self.balance_first_mlp(norm, expansion)
        (neurons,) = self.add_unrotated_dense_layers(self.add_norm(hidden, norm), expansion)
        # In int8, the first layer's activations would cost flat images the most accuracy.
        output = graph.add_dense(self.add_gelu(neurons), *self.read_parameters(f"{prefix}.mlp.fc2"))
        hidden = graph.add_node("Add", hidden, output)
        return hidden if self.rotation is None else graph.add_node("MatMul", hidden, self.rotation)

    def add_attention(self, hidden: str, prefix: str) -> str:
        normalized = self.add_norm(hidden, self.read_parameters(f"{prefix}.layer_norm1"))
        projections = (self.read_parameters(f"{prefix}.self_attn.{name}_proj") for name in "qkv")
        attended = self.add_attention_node(
            self.add_unrotated_dense_layers(normalized, *projections)
        )
        output = self.read_parameters(f"{prefix}.self_attn.out_proj")
        return self.graph.add_node(
            "Add", hidden, *self.add_unrotated_dense_layers(attended, output)
        )

    def add_rotated_attention(self, hidden: str, prefix: str) -> str:
        norm = self.read_parameters(f"{prefix}.layer_norm1")
        projections = (self.read_parameters(f"{prefix}.self_attn.{name}_proj") for name in "qkv")
        folded = (self.fold_norm(norm, layer) for layer in projections)
        attended = self.add_attention_node(self.add_normalized_dense_layers(hidden, *folded))
        output = self.rotate_output(self.read_parameters(f"{prefix}.self_attn.out_proj"))
        return self.graph.add_node("Add", hidden, *self.add_dense_layers(attended, output))

    def add_rotated_mlp(self, hidden: str, prefix: str) -> str:
        graph, norm = self.graph, self.read_parameters(f"{prefix}.layer_norm2")
        expansion = self.fold_norm(norm, self.read_parameters(f"{prefix}.mlp.fc1"))
        weight, bias = self.rotate_output(self.read_parameters(f"{prefix}.mlp.fc2"))
        (neurons,) = self.add_normalized_dense_layers(hidden, expansion)
        is_sparse = self.options.uses_gather and np.median(expansion.bias) < SPARSE_MEDIAN_BIAS
        quantized_weight, scales = quantize_weight(weight, any_order=bool(is_sparse))
        rows = graph.add_constant(quantized_weight)
        if is_sparse:
            neurons, indices = self.select_active_neurons(neurons)
            rows = graph.add_node("Gather", rows, indices)
        activations = self.add_gelu(neurons)
        peaks = graph.add_node("Max", graph.reduce_max(activations, -1), np.float32(MIN_GELU_PEAK))
        quantized = graph.quantize(
            graph.divide(activations, peaks), 1 / (255 - GELU_ZERO_POINT), np.uint8(GELU_ZERO_POINT)
        )
        product = graph.add_node("MatMul", quantized, graph.dequantize_weight(rows, scales))
        return graph.add_node("Add", hidden, graph.rescale(product, peaks, bias))

    def select_active_neurons(self, neurons: str) -> tuple[str, str]:
        """Return the neurons that are positive in some token, at least one, and their indices."""
        graph = self.graph
        # Pooling and gathering rows is far faster than reducing and gathering columns.
        by_neuron = graph.transpose(neurons, 0, 2, 1)
        peaks = graph.reshape(graph.add_node("GlobalMaxPool", by_neuron), -1)
        threshold = graph.add_node("Min", graph.reduce_max(peaks, 0), np.float32(0))
        is_active = graph.add_node("GreaterOrEqual", peaks, threshold)
        indices = graph.reshape(graph.add_node("NonZero", is_active), -1)
        selected = graph.add_node("Gather", by_neuron, indices, axis=1)
        return graph.transpose(selected, 0, 2, 1), indices

    def add_pooling_head(self, hidden: str) -> str:
        """Add attention by one learned query, without computing any token's key or value.

        The query folds into the key weights, and the value weights apply after the averaging.
        """
        graph, width = self.graph, self.config.hidden_size
        head_shape = self.config.num_attention_heads, -1
        weights, biases = (
            np.split(self.read_tensor(f"head.attention.in_proj_{name}"), 3)
            for name in ("weight", "bias")
        )
        query, *others = map(Parameters, weights, biases)
        keys, values = (self.fold_norm(self.read_parameters("post_layernorm"), x) for x in others)
        probe = (query.weight @ self.read_tensor("head.probe").ravel() + query.bias).reshape(
            head_shape
        )
        scoring = np.einsum("hd,hdw->wh", probe, keys.weight.reshape(*head_shape, width))
        tokens = self.add_norm(hidden)
        scores = graph.add_node("MatMul", tokens, scoring / probe.shape[1] ** 0.5)
        attention = graph.add_node("Softmax", graph.transpose(scores, 0, 2, 1))
        averages = graph.transpose(graph.add_node("MatMul", attention, tokens), 1, 0, 2)
        by_head = graph.add_node("MatMul", averages, values.weight.reshape(*head_shape, width).mT)
        merged = graph.reshape(graph.transpose(by_head, 1, 0, 2), -1, width)
        pooled = graph.add_dense(
            graph.add_node("Add", merged, values.bias),
            *self.read_parameters("head.attention.out_proj"),
        )
        normalized = self.add_norm(pooled, self.read_parameters("head.layernorm"))
        (neurons,) = self.add_unrotated_dense_layers(
            normalized, self.read_parameters("head.mlp.fc1")
        )
        output = self.add_unrotated_dense_layers(
            self.add_gelu(neurons), self.read_parameters("head.mlp.fc2")
        )
        return graph.add_node("Add", pooled, *output)

    def add_unrotated_dense_layers(self, value: str, *layers: Parameters) -> list[str]:
        """Apply each of `layers` to `value`, in int8 only if the rest of the graph is float32."""
        if self.options.is_int8 and not self.options.is_bf16:
            return self.add_dense_layers(value, *layers)
        return [self.graph.add_dense(value, *layer) for layer in layers]

    def add_dense_layers(self, value: str, *layers: Parameters) -> list[str]:
        """Apply each of `layers` to `value` in int8, scaling each token by its own peak."""
        graph = self.graph
        peaks = graph.reduce_max(graph.add_node("Abs", value), -1)
        peaks = graph.add_node("Add", peaks, np.float32(1e-6))
        quantized = graph.quantize(graph.divide(value, peaks), 1 / 127, self.symmetric_zero_point)
        return [
            graph.rescale(graph.multiply_int8(quantized, weight), peaks, bias)
            for weight, bias in layers
        ]

    def add_normalized_dense_layers(self, rotated: str, *layers: Parameters) -> list[str]:
        """Apply each of `layers` in int8 to the layer norm of `rotated`, with one fixed range."""
        graph = self.graph
        quantized = graph.quantize(
            self.add_norm(rotated), NORMALIZED_SCALE, self.symmetric_zero_point
        )
        return [
            graph.add_node("Add", graph.multiply_int8(quantized, weight), bias)
            for weight, bias in layers
        ]

    def add_norm(self, value: str, parameters: Parameters | None = None) -> str:
        operands = parameters or [np.ones(self.config.hidden_size, np.float32)]
        return self.graph.add_node(
            "LayerNormalization", value, *operands, epsilon=self.config.layer_norm_eps
        )

    def add_attention_node(self, projections: list[str]) -> str:
        head_count = self.config.num_attention_heads
        return self.graph.add_node(
            "Attention", *projections, q_num_heads=head_count, kv_num_heads=head_count
        )

    def add_gelu(self, value: str) -> str:
        # The exact form is faster, and within 0.0005 of the tanh form.
        form = "none" if self.options.is_int8 else GELU_APPROXIMATIONS[self.config.hidden_act]
        return self.graph.add_node("Gelu", value, approximate=form)

    def fold_norm(self, norm: Parameters, layer: Parameters) -> Parameters:
        """Move the gain and shift of `norm`, and the rotation, into the `layer` that follows."""
        weight = layer.weight * norm.weight
        rotated = weight if self.rotation is None else weight @ self.rotation
        return Parameters(rotated, layer.bias + layer.weight @ norm.bias)

    def rotate_output(self, layer: Parameters) -> Parameters:
        assert self.rotation is not None
        return Parameters(self.rotation.T @ layer.weight, layer.bias @ self.rotation)

    def balance_first_mlp(
        self, norm: Parameters, expansion: Parameters
    ) -> tuple[Parameters, Parameters]:
        """Rescale the input's channels against the weights (SmoothQuant, Xiao et al., 2023)."""
        # Smooth areas lose the most to rounding, so the calibration image is a colour gradient.
        colours = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)
        samples = self.backbone.preprocessing.resize_image(Image.fromarray(colours))[None]
        partial = _EncoderBuilder(self.backbone, self.config, GraphOptions())
        hidden = partial.add_attention(partial.add_patch_embedding(), "encoder.layers.0")
        output = partial.add_norm(hidden, norm)
        (normalized,) = ReferenceEvaluator(partial.graph.model).run([output], {INPUT_NAME: samples})
        magnitudes = np.sqrt(np.square(normalized).mean(axis=(0, 1)))
        factors = np.sqrt((np.linalg.norm(expansion.weight, axis=0) + 1e-9) / (magnitudes + 1e-9))
        return (
            Parameters(norm.weight * factors, norm.bias * factors),
            Parameters(expansion.weight / factors, expansion.bias),
        )
