"""Read which originals of an Apple library are hidden or deleted, and their dates and albums.

Photos 5 and later use a Core Data schema. Earlier versions, iPhoto 9 and Aperture 3 share another.
"""

import json
import re
import shutil
import sqlite3
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import MAXYEAR, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from albumevents.library.apple_photos import IN_CLOUD_MESSAGE, is_dataless
from albumevents.library.file_names import fold_name
from albumevents.library.labels import HiddenReason
from albumevents.library.listing import PhotoFile
from albumevents.library.time_and_coordinates import MIN_PHOTO_YEAR, make_coordinates
from albumevents.storage.files import compute_digest, verify_checksum, write_with_checksum

CACHE_VERSION = 1
"""Increment it when `Asset` or the queries change."""
# Newest first. Photos 5 and later keep a `photos.db` that lists no photos.
DATABASE_PATHS = (
    "database/Photos.sqlite",
    "database/photos.db",
    "Database/apdb/Library.apdb",
    "Database/Library.apdb",
)
APPLE_EPOCH = datetime(2001, 1, 1)
COPY_ATTEMPTS = 3
USER_ALBUM_KIND, USER_ALBUM_SUBCLASS, UNSELECTED_BURST_FRAME = 2, 3, 2
# `<UUID>_3.mov` is a Live Photo's video, and `<UUID>_4.cr2` a paired RAW file.
RESOURCE_SUFFIX = re.compile(r"(?:_\d+)?\.[^./]*$")
DatabaseRow = dict[str, Any]


class AppleDatabaseError(Exception):
    """The database of a library cannot be read. The message gives the cause."""


class Asset(NamedTuple):
    """One photo or video of a library. All fields are JSON-serialisable."""

    hidden: str | None = None
    """The `HiddenReason`, if the photo is hidden or deleted."""
    taken: str | None = None
    """The capture time in ISO format."""
    is_utc: bool = False
    latitude: float | None = None
    longitude: float | None = None
    stars: int | None = None
    is_favourite: bool = False
    album: str | None = None
    """The title of the smallest album that contains it."""


class AppleDatabase:
    """The assets of the library at `bundle`. Nothing in the library is written or locked.

    The parsed result is cached in `cache_directory` until the database changes. Raises
    `AppleDatabaseError` if the database is missing, unreadable or of an unknown schema.
    """

    def __init__(self, bundle: Path, cache_directory: Path) -> None:
        try:
            database_path = _find_database(bundle)
            cache_key = compute_digest([CACHE_VERSION, _get_fingerprints(database_path)])
        except OSError as error:
            raise AppleDatabaseError(_describe_os_error(error)) from None
        cache_path = cache_directory / f"apple-{compute_digest(str(bundle))}"
        try:
            cached_rows = json.loads(bytes(verify_checksum(cache_path.read_bytes())))[cache_key]
            self._assets = {path: Asset(*values) for path, values in cached_rows.items()}
        except (OSError, ValueError, KeyError):
            self._assets = _read_database_copy(database_path)
            write_with_checksum(json.dumps({cache_key: self._assets}).encode(), cache_path)
        self._assets_by_stem = {
            path.rpartition(".")[0]: asset for path, asset in self._assets.items()
        }

    def get_asset(self, path: str) -> Asset:
        """Return the asset of the file at `path`, which is relative to `originals` or `Masters`.

        A file that the database does not list counts as deleted, since Photos does not show it.
        """
        key = fold_name(path)
        return (
            self._assets.get(key)
            or self._assets_by_stem.get(key.rpartition(".")[0])
            or self._assets_by_stem.get(RESOURCE_SUFFIX.sub("", key))
            or Asset(HiddenReason.DELETED.value)
        )


def _find_database(bundle: Path) -> Path:
    for name in DATABASE_PATHS:
        with suppress(FileNotFoundError):
            if is_dataless((path := bundle / name).stat()):
                raise AppleDatabaseError(f"{name} {IN_CLOUD_MESSAGE}")
            if path.is_file():
                return path.resolve()
    raise AppleDatabaseError(f"{DATABASE_PATHS[0]} is missing")


def _list_database_files(database_path: Path) -> list[Path]:
    """Return the database and its write-ahead log, which has the most recent changes."""
    wal_path = database_path.with_name(f"{database_path.name}-wal")
    return [database_path, *([wal_path] if wal_path.is_file() else [])]


def _get_fingerprints(database_path: Path) -> list[str]:
    paths = _list_database_files(database_path)
    return [PhotoFile.from_status(path.name, path.stat()).fingerprint for path in paths]


def _describe_os_error(error: OSError) -> str:
    hint = ". On macOS, give the terminal Full Disk Access" * isinstance(error, PermissionError)
    return f"{error.strerror or error}{hint}"


def _read_database_copy(database_path: Path) -> dict[str, Asset]:
    """Return the assets by case-folded path. SQLite would write to the original on opening it."""
    try:
        with tempfile.TemporaryDirectory() as directory:
            copy_path = _copy_database(database_path, Path(directory))
            with closing(sqlite3.connect(copy_path)) as connection:
                connection.text_factory = lambda data: data.decode(errors="replace")
                is_legacy = bool(_list_columns(connection, "RKVersion"))
                read_assets = _read_legacy_assets if is_legacy else _read_core_data_assets
                return {fold_name(path): asset for path, asset in read_assets(connection)}
    except OSError as error:
        raise AppleDatabaseError(_describe_os_error(error)) from None
    except sqlite3.Error as error:
        raise AppleDatabaseError(f"{database_path.name}: {error}") from None


def _copy_database(database_path: Path, directory: Path) -> Path:
    """Copy the database with its log. A checkpoint between the two copies causes a retry."""
    for _ in range(COPY_ATTEMPTS):
        fingerprint = _get_fingerprints(database_path)[0]
        attempt_directory = Path(tempfile.mkdtemp(dir=directory))
        for path in _list_database_files(database_path):
            shutil.copyfile(path, attempt_directory / path.name)
        if fingerprint == _get_fingerprints(database_path)[0]:
            return attempt_directory / database_path.name
        shutil.rmtree(attempt_directory)
    raise AppleDatabaseError(
        f"{database_path.name} was modified during every read attempt: quit Photos"
    )


def _list_columns(connection: sqlite3.Connection, table: str) -> list[str]:
    return [row[0] for row in connection.execute("SELECT name FROM pragma_table_info(?)", [table])]


def _select_rows(
    connection: sqlite3.Connection,
    table: str,
    required: Sequence[str],
    optional: Sequence[str] = (),
) -> Iterator[DatabaseRow]:
    """Yield the rows of `table`. An `optional` column that this schema version lacks is None.

    A missing `required` column raises `sqlite3.Error`. So does a missing table, unless no column
    is required.
    """
    existing_columns = _list_columns(connection, table)
    if existing_columns or required:
        columns = [*required, *(name if name in existing_columns else "NULL" for name in optional)]
        for values in connection.execute(f"SELECT {', '.join(columns)} FROM {table}"):
            yield dict(zip([*required, *optional], values, strict=True))


def _read_core_data_assets(connection: sqlite3.Connection) -> Iterator[tuple[str, Asset]]:
    utc_offsets = {
        row["ZASSET"]: row["ZTIMEZONEOFFSET"]
        for row in _select_rows(
            connection, "ZADDITIONALASSETATTRIBUTES", [], ["ZASSET", "ZTIMEZONEOFFSET"]
        )
    }
    album_titles = _read_core_data_albums(connection)
    for row in _select_rows(
        connection,
        "ZGENERICASSET" if _list_columns(connection, "ZGENERICASSET") else "ZASSET",
        ["ZDIRECTORY", "ZFILENAME", "ZHIDDEN", "ZTRASHEDSTATE"],
        [
            "Z_PK",
            "ZVISIBILITYSTATE",
            "ZFAVORITE",
            "ZRATING",
            "ZDATECREATED",
            "ZLATITUDE",
            "ZLONGITUDE",
        ],
    ):
        is_rejected = row["ZVISIBILITYSTATE"] == UNSELECTED_BURST_FRAME
        asset = Asset(
            _choose_hidden_reason(row["ZHIDDEN"], row["ZTRASHEDSTATE"], is_rejected),
            *_convert_time(row["ZDATECREATED"], utc_offsets.get(row["Z_PK"])),
            *_convert_coordinates(row["ZLATITUDE"], row["ZLONGITUDE"]),
            _convert_stars(row["ZRATING"]),
            bool(row["ZFAVORITE"]),
            album_titles.get(row["Z_PK"]),
        )
        yield f"{row['ZDIRECTORY']}/{row['ZFILENAME']}", asset


def _read_core_data_albums(connection: sqlite3.Connection) -> dict[int, str]:
    """Return the album title by asset key. The join table's names vary with the schema version."""
    columns = ["Z_PK", "ZKIND", "ZTITLE", "ZTRASHEDSTATE"]
    titles = {
        row["Z_PK"]: row["ZTITLE"]
        for row in _select_rows(connection, "ZGENERICALBUM", [], columns)
        if row["ZKIND"] == USER_ALBUM_KIND and not row["ZTRASHEDSTATE"]
    }
    for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
        if re.fullmatch(r"Z_\d+ASSETS", table):
            names = " ".join(_list_columns(connection, table))
            keys = [re.search(rf"\bZ_\d+{kind}\b", names) for kind in ("ALBUMS", "ASSETS")]
            if keys[0] and keys[1]:
                members = connection.execute(f"SELECT {keys[0][0]}, {keys[1][0]} FROM {table}")
                return _choose_smallest_albums(titles, members)
    return {}


def _read_legacy_assets(connection: sqlite3.Connection) -> Iterator[tuple[str, Asset]]:
    """Yield each file's path and asset from a database of Photos 4, iPhoto or Aperture.

    A master is a file and a version is a displayed photo. The relation is many-to-many.
    """
    titles = {
        row["modelId"]: row["name"]
        for row in _select_rows(
            connection,
            "RKAlbum",
            [],
            ["modelId", "name", "albumSubclass", "folderUuid", "isInTrash"],
        )
        if row["albumSubclass"] == USER_ALBUM_SUBCLASS
        and row["folderUuid"] != "LibraryFolder"  # It holds built-in albums, such as Last Import.
        and not row["isInTrash"]
    }
    members = _select_rows(connection, "RKAlbumVersion", [], ["albumId", "versionId"])
    album_titles = _choose_smallest_albums(titles, (tuple(row.values()) for row in members))
    master_columns = ["masterUuid", "rawMasterUuid", "nonRawMasterUuid"]
    versions: dict[str, list[Asset]] = defaultdict(list)
    for row in _select_rows(
        connection,
        "RKVersion",
        ["modelId", "isHidden", "isInTrash", "showInLibrary", *master_columns],
        [
            "imageDate",
            "imageTimeZoneOffsetSeconds",
            "latitude",
            "longitude",
            "mainRating",
            "isFavorite",
        ],
    ):
        if not row["showInLibrary"]:
            continue
        # Without an offset, as in iPhoto, `imageDate` is in no known zone.
        utc_offset = row["imageTimeZoneOffsetSeconds"]
        asset = Asset(
            _choose_hidden_reason(row["isHidden"], row["isInTrash"], row["mainRating"] == -1),
            *_convert_time(None if utc_offset is None else row["imageDate"], utc_offset),
            *_convert_coordinates(row["latitude"], row["longitude"]),
            _convert_stars(row["mainRating"]),
            bool(row["isFavorite"]),
            album_titles.get(row["modelId"]),
        )
        for column in master_columns:
            versions[row[column]].append(asset)
    for row in _select_rows(connection, "RKMaster", ["uuid", "imagePath"]):
        # One hidden version hides the file. A deleted version counts only if there is no other.
        asset = min(
            versions[row["uuid"]],
            key=lambda version: (version.hidden != HiddenReason.HIDDEN, bool(version.hidden)),
            default=Asset(HiddenReason.DELETED.value),
        )
        yield str(row["imagePath"]), asset


def _choose_smallest_albums(
    titles: dict[int, Any], members: Iterable[tuple[Any, ...]]
) -> dict[int, str]:
    """Return, by asset key, the title of its smallest album. `members` are (album, asset) keys."""
    pairs = [(album, asset) for album, asset in members if titles.get(album)]
    sizes = Counter(album for album, _ in pairs)
    pairs.sort(key=lambda pair: (-sizes[pair[0]], pair[0]))
    return {asset: str(titles[album]) for album, asset in pairs}


def _choose_hidden_reason(is_hidden: object, is_deleted: object, is_rejected: bool) -> str | None:
    if is_hidden:
        return HiddenReason.HIDDEN.value
    if is_deleted:
        return HiddenReason.DELETED.value
    return HiddenReason.REJECTED.value if is_rejected else None


def _convert_time(seconds: Any, utc_offset_seconds: Any) -> tuple[str | None, bool]:
    """Return the time in ISO format, or None if it is invalid, and whether it is in UTC."""
    with suppress(TypeError, ValueError, OverflowError):
        utc_time = APPLE_EPOCH + timedelta(seconds=seconds)
        taken = utc_time + timedelta(seconds=utc_offset_seconds or 0)
        if MIN_PHOTO_YEAR <= taken.year < MAXYEAR and utc_time != datetime(1970, 1, 1):
            return taken.isoformat(), utc_offset_seconds is None
    return None, False


def _convert_coordinates(latitude: Any, longitude: Any) -> tuple[float | None, float | None]:
    """Return the coordinates, or a pair of None if invalid. Photos writes -180 for missing ones."""
    with suppress(TypeError):
        return make_coordinates(latitude, longitude) or (None, None)
    return None, None


def _convert_stars(rating: object) -> int | None:
    return rating if isinstance(rating, int) and 1 <= rating <= 5 else None
