"""Read, decode and resize photos: the part of extraction that runs in worker processes.

Every worker imports this module, so it must not import pyarrow or an inference library.
"""

import io
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from albumevents.errors import UnreadablePhotoError
from albumevents.features.preprocessing import Pixels, Preprocessing
from albumevents.library.formats.colour import get_embeddable_profile
from albumevents.library.formats.images import (
    LockFactory,
    decode_image,
    read_verified,
    translate_read_errors,
)
from albumevents.workers import SharedMemory

THUMBNAIL_SHORT_SIDE, THUMBNAIL_LONG_SIDE, THUMBNAIL_QUALITY = 256, 768, 75


class SourcePhoto:
    """One file's bytes, decoded on first use and then shared by all extractors."""

    def __init__(
        self,
        data: bytes,
        decode_side: int,
        photo_hash: str = "",
        acquire_huge_lock: LockFactory | None = None,
    ) -> None:
        self._data, self.photo_hash = data, photo_hash
        self._decode_side, self._acquire_huge_lock = decode_side, acquire_huge_lock
        self._image: Image.Image | None = None
        self._pixels: dict[tuple[int, int | None, int], Pixels] = {}

    def get_image(self) -> Image.Image:
        """Return the upright RGB image, or raise `UnreadablePhotoError`."""
        if self._image is None:
            with translate_read_errors():
                self._image = decode_image(self._data, self._decode_side, self._acquire_huge_lock)
        return self._image

    def get_pixels(self, preprocessing: Preprocessing) -> Pixels:
        """Return a network's input. Networks with the same geometry share one resize."""
        key = preprocessing.side, preprocessing.shortest_edge, preprocessing.resample
        if key not in self._pixels:
            self._pixels[key] = preprocessing.resize_image(self.get_image())
        return self._pixels[key]


def create_thumbnail(photo: SourcePhoto) -> bytes:
    """Return a small JPEG of `photo`, with its colour profile and no other metadata."""
    image = photo.get_image()
    scale = min(1, THUMBNAIL_SHORT_SIDE / min(image.size), THUMBNAIL_LONG_SIDE / max(image.size))
    width, height = (max(1, round(length * scale)) for length in image.size)
    thumbnail = image.resize((width, height), Image.Resampling.HAMMING)
    thumbnail.info = {}  # Pillow would write the original's comment into the new file.
    file = io.BytesIO()
    # Converting the colours would change the fingerprints, which stores already hold.
    profile = get_embeddable_profile(image)
    thumbnail.save(file, "JPEG", quality=THUMBNAIL_QUALITY, optimize=True, icc_profile=profile)
    return file.getvalue()


class PhotoTask(NamedTuple):
    photo_hash: str
    path: str | bytes
    """The photo's path relative to the `root` of the `BatchPreparer`."""
    signature: int
    """The file's status when it was hashed, or 0. While it matches, the file is not hashed."""
    is_needed: Sequence[bool]
    """For each extractor, whether the store lacks its value."""


class SharedBatch(NamedTuple):
    """The location of a uint8 array of shape (photos, ...) in shared memory."""

    offset: int
    shape: tuple[int, ...]

    def get_array(self, memory: SharedMemory) -> Pixels:
        return np.ndarray(self.shape, np.uint8, memory.buffer, self.offset)


class BatchPreparer(NamedTuple):
    """Prepares extractor inputs. `functions` and `shared_batches` have one item per extractor."""

    root: Path
    decode_side: int
    functions: list[Callable[[SourcePhoto], Any]]
    shared_batches: list[SharedBatch | None]
    memory: SharedMemory

    def prepare_photos(
        self, tasks: Sequence[PhotoTask], first_row: int = 0
    ) -> list[list[Any] | UnreadablePhotoError]:
        """Return for each task an error, or each extractor's input.

        An input is None if it is not needed, or if it was written to the extractor's shared batch,
        where the tasks take the rows from `first_row` on.
        """
        return [self._prepare_photo(task, row) for row, task in enumerate(tasks, first_row)]

    def _prepare_photo(self, task: PhotoTask, row: int) -> list[Any] | UnreadablePhotoError:
        try:
            with translate_read_errors():
                path = self.root / os.fsdecode(task.path)
                data = read_verified(path, task.photo_hash, task.signature)
            photo = SourcePhoto(data, self.decode_side, task.photo_hash, self.memory.lock)
            inputs: list[Any] = [
                function(photo) if is_needed else None
                for function, is_needed in zip(self.functions, task.is_needed, strict=True)
            ]
        except UnreadablePhotoError as error:
            # A copy, since the original's traceback holds the photo's bytes.
            return UnreadablePhotoError(str(error), transient=error.transient)
        for index, batch in enumerate(self.shared_batches):
            if batch and task.is_needed[index]:
                batch.get_array(self.memory)[row], inputs[index] = inputs[index], None
        return inputs
