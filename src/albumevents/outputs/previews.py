"""Render JPEG previews on demand from any supported photo or video."""

import io
from pathlib import Path

from PIL import Image

from albumevents.library.file_names import get_file_kind
from albumevents.library.formats.colour import convert_to_srgb
from albumevents.library.formats.images import decode_to_fit, translate_read_errors
from albumevents.library.formats.video import read_video_frame

# Half of a 12 MP photo's side, so that a JPEG of that size is decoded at half scale.
LONG_SIDE, QUALITY = 2000, 85


def render_preview(path: Path, long_side: int = LONG_SIDE) -> bytes:
    """Return an upright sRGB JPEG of `path` without metadata, at most `long_side` pixels long.

    Raise `UnreadablePhotoError` if the file cannot be decoded.
    """
    with translate_read_errors():
        with path.open("rb") as file:
            if get_file_kind(path.name) == "video":
                image = read_video_frame(file, middle=True, long_side=long_side)
            else:
                image = decode_to_fit(file, long_side)
        image.thumbnail((long_side, long_side), Image.Resampling.BICUBIC)
        convert_to_srgb(image).save(jpeg := io.BytesIO(), "JPEG", quality=QUALITY)
    return jpeg.getvalue()
