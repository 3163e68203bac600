"""Shared test helpers: synthetic images, reference embeddings and workflow runs."""

import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from forks import run_forked_snakemake
from PIL import Image

ROOT = Path(__file__).parent.parent
MODEL = "google/siglip2-base-patch16-224"


def skip_unless_ci(reason):
    """Skip the test because a prerequisite is missing, or fail it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def get_real_data_directory():
    if not os.environ.get("ALBUMEVENTS_TEST_DATA"):
        pytest.skip("ALBUMEVENTS_TEST_DATA does not name a directory of real photos")
    return Path(os.environ["ALBUMEVENTS_TEST_DATA"]).resolve()


def run_exiftool(*arguments):
    if not shutil.which("exiftool"):
        skip_unless_ci("exiftool is not installed")
    subprocess.run(["exiftool", "-q", "-overwrite_original", *map(str, arguments)], check=True)


def create_image(seed, size=(96, 64)):
    """Return a smooth, colourful RGB image that is different for each `seed`."""
    colour_grid = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    return Image.fromarray(colour_grid).resize(size, Image.Resampling.BICUBIC)


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".heic":  # Bypass the plugin: the package must register it.
        pillow_heif.from_pillow(image).save(path, **options)
    else:
        image.save(path, **options)
    return path


def make_library(directory, albums=("one", "two/inner"), photos=3):
    """Write `photos` synthetic JPEGs into each of `albums` under `directory`, and return it."""
    for album_index, album in enumerate(albums):
        for index in range(photos):
            save_image(create_image(1000 * album_index + index), directory / album / f"{index}.jpg")
    return directory


def save_truncated_jpeg(path):
    """Write a JPEG with a valid header and truncated pixel data to `path`, and return `path`."""
    data = save_image(create_image(77, (400, 300)), path).read_bytes()
    path.write_bytes(data[: len(data) // 2])
    return path


def compute_reference_embeddings(model_directory, images):
    """Return the unit embeddings of `images`, computed by transformers in float32."""
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(model_directory)
    processor = transformers.AutoImageProcessor.from_pretrained(model_directory)
    with torch.inference_mode():
        output = model.get_image_features(**processor(list(images), return_tensors="pt"))
    return torch.nn.functional.normalize(output.pooler_output).numpy()


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def build_snakemake_command(*flags, **config):
    settings = ["--config", *(f"{key}={value}" for key, value in config.items())] if config else []
    return [sys.executable, "-m", "snakemake", "-s", str(ROOT / "Snakefile"), *flags, *settings]


def run_snakemake(cwd, *flags, succeeds=True, env=None, **config):
    """Run the workflow, assert that its success equals `succeeds`, and return its output.

    With `env`, it runs in a new interpreter; otherwise in a fork of a preloaded one.
    """
    if env is None:
        exit_code, output = run_forked_snakemake(cwd, build_snakemake_command(*flags, **config)[3:])
        assert (exit_code == 0) == succeeds, output
        return output
    process = subprocess.run(
        build_snakemake_command(*flags, **config),
        cwd=cwd,
        env={**os.environ, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert (process.returncode == 0) == succeeds, process.stdout
    return process.stdout


def parse_job_counts(output):
    """Return the job count of each rule in Snakemake's `output`, without the rule `all`."""
    table = output.partition("Job stats:")[2].partition("\ntotal")[0]
    counts = {name: int(count) for name, count in re.findall(r"^(\w+) +(\d+)$", table, re.M)}
    return {name: count for name, count in counts.items() if name != "all"}


def count_encoded_photos(output):
    """Return the number of photos that the log `output` reports as encoded."""
    return sum(map(int, re.findall(r"Features: (\d+) encoded", output)))


def get_error_line(output):
    """Return the last line of a failed run's `output`, asserting that it is an error message."""
    last_line = output.strip().splitlines()[-1]
    assert last_line.startswith("Error: "), output
    return last_line
