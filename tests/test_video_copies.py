"""Re-encoded videos are copies; other videos of the same length and occasion are not."""

import numpy as np
import pytest
from clips import write_clip
from support import create_image

from albumevents.features.store import (
    FeatureSpace,
    FeatureStore,
    create_store_table,
    matrix_to_arrow,
)
from albumevents.grouping.copies import find_originals
from albumevents.library.catalog.scan import scan_directory

ORIGINAL_TIME, LATER_TIME = "2024-07-12T18:00:00Z", "2024-07-12T18:20:00Z"


def write_video(path, seeds, size, creation_time, key_frame_interval):
    frames = [create_image(seed, (384, 256)).resize(size) for seed in seeds]
    tags = creation_time and {"creation_time": creation_time}
    write_clip(path, frames, seconds=4, codec="libx264", tags=tags, keys=key_frame_interval)


@pytest.mark.parametrize(
    ("name", "seeds", "creation_time", "is_copy"),
    [
        ("WhatsApp/VID-20240712-WA0001.mp4", range(8), None, True),
        ("Exports/party.mp4", range(8), LATER_TIME, True),
        ("DCIM/MVI_0002.mp4", range(8), ORIGINAL_TIME, True),
        ("WhatsApp/VID-20240712-WA0001.mp4", range(8, 16), None, False),
        ("Phone/clip.mp4", range(8, 16), ORIGINAL_TIME, False),
        ("Phone/same opening.mp4", [0, *range(9, 16)], LATER_TIME, False),
        ("DCIM/MVI_0002.mp4", range(8), LATER_TIME, False),
    ],
)
def test_find_originals_compares_video_frames(tmp_path, name, seeds, creation_time, is_copy):
    root, original_name = tmp_path / "photos", "DCIM/MVI_0001.mp4"
    write_video(root / original_name, range(8), (384, 256), ORIGINAL_TIME, key_frame_interval=5)
    write_video(root / name, seeds, (192, 128), creation_time, key_frame_interval=100)
    catalog = scan_directory(root, cache=tmp_path / "cache").catalog
    embeddings = FeatureStore(tmp_path / "store", FeatureSpace("identical", {}))
    with embeddings.create_writer("test") as writer:
        vectors = np.full((2, 4), 0.5, np.float16)
        writer.add(create_store_table(catalog["photo_hash"].to_pylist(), matrix_to_arrow(vectors)))
    for _ in range(2):  # The second call reads the stored fingerprints.
        original_rows = find_originals(catalog, embeddings, root=root, within_directories=False)
        paths = catalog["path"].take(original_rows).to_pylist()
        assert paths == [original_name, original_name if is_copy else name]
