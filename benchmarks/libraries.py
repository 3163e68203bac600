"""Build directories of photos at the resolutions that the benchmarks time."""

import io
from functools import cache

import numpy as np
from PIL import Image

from albumevents.research.demo import draw_demo

SIZES = {"500 px": (500, 375), "12 MP": (4000, 3000)}


def list_source_photos(directory, temp_directory):
    """Return the JPEG paths under `directory`, or those of new synthetic drawings if it is None."""
    if directory is None:
        directory = temp_directory / "drawings"
        draw_demo(directory)
    return sorted(directory.rglob("*.jpg"))


def build_library(sources, directory, size, count, suffix=".jpg", album_size=50):
    """Write `count` distinct files of `size` pixels from `sources`, and return their paths."""
    encode_source = cache(lambda source: ENCODERS[suffix](load_resized(source, size)))
    paths = [
        directory / f"{index // album_size:03}" / f"{index:05}{suffix}" for index in range(count)
    ]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Decoders skip this empty box, which gives a repeated image a distinct hash.
        box = b"\0\0\0\x10free" + b"%08d" % index
        path.write_bytes(encode_source(sources[index % len(sources)]) + box)
    return paths


def load_resized(source, size):
    """Return `source` at `size`. Large images get noise, so that they compress like a camera's."""
    image = Image.open(source).convert("RGB").resize(size)
    if image.width <= 1000:
        return image
    return Image.fromarray((np.asarray(image) + create_noise(size)).clip(0, 255).astype(np.uint8))


@cache
def create_noise(size):
    return np.random.default_rng(0).normal(0, 4, (*size[::-1], 1)).round().astype(np.int16)


def encode_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue()


def encode_heic(image):
    """Return `image` as HEIC, with a 320 px thumbnail that is too small for the model."""
    import pillow_heif

    options = {"quality": 50, "thumbnails": [320], "enc_params": {"preset": "ultrafast"}}
    pillow_heif.from_pillow(image).save(file := io.BytesIO(), **options)
    return file.getvalue()


ENCODERS = {".jpg": encode_jpeg, ".heic": encode_heic}
