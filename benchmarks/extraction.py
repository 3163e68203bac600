"""Time feature extraction and the whole workflow on the CPU, against an fp32 baseline.

Each timing is a new process with an empty store and a warm model cache. The variants are
interleaved, and the median of the rounds is reported.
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
from statistics import median
from typing import NamedTuple

import numpy as np
from libraries import SIZES, build_library, list_source_photos
from peak import count_operations_per_photo, measure_matmul_peaks
from plain_model import ReferenceModel, compute_cosines

from albumevents.config import Settings
from albumevents.features.cpu_runtime import describe_cpu
from albumevents.features.fetch import fetch_backbone
from albumevents.features.store import FeatureStore
from albumevents.storage.files import compute_file_hash

BENCHMARK_DIRECTORY = Path(__file__).parent
DEFAULT_BACKBONE = Settings().backbone
ONNX, PYTHON = "ONNX Runtime, fp32", "Python"
FEATURES, ALL, ONE_CORE = "snakemake features", "snakemake all", "snakemake all --cores 1"
COLD_CACHE = "snakemake all, no cache"


class Case(NamedTuple):
    size: str
    count: int
    variants: list[str]
    """The names of the commands to time, starting with the baseline."""
    rounds: int = 1
    suffix: str = ".jpg"
    distinct_count: int = 100
    """The number of distinct source images, which is limited because encoding them is slow."""


CASES = {
    "12mp": Case("12 MP", 1000, [ONNX, FEATURES, ALL]),
    "500px": Case("500 px", 1000, [ONNX, FEATURES, ALL]),
    "heic": Case("12 MP", 100, [ONNX, FEATURES], suffix=".heic", distinct_count=6),
    "small": Case("500 px", 20, [ONNX, PYTHON, FEATURES, ALL, ONE_CORE], rounds=3),
    "first": Case("500 px", 20, [ONNX, COLD_CACHE, ALL]),
}
SHORT_CASES = {
    "12mp": Case("12 MP", 300, [ONNX, FEATURES], distinct_count=50),
    "500px": Case("500 px", 600, [ONNX, FEATURES]),
}


def build_commands(network, temp_directory, thread_count):
    """Return the command line of each variant, by name."""
    library, results = temp_directory / "library", temp_directory / "out"
    baseline_arguments = [library, temp_directory / "baseline.npy", thread_count]
    snakemake = ["-m", "snakemake", "-s", BENCHMARK_DIRECTORY.parent / "Snakefile", "--cores"]
    config = ["--config", f"photos={library}", f"results={results}", "device=cpu"]
    arguments = {
        ONNX: [
            BENCHMARK_DIRECTORY / "baseline.py",
            temp_directory / "model.onnx",
            *baseline_arguments,
        ],
        PYTHON: [
            BENCHMARK_DIRECTORY / "through_python.py",
            library,
            results,
            thread_count,
            network.name,
        ],
        FEATURES: [*snakemake, thread_count, "features", *config],
        ALL: [*snakemake, thread_count, *config],
        ONE_CORE: [*snakemake, 1, *config],
    }
    commands = {variant: [sys.executable, *values] for variant, values in arguments.items()}
    return {**commands, COLD_CACHE: ["env", f"ALBUMEVENTS_CACHE={results}/cache", *commands[ALL]]}


def read_clocks():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter(), children.ru_utime + children.ru_stime])


def time_command(arguments, temp_directory):
    """Run `arguments` with no results directory, and return its wall-clock and CPU seconds."""
    shutil.rmtree(temp_directory / "out", ignore_errors=True)
    start = read_clocks()
    process = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return read_clocks() - start


def run_case(case, sources, temp_directory, thread_count, peaks):
    """Time the variants of `case`, and print their speed and cosine to the baseline."""
    network = fetch_backbone(DEFAULT_BACKBONE)
    if ONNX in case.variants and not (temp_directory / "model.onnx").exists():
        ReferenceModel(network.directory).export_onnx(temp_directory / "model.onnx")
    commands, library = (
        build_commands(network, temp_directory, thread_count),
        temp_directory / "library",
    )
    sources = sources[:: max(1, len(sources) // case.distinct_count)][: case.distinct_count]

    build_library(sources, library, SIZES["500 px"], 2)
    for variant in (case.variants[0], case.variants[-1]):  # Warm the caches of both variants.
        time_command(commands[variant], temp_directory)
    shutil.rmtree(library)

    paths = build_library(sources, library, SIZES[case.size], case.count, case.suffix)
    os.sync()  # Otherwise the first variant would compete with the write-back.
    megabytes = np.mean([path.stat().st_size for path in paths]) / 1e6
    print(f"\n{network.name}: {case.count} {case.suffix} files of {case.size}, {megabytes:.2f} MB")
    rounds = [
        {variant: time_command(commands[variant], temp_directory) for variant in case.variants}
        for _ in range(case.rounds)
    ]
    operations = count_operations_per_photo(network)
    print(f"  {operations / 1e9:.1f} G operations a photo")
    report_times(rounds, case.count, operations, peaks)
    store = FeatureStore(temp_directory / "out/features", network.image_space)
    vectors = store.read_vectors([compute_file_hash(path) for path in paths])
    similarities = compute_cosines(vectors, np.load(temp_directory / "baseline.npy"))
    print(f"  cosine to the baseline: mean {similarities.mean():.4f}, min {similarities.min():.4f}")
    shutil.rmtree(library)


def report_times(rounds, count, operations, peaks):
    medians = {
        variant: np.median([timings[variant] for timings in rounds], axis=0)
        for variant in rounds[0]
    }
    baseline, fastest_variant = next(iter(medians)), max(peaks, key=peaks.get)
    for variant, (seconds, cpu_seconds) in medians.items():
        ratio = median(timings[baseline][0] / timings[variant][0] for timings in rounds)
        dtype = "f32" if variant == baseline else fastest_variant
        print(
            f"  {variant:24}{seconds:6.1f} s {count / seconds:5.1f} photos/s {ratio:5.2f}x"
            f"  {cpu_seconds / seconds:4.2f} cores busy"
            f"  {operations * count / seconds / peaks[dtype]:4.0%} of the {dtype} peak"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="JPEGs to resize; default: synthetic drawings")
    parser.add_argument("--cases", nargs="+", choices=CASES)
    parser.add_argument("--short", action="store_true", help="time extraction only, on fewer JPEGs")
    parser.add_argument("--count", type=int, help="override each case's photo count")
    parser.add_argument("--rounds", type=int, help="override each case's round count")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    options = parser.parse_args()
    overrides = {key: value for key in ("count", "rounds") if (value := getattr(options, key))}

    sys.stdout.reconfigure(line_buffering=True)
    print(describe_cpu().splitlines()[0])
    peaks = measure_matmul_peaks(options.threads)
    peak_summary = ", ".join(f"{dtype} {rate / 1e9:.0f}" for dtype, rate in peaks.items())
    print(f"Matrix-product peaks on {options.threads} cores, in G operations/s: {peak_summary}")
    with tempfile.TemporaryDirectory() as temp_directory:
        sources = list_source_photos(options.photos, Path(temp_directory))
        cases = SHORT_CASES if options.short else CASES
        for case in options.cases or cases:
            run_case(
                (CASES | cases)[case]._replace(**overrides),
                sources,
                Path(temp_directory),
                options.threads,
                peaks,
            )


if __name__ == "__main__":
    main()
