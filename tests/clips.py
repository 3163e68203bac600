"""Write small videos with specified frames and tags."""

import av
import numpy as np
from support import create_image

FRAME_RATE = 5


def write_clip(path, images=None, *, seconds=2, codec="mpeg4", tags=None, rotation=0, keys=5):
    """Write a video of `images` in equal durations, with a key frame every `keys` frames."""
    images = images or [create_image(0)]
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"movflags": "use_metadata_tags"} if any("." in name for name in tags or ()) else {}
    container_format = "mp4" if path.suffix == ".MP" else None
    with av.open(path, "w", container_format, container_options=options) as container:
        container.metadata.update(tags or {})
        rate = 25 if codec == "mpeg2video" else FRAME_RATE
        scene_cut_options = {"sc_threshold": "1000000000"} if codec.startswith("mpeg") else {}
        stream = container.add_stream(codec, rate, {"g": str(keys), **scene_cut_options})
        stream.codec_context.width, stream.codec_context.height = images[0].size
        if rotation:
            stream.set_display_rotation(rotation)
        for frame_index in range(frame_count := round(seconds * rate)):
            pixels = np.asarray(images[frame_index * len(images) // frame_count])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def write_audio_only_file(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        silent_frame = av.AudioFrame.from_ndarray(np.zeros((1, 8192), np.float32), "fltp", "mono")
        silent_frame.sample_rate = 8000
        container.mux([*stream.encode(silent_frame), *stream.encode()])
    return path
