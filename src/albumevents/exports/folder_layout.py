"""The directory and the name of each exported file. Names are valid on Windows, macOS and exFAT."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import NamedTuple

import pyarrow as pa

from albumevents.exports.destination import get_name_key
from albumevents.exports.results import Results, get_hashes_by_path
from albumevents.exports.selection import Selection
from albumevents.library.catalog.external_metadata import resolve_sidecars
from albumevents.library.catalog.sidecar_files import SidecarReader
from albumevents.library.file_names import get_file_kind, get_shot_key
from albumevents.library.listing import PhotoFile
from albumevents.library.sidecar_names import ENTE_DIRECTORY
from albumevents.recognition.titles import find_main_days, strip_title_dates
from albumevents.storage.layout import SCAN_CACHE

UNDATED, UNASSIGNED = "Undated", "Other photos"
# In UTF-8, which is never shorter than UTF-16. The limits are 255 per name, 260 per Windows path.
MAX_TITLE_BYTES, MAX_STEM_BYTES, MAX_SUFFIX_BYTES = 100, 200, 45
# Includes the bidirectional controls, which can disguise a name.
FORBIDDEN_CHARACTER = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]')
LEADING_DATE = re.compile(r"(\d{4})(?:[-_. ]?(\d\d)(?:[-_. ]?(\d\d))?)?(?:[ _-]+(?!\d)|$)")
DEVICE_NAME = re.compile(
    r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)", re.IGNORECASE
)
# The edits of `IMG_0001` are in `IMG_0001.AAE`, and those made in the camera in `IMG_O0001.AAE`.
APPLE_CAMERA_EDIT = re.compile(r"(?<=img_)o(?=\d{4}$)")


class SourceFile(NamedTuple):
    path: str
    """The file's path relative to the photo directory."""
    photo_hash: str
    """The hash of the photo that the file is or belongs to."""
    is_photo: bool
    """True if `photo_hash` is the hash of this file."""
    stem: str
    suffix: str
    """The part of the sanitised name after `stem`, such as `.jpg.xmp`."""
    takeout_name: str | None = None
    """Takeout's name for a JSON sidecar, which is valid only for the unnumbered stem."""

    def get_name(self, name_index: int) -> str:
        if name_index == 1 and self.takeout_name:
            return self.takeout_name
        return append_index(self.stem, name_index) + self.suffix


class FileGroup(NamedTuple):
    """The files that share a stem in `directory`: a photo, its paired files and their sidecars."""

    directory: str
    files: list[SourceFile]
    """The files of the group. The first is a photo."""


def is_media(path: str) -> bool:
    return get_file_kind(path) not in (None, "sidecar")


def append_index(name: str, index: int) -> str:
    return name if index == 1 else f"{name} ({index})"


def assign_album_directories(
    albums: pa.Table, photos: pa.Table, existing: Sequence[tuple[str, str]]
) -> dict[str, str]:
    """Return a distinct directory, such as `2024/2024-08-10 Rome`, for each album.

    `existing` pairs each exported directory with each album that it has photos of. An album keeps
    the index in its directory's name, and is never assigned the directory of another.
    """
    times = photos.select(["album", "taken"]).drop_null().group_by("album")
    times = times.aggregate([("taken", "list")])
    first_days = {
        album: find_main_days(taken.values.to_numpy())[0]
        for album, taken in zip(times["album"].to_pylist(), times["taken_list"], strict=True)
    }
    base_names = {
        row["album"]: format_album_directory(strip_title_dates(row), first_days.get(row["album"]))
        for row in albums.sort_by([("start", "ascending"), ("album", "ascending")]).to_pylist()
    }
    directories, last_indices = {}, {get_name_key(format_month_directory(None)): 1}
    for directory, album in existing:
        suffix = (key := get_name_key(directory)).removeprefix(get_name_key(base_names[album]))
        is_available = album not in directories and key not in last_indices
        if is_available and re.fullmatch(r"( \(\d+\))?", suffix):
            directories[album], last_indices[key] = base_names[album] + suffix, 1
    last_indices |= {get_name_key(directory): 1 for directory, _ in existing}
    for album in (album for album in base_names if album not in directories):
        base_key = get_name_key(directory := base_names[album])
        while get_name_key(directory) in last_indices:
            last_indices[base_key] += 1
            directory = append_index(base_names[album], last_indices[base_key])
        directories[album], last_indices[get_name_key(directory)] = directory, 1
    return directories


def format_month_directory(month: str | None) -> str:
    """Return the directory for the photos in no album of a `month` such as `2024-08`."""
    return f"{month[:4]}/{month} {UNASSIGNED}" if month else f"{UNDATED}/{UNASSIGNED}"


def format_album_directory(title: str, first_day: date | None) -> str:
    if first_day:  # The title `2024-08 Rome` must not have its date twice.
        match = LEADING_DATE.match(title)
        is_repeated = match and f"{first_day:%Y%m%d}".startswith("".join(match.groups("")))
        title = f"{first_day} {title[match.end() :] if match and is_repeated else title}"
    title = re.sub(r"\s*[/\\|]\s*|:\s+", " - ", re.sub(r'[?*"]', "", title))
    name = _sanitise_stem(_sanitise_name(" ".join(title.split()), MAX_TITLE_BYTES).rstrip(". "))
    return f"{first_day.isoformat()[:4] if first_day else UNDATED}/{name}"


def _sanitise_name(text: str, max_bytes: int) -> str:
    """Return a valid file name component, which may be empty."""
    name = FORBIDDEN_CHARACTER.sub("_", unicodedata.normalize("NFC", text))
    return name.encode()[:max_bytes].decode(errors="ignore")


def _sanitise_stem(stem: str) -> str:
    name = _sanitise_name(stem, MAX_STEM_BYTES).lstrip(". ")
    return f"_{name}" if DEVICE_NAME.match(name) or not name else name


def build_file_groups(selection: Selection, directories: Iterable[str]) -> list[FileGroup]:
    """Group the files of `selection`. `directories` has the directory of each of its photos.

    Of photos with identical content, a directory gets only one.
    """
    paired_files = {} if selection.is_best else selection.results.paired_files
    hashes = get_hashes_by_path(selection.photos)
    media_paths = {*hashes, *(paired for path in hashes for paired in paired_files.get(path, ()))}
    sidecars = _find_sidecars(selection.results, media_paths)
    files_by_shot: dict[tuple[str, str], dict[str, SourceFile]] = defaultdict(dict)
    for directory, (photo_path, photo_hash) in zip(directories, hashes.items(), strict=True):
        files = files_by_shot[directory, get_shot_key(photo_path)]
        for path in (photo_path, *paired_files.get(photo_path, ())):
            stem, dot, suffix = path.rpartition("/")[2].rpartition(".")
            is_photo = path == photo_path
            files[path] = SourceFile(path, photo_hash, is_photo, _sanitise_stem(stem), dot + suffix)
            for sidecar_path in sidecars.get(path, ()):
                files.setdefault(sidecar_path, _name_sidecar(files[path], stem, sidecar_path))
    groups, seen_keys = [], set[tuple[str, str]]()
    # Of two copies, the one with more files wins. The other is added only for a new paired file.
    for (directory, _), files in sorted(files_by_shot.items(), key=lambda item: -len(item[1])):
        keys = {
            (directory, file.photo_hash + ("" if file.is_photo else file.suffix.lower()))
            for file in files.values()
            if file.path in media_paths
        }
        if not keys <= seen_keys:
            seen_keys |= keys
            groups.append(FileGroup(directory, _deduplicate_names([*files.values()])))
    return sorted(groups)


def _find_sidecars(results: Results, media_paths: set[str]) -> dict[str, list[str]]:
    listing, directories = results.listing, {path.rpartition("/")[0] for path in media_paths}

    # An export from Ente has its JSON sidecars in a subdirectory.
    searched = directories | {f"{name}/{ENTE_DIRECTORY}".removeprefix("/") for name in directories}

    def filter_by_directory(files: list[PhotoFile]) -> list[PhotoFile]:
        return [file for file in files if file.path.rpartition("/")[0] in searched]

    sidecars: dict[str, list[str]] = defaultdict(list)
    if sidecar_files := filter_by_directory(listing.sidecars):
        subset = replace(
            listing, photos=filter_by_directory(listing.photos), sidecars=sidecar_files
        )
        reader = SidecarReader(results.root, results.directory / SCAN_CACHE)
        matches, ambiguous_paths = resolve_sidecars(results.root, subset, reader)
        for path, match in matches.items():
            # A sidecar with an ambiguous owner is exported with each candidate.
            short_sidecar = (
                match.foreign_xmp if match.foreign_xmp in ambiguous_paths else match.short_xmp
            )
            sidecars[path] += filter(
                None, (match.full_xmp, short_sidecar, match.takeout, match.thumbnail)
            )
    apple_edits = defaultdict(list)
    for path in _find_apple_edits(results, directories):
        apple_edits[APPLE_CAMERA_EDIT.sub("", get_shot_key(path))].append(path)
    for path in media_paths if apple_edits else ():
        sidecars[path] += apple_edits.get(get_shot_key(path), ())
    return sidecars


def _find_apple_edits(results: Results, directories: set[str]) -> Iterator[str]:
    for directory in directories:
        with os.scandir(results.root / directory) as entries:
            for entry in entries:
                if entry.name[-4:].lower() == ".aae" and entry.is_file():
                    yield f"{directory}/{entry.name}".removeprefix("/")


def _name_sidecar(owner: SourceFile, owner_stem: str, path: str) -> SourceFile:
    """Name the sidecar at `path` after `owner`, whose stem in the library is `owner_stem`."""
    name = path.rpartition("/")[2]
    stem, dot, suffix = name.rpartition(".")
    sidecar = SourceFile(path, owner.photo_hash, False, owner.stem, dot + suffix)
    if suffix.lower() == "json":
        takeout_name = (
            name if owner.stem == owner_stem and _sanitise_name(name, 255) == name else None
        )
        return sidecar._replace(suffix=f"{owner.suffix}.json", takeout_name=takeout_name)
    if suffix.lower() == "aae":
        return sidecar._replace(stem=_sanitise_stem(stem))
    if get_file_kind(stem) and get_name_key(stem) != get_name_key(owner_stem):
        return sidecar._replace(
            suffix=_sanitise_name(owner.suffix, MAX_SUFFIX_BYTES) + dot + suffix
        )
    return sidecar


def _deduplicate_names(files: list[SourceFile]) -> list[SourceFile]:
    """Resolve collisions such as `a.jpg` with `a.JPG`, or `RAW/a.xmp` with `JPEG/a.xmp`."""
    keys: set[str] = set()
    for index, file in enumerate(files if len(files) > 1 else ()):
        while (key := get_name_key(file.stem + file.suffix)) in keys:
            files[index] = file = file._replace(stem=f"{file.stem}_", takeout_name=None)
        keys.add(key)
    return files
