"""Multi-GPU scheduling and failover, simulated on the CPU with a fake `torch.cuda`."""

import threading
from collections import Counter
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch
from PIL import Image
from support import compute_reference_embeddings, make_library

from albumevents.errors import UserError
from albumevents.features import device
from albumevents.features import gpus as gpu_pool
from albumevents.features.device import choose_device
from albumevents.features.embedding import create_embedding_features
from albumevents.features.extract import extract_features
from albumevents.features.reference_check import SAMPLE_COUNT
from albumevents.features.store import FeatureStore
from albumevents.features.towers import ImageTower
from albumevents.storage.files import compute_file_hash

NO_KERNEL_ERROR = RuntimeError(
    "CUDA error: no kernel image is available for execution on the device"
)
BUSY_ERROR = RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
OUT_OF_MEMORY_ERROR = torch.OutOfMemoryError("CUDA out of memory")
FAULTS = [
    ("starting", NO_KERNEL_ERROR),
    ("starting", BUSY_ERROR),
    ("loading", OUT_OF_MEMORY_ERROR),
    ("loading", BUSY_ERROR),
    ("checking", OUT_OF_MEMORY_ERROR),
    ("checking", -1),
    ("checking", torch.nan),
    ("running", OUT_OF_MEMORY_ERROR),
    ("running", RuntimeError("CUDA error: unspecified launch failure")),
    ("running", torch.nan),
]


class FakeMachine:
    """Fakes `torch.cuda`. Each batch asserts that its model, input and device share one GPU."""

    def __init__(self, patch, gpus, *, starting=(), loading=(), checking=(), running=()):
        """The keyword arguments map a GPU's index to the fault injected at that step."""
        self.loading, self.checking, self.running = dict(loading), dict(checking), dict(running)
        self.batch_counts, self.barrier = Counter(), None
        self.current = threading.local()
        original_to = torch.Tensor.to

        def move_tensor(tensor, *targets, **options):
            if targets and getattr(targets[0], "type", None) in ("cuda", "mps"):
                if targets[0].index in starting:
                    raise starting[targets[0].index]
                self.current.pixels = targets[0].index
                return tensor
            return original_to(tensor, *targets, **options)

        cuda = {
            "is_available": lambda: True,
            "device_count": lambda: gpus,
            "device": self.select_device,
            "Stream": lambda device: device,
            "stream": lambda stream: nullcontext(),
        }
        for name, fake in cuda.items():
            patch.setattr(torch.cuda, name, fake)
        patch.setattr(torch.Tensor, "to", move_tensor)
        patch.setattr(device, "_list_gpu_kinds", lambda: ["cuda"])
        patch.setattr(
            gpu_pool, "ImageTower", lambda backbone: FakeNetwork(self, ImageTower(backbone))
        )

    @contextmanager
    def select_device(self, selected_device):
        self.current.device = selected_device.index
        yield


class FakeNetwork:
    def __init__(self, machine, network):
        self.machine, self.network, self.gpu, self.image_count = machine, network, None, 0

    def __deepcopy__(self, _):
        return FakeNetwork(self.machine, self.network)

    def to(self, target=None, precision=None, memory_format=None):
        if target:
            if target.index in self.machine.loading:
                raise self.machine.loading[target.index]
            self.gpu = target.index
        return self

    def __call__(self, pixels):
        machine = self.machine
        if self.gpu is None:
            return self.network(pixels)
        assert machine.current.device == machine.current.pixels == self.gpu
        is_check = self.image_count < SAMPLE_COUNT
        fault = (machine.checking if is_check else machine.running).get(self.gpu)
        if isinstance(fault, Exception):
            raise fault
        self.image_count += len(pixels)
        if fault:
            return self.network(pixels) * fault
        if not is_check:
            machine.batch_counts[self.gpu] += 1
            if machine.barrier:
                machine.barrier.wait(timeout=300)
        return self.network(pixels)


def run_extraction(tmp_path, backbone, count, device="auto"):
    paths = sorted(make_library(tmp_path / "photos", ["one"], count).rglob("*.jpg"))
    photos = {compute_file_hash(path): path for path in paths}
    features = create_embedding_features([backbone])
    options = {"threads": 2, "batch_size": 2, "device": device}
    extract_features(photos, features, store=tmp_path / "store", **options)
    return paths, FeatureStore(tmp_path / "store", backbone.image_space).read_vectors(list(photos))


@pytest.mark.slow
def test_extraction_uses_all_gpus_concurrently(tmp_path, tiny_backbone, monkeypatch):
    machine = FakeMachine(monkeypatch, gpus=3)
    machine.barrier = threading.Barrier(3)  # No batch ends until each GPU has one.
    paths, vectors = run_extraction(tmp_path, tiny_backbone, 6)
    assert machine.batch_counts == {0: 1, 1: 1, 2: 1}
    assert_matches_reference(tiny_backbone, paths, vectors)


def assert_matches_reference(backbone, paths, vectors):
    expected = compute_reference_embeddings(backbone.directory, map(Image.open, paths))
    assert (vectors @ expected.T).argmax(axis=1).tolist() == list(range(len(paths)))
    np.testing.assert_allclose((vectors * expected).sum(axis=1), 1, atol=0.005)


@pytest.mark.parametrize(("step", "fault"), FAULTS)
def test_extraction_excludes_failing_gpu(tmp_path, tiny_backbone, monkeypatch, caplog, step, fault):
    machine = FakeMachine(monkeypatch, gpus=2, **{step: {0: fault}})
    assert_matches_reference(tiny_backbone, *run_extraction(tmp_path, tiny_backbone, 8))
    assert machine.batch_counts == {1: 4}
    assert caplog.text.count("excluding GPU 0") == 1


@pytest.mark.parametrize(("step", "fault"), FAULTS)
def test_extraction_falls_back_to_cpu_only_for_automatic_device(
    tmp_path, tiny_backbone, monkeypatch, step, fault
):
    machine = FakeMachine(monkeypatch, gpus=2, **{step: {0: fault, 1: fault}})
    with pytest.raises(UserError, match=r"set `device.*cpu"):
        run_extraction(tmp_path, tiny_backbone, 10, device="cuda")
    assert_matches_reference(tiny_backbone, *run_extraction(tmp_path, tiny_backbone, 10))
    assert not machine.batch_counts


def test_choose_device_selects_first_working_gpu(monkeypatch):
    FakeMachine(monkeypatch, gpus=3, starting={0: NO_KERNEL_ERROR})
    selected_device = choose_device(threads=2)
    assert (selected_device.gpus, selected_device.torch_name) == ((1, 2), "cuda:1")


@pytest.mark.parametrize(
    ("is_available", "faults", "expected_kind"),
    [(True, {}, "mps"), (True, {0: OUT_OF_MEMORY_ERROR}, "cpu"), (False, {}, "cpu")],
)
def test_choose_device_selects_mps_only_if_it_works(
    monkeypatch, is_available, faults, expected_kind
):
    FakeMachine(monkeypatch, gpus=0, starting=faults)
    monkeypatch.setattr(device, "_list_gpu_kinds", lambda: ["mps"])
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: is_available)
    assert choose_device(threads=2).kind == expected_kind
