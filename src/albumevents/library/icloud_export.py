"""Read the CSV files of the iCloud Photos export from Apple's privacy portal.

Each archive has `Photos/Photo Details.csv`. One archive has `Albums/<name>.csv` for the whole
export.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from posixpath import basename, dirname, join
from typing import NamedTuple

from albumevents.errors import UserError
from albumevents.library.apple_photos import IN_CLOUD_MESSAGE, is_dataless
from albumevents.library.csv_document import Row, clean_name, read_csv_rows
from albumevents.library.file_names import fold_name
from albumevents.library.time_and_coordinates import parse_time

DETAILS_CSV = re.compile(r"(?:^|/)photo details[^/]*\.csv$", re.IGNORECASE)
ALBUM_CSV = re.compile(r"(?:^|/)albums/([^/]+)\.csv$", re.IGNORECASE)
HIDDEN_ALBUM = "hidden"
BUILT_IN_ALBUMS = ("favorites", "favourites", "recently deleted", "recentlydeleted")
NAME_COLUMNS = ("images", "imgname", "imagename")
# The export's date format, such as `Saturday June 4,2022 12:11 PM GMT`.
EXPORT_DATE = re.compile(
    r"(?:\w+,? )?([a-z]{3})[a-z]* (\d\d?), ?(\d{4}),? (.+) (?:GMT|UTC)", re.IGNORECASE
)
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
TRUE_VALUES = ("yes", "true", "1")


class PhotoDetails(NamedTuple):
    """The metadata that an iCloud export records for one photo."""

    taken: datetime | None = None
    """The capture time in UTC, to the minute."""
    favourite: bool = False
    deleted: bool = False
    album: str | None = None
    hidden: bool = False


def is_export_csv(path: str) -> bool:
    """Return True if `path` is named like a details or album CSV file of an iCloud export."""
    return bool(DETAILS_CSV.search(path) or ALBUM_CSV.search(path))


class ICloudExport:
    """The metadata of `photos` from `csv_paths`. Parse errors are collected in `problems`."""

    def __init__(self, root: Path, csv_paths: Sequence[str], photos: Sequence[str]) -> None:
        """Read the export. `csv_paths` and `photos` are relative to `root`."""
        self._root = root
        self.photos: dict[str, PhotoDetails] = {}
        """The details of every photo in the export by path, even if no CSV file lists it."""
        self.problems: dict[str, str] = {}
        self.unreadable_details: dict[str, str] = {}
        """By directory, the path of an unreadable CSV file that would mark hidden photos."""
        details_csvs = [csv_path for csv_path in csv_paths if DETAILS_CSV.search(csv_path)]
        albums = {
            path: self._read_rows(path, NAME_COLUMNS)
            for path in csv_paths
            if path not in details_csvs
        }
        if not details_csvs:  # Other programs have directories named `Albums` too.
            self.problems.clear()
        photo_directories = [
            join(dirname(dirname(csv_path)), "Photos") for csv_path, rows in albums.items() if rows
        ]
        self._read_details(details_csvs, photos, photo_directories)
        self._read_albums(albums)

    def _read_details(
        self, csv_paths: Sequence[str], photos: Sequence[str], extra_directories: list[str]
    ) -> None:
        """Fill `self.photos`. `extra_directories` belong to the export even without a CSV file."""
        details_by_directory: dict[str, dict[str, PhotoDetails]] = {
            directory: {} for directory in extra_directories
        }
        for csv_path in csv_paths:
            rows = self._read_rows(csv_path, ["imgname"])
            if (
                csv_path in self.problems
                and fold_name(basename(dirname(self._root / csv_path))) == "photos"
            ):
                self.unreadable_details[dirname(csv_path)] = csv_path
            for line, row in rows:
                date_text = row.get("originalcreationdate", "")
                if not (taken := _parse_date(date_text)) and date_text:
                    problem = (
                        f"has a date in line {line} that is not in Apple's format: {date_text!r}"
                    )
                    self.problems.setdefault(csv_path, problem)
                favourite, deleted, hidden = (
                    row.get(name, "").lower() in TRUE_VALUES
                    for name in ("favorite", "deleted", "hidden")
                )
                details = PhotoDetails(taken, favourite, deleted, hidden=hidden)
                details_by_name, name = (
                    details_by_directory.setdefault(dirname(csv_path), {}),
                    _normalise_name(row.get("imgname", "")),
                )
                # Conflicting rows describe two photos, and the file could be either.
                if (previous := details_by_name.get(name, details)) != details:
                    details = PhotoDetails(hidden=hidden or previous.hidden)
                details_by_name[name] = details
        archive_directories = {dirname(directory) for directory in details_by_directory}
        for path in photos if details_by_directory else ():
            directory, name = dirname(path), _normalise_name(basename(path))
            parent_details = details_by_directory.get(dirname(directory), {})
            if (
                fold_name(basename(directory)) == "recently deleted"
                and dirname(directory) in archive_directories
            ):
                self.photos[path] = (
                    details_by_directory.get(directory, {})
                    .get(name, PhotoDetails())
                    ._replace(deleted=True)
                )
            elif listed_details := details_by_directory.get(directory, {}).get(
                name
            ) or parent_details.get(name):
                self.photos[path] = listed_details
            elif directory in details_by_directory:
                self.photos[path] = PhotoDetails()
            if fold_name(basename(directory)) == HIDDEN_ALBUM and dirname(directory) in {
                *archive_directories,
                *details_by_directory,
            }:
                self.photos[path] = self.photos.get(path, PhotoDetails())._replace(hidden=True)

    def _read_albums(self, rows_by_csv: Mapping[str, list[tuple[int, Row]]]) -> None:
        paths_by_name: dict[str, list[str]] = defaultdict(list)
        for path, details in self.photos.items():
            if not details.deleted:
                paths_by_name[_normalise_name(basename(path))].append(path)
        albums: dict[tuple[str, str], list[list[str]]] = defaultdict(list)
        for csv_path, rows in rows_by_csv.items():
            # A large album continues in `<name>-1.csv`.
            first_csv_path = re.sub(r"-\d\d?(?=\.csv$)", "", csv_path)
            title = clean_name(
                basename(first_csv_path if first_csv_path in rows_by_csv else csv_path)[
                    : -len(".csv")
                ]
            )
            if fold_name(title) in BUILT_IN_ALBUMS:
                continue
            export_directory = join(
                dirname(dirname(dirname(csv_path))), ""
            )  # The parent of all archives.
            for _, row in rows:
                name = _normalise_name(next(filter(None, map(row.get, NAME_COLUMNS)), ""))
                albums[title, export_directory].append(
                    [path for path in paths_by_name[name] if path.startswith(export_directory)]
                )
        # A photo gets one album: the smallest, which is the most specific.
        for (title, _), entries in sorted(
            albums.items(), key=lambda item: (-len(item[1]), item[0])
        ):
            if fold_name(title) == HIDDEN_ALBUM:
                for paths in entries:
                    # If several files have the listed name, the details may mark one hidden.
                    if not any(self.photos[path].hidden for path in paths):
                        self.photos |= {
                            path: self.photos[path]._replace(hidden=True) for path in paths
                        }
                continue
            for path in self._select_album_members(entries):
                self.photos[path] = self.photos[path]._replace(album=title)

    def _select_album_members(self, entries: list[list[str]]) -> Iterator[str]:
        """Yield one path for each list of same-named candidates in `entries`.

        Cameras reuse file names, so the candidate nearest to the album's median time is selected.
        """
        unambiguous_paths = [paths[0] for paths in entries if len(paths) == 1]
        yield from unambiguous_paths
        if times := sorted(filter(None, (self.photos[path].taken for path in unambiguous_paths))):
            median_time = times[len(times) // 2]
            for paths in (entry for entry in entries if len(entry) > 1):
                gaps = [
                    (abs(taken - median_time), path)
                    for path in paths
                    if (taken := self.photos[path].taken)
                ]
                yield from (path for _, path in sorted(gaps)[:1])

    def _read_rows(self, csv_path: str, columns: Sequence[str]) -> list[tuple[int, Row]]:
        """Return the numbered rows of `csv_path`, which must have one of `columns`.

        If it is unreadable, record the error in `problems` and return no rows.
        """
        path, problems = self._root / csv_path, []
        for column in columns:
            try:
                if is_dataless(stat_result := path.stat()) or not path.is_file():
                    raise UserError(
                        IN_CLOUD_MESSAGE if is_dataless(stat_result) else "is not a regular file"
                    )
                return list(read_csv_rows(path, [column]))
            except (UserError, OSError) as error:
                problems.append(str(error).replace(str(path), "the file").rstrip("."))
        self.problems[csv_path] = f"is ignored: {problems[0]}"
        return []


def _normalise_name(name: str) -> str:
    return fold_name(clean_name(name))


def _parse_date(text: str) -> datetime | None:
    if match := EXPORT_DATE.fullmatch(" ".join(text.split())):
        with suppress(ValueError):
            month = MONTHS.index(match[1].lower()) + 1
            return parse_time(f"{match[3]}-{month}-{match[2]} {match[4]}")
    return None
