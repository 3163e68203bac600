"""Open and decode photos: upright, in RGB, and no larger than needed."""

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import BinaryIO

import numpy as np
from PIL import (
    AvifImagePlugin,
    ExifTags,
    Image,
    ImageCms,
    PngImagePlugin,
    UnidentifiedImageError,
)

from albumevents.errors import UnreadablePhotoError, summarize_error
from albumevents.library.file_names import get_file_kind
from albumevents.library.formats.colour import get_icc_profile
from albumevents.library.formats.raw import is_raw, open_raw_image, read_raw_header
from albumevents.library.formats.unterminated_jpeg import (
    has_end_marker,
    load_unterminated,
    strip_zero_padding,
)
from albumevents.library.formats.video import read_video_frame
from albumevents.storage.files import compute_content_hash

MAX_PIXELS = 300_000_000
MAX_BYTES = 2**31
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit rejects the photos of 200 MP phones.
PngImagePlugin.MAX_TEXT_CHUNK = 2**25  # Editors leave megabytes of history in XMP.
AvifImagePlugin.DEFAULT_MAX_THREADS = 1  # Photos are decoded in parallel, one thread each.
# Above this size a decode may need gigabytes, so such decodes are serialised.
HUGE_PIXELS = 100_000_000
_HUGE_DECODE = Lock()
LockFactory = Callable[[], AbstractContextManager[object]]

PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "BMP", "GIF")
WHOLE_FILE_FORMATS = re.compile(rb"RIFF|.{4}ftyp(?!crx )", re.DOTALL)  # WebP, HEIC and AVIF.
HEAD_BYTES, TAIL_BYTES, FILLER = 2**17, 2**16, b"~"
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Convert any exception raised in the block to an `UnreadablePhotoError` with a skip reason."""
    try:
        yield
    except UnreadablePhotoError:
        raise
    except UnidentifiedImageError:
        raise UnreadablePhotoError("not an image, or damaged at its start") from None
    except Image.DecompressionBombError:
        raise _make_pixel_limit_error() from None
    except MemoryError:
        raise UnreadablePhotoError("not enough memory to decode it", transient=True) from None
    except Exception as error:  # Decoders raise almost anything on damaged files.
        if isinstance(error, OSError) and error.errno:
            transient = not isinstance(error, PermissionError)
            reason = f"cannot be read: {error.strerror}"
            raise UnreadablePhotoError(reason, transient=transient) from None
        raise UnreadablePhotoError(f"cannot be decoded: {summarize_error(error)}") from None


def open_image(file: BinaryIO, min_preview_side: int = 0) -> Image.Image:
    """Open the photo in `file`, detecting its format from the content.

    For a RAW file, return its preview, or the developed sensor data if the preview's long side is
    below `min_preview_side`.
    """
    return _open_any_format(
        file, partial(open_raw_image, max_pixels=MAX_PIXELS, min_preview_side=min_preview_side)
    )


def read_header(file: BinaryIO) -> Image.Image:
    """Open the photo in `file` for its metadata, with minimal reads. The pixels are not valid."""
    size = _validate_file_size(file)
    file.seek(0)
    if size > 2 * (HEAD_BYTES + TAIL_BYTES) and WHOLE_FILE_FORMATS.match(start := file.read(16)):
        head = start + file.read(HEAD_BYTES - len(start))
        # These decoders need a complete file, so the middle, which is mostly pixels, is padded.
        file.seek(-TAIL_BYTES, io.SEEK_END)
        padded_data = b"".join([head, FILLER * (size - HEAD_BYTES - TAIL_BYTES), file.read()])
        with suppress(Exception):
            image = _open_any_format(io.BytesIO(padded_data), read_raw_header)
            blocks = [image.info.get(name) or b"" for name in ("exif", "xmp")]
            if not any(block.endswith(FILLER) or FILLER * 4 in block for block in blocks):
                return image
    return _open_any_format(file, read_raw_header)


def _open_any_format(
    file: BinaryIO, open_raw: Callable[[BinaryIO, Image.Image | None], Image.Image]
) -> Image.Image:
    _validate_file_size(file)
    image: Image.Image | None = None
    with suppress(UnidentifiedImageError):
        image = Image.open(file, formats=PILLOW_FORMATS)
    if is_raw(file, image):
        image = open_raw(file, image)
    elif image is None:
        _register_heif()
        image = Image.open(file, formats=("HEIF",))
    if image.width * image.height > MAX_PIXELS:
        raise _make_pixel_limit_error()
    return image


def _validate_file_size(file: BinaryIO) -> int:
    size = file.seek(0, io.SEEK_END)
    if size == 0:
        raise UnreadablePhotoError("empty file")
    if size > MAX_BYTES:
        raise UnreadablePhotoError(f"larger than the limit of {MAX_BYTES >> 30} GiB")
    return size


def read_verified(path: Path, photo_hash: str, signature: int | None = None) -> bytes:
    """Return the bytes of the photo at `path`, or the poster frame of a video as a TIFF.

    Raises a transient `UnreadablePhotoError` if the file's content does not match `photo_hash`.
    The content is not hashed if the file still has the `signature` with which it was hashed.
    """
    changed_error = UnreadablePhotoError("changed during the run", transient=True)
    with path.open("rb") as file:
        if get_file_kind(path.name) != "video":
            data = file.read()
            if (
                _read_signature(file) != signature
                and compute_content_hash(io.BytesIO(data)) != photo_hash
            ):
                raise changed_error
            return data
        initial_signature = _read_signature(file)
        if initial_signature != signature and compute_content_hash(file) != photo_hash:
            raise changed_error
        file.seek(0)
        try:
            read_video_frame(file, middle=True).save(poster := io.BytesIO(), "TIFF")
        finally:
            # A video is not held in memory, so it can be overwritten after it was hashed.
            if _read_signature(file) != initial_signature:
                raise changed_error
    return poster.getvalue()


def compute_signature(stat_result: os.stat_result) -> int:
    """Return a 64-bit number that changes with any write to a file, even if its mtime is reset."""
    return hash(
        (stat_result.st_ino, stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ctime_ns)
    )


def _read_signature(file: BinaryIO) -> int:
    return compute_signature(os.fstat(file.fileno()))


def count_pixels(header: Image.Image, file: BinaryIO) -> int:
    """Return the pixel count of `header`, or 0 if `file` is a truncated JPEG."""
    if header.format in ("JPEG", "MPO") and not has_end_marker(file):
        return 0
    return header.width * header.height


def decode_image(
    data: bytes, min_side: int, acquire_huge_lock: LockFactory | None = None
) -> Image.Image:
    """Decode `data` to upright RGB, at a reduced scale that keeps both sides at least `min_side`.

    Colours are not converted, and `info` has their profile. Processes that decode concurrently must
    share an `acquire_huge_lock`, which is held for a photo above `HUGE_PIXELS`.
    """
    data = strip_zero_padding(data)
    return _load_pixels(open_image(io.BytesIO(data)), data, min_side, acquire_huge_lock)


def decode_to_fit(file: BinaryIO, long_side: int) -> Image.Image:
    """Decode `file` to upright RGB, at a reduced scale that keeps at least `long_side` pixels."""
    _validate_file_size(file)
    file.seek(0)
    data = strip_zero_padding(file.read())
    image = open_image(io.BytesIO(data), min_preview_side=long_side // 2)
    return _load_pixels(image, data, max(1, long_side * min(image.size) // max(image.size)))


def _load_pixels(
    image: Image.Image, data: bytes, min_side: int, acquire_huge_lock: LockFactory | None = None
) -> Image.Image:
    huge_lock = acquire_huge_lock() if acquire_huge_lock else _HUGE_DECODE
    with huge_lock if image.width * image.height > HUGE_PIXELS else nullcontext():
        image.draft("RGB", (min_side, min_side))
        try:
            image.load()
        except OSError:
            if (recovered := load_unterminated(data, min_side)) is None:
                raise
            image = recovered
        orientation = read_orientation(image)
        profile = None if image.mode in ("CMYK", "LAB") else get_icc_profile(image)
        image = _convert_to_rgb(image)
        image.info["icc_profile"] = profile
        if (factor := min(image.size) // (2 * min_side)) > 1:
            image = image.reduce(factor)
    return apply_orientation(image, orientation)


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Return `image` transposed upright according to the EXIF `orientation`, from 1 to 8."""
    return (
        image.transpose(TRANSPOSE_BY_ORIENTATION[orientation])
        if orientation in TRANSPOSE_BY_ORIENTATION
        else image
    )


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation still to apply to `image`. The HEIF and TIFF loaders reset it."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged metadata must not make the photo unreadable.
        return 1


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # `convert` would clip these to white.
        pixels_16_bit, transparent_value = np.asarray(image), image.info.get("transparency", -1)
        image = Image.fromarray(
            np.where(pixels_16_bit == transparent_value, 255, pixels_16_bit >> 8).astype(np.uint8)
        )
    elif image.mode in ("I", "F"):  # These have no standard range, so scale by the maximum.
        intensities = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(min=0)
        image = Image.fromarray((intensities * (255 / (intensities.max() or 1))).astype(np.uint8))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # Without its profile, CMYK converts oversaturated.
            srgb_profile = ImageCms.createProfile("sRGB")
            image = (
                ImageCms.profileToProfile(
                    image, io.BytesIO(profile), srgb_profile, outputMode="RGB"
                )
                or image
            )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _make_pixel_limit_error() -> UnreadablePhotoError:
    return UnreadablePhotoError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(decode_threads=1, depth_images=False, aux_images=False)
