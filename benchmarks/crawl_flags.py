"""Measure how often curation flags an album under its own event, and under each of the 21 others.

DATA holds `albums/<Event>/<album>/` and `sports8/`, as docs/benchmarks.md describes.
"""

import argparse
import csv
import os
import tempfile
from collections import defaultdict
from pathlib import Path

from albumevents.config import BACKBONE, Settings
from albumevents.features.embedding import create_embedding_features
from albumevents.features.extract import extract_features
from albumevents.features.fetch import fetch_backbone
from albumevents.features.phrases import load_background
from albumevents.features.prompts import encode_prompts
from albumevents.features.store import FeatureStore
from albumevents.recognition.vocabulary import load_vocabulary
from albumevents.recognition.zero_shot import TextClassifier, list_prompts
from albumevents.research.flickr.contact_sheet import MAX_SCORED_PHOTOS, get_flag, sample_evenly
from albumevents.storage.files import compute_file_hash

# The real albums' events that Flickr-22 also has, by directory name.
FLICKR22_EVENTS = {"Birthday": "birthday", "Graduation": "graduation"}


def load_sports_albums(directory, split):
    albums = defaultdict(list)
    with (directory / "albums.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["split"] == split:
                albums[row["event"], row["album"]].append(directory / row["path"])
    return [(event, paths) for (event, _), paths in albums.items()]


def evaluate_flags(title, albums, store):
    """Print how often `albums` are flagged under their true event, and under the other events."""
    backbone, texts = fetch_backbone(BACKBONE), (load_vocabulary("flickr22"), load_background())
    prompts = encode_prompts(backbone, list_prompts(*texts))
    classifier = TextClassifier.from_prompts(*texts, prompts, backbone.image_space)
    samples = [
        {compute_file_hash(path): path for path in sample_evenly(paths, MAX_SCORED_PHOTOS)}
        for _, paths in albums
    ]
    photos = {key: path for album in samples for key, path in album.items()}
    extract_features(
        photos, create_embedding_features([backbone]), store=store, threads=os.cpu_count()
    )
    true_event_flags, other_event_flags, min_evidence = [], [], Settings().min_evidence
    for (true_event, _), album in zip(albums, samples, strict=True):
        logits = FeatureStore(store, classifier.space).read_vectors(
            list(album), classifier.compute_logits
        )
        for event in classifier.events:
            is_flagged = bool(get_flag(logits, classifier.events, event, min_evidence))
            (true_event_flags if event == true_event else other_event_flags).append(is_flagged)
    print(
        f"{title}: flags {sum(true_event_flags)} of {len(true_event_flags)} right titles", end=", "
    )
    print(f"{sum(other_event_flags)} of {len(other_event_flags)} wrong ones")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["train", "test"], default="train")
    parser.add_argument("--store", type=Path, help="a feature store to reuse")
    options = parser.parse_args()
    real_albums = [
        (event, sorted(album.iterdir()))
        for directory_name, event in FLICKR22_EVENTS.items()
        for album in (options.data / "albums" / directory_name).iterdir()
    ]
    with tempfile.TemporaryDirectory() as temp_directory:
        store = options.store or Path(temp_directory)
        evaluate_flags("Real albums", real_albums, store)
        evaluate_flags(
            f"sports8 {options.split}",
            load_sports_albums(options.data / "sports8", options.split),
            store,
        )


if __name__ == "__main__":
    main()
