"""Time extraction beside a tuned DataLoader, and beside the model and the decoder alone.

    python benchmarks/throughput.py --device cuda    # SigLIP 2 B/16, and VGG-16 with AlexNet
    python benchmarks/throughput.py --device cpu     # a model that costs nothing

It needs no network: the weights are random. Timings include starting the workers, and exclude
loading the model. The variants are interleaved, and the median of the rounds is reported.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path.append(
    str(Path(__file__).parent.parent / "src")
)  # Allow running without installing the package.

import numpy as np
import torch
import torchvision
from libraries import SIZES, build_library
from PIL import Image, ImageOps
from plain_model import compute_cosines, transformers

from albumevents.features.backbone import Backbone
from albumevents.features.device import choose_device
from albumevents.features.embedding import EmbeddingExtractor
from albumevents.features.extract import extract_catalog
from albumevents.features.gpus import GpuPool
from albumevents.features.preprocessing import IMAGENET, Preprocessing
from albumevents.features.store import FeatureStore
from albumevents.features.thumbnails import THUMBNAIL_FEATURE
from albumevents.features.towers import ImageTower
from albumevents.library.catalog.scan import scan_directory

SIGLIP = Preprocessing(224, None, int(Image.Resampling.BILINEAR), [0.5] * 3, [0.5] * 3)
LOADER_BATCH_SIZE, MAX_SOURCE_COUNT = 128, {"500 px": 200, "12 MP": 8}


class NullRuntime:
    name = "no model"

    def embed(self, pixels):
        return np.ones((len(pixels), 768), np.float32)


def create_siglip(directory):
    """The default vision configuration is that of SigLIP 2 B/16. No text is encoded here."""
    text = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.SiglipModel(transformers.SiglipConfig(text_config=text)).save_pretrained(directory)
    return Backbone("siglip", "siglip", directory, SIGLIP)


def create_cnn(directory, name):
    torch.save(torchvision.models.get_model(name).state_dict(), directory / f"{name}.pth")
    return Backbone(name, name, directory, IMAGENET, "checkpoint", f"{name}.pth")


def create_noise_images(directory, count):
    """Write `count` multi-scale noise images, which compress like photos; return their paths."""
    random, size = np.random.default_rng(0), SIZES["500 px"]
    for index in range(count):
        noises = (random.integers(0, 256, (n, n, 3), np.uint8) for n in (2, 4, 16, 64, 256))
        layers = [Image.fromarray(noise).resize(size) for noise in noises]
        Image.fromarray(np.mean(layers, axis=0).astype(np.uint8)).save(directory / f"{index}.png")
    return sorted(directory.glob("*.png"))


def decode_draft(path, side):
    with Image.open(path) as image:
        image.draft("RGB", (side, side))
        ImageOps.exif_transpose(image, in_place=True)
        return image if image.mode == "RGB" else image.convert("RGB")


class PhotoDataset(torch.utils.data.Dataset):
    """Returns uint8 pixels, which transfer from the workers faster than floats."""

    def __init__(self, paths, preprocessing):
        self.paths, self.preprocessing = paths, preprocessing

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        side, resample = self.preprocessing.side, self.preprocessing.resample
        image = decode_draft(self.paths[index], side)
        return np.array(
            image.resize((side, side), resample, self.preprocessing.compute_crop_box(*image.size))
        )


@torch.inference_mode()
def run_data_loader(paths, preprocessing, networks, device):
    # A worker makes whole batches, so large ones would leave some workers idle.
    batch_size = min(LOADER_BATCH_SIZE, max(1, len(paths) // (8 * device.threads)))
    loader = torch.utils.data.DataLoader(
        PhotoDataset(paths, preprocessing),
        batch_size,
        num_workers=device.threads,
        pin_memory=device.kind == "cuda",
        multiprocessing_context="fork",  # Lowest start-up time.
    )
    batches = (batch.to(device.kind, non_blocking=True) for batch in loader)
    outputs = [[network(batch) for network in networks] for batch in batches]
    return (
        torch.cat([batch_outputs[0] for batch_outputs in outputs]).float().cpu().numpy()
        if networks
        else None
    )


def decode_files(paths):
    for path in paths:
        decode_draft(path, 224)


def run_decoder(paths, thread_count):
    with multiprocessing.get_context("fork").Pool(thread_count) as pool:
        part_count = 8 * thread_count
        pool.map(decode_files, [paths[start::part_count] for start in range(part_count)], 1)


@torch.inference_mode()
def measure_model_rate(networks):
    pixels = torch.randint(256, (256, 224, 224, 3), dtype=torch.uint8, device="cuda")
    for repeat_count in (2, 20):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for network in networks * repeat_count:
            network(pixels)
        torch.cuda.synchronize()
    return len(pixels) * repeat_count / (time.perf_counter() - start)


def measure_call(function):
    """Return the wall-clock seconds and this process's CPU seconds."""
    start = np.array([time.perf_counter(), time.process_time()])
    function()
    return np.array([time.perf_counter(), time.process_time()]) - start


def compare_variants(root, catalog, extractors, networks, preprocessing, device, round_count):
    """Time extraction beside the DataLoader and the decoder alone, and print each rate."""
    paths = [root / path for path in catalog["path"].to_pylist()]
    features = [
        (extractor.space, lambda _, extractor=extractor: extractor) for extractor in extractors
    ]
    outputs = {}

    def run_extraction(features, thread_count=device.threads):
        outputs["store"] = Path(tempfile.mkdtemp(dir=root.parent))
        extract_catalog(
            catalog,
            root,
            features,
            store=outputs["store"],
            threads=thread_count,
            device=device.kind,
            scan_cache=root.with_suffix(".cache"),
        )

    def run_baseline():
        outputs["baseline"] = run_data_loader(paths, preprocessing, networks, device)

    variants = {
        "DataLoader": run_baseline,
        "decoder alone": partial(run_decoder, paths, device.threads),
        "ours": partial(run_extraction, features),
        "ours with thumbnails": partial(run_extraction, [THUMBNAIL_FEATURE, *features]),
    }
    if device.kind == "cpu":
        variants["ours on one core"] = partial(run_extraction, features, 1)
    rounds = [[measure_call(variant) for variant in variants.values()] for _ in range(round_count)]
    medians = np.median(rounds, axis=0)
    for name, (seconds, cpu_seconds) in zip(variants, medians, strict=True):
        print(
            f"  {name:22}{len(paths) / seconds:8.0f} photos/s {medians[0, 0] / seconds:5.2f}x"
            f"  {1000 * cpu_seconds / len(paths):.3f} ms a photo in the main process"
        )
    if networks:
        store = FeatureStore(outputs["store"], extractors[0].space)
        agreement = compute_cosines(
            store.read_vectors(catalog["photo_hash"].to_pylist()), outputs["baseline"]
        )
        print(f"  {'model alone':22}{measure_model_rate(networks):8.0f} photos/s")
        print(f"  mean cosine to the DataLoader's features: {agreement.mean():.4f}")


def load_models(backbones, device):
    """Return our extractors, and the networks for the DataLoader."""
    if device.kind == "cpu":
        return [EmbeddingExtractor(backbones[0], NullRuntime())], []
    networks = [ImageTower(backbone).to("cuda", torch.float16) for backbone in backbones]
    networks = [network.to(memory_format=torch.channels_last) for network in networks]
    measure_model_rate(networks)  # Warm up.
    return [
        EmbeddingExtractor(backbone, GpuPool(backbone, device)) for backbone in backbones
    ], networks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--photos", type=Path, help="JPEGs to resize; default: synthetic noise")
    parser.add_argument("--counts", type=int, nargs=2, default=[40_000, 2500], metavar=tuple(SIZES))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    torch.manual_seed(0)
    device = choose_device(options.device, threads=options.threads)
    name = torch.cuda.get_device_name() if device.kind == "cuda" else "No GPU"
    print(f"{name}, {device.threads} CPU threads, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as directory_name:
        temp_directory = Path(directory_name)
        sources = (
            sorted(options.photos.rglob("*.jpg"))
            if options.photos
            else create_noise_images(temp_directory, 16)
        )
        groups = {"no model": [Backbone("none", "none", temp_directory, SIGLIP)]}
        if device.kind == "cuda":
            cnns = [create_cnn(temp_directory, name) for name in ("vgg16", "alexnet")]
            groups = {
                "SigLIP": [create_siglip(temp_directory / "siglip")],
                "VGG-16 and AlexNet": cnns,
            }
        models = {name: load_models(backbones, device) for name, backbones in groups.items()}
        for (label, size), count in zip(SIZES.items(), options.counts, strict=True):
            root, step = temp_directory / label, max(1, len(sources) // MAX_SOURCE_COUNT[label])
            paths = build_library(sources[::step], root, size, count)
            os.sync()
            time.sleep(2)  # A newer file would be hashed twice.
            start = time.perf_counter()
            scan = scan_directory(root, cache=root.with_suffix(".cache"), threads=device.threads)
            rate, megabytes = count / (time.perf_counter() - start), paths[0].stat().st_size / 1e6
            print(f"{count} JPEGs of {label}, {megabytes:.2f} MB each, scanned at {rate:.0f}/s")
            for name, backbones in groups.items():
                print(f" {name}")
                preprocessing = backbones[0].preprocessing
                compare_variants(
                    root, scan.catalog, *models[name], preprocessing, device, options.rounds
                )


if __name__ == "__main__":
    main()
