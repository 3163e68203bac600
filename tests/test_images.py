"""Decoding photos: orientation, colour modes, scaling and damaged files."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metadata_support import build_exif
from PIL import Image
from support import create_image, save_image, save_truncated_jpeg

from albumevents.errors import UnreadablePhotoError
from albumevents.features.preparation import SourcePhoto
from albumevents.library.catalog.describe import read_file_metadata

# How a camera stores an upright array under each EXIF orientation.
STORED = {
    1: lambda array: array,
    2: np.fliplr,
    3: lambda array: np.rot90(array, 2),
    4: np.flipud,
    5: lambda array: array.swapaxes(0, 1),
    6: np.rot90,
    7: lambda array: np.rot90(array, 2).swapaxes(0, 1),
    8: lambda array: np.rot90(array, -1),
}


def decode_pixels(path, side=500):
    return np.asarray(SourcePhoto(path.read_bytes(), side).get_image(), int)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif", "heic"])
@pytest.mark.parametrize("orientation", STORED)
def test_decode_applies_exif_orientation(tmp_path, suffix, orientation):
    upright_pixels = np.asarray(create_image(1))
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored_image = Image.fromarray(STORED[orientation](upright_pixels))
    pixels = decode_pixels(save_image(stored_image, tmp_path / f"a.{suffix}", exif=exif.tobytes()))
    assert pixels.shape == upright_pixels.shape
    assert np.abs(pixels - upright_pixels).mean() < 5


@pytest.mark.parametrize(
    ("image", "suffix", "colour"),
    [
        (Image.new("L", (9, 9), 80), "jpg", (80, 80, 80)),
        (Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "jpg", (255, 0, 0)),
        (Image.new("I;16", (9, 9), 30_000), "png", (117, 117, 117)),
        (Image.new("I;16B", (9, 9), 30_000), "tiff", (117, 117, 117)),
        (Image.fromarray(np.where(np.eye(9), 0.25, 1).astype("f")), "tiff", (64, 64, 64)),
        (Image.fromarray(np.where(np.eye(9), 2**28, 2**30).astype("i")), "tiff", (64, 64, 64)),
        (Image.new("RGBA", (9, 9), (0, 0, 0, 0)), "png", (255, 255, 255)),
        (Image.new("RGB", (9, 9), "blue").convert("P"), "png", (0, 0, 255)),
    ],
)
def test_decode_converts_colour_modes_to_rgb(tmp_path, image, suffix, colour):
    assert decode_pixels(save_image(image, tmp_path / f"a.{suffix}"))[4, 4] == pytest.approx(
        colour, abs=2
    )


def test_decode_scales_large_jpeg_to_one_eighth(tmp_path):
    path = save_image(create_image(0, (4000, 3000)), tmp_path / "a.jpg")
    assert decode_pixels(path, side=336).shape == (375, 500, 3)


def build_cmyk_profile():
    """Return a CMYK profile that maps all four inks to black, and any fewer to L* = 50."""
    table = bytes([4, 3, 2, 0]) + struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    ramp = bytes(range(256))
    lut = (
        b"mft1"
        + bytes(4)
        + table
        + 4 * ramp
        + bytes([128, 128, 128] * 15 + [0, 128, 128])
        + 3 * ramp
    )
    header = (
        struct.pack(">I4xI", 144 + len(lut), 0x02100000) + b"prtrCMYKLab " + bytes(12) + b"acsp"
    )
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(lut)) + lut


@pytest.mark.parametrize(
    ("profile", "colour"), [(build_cmyk_profile(), (119,) * 3), (b"x", (255, 0, 0))]
)
def test_decode_applies_cmyk_profile_only_if_valid(tmp_path, profile, colour):
    path = save_image(
        Image.new("CMYK", (9, 9), (0, 255, 255, 0)), tmp_path / "a.jpg", icc_profile=profile
    )
    assert decode_pixels(path)[4, 4] == pytest.approx(colour, abs=3)


def test_ten_bit_heic_gives_correct_colours_and_time(tmp_path):
    pixels = np.full((64, 64, 3), (60_000, 30_000, 5_000), np.uint16)
    heif = pillow_heif.from_bytes("RGB;16", (64, 64), pixels.tobytes())
    heif.save(
        tmp_path / "a.heic", exif=build_exif(DateTimeOriginal="2020:01:02 03:04:05").tobytes()
    )
    assert (tmp_path / "a.heic").read_bytes()[8:12] == b"heix"
    assert decode_pixels(tmp_path / "a.heic")[4, 4] == pytest.approx((234, 117, 19), abs=3)
    assert read_file_metadata(tmp_path / "a.heic").taken.year == 2020


def test_decode_returns_first_frame_of_mpo(tmp_path):
    frames = {"format": "MPO", "save_all": True, "append_images": [create_image(2)]}
    path = save_image(create_image(1), tmp_path / "a.jpg", **frames)
    assert Image.open(path).format == "MPO"
    assert np.abs(decode_pixels(path) - np.asarray(create_image(1))).mean() < 5


@pytest.mark.parametrize(
    ("size", "expected"), [((16_320, 12_240), (765, 1020, 3)), ((21_696, 1_344), (336, 5424, 3))]
)
def test_decode_downscales_200_megapixel_images_and_panoramas(tmp_path, size, expected):
    path = save_image(Image.new("L", size, 80), tmp_path / "a.jpg")
    pixels = decode_pixels(path, side=336)
    assert (read_file_metadata(path).problem, pixels.shape, pixels[9, 9, 0]) == (None, expected, 80)


JPEG_OPTIONS = [{}, {"restart_marker_rows": 1}, {"progressive": True}]


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_decode_accepts_jpeg_without_end_marker(tmp_path, options):
    path = save_image(create_image(3, (800, 200)), tmp_path / "a.jpg", **options)
    expected = decode_pixels(path, side=100)
    path.write_bytes(path.read_bytes()[:-2])
    assert np.array_equal(decode_pixels(path, side=100), expected)


@pytest.mark.parametrize("seed", range(4))
def test_decode_accepts_jpeg_with_trailer_instead_of_end_marker(tmp_path, seed):
    path = save_image(create_image(3, (800, 200)), tmp_path / "a.jpg")
    expected = decode_pixels(path)
    path.write_bytes(path.read_bytes()[:-2] + np.random.default_rng(seed).bytes(100_000) + b"SEFT")
    assert np.array_equal(decode_pixels(path), expected)


@pytest.mark.parametrize("options", JPEG_OPTIONS[:2])
def test_decode_rejects_jpeg_truncated_at_any_offset(options):
    buffer = io.BytesIO()
    create_image(3, (48, 48)).save(buffer, "JPEG", **options)
    data = buffer.getvalue()
    for end in range(data.index(b"\xff\xda"), len(data) - 8):
        for padding in (b"", bytes(5000)):
            with pytest.raises(UnreadablePhotoError):
                SourcePhoto(data[:end] + padding, 500).get_image()


def test_decode_detects_format_from_content(tmp_path):
    path = save_image(create_image(0), tmp_path / "a.heic").rename(tmp_path / "a.jpg")
    assert decode_pixels(path).shape == (64, 96, 3)


@pytest.mark.parametrize("side", [20_000, 100_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_read_file_metadata_reports_pixel_limit(tmp_path, side):
    data = bytearray(save_image(create_image(0), tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    assert (
        read_file_metadata(tmp_path / "a.png").problem == "larger than the limit of 300 megapixels"
    )


def test_decode_rejects_truncated_file(tmp_path):
    with pytest.raises(UnreadablePhotoError, match="truncated"):
        decode_pixels(save_truncated_jpeg(tmp_path / "a.jpg"))


@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.integers(0, 400), st.binary(max_size=8))
def test_decode_of_corrupted_data_returns_image_or_skip_reason(image_format, offset, replacement):
    buffer = io.BytesIO()
    create_image(0).save(buffer, image_format)
    data = buffer.getvalue()
    try:
        outcome = SourcePhoto(data[:offset] + replacement + data[offset + 4 :], 32).get_image().mode
    except UnreadablePhotoError as error:
        outcome = str(error)
    assert outcome == "RGB" or outcome.startswith(("cannot be decoded: ", "not an image", "larger"))
