"""Whole runs with the default model."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from faults import prepend_python_path
from PIL import Image
from support import create_image, make_library, read_csv, run_snakemake, save_image

from albumevents.api import label_photos
from albumevents.research.demo import draw_demo
from albumevents.storage.files import compute_file_hash

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_backbone")]

# Imported by every process, this module logs and blocks all network access.
NO_NETWORK = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        with open({record!r}, "a") as record:
            print(event, arguments, file=record)
        raise OSError("no network")
sys.addaudithook(refuse)
"""


def read_album_events(results):
    return {row["album"]: row["event"] for row in read_csv(results / "albums.csv")}


def test_demo_trains_evaluates_and_labels_offline(tmp_path):
    record = tmp_path / "network.txt"
    (tmp_path / "sitecustomize.py").write_text(NO_NETWORK.format(record=str(record)))
    # Clear the opt-out variables and CI: the package itself must disable telemetry.
    cleared_variables = dict.fromkeys(
        ["CI", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_DISABLE_TELEMETRY"], ""
    )
    env = {**prepend_python_path(tmp_path), **cleared_variables}
    output = run_snakemake(tmp_path, env=env, methods="[model, zero-shot]")
    assert "synthetic drawings" in output
    demo = tmp_path / "results/demo"
    actual_events = read_album_events(demo)
    assert len(actual_events) == 24
    assert actual_events == {album: album.split("-")[1] for album in actual_events}
    assert {row["data"] for row in read_csv(demo / "evaluation/methods.csv")} == {
        "the synthetic demo"
    }

    # The model labels drawings that it has not seen, and so does the text alone.
    draw_demo(tmp_path / "new", albums_per_event=1, seed=1)
    save_image(create_image(0), tmp_path / "new/synthetic-unknown/blur.jpg")
    truth = []
    for index, album in enumerate(sorted((tmp_path / "new").glob("*/"))):
        truth.append(album.name.split("-")[1])
        album.rename(album.with_name(str(index)))
    assert len(truth) == 5
    for options in ({"model": demo / "model"}, {}):
        assert label_photos(tmp_path / "new", **options).albums["event"].to_pylist() == truth
    assert not record.exists(), record.read_text()


API = """
from albumevents.api import label_photos
from albumevents.search import search
print(len(label_photos("photos", events="events.yaml").photos), len(search("a cake").photos))
"""


def test_cli_search_and_api_open_no_connection(tmp_path):
    record = tmp_path / "network.txt"
    (tmp_path / "sitecustomize.py").write_text(NO_NETWORK.format(record=str(record)))
    # Clear the opt-out variables and CI: the package itself must disable telemetry.
    opt_outs = ("CI", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "DO_NOT_TRACK")
    env = {k: v for k, v in os.environ.items() if k not in opt_outs and "TELEMETRY" not in k}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tmp_path), env.get("PYTHONPATH")]))

    def run_python(*arguments):
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, env=env, text=True
        )

    make_library(tmp_path / "photos", photos=1)
    (tmp_path / "events.yaml").write_text("party: balloons\nwalk: a path")
    run_python("-m", "albumevents.cli", "annotate", "photos", "--events", "events.yaml")
    assert len(read_csv(tmp_path / "results/photos.csv")) == 2
    assert "one/0.jpg" in run_python("-m", "albumevents.cli", "search", "a cake")
    assert run_python("-c", API) == "2 2\n"
    assert not record.exists(), record.read_text()

    # Positive control: the network guard blocks this look-up.
    with pytest.raises(subprocess.CalledProcessError):
        run_python("-c", "import socket; socket.getaddrinfo('localhost', 0)")
    assert "getaddrinfo" in record.read_text()


def test_workflow_classifies_real_albums_with_cufed_vocabulary(tmp_path, real_data):
    store = tmp_path.parent / "real-store"
    albums = sorted((real_data / "albums").glob("*/*"))
    for index, album in enumerate(albums):  # The original directory names would leak the labels.
        shutil.copytree(album, tmp_path / "photos" / str(index))
    run_snakemake(tmp_path, photos="photos", events="cufed", store=store)
    actual_events = read_album_events(tmp_path / "results")
    assert len(actual_events) >= 4
    assert actual_events == {str(index): album.parent.name for index, album in enumerate(albums)}


def test_workflow_assigns_no_event_to_room_photos(tmp_path, real_data):
    for room_name in ("Office", "Bedroom"):
        (tmp_path / "rooms" / room_name).mkdir(parents=True)
        for path in (real_data / "scenes/train" / room_name).iterdir():
            shutil.copyfile(path, tmp_path / "rooms" / room_name / path.name)
    run_snakemake(tmp_path, photos="rooms", events="pec")
    assert read_album_events(tmp_path / "results") == {"Bedroom": "unknown", "Office": "unknown"}


def test_workflow_labels_mixed_directory_of_event_and_non_event_photos(tmp_path, real_data):
    (directory := tmp_path / "mixed").mkdir()
    truth = {}
    for path in (real_data / "albums").rglob("*.jpg"):
        truth[name := f"{compute_file_hash(path)[:12]}.jpg"] = path.parent.parent.name
        shutil.copyfile(path, directory / name)
    noise = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    save_image(Image.fromarray(noise), directory / "noise.png")
    photos = label_photos(directory, events="cufed", store=tmp_path.parent / "real-store").photos
    actual_events = dict(zip(photos["path"].to_pylist(), photos["event"].to_pylist(), strict=True))
    assert actual_events.pop("noise.png") == "unknown"
    assert np.mean([actual_events[name] == event for name, event in truth.items()]) >= 0.9
