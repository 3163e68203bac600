"""Read camera RAW files: the pixels through LibRaw, and the EXIF and XMP, which rawpy omits."""

import io
import re
from contextlib import suppress
from typing import BinaryIO

from PIL import ExifTags, Image, TiffImagePlugin

from albumevents.errors import UnreadablePhotoError

TIFF_SIGNATURES = {b"II": b"II*\0", b"MM": b"MM\0*"}
# Canon's three, Fujifilm, Olympus and Panasonic. Other makers' files begin as any TIFF does.
RAW_SIGNATURE = re.compile(
    rb"II\*\0.{4}CR|.{4}ftypcrx |II.{4}HEAPCCDR|FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0", re.DOTALL
)
PANASONIC, PANASONIC_PREVIEW = b"IIU\0", 0x2E
EXIF_IN_PREVIEW = (b"FUJIFILM", PANASONIC)
HEADER_BYTES = 2**18
XMP_PACKET = re.compile(rb"<x:xmpmeta.*?</x:xmpmeta>", re.DOTALL)
JPEG_EXIF = re.compile(rb"\xff\xe1..(Exif\0\0)", re.DOTALL)
COORDINATE_TAGS = range(ExifTags.GPS.GPSLatitudeRef, ExifTags.GPS.GPSLongitude + 1)
ORIENTATION_BY_FLIP = dict(enumerate([1, 2, 4, 3, 5, 8, 6, 7]))


def is_raw(file: BinaryIO, pillow_image: Image.Image | None) -> bool:
    """Return True if `file` is a RAW file. `pillow_image` is Pillow's result for it, if any."""
    prefix = _read_prefix(file, 16)
    if RAW_SIGNATURE.match(prefix):
        return True
    if isinstance(pillow_image, TiffImagePlugin.TiffImageFile):
        return (
            ExifTags.Base.SubIFDs in pillow_image.tag_v2
            or ExifTags.Base.DNGVersion in pillow_image.tag_v2
        )
    return prefix[:4] in TIFF_SIGNATURES.values()


def open_raw_image(
    file: BinaryIO, pillow_image: Image.Image | None, max_pixels: int, min_preview_side: int
) -> Image.Image:
    """Return the largest preview in the RAW `file`, or else its sensor data developed at half size.

    A preview shorter than `min_preview_side` pixels is used only if the sensor data is no larger.
    Raises `UnreadablePhotoError` if LibRaw cannot read the file.
    """
    import rawpy

    def develop_sensor_data() -> Image.Image:
        if raw.sizes.raw_width * raw.sizes.raw_height > max_pixels:
            raise Image.DecompressionBombError
        return Image.fromarray(raw.postprocess(half_size=True, use_camera_wb=True))

    tiff = (
        None if RAW_SIGNATURE.match(_read_prefix(file, 16)) else pillow_image
    )  # It may be a TIFF with layers.
    file.seek(0)
    try:
        with rawpy.imread(file) as raw:
            try:
                data = raw.extract_thumb().data
            except (rawpy.LibRawNonFatalError, NotImplementedError):  # The second: HEIF or JPEG XL.
                return develop_sensor_data()
            if isinstance(data, bytes):
                preview: Image.Image = Image.open(io.BytesIO(data), formats=("JPEG",))
            else:
                preview = Image.fromarray(data.squeeze().copy())
            flip = raw.sizes.flip
            if max(preview.size) < min(min_preview_side, raw.sizes.width // 2):
                with suppress(rawpy.LibRawError):
                    return develop_sensor_data()
    except rawpy.LibRawError:
        if tiff:
            return tiff
        raise UnreadablePhotoError(
            "a damaged RAW or TIFF file, or an unsupported camera model"
        ) from None
    if tiff and tiff.width * tiff.height > preview.width * preview.height:
        return tiff
    preview.getexif()[ExifTags.Base.Orientation] = ORIENTATION_BY_FLIP.get(flip, 1)
    return preview


def read_raw_header(file: BinaryIO, pillow_image: Image.Image | None) -> Image.Image:
    """Return a placeholder image whose `info` has the metadata of the RAW `file`.

    `info` has no EXIF if the file has a TIFF structure, which an EXIF reader can parse directly.
    """
    prefix, header = _read_prefix(file, HEADER_BYTES), pillow_image or Image.Image()
    with suppress(Exception):  # Damaged metadata must not make the photo unreadable.
        if prefix[4:12] == b"ftypcrx ":
            header.info["exif"] = _build_cr3_exif(prefix)
        elif prefix[:2] in TIFF_SIGNATURES and prefix[6:14] != b"HEAPCCDR":
            tags = TiffImagePlugin.ImageFileDirectory_v2(TIFF_SIGNATURES[prefix[:2]] + prefix[4:8])
            file.seek(tags.next)
            tags.load(file)
            xmp = tags.get(ExifTags.Base.XMLPacket)
            header.info["xmp"] = xmp[0] if isinstance(xmp, tuple) else xmp
            if prefix.startswith(PANASONIC):
                prefix = PANASONIC + tags[PANASONIC_PREVIEW]
    if prefix.startswith(EXIF_IN_PREVIEW) and (segment := JPEG_EXIF.search(prefix)):
        header.info["exif"] = prefix[segment.start(1) :]
    if not header.info.get("xmp") and (packet := XMP_PACKET.search(prefix)):
        header.info["xmp"] = packet[0]
    return header


def _read_prefix(file: BinaryIO, size: int) -> bytes:
    file.seek(0)
    return file.read(size)


def _build_cr3_exif(data: bytes) -> bytes:
    """Merge the IFDs in the CR3 `data`, each a TIFF file in its own box, into one EXIF block."""

    def read_ifd(box: bytes) -> Image.Exif:
        start = data.find(box + b"II*\0")
        size = int.from_bytes(data[start - 4 : start]) if start > 0 else 0
        ifd = Image.Exif()
        ifd.load(data[start + 4 : start + size - 4] if size else b"")
        return ifd

    def read_text_tags(box: bytes) -> dict[int, str]:
        return {tag: value for tag, value in read_ifd(box).items() if isinstance(value, str)}

    exif = Image.Exif()
    exif.update(read_text_tags(b"CMT1"))
    exif[ExifTags.IFD.Exif] = read_text_tags(b"CMT2")
    exif[ExifTags.IFD.GPSInfo] = {
        tag: value for tag, value in read_ifd(b"CMT4").items() if tag in COORDINATE_TAGS
    }
    return exif.tobytes()
