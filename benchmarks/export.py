"""Time exports of synthetic libraries, and compare `--best` with the top N on real albums.

DATA holds `real_albums/`, as docs/benchmarks.md describes.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from real_albums import DEFAULTS, RealAlbums
from synthetic_library import create_catalog, write_photos

from albumevents.exports.best import pick_best
from albumevents.features.store import FeatureStore, create_store_table, matrix_to_arrow
from albumevents.library.catalog.scan_cache import CacheEntry, ScanCache
from albumevents.library.listing import list_directory
from albumevents.outputs.tables import build_album_table
from albumevents.recognition.highlights import NEAR_DUPLICATE
from albumevents.recognition.scoring import compute_event_importance
from albumevents.recognition.titles import build_title_parts
from albumevents.storage import layout, tables
from albumevents.storage.arrays import normalize_vectors

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from export_support import create_fake_backbone, save_results

ROUND_COUNT = 2
# Prints the seconds spent on copying, without start-up and planning.
TIME_COPYING_SCRIPT = """
import sys, time
from albumevents.exports import folders, selection
def time_plan(*arguments, execute_plan=folders._execute_plan):
    start = time.perf_counter()
    execute_plan(*arguments)
    print(time.perf_counter() - start)
folders._execute_plan = time_plan
folders.export_folders(selection.select(sys.argv[1]), sys.argv[2])
"""


def create_results(directory, count, size=None):
    """Write `count` photos, padded by `size` bytes, and their results; return both directories."""
    rows_table, root, results = create_catalog(count), directory / "photos", directory / "results"
    write_photos(rows_table, root)
    padding = os.urandom(size or 0)
    for path in rows_table["path"].to_pylist() if size else ():
        with (root / path).open("ab") as file:
            file.write(padding)
    hashes, cache = rows_table["photo_hash"].to_pylist(), ScanCache(results / layout.SCAN_CACHE)
    cache.replace(
        zip(list_directory(root).photos, (CacheEntry(key, None) for key in hashes), strict=True)
    )

    occasion, random = rows_table["occasion"].to_numpy(), np.random.default_rng(0)
    albums = pa.array(occasion, mask=np.bincount(occasion)[occasion] < 3).cast(pa.string())
    rows_table = rows_table.set_column(1, "album", albums).append_column(
        "importance", [random.random(count)]
    )
    catalog, photos = (
        conform_to_schema(rows_table, schema) for schema in (tables.CATALOG, tables.PHOTOS)
    )
    album_table = [
        {"album": name, "event": "hike", "confidence": 1} for name in set(albums.to_pylist())
    ]
    album_table = pa.Table.from_pylist(album_table, tables.ALBUM_EVENTS).filter(
        pc.field("album").is_valid()
    )
    parts = build_title_parts(catalog, tables.CORRECTIONS.empty_table())
    album_table = build_album_table(photos, album_table, parts, {})
    save_results(results, root, photos, album_table, catalog, tables.SKIPPED.empty_table())
    store = FeatureStore(results / layout.STORE, create_fake_backbone(results).image_space)
    for start in range(0, count, 660):
        keys = hashes[start : start + 660]
        vectors = normalize_vectors(random.standard_normal((len(keys), 768), np.float32)).astype(
            np.float16
        )
        with store.create_writer("generated") as writer:
            writer.add(create_store_table(keys, matrix_to_arrow(vectors)))
    return root, results


def conform_to_schema(table, schema):
    existing_columns = table.select([name for name in schema.names if name in table.column_names])
    return pa.concat_tables([schema.empty_table(), existing_columns], promote_options="default")


def time_command(*command):
    """Run `command`, and return its wall-clock seconds, CPU seconds and stdout."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    stdout = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, sum(after[:2]) - sum(before[:2]), stdout


def time_export(results, *arguments):
    command = [sys.executable, "-m", "albumevents.cli", "export", "--results", results]
    return time_command(*command, *arguments)


def measure_planning(directory, count):
    root, results = create_results(directory, count)

    def print_timing(title, *arguments):
        seconds, cpu_seconds, _ = time_export(results, *arguments)
        print(f"{title}: {seconds:.1f} s, {cpu_seconds:.1f} s of CPU")

    destination = directory / "out"
    print_timing(f"Planning {count:,} photos", "folders", destination, "--dry-run")
    for best_count in ("30", "1000"):
        print_timing(
            f"  the best {best_count}", "folders", destination, "--dry-run", "--best", best_count
        )
    print_timing("  a page", "gallery", destination, "--dry-run")
    time_export(results, "folders", destination)
    print_timing("  a second export, which changes nothing", "folders", destination)
    print_timing("  the best 30, to the same destination", "folders", destination, "--best", "30")
    for photo in list_directory(root).photos:
        (root / f"{photo.path}.xmp").touch()
    print_timing("  with a sidecar for each", "folders", directory / "other", "--dry-run")
    time_export(results, "folders", destination)
    print_timing("  and a second export of those", "folders", destination)


def measure_copying(directory, count, size):
    """Compare copying with `cp -r` on cached files without fsync, by the best round."""
    (root, results), destination, times = (
        create_results(directory, count, size),
        directory / "out",
        [],
    )
    for _ in range(ROUND_COUNT):
        timings = []
        for command in (("cp", "-r", root), (sys.executable, "-c", TIME_COPYING_SCRIPT, results)):
            os.sync()
            timings.append(time_command(*command, destination))
            shutil.move(
                destination, tempfile.mkdtemp(dir=directory)
            )  # Deleting would slow the next round.
        times.append((*timings[0][:2], *timings[1][:2], float(timings[1][2])))
    cp, cp_cpu, total, cpu, copying = np.min(times, axis=0)
    print(
        f"{count:,} files of {size / 1000:,.0f} kB: cp -r {cp:.2f} s ({cp_cpu:.2f} s of CPU);"
        f" copying {copying:.2f} s, {cp / copying:.0%} of its speed;"
        f" with start and plan {total:.2f} s ({cpu:.2f} s of CPU), {cp / total:.0%}"
    )


def compare_selections(store, data):
    """Compare `--best` with the top N by importance, on a quarter of each owner's photos."""
    library = RealAlbums(data / "real_albums", store)
    albums, model = library.albums, library.text_classifier
    vectors, importance = library.features.read_vectors(albums.hashes), []
    for logits in albums.split_by_album(model.compute_logits(vectors)):
        scores = model.scoring.score_group(logits, DEFAULTS.min_evidence)
        importance += list(compute_event_importance(scores.best, logits))
    photos = albums.photos.select(["album", "taken"]).append_column("importance", [importance])
    photos = photos.append_column("rating", [np.zeros(len(photos), np.int8)])
    owners, totals = library.owners.repeat(albums.sizes), {}
    for owner in set(owners):
        owner_photos, embeddings = photos.filter(owners == owner), vectors[owners == owner]
        count = len(owner_photos) // 4
        for method, indices in {
            "all photos": np.arange(len(owner_photos)),
            "top N by importance": np.argsort(
                -owner_photos["importance"].to_numpy(), kind="stable"
            )[:count],
            "--best": pick_best(owner_photos, embeddings, count)[0],
        }.items():
            selected, cosines = (
                owner_photos.take(indices),
                np.tril(embeddings[indices] @ embeddings[indices].T, -1),
            )
            days = {
                (row["album"], row["taken"].date()) for row in selected.to_pylist() if row["taken"]
            }
            statistics = [len(indices), len(selected["album"].unique()), len(days)]
            statistics += [
                (cosines.max(axis=1) >= NEAR_DUPLICATE).sum(),
                sum(selected["importance"].to_numpy()),
            ]
            totals[method] = totals.get(method, 0) + np.array(statistics)
    for method, (count, albums, days, similar_count, importance) in totals.items():
        print(
            f"{method}: {count:.0f} photos of {albums:.0f} albums and {days:.0f} of their days;"
            f" {similar_count:.0f} like an earlier one; mean importance {importance / count:.2f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", metavar="DATA")
    parser.add_argument("--plan", type=int, default=100_000, help="photos to plan, or 0")
    parser.add_argument("--copy", type=float, default=1, help="scales the files to copy, or 0")
    options = parser.parse_args()
    jobs = [(compare_selections, options.data)] if options.data else []
    jobs += [(measure_planning, options.plan)] if options.plan else []
    for count, size in ((500, 4_000_000), (20_000, 50_000)) if options.copy else ():
        jobs.append((measure_copying, round(count * options.copy), size))
    for job, *arguments in jobs:
        with tempfile.TemporaryDirectory() as directory:
            job(Path(directory), *arguments)


if __name__ == "__main__":
    main()
