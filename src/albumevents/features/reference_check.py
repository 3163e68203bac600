"""Compare a runtime's embeddings of sample images with those in float32."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from albumevents.features.preprocessing import Pixels, Preprocessing
from albumevents.storage.arrays import Floats, normalize_vectors

# Runtimes that reach this mean cosine to float32 share one store.
MIN_COSINE = 0.995
SAMPLE_COUNT, SAMPLE_SIDE, SHAPE_COUNT = 4, 448, 1500


def create_sample_pixels(preprocessing: Preprocessing) -> Pixels:
    """Return seeded model inputs of shape (SAMPLE_COUNT, side, side, 3).

    The images follow the dead leaves model, whose statistics are close to those of photos. No
    user's photo is used, so the choice of a runtime is the same for every library.
    """
    images = (_draw_dead_leaves(seed) for seed in range(SAMPLE_COUNT))
    return np.stack([preprocessing.resize_image(image) for image in images])


def compute_mean_cosine(vectors: Floats, reference: Floats) -> float:
    """Return the mean cosine between corresponding rows, or -1 if `vectors` is not finite."""
    if not np.isfinite(vectors).all():
        return -1.0
    return float((normalize_vectors(vectors) * normalize_vectors(reference)).sum(axis=1).mean())


def _draw_dead_leaves(seed: int) -> Image.Image:
    random, image = np.random.default_rng(seed), Image.new("RGB", (SAMPLE_SIDE, SAMPLE_SIDE))
    draw, palette = ImageDraw.Draw(image), random.normal(0, 25, (8, 3))
    for rank in range(1, SHAPE_COUNT):
        center = random.uniform(0, SAMPLE_SIDE, 2)
        radii = SAMPLE_SIDE * random.uniform(0.3, 1.2, 2) / rank**0.6
        colour = (random.uniform(20, 235) + random.choice(palette)).clip(0, 255)
        draw.ellipse([*(center - radii), *(center + radii)], tuple(map(int, colour)))
    smooth = np.asarray(image.filter(ImageFilter.GaussianBlur(1)))
    return Image.fromarray(random.normal(smooth, 6).clip(0, 255).astype(np.uint8))
