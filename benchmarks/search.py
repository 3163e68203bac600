"""Time search on a synthetic library, and score it on the real albums' embeddings.

The library has albums of 50 photos, a third of them with GPS and a tenth with keywords and a
caption. Its embeddings are random.
"""

import argparse
import csv
import hashlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from runs import run_in_subprocess, run_python

from albumevents.config import BACKBONE
from albumevents.features.fetch import fetch_backbone
from albumevents.features.store import FeatureStore, create_store_table, matrix_to_arrow
from albumevents.recognition.vocabulary import load_vocabulary
from albumevents.search import Searcher
from albumevents.search.content import MIN_DEVIATIONS, ContentScorer
from albumevents.storage.arrays import normalize_vectors
from albumevents.storage.tables import ALBUMS, CATALOG, PHOTOS, write_table

QUERIES = ["a dog in the snow", "cake rome 2024", "Florida", "IMG_0000417.jpg", "August 2024"]
ALBUM_SIZE, SHARD_SIZE = 50, 10_000


def create_table(columns, schema):
    count = len(next(iter(columns.values())))
    arrays = [columns.get(field.name, pa.nulls(count, field.type)) for field in schema]
    return pa.table(arrays, schema.names).cast(schema)


def write_results(results, photos, albums, shards):
    (backbone := fetch_backbone(BACKBONE)).save(results / "work/networks/backbone.receipt.json")
    write_table(
        create_table(photos, PHOTOS), results / "photos.parquet", revision=backbone.revision
    )
    write_table(create_table(photos, CATALOG), results / "catalog.parquet")
    write_table(create_table(albums, ALBUMS), results / "work/albums.parquet")
    keys = photos["photo_hash"]
    with FeatureStore(results / "features", backbone.image_space).create_writer("given") as writer:
        for start, values in zip(range(0, len(keys), SHARD_SIZE), shards, strict=True):
            writer.add(
                create_store_table(keys[start : start + SHARD_SIZE], values[: len(keys) - start])
            )
            writer.flush()


def write_synthetic_results(results, count):
    random, indices = np.random.default_rng(0), np.arange(count)
    album_indices = indices // ALBUM_SIZE
    events = random.choice(list(load_vocabulary("everyday")), album_indices[-1] + 1)
    names = np.array(
        ["Florida", *(f"{2005 + n % 20}/Zoë's day {n}" for n in range(album_indices[-1]))]
    )
    paths = [f"{names[n // ALBUM_SIZE]}/IMG_{n:07}.jpg" for n in range(count)]
    days = random.integers(0, 7300, len(names)).astype("m8[D]")
    photos = {
        "path": paths,
        "album": names[album_indices],
        "photo_hash": [hashlib.sha256(path.encode()).hexdigest() for path in paths],
        "event": events[album_indices],
        "scene": random.choice(["coast", "forest", "kitchen", "none"], count),
        "taken": np.datetime64("2005", "us") + days[album_indices],
        "place": pa.array(np.full(count, "Rome"), mask=album_indices % 3 > 0),
        "latitude": pa.array(np.full(count, 41.9), mask=album_indices % 3 > 0),
        "longitude": pa.array(np.full(count, 12.5), mask=album_indices % 3 > 0),
        "keywords": [None if n % 10 else ["People/Zoë", f"tag {n % 500}"] for n in range(count)],
        "captions": [None if n % 10 else [f"What Zoë saw at {n}"] for n in range(count)],
    }
    shard = matrix_to_arrow(
        normalize_vectors(random.normal(size=(SHARD_SIZE, 768))).astype(np.float16)
    )
    albums = {"album": names, "title": names, "event": events}
    write_results(results, photos, albums, [shard] * -(-count // SHARD_SIZE))


def time_resident_search(results):
    initial_rss = psutil.Process().memory_info().rss
    searcher = Searcher.open(results, resident=True)

    def print_timing(title, action, *arguments):
        start, cpu_start = time.perf_counter(), time.process_time()
        action(*arguments)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        print(f"{title}: {seconds:.2f} s, {cpu_seconds:.2f} s of CPU")

    print_timing("Load the model and the embeddings", searcher.preload)
    for query in QUERIES:
        print_timing(f"`{query}`", searcher.search, query)
    print(f"Memory: {(psutil.Process().memory_info().rss - initial_rss) / 1e9:.2f} GB")


def evaluate_real_albums(results, data):
    """Print precision, recall and F1 with each event as a query and its photos as relevant."""
    with (data / "real_albums/albums.csv").open() as file:
        albums = {row["album"]: row for row in csv.DictReader(file)}
    table = pq.read_table(data / "real_albums/embeddings.parquet")
    album_rows = [albums[key] for key in table["album"].to_pylist()]
    paths = [f"{row['album']}/{row['name']}/{index}.jpg" for index, row in enumerate(album_rows)]
    names = [f"{row['album']}/{row['name']}" for row in albums.values()]
    photos = {"path": paths, "album": [p.rpartition("/")[0] for p in paths], "photo_hash": paths}
    write_results(results, photos, {"album": names}, [table["embedding"].combine_chunks()])
    events = sorted(
        {event for row in albums.values() for event in row["event"].split("|")} - {"unknown"}
    )
    is_relevant = np.array(
        [[event in row["event"].split("|") for row in album_rows] for event in events]
    )
    cosines, thresholds = ContentScorer(results, resident=False).compute_similarities(
        events, pa.chunked_array([paths])
    )
    deviations = (cosines.T - cosines.mean(axis=1)) / cosines.std(axis=1)
    searcher = Searcher.open(results, resident=True)
    rules = {
        "The best 50": cosines >= np.sort(cosines)[:, [-50]],
        f"{MIN_DEVIATIONS} deviations above the mean": deviations.T > MIN_DEVIATIONS,
        "SigLIP's probability": cosines > thresholds[:, None],
        "The same, with directory names": np.array(
            [np.isin(paths, [*searcher.matching(event)]) for event in events]
        ),
    }
    print(f"{len(events)} queries. Rule, precision, recall, F1:")
    for name, is_retrieved in rules.items():
        true_positives, retrieved_counts, relevant_counts = (
            mask.sum(axis=1) for mask in (is_retrieved & is_relevant, is_retrieved, is_relevant)
        )
        scores = (
            true_positives / retrieved_counts.clip(1),
            true_positives / relevant_counts,
            2 * true_positives / (retrieved_counts + relevant_counts),
        )
        print(f"| {name} |", " | ".join(f"{values.mean():.2f}" for values in scores), "|")
    top_albums = [searcher.search(row["name"], top=1).albums[0].album for row in albums.values()]
    is_match = [
        albums[actual[:4]]["name"].lower() == expected[5:].lower()
        for actual, expected in zip(top_albums, names, strict=True)
    ]
    print(f"An album's own name puts it first: {sum(is_match)} of {len(is_match)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=100_000)
    parser.add_argument("--data", type=Path, help="evaluate on this directory's real albums")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        if options.data:
            return evaluate_real_albums(Path(temp_directory), options.data)
        run_in_subprocess(write_synthetic_results, Path(temp_directory), options.photos)
        seconds, peak_rss, _ = run_python(
            ["-m", "albumevents.cli", "search", QUERIES[1], "--results", temp_directory]
        )
        print(f"The command: {seconds:.1f} s, {peak_rss / 1e9:.2f} GB")
        return (
            run_in_subprocess(time_resident_search, Path(temp_directory))
            if options.photos <= 100_000
            else None
        )


if __name__ == "__main__":
    sys.exit(main())
