"""The memory, time and GPUs that jobs request from a cluster."""

import pytest
from support import make_library

from albumevents.config import load_settings
from albumevents.pipeline.planning import build_run_context
from albumevents.workflow.resources import RESOURCE_FORMULAS, ResourceEstimator


def estimate_resources(kind, photos=0, attempt=1, config=None, **options):
    resources = ResourceEstimator(load_settings(config or {}), photos).get_resources(
        kind, **options
    )
    return [resources[name](None, attempt) for name in ("mem_mb", "runtime")] + [resources["gpu"]]


@pytest.mark.parametrize(
    ("kind", "photos", "gigabytes", "seconds"),
    [
        ("labelling", 1_000_000, 1.87, 46),
        ("comparing", 1_000_000, 2.27, 14),
        ("gallery", 1_000_000, 1.49, 75),
        ("training", 79_664, 2.9, 91),
        ("extraction", 100_000, 2.8, 3030),
    ],
)
def test_first_attempt_estimate_covers_measured_peak_memory(kind, photos, gigabytes, seconds):
    megabytes, minutes, _ = estimate_resources(kind, photos)
    assert 1100 * gigabytes < megabytes < 3000 * gigabytes
    assert 60 * minutes > 2 * seconds


@pytest.mark.parametrize("kind", RESOURCE_FORMULAS)
def test_each_retry_doubles_memory_and_time(kind):
    first = estimate_resources(kind, 5000)
    assert estimate_resources(kind, 5000, attempt=3) == [4 * first[0], 4 * first[1], 0]


def test_sharding_divides_runtime_estimate_but_not_memory():
    assert estimate_resources("extraction", 1_000_000, sharded=True) == [5300, 3030, 0]
    assert estimate_resources("extraction", 1_000_000, config={"shards": 10}, sharded=True) == [
        5300,
        330,
        0,
    ]


def test_paper_features_get_more_memory():
    assert estimate_resources("training", 79_664, config={"preset": "paper"})[0] > 5800


@pytest.mark.parametrize(("device", "gpus"), [("auto", 0), ("cpu", 0), ("cuda", 1)])
def test_only_gpu_rules_under_cuda_request_a_gpu(device, gpus):
    assert estimate_resources("extraction", config={"device": device}, gpu=True)[2] == gpus
    assert estimate_resources("labelling", config={"device": device})[2] == 0


@pytest.mark.parametrize("key", ["photos", "dataset"])
def test_planning_counts_the_photos(tmp_path, key):
    directory = make_library(
        tmp_path / "data", [f"{event}/{n}" for event in "ab" for n in range(3)]
    )
    settings = load_settings({key: directory, "results": tmp_path / "results"})
    assert build_run_context(settings).photo_count == 18
