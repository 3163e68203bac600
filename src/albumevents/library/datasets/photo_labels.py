"""Read the labels of single photos from a CSV file or from `<class>/` directories."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from albumevents.errors import UserError
from albumevents.library.csv_document import Row, clean_name, read_csv_rows
from albumevents.library.datasets.labelled import AlbumMember, Dataset, raise_if_problems
from albumevents.library.datasets.labelled_csv import find_file
from albumevents.library.labels import FIELDS, is_no_label, normalise_label
from albumevents.library.listing import list_directory

Labels = dict[str, list[str]]
"""The class names by path as written. An empty list means none of the classes."""


def read_photo_label_csv(csv_path: Path) -> dict[str, Labels]:
    """Return the labels in `csv_path` by field. Raises `UserError` if it is missing or invalid."""
    if not csv_path.is_file():
        raise UserError(f"The CSV file {csv_path} does not exist.")
    return parse_photo_labels(csv_path, list(read_csv_rows(csv_path, ["path"])))


def parse_photo_labels(csv_path: Path, rows: Sequence[tuple[int, Row]]) -> dict[str, Labels]:
    """Return the labels by field in the numbered `rows` of `csv_path`.

    The columns `event` and `scene` are used if `photo_event` and `photo_scene` are empty. Raises
    `UserError` if a path is missing or has conflicting labels.
    """
    used_columns = {column for _, row in rows for column in row}
    labels_by_field: dict[str, Labels] = {}
    problems, spellings = [], dict[str, str]()
    for field in FIELDS:
        column = f"photo_{field}" if f"photo_{field}" in used_columns else field
        for line, row in ((line, row) for line, row in rows if column in row):
            names = _normalise_class_names(re.split(r"[|;]", row[column]), spellings)
            if "path" not in row:
                problems.append(f"line {line}: no path: the column `path` requires a value")
            elif set(labels_by_field.setdefault(field, {}).setdefault(row["path"], names)) != set(
                names
            ):
                problems.append(
                    f"line {line}: `{row['path']}` has another {column} in an earlier row, which "
                    f"conflicts with `{row[column]}`"
                )
    raise_if_problems(csv_path, problems)
    return labels_by_field


def read_examples(source: Path, field: str) -> tuple[Dataset, Labels]:
    """Return the training photos for `field` and their labels by catalog path.

    `source` is a CSV file or a directory of `<class>/` directories.
    """
    if source.is_dir():
        files = list_directory(source, key=f"{field}_examples").photos
        problems = [
            f"`{file.path}` is not in a directory <class>/"
            for file in files
            if "/" not in file.path
        ]
        spellings: dict[str, str] = {}
        labels_by_file = {
            file: _normalise_class_names(file.path.split("/")[:1], spellings) for file in files
        }
    else:
        labels_by_file, problems = {}, []
        for path, names in read_photo_label_csv(source).get(field, {}).items():
            try:
                labels_by_file[find_file(source.parent, path)] = names
            except ValueError as error:
                problems.append(str(error))
    raise_if_problems(source, problems)
    validate_class_count(labels_by_file.values(), f"{source}", field)
    root = source if source.is_dir() else source.parent
    dataset = Dataset(root, members=[AlbumMember("", file) for file in labels_by_file])
    return dataset, {file.path: names for file, names in labels_by_file.items()}


def validate_class_count(labels: Iterable[list[str]], source_name: str, field: str) -> None:
    """Raise a `UserError` naming `source_name` unless `labels` has two distinct label sets."""
    if len({frozenset(names) for names in labels}) < 2:
        raise UserError(
            f"{source_name} needs photos of two {field}s, or of one {field} and of `none`: "
            "add labelled photos."
        )


def _normalise_class_names(raw_names: Iterable[str], spellings: dict[str, str]) -> list[str]:
    names = (name for name in map(clean_name, raw_names) if name and not is_no_label(name))
    return list(dict.fromkeys(spellings.setdefault(normalise_label(name), name) for name in names))
