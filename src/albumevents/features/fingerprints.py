"""Small greyscale images that distinguish a copy of a photo from another frame of its scene.

Embeddings cannot: recompression changes one more than the next frame of a burst does.
"""

import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from albumevents.errors import UnreadablePhotoError
from albumevents.features.extract import extract_features
from albumevents.features.store import (
    FeatureSpace,
    FeatureStore,
    create_store_table,
    matrix_to_arrow,
)
from albumevents.features.thumbnails import THUMBNAIL_FEATURE, ThumbnailExtractor
from albumevents.library.formats.images import translate_read_errors
from albumevents.library.formats.video import read_video_frames
from albumevents.storage.arrays import Floats
from albumevents.storage.files import compute_content_hash
from albumevents.storage.shards import read_shard_files

SIDE = 32
PHOTO_SPACE = FeatureSpace("fingerprint", {"side": SIDE, "of": ThumbnailExtractor.space.identity})
VIDEO_TIMESTAMPS, VIDEO_FRAME_SIDE = (0.0, 1.0, 3.0), 256
VIDEO_SPACE = FeatureSpace("video_fingerprint", {"side": SIDE, "seconds": list(VIDEO_TIMESTAMPS)})
# An image whose grey levels have a lower standard deviation is blank, and matches no other.
MIN_STANDARD_DEVIATION = 4
Fingerprints = NDArray[np.float16]


def compute_fingerprint(thumbnail: bytes) -> Fingerprints:
    """Return the log aspect ratio of the JPEG `thumbnail`, then its `SIDE * SIDE` grey levels."""
    return _compute_image_fingerprint(Image.open(io.BytesIO(thumbnail), formats=("JPEG",)))


def _compute_image_fingerprint(image: Image.Image) -> Fingerprints:
    resized = image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    return np.append(np.log(image.width / image.height), np.asarray(resized)).astype(np.float16)


def compare_fingerprints(first: Fingerprints, second: Fingerprints) -> Floats:
    """Return the maximum pixel difference of each pair of rows, in standard deviations.

    The maximum detects a burst in which only a face moves. The result is infinite if the aspect
    ratios differ or either image is blank.
    """
    is_comparable, standardized = np.abs(first[:, 0] - second[:, 0]) < 0.02, []
    for pixels in (first[:, 1:].astype(np.float32), second[:, 1:].astype(np.float32)):
        deviation = pixels.std(axis=1, keepdims=True)
        is_comparable &= deviation[:, 0] >= MIN_STANDARD_DEVIATION
        standardized.append(
            (pixels - pixels.mean(axis=1, keepdims=True))
            / np.maximum(deviation, MIN_STANDARD_DEVIATION)
        )
    return np.where(is_comparable, np.abs(standardized[0] - standardized[1]).max(axis=1), np.inf)


def load_photo_fingerprints(photos: Mapping[str, Path], store: Path) -> Fingerprints:
    """Return one fingerprint row for each of `photos`, which maps content hashes to paths.

    Missing fingerprints are computed from the thumbnails and added to `store`, so a run with a
    gallery decodes no photo twice. The row of an unreadable photo is zero.
    """
    fingerprint_store = FeatureStore(store, PHOTO_SPACE)
    thumbnail_store = FeatureStore(store, ThumbnailExtractor.space)
    if missing_hashes := set(photos) - fingerprint_store.locate_keys(set(photos)).keys():
        if without_thumbnail := missing_hashes - thumbnail_store.locate_keys(missing_hashes).keys():
            originals = {key: photos[key] for key in sorted(without_thumbnail)}
            extract_features(originals, [THUMBNAIL_FEATURE], store=store, threads=1, device="cpu")
        with fingerprint_store.create_writer("pillow") as writer:
            for _, shard in read_shard_files(
                sorted(set(thumbnail_store.locate_keys(missing_hashes).values()))
            ):
                pairs = zip(shard["key"].to_pylist(), shard["value"], strict=True)
                if computed := {
                    key: compute_fingerprint(jpeg.as_py())
                    for key, jpeg in pairs
                    if key in missing_hashes
                }:
                    writer.add(
                        create_store_table(
                            list(computed), matrix_to_arrow(np.array(list(computed.values())))
                        )
                    )
                    missing_hashes -= computed.keys()
    fingerprints = np.zeros((len(photos), 1 + SIDE * SIDE), np.float16)
    if stored_hashes := [key for key in photos if key not in missing_hashes]:
        fingerprints[[key not in missing_hashes for key in photos]] = fingerprint_store.read_matrix(
            stored_hashes
        )
    return fingerprints


def load_video_fingerprints(videos: Mapping[str, Path], store: Path) -> Fingerprints:
    """Return the fingerprints of the frames at `VIDEO_TIMESTAMPS` of `videos`, which maps hashes.

    The shape is (videos, timestamps, values). Missing fingerprints are computed and added to
    `store`. Those of a video that is unreadable or has changed are blank.
    """
    feature_store = FeatureStore(store, VIDEO_SPACE)
    stored_hashes = set(feature_store.locate_keys(set(videos)))
    if missing_hashes := sorted(videos.keys() - stored_hashes):
        with feature_store.create_writer("pyav") as writer:
            for video_hash in missing_hashes:
                if (
                    values := _compute_video_fingerprint(videos[video_hash], video_hash)
                ) is not None:
                    writer.add(create_store_table([video_hash], matrix_to_arrow(values[None])))
                    stored_hashes.add(video_hash)
    fingerprints = np.zeros((len(videos), len(VIDEO_TIMESTAMPS) * (1 + SIDE * SIDE)), np.float16)
    if hashes := [video_hash for video_hash in videos if video_hash in stored_hashes]:
        fingerprints[[key in stored_hashes for key in videos]] = feature_store.read_matrix(hashes)
    return fingerprints.reshape(len(videos), len(VIDEO_TIMESTAMPS), -1)


def compare_video_fingerprints(first: Fingerprints, second: Fingerprints) -> Floats:
    """Return the median of the frames' `differences` for each pair of videos.

    The median tolerates one frame that is blank, or shifted by a change of frame rate.
    """
    value_count = first.shape[-1]
    frame_differences = compare_fingerprints(
        first.reshape(-1, value_count), second.reshape(-1, value_count)
    )
    medians: Floats = np.median(frame_differences.reshape(len(first), -1), axis=1)
    return medians


def _compute_video_fingerprint(path: Path, video_hash: str) -> Fingerprints | None:
    with suppress(UnreadablePhotoError), translate_read_errors(), path.open("rb") as file:
        frames = read_video_frames(file, VIDEO_TIMESTAMPS, VIDEO_FRAME_SIDE)
        if compute_content_hash(file) == video_hash:
            return np.concatenate([_compute_image_fingerprint(frame) for frame in frames])
    return None
