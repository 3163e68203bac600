import os

import pytest
from fake_flickr import FakeFlickrServer
from hypothesis import settings
from support import MODEL, get_real_data_directory, skip_unless_ci
from synthetic_flickr import TOWN
from tiny_models import save_tiny_model

from albumevents.errors import UserError
from albumevents.features.fetch import fetch_backbone
from albumevents.privacy import disable_telemetry

SLOW_FILE_SUFFIXES = (
    "_runs.py",
    "_slurm.py",
    "_stages.py",
    "_reruns.py",
    "_workflow.py",
    "_clusters.py",
)

disable_telemetry()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_user_cache(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    if "PYTEST_XDIST_WORKER" in os.environ:  # The workers share converted models.
        (models := tmp_path_factory.getbasetemp().parent / "models").mkdir(exist_ok=True)
        (cache / "models").symlink_to(models)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALBUMEVENTS_CACHE", str(cache))
        yield


@pytest.fixture(scope="session", autouse=True)
def unset_flickr_credentials():
    """Remove the developer's API key, without which no test can reach the real Flickr."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("FLICKR_API_KEY", raising=False)
        patch.delenv("FLICKR_API_SECRET", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def isolate_slurm():
    """Keep Snakemake's calls of `scontrol` away from the developer's cluster and from DNS."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", os.devnull)
        yield


@pytest.fixture
def flickr(monkeypatch):
    with FakeFlickrServer(TOWN) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The directory of a small SigLIP model with random weights."""
    return save_tiny_model(tmp_path_factory.mktemp("siglip"), "siglip")


@pytest.fixture(scope="session")
def tiny_backbone(tiny_model):
    return fetch_backbone(str(tiny_model))


@pytest.fixture(scope="session")
def real_backbone():
    try:
        return fetch_backbone(MODEL)
    except UserError as error:
        skip_unless_ci(str(error))


@pytest.fixture(scope="session")
def real_data():
    return get_real_data_directory()


def pytest_collection_modifyitems(items):
    """Run the slowest files first, so that the parallel workers finish at the same time."""
    items.sort(key=lambda item: not item.path.name.endswith(SLOW_FILE_SUFFIXES))
