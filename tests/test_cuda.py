"""Extraction and training on a real NVIDIA GPU. No test here needs the model hub."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import create_image, make_library
from synthetic_albums import (
    HYPERPARAMETERS,
    compute_accuracy,
    create_label_vectors,
    create_planted_albums,
    split_task,
)
from tiny_models import save_places_checkpoint

from albumevents.errors import UserError
from albumevents.features.cpu_runtime import TorchEngine
from albumevents.features.device import choose_device
from albumevents.features.embedding import create_embedding_features
from albumevents.features.extract import extract_features
from albumevents.features.fetch import fetch_backbone
from albumevents.features.gpus import GpuPool
from albumevents.features.preparation import SourcePhoto
from albumevents.features.store import FeatureStore
from albumevents.features.torch_runtime import TorchRuntime
from albumevents.features.towers import ImageTower
from albumevents.research.training.networks import train_network
from albumevents.storage.arrays import normalize_vectors
from albumevents.storage.files import compute_file_hash

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device"),
]


@pytest.fixture(scope="module")
def alexnet(tmp_path_factory):
    save_places_checkpoint(path := tmp_path_factory.mktemp("places") / "alexnet.pth.tar")
    return fetch_backbone(str(path), setting="scene_feature")


def assert_rows_match(actual, expected):
    """Assert that the vectors and their differences match: random networks give similar vectors."""
    assert (normalize_vectors(actual) * normalize_vectors(expected)).sum(1).min() >= 0.995
    actual, expected = (
        normalize_vectors(normalize_vectors(vectors) - normalize_vectors(vectors).mean(0))
        for vectors in (actual, expected)
    )
    assert (actual @ expected.T).argmax(1).tolist() == list(range(len(actual)))


def test_extraction_with_workers_agrees_with_float32(tmp_path, tiny_backbone, alexnet):
    paths = sorted(make_library(tmp_path / "photos", ["one"], 401).rglob("*.jpg"))
    photos, backbones = {compute_file_hash(path): path for path in paths}, [tiny_backbone, alexnet]
    features = create_embedding_features(backbones)
    extract_features(photos, features, store=tmp_path, threads=4, device="cuda", batch_size=8)
    for backbone in backbones:
        sources = (SourcePhoto(path.read_bytes(), 384) for path in paths)
        pixels = np.stack([source.get_pixels(backbone.preprocessing) for source in sources])
        actual = FeatureStore(tmp_path, backbone.image_space).read_vectors(list(photos))
        assert_rows_match(actual, TorchEngine(backbone).embed(pixels))


def test_batch_is_halved_until_it_fits_in_gpu_memory(alexnet):
    pixels = np.stack(
        [alexnet.preprocessing.resize_image(create_image(seed)) for seed in range(256)]
    )
    runtime = TorchRuntime(ImageTower(alexnet), torch.device("cuda", 0), len(pixels))
    runtime.embed(pixels[:1])
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved(0) + 100_000_000
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info(0)[1], 0)
    try:
        actual = runtime.embed(pixels)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, 0)
    assert runtime.batch_size < len(pixels)
    assert_rows_match(actual, TorchEngine(alexnet).embed(pixels))


def test_network_that_overflows_float16_is_rejected(tmp_path):
    weights = save_places_checkpoint(path := tmp_path / "alexnet.pth.tar").state_dict()
    weights["features.0.weight"] *= 1e6
    torch.save(weights, path)
    backbone = fetch_backbone(str(path), setting="scene_feature")
    with pytest.raises(UserError, match="cosine similarity to fp32"):
        GpuPool(backbone, choose_device("cuda", threads=1))


def test_attention_network_trains_on_cuda():
    albums, events, _ = create_planted_albums(subjects=range(4), per_event=80)
    task, test = split_task(events)
    torch.cuda.reset_peak_memory_stats()
    allocated = torch.cuda.memory_allocated()
    trained_model = train_network(
        albums, task, create_label_vectors(events), replace(HYPERPARAMETERS, device="cuda")
    )
    assert torch.cuda.max_memory_allocated() > allocated
    assert compute_accuracy(trained_model.probabilities, events, test) > 0.95
