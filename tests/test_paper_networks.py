"""The `paper` preset's loaders, on files of the real formats."""

import http.server
import shutil
import threading
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import timm
import torch
from PIL import Image
from support import create_image, save_image, skip_unless_ci
from tiny_models import save_places_checkpoint
from torchvision import transforms

from albumevents.errors import UserError
from albumevents.features.embedding import create_embedding_features
from albumevents.features.extract import extract_features
from albumevents.features.fetch import fetch_backbone
from albumevents.features.store import FeatureStore
from albumevents.storage.files import compute_file_hash

pytestmark = pytest.mark.slow

fetch = partial(fetch_backbone, setting="scene_feature")


@pytest.fixture
def paths(tmp_path):
    return [
        save_image(create_image(n, size), tmp_path / f"{n}.png")
        for n, size in enumerate([(400, 300), (300, 450)])
    ]


def extract_vectors(network, paths):
    photos, store = {compute_file_hash(path): path for path in paths}, paths[0].parent / "store"
    extract_features(photos, create_embedding_features([network]), store=store, threads=2)
    return FeatureStore(store, network.image_space).read_vectors(list(photos))


def assert_same(vectors, truth):
    assert vectors.shape == truth.shape
    assert torch.cosine_similarity(torch.tensor(vectors), truth).min() > 0.995


@pytest.mark.parametrize(
    ("architecture", "classes"), [("alexnet", 365), ("resnet18", 205), ("densenet121", 365)]
)
@torch.no_grad()
def test_places_network_returns_last_hidden_layer(tmp_path, paths, architecture, classes):
    network = save_places_checkpoint(tmp_path / "places.pth.tar", architecture, classes)
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    prepare = transforms.Compose(
        [*steps, transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    )
    recorded_calls = []
    *_, last = network.modules()
    last.register_forward_pre_hook(lambda _, inputs: recorded_calls.extend(inputs))
    network(torch.stack([prepare(Image.open(path)) for path in paths]))
    assert_same(extract_vectors(fetch(str(tmp_path / "places.pth.tar")), paths), recorded_calls[0])


@torch.no_grad()
def test_vgg16_network_returns_fc7_activations(paths):
    try:
        network = fetch("timm/vgg16.tv_in1k")
    except UserError as error:
        skip_unless_ci(str(error))
    model = timm.create_model("vgg16.tv_in1k", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    truth = model(torch.stack([prepare(Image.open(path)) for path in paths]))
    assert truth.shape == (2, 4096)
    batch_vectors = extract_vectors(network, paths)
    assert_same(batch_vectors, truth)
    shutil.rmtree(paths[0].parent / "store")
    assert extract_vectors(network, paths[1:]).tolist() == batch_vectors[1:].tolist()


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("is_zip", [True, False])
def test_loading_checkpoint_executes_no_code(tmp_path, paths, is_zip):
    checkpoint = {"arch": Payload(tmp_path / "ran")}
    torch.save(checkpoint, tmp_path / "alexnet.pth", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(UserError, match="Cannot load the model"):
        extract_vectors(fetch(str(tmp_path / "alexnet.pth")), paths)
    assert not (tmp_path / "ran").exists()


def test_checkpoint_is_downloaded_once_and_never_replaced(tmp_path):
    (tmp_path / "a.pth").write_text("weights")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        fetched_network = fetch(f"{url}/a.pth")
        with pytest.raises(UserError, match=r"404.*set `scene_feature` to its path"):
            fetch(f"{url}/absent.pth")
        server.shutdown()
    assert fetch(f"{url}/a.pth") == fetched_network
    assert fetched_network.image_space == fetch(str(tmp_path / "a.pth")).image_space
    with pytest.raises(UserError, match="and other is needed"):
        fetch(str(tmp_path / "a.pth"), "other")


def test_precomputed_features_are_normalized_and_missing_rows_rejected(tmp_path, paths):
    table = pa.table(
        {"photo_hash": [compute_file_hash(path) for path in paths[::-1]], "value": [[3, 4], [1, 0]]}
    )
    pq.write_table(table, tmp_path / "mine.parquet")
    network = fetch(str(tmp_path / "mine.parquet"))
    np.testing.assert_allclose(extract_vectors(network, paths), [[1, 0], [0.6, 0.8]], atol=1e-3)
    with pytest.raises(UserError, match="has no row for"):
        extract_vectors(network, [save_image(create_image(9), tmp_path / "other.png")])
