"""Time a library of videos and one of as many photos, both synthetic, with the default model.

One short clip is encoded, and longer videos repeat its packets.
"""

import argparse
import tempfile
import time
from pathlib import Path
from resource import RUSAGE_SELF, getrusage

import av
import numpy as np
import psutil
from libraries import SIZES, build_library, list_source_photos, load_resized
from runs import run_in_subprocess

from albumevents.api import label_photos

FRAME_RATE, CLIP_SECONDS, FRAME_SIZE = 30, 1, (1920, 1080)


def encode_clip(source, path):
    """Write a pan over the image `source` to `path`, as H.264 at 16 Mbit/s."""
    pixels = np.asarray(load_resized(source, FRAME_SIZE))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"preset": "ultrafast"})
        codec = stream.codec_context
        (codec.width, codec.height), codec.bit_rate = FRAME_SIZE, 16_000_000
        for frame_index in range(FRAME_RATE * CLIP_SECONDS):
            frame = av.VideoFrame.from_ndarray(np.roll(pixels, 40 * frame_index, axis=1), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def repeat_clip(clip, path, seconds):
    with av.open(path, "w") as container, av.open(clip) as source:
        stream = container.add_stream_from_template(source_stream := source.streams.video[0])
        for repeat_index in range(seconds // CLIP_SECONDS):
            source.seek(0)
            for packet in (demuxed for demuxed in source.demux(source_stream) if demuxed.size):
                shift = round(repeat_index * CLIP_SECONDS / source_stream.time_base)
                packet.pts, packet.dts, packet.stream = (
                    packet.pts + shift,
                    packet.dts + shift,
                    stream,
                )
                container.mux(packet)


def generate_libraries(temp_directory, count, max_seconds):
    sources = list_source_photos(None, temp_directory)[:1]
    build_library(sources, temp_directory / "photos", SIZES["12 MP"], count)
    encode_clip(sources[0], clip := temp_directory / "clip.mp4")
    (temp_directory / "videos").mkdir()
    for index, seconds in enumerate([max_seconds, *range(5, 4 + count)]):
        repeat_clip(clip, temp_directory / f"videos/{index}.mp4", seconds)


def measure_labelling(directory):
    """Print the cost of labelling `directory`, and of a rerun after one file is removed."""
    for title in ("first run", "rerun"):
        files = list(directory.rglob("*.*"))
        size, cpu_start = sum(path.stat().st_size for path in files), time.process_time()
        initial_bytes = psutil.Process().io_counters().read_chars
        labels = label_photos(directory, results=directory.with_suffix(".results"), threads=1)
        bytes_read = psutil.Process().io_counters().read_chars - initial_bytes
        print(
            f"{len(labels.photos)} {directory.name} of {size / 1e6:.0f} MB, {title}:"
            f" {time.process_time() - cpu_start:.1f} CPU seconds, {bytes_read / 1e6:.0f} MB read,"
            f" peak {getrusage(RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"
        )
        min(files, key=lambda path: path.stat().st_size).unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--longest", type=int, default=600, help="the longest video, in seconds")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        run_in_subprocess(generate_libraries, Path(temp_directory), options.count, options.longest)
        for kind in ("photos", "videos"):
            run_in_subprocess(measure_labelling, Path(temp_directory, kind))


if __name__ == "__main__":
    main()
