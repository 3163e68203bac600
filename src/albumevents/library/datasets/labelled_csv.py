"""Read a data set from a CSV file with one row per photo."""

import os
import re
import stat
import unicodedata
from pathlib import Path

from albumevents.library.csv_document import (
    MISSING_VALUES,
    PHOTO_COLUMNS,
    CsvDocument,
    Row,
    clean_name,
    read_csv_bytes,
    read_csv_rows,
)
from albumevents.library.csv_values import infer_day_first, parse_date, parse_number
from albumevents.library.datasets.labelled import (
    SPLIT_NAMES,
    AlbumMember,
    Dataset,
    LabelledAlbum,
    raise_if_problems,
)
from albumevents.library.labels import UNKNOWN, normalise_label
from albumevents.library.listing import PhotoFile

REQUIRED_COLUMNS = ("album", "event", "path")
# A class may be called `none`; the others are how programs write a missing value.
INVALID_EVENT_NAMES = {UNKNOWN, *MISSING_VALUES} - {"none"}
IMPORTANCE_CSV = "relevant.csv"


def read_labelled_csv(path: Path) -> Dataset:
    """Read the data set in the CSV file at `path`, and any `relevant.csv` in its directory.

    Raises `UserError` listing the invalid rows.
    """
    document = CsvDocument(path, read_csv_bytes(path), REQUIRED_COLUMNS)
    dates = (
        (row.get("taken", "") for _, row in document.iter_rows())
        if "taken" in document.columns
        else ()
    )
    builder = DatasetBuilder(path.parent, day_first=infer_day_first(dates))
    dataset, problems = builder.dataset, []
    for line, row in document.iter_rows():
        try:
            builder.add_photo(row)
        except ValueError as error:
            problems.append(f"line {line}: {error}")
        if not row.keys().isdisjoint(PHOTO_COLUMNS):
            labels = {column: row[column] for column in ("path", *PHOTO_COLUMNS) if column in row}
            dataset.photo_rows.append((line, labels))
    raise_if_problems(path, problems + builder.find_missing_splits())

    if (importance_path := path.with_name(IMPORTANCE_CSV)).is_file() and not dataset.importance:
        for line, row in read_csv_rows(importance_path, ("album", "path", "relevant")):
            try:
                builder.add_importance(row, row.get("path", "").replace("\\", "/"))
            except ValueError as error:
                problems.append(f"line {line}: {error}")
        raise_if_problems(importance_path, problems)
    return dataset


class DatasetBuilder:
    """Builds `dataset` from CSV rows. The `add_` methods raise `ValueError` for an invalid row."""

    def __init__(
        self, root: Path, *, day_first: bool | None = None, allows_unknown: bool = False
    ) -> None:
        self.dataset = Dataset(root)
        self.day_first, self.allows_unknown = day_first, allows_unknown
        self.spellings: dict[str, str] = {}
        self.seen_members: set[tuple[str, str]] = set()

    def add_photo(self, row: Row) -> None:
        """Add the photo in `row`, with its album and importance. A repeated photo is added once."""
        _validate_required_cells(row, REQUIRED_COLUMNS)
        name, file = clean_name(row["album"]), find_file(self.dataset.root, row["path"])
        taken = parse_date(row["taken"], self.day_first) if "taken" in row else None
        coordinates = [
            parse_number(row[column], limit)
            for column, limit in (("latitude", 90), ("longitude", 180))
            if column in row
        ]
        if len(coordinates) == 1:
            raise ValueError(
                "only one of latitude and longitude is set: fill in both cells, or neither"
            )
        self.add_album(row)
        self.add_importance(row, file.path)
        if (name, file.path) not in self.seen_members:
            self.seen_members.add((name, file.path))
            self.dataset.members.append(
                AlbumMember(name, file, taken, *(coordinates if any(coordinates) else ()))
            )

    def add_album(self, row: Row) -> None:
        """Add the album in `row`, whose events, split and owner must agree with earlier rows."""
        _validate_required_cells(row, ("album", "event"))
        name = clean_name(row["album"])
        names = list(filter(None, map(clean_name, re.split(r"[|;]", row["event"]))))
        known_events = (
            event for event in names if not (self.allows_unknown and event.casefold() == UNKNOWN)
        )
        events = list(
            dict.fromkeys(
                self.spellings.setdefault(normalise_label(event), event) for event in known_events
            )
        )
        if not names or INVALID_EVENT_NAMES.intersection(map(str.casefold, events)):
            raise ValueError(f"`{row['event']}` cannot be an event's name: rename the event")
        split = SPLIT_NAMES.get(row.get("split", "").lower())
        if "split" in row and not split:
            raise ValueError(f"the split `{row['split']}` is not train, validation or test")
        owner = clean_name(row.get("owner", "")).casefold() or None
        album = self.dataset.albums.setdefault(name, LabelledAlbum(events))
        album.split, album.owner = album.split or split, album.owner or owner
        for column, value, previous_value in (
            (
                "event",
                *(
                    "|".join(sorted(event_names)) or UNKNOWN
                    for event_names in (events, album.events)
                ),
            ),
            ("split", split, album.split),
            ("owner", owner, album.owner),
        ):
            if value and value != previous_value:
                raise ValueError(
                    f"album `{name}` has {column} `{value}` here and `{previous_value}` above"
                )
        tags = row.get("tags", "").lower()
        parts = re.split(r"[|;,]", tags) if re.search(r"[|;,]", tags) else tags.split()
        album.tags.update(filter(None, map(clean_name, parts)))

    def add_importance(self, row: Row, path: str) -> None:
        """Record the `importance` or `relevant` cell of `row` for `path`, if present."""
        if value := row.get("importance") or row.get("relevant"):
            self.dataset.importance[clean_name(row.get("album", "")), path] = parse_number(value)

    def find_missing_splits(self) -> list[str]:
        """Return an error message for each album without a split, if any album has one."""
        albums = self.dataset.albums
        names = [name for name, album in albums.items() if not album.split]
        return [f"album `{name}` has no split" for name in names if len(names) < len(albums)]


def _validate_required_cells(row: Row, columns: tuple[str, ...]) -> None:
    if empty_columns := [column for column in columns if column not in row]:
        raise ValueError(f"no {empty_columns[0]}: the column `{empty_columns[0]}` requires a value")


def find_file(root: Path, cell: str) -> PhotoFile:
    """Return the file that `cell` names relative to `root`. Raises `ValueError` if there is none.

    Backslash separators and both Unicode normal forms are accepted.
    """
    posix_path = cell.replace("\\", "/")
    for path in (cell, *(unicodedata.normalize(form, posix_path) for form in ("NFC", "NFD"))):
        try:
            stat_result = os.stat(f"{root}/{path}" if path[0] != "/" else path)  # noqa: PTH116
        except (OSError, ValueError):
            continue
        if stat.S_ISREG(stat_result.st_mode):
            return PhotoFile.from_status(path, stat_result)
    raise ValueError(f"there is no file `{cell}`")
