"""Determine an image's colour profile, and convert the image to sRGB."""

import io
import struct
from contextlib import suppress
from functools import cache, lru_cache
from itertools import permutations

import numpy as np
from PIL import ExifTags, Image, ImageCms

from albumevents.storage.arrays import Floats

# Videos and HEIF identify their primaries and transfer curve by the codes of ITU-T H.273.
BT709, BT2020, P3, PQ, HLG = 1, 9, 12, 16, 18
ADOBE_RGB = -1  # H.273 has no code for it.
# The XYZ of red, green and blue, adapted to D50 as ICC requires.
PRIMARIES = {
    BT709: [(0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)],
    BT2020: [(0.6735, 0.2790, -0.0019), (0.1657, 0.6753, 0.0300), (0.1250, 0.0456, 0.7969)],
    P3: [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)],
    ADOBE_RGB: [(0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)],
}
D50 = (0.9642, 1.0, 0.8249)
MAX_EMBEDDED_PROFILE_BYTES = 2**13  # The profiles of cameras, phones and editors are smaller.
# HDR's paper white as a fraction of each curve's peak (ITU-R BT.2408), and the compression knee.
PAPER_WHITE, KNEE = {PQ: 203 / 10_000, HLG: 203 / 1000}, 0.5


def get_icc_profile(image: Image.Image) -> bytes | None:
    """Return the ICC profile of the newly opened `image`, or None for sRGB."""
    if isinstance(profile := image.info.get("icc_profile"), bytes) and profile:
        return profile
    if codes := image.info.get("nclx_profile"):
        return build_icc_profile(codes["color_primaries"], codes["transfer_characteristics"])
    with suppress(Exception):  # Damaged metadata must not make the photo unreadable.
        # A camera that is set to Adobe RGB records that only in this tag.
        if image.getexif().get_ifd(ExifTags.IFD.Interop)[ExifTags.Interop.InteropIndex] == "R03":
            return build_icc_profile(ADOBE_RGB, ADOBE_RGB)
    return None


def convert_to_srgb(image: Image.Image) -> Image.Image:
    """Return the RGB `image` in sRGB with its `info` cleared. Downscale it first for speed."""
    profile = image.info.get("icc_profile")
    if profile and (transform := _build_srgb_transform(profile)):
        image = transform.apply(image.convert(transform.input_mode))
    image.info = {}
    return image


def get_embeddable_profile(image: Image.Image) -> bytes | None:
    """Return the RGB profile of `image`, or None if it is sRGB, invalid or too large to embed."""
    profile: bytes | None = image.info.get("icc_profile")
    transform = (
        _build_srgb_transform(profile)
        if profile and len(profile) <= MAX_EMBEDDED_PROFILE_BYTES
        else None
    )
    return profile if transform and transform.input_mode == "RGB" else None


@lru_cache(maxsize=8)
def _build_srgb_transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from `profile` to sRGB, or None if it is the identity or is invalid."""
    with suppress(ImageCms.PyCMSError, OSError, ValueError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = "L" if source.profile.xcolor_space == "GRAY" else "RGB"
        srgb_profile = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb_profile, mode, "RGB")
        probe = Image.fromarray(np.array([list(permutations((40, 120, 220)))], np.uint8))
        before, after = probe.convert(mode).convert("RGB"), transform.apply(probe.convert(mode))
        if np.abs(np.asarray(after, int) - before).max() > 1:
            return transform
    return None


@cache
def build_icc_profile(primaries: int, curve: int) -> bytes | None:
    """Return a profile for the H.273 `primaries` and `curve`, or None if sRGB or unknown."""
    if primaries not in PRIMARIES or (primaries == BT709 and curve not in PAPER_WHITE):
        return None
    curve_samples = (
        (_linearise_signal(np.linspace(0, 1, 256), curve) * 0xFFFF).round().astype(">u2")
    )
    tags = {b"wtpt": b"XYZ \0\0\0\0" + _pack_fixed_point(D50)}
    for name, colour in zip((b"r", b"g", b"b"), PRIMARIES[primaries], strict=True):
        tags[name + b"XYZ"] = b"XYZ \0\0\0\0" + _pack_fixed_point(colour)
        tags[name + b"TRC"] = (
            struct.pack(">4s4xI", b"curv", len(curve_samples)) + curve_samples.tobytes()
        )
    tag_table, offset = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, content in tags.items():
        tag_table += struct.pack(">4sII", name, offset, len(content))
        offset += len(content)
    header = struct.pack(">I4xI12s12x4s28x", offset, 0x02100000, b"mntrRGB XYZ ", b"acsp")
    return (header + _pack_fixed_point(D50)).ljust(128, b"\0") + tag_table + b"".join(tags.values())


def _pack_fixed_point(numbers: tuple[float, float, float]) -> bytes:
    return struct.pack(">3i", *(round(number * 2**16) for number in numbers))


def _linearise_signal(signal: Floats, curve: int) -> Floats:
    """Convert `signal` to linear luminance in [0, 1], compressing HDR highlights."""
    if curve == PQ:
        root = signal ** (1 / 78.84375)
        luminance = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (
            1 / 0.1593017578125
        )
    elif curve == HLG:
        upper_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        luminance = np.where(signal <= 0.5, signal**2 / 3, upper_segment) ** 1.2
    elif curve == ADOBE_RGB:
        return np.asarray(signal**2.2)
    else:
        return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    luminance /= PAPER_WHITE[curve]
    excess = (luminance - KNEE) / (1 - KNEE)
    compressed: Floats = np.where(excess > 0, KNEE + (1 - KNEE) * np.tanh(excess), luminance)
    return compressed
