"""Previews and thumbnails: upright, in the right colours, and without metadata."""

import io

import av
import numpy as np
import pytest
from clips import write_clip
from metadata_support import build_exif
from PIL import ExifTags, Image, ImageCms
from support import create_image, save_image
from test_images import STORED
from test_raw import HEIGHT, WIDTH, build_tiff_raw

from albumevents.errors import UnreadablePhotoError
from albumevents.features.preparation import SourcePhoto
from albumevents.features.thumbnails import ThumbnailExtractor
from albumevents.library.formats.colour import BT2020, HLG, P3, PQ, build_icc_profile
from albumevents.library.formats.images import read_verified
from albumevents.outputs.previews import render_preview
from albumevents.storage.files import compute_file_hash

SRGB_CURVE = 13
# The same colour in sRGB, Display P3 and Adobe RGB, converted as in CSS Color 4.
ORANGE, IN_P3, IN_ADOBE_RGB = (230, 100, 40), (214, 107, 57), (202, 100, 47)


def decode_preview(path, *size):
    return Image.open(io.BytesIO(render_preview(path, *size)), formats=["JPEG"])


def decode_thumbnail(path):
    """Decode a thumbnail as a browser would display it."""
    photo = SourcePhoto(read_verified(path, compute_file_hash(path)), 336)
    image = Image.open(io.BytesIO(ThumbnailExtractor().prepare(photo)))
    if profile := image.info.get("icc_profile"):
        return ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"))
    return image


parametrize_renderers = pytest.mark.parametrize("render", [decode_preview, decode_thumbnail])


@parametrize_renderers
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif", "heic"])
@pytest.mark.parametrize("orientation", [5, 6])
def test_images_are_upright_without_metadata(tmp_path, render, suffix, orientation):
    upright_pixels = np.asarray(create_image(1))
    exif = build_exif(Orientation=orientation, coordinates=(43.5, 11.25)).tobytes()
    stored_image = Image.fromarray(STORED[orientation](upright_pixels))
    actual = render(
        save_image(stored_image, tmp_path / f"a.{suffix}", exif=exif, comment="private")
    )
    assert np.abs(np.asarray(actual, int) - upright_pixels).mean() < 6
    assert [name for name, _ in actual.applist] == ["APP0"]


@parametrize_renderers
@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "options"),
    [
        *(
            ("RGBA", (0, 0, 0, 0), channel, {})
            for channel in ("png", "webp", "tiff", "avif", "heic")
        ),
        *(("LA", (0, 0), channel, {}) for channel in ("png", "tiff")),
        *((mode, 0, "png", {"transparency": 0}) for mode in ("1", "L", "P", "I;16")),
        ("RGB", 0, "png", {"transparency": (0, 0, 0)}),
        ("P", 0, "gif", {"transparency": 0}),
    ],
)
def test_transparent_pixels_become_white(tmp_path, render, mode, colour, suffix, options):
    path = save_image(Image.new(mode, (16, 16), colour), tmp_path / f"a.{suffix}", **options)
    assert np.asarray(render(path)).min() > 250


def create_adobe_exif():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"}}
    return exif


@parametrize_renderers
@pytest.mark.parametrize(
    ("colour", "suffix", "options"),
    [
        *(
            (IN_P3, channel, {"icc_profile": build_icc_profile(P3, SRGB_CURVE)})
            for channel in ("jpg", "png", "webp", "tiff", "avif", "heic")
        ),
        ((*IN_P3, 255), "png", {"icc_profile": build_icc_profile(P3, SRGB_CURVE)}),
        (IN_P3, "heic", {"color_primaries": P3, "transfer_characteristics": SRGB_CURVE}),
        (IN_ADOBE_RGB, "jpg", {"exif": create_adobe_exif()}),
        (ORANGE, "jpg", {"icc_profile": b"damaged"}),
    ],
)
def test_wide_gamut_is_converted_for_display_but_not_for_backbone(
    tmp_path, render, colour, suffix, options
):
    image = Image.new("RGBA"[: len(colour)], (16, 16), colour)
    path = save_image(image, tmp_path / f"a.{suffix}", **options)
    assert render(path).getpixel((8, 8)) == pytest.approx(ORANGE, abs=5)
    backbone_image = SourcePhoto(path.read_bytes(), 336).get_image()
    assert backbone_image.getpixel((8, 8)) == pytest.approx(colour[:3], abs=3)


@parametrize_renderers
@pytest.mark.parametrize(("curve", "white"), [(HLG, 0.75), (PQ, 0.58)])
def test_hdr_video_maps_grey_card_to_middle_grey(tmp_path, render, curve, white):
    """BT.2408 puts the card at 38% of either signal: 26 nits, or sRGB's 100 beside 203."""
    with av.open(path := tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 5, width=32, height=32)
        stream.codec_context.color_primaries, stream.codec_context.color_trc = BT2020, curve
        pixels = np.full((32, 32, 3), round(255 * 0.38), np.uint8)
        pixels[16:] = round(255 * white)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    rendered_image = render(path)
    assert rendered_image.getpixel((8, 4)) == pytest.approx((100,) * 3, abs=4)
    assert min(rendered_image.getpixel((8, 28))) > 235  # Paper white.


@pytest.mark.parametrize(
    ("size", "long_side", "expected"),
    [((1200, 900), 300, (300, 225)), ((90, 1200), 400, (30, 400)), ((96, 64), 2000, (96, 64))],
)
def test_preview_has_requested_size_and_is_never_enlarged(tmp_path, size, long_side, expected):
    assert (
        decode_preview(save_image(create_image(0, size), tmp_path / "a.jpg"), long_side).size
        == expected
    )


def test_video_preview_is_upright_and_larger_than_backbone_input(tmp_path):
    path = write_clip(tmp_path / "a.mp4", [create_image(0, (1600, 32))], seconds=0.4, rotation=90)
    assert decode_preview(path).size == (32, 1600)


def test_raw_is_developed_only_if_its_own_preview_is_too_small(tmp_path):
    small_image = create_image(1, (160, 120))
    path = tmp_path / "a.dng"
    path.write_bytes(build_tiff_raw("Maker", "Model", jpeg=False, bitmap=small_image, dng=True))
    assert decode_preview(path, 300).size == (120, 160)
    assert decode_preview(path).size == (HEIGHT // 2, WIDTH // 2)


@pytest.mark.parametrize("name", ["a.jpg", "a.mp4", "gone.jpg"])
def test_unreadable_file_raises_error_with_reason(tmp_path, name):
    for damaged_name in ("a.jpg", "a.mp4"):
        (tmp_path / damaged_name).write_text("no picture")
    with pytest.raises(UnreadablePhotoError):
        render_preview(tmp_path / name)
