"""The rows of the corrections CSV file, and the references by which they name albums."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from albumevents.errors import UserError
from albumevents.library.csv_document import CsvDocument, Row, clean_name, read_csv_bytes
from albumevents.library.datasets.labelled import raise_if_problems
from albumevents.library.labels import FIELDS
from albumevents.storage.files import compute_digest

PHOTO, ALBUM = "photo", "album"
SPLIT, NAME, COVER, HIDDEN = "split", "name", "cover", "hidden"
ALL_FIELDS = (*FIELDS, ALBUM, SPLIT, NAME, COVER, HIDDEN)
COLUMNS = (
    *("path", "photo_hash", "applies_to", "field", "value", "negate"),
    *("correction_id", "album_id", "into_id"),
)
REQUIRED_COLUMNS = ("field", "value")
EMPTY_CORRECTIONS_CSV = f"{','.join(COLUMNS)}\r\n".encode()
# Each row takes a few kilobytes of memory while it is resolved and applied.
MAX_CORRECTIONS = 250_000
BOOLEANS = {
    **dict.fromkeys(["yes", "y", "true", "1", "1.0", "x", "not"], True),
    **dict.fromkeys(["no", "n", "false", "0", "0.0", ""], False),
}
# The last digits of a hash, which suffice to distinguish the photos of one library.
HASH_SUFFIX_LENGTH = 12
ID_PATTERN = "[A-Za-z0-9_-]{1,64}"
CORRECTION_ID, PHOTO_HASH = re.compile(ID_PATTERN), re.compile("[0-9a-f]{64}")
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
ALBUM_REFERENCE = re.compile(
    rf"by:({ID_PATTERN})|(copy:)?([0-9a-f]{{{HASH_SUFFIX_LENGTH}}}):([0-9]{{1,9}})"
)


class Correction(NamedTuple):
    """One row of the CSV file, with its fields in the order of `COLUMNS`."""

    path: str | None
    photo_hash: str | None
    applies_to: str
    field: str
    value: str | None
    negate: bool
    correction_id: str | None = None
    album_id: str | None = None
    into_id: str | None = None

    @property
    def content(self) -> tuple[object, ...]:
        """The row's cells without the ids. Stored row keys digest this, so it must not change."""
        return self.path, self.photo_hash, self.applies_to, self.field, self.value, self.negate

    def to_cells(self) -> Row:
        """Return the cells to write. A `#` keeps a spreadsheet from reading an id as a number."""
        formatted = self._replace(correction_id=self.correction_id and f"#{self.correction_id}")
        cells = dict(zip(COLUMNS, formatted, strict=True)) | {"negate": self.negate and "yes"}
        return {column: str(cell or "") for column, cell in cells.items()}


class AlbumReference(NamedTuple):
    """An `album_id` or `into_id` cell, which identifies an album without the state file.

    `Rome #3fa2c1d4e5f6:40` is a detected album, and `Dinner #by:k3x9` a created one.
    """

    name: str
    """The album's detected name, or the name that it was created with."""
    created_by: str | None = None
    hash_suffix: str = ""
    """The hash suffix of one of the album's photos."""
    size: int = 0
    has_only_copies: bool = False
    """True if all the album's photos are in other albums too."""

    @classmethod
    @lru_cache(10_000)
    def parse(cls, text: str) -> Self:
        """Parse the cell `text`, or raise `ValueError`."""
        name, _, identifier = text.rpartition("#")
        if not (match := ALBUM_REFERENCE.fullmatch(identifier)):
            raise ValueError(f"`{text}` is not an album's id: empty that cell")
        return cls(name.strip(), match[1], match[3] or "", int(match[4] or 0), bool(match[2]))

    def __str__(self) -> str:
        detected = f"{'copy:' * self.has_only_copies}{self.hash_suffix}:{self.size}"
        return f"{self.name} #{f'by:{self.created_by}' if self.created_by else detected}".strip()


def get_hash_suffix(photo_hash: str | None) -> str:
    """Return the last digits of `photo_hash`, or an empty string for None."""
    return (photo_hash or "")[-HASH_SUFFIX_LENGTH:]


def read_corrections(csv_path: Path) -> dict[int, Correction]:
    """Return the rows of `csv_path` by line number. A CSV file that does not exist has none."""
    return parse_corrections(read_csv_bytes(csv_path), csv_path) if csv_path.exists() else {}


def compute_corrections_digest(csv_path: Path) -> str:
    """Return the `compute_rows_digest` of the rows of `csv_path`."""
    return compute_rows_digest(read_corrections(csv_path).values())


def compute_rows_digest(rows: Iterable[Correction]) -> str:
    """Return a digest of `rows`, which is independent of the file's encoding and layout."""
    return compute_digest([row if any(row[6:]) else row.content for row in rows])


def assign_row_ids(rows: Sequence[Correction]) -> list[tuple[str, str]]:
    """Return each row's correction id, and its key in the state.

    A manual row gets both from its content. The ids of identical rows change when one of them is
    undone, so that repeating the request does not undo another.
    """
    digests = [row.correction_id or compute_digest(row.content) for row in rows]
    totals, ordinals, ids = Counter(digests), Counter[str](), []
    for row, key in zip(rows, digests, strict=True):
        ordinals[key] += 1
        if row.correction_id:
            ids.append((key, f"{key} {row.path} {get_hash_suffix(row.photo_hash)}"))
        else:
            row_id = key if totals[key] == 1 else f"{key}-{ordinals[key]}-of-{totals[key]}"
            ids.append((row_id, key if ordinals[key] == 1 else f"{key}-{ordinals[key]}"))
    return ids


def parse_corrections(data: bytes, csv_path: Path) -> dict[int, Correction]:
    """Return the rows in `data` by line number, or raise a `UserError` that names `csv_path`."""
    corrections, problems = {}, []
    for row_count, (line, cells) in enumerate(
        CsvDocument(csv_path, data, REQUIRED_COLUMNS).iter_rows(), 1
    ):
        if row_count > MAX_CORRECTIONS:
            raise UserError(f"{csv_path} is over the limit of {MAX_CORRECTIONS:,} corrections.")
        try:
            corrections[line] = _parse_row(cells)
        except ValueError as error:
            problems.append(f"line {line}: {error}")
    raise_if_problems(csv_path, problems)
    return corrections


def _parse_row(row: Row) -> Correction:
    field, applies_to = row.get("field", "").lower(), row.get("applies_to", PHOTO).lower()
    photo_hash = row.get("photo_hash", "").lower()
    value = clean_name(CONTROL_CHARACTER.sub(" ", row.get("value", "")))
    negate = BOOLEANS.get(row.get("negate", "").lower())
    if not (photo_hash or "path" in row):
        raise ValueError("no `path` or `photo_hash`: fill in one of those cells")
    if photo_hash and not PHOTO_HASH.fullmatch(photo_hash):
        raise ValueError(f"`{row['photo_hash']}` is not a `photo_hash` from photos.csv")
    if applies_to not in (PHOTO, ALBUM):
        raise ValueError(f"`applies_to` is `{row['applies_to']}`, not photo or album")
    if field not in ALL_FIELDS:
        known = f"{', '.join(ALL_FIELDS[:-1])} or {ALL_FIELDS[-1]}"
        raise ValueError(f"`field` is `{row.get('field', '')}`, not {known}")
    if negate is None:
        raise ValueError(f"`negate` is `{row['negate']}`, not yes, no or empty")
    if negate and field in (NAME, COVER):
        raise ValueError(f"a {field} cannot be negated: delete the row that set it")
    if not (value or field in (SPLIT, COVER) or (field == ALBUM and negate)):
        raise ValueError(f"no `value`, which the field `{field}` requires")
    if field == HIDDEN:
        if applies_to != PHOTO:
            raise ValueError("`hidden` applies to a photo: use `exclude` for a directory")
        if (is_hidden := BOOLEANS.get(value.lower())) is None:
            raise ValueError(f"the `value` of `hidden` is `{value}`, not yes or no")
        value, negate = "yes", negate == is_hidden
    content = row.get("path"), photo_hash or None, applies_to, field, value or None, negate
    return Correction(*content, *_parse_ids(row))


def _parse_ids(row: Row) -> tuple[str | None, str | None, str | None]:
    correction_id = row.get("correction_id", "").removeprefix("#")
    if correction_id and not CORRECTION_ID.fullmatch(correction_id):
        raise ValueError(f"`{row['correction_id']}` is not a correction's id: empty that cell")
    references = row.get("album_id"), row.get("into_id")
    for text in filter(None, references):
        AlbumReference.parse(text)
    return correction_id or None, *references
