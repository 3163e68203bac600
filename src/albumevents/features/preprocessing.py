"""Resize and crop images to a backbone's input."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]
# cykooz_resizer has no wheel for some platforms.
HAS_SIMD_RESIZER = find_spec("cykooz_resizer") is not None
SIMD_FILTERS = {
    int(Image.Resampling.BILINEAR): "bilinear",
    int(Image.Resampling.BICUBIC): "catmull_rom",
}


@dataclass(frozen=True)
class Preprocessing:
    """The input geometry and channel normalization of a network."""

    side: int
    """The width and height of the model's input, in pixels."""
    shortest_edge: int | None
    """Resize the shorter edge to this and crop the centre. If None, resize without cropping."""
    resample: int
    """The resampling filter, as a value of `PIL.Image.Resampling`."""
    mean: list[float]
    std: list[float]

    @classmethod
    def from_transformers(cls, config: Mapping[str, Any]) -> Self:
        """Create from the `config` of a transformers image processor."""

        def get_side(size: int | Mapping[str, int]) -> int:
            return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]

        size, has_crop = get_side(config["size"]), config.get("do_center_crop")
        return cls(
            side=get_side(config["crop_size"]) if has_crop else size,
            shortest_edge=size if has_crop else None,
            resample=config["resample"],
            mean=config["image_mean"],
            std=config["image_std"],
        )

    @classmethod
    def from_timm(cls, config: Mapping[str, Any]) -> Self:
        """Create from the `pretrained_cfg` of a timm model."""
        side = config["input_size"][-1]
        resample = Image.Resampling[config["interpolation"].upper()]
        shortest_edge = int(side / config.get("crop_pct", 0.875))
        return cls(side, shortest_edge, int(resample), config["mean"], config["std"])

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Create from the stored form that `to_record` returns."""
        return cls(*(record[key] for key in ("side", "shortest_edge", "resample", "mean", "std")))

    def to_record(self) -> dict[str, Any]:
        """Return the stored form. Changing a key changes the identity of every embedding store."""
        return {
            "side": self.side,
            "shortest_edge": self.shortest_edge,
            "resample": self.resample,
            "mean": self.mean,
            "std": self.std,
        }

    @property
    def decode_side(self) -> int:
        """The minimum side at which to decode, so that the resize still has pixels to antialias."""
        return (self.shortest_edge or self.side) * 3 // 2

    def compute_crop_box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """Return the (left, top, right, bottom) crop box in an image of `width` by `height`."""
        if self.shortest_edge is None:
            return 0, 0, width, height
        resized = [self.shortest_edge * length // min(width, height) for length in (width, height)]
        left, top = ((length - self.side) // 2 for length in resized)
        return (
            left * width / resized[0],
            top * height / resized[1],
            (left + self.side) * width / resized[0],
            (top + self.side) * height / resized[1],
        )

    def resize_image(self, image: Image.Image) -> Pixels:
        """Crop and resize an RGB `image` to shape (side, side, 3), without normalizing it."""
        crop_box = self.compute_crop_box(*image.size)
        if HAS_SIMD_RESIZER and self.resample in SIMD_FILTERS:
            return _resize_with_simd(image, self.side, SIMD_FILTERS[self.resample], crop_box)
        return np.asarray(image.resize((self.side, self.side), self.resample, crop_box))


def _resize_with_simd(
    image: Image.Image, side: int, filter_name: str, crop_box: tuple[float, float, float, float]
) -> Pixels:
    """Resize an RGB image as Pillow does, to within rounding, in less than half the time."""
    import cykooz_resizer as simd

    left, top, right, bottom = crop_box
    options = simd.ResizeOptions(
        simd.ResizeAlg.convolution(simd.FilterType[filter_name]),
        use_alpha=False,
        crop_box=simd.CropBox(left, top, right - left, bottom - top),
    )
    source = simd.ImageData(*image.size, simd.PixelType.U8x4, image.tobytes("raw", "RGBX"))
    target = simd.ImageData(side, side, simd.PixelType.U8x4)
    simd.Resizer().resize(source, target, options)
    return np.asarray(Image.frombytes("RGB", (side, side), target.get_buffer(), "raw", "RGBX"))


# The preprocessing of torchvision's classifiers and the Places365 networks.
IMAGENET = Preprocessing(
    224, 256, int(Image.Resampling.BILINEAR), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
)
