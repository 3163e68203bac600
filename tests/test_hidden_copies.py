"""The smaller copies of a hidden photo stay hidden under every setting."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from metadata_support import build_exif, write_takeout_sidecar
from PIL import Image
from support import create_image, save_image

from albumevents.api import label_photos
from albumevents.grouping.shots import JunkClassifier

OLD_TIME, NEW_TIME = datetime(2020, 5, 1, 10), datetime(2023, 5, 1, 10)
VISIBLE_COUNT = 40


def save_photo(path, seed, capture_time):
    exif = build_exif(DateTimeOriginal=f"{capture_time:%Y:%m:%d %H:%M:%S}")
    save_image(create_image(seed, (192, 128)), path, exif=exif)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Create a library in which two hidden 2020 photos have EXIF-less copies in a 2023 album."""
    root = tmp_path_factory.mktemp("library") / "photos"
    for index in range(VISIBLE_COUNT):
        save_photo(root / f"New/visible-{index}.jpg", index, NEW_TIME + timedelta(minutes=index))
    for index, mark in enumerate(["inLockedFolder", "archived"]):
        original, capture_time = (
            root / f"Old/secret-{index}.jpg",
            OLD_TIME + timedelta(minutes=index),
        )
        save_photo(original, 100 + index, capture_time)
        write_takeout_sidecar(original.with_suffix(".jpg.json"), capture_time, **{mark: True})
        copy_path = root / f"New/secret_20230501_10{index}530.jpg"
        save_image(Image.open(original).resize((144, 96)), copy_path, quality=90)
    return root


def assert_only_copies_are_hidden(library, tiny_model, **settings):
    store = library.with_name("store")
    labels = label_photos(library, backbone=str(tiny_model), store=store, threads=1, **settings)
    expected = {f"New/visible-{index}.jpg" for index in range(VISIBLE_COUNT)}
    assert set(labels.photos["path"].to_pylist()) == expected


@pytest.mark.parametrize("settings", [{"quick": True}, {"limit": 1}, {"group_by": "folder"}])
def test_label_photos_omits_copies_of_hidden_photos(library, tiny_model, settings):
    assert_only_copies_are_hidden(library, tiny_model, **settings)


def test_label_photos_omits_copies_of_hidden_documents(library, tiny_model, monkeypatch):
    monkeypatch.setattr(JunkClassifier, "predict_kinds", lambda _, rows: np.ones((len(rows), 1)))
    assert_only_copies_are_hidden(library, tiny_model)
