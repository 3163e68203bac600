"""Synthetic RAW files in each manufacturer's container, cross-checked with exiftool."""

import io
import struct
import subprocess
from datetime import datetime

import numpy as np
import pytest
from metadata_support import build_exif, build_xmp_packet
from PIL import ExifTags, Image
from support import create_image, run_exiftool

from albumevents.errors import UnreadablePhotoError
from albumevents.library.catalog.describe import read_file_metadata
from albumevents.library.formats.images import decode_image
from albumevents.outputs.sidecars.photo_metadata import read_photo_metadata

UPRIGHT = create_image(1, (200, 300))
STORED = UPRIGHT.transpose(Image.Transpose.ROTATE_90)
TAKEN = "2021:07:04 18:30:05"
TAGS = {"Orientation": 6, "DateTimeOriginal": TAKEN, "coordinates": (43.5, 11.25)}
PACKET = build_xmp_packet("<dc:subject><rdf:Bag><rdf:li>own</rdf:li></rdf:Bag></dc:subject>")
WIDTH, HEIGHT = 640, 480
# Bright on the left, which is the top once the picture is upright.
SENSOR = np.tile(np.linspace(4000, 0, WIDTH), (HEIGHT, 1)).astype("<u2").tobytes()
GPS = {1: "N", 2: (43.5, 0.0, 0.0), 3: "E", 4: (11.25, 0.0, 0.0)}


def encode_image(image, image_format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


class TiffBuilder:
    """Builds a little-endian TIFF file: the data first, then the IFDs that point to it."""

    def __init__(self):
        self.data = bytearray(16)

    def add_data(self, content):
        offset = len(self.data)
        self.data += content + bytes(len(content) % 2)
        return offset

    def add_ifd(self, tags):
        entries = b""
        for tag, value in sorted(tags.items()):
            values = value if isinstance(value, tuple) else (value,)
            if isinstance(value, str | bytes):
                content = value.encode() + b"\0" if isinstance(value, str) else value
                kind, count = 2 if isinstance(value, str) else 1, len(content)
            elif isinstance(values[0], float):
                kind, count = 5, len(values)
                content = b"".join(
                    struct.pack("<2I", int(100 * component), 100) for component in values
                )
            else:
                kind, count, content = 4, len(values), struct.pack(f"<{len(values)}I", *values)
            field = content if len(content) <= 4 else struct.pack("<I", self.add_data(content))
            entries += struct.pack("<HHI4s", tag, kind, count, field)
        return self.add_data(struct.pack("<H", len(tags)) + entries + bytes(4))

    def to_bytes(self, tags, start=b"II*\0"):
        self.data[:8] = start + struct.pack("<I", self.add_ifd(tags))
        return bytes(self.data)

    def add_image(self, size, bits, samples, photometric, content):
        layout = {256: size[0], 257: size[1], 258: bits, 259: 1, 262: photometric, 277: samples}
        return layout | {273: self.add_data(content), 278: size[1], 279: len(content)}


def build_tiff_raw(
    make, model, *, start=b"II*\0", jpeg=True, bitmap=None, orientation=6, dng=False
):
    builder = TiffBuilder()
    tags = {271: make, 272: model, 274: orientation, 700: PACKET}
    tags |= {0x8769: builder.add_ifd({0x9003: TAKEN}), 0x8825: builder.add_ifd(GPS)}
    if dng:
        tags[ExifTags.Base.DNGVersion] = b"\1\4\0\0"
    if bitmap:
        tags |= {254: 1} | builder.add_image(bitmap.size, (8, 8, 8), 3, 2, bitmap.tobytes())
    sub_ifds = []
    if jpeg:
        preview = encode_image(STORED)
        tile = builder.add_image(STORED.size, (8, 8, 8), 3, 6, preview) | {254: 1, 259: 7}
        sub_ifds.append(tile if dng else {259: 6, 513: tile[273], 514: len(preview)})
    mosaic = {254: 0, 33421: (2, 2), 33422: b"\0\1\1\2"}
    sub_ifds.append(mosaic | builder.add_image((WIDTH, HEIGHT), 16, 1, 32803, SENSOR))
    return builder.to_bytes(tags | {330: tuple(map(builder.add_ifd, sub_ifds))}, start)


def build_raf():
    exif = build_exif(**TAGS)
    exif.update({271: "FUJIFILM", 272: "FinePix S5000"})
    preview = encode_image(STORED, exif=exif, xmp=PACKET)
    preview = preview[:2] + preview[20:]  # A camera writes no JFIF segment before the EXIF.
    sizes = struct.pack(">I8H", 2, 0x100, 4, HEIGHT, WIDTH, 0x121, 4, HEIGHT, WIDTH)
    offsets = np.cumsum([160, len(preview), len(sizes)]).tolist()
    table = struct.pack(
        ">6I", offsets[0], len(preview), offsets[1], len(sizes), offsets[2], len(SENSOR)
    )
    head = (b"FUJIFILMCCD-RAW 0201FF000000FinePix S5000".ljust(84, b"\0") + table).ljust(160, b"\0")
    return head + preview + sizes + SENSOR


def build_rw2():
    builder, preview = TiffBuilder(), encode_image(STORED, exif=build_exif(**TAGS), xmp=PACKET)
    tags = {1: b"0310", 2: WIDTH, 3: HEIGHT, 9: 1, 10: 12, 271: "Panasonic", 272: "DMC-LX3", 274: 6}
    data = bytearray(
        builder.to_bytes(tags | {46: preview, 280: builder.add_data(SENSOR)}, b"IIU\0")
    )
    data[data.rindex(struct.pack("<HHI", 46, 1, len(preview))) + 2] = 7  # Its type is "undefined".
    return bytes(data)


def build_cr3():
    """Return a CR3 file that has only the metadata boxes."""

    def build_box(name, content):
        return struct.pack(">I", len(content) + 8) + name + content

    parts = {b"CMT1": {271: "Canon"}, b"CMT2": {0x9003: TAKEN}, b"CMT4": GPS}
    boxes = b"".join(build_box(name, TiffBuilder().to_bytes(tags)) for name, tags in parts.items())
    canon, xmp = map(
        bytes.fromhex, ["85c0b687820f11e08111f4ce462b6a48", "be7acfcb97a942e89c71999491e3afac"]
    )
    start = build_box(b"ftyp", b"crx \0\0\0\1crx isom")
    return (
        start
        + build_box(b"moov", build_box(b"uuid", canon + boxes))
        + build_box(b"uuid", xmp + PACKET)
    )


FILES = {
    "nef": lambda: build_tiff_raw(
        "NIKON CORPORATION", "NIKON D750", bitmap=create_image(2, (16, 12))
    ),
    "dng": lambda: build_tiff_raw("Maker", "Model", bitmap=create_image(2, (16, 12)), dng=True),
    "arw": lambda: build_tiff_raw("SONY", "ILCE-7"),
    "orf": lambda: build_tiff_raw("OLYMPUS", "E-1", start=b"IIRO"),
    "raf": build_raf,
    "rw2": build_rw2,
    "cr3": build_cr3,
}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", FILES)
def test_read_file_metadata_of_raw_matches_exiftool(tmp_path, suffix):
    (path := tmp_path / f"a.{suffix}").write_bytes(FILES[suffix]())
    metadata = read_file_metadata(path)
    assert (metadata.taken, metadata.coordinates) == (
        datetime(2021, 7, 4, 18, 30, 5),
        (43.5, 11.25),
    )
    assert metadata.keywords == ("own",)
    assert read_photo_metadata(path).keywords["dc:subject"] == ["own"]
    run_exiftool("-ver")
    fields = ["-DateTimeOriginal", "-GPSLatitude#", "-GPSLongitude#", "-Subject"]
    exiftool_output = subprocess.check_output(["exiftool", "-s3", *fields, path], text=True)
    assert exiftool_output.splitlines() == [TAKEN, "43.5", "11.25", "own"]


def is_upright(data):
    return np.abs(np.asarray(decode_image(data, 500), int) - UPRIGHT).mean() < 5


@pytest.mark.parametrize("suffix", sorted(FILES.keys() - {"cr3"}))
def test_decode_image_returns_largest_raw_preview_upright(suffix):
    assert is_upright(FILES[suffix]())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_decode_image_orients_bitmap_preview_like_pillow(orientation):
    data = build_tiff_raw(
        "Maker", "Model", jpeg=False, bitmap=STORED, orientation=orientation, dng=True
    )
    expected = Image.open(io.BytesIO(encode_image(STORED, "TIFF", tiffinfo={274: orientation})))
    assert decode_image(data, 500).tobytes() == expected.tobytes()


def test_decode_image_develops_raw_without_preview():
    pixels = np.asarray(decode_image(build_tiff_raw("Maker", "Model", jpeg=False, dng=True), 500))
    assert pixels.shape == (WIDTH // 2, HEIGHT // 2, 3)
    assert pixels[:20].mean() > 2 * pixels[-20:].mean()


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_decode_image_reports_damaged_raw():
    with pytest.raises(UnreadablePhotoError, match="a damaged RAW"):
        decode_image(FILES["arw"]()[:5000], 500)


def test_decode_image_prefers_layered_tiff_to_its_thumbnail():
    data = encode_image(UPRIGHT, "TIFF", tiffinfo={ExifTags.Base.SubIFDs: 8}) + encode_image(
        create_image(3)
    )
    assert decode_image(data, 500).tobytes() == UPRIGHT.tobytes()
