"""Compare each runtime with transformers in float32. The GPU runtime runs on the CPU here."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageOps
from support import compute_reference_embeddings, create_image, save_image
from tiny_models import save_tiny_model

from albumevents.errors import UserError
from albumevents.features import towers
from albumevents.features.cpu_runtime import load_cpu_engine
from albumevents.features.embedding import EmbeddingExtractor, create_embedding_features
from albumevents.features.extract import extract_features
from albumevents.features.fetch import fetch_backbone
from albumevents.features.preparation import SourcePhoto
from albumevents.features.preprocessing import Preprocessing
from albumevents.features.prompts import encode_prompts
from albumevents.features.store import FeatureStore, arrow_to_matrix
from albumevents.features.torch_runtime import TorchRuntime
from albumevents.research.demo import EVENTS, draw_demo
from albumevents.storage.files import compute_file_hash

pytestmark = pytest.mark.slow

LARGE_SIZE = (780, 520)


@pytest.fixture(scope="module")
def mixed_format_paths(tmp_path_factory):
    """JPEGs in every orientation, among other formats and colour modes."""
    directory, paths = tmp_path_factory.mktemp("mixed"), []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        paths.append(
            save_image(
                create_image(orientation, LARGE_SIZE), directory / f"{orientation}.jpg", exif=exif
            )
        )
    paths.insert(2, save_image(create_image(20), directory / "a.png"))
    paths.insert(
        5, save_image(create_image(21, LARGE_SIZE).convert("CMYK"), directory / "cmyk.jpg")
    )
    paths.insert(7, save_image(create_image(22, LARGE_SIZE).convert("L"), directory / "grey.jpg"))
    paths.append(save_image(create_image(23), directory / "small.jpg"))
    paths.append(
        save_image(create_image(24, LARGE_SIZE), directory / "progressive.jpg", progressive=True)
    )
    return paths


def create_torch_runtime(backbone):
    """Return the GPU runtime, configured to run in float16 on the CPU."""
    return TorchRuntime(towers.ImageTower(backbone), torch.device("cpu"), 16)


@pytest.fixture
def torch_runtime(tiny_backbone):
    return create_torch_runtime(tiny_backbone)


def embed_files(backbone, runtime, paths):
    extractor = EmbeddingExtractor(backbone, runtime)
    photos = (SourcePhoto(path.read_bytes(), extractor.decode_side) for path in paths)
    return arrow_to_matrix(
        extractor.encode(np.stack([extractor.prepare(photo) for photo in photos]))
    )


def assert_matches_reference(backbone, vectors, paths):
    images = (ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths)
    cosines = vectors @ compute_reference_embeddings(backbone.directory, images).T
    assert cosines.diagonal().mean() >= 0.995
    assert cosines.argmax(axis=1).tolist() == list(range(len(paths)))


@pytest.mark.parametrize("kind", ["siglip", "clip"])
@pytest.mark.parametrize(
    "create_runtime", [partial(load_cpu_engine, thread_count=2), create_torch_runtime]
)
def test_runtimes_agree_with_transformers(tmp_path, mixed_format_paths, kind, create_runtime):
    backbone = fetch_backbone(str(save_tiny_model(tmp_path, kind)))
    runtime = create_runtime(backbone)
    assert_matches_reference(
        backbone, embed_files(backbone, runtime, mixed_format_paths), mixed_format_paths
    )


@pytest.mark.parametrize("resample", [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC])
@pytest.mark.parametrize("shortest_edge", [None, 224, 256])
@pytest.mark.parametrize("size", [(1, 1), (2, 300), (96, 64), (333, 500), (500, 375), (3001, 401)])
def test_preprocessing_equals_pillow_resize_within_rounding(size, shortest_edge, resample):
    noise = np.random.default_rng(0).integers(64, 192, (*size[::-1], 3), np.uint8)
    image = Image.fromarray(noise)
    preprocessing = Preprocessing(224, shortest_edge, int(resample), [0.5] * 3, [0.5] * 3)
    expected = image.resize((224, 224), resample, preprocessing.compute_crop_box(*size))
    assert np.abs(preprocessing.resize_image(image) - np.asarray(expected, int)).max() <= 2


def test_embedding_is_independent_of_batch_composition(real_backbone, mixed_format_paths):
    runtime = load_cpu_engine(real_backbone, 2)
    pairs = [
        embed_files(real_backbone, runtime, paths)
        for paths in (mixed_format_paths[:2], mixed_format_paths[1:3], mixed_format_paths[1:2])
    ]
    assert pairs[0][1].tolist() == pairs[1][0].tolist() == pairs[2][0].tolist()


def extract_and_read_vectors(backbone, paths, store):
    photos = {compute_file_hash(path): path for path in paths}
    extract_features(photos, create_embedding_features([backbone]), store=store, threads=2)
    return FeatureStore(store, backbone.image_space).read_vectors(list(photos))


def test_real_model_matches_reference_for_all_image_sizes(real_backbone, tmp_path):
    draw_demo(tmp_path / "drawn", albums_per_event=1)
    drawings = [
        min(tmp_path.glob(f"drawn/*{event}*/*"), key=lambda p: p.stat().st_size) for event in EVENTS
    ]
    sizes = [(4000, 3000), (700, 700), (6000, 1000), (100, 150)]
    paths = [
        save_image(Image.open(path).resize(size), path, quality=92)
        for path, size in zip(drawings, sizes, strict=True)
    ]
    assert_matches_reference(
        real_backbone, extract_and_read_vectors(real_backbone, paths, tmp_path), paths
    )


def test_real_model_matches_reference_on_real_photos(real_backbone, real_data, tmp_path):
    paths = (
        sorted(real_data.glob("albums/*/*/*.jpg"))[::20] + sorted(real_data.glob("trips/*/*g"))[::6]
    )
    assert_matches_reference(
        real_backbone, extract_and_read_vectors(real_backbone, paths, tmp_path), paths
    )


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA"),
        RuntimeError("MPS backend out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"),
    ],
)
def test_torch_runtime_halves_batch_size_on_out_of_memory(
    tiny_backbone, torch_runtime, mixed_format_paths, error
):
    network, max_batch_size, sizes = torch_runtime.network, [3], []

    def run_with_memory_limit(pixels):
        sizes.append(len(pixels))
        if len(pixels) > max_batch_size[0]:
            raise error
        return network(pixels)

    torch_runtime.network = run_with_memory_limit
    assert_matches_reference(
        tiny_backbone,
        embed_files(tiny_backbone, torch_runtime, mixed_format_paths),
        mixed_format_paths,
    )
    assert sizes == [13, 6, 3, 3, 3, 3, 1]
    max_batch_size[0] = 0
    with pytest.raises(RuntimeError):
        embed_files(tiny_backbone, torch_runtime, mixed_format_paths)


def test_embedding_extractor_rejects_non_finite_output(
    tiny_backbone, torch_runtime, mixed_format_paths
):
    torch_runtime.network = lambda pixels: torch.full((len(pixels), 4), torch.inf)
    with pytest.raises(UserError, match="not finite"):
        embed_files(tiny_backbone, torch_runtime, mixed_format_paths)


def test_prompts_match_transformers_and_are_cached(tiny_backbone, monkeypatch):
    texts = ["a cake", "ein Fest im Grünen"]
    prompts = encode_prompts(tiny_backbone, texts)
    model = transformers.AutoModel.from_pretrained(tiny_backbone.directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_backbone.directory)
    tokens = tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt").input_ids
    with torch.inference_mode():
        expected = model(input_ids=tokens, pixel_values=torch.ones(1, 3, 32, 32))
    logits = prompts.scale * expected.image_embeds.numpy() @ prompts.vectors.T + prompts.bias
    np.testing.assert_allclose(logits, expected.logits_per_image, atol=1e-5)

    monkeypatch.setattr(towers, "TextTower", lambda *_: pytest.fail("the model was loaded"))
    assert (encode_prompts(tiny_backbone, texts[::-1]).vectors == prompts.vectors[::-1]).all()


def test_fetch_backbone_identifies_local_model_by_content(tiny_backbone, tmp_path):
    copy = shutil.copytree(tiny_backbone.directory, tmp_path / "copy")
    assert fetch_backbone(str(copy)).image_space == tiny_backbone.image_space
    save_tiny_model(copy, "siglip", seed=1)
    assert fetch_backbone(str(copy)).image_space != tiny_backbone.image_space
    (copy / "model.safetensors").unlink()
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        fetch_backbone(str(copy))
