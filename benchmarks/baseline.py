"""Baseline: embed a directory with ONNX Runtime in fp32 and full Pillow decoding in threads.

    python benchmarks/baseline.py MODEL.onnx DIRECTORY OUTPUT.npy THREADS

It does not import albumevents, whose import time would count against it.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

BATCH_SIZE = 8


def open_session(model_path, thread_count):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Spinning threads would compete with the decoders and slow the baseline.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"])


def load_pixels(path):
    with Image.open(path) as image:
        oriented_image = ImageOps.exif_transpose(image).convert("RGB")
    pixels = np.asarray(oriented_image.resize((224, 224), Image.Resampling.BILINEAR), np.float32)
    return (pixels / 127.5 - 1).transpose(2, 0, 1)


def main(model_path, directory, output_path, thread_count):
    session = open_session(model_path, int(thread_count))
    paths = sorted(Path(directory).glob("*/*"))
    if paths[0].suffix == ".heic":
        import pillow_heif

        pillow_heif.register_heif_opener()
    embeddings = []
    with ThreadPoolExecutor(int(thread_count)) as pool:
        pixel_arrays = pool.map(load_pixels, paths)
        for start in range(0, len(paths), BATCH_SIZE):
            batch = np.stack([next(pixel_arrays) for _ in paths[start : start + BATCH_SIZE]])
            embeddings.append(session.run(None, {"pixels": batch})[0])
    np.save(output_path, np.concatenate(embeddings))


if __name__ == "__main__":
    main(*sys.argv[1:])
