"""The two visual features of Cao et al.: a LAB histogram and SIFT descriptors."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from albumevents.features.device import Device
from albumevents.features.extract import Feature
from albumevents.features.preparation import SourcePhoto
from albumevents.features.store import FeatureSpace

LONG_SIDE = 320
LAB_BINS = (4, 8, 8)
# The a and b channels are clipped to this distance from grey, which photos rarely exceed.
MAX_CHROMA = 64
MAX_SIFT_KEYPOINTS = 256
SIFT_LENGTH = 128


@dataclass(frozen=True, eq=False)
class AppearanceExtractor:
    """Stores the flattened output of `compute_descriptor` as a list of `dtype`."""

    space: FeatureSpace
    compute_descriptor: Callable[[Image.Image], NDArray[np.generic]]
    dtype: pa.DataType
    runtime: str = "opencv cpu"
    decode_side: int = LONG_SIDE
    input_shape = None

    def prepare(self, photo: SourcePhoto) -> NDArray[np.generic]:
        import cv2

        cv2.setNumThreads(1)  # Parallelism is across photos, one for each core.
        image = photo.get_image()
        size = [max(1, round(length * LONG_SIDE / max(image.size))) for length in image.size]
        return self.compute_descriptor(
            image.resize((size[0], size[1]), Image.Resampling.BILINEAR)
        ).ravel()

    def encode(self, prepared: Sequence[NDArray[np.generic]]) -> pa.Array:
        return pa.array(prepared, pa.list_(self.dtype))

    def create_extractor(self, device: Device) -> "AppearanceExtractor":
        return self


def compute_lab_histogram(image: Image.Image) -> NDArray[np.float32]:
    """Return the fraction of the pixels of an RGB `image` in each bin, with shape `LAB_BINS`."""
    import cv2

    low, high = 128 - MAX_CHROMA, 128 + MAX_CHROMA
    lab = cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2LAB)
    lab[..., 1:] = lab[..., 1:].clip(low, high - 1)
    counts = cv2.calcHist([lab], [0, 1, 2], None, LAB_BINS, [0, 256, low, high, low, high])
    return np.asarray(counts / counts.sum(), np.float32)


def compute_sift_descriptors(image: Image.Image) -> NDArray[np.uint8]:
    """Return the SIFT descriptors of `image`, with shape (keypoints, 128), empty if it is blank."""
    import cv2

    _, descriptors = cv2.SIFT.create(MAX_SIFT_KEYPOINTS).detectAndCompute(
        np.asarray(image.convert("L")), None
    )
    return (
        np.empty((0, SIFT_LENGTH), np.uint8)
        if descriptors is None
        else descriptors.astype(np.uint8)
    )


APPEARANCE_EXTRACTORS = {
    "colour": AppearanceExtractor(
        FeatureSpace("colour", {"side": LONG_SIDE, "bins": LAB_BINS, "chroma": MAX_CHROMA}),
        compute_lab_histogram,
        pa.float32(),
    ),
    "sift": AppearanceExtractor(
        FeatureSpace("sift", {"side": LONG_SIDE, "points": MAX_SIFT_KEYPOINTS}),
        compute_sift_descriptors,
        pa.uint8(),
    ),
}


def select_appearance_features(cues: Collection[str]) -> list[Feature]:
    """Return the features for those of `colour` and `sift` that are in `cues`."""
    return [
        (extractor.space, extractor.create_extractor)
        for cue, extractor in APPEARANCE_EXTRACTORS.items()
        if cue in cues
    ]
