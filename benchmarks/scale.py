"""Time each job, reruns and a search, on libraries of increasing size.

The libraries are synthetic, and their feature stores are generated in advance.
"""

import argparse
import os
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
from libraries import SIZES, build_library, list_source_photos
from runs import run_in_subprocess, run_python, run_workflow
from synthetic_library import create_catalog, fill_store, write_photos

from albumevents.config import BACKBONE
from albumevents.features.fetch import fetch_backbone
from albumevents.features.prompts import encode_prompts
from albumevents.photo_labels.texts import list_text_prompts, load_texts
from albumevents.recognition.vocabulary import load_vocabulary

ADDED_PHOTO_COUNT = 100


def generate_library(count, photos, store, one_album):
    """Write `count` synthetic photos to `photos`, and their features to `store`."""
    backbone, catalog = fetch_backbone(BACKBONE), create_catalog(count)
    prompts = encode_prompts(
        backbone, list_text_prompts(load_texts(load_vocabulary("everyday"), None))
    )
    fill_store(catalog, store, backbone, prompts)
    if one_album:
        paths = [f"All/{path.rpartition('/')[2]}" for path in catalog["path"].to_pylist()]
        catalog = pa.table({**catalog.to_pydict(), "path": paths, "album": ["All"] * count})
    write_photos(catalog, photos)


def measure_library(count, one_album, temp_directory):
    """Return seconds, CPU seconds and peak RSS, for each job of a first run and for whole runs."""
    photos, results, rows = temp_directory / "photos", temp_directory / "results", {}
    config = {"photos": photos, "results": results, "group_by": "folder" if one_album else "auto"}

    def measure_step(title, action):
        os.sync()
        cpu_start = sum(os.times()[2:4])
        seconds, peak_rss, _ = action()
        rows[title] = seconds, sum(os.times()[2:4]) - cpu_start, peak_rss
        print(count, title, *(f"{value:.3g}" for value in rows[title]), file=sys.stderr)

    run_in_subprocess(generate_library, count, photos, results / "features", one_album)
    measure_step("**The whole run**", lambda: run_workflow("all", job_statistics=rows, **config))
    measure_step("Again, unchanged", lambda: run_workflow("all", **config))
    search = ["-m", "albumevents.cli", "search", "a cake", "--results", results]
    measure_step("`albumevents search`", lambda: run_python(search))
    build_library(
        list_source_photos(None, temp_directory), photos / "New", SIZES["12 MP"], ADDED_PHOTO_COUNT
    )
    measure_step(
        f"With {ADDED_PHOTO_COUNT} more photos of 12 MP", lambda: run_workflow("all", **config)
    )
    return rows


def print_table(counts, columns):
    print("| Seconds (CPU seconds), GB", *(f"{count:,}" for count in counts), "Growth |", sep=" | ")
    print("|---" * (len(columns) + 2) + "|")
    for name in columns[0]:
        row = [column[name] for column in columns]
        cells = (f"{seconds:.1f} ({cpu:.1f}), {memory / 1e9:.2f}" for seconds, cpu, memory in row)
        growth = ", ".join(f"{new[0] / old[0]:.1f}x" for old, new in pairwise(row))
        print(f"| {name}", *cells, f"{growth} |", sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--one-album", action="store_true", help="put all photos in one album")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:  # Deletion would slow later runs.
        columns = [
            measure_library(count, options.one_album, Path(temp_directory, str(count)))
            for count in options.counts
        ]
        print_table(options.counts, columns)


if __name__ == "__main__":
    main()
