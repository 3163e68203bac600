"""Parse XMP, JSON and THM sidecars, with a cache so that only changed files are opened."""

import errno
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import MAXYEAR, datetime, timedelta
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from albumevents.concurrency import map_with_prefetch
from albumevents.errors import UnreadablePhotoError
from albumevents.library.catalog.capture_time import UTC, SourcedTime, read_xmp_time
from albumevents.library.catalog.metadata_fields import (
    FAVOURITE,
    TextMetadata,
    clean_text,
    read_rating,
    read_reject_flag,
    read_takeout_people,
    read_text_metadata,
    read_xmp_coordinates,
)
from albumevents.library.catalog.sidecar_owners import get_suffix, read_declared_suffix
from albumevents.library.file_names import get_file_kind
from albumevents.library.formats.xmp import SidecarError, Xmp, read_sidecar
from albumevents.library.labels import HiddenReason
from albumevents.library.listing import PhotoFile
from albumevents.library.time_and_coordinates import MIN_PHOTO_YEAR, make_coordinates
from albumevents.storage.files import verify_checksum, write_with_checksum

if TYPE_CHECKING:
    from albumevents.library.catalog.describe import FileMetadata

# The key of the cached records. Change it when a sidecar is parsed to a different record.
CACHE_VERSION = "1"
READER_THREAD_COUNT = 8  # On a network share, reading small files is latency-bound.
TAKEOUT_HIDDEN_FLAGS = {
    "inLockedFolder": HiddenReason.LOCKED.value,
    "archived": HiddenReason.ARCHIVED.value,
}
# Ente's sidecars have only these keys. Its `creationTime` is the capture; Takeout's is the upload.
ENTE_KEYS = frozenset(
    [
        "title",
        "caption",
        "description",
        "photoTakenTime",
        "creationTime",
        "modificationTime",
        "geoData",
    ]
)
# An album's JSON file has a localised name, so it is recognised by having only these keys.
ALBUM_KEYS = frozenset(
    [
        "title",
        "description",
        "access",
        "date",
        "location",
        "geoData",
        "enrichments",
        "sharedAlbumComments",
    ]
)


class SidecarRecord(NamedTuple):
    """The content of one sidecar, or a media file's embedded time. It is JSON-serialisable."""

    taken: str | None = None
    source: str | None = None
    offset: int | None = None
    latitude: float | None = None
    longitude: float | None = None
    keywords: Sequence[str] = ()
    captions: Sequence[str] = ()
    people: Sequence[str] = ()
    rating: int | None = None
    trashed: bool = False
    album_title: str | None = None
    """The title in Takeout's album JSON file. It is empty for an untitled album."""
    is_copy: bool = False
    """True if it is a generated copy of the sidecar that it shadows, and so may be stale."""
    problem: str | None = None
    declared_suffix: str | None = None
    """The suffix of the media file that the sidecar declares it describes."""
    hidden: str | None = None
    """The `HiddenReason`, if the photo is hidden or deleted."""
    reject_flag: bool | None = None
    """Whether a pick flag rejects the photo, or None if there is no pick flag."""

    @property
    def time(self) -> SourcedTime | None:
        if not (self.taken and self.source):
            return None
        return SourcedTime(datetime.fromisoformat(self.taken), self.source, self.offset)


class SidecarReader:
    """Parses files under `root` into `records`, keyed by path, with an optional `cache`."""

    def __init__(self, root: Path, cache: Path | None = None) -> None:
        self.records: dict[str, SidecarRecord] = {}
        self.unreadable_paths: set[str] = set()
        """The files in `records` whose reading raised `OSError`."""
        self._root, self._cache_path = root, cache and cache / "sidecars"
        self._cached_entries: dict[str, list[Any]] = {}
        self._current_entries: dict[str, list[Any]] = {}
        if self._cache_path:
            with suppress(OSError, ValueError, KeyError):
                self._cached_entries = json.loads(
                    bytes(verify_checksum(self._cache_path.read_bytes()))
                )[CACHE_VERSION]

    def read_files(self, files: Iterable[PhotoFile]) -> None:
        """Add a record for each of `files` to `records`. An unreadable file's record has a
        `problem`.
        """
        uncached_files = []
        for file in (file for file in files if file.path not in self.records):
            if (entry := self._cached_entries.get(file.path)) and entry[0] == file.fingerprint:
                self.records[file.path], self._current_entries[file.path] = (
                    SidecarRecord(*entry[1:]),
                    entry,
                )
            else:
                uncached_files.append(file)
        for file, outcome in _read_records(self._root, uncached_files):
            if isinstance(outcome, SidecarRecord):
                self.records[file.path], self._current_entries[file.path] = (
                    outcome,
                    [file.fingerprint, *outcome],
                )
            else:  # Not cached, since the error may be transient.
                self.unreadable_paths.add(file.path)
                self.records[file.path] = SidecarRecord(
                    problem=f"cannot be read: {outcome.strerror}"
                )

    def save_cache(self) -> None:
        """Write the records that were read to the cache, unless they are unchanged."""
        if self._cache_path and self._current_entries != self._cached_entries:
            write_with_checksum(
                json.dumps({CACHE_VERSION: self._current_entries}).encode(), self._cache_path
            )


def _read_records(
    root: Path, files: Sequence[PhotoFile]
) -> Iterator[tuple[PhotoFile, SidecarRecord | OSError]]:
    if not files:
        return
    from albumevents.progress import create_progress_bar

    def read_batch(batch: Iterable[PhotoFile]) -> list[tuple[PhotoFile, SidecarRecord | OSError]]:
        return [(file, _read_record(root / file.path)) for file in batch]

    with create_progress_bar("Reading sidecars", len(files), "files") as progress:
        for batch in map_with_prefetch(
            read_batch,
            batched(files, 64),
            worker_count=READER_THREAD_COUNT,
            max_pending=2 * READER_THREAD_COUNT,
        ):
            yield from batch
            progress.update(len(batch))


def _read_record(path: Path) -> SidecarRecord | OSError:
    try:
        if get_file_kind(path.name) != "sidecar":
            return _read_media_time(path)
        data = read_sidecar(path)
        if path.suffix.lower() == ".thm":
            return _read_thumbnail(path)
        return (
            _parse_xmp_sidecar(Xmp(data))
            if path.suffix.lower() == ".xmp"
            else _parse_json_sidecar(data, path)
        )
    except SidecarError as error:
        return SidecarRecord(problem=str(error))
    except OSError as error:
        return error


def _read_media_metadata(path: Path) -> "FileMetadata":
    from albumevents.library.catalog.describe import read_file_metadata  # Slow to import.

    try:
        return read_file_metadata(path)
    except UnreadablePhotoError as error:
        raise OSError(errno.EIO, str(error)) from None


def _read_media_time(photo: Path) -> SidecarRecord:
    time = _read_media_metadata(photo).time
    is_exact = time and (time.is_local or time.source.endswith(UTC))
    return (
        SidecarRecord(time.taken.isoformat(), time.source) if time and is_exact else SidecarRecord()
    )


def _read_thumbnail(path: Path) -> SidecarRecord:
    """Read a THM file: a small JPEG whose EXIF describes the video or RAW file with its stem."""
    metadata = _read_media_metadata(path)
    record = SidecarRecord(latitude=metadata.latitude, longitude=metadata.longitude)
    if (time := metadata.time) and time.is_local:
        return record._replace(taken=time.taken.isoformat(), source="thm", offset=time.offset)
    return record


def _parse_xmp_sidecar(xmp: Xmp) -> SidecarRecord:
    xmp.discard_copied_properties()
    taken, source, offset = read_xmp_time(xmp, "xmp_sidecar") or (None, None, None)
    time_fields = taken.isoformat() if taken else None, source, offset
    latitude, longitude = read_xmp_coordinates(xmp) or (None, None)
    text_metadata, rating = read_text_metadata(xmp), read_rating(xmp)
    record = SidecarRecord(*time_fields, latitude, longitude, *text_metadata, rating)
    return record._replace(
        is_copy=xmp.is_generated,
        declared_suffix=read_declared_suffix(xmp),
        reject_flag=read_reject_flag(xmp),
    )


def _parse_json_sidecar(data: bytes, path: Path) -> SidecarRecord:
    """Parse the sidecar `data` that Google Takeout or Ente exported to `path`."""
    try:
        content = json.loads(data.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError) as error:
        raise SidecarError(f"does not parse: {error}") from None
    if not isinstance(content, dict):
        return SidecarRecord()
    hidden = next(
        (reason for key, reason in TAKEOUT_HIDDEN_FLAGS.items() if content.get(key) is True), None
    )
    is_ente = {"creationTime", "modificationTime"} <= content.keys() <= ENTE_KEYS
    if not (is_ente or "photoTakenTime" in content):
        return SidecarRecord(
            album_title=_parse_album_title(content.get("albumData", content)), hidden=hidden
        )
    captions = [
        text for key in ("description", "caption") if isinstance(text := content.get(key), str)
    ]
    text_metadata = TextMetadata.from_texts(
        (), read_text_metadata(None, captions=captions).captions, read_takeout_people(content)
    )
    # Ente moves the exported files of deleted photos to `Trash/<album>/`.
    is_in_trash = is_ente and path.parts[-4:-3] == ("Trash",)
    record = SidecarRecord(
        captions=text_metadata.captions,
        people=text_metadata.people,
        rating=FAVOURITE if content.get("favorited") is True else None,
        trashed=content.get("trashed") is True or is_in_trash,
        hidden=hidden,
        declared_suffix=get_suffix(title)
        if get_file_kind(title := str(content.get("title")))
        else None,
    )
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        time_key = "photoTakenTime" if "photoTakenTime" in content else "creationTime"
        seconds = int(float(content[time_key]["timestamp"]))
        taken = datetime(1970, 1, 1) + timedelta(seconds=seconds)
        if seconds not in (0, -1) and MIN_PHOTO_YEAR <= taken.year < MAXYEAR:
            record = record._replace(
                taken=taken.isoformat(), source=("ente" if is_ente else "takeout") + UTC
            )
    for name in ("geoData", "geoDataExif"):
        with suppress(LookupError, TypeError, ValueError, OverflowError):
            geo_data = content[name]
            if coordinates := make_coordinates(
                float(geo_data["latitude"]), float(geo_data["longitude"])
            ):
                return record._replace(latitude=coordinates[0], longitude=coordinates[1])
    return record


def _parse_album_title(content: object) -> str | None:
    if not (isinstance(content, dict) and isinstance(title := content.get("title"), str)):
        return None
    has_date = isinstance(content.get("date"), dict) and "timestamp" in content["date"]
    is_album = has_date or (content.keys() <= ALBUM_KEYS and not get_file_kind(title))
    return clean_text(title) if is_album else None
