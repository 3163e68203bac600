"""Match sidecar files to photos by their names."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from albumevents.library.file_names import fold_name, get_file_kind
from albumevents.library.listing import Listing

# Google Takeout truncates a sidecar's name to this length, then adds any counter and `.json`.
MAX_TAKEOUT_NAME_LENGTH = 46
# Ente puts the JSON sidecars of an album in this subdirectory.
ENTE_DIRECTORY = "metadata"
# The directories above `Google Photos` in one archive of an export.
TAKEOUT_PART = re.compile(r"^(?:.*/)?takeout[^/]*/(?=[^/]*google[^/]*/)", re.IGNORECASE)
COUNTER = re.compile(r"(.*)(\(\d+\))")
# An edited copy has no sidecar of its own.
EDITED = re.compile(
    r"-(?:edited|bearbeitet|modifié|ha editado|editado|modificato|bewerkt|edytowane|editat"
    r"|編集済み|编辑|effects|smile|mix)(?=(?:\(\d+\))?$)",
    re.IGNORECASE,
)


class Sidecars(NamedTuple):
    """The paths of a photo's sidecars. A field is None if there is no such file."""

    full_xmp: str | None
    """The sidecar with the photo's full name, such as `photo.jpg.xmp`."""
    short_xmp: str | None
    """The sidecar with the photo's stem, such as `photo.xmp`. `full_xmp` shadows it."""
    raw: str | None
    """The sidecar of the paired RAW file, such as `photo.raf.xmp`."""
    takeout: str | None
    """The JSON file of Google Takeout or Ente."""
    same_stem_paths: tuple[str, ...]
    """All photos, videos and RAW files with this stem, including unread ones."""
    foreign_xmp: str | None = None
    """A `photo.xmp` that belongs to another file, or whose owner is ambiguous."""
    thumbnail: str | None = None
    """`video.thm`, which holds the EXIF of a video or RAW file."""

    @property
    def paths(self) -> list[str]:
        """The sidecars that describe the photo."""
        return list(
            filter(None, (self.full_xmp, self.short_xmp, self.raw, self.takeout, self.thumbnail))
        )


def match_sidecars(listing: Listing) -> Iterator[tuple[str, Sidecars]]:
    """Yield the path of each photo in `listing` with its candidate sidecars.

    Takeout may put a photo and its sidecar into different archives. If these were extracted
    separately, a photo is matched to the only unmatched sidecar with its name and album.
    """
    matches = list(_match_adjacent_sidecars(listing))
    matched_paths = {sidecars.takeout for _, sidecars in matches}
    orphans: dict[str, list[str]] = defaultdict(list)
    for file in listing.sidecars:
        if file.path not in matched_paths and TAKEOUT_PART.match(file.path):
            orphans[_fold_file_name(TAKEOUT_PART.sub("", file.path))].append(file.path)
    for path, sidecars in matches:
        orphan = None
        if orphans and not sidecars.takeout and TAKEOUT_PART.match(path):
            directory, _, name = TAKEOUT_PART.sub("", path).rpartition("/")
            keys = (
                _fold_file_name(f"{directory}/{json_name}")
                for json_name in generate_takeout_names(name)
            )
            candidates = next(filter(None, map(orphans.get, keys)), [])
            orphan = candidates[0] if len(candidates) == 1 else None
        yield path, sidecars._replace(takeout=orphan) if orphan else sidecars


def _match_adjacent_sidecars(listing: Listing) -> Iterator[tuple[str, Sidecars]]:
    sidecar_paths = {file.path for file in listing.sidecars}
    sidecars_by_key = {_fold_file_name(path): path for path in sorted(sidecar_paths)}
    raw_sidecars = {
        _strip_suffix(_strip_suffix(key)): path
        for key, path in sidecars_by_key.items()
        if key.endswith(".xmp") and get_file_kind(_strip_suffix(key)) == "raw"
    }
    json_directories = {key.rpartition("/")[0] for key in sidecars_by_key if key.endswith(".json")}
    paths = [photo.path for photo in listing.photos]
    unread_paths = {*listing.unopened, *(path for path, _ in listing.skipped)}.difference(paths)
    media_paths = [
        *paths,
        *sorted(path for path in unread_paths if get_file_kind(path) not in (None, "sidecar")),
    ]
    keys = [_fold_file_name(path) for path in media_paths]
    key_counts, stem_counts = Counter(keys), Counter(map(_strip_suffix, keys))
    paths_by_stem: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for path, key in zip(media_paths, keys, strict=True):
        if stem_counts[_strip_suffix(key)] > 1:
            paths_by_stem[_strip_suffix(key)] += (path,)

    def find_sidecar(path: str, has_unique_key: bool = True) -> str | None:
        return (
            path
            if path in sidecar_paths
            else sidecars_by_key.get(_fold_file_name(path))
            if has_unique_key
            else None
        )

    for path, key in zip(paths, keys, strict=False):
        (directory, slash, name), has_unique_key = path.rpartition("/"), key_counts[key] == 1
        names: Iterable[str] = generate_takeout_names(name) if directory in json_directories else ()
        if directory + slash + ENTE_DIRECTORY in json_directories:
            names = chain(names, [f"{ENTE_DIRECTORY}/{name}.json"])
        json_paths = (
            find_sidecar(directory + slash + json_name, has_unique_key) for json_name in names
        )
        yield (
            path,
            Sidecars(
                full_xmp=find_sidecar(f"{path}.xmp", has_unique_key),
                # For `a.jpg.png`, that would be the sidecar of `a.jpg`.
                short_xmp=None
                if _strip_suffix(key) in key_counts
                else find_sidecar(f"{_strip_suffix(path)}.xmp"),
                raw=None if get_file_kind(name) == "raw" else raw_sidecars.get(_strip_suffix(key)),
                takeout=next(filter(None, json_paths), None),
                same_stem_paths=paths_by_stem.get(_strip_suffix(key), (path,)),
                thumbnail=None
                if get_file_kind(name) == "photo"
                else find_sidecar(f"{_strip_suffix(path)}.thm"),
            ),
        )


def generate_takeout_names(name: str) -> Iterator[str]:
    """Yield the possible Takeout sidecar names for the photo `name`, most likely first."""
    original_stem, _, suffix = unicodedata.normalize("NFC", name).rpartition(".")
    for stem in dict.fromkeys([original_stem, EDITED.sub("", original_stem)]):
        counter_match = COUNTER.fullmatch(stem)
        for base, counter in (
            [counter_match.groups(), (stem, "")] if counter_match else [(stem, "")]
        ):
            for prefix in (f"{base}.{suffix}", base):
                for full_name in (f"{prefix}.supplemental-metadata", prefix):
                    by_bytes = full_name.encode()[:MAX_TAKEOUT_NAME_LENGTH].decode(errors="ignore")
                    units = full_name.encode("utf-16-le")[: 2 * MAX_TAKEOUT_NAME_LENGTH]
                    by_units = units.decode("utf-16-le", "ignore")
                    for truncated in dict.fromkeys(
                        [full_name, full_name[:MAX_TAKEOUT_NAME_LENGTH], by_bytes, by_units]
                    ):
                        yield f"{truncated}{counter}.json"


def _fold_file_name(path: str) -> str:
    directory, slash, name = path.rpartition("/")
    return directory + slash + fold_name(name)


def _strip_suffix(path: str) -> str:
    return path.rpartition(".")[0]
