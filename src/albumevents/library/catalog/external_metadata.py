"""Collect each photo's metadata from sidecars, iCloud export CSV files and Apple's database.

Run planning imports this module, so image libraries are loaded only to resolve an ambiguous
sidecar.
"""

import hashlib
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from albumevents.library.apple_database import AppleDatabase, AppleDatabaseError, Asset
from albumevents.library.apple_photos import split_at_bundle
from albumevents.library.catalog.capture_time import UTC
from albumevents.library.catalog.metadata_fields import FAVOURITE, TextMetadata, clean_text
from albumevents.library.catalog.sidecar_files import SidecarReader, SidecarRecord
from albumevents.library.catalog.sidecar_owners import find_sidecar_owners, get_suffix
from albumevents.library.file_names import fold_name, get_file_kind
from albumevents.library.icloud_export import ICloudExport, PhotoDetails
from albumevents.library.labels import HiddenReason
from albumevents.library.listing import Listing, PhotoFile
from albumevents.library.sidecar_names import Sidecars, match_sidecars
from albumevents.library.time_and_coordinates import Coordinates

# Takeout's directory names. A photo's sidecar may be in an archive that was not extracted.
LOCKED_DIRECTORY = re.compile(r"(?:^|/)locked folder/", re.IGNORECASE)
ARCHIVE_DIRECTORY = re.compile(r"(?:^|/)Google (?:Photos|Fotos)/Archive?/")
AMBIGUOUS_SIDECAR_MESSAGE = (
    "may belong to another file with its stem, and is not used: add its file's suffix to its name"
)


class ExternalMetadata(NamedTuple):
    """The merged metadata of one photo from all sources outside its file."""

    times: tuple[tuple[str, str, int | None], ...] = ()
    """The ISO time, source and UTC offset of each candidate."""
    xmp_coordinates: Coordinates | None = None
    export_coordinates: Coordinates | None = None
    keywords: tuple[str, ...] = ()
    captions: tuple[str, ...] = ()
    people: tuple[str, ...] = ()
    rating: int | None = None
    trashed: bool = False
    hidden: str | None = None
    reject_flag: bool | None = None


class LibraryMetadata(NamedTuple):
    """The external metadata of all photos in a listing, keyed by relative path."""

    photos: dict[str, ExternalMetadata]
    titles: dict[str, str]
    """Takeout's album titles by directory, and Apple's by photo."""
    problems: dict[str, str]
    """The warning for each unusable sidecar, by its path."""
    albums: dict[str, str]
    """The album by photo path, for photos whose directory is internal to Apple's storage."""
    omitted: dict[str, str]
    """By photo path, why its hidden state is unknown. Such a photo must not be used."""

    def get_album(self, path: str) -> str:
        """Return the album of the photo at `path`: its Apple album, or else its directory."""
        return self.albums.get(path) or _get_directory(path)

    def compute_digest(self, listing: Listing) -> str:
        """Return a hash of `listing` and of this metadata."""
        hasher = hashlib.sha256(listing.compute_digest().encode())
        for entry in chain(self.photos.items(), self.titles.items(), self.omitted.items()):
            hasher.update(ascii(entry).encode())
        return hasher.hexdigest()


def compute_library_digest(root: Path, listing: Listing, cache: Path) -> str:
    """Return a hash of `listing` and its external metadata. Generated tags do not affect it."""
    return read_external_metadata(root, listing, cache).compute_digest(listing)


def read_external_metadata(root: Path, listing: Listing, cache: Path) -> LibraryMetadata:
    """Read the sidecars, iCloud CSV files and Apple databases of `listing`, relative to `root`.

    Parsed results are cached in the directory `cache`. Unreadable sources are reported in the
    result's `problems` and `omitted`.
    """
    paths = [photo.path for photo in listing.photos]
    locked = {path for path in paths if LOCKED_DIRECTORY.search(path)}
    archived = {path for path in paths if ARCHIVE_DIRECTORY.search(f"{root.name}/{path}")}
    if not (listing.sidecars or listing.export_csvs or listing.in_bundles or locked or archived):
        return LibraryMetadata({}, {}, {}, {}, {})
    assets, omitted = _read_apple_assets(listing, cache)
    export, reader = ICloudExport(root, listing.export_csvs, paths), SidecarReader(root, cache)
    for path in paths if export.unreadable_details else ():
        # A details file also describes the photos one directory below it.
        directory, unreadable = posixpath.dirname(path), export.unreadable_details
        if csv_path := unreadable.get(directory) or unreadable.get(posixpath.dirname(directory)):
            omitted[path] = f"{csv_path} cannot be read, so any photo that it lists may be hidden"
    matches, ambiguous_sidecars = resolve_sidecars(root, listing, reader)
    matched = {path for sidecars in matches.values() for path in sidecars.paths}
    directories = set(map(_get_directory, paths))
    album_json_paths = {
        path
        for path, _, _ in listing.sidecars
        if path not in matched
        and path.lower().endswith(".json")
        and _get_directory(path) in directories
    }
    reader.read_files(
        file for file in listing.sidecars if file.path in matched or file.path in album_json_paths
    )
    reader.save_cache()
    records, metadata_by_path = reader.records, {}
    for path, sidecars in matches.items():
        if sidecars.takeout in reader.unreadable_paths:
            omitted[path] = "its Takeout sidecar cannot be read, so it may be hidden"
    described_paths = {*matches, *export.photos, *assets, *locked, *archived}
    for path in filter(described_paths.__contains__, paths):
        metadata = _merge_records(
            matches.get(path), export.photos.get(path), assets.get(path), records
        )
        if path in locked:
            metadata = metadata._replace(hidden=HiddenReason.LOCKED.value)
        elif path in archived and not (path in matches and matches[path].takeout):
            metadata = metadata._replace(hidden=HiddenReason.ARCHIVED.value)
        if metadata != ExternalMetadata():
            metadata_by_path[path] = metadata
    titles = {
        _get_directory(path): title
        for path in sorted(album_json_paths)
        if (title := records[path].album_title) is not None
    }
    # Apple's directories are not albums, so their photos go to the root album.
    apple_titles = {path: clean_text(asset.album or "") for path, asset in assets.items()}
    apple_titles |= {
        path: clean_text(details.album or "") for path, details in export.photos.items()
    }
    problems = {path: problem for path in sorted(matched) if (problem := records[path].problem)}
    problems |= (
        dict.fromkeys(sorted(ambiguous_sidecars), AMBIGUOUS_SIDECAR_MESSAGE) | export.problems
    )
    albums = {path: title or "." for path, title in apple_titles.items()}
    return LibraryMetadata(metadata_by_path, titles | apple_titles, problems, albums, omitted)


def _read_apple_assets(listing: Listing, cache: Path) -> tuple[dict[str, Asset], dict[str, str]]:
    """Return by path the asset of each photo in an Apple library, or else the reason to omit it."""
    assets: dict[str, Asset] = {}
    omitted: dict[str, str] = {}
    locations = {name: split_at_bundle(path) for name, path in listing.in_bundles.items()}
    paths_by_bundle = defaultdict(list)
    for photo in listing.photos if locations else ():
        directory, _, name = photo.path.rpartition("/")
        if directory in locations:
            bundle, subdirectory = locations[directory]
            paths_by_bundle[bundle].append((photo.path, posixpath.join(subdirectory, name)))
    for bundle, paths in paths_by_bundle.items():
        try:
            database = AppleDatabase(bundle, cache)
        except AppleDatabaseError as error:
            reason = (
                f"the database of {bundle.name!r} cannot be read ({error}), "
                "so any of its photos may be hidden"
            )
            omitted |= {path: reason for path, _ in paths}
        else:
            assets |= {path: database.get_asset(inner_path) for path, inner_path in paths}
    return assets, omitted


def resolve_sidecars(
    root: Path, listing: Listing, reader: SidecarReader
) -> tuple[dict[str, Sidecars], set[str]]:
    """Return the verified sidecars by photo path, and the sidecars whose owner is ambiguous.

    If several files in `listing` share a stem, `reader` supplies the times to distinguish them.
    """
    candidates = match_sidecars(listing) if listing.sidecars else ()
    matches = {path: sidecars for path, sidecars in candidates if sidecars.paths}
    suffixless_paths = {
        name
        for path, sidecars in matches.items()
        for _, name in _iter_suffixless_sidecars(path, sidecars)
    }
    reader.read_files(file for file in listing.sidecars if file.path in suffixless_paths)
    unverified_matches = [
        (path, field, sidecar)
        for path, sidecars in matches.items()
        for field, sidecar in _iter_suffixless_sidecars(path, sidecars)
        if len(sidecars.same_stem_paths) > 1
        or _declares_other_file(path, field, sidecar, reader.records[sidecar])
    ]
    compared_paths = {
        name for path, _, _ in unverified_matches for name in matches[path].same_stem_paths
    }
    reader.read_files(_stat_regular_files(root, compared_paths.difference(listing.unopened)))
    ambiguous_sidecars = set()
    for path, field, sidecar in unverified_matches:
        record, sidecars = reader.records[sidecar], matches[path]
        times = {
            name: reader.records.get(name, SidecarRecord()).time
            for name in sidecars.same_stem_paths
        }
        if path not in (
            owners := find_sidecar_owners(
                sidecar, _get_declared_suffix(field, sidecar, record), record.time, times
            )
        ):
            cleared_field: dict[str, Any] = {field: None}
            matches[path] = sidecars._replace(
                **cleared_field,
                foreign_xmp=sidecars.short_xmp if field == "short_xmp" else sidecars.foreign_xmp,
            )
        if not owners and len(times) > 1:
            ambiguous_sidecars.add(sidecar)
    return matches, ambiguous_sidecars


def _iter_suffixless_sidecars(photo: str, sidecars: Sidecars) -> Iterator[tuple[str, str]]:
    """Yield the field and path of each of `sidecars` whose name lacks the suffix of `photo`."""
    if sidecars.short_xmp:
        yield "short_xmp", sidecars.short_xmp
    if sidecars.raw:
        yield "raw", sidecars.raw
    if sidecars.takeout and f".{fold_name(get_suffix(photo))}" not in fold_name(
        PurePath(sidecars.takeout).name
    ):
        yield "takeout", sidecars.takeout


def _get_declared_suffix(field: str, sidecar: str, record: SidecarRecord) -> str | None:
    return get_suffix(PurePath(sidecar).stem) if field == "raw" else record.declared_suffix


def _declares_other_file(photo: str, field: str, sidecar: str, record: SidecarRecord) -> bool:
    declared_suffix = _get_declared_suffix(field, sidecar, record)
    if field == "takeout":  # Its title keeps the suffix from before any format conversion.
        return get_file_kind(f".{declared_suffix}") == "video" != get_file_kind(photo)
    return bool(declared_suffix and declared_suffix.lower() != get_suffix(photo).lower())


def _stat_regular_files(root: Path, paths: set[str]) -> Iterator[PhotoFile]:
    for path in sorted(paths):
        with suppress(OSError):
            if stat.S_ISREG((stat_result := (root / path).stat()).st_mode):
                yield PhotoFile.from_status(path, stat_result)


def _merge_records(
    sidecars: Sidecars | None,
    details: PhotoDetails | None,
    asset: Asset | None,
    records: dict[str, SidecarRecord],
) -> ExternalMetadata:
    xmp_records = [records[path] for path in sidecars[:3] if path] if sidecars else []
    if (
        sidecars
        and sidecars.full_xmp
        and (sidecars.short_xmp or sidecars.foreign_xmp)
        and xmp_records[0].is_copy
    ):
        del xmp_records[0]
    export_records = [records[sidecars.takeout]] if sidecars and sidecars.takeout else []
    if sidecars and sidecars.thumbnail:
        export_records.append(records[sidecars.thumbnail])
    if details:
        taken = details.taken.isoformat() if details.taken else None
        stars = FAVOURITE if details.favourite else None
        hidden = HiddenReason.HIDDEN.value if details.hidden else None
        export_records.append(
            SidecarRecord(
                taken, "icloud" + UTC, rating=stars, trashed=details.deleted, hidden=hidden
            )
        )
    if asset:
        export_records.append(
            SidecarRecord(
                asset.taken,
                "apple_photos" + UTC * asset.is_utc,
                latitude=asset.latitude,
                longitude=asset.longitude,
                rating=FAVOURITE if asset.is_favourite else asset.stars,
                trashed=asset.hidden == HiddenReason.DELETED,
                hidden=asset.hidden,
            )
        )
    times = (
        (record.taken, record.source, record.offset)
        for record in xmp_records + export_records
        if record.taken and record.source
    )
    text_metadata = TextMetadata.from_texts(
        (text for record in xmp_records for text in record.keywords),
        (text for record in xmp_records + export_records for text in record.captions),
        (name for record in xmp_records + export_records for name in record.people),
    )
    ratings = [record.rating for record in xmp_records if record.rating is not None][:1]
    ratings += [record.rating for record in export_records if record.rating]
    rating = next(filter(None, ratings), 0) if ratings else None
    return ExternalMetadata(
        tuple(dict.fromkeys(times)),
        _get_first_coordinates(xmp_records),
        _get_first_coordinates(export_records),
        *text_metadata,
    )._replace(
        rating=rating,
        trashed=any(record.trashed for record in export_records),
        hidden=next((record.hidden for record in export_records if record.hidden), None),
        reject_flag=next(
            (record.reject_flag for record in xmp_records if record.reject_flag is not None), None
        ),
    )


def _get_directory(path: str) -> str:
    return path.rpartition("/")[0] or "."


def _get_first_coordinates(records: list[SidecarRecord]) -> Coordinates | None:
    for record in records:
        if record.latitude is not None and record.longitude is not None:
            return record.latitude, record.longitude
    return None
