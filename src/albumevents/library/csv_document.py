"""Read a CSV or TSV file as spreadsheet programs save it, and edit it preserving its format."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice, repeat
from pathlib import Path

from albumevents.errors import UserError
from albumevents.storage.spreadsheet import escape_formula, unescape_formula

MAX_BYTES, MAX_LINES = 500_000_000, 2_000_000
MAX_LINES_ABOVE_HEADER = 30
SHARED_CELL_COUNT = 1024
MISSING_VALUES = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-"})
PHOTO_COLUMNS = ("photo_event", "photo_scene")
# In these columns, `none` is a label and not a missing value.
LABEL_COLUMNS = (*PHOTO_COLUMNS, "event", "scene")
# Unicode, and the code pages in which Excel saves plain "CSV".
ENCODINGS = (
    *("ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{code_page}" for code_page in (874, 932, 949, *range(1250, 1258))),
    *("gb18030", "big5hkscs", "mac-roman"),
)
# Headers, paths and hashes would outweigh a few names, so only such cells are sampled.
NON_ASCII_CELL = re.compile(rb'(?<![^,;\t\r\n"/])[^,;\t\r\n"/\x80-\xff]*+[\x80-\xff][^,;\t\r\n"/]*')
MAX_SAMPLED_CELLS, WIDE_ENCODING_SAMPLE_BYTES = 10_000, 1024
# Ratios of chardet's confidences. Windows-1252 is accepted from this fraction of the highest.
MIN_CP1252_CONFIDENCE_RATIO = 0.5
# Any other encoding must exceed the runner-up by this factor.
MIN_CONFIDENCE_MARGIN = 1.5

Row = dict[str, str]
"""Trimmed cells by lower-case column name. Empty ones are left out."""


def read_csv_rows(path: Path, required: Collection[str]) -> Iterator[tuple[int, Row]]:
    """Yield the line number and cells of each non-blank row of the CSV file at `path`.

    Raises `UserError` if the file is malformed or lacks one of the `required` columns.
    """
    return CsvDocument(path, read_csv_bytes(path), required).iter_rows()


def read_csv_bytes(path: Path) -> bytes:
    """Return the content of `path`. Raises `UserError` above `MAX_BYTES` or `MAX_LINES`."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(
            f"{path} is over the limit of {MAX_BYTES // 10**6} MB for a CSV file: remove rows."
        )
    data = path.read_bytes()
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise UserError(
            f"{path} is over the limit of {MAX_LINES:,} lines for a CSV file: remove rows."
        )
    return data


def detect_encoding(data: bytes) -> str | None:
    """Return the name of the codec of the CSV file `data`, or None if it is ambiguous."""
    import chardet  # Slow to import, and most runs read no CSV file.

    if data.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    sample = data[:WIDE_ENCODING_SAMPLE_BYTES]
    if b"\0" not in sample:  # UTF-16 cannot be split into cells before it is decoded.
        if data.isascii():
            return "utf-8"
        matches = islice(NON_ASCII_CELL.finditer(data), MAX_SAMPLED_CELLS)
        sample = b" ".join(dict.fromkeys(match[0] for match in matches)) + b" "
    results = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=ENCODINGS,
        compat_names=False,
        no_match_encoding=None,
    )
    # Encodings that decode the sample to the same text are one candidate.
    candidates: dict[str, tuple[str, float]] = {}
    for result in results:
        if encoding := result["encoding"]:
            text = sample.decode(encoding, "replace")
            candidates.setdefault(text, (encoding, result["confidence"]))
    (encoding, confidence), (_, runner_up), *_ = [*candidates.values(), (None, 0.0), (None, 0.0)]
    if not encoding or encoding.startswith("utf"):
        return encoding
    cp1252 = candidates.get(sample.decode("cp1252", "replace"))
    if cp1252 and cp1252[1] >= MIN_CP1252_CONFIDENCE_RATIO * confidence:
        return "cp1252"
    # One distinct non-ASCII byte is too little evidence, whatever the confidence.
    has_evidence = sum(byte > 0x7F for byte in set(sample)) > 1
    return encoding if has_evidence and confidence >= MIN_CONFIDENCE_MARGIN * runner_up else None


class CsvDocument:
    """The CSV content `data`, with its encoding, delimiter and header detected.

    `path` is used only in messages. Raises `UserError` if the encoding is ambiguous or no header
    has the `required` columns.
    """

    def __init__(self, path: Path, data: bytes, required: Collection[str]) -> None:
        self.path, self.data, self.required = path, data, required
        if not (encoding := detect_encoding(data)):
            raise _make_encoding_error(path)
        self.encoding = encoding
        self.header_index, self.delimiter, self.columns = _find_header(
            path, self._read_lines(), required
        )

    def iter_rows(self) -> Iterator[tuple[int, Row]]:
        """Yield the line number and cells of each row, skipping blank rows and repeated headers."""
        columns, required = self.columns, self.required
        # Most columns repeat a few values, which then share one string each.
        parse_cell = lru_cache(SHARED_CELL_COUNT)(unescape_formula)
        for lines, cells in self._iter_records():
            row = {
                column: parse_cell(cell)
                for column, cell in zip(columns, map(str.strip, cells), strict=False)
                if column and cell and (column in required or not _is_missing_value(column, cell))
            }
            if row and not all(row.get(name, "").lower() == name for name in required):
                yield lines.stop, row

    def render_with_edits(
        self, changes: Mapping[int, Row | None], added: Sequence[Row] = ()
    ) -> bytes:
        """Return the content with `changes` applied and the rows `added` appended.

        `changes` maps a line number to the cells to set, or to None to delete the row. Other rows
        are preserved, and missing columns are added to the header.
        """
        used_columns = (
            name for row in (*changes.values(), *added) if row for name in row if row[name]
        )
        new_columns = [name for name in dict.fromkeys(used_columns) if name not in self.columns]
        lines, columns = list(self._read_lines(newline="")), [*self.columns, *new_columns]
        header = lines[self.header_index].rstrip("\r\n")
        line_ending = lines[self.header_index].removeprefix(header) or "\r\n"

        def format_line(row: Row, cells: Sequence[str] = ()) -> str:
            text = io.StringIO()
            old_cells = zip(columns, chain(cells, repeat("")), strict=False)
            # The writer quotes only the line breaks that are in its own terminator.
            csv.writer(text, delimiter=self.delimiter).writerow(
                escape_formula(row[name]) if name in row else cell for name, cell in old_cells
            )
            return text.getvalue().removesuffix("\r\n") + line_ending

        if added and not lines[-1].endswith(("\r", "\n")):
            lines[-1] += line_ending
        lines[self.header_index] = self.delimiter.join([header, *new_columns]) + line_ending
        for span, cells in self._iter_records() if changes else ():
            if span.stop in changes:
                row = changes[span.stop]
                lines[span] = [format_line(row, cells) if row else ""] + [""] * (
                    len(lines[span]) - 1
                )
        return self._encode_text("".join([*lines, *map(format_line, added)]))

    def _read_lines(self, newline: str | None = None) -> Iterator[str]:
        """Decode `data` incrementally. `newline` has the same meaning as for `open`."""
        try:
            yield from io.TextIOWrapper(io.BytesIO(self.data), self.encoding, newline=newline)
        except UnicodeError:
            raise _make_encoding_error(self.path) from None

    def _iter_records(self) -> Iterator[tuple[slice, list[str]]]:
        """Yield the slice of line indices and the cells of each record below the header."""
        record_start = body_start = self.header_index + 1
        lines = islice(self._read_lines(), body_start, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                if any(map(str.strip, cells[len(self.columns) :])):
                    problem = (
                        f"more cells than columns; quote text that contains {self.delimiter!r}"
                    )
                    raise csv.Error(problem)
                yield slice(record_start, body_start + reader.line_num), cells
                record_start = body_start + reader.line_num
        except csv.Error as error:
            raise UserError(f"{self.path}, line {body_start + reader.line_num}: {error}.") from None

    def _encode_text(self, text: str) -> bytes:
        """Encode `text` in the document's encoding if it round-trips, else in UTF-8."""
        with suppress(UnicodeError):
            data = text.encode(self.encoding)
            if (encoding := detect_encoding(data)) and data.decode(encoding) == text:
                return data
        return text.encode("utf-8-sig")  # Excel recognises UTF-8 only by its BOM.


def _make_encoding_error(path: Path) -> UserError:
    return UserError(f"Cannot determine the text encoding of {path}: save as CSV UTF-8.")


def clean_name(text: str) -> str:
    """Return `text` in NFC, trimmed, with each run of whitespace replaced by one space."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _is_missing_value(column: str, cell: str) -> bool:
    return cell.lower() in MISSING_VALUES and not (
        column in LABEL_COLUMNS and cell.lower() == "none"
    )


def _find_header(
    path: Path, lines: Iterator[str], required: Collection[str]
) -> tuple[int, str, list[str]]:
    """Return the header's line index, delimiter and normalised column names."""
    for line_index, line in enumerate(islice(lines, MAX_LINES_ABOVE_HEADER)):
        for delimiter in ",;\t|":
            cells: list[str] = []
            with suppress(csv.Error):  # A line above the header may be malformed.
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            columns = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
            if set(required) <= set(columns):
                if duplicates := [name for name in columns if name and columns.count(name) > 1]:
                    raise UserError(f"{path} has two columns named `{duplicates[0]}`: remove one.")
                return line_index, delimiter, columns
    raise UserError(f"{path} is not a CSV or TSV with the columns {', '.join(required)}.")
