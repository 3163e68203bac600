"""The ONNX graphs against transformers and torch, and the choice among the CPU's engines."""

import json
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
import transformers
from support import create_image
from tiny_models import save_tiny_model

from albumevents.errors import UserError
from albumevents.features import cpu_runtime
from albumevents.features.cpu_runtime import load_cpu_engine
from albumevents.features.fetch import fetch_backbone
from albumevents.features.onnx_builder import GraphOptions, quantize_weight
from albumevents.features.onnx_export import export_module
from albumevents.features.onnx_runtime import OnnxRuntimeEngine
from albumevents.features.openvino_runtime import OpenVinoEngine
from albumevents.features.siglip_graph import (
    build_siglip_graph,
    create_rotation,
    read_vision_config,
)
from albumevents.storage.arrays import normalize_vectors

pytestmark = pytest.mark.slow

LIBRARIES = ["onnxruntime", "openvino"]


def create_engine(library, *, is_int8):
    if library == "openvino":
        return OpenVinoEngine(2, "f32", is_int8=is_int8)
    return OnnxRuntimeEngine(is_int8=is_int8)


def create_pixels(backbone):
    return np.stack(
        [backbone.preprocessing.resize_image(create_image(seed)) for seed in range(1, 4)]
    )


def compute_cosines(actual, expected):
    return (normalize_vectors(actual) * normalize_vectors(expected)).sum(1)


def run_graph(engine, graph, pixels):
    onnx.checker.check_model(graph, full_check=True)
    engine.load_model(engine.compile_graph(graph))
    return engine.embed(pixels)


def build_graph(backbone, engine):
    options = GraphOptions(engine.batch_size, engine.is_int8, engine.prefers_gather, engine.is_bf16)
    return build_siglip_graph(backbone, read_vision_config(backbone), options)


@torch.no_grad()
def embed_with_transformers(backbone):
    model = transformers.AutoModel.from_pretrained(backbone.directory, dtype=torch.float32)
    values = torch.from_numpy(create_pixels(backbone)).permute(0, 3, 1, 2) / 127.5 - 1
    return model.get_image_features(pixel_values=values).pooler_output.numpy()


@torch.no_grad()
def save_variant(source, directory, edit=None, dtype=torch.float32, **save_options):
    """Save a model with non-default gains and biases, so that folding errors are detectable."""
    model = transformers.AutoModel.from_pretrained(source)
    torch.manual_seed(0)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * torch.randn_like(parameter)
    if edit:
        edit(model)
    shutil.copytree(source, directory, ignore=shutil.ignore_patterns("*.safetensors"))
    model.to(dtype).save_pretrained(directory, **save_options)
    return fetch_backbone(str(directory))


@pytest.fixture(scope="module")
def backbone(tiny_model, tmp_path_factory):
    return save_variant(tiny_model, tmp_path_factory.mktemp("variant") / "model")


@pytest.mark.parametrize("library", LIBRARIES)
def test_float32_graph_equals_transformers(backbone, library):
    engine = create_engine(library, is_int8=False)
    actual = run_graph(engine, build_graph(backbone, engine), create_pixels(backbone))
    np.testing.assert_allclose(actual, embed_with_transformers(backbone), atol=1e-4)


@pytest.mark.parametrize("library", LIBRARIES)
def test_int8_graph_agrees_with_transformers(backbone, library):
    engine, expected = create_engine(library, is_int8=True), embed_with_transformers(backbone)
    actual = run_graph(engine, build_graph(backbone, engine), create_pixels(backbone))
    assert compute_cosines(actual, expected).min() > 0.999
    assert compute_cosines(actual[:1] - actual[1], expected[:1] - expected[1]) > 0.99


def test_int8_graph_for_bf16_agrees_with_transformers(backbone):
    engine = create_engine("openvino", is_int8=True)
    engine.is_bf16 = True  # The graph still runs in float32, which every CPU supports.
    actual = run_graph(engine, build_graph(backbone, engine), create_pixels(backbone))
    assert compute_cosines(actual, embed_with_transformers(backbone)).min() > 0.999


def test_real_model_graphs_agree_with_transformers(real_backbone):
    expected, pixels = embed_with_transformers(real_backbone), create_pixels(real_backbone)
    engine = OnnxRuntimeEngine(is_int8=False)
    engine.load_model(build_graph(real_backbone, engine))
    np.testing.assert_allclose(engine.embed(pixels), expected, atol=1e-3)
    engine = OpenVinoEngine(1, "f32", is_int8=True)
    engine.load_model(engine.compile_graph(build_graph(real_backbone, engine)))
    assert compute_cosines(engine.embed(pixels), expected).mean() >= 0.995


def test_every_int8_product_gets_an_integer_kernel(backbone, tmp_path):
    import onnxruntime

    from albumevents.features.onnx_runtime import DISABLED_OPTIMIZERS

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "a.onnx"), 3
    graph = build_graph(backbone, OnnxRuntimeEngine(is_int8=True))
    onnxruntime.InferenceSession(graph, options, disabled_optimizers=DISABLED_OPTIMIZERS)
    operators = [node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node]
    # Six in each of three layers, less one in float32, and two in the head.
    assert operators.count("MatMulIntegerToFloat") == 19
    assert "DequantizeLinear" not in operators


def test_graph_reads_sharded_bfloat16_weights(tiny_model, tmp_path):
    backbone = save_variant(tiny_model, tmp_path / "m", dtype=torch.bfloat16, max_shard_size="40KB")
    assert len(list(backbone.directory.glob("*.safetensors"))) > 1
    engine = OnnxRuntimeEngine(is_int8=False)
    actual = run_graph(engine, build_graph(backbone, engine), create_pixels(backbone))
    np.testing.assert_allclose(actual, embed_with_transformers(backbone), atol=1e-4)


def test_graph_ignores_pixels_past_the_last_whole_patch(backbone, tmp_path):
    directory = shutil.copytree(backbone.directory, tmp_path / "model")
    (path,) = directory.glob("*processor_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"size": {"height": 37}}))
    backbone, engine = fetch_backbone(str(directory)), OnnxRuntimeEngine(is_int8=False)
    actual = run_graph(engine, build_graph(backbone, engine), create_pixels(backbone))
    np.testing.assert_allclose(actual, embed_with_transformers(backbone), atol=1e-4)


def test_missing_weight_is_an_error_that_names_it(backbone, tmp_path):
    directory = shutil.copytree(backbone.directory, tmp_path / "model")
    weights = safetensors.torch.load_file(backbone.directory / "model.safetensors")
    del weights["vision_model.head.probe"]
    safetensors.torch.save_file(weights, directory / "model.safetensors")
    with pytest.raises(UserError, match=r"no weights for vision_model\.head\.probe"):
        load_cpu_engine(fetch_backbone(str(directory)), 1)


@pytest.mark.parametrize("active_count", [0, 5])
def test_int8_graph_skips_inactive_neurons(tiny_model, tmp_path, active_count):
    def deactivate_neurons(model):
        for layer in model.vision_model.encoder.layers:
            layer.mlp.fc1.bias.fill_(-20)[: 3 * active_count : 3] = 6

    backbone = save_variant(tiny_model, tmp_path / "model", deactivate_neurons)
    graph = build_graph(backbone, engine := OnnxRuntimeEngine(is_int8=True))
    operators = [node.op_type for node in onnx.load_from_string(graph).graph.node]
    assert operators.count("NonZero") == 2  # The first layer stays in float32.
    actual = run_graph(engine, graph, create_pixels(backbone))
    assert compute_cosines(actual, embed_with_transformers(backbone)).min() > 0.999


@pytest.mark.parametrize("library", LIBRARIES)
def test_int8_convolutions_agree_with_torch(library):
    class Network(torch.nn.Sequential):
        def forward(self, pixels):
            return super().forward(pixels.permute(0, 3, 1, 2) / 255).flatten(1)

    torch.manual_seed(0)
    nn, engine = torch.nn, create_engine(library, is_int8=True)
    network = Network(
        *(nn.Conv2d(3, 7, 3, padding=1), nn.ReLU(), nn.Conv2d(7, 8, 3, padding=1), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Conv2d(8, 5, 5)),
    ).eval()
    pixels = np.random.default_rng(0).integers(0, 256, (2, 12, 12, 3), np.uint8)
    options = GraphOptions(engine.batch_size, True, engine.prefers_gather)
    graph = export_module(network, (engine.batch_size, 12, 12, 3), options)
    operators = [node.op_type for node in onnx.load_from_string(graph).graph.node]
    assert operators.count("QuantizeLinear") == 2
    expected = network(torch.from_numpy(pixels)).detach().numpy()
    np.testing.assert_allclose(run_graph(engine, graph, pixels), expected, atol=0.003)


@pytest.mark.parametrize("seed", range(5))
def test_quantize_weight_keeps_adjacent_products_within_16_bits(seed):
    weight = np.random.default_rng(seed).standard_normal((500, 6), np.float32) + seed - 2
    quantized, scales = quantize_weight(weight)
    for magnitudes in (quantized.astype(int).clip(min=0), -quantized.astype(int).clip(max=0)):
        assert 255 * (magnitudes[::2] + magnitudes[1::2]).max() < 2**15
    assert np.abs(quantize_weight(weight, any_order=True)[0]).max() <= 64
    assert (np.abs(quantized * scales - weight.T) <= 0.501 * scales).all()
    assert (np.abs(quantized).max(0) >= 63).all()


def test_rotation_commutes_with_layer_norm():
    rotation = torch.from_numpy(create_rotation(48))
    hidden = torch.randn(5, 48, generator=torch.Generator().manual_seed(0)) + 3
    norm = torch.nn.LayerNorm(48, elementwise_affine=False)
    torch.testing.assert_close(norm(hidden @ rotation), norm(hidden) @ rotation, atol=1e-4, rtol=0)
    assert rotation.abs().max() < 0.7


@pytest.fixture
def conversions(tmp_path, monkeypatch):
    """Record the name of each engine that converts, with an empty cache and no bf16 support."""
    names, convert_model = [], cpu_runtime._convert_model
    monkeypatch.setenv("ALBUMEVENTS_CACHE", str(tmp_path))
    monkeypatch.setattr(cpu_runtime, "describe_cpu", lambda: "avx2")
    monkeypatch.setattr(
        cpu_runtime,
        "_convert_model",
        lambda engine, backbone: names.append(engine.name) or convert_model(engine, backbone),
    )
    return names


def test_converted_model_is_reused_unless_damaged(tiny_backbone, conversions, tmp_path):
    def embed_pixels():
        return load_cpu_engine(tiny_backbone, 2).embed(create_pixels(tiny_backbone)).tolist()

    expected = embed_pixels()
    assert (embed_pixels(), len(conversions)) == (expected, 1)
    (path,) = tmp_path.glob("models/*.blob")
    for fraction in (0.5, 0):
        os.truncate(path, int(fraction * path.stat().st_size))
        assert embed_pixels() == expected
    assert len(conversions) == 3


@pytest.mark.parametrize("factor", [-1, float("nan")])
def test_inaccurate_model_is_rejected_once_for_each_cpu(
    tiny_backbone, conversions, monkeypatch, caplog, factor
):
    embed = OnnxRuntimeEngine.embed
    monkeypatch.setattr(cpu_runtime, "MIN_INT8_WIDTH", 1)
    monkeypatch.setattr(
        OnnxRuntimeEngine, "embed", lambda self, x: embed(self, x) * (factor if self.is_int8 else 1)
    )
    for _ in range(2):
        assert load_cpu_engine(tiny_backbone, 2).name == "onnxruntime cpu f32"
    assert conversions == ["onnxruntime cpu int8", "onnxruntime cpu f32"]
    assert caplog.text.count("Not using onnxruntime cpu int8") == 1

    monkeypatch.setattr(OnnxRuntimeEngine, "embed", embed)
    monkeypatch.setattr(cpu_runtime, "describe_cpu", lambda: "another CPU")
    assert load_cpu_engine(tiny_backbone, 2).name == "onnxruntime cpu int8"


def test_model_that_cannot_be_converted_runs_in_torch(tiny_backbone, conversions, monkeypatch):
    def raise_too_large(*_):
        raise RuntimeError("The model is larger than 2 GiB")

    with monkeypatch.context() as patch:
        patch.setattr(OnnxRuntimeEngine, "compile_graph", raise_too_large)
        fallback = load_cpu_engine(tiny_backbone, 2)
    converted = load_cpu_engine(tiny_backbone, 2)
    assert (fallback.name, converted.name) == ("torch cpu f32", "onnxruntime cpu f32")
    pixels = create_pixels(tiny_backbone)
    np.testing.assert_allclose(fallback.embed(pixels), converted.embed(pixels), atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "installed_modules", "expected_name"),
    [
        ("avx2 avx_vnni", LIBRARIES, "onnxruntime cpu f32"),
        ("avx2 avx512_bf16", ["onnxruntime"], "onnxruntime cpu f32"),
        ("avx2 avx512_bf16", LIBRARIES, "openvino cpu bf16"),
        ("avx2", ["openvino"], "openvino cpu f32"),
    ],
)
def test_first_engine_follows_cpu_and_installed_libraries(
    tiny_backbone, monkeypatch, flags, installed_modules, expected_name
):
    monkeypatch.setattr("albumevents.features.openvino_runtime.has_bf16_kernels", lambda: True)
    monkeypatch.setattr(cpu_runtime, "describe_cpu", lambda: flags)
    monkeypatch.setattr(cpu_runtime, "find_spec", lambda name: name in installed_modules)
    assert next(cpu_runtime.iterate_engines(tiny_backbone, 2)).name == expected_name


def test_openvino_is_first_used_by_the_loading_thread(backbone, monkeypatch):
    threads, embed = [], OpenVinoEngine.embed
    monkeypatch.setattr(
        OpenVinoEngine, "embed", lambda *args: threads.append(threading.get_ident()) or embed(*args)
    )
    engine = create_engine("openvino", is_int8=False)
    engine.load_model(engine.compile_graph(build_graph(backbone, engine)))
    assert threads == [threading.get_ident()]


@pytest.mark.parametrize("forbidden_modules", [[], ["onnxruntime"]])
def test_conversion_needs_no_torch_and_warm_start_no_onnx(
    tiny_backbone, tmp_path, forbidden_modules
):
    def run_without(modules):
        code = f"""
import sys
sys.modules.update(dict.fromkeys({modules}))
from albumevents.features import cpu_runtime, fetch
print(cpu_runtime.load_cpu_engine(fetch.fetch_backbone({str(tiny_backbone.directory)!r}), 1).name)
"""
        command = [sys.executable, "-W", "error::DeprecationWarning", "-c", code]
        environment = {**os.environ, "ALBUMEVENTS_CACHE": str(tmp_path)}
        return subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT)

    forbidden_modules = [*forbidden_modules, "torch", "transformers", "sklearn"]
    output = run_without(forbidden_modules)
    assert output.startswith(
        b"openvino" if "onnxruntime" in forbidden_modules else (b"onnx", b"openvino")
    )
    assert len(output.splitlines()) == 1
    assert run_without([*forbidden_modules, "onnx"]) == output


def test_clip_is_exported_through_torch(tmp_path):
    backbone = fetch_backbone(str(save_tiny_model(tmp_path, "clip")))
    engine, pixels = load_cpu_engine(backbone, 1), create_pixels(backbone)
    assert not engine.name.startswith("torch")
    expected = cpu_runtime.TorchEngine(backbone).embed(pixels)
    assert compute_cosines(engine.embed(pixels), expected).min() > 0.999
