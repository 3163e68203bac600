"""Earlier versions of the corrections CSV file, and the rows that were lost from it.

A spreadsheet takes no lock, so saving a CSV file that it had open removes the gallery's newer rows.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from albumevents.corrections.sheet import (
    EMPTY_CORRECTIONS_CSV,
    HIDDEN,
    REQUIRED_COLUMNS,
    Correction,
    parse_corrections,
)
from albumevents.errors import UserError
from albumevents.library.csv_document import CsvDocument, read_csv_bytes
from albumevents.storage.access import find_readers
from albumevents.storage.files import write_atomically
from albumevents.storage.layout import CORRECTIONS_HISTORY, CORRECTIONS_LOCK
from albumevents.storage.locks import acquire_file_lock

MAX_VERSIONS, MAX_TOTAL_BYTES = 30, 100_000_000


class CorrectionsHistory:
    """The history of `csv_path` in the directory `results`. Writers must hold `lock_state`."""

    def __init__(self, csv_path: Path, results: Path) -> None:
        self.csv_path, self.directory = csv_path, results / CORRECTIONS_HISTORY
        self.lost_path = self.directory / f"{csv_path.stem}.lost.csv"

    def find_lost_rows(self, data: bytes, rows: Collection[Correction]) -> list[Correction]:
        """Return the rows to offer back, given that the CSV file now has `data` with `rows`.

        These are the gallery's rows and the `hidden` rows that have vanished without an undo in the
        gallery, and have been neither restored nor declined. Deleting any other row is its undo.
        """
        candidates = _read_rows(self.lost_path)
        versions = self._list_versions()
        if versions and versions[-1][1].read_bytes() != data:
            candidates += _read_rows(versions[-1][1])
        if not candidates:
            return []
        # A row whose value was edited, or whose ids were emptied, is not lost.
        identities = {(row.correction_id, row.path or row.photo_hash, row.field) for row in rows}
        contents = {row.content for row in rows if not row.correction_id}
        return [
            row
            for row in dict.fromkeys(candidates)
            if (row.correction_id or (row.field == HIDDEN and not row.negate))
            and (row.correction_id, row.path or row.photo_hash, row.field) not in identities
            and row.content not in contents
        ]

    def add_version(self, data: bytes, lost_rows: Sequence[Correction]) -> None:
        """Store `lost_rows`, then `data` as the newest version, and delete the oldest versions."""
        if not lost_rows:
            self.lost_path.unlink(missing_ok=True)
        elif _read_rows(self.lost_path) != lost_rows:
            empty = CsvDocument(self.lost_path, EMPTY_CORRECTIONS_CSV, REQUIRED_COLUMNS)
            self._write_file(
                self.lost_path, empty.render_with_edits({}, [r.to_cells() for r in lost_rows])
            )
        versions = self._list_versions()
        if versions and versions[-1][1].read_bytes() == data:
            return
        number = versions[-1][0] + 1 if versions else 1
        self._write_file(self.directory / f"{self.csv_path.stem}.{number:06}.csv", data)
        total_bytes = len(data)
        for count, (_, path) in enumerate(reversed(versions), 2):
            total_bytes += path.stat().st_size
            if count > MAX_VERSIONS or (count > 2 and total_bytes > MAX_TOTAL_BYTES):
                path.unlink()

    def _list_versions(self) -> list[tuple[int, Path]]:
        """Return the number and path of each version, oldest first."""
        pattern = re.compile(rf"{re.escape(self.csv_path.stem)}\.(\d+)\.csv")
        paths = self.directory.glob("*.csv")
        return sorted((int(m[1]), path) for path in paths if (m := pattern.fullmatch(path.name)))

    def _write_file(self, path: Path, data: bytes) -> None:
        """Write `data` to `path`, readable by no one who cannot read the CSV file."""
        csv_path = self.csv_path.resolve()
        readers = find_readers(csv_path.parent, [csv_path.name], [self.directory.resolve()])
        with write_atomically(path) as temporary_path:
            temporary_path.touch()
            if readers:
                readers.restrict(temporary_path)
            temporary_path.write_bytes(data)


def describe_lost_rows(lost_rows: Sequence[Correction]) -> str:
    """Return sentences that say how many corrections `lost_rows` are, and how many hid a photo."""
    count = len({row.correction_id or row for row in lost_rows})
    subject = "1 correction has" if count == 1 else f"{count:,} corrections have"
    text = f"{subject} been removed from the CSV file, perhaps because a spreadsheet overwrote it."
    if hidden_count := sum(row.field == HIDDEN and not row.negate for row in lost_rows):
        photos = "1 photo is" if hidden_count == 1 else f"{hidden_count:,} photos are"
        text += f" {photos} no longer hidden."
    return text


def summarise_lost_rows(csv_path: Path, results: Path) -> str:
    """Update the history, and return the summary lines that offer any lost rows back."""
    history = CorrectionsHistory(csv_path, results)
    if not csv_path.exists():
        return ""
    # If the CSV file is back at the version of the previous run, no stage has read it.
    lost_rows: list[Correction] = []
    # An invalid row that was saved during the run is reported by the next run.
    with suppress(UserError), acquire_file_lock(results / CORRECTIONS_LOCK):
        data = read_csv_bytes(csv_path)
        lost_rows = history.find_lost_rows(data, parse_corrections(data, csv_path).values())
        history.add_version(data, lost_rows)
    if not lost_rows:
        return ""
    return (
        f"{describe_lost_rows(lost_rows)}\n"
        f"  Restore in `albumevents serve`, or copy the rows back from {history.lost_path}\n"
        "  Delete that file to decline.\n"
    )


def _read_rows(path: Path) -> list[Correction]:
    """Return the rows of `path`, or none if it is missing or was damaged by hand."""
    with suppress(FileNotFoundError, UserError):
        return list(parse_corrections(read_csv_bytes(path), path).values())
    return []
