"""Measure quick mode's agreement with a full run, and its speed against the fp32 baseline."""

import argparse
import os
import re
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from extraction import DEFAULT_BACKBONE, ONNX, build_commands, time_command
from libraries import SIZES, build_library
from plain_model import ReferenceModel
from real_albums import DEFAULTS, EVENTS, RealAlbums
from runs import run_in_subprocess, run_workflow

from albumevents.api import label_photos
from albumevents.features.fetch import fetch_backbone
from albumevents.features.store import create_store_table, matrix_to_arrow
from albumevents.recognition.album_index import AlbumIndex, compute_spread_ranks
from albumevents.recognition.recognise import compute_text_odds
from albumevents.recognition.sampling import sample_albums
from albumevents.storage.tables import CATALOG

DRAW_COUNT, FIXED_COUNTS = 10, (12, 20)


def resample_albums(library, albums, size):
    """Return `DRAW_COUNT` albums of `size` photos for each of `albums`, drawn with replacement."""
    random, parts = np.random.default_rng(1), []
    for name, start, count in zip(albums.names, albums.starts, albums.sizes, strict=True):
        album_photos = albums.photos.slice(start, count)
        for draw in range(DRAW_COUNT):
            # Times are drawn separately: adjacent repeats would let any sample cover every photo.
            capture_times = album_photos["taken"].take(np.sort(random.integers(count, size=size)))
            source_hashes = album_photos["photo_hash"].take(random.integers(count, size=size))
            keys = [f"{name}|{draw}|{index:03}" for index in range(size)]
            columns = {"album": [f"{name}|{draw}"] * size, "path": keys, "photo_hash": keys}
            parts.append(pa.table({**columns, "taken": capture_times, "source": source_hashes}))
            library.album_texts[f"{name}|{draw}"] = library.album_texts[name]
    photos = pa.concat_tables(parts)
    with library.features.create_writer("given") as writer:
        vectors = library.features.read_matrix(photos["source"].to_pylist())
        writer.add(create_store_table(photos["photo_hash"].to_pylist(), matrix_to_arrow(vectors)))
    catalog = pa.concat_tables([CATALOG.empty_table(), photos], promote_options="default")
    return AlbumIndex.from_catalog(catalog)


def compare_sampling_rules(title, library, albums, use_names):
    def predict_events(photos):
        predictions = library.predict_events(
            use_names=use_names, albums=AlbumIndex.from_catalog(photos)
        )
        return np.array([row["event"] for row in predictions])

    album_texts, requested = [library.album_texts[name] for name in albums.names], []
    odds = use_names * compute_text_odds(
        album_texts, library.text_classifier.events, EVENTS, library.backbone
    )
    options = {"store": library.store, "min_evidence": DEFAULTS.min_evidence}
    sample_albums(
        albums,
        library.text_classifier,
        odds,
        lambda new_rows: requested.append(new_rows) or (),
        **options,
    )
    samples = {"quick mode": pa.concat_tables(requested)} | {
        f"always {count}": albums.photos.filter(compute_spread_ranks(albums.sizes) < count)
        for count in FIXED_COUNTS
    }
    full_events = predict_events(albums.photos)
    print(
        f"{title}, {'with' if use_names else 'no'} names, {albums.sizes.mean():.1f} photos an album"
    )
    for rule, sample in samples.items():
        is_equal = predict_events(sample) == full_events
        print(
            f"  {rule}: {is_equal.sum()} of {len(is_equal)} agree ({is_equal.mean():.3f}),"
            f" from {len(sample) / len(is_equal):.1f} photos"
        )


def evaluate_agreement(data, temp_directory, size, owners):
    """Compare the sampling rules on half of the owners; even indices are development data."""
    library = RealAlbums(data / "real_albums", temp_directory)
    is_selected = np.isin(library.owners, np.unique(library.owners)[owners == "held-out" :: 2])
    photo_mask = pc.is_in(
        library.catalog["album"], pa.array(library.albums.names).filter(is_selected)
    )
    albums = AlbumIndex.from_catalog(library.catalog.filter(photo_mask))
    for title, variant in (("Real", albums), ("Assembled", resample_albums(library, albums, size))):
        for use_names in (False, True):
            compare_sampling_rules(title, library, variant, use_names)


def list_album_directories(data):
    return sorted([*data.glob("albums/*/*/"), *data.glob("real_albums/photos/*/")])


def evaluate_photo_labels(data, temp_directory, store):
    """Compare full and quick runs on the albums with image files, under uninformative names."""
    for index, directory in enumerate(list_album_directories(data)):
        shutil.copytree(directory, temp_directory / "photos" / str(index))
    full_labels, quick = (
        label_photos(temp_directory / "photos", store=store, quick=is_quick)
        for is_quick in (False, True)
    )
    for table, column in (("albums", "event"), ("photos", "event"), ("photos", "scene")):
        is_equal = np.asarray(
            pc.equal(*(getattr(labels, table)[column] for labels in (full_labels, quick)))
        )
        print(f"{is_equal.sum()} of {len(is_equal)} {table} have the same {column}")
    print(quick.photos["label_source"].to_pylist().count("inferred"), "were inferred")


def export_baseline(path):
    ReferenceModel(fetch_backbone(DEFAULT_BACKBONE).directory).export_onnx(path)


def measure_speed(data, temp_directory, size, count):
    """Time quick mode on `count` real albums, each repeated to `size` shuffled photos of 12 MP."""
    (library := temp_directory / "library").mkdir()
    run_in_subprocess(export_baseline, temp_directory / "model.onnx")
    album_paths = [sorted(directory.glob("*.jpg")) for directory in list_album_directories(data)]
    shuffle = np.random.default_rng(0).permutation
    selected = [album_paths[index] for index in shuffle(len(album_paths))[:count]]
    samples = [shuffle(np.resize(shuffle(album), size)) for album in selected]
    build_library(samples[0], temp_directory / "warm", SIZES["500 px"], 2)
    run_workflow(
        "features", photos=temp_directory / "warm", results=temp_directory / "warmed", device="cpu"
    )

    def build_album(index):
        directory = temp_directory / str(index)
        first, *_ = build_library(samples[index], directory, SIZES["12 MP"], size, album_size=size)
        first.parent.rename(library / directory.name)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build_album, range(len(samples))))
    os.sync()
    baseline_seconds = time_command(
        build_commands(fetch_backbone(DEFAULT_BACKBONE), temp_directory, os.cpu_count())[ONNX],
        temp_directory,
    )[0]
    quick_seconds, _, output = run_workflow(
        "all", photos=library, results=temp_directory / "out", quick=True, device="cpu"
    )
    encoded_summary = re.search(r"looked at (.*)\.", output)[1]
    print(
        f"{len(samples)} albums of {size}: {baseline_seconds:.1f} s baseline,"
        f" {quick_seconds:.1f} s in quick mode,"
        f" {baseline_seconds / quick_seconds:.1f}x; encoded {encoded_summary}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["agreement", "photos", "speed"])
    parser.add_argument("--store", type=Path, help="a feature store to reuse for `photos`")
    parser.add_argument("--owners", choices=["held-out", "development"], default="held-out")
    parser.add_argument("--size", type=int, default=60, help="photos per assembled album")
    parser.add_argument("--albums", type=int, default=10, help="albums to time, up to 17")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        if options.part == "agreement":
            evaluate_agreement(options.data, Path(temp_directory), options.size, options.owners)
        elif options.part == "photos":
            evaluate_photo_labels(
                options.data, Path(temp_directory), options.store or Path(temp_directory) / "store"
            )
        else:
            measure_speed(options.data, Path(temp_directory), options.size, options.albums)


if __name__ == "__main__":
    main()
