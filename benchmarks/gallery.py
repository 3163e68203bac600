"""Time the static gallery on a synthetic library, and the creation of one thumbnail.

The library has albums of 35 photos and one with a tenth of all photos; a fifth are unassigned.
Its thumbnails repeat those of --source.
"""

import argparse
import hashlib
import sys
import tempfile
import time
from datetime import datetime, timedelta
from itertools import batched
from pathlib import Path
from random import Random
from resource import RUSAGE_SELF, getrusage

import numpy as np
import pyarrow as pa
from libraries import SIZES, build_library, list_source_photos
from runs import run_in_subprocess

from albumevents.features.preparation import SourcePhoto
from albumevents.features.store import FeatureStore, create_store_table
from albumevents.features.thumbnails import ThumbnailExtractor
from albumevents.outputs.gallery.build import Library, build_gallery
from albumevents.recognition.vocabulary import load_vocabulary
from albumevents.storage.tables import ALBUMS, CORRECTIONS, PHOTOS, read_table, write_table

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from browsers import DESKTOP, PROGRAMS, Page, start_browser
from galleries import create_album_row, create_photo_row

EVENTS = list(load_vocabulary("everyday"))
SCENES = ["coast", "forest", "kitchen", "living room", "mountain", "street", "none"]
DECODE_SIDE = 336
ADDED_PHOTO_COUNT = 10
# Performs `action`, and waits for the first frame with a new, loaded image that matches `selector`.
TIME_STEP_SCRIPT = """
const [action, selector, done] = arguments, start = action ? performance.now() : 0;
const old = new Set(action ? document.querySelectorAll(".item") : []);
if (action?.startsWith("#")) location.hash = action;
else if (action) scrollTo(0, document.body.scrollHeight / 2);
const check = () =>
  [...document.querySelectorAll(selector)]
    .some((image) => !old.has(image.closest(".item")) && image.naturalWidth)
    ? requestAnimationFrame(() => done(performance.now() - start))
    : requestAnimationFrame(check);
check();
"""
STEPS = {
    "Open the page": (None, ".card img"),
    "Jump halfway down": ("scroll", ".card img"),
    "Filter by scene": ("#scene=coast", ".card img"),
    "The doubtful albums": ("#view=doubtful", ".doubt img"),
    "Open an album": ("#album=album 1", ".tile img"),
    "Open the large album": ("#album=album 0", ".tile img"),
    "Filter the large album": ("#album=album 0&shows=coast", ".tile img"),
}


def write_tables(count, results):
    random, photos, albums = Random(0), [], []
    sizes = [count // 10, *[35] * (count * 7 // 10 // 35)]
    for album_index, size in enumerate([*sizes, count - sum(sizes)]):
        name, event = (
            f"album {album_index}" if album_index < len(sizes) else None,
            random.choice(EVENTS),
        )
        start = datetime(2006, 1, 1) + timedelta(random.uniform(0, 7300) if name else 0)
        for index in range(size):
            capture_time = start + (
                timedelta(minutes=index) if name else timedelta(7300 * index / size)
            )
            path = f"{capture_time:%Y/%m}/IMG_{len(photos):07}.jpg"
            photos.append(
                create_photo_row(path, name, str(capture_time), event, random.choice(SCENES))
                | {"photo_hash": hashlib.sha256(path.encode()).hexdigest()}
                | {"highlight": index + 1 if name and index < 8 else None}
            )
        if name:
            title = f"{event.capitalize()}, {start:%B %Y}"
            albums.append(create_album_row(name, title, event, random.uniform(0.3, 1), path))
    write_table(pa.Table.from_pylist(photos, PHOTOS), results / "photos.parquet")
    write_table(pa.Table.from_pylist(albums, ALBUMS), results / "work/albums.parquet")


def time_build(results, omitted_count):
    """Build the gallery without the first `omitted_count` photos; return seconds and peak kB."""
    start = time.perf_counter()
    photos = read_table(results / "photos.parquet")[omitted_count:]
    tables = photos, read_table(results / "work/albums.parquet"), CORRECTIONS.empty_table()
    library = Library(results / "photos", *tables)
    build_gallery(library, results / "gallery", store=results / "features")
    return time.perf_counter() - start, getrusage(RUSAGE_SELF).ru_maxrss


def print_timing(title, seconds, kilobytes):
    print(f"{title}: {seconds:.1f} s, {kilobytes / 1000:.0f} MB")


def time_thumbnails(sources, temp_directory):
    for name, size in SIZES.items():
        paths = build_library(sources, temp_directory / name, size, 20)
        source_photos = [SourcePhoto(path.read_bytes(), DECODE_SIDE) for path in paths]
        for source in source_photos:
            source.get_image()
        start = time.perf_counter()
        thumbnails = [ThumbnailExtractor().prepare(source) for source in source_photos]
        milliseconds = 1000 * (time.perf_counter() - start) / len(thumbnails)
        print(
            f"A thumbnail from {name}: {milliseconds:.1f} ms,"
            f" {np.mean([*map(len, thumbnails)]) / 1000:.0f} kB"
        )


def store_thumbnails(sources, results):
    thumbnails = [
        ThumbnailExtractor().prepare(SourcePhoto(path.read_bytes(), DECODE_SIDE))
        for path in sources
    ]

    keys = read_table(results / "photos.parquet", ["photo_hash"])["photo_hash"].to_pylist()
    with FeatureStore(results / "features", ThumbnailExtractor.space).create_writer(
        "synthetic"
    ) as writer:
        for batch in batched(keys, 500):
            # The trailing key makes each JPEG distinct.
            jpegs = [thumbnails[int(key, 16) % len(thumbnails)] + key.encode() for key in batch]
            writer.add(create_store_table(batch, pa.array(jpegs)))


def time_gallery(sources, results):
    run_in_subprocess(store_thumbnails, sources[:200], results)
    print_timing("Build the gallery", *run_in_subprocess(time_build, results, ADDED_PHOTO_COUNT))
    print_timing(
        f"Build it again with {ADDED_PHOTO_COUNT} more photos",
        *run_in_subprocess(time_build, results, 0),
    )
    for name in PROGRAMS:
        with start_browser(name) as browser:
            Page(browser).resize(DESKTOP)
            time.sleep(3)  # The browser is still starting.
            browser.get((results / "gallery/index.html").as_uri())
            for title, step in STEPS.items():
                print(
                    f"{title}, in {name}:"
                    f" {browser.execute_async_script(TIME_STEP_SCRIPT, *step):.0f} ms"
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=100_000)
    parser.add_argument("--source", type=Path, help="a directory of JPEGs; default: drawings")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        results = Path(temp_directory)
        run_in_subprocess(write_tables, options.photos, results)
        sources = list_source_photos(options.source, results)
        run_in_subprocess(time_thumbnails, sources, results)
        time_gallery(sources, results)


if __name__ == "__main__":
    main()
