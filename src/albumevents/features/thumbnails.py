"""JPEG thumbnails for the gallery, created from the same decoded image as the embeddings."""

from collections.abc import Sequence

import pyarrow as pa

from albumevents.features.extract import Feature
from albumevents.features.preparation import (
    THUMBNAIL_LONG_SIDE,
    THUMBNAIL_QUALITY,
    THUMBNAIL_SHORT_SIDE,
    create_thumbnail,
)
from albumevents.features.store import FeatureSpace


class ThumbnailExtractor:
    """An extractor that stores each photo's thumbnail as JPEG bytes."""

    space = FeatureSpace(
        "thumbnail",
        {"sides": [THUMBNAIL_SHORT_SIDE, THUMBNAIL_LONG_SIDE], "jpeg_quality": THUMBNAIL_QUALITY},
    )
    runtime = "pillow"
    decode_side = THUMBNAIL_SHORT_SIDE
    prepare = staticmethod(create_thumbnail)
    input_shape = None

    def encode(self, prepared: Sequence[bytes]) -> pa.Array:
        return pa.array(prepared, pa.binary())


THUMBNAIL_FEATURE: Feature = (ThumbnailExtractor.space, lambda device: ThumbnailExtractor())
