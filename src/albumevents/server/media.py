"""Serve catalogued files by their hashes, so that no request contains a path."""

from contextlib import suppress
from pathlib import Path
from threading import Semaphore

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.errors import UnreadablePhotoError
from albumevents.outputs.gallery.thumbnail_files import get_thumbnail_id, get_thumbnail_path
from albumevents.outputs.previews import render_preview
from albumevents.pipeline.snapshot import RunSnapshot
from albumevents.storage.layout import GALLERY

# The formats that browsers show or play. A QuickTime file that they can play is an MP4 but for its
# name.
CONTENT_TYPES = {
    **dict.fromkeys(["jpg", "jpeg", "jpe", "jfif"], "image/jpeg"),
    **{suffix: f"image/{suffix}" for suffix in ("png", "gif", "webp", "avif", "bmp")},
    **dict.fromkeys(["mp4", "m4v", "mov", "3gp"], "video/mp4"),
    **dict.fromkeys(["webm", "mkv"], "video/webm"),
}
FALLBACK_CONTENT_TYPE = "application/octet-stream"
THUMBNAIL_SIDE = 384
# A decoded photo may take hundreds of megabytes.
_decode_semaphore = Semaphore(2)


class Media:
    """Serves media files. Methods return None for one unknown, unreadable or in `hidden_paths`."""

    def __init__(self, snapshot: RunSnapshot, hidden_paths: pa.Array) -> None:
        self.hidden_paths = hidden_paths
        files = snapshot.catalog.select(["photo_hash", "path"])
        files = files.filter(pc.invert(pc.is_in(files["path"], hidden_paths)))
        self._root = snapshot.context.root
        self._thumbnails = snapshot.context.results / GALLERY / "thumbnails"
        self._hashes, self._paths = (
            files[name].combine_chunks() for name in ("photo_hash", "path")
        )
        self._rows = {
            get_thumbnail_id(key): row for row, key in enumerate(self._hashes.to_pylist())
        }

    def find_original(self, photo_hash: str) -> tuple[Path, str] | None:
        """Return the path and content type of the file with `photo_hash`."""
        if (row := self._find_row(photo_hash)) is None:
            return None
        path = self._root / self._paths[row].as_py()
        return (
            (path, CONTENT_TYPES.get(path.suffix.lower()[1:], FALLBACK_CONTENT_TYPE))
            if path.is_file()
            else None
        )

    def render_preview(self, photo_hash: str, *long_side: int) -> bytes | None:
        """Return the photo as a JPEG, with an optional `long_side` in pixels."""
        with suppress(UnreadablePhotoError, OSError), _decode_semaphore:
            if original_file := self.find_original(photo_hash):
                return render_preview(original_file[0], *long_side)
        return None

    def get_thumbnail(self, photo_id: str) -> bytes | None:
        """Return the stored thumbnail for `photo_id`, or else render one."""
        if (row := self._rows.get(photo_id)) is None:
            return None
        photo_hash = self._hashes[row].as_py()
        return self.read_stored_thumbnail(photo_hash) or self.render_preview(
            photo_hash, THUMBNAIL_SIDE
        )

    def read_stored_thumbnail(self, photo_hash: str) -> bytes | None:
        """Return the thumbnail in the gallery directory, which needs no original file."""
        with suppress(OSError):
            if self._find_row(photo_hash) is not None:
                return get_thumbnail_path(self._thumbnails, photo_hash).read_bytes()
        return None

    def _find_row(self, photo_hash: str) -> int | None:
        row = self._rows.get(get_thumbnail_id(photo_hash))
        return row if row is not None and self._hashes[row].as_py() == photo_hash else None
