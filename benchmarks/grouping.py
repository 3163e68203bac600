"""Evaluate album detection against fixed time gaps, by B-cubed precision and recall."""

import argparse
import csv
import tempfile
import time
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from albumevents.config import Settings
from albumevents.features.store import (
    FeatureSpace,
    FeatureStore,
    create_store_table,
    matrix_to_arrow,
)
from albumevents.grouping.detection import find_unconstrained_albums
from albumevents.grouping.occasions import EmbeddingSampler
from albumevents.grouping.timeline import HOUR, PhotoTimeline
from albumevents.recognition.album_index import SAMPLE_SIZES, compute_spread_order
from albumevents.recognition.place_names import PlaceNames
from albumevents.storage.tables import CATALOG

DEVELOPMENT_USERS = {"u1", "u5", "u9"}
FIXED_GAP_HOURS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 36, 48)
MIN_ALBUM_PHOTOS = Settings().min_album_photos
HOME_COORDINATES, TRIP_COORDINATES = (48.14, 11.58), (46.82, 8.41)
TRIP_EVENTS = {
    "skiing",
    "city trip",
    "road trip",
    "beach holiday",
    "camping",
    "cruise or boat trip",
}


def load_camera_rolls(data, split):
    """Return the libraries of `split`: lists of photos with `taken` and an optional `occasion`."""
    photos_by_user = defaultdict(list)
    with (data / "camera_rolls.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if (row["user"] in DEVELOPMENT_USERS) == (split == "development"):
                capture_time = datetime.fromisoformat(row["taken"])
                photos_by_user[row["user"]].append(
                    {"taken": capture_time, "occasion": row["event_id"] or None}
                )
    return [photos_by_user[user] for user in sorted(photos_by_user)]


def load_real_libraries(data):
    libraries = defaultdict(list)
    for photo in pq.read_table(data / "real_albums/libraries.parquet").to_pylist():
        libraries[photo["library"]].append(photo)
    return list(libraries.values())


def assemble_family_libraries(data, *, located):
    """Yield five libraries of real albums at synthetic times: trips, evenings and single photos."""
    albums = defaultdict(list)
    for photo in pq.read_table(data / "real_albums/embeddings.parquet").to_pylist():
        albums[photo["album"]].append(photo["embedding"])
    with (data / "real_albums/albums.csv").open(encoding="utf-8") as file:
        events = {row["album"]: set(row["event"].split("|")) for row in csv.DictReader(file)}
    background_vectors = [
        vector for name in albums if "unknown" in events[name] for vector in albums[name]
    ]
    trips = [name for name in albums if events[name] & TRIP_EVENTS and len(albums[name]) >= 12]
    evening_albums = [name for name in albums if not events[name] & {*TRIP_EVENTS, "unknown"}]
    for seed in range(5):
        random, photos, day = np.random.default_rng(seed), [], 0

        def add_photos(
            vectors,
            day,
            hours,
            occasion,
            coordinates=HOME_COORDINATES,
            *,
            random=random,
            photos=photos,
        ):
            times = np.sort(random.uniform(*hours, len(vectors)))
            for vector, hour in zip(vectors, times, strict=True):
                capture_time = datetime(2023, 1, 1) + timedelta(int(day), hours=hour)
                photo = {"taken": capture_time, "occasion": occasion, "embedding": vector}
                photos.append(
                    photo
                    | ({"latitude": coordinates[0], "longitude": coordinates[1]} if located else {})
                )

        for name in random.permutation(
            [*random.choice(trips, 5, False), *random.choice(evening_albums, 30, False)]
        ):
            if name in trips:
                for vectors in np.array_split(albums[name], random.integers(2, 8)):
                    add_photos(vectors, day := day + 1, (9, 20), name, TRIP_COORDINATES)
            else:
                add_photos(albums[name], day := day + 1, (18, 22), name)
            for _ in range(random.choice([0, 0, 3, 12, 25])):
                count = random.choice([0, 0, 0, 1, 1, 2])
                shots = [
                    background_vectors[index]
                    for index in random.choice(len(background_vectors), count)
                ]
                add_photos(shots, day := day + 1, (8, 21), None)
        yield photos


def compute_b_cubed(predicted, expected):
    """Return B-cubed precision, recall and F1. An unassigned photo counts as a singleton group."""
    predicted, expected = (
        [group or row for row, group in enumerate(groups)] for groups in (predicted, expected)
    )
    pair_counts = Counter(zip(predicted, expected, strict=True))
    precision, recall = (
        sum(count**2 / sizes[pair[side]] for pair, count in pair_counts.items()) / len(expected)
        for side, sizes in enumerate((Counter(predicted), Counter(expected)))
    )
    return precision, recall, 2 * precision * recall / (precision + recall)


def prepare_library(photos, temp_directory):
    """Return the timeline of `photos`, their embeddings if any, and their true occasions."""
    photos = sorted(photos, key=lambda photo: photo["taken"] or datetime.max)
    catalog_rows = [
        {"path": f"{index:07}.jpg", "album": ".", "photo_hash": f"{index:064}"} | photo
        for index, photo in enumerate(photos)
    ]
    timeline, content = (
        PhotoTimeline.from_catalog(pa.Table.from_pylist(catalog_rows, CATALOG)),
        None,
    )
    if "embedding" in photos[0]:
        store = FeatureStore(
            Path(tempfile.mkdtemp(dir=temp_directory)), FeatureSpace("embedding", {})
        )
        with store.create_writer("benchmark") as writer:
            vectors = np.array([photo["embedding"] for photo in photos], np.float16)
            writer.add(create_store_table(timeline.hashes, matrix_to_arrow(vectors)))
        content = EmbeddingSampler(timeline.hashes, store, set(timeline.hashes))
    return timeline, content, [photo["occasion"] for photo in photos]


def detect_albums(timeline, content):
    return find_unconstrained_albums(timeline, "auto", MIN_ALBUM_PHOTOS, content)


def detect_without_embeddings(timeline, _):
    return detect_albums(timeline, None)


def detect_with_sample(timeline, content):
    """Detect albums with only the embeddings of quick mode's first sampling round."""
    names = detect_albums(timeline, None)
    albums = (np.flatnonzero(names == name) for name in set(names) - {None})
    sample = {
        timeline.hashes[row]
        for album_rows in albums
        for row in album_rows[compute_spread_order(len(album_rows))[: SAMPLE_SIZES[0]]]
    }
    return detect_albums(timeline, EmbeddingSampler(timeline.hashes, content.store, sample))


def create_fixed_gap_method(hours, min_photos=1):
    def group_photos(timeline, _):
        segments = np.cumsum(np.diff(timeline.seconds, prepend=-np.inf) > hours * HOUR)
        segments[np.isnan(timeline.seconds)] = 0
        sizes = np.bincount(segments)
        return [
            f"run {segment}" if segment and sizes[segment] >= min_photos else None
            for segment in segments
        ]

    return group_photos


def score_method(method, libraries):
    """Return precision, recall, F1, album count and unassigned fraction for each library."""
    predictions = [
        (list(method(timeline, content)), expected) for timeline, content, expected in libraries
    ]
    return np.array(
        [
            (
                *compute_b_cubed(names, expected),
                len(set(names) - {None}),
                names.count(None) / len(names),
            )
            for names, expected in predictions
        ]
    )


def print_comparison(title, libraries):
    methods = {"albumevents": detect_albums}
    if libraries[0][1]:
        methods |= {
            "in quick mode": detect_with_sample,
            "without embeddings": detect_without_embeddings,
        }
    for min_photos in (1, MIN_ALBUM_PHOTOS):
        # The gap is chosen on the evaluated libraries, which favours this baseline.
        best_hours = max(
            FIXED_GAP_HOURS,
            key=lambda hours: score_method(create_fixed_gap_method(hours, min_photos), libraries)[
                :, 2
            ].mean(),
        )
        methods[f"best fixed gap, {best_hours} h, albums from {min_photos}"] = (
            create_fixed_gap_method(best_hours, min_photos)
        )
    methods["36 h"] = create_fixed_gap_method(36)
    print(f"\n{title:40} precision recall    F1 albums unassigned  F1 of each")
    for name, method in methods.items():
        scores = score_method(method, libraries)
        precision, recall, f1, albums, unassigned = scores.mean(axis=0)
        print(
            f"{name:40} {precision:9.3f} {recall:6.3f} {f1:5.3f} {albums:6.0f} {unassigned:10.2f} ",
            *(f"{value:.3f}" for value in scores[:, 2]),
        )


def time_synthetic_library(count, temp_directory):
    """Time detection and naming on `count` geotagged photos, 140 a day in bursts of 20."""
    random = np.random.default_rng(0)
    gaps = random.exponential(3.4 * HOUR, count) * (np.arange(count) % 20 == 0) + 10
    seconds, hashes = 1e9 + np.cumsum(gaps), [f"{index:064}" for index in range(count)]
    coordinates = np.where(
        (seconds // (240 * HOUR) % 9 == 0)[:, None], TRIP_COORDINATES, HOME_COORDINATES
    )
    directories = [
        f"Named {index // 100}" if index // 100 % 5 == 0 and index % 2 else "."
        for index in range(count)
    ]
    timeline = PhotoTimeline(
        hashes, directories, hashes, seconds, coordinates, set(), set(), np.zeros(len(hashes), bool)
    )
    store = FeatureStore(temp_directory / str(count), FeatureSpace("embedding", {}))
    with store.create_writer("benchmark") as writer:
        for start in range(0, count, 10_000):
            keys = hashes[start : start + 10_000]
            vectors = (1 + random.normal(size=(len(keys), 64))) / 128**0.5
            writer.add(create_store_table(keys, matrix_to_arrow(vectors.astype(np.float16))))
    # For naming, the photos are spread around 200 locations in Europe.
    centres = random.uniform([40, 0], [52, 25], (200, 2))[np.arange(count) // 50 % 200]
    latitudes, longitudes = (centres + random.normal(0, 0.03, (count, 2))).T
    capture_times = pa.array(seconds.astype("datetime64[s]"))
    catalog = pa.table(
        {
            "path": hashes,
            "album": directories,
            "taken": capture_times,
            "latitude": latitudes,
            "longitude": longitudes,
            "stayed_home": np.zeros(count, bool),
        }
    )
    start_time = time.process_time()
    detect_albums(timeline, EmbeddingSampler(hashes, store, set(hashes)))
    detection_end = time.process_time()
    PlaceNames(catalog).name_places(catalog)
    print(
        f"{count:,} photos: {detection_end - start_time:.2f} s,"
        f" places {time.process_time() - detection_end:.2f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["development", "test"], default="development")
    parser.add_argument("--time", type=int, nargs="*", default=[], metavar="PHOTOS")
    options = parser.parse_args()
    datasets = {f"Camera rolls, {options.split}": load_camera_rolls(options.data, options.split)}
    if options.split == "development":
        datasets["Real libraries"] = load_real_libraries(options.data)
        datasets["Assembled families"] = assemble_family_libraries(options.data, located=False)
        datasets["Assembled families with GPS"] = assemble_family_libraries(
            options.data, located=True
        )
    with tempfile.TemporaryDirectory() as temp_directory:
        for title, libraries in datasets.items():
            print_comparison(
                title, [prepare_library(photos, temp_directory) for photos in libraries]
            )
        for count in options.time:
            time_synthetic_library(count, Path(temp_directory))


if __name__ == "__main__":
    main()
