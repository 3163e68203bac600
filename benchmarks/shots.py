"""Evaluate duplicate and junk detection on the directory that ALBUMEVENTS_TEST_DATA names.

The photos are real, their duplicates are recompressions, and the junk images are synthetic.
"""

import argparse
import io
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from albumevents.config import BACKBONE
from albumevents.features.embedding import create_embedding_features
from albumevents.features.extract import extract_features
from albumevents.features.fetch import fetch_backbone
from albumevents.features.fingerprints import compare_fingerprints, compute_fingerprint
from albumevents.features.preparation import SourcePhoto
from albumevents.features.store import FeatureStore, arrow_to_matrix
from albumevents.features.thumbnails import ThumbnailExtractor
from albumevents.grouping.copies import MAX_PHOTO_DIFFERENCE, MIN_COPY_COSINE
from albumevents.grouping.shots import JunkClassifier, get_junk_names
from albumevents.storage.files import compute_file_hash
from albumevents.storage.tables import read_table

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from junk_images import KINDS

DATA = Path(os.environ["ALBUMEVENTS_TEST_DATA"])
# Scale, JPEG quality, and the camera's shift as a fraction of the width.
VARIANTS = [(0.8, 70, 0), (0.5, 60, 0), (0.32, 40, 0), (0.8, 70, 0.01), (0.8, 70, 0.02)]


def list_photos(*directories):
    return [
        path
        for directory in directories
        for path in sorted((DATA / directory).rglob("*.[jJ][pP][gG]"))
    ]


def recompress_photo(path, scale, quality, shift=0):
    image = SourcePhoto(path.read_bytes(), 500).get_image()
    box = image.width * shift, 0, image.width, image.height * (1 - shift)
    size = round(image.width * scale), round(image.height * scale)
    image.resize(size, Image.Resampling.LANCZOS, box).save(
        file := io.BytesIO(), "JPEG", quality=quality
    )
    return file.getvalue()


def compute_fingerprints(files):
    thumbnails = (ThumbnailExtractor().prepare(SourcePhoto(data, 336)) for data in files)
    return np.array([compute_fingerprint(thumbnail) for thumbnail in thumbnails])


def evaluate_fingerprints():
    paths = list_photos("real_albums/photos", "albums", "trips")
    originals = compute_fingerprints(path.read_bytes() for path in paths)
    for variant in VARIANTS:
        distances = compare_fingerprints(
            originals, compute_fingerprints(recompress_photo(path, *variant) for path in paths)
        )
        quantiles = np.quantile(distances, [0.01, 0.5, 0.99], method="lower").round(2)
        match_count = (distances <= MAX_PHOTO_DIFFERENCE).sum()
        print(f"{variant}: {match_count} of {len(paths)} match; {quantiles}")
    min_distances = [
        compare_fingerprints(originals[index + 1 :], originals[[index]]).min()
        for index in range(len(originals) - 1)
    ]
    nearest = [
        (round(float(min_distances[index]), 2), paths[index].name)
        for index in np.argsort(min_distances)[:4]
    ]
    match_count = np.less_equal(min_distances, MAX_PHOTO_DIFFERENCE).sum()
    print(f"Distinct photos: {match_count} match; {nearest}")


def evaluate_embeddings(store, temp_directory):
    backbone, random, real_paths = (
        fetch_backbone(BACKBONE),
        Random(0),
        list_photos("real_albums/photos"),
    )

    def embed_photos(paths):
        hashes = [compute_file_hash(path) for path in paths]
        features = create_embedding_features([backbone])
        extract_features(dict(zip(hashes, paths, strict=True)), features, store=store, threads=1)
        return FeatureStore(store, backbone.image_space).read_vectors(hashes)

    def print_junk_counts(title, vectors):
        kinds = Counter(
            get_junk_names(JunkClassifier(backbone).predict_kinds(vectors)[:, 0]).to_pylist()
        )
        print(
            f"Junk in {title}: {len(vectors) - kinds.pop(None, 0)} of {len(vectors)}", dict(kinds)
        )

    for kind in KINDS:
        paths = [temp_directory / f"{kind.__name__}{index}.jpg" for index in range(6)]
        for path in paths:
            kind(random, Image.open(random.choice(real_paths)).convert("RGB")).save(
                path, quality=85
            )
        print_junk_counts(f"synthetic {kind.__name__}", embed_photos(paths))
    print_junk_counts("scenes", embed_photos(sorted((DATA / "scenes/train").rglob("*.*"))))
    for name in ("libraries", "embeddings"):
        table = read_table(DATA / f"real_albums/{name}.parquet")
        print_junk_counts(name, vectors := arrow_to_matrix(table["embedding"].combine_chunks()))
    max_cosines = np.triu(vectors @ vectors.T, 1).max(axis=0)
    for cosine in (MIN_COPY_COSINE, 0.85, 0.9, 0.95):
        print(
            f"A cosine of {cosine} alone would merge {(max_cosines >= cosine).sum()} of"
            f" {len(max_cosines)}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, help="a feature store to reuse")
    options = parser.parse_args()
    evaluate_fingerprints()
    with tempfile.TemporaryDirectory() as temp_directory:
        evaluate_embeddings(options.store or Path(temp_directory), Path(temp_directory))


if __name__ == "__main__":
    main()
