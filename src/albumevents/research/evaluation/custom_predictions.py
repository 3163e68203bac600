"""Read the predictions of a method that ran elsewhere, and match them to the test albums."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from albumevents.errors import UserError
from albumevents.library.csv_document import CsvDocument, Row, clean_name, read_csv_bytes
from albumevents.library.csv_values import parse_number
from albumevents.library.datasets.labelled import TEST, raise_if_problems
from albumevents.library.labels import normalise_label
from albumevents.research.training.corpus import Corpus
from albumevents.storage.arrays import Floats, Tree
from albumevents.storage.spreadsheet import unescape_formula

ANSWER_COLUMNS = ("answer", "prediction", "predicted", "predicted_event", "pred", "best_guess")
NO_ANSWER_COLUMNS = ("album", "seed", "score", "probability", "confidence")
SCORE_PREFIX = re.compile(r"(?:score|probability|prob|p)[:_.]+")
MAX_LISTED_NAMES = 5

Lines = list[tuple[int, Row]]


def read_predictions(path: Path, corpus: Corpus, albums: Collection[str], seed: int) -> Tree:
    """Read the test albums' `answers` and `scores` for `seed` from the CSV file `path`.

    Rows for the other `albums` of the data set are ignored. Raises `UserError` for a missing test
    album or an invalid row.
    """
    test_albums = [corpus.albums.names[row] for row in corpus.get_split_indices(TEST)]
    event_indices = {_normalize_name(event): index for index, event in enumerate(corpus.events)}
    data = read_csv_bytes(path)
    header = [column for column in CsvDocument(path, data, ["album"]).columns if column]
    columns = _find_score_columns(path, header, corpus.events)
    prediction_column = _find_answer_column(path, header, has_scores=bool(columns))
    # Only in a required column is an event called `NA` not read as a missing value.
    by_album = _group_rows_by_album(
        CsvDocument(path, data, ["album", prediction_column or "album"]), albums, seed
    )
    if missing_albums := [f"`{album}`" for album in test_albums if album not in by_album]:
        raise UserError(
            f"{path} lacks {len(missing_albums)} of the {len(test_albums)} test albums of "
            f"seed {seed}: {_format_names(missing_albums)}. `load_splits` lists them."
        )
    # In `predictions.csv`, a method that gives only answers has its scores empty.
    if prediction_column and not any(
        row.keys() & columns for album in test_albums for _, row in by_album[album]
    ):
        columns = []
    score = next((name for name in ("score", "probability") if name in header), None)
    is_long_format = (
        score and not columns and any(len(by_album[album]) > 1 for album in test_albums)
    )

    def get_answer_index(row: Row) -> int:
        if _normalize_name(name := row.get(prediction_column or "", "")) not in event_indices:
            raise ValueError(
                f"`{name}` is not among the events trained on"
                if name
                else f"no answer in the column `{prediction_column}`"
            )
        return event_indices[_normalize_name(name)]

    def parse_album_rows(lines: Lines, scores: Floats) -> int:
        (_, row), *other_lines = lines
        if is_long_format:
            if len({get_answer_index(other_row) for _, other_row in lines}) < len(lines):
                raise ValueError("an event is scored twice for this album: use one file per method")
            cells = {
                get_answer_index(other_row): other_row.get(score or "") for _, other_row in lines
            }
        elif other_lines:
            raise ValueError(
                f"the album is on line {other_lines[0][0]} too: use one file per method"
            )
        elif columns:
            cells = {index: row.get(column) for index, column in enumerate(columns)}
        else:
            return get_answer_index(row)
        for index, event in enumerate(corpus.events):
            if not (cell := cells.get(index)):
                raise ValueError(f"no score for {event}")
            scores[index] = parse_number(cell.rstrip("% ")) / (100 if cell.endswith("%") else 1)
        return (
            get_answer_index(row)
            if prediction_column and not is_long_format
            else int(scores.argmax())
        )

    predicted_indices, scores, problems = (
        [],
        np.full((len(test_albums), len(event_indices)), np.nan),
        [],
    )
    for album, album_scores in zip(test_albums, scores, strict=True):
        try:
            predicted_indices.append(parse_album_rows(by_album[album], album_scores))
        except ValueError as error:
            problems.append(f"line {by_album[album][0][0]}, `{album}`: {error}")
    raise_if_problems(path, problems)
    return {"answers": np.array(predicted_indices, np.intp), "scores": scores}


def _group_rows_by_album(
    document: CsvDocument, albums: Collection[str], seed: int
) -> dict[str, Lines]:
    """Group the rows for `seed` by album. A row without a seed applies to every seed."""
    names = {clean_name(album): album for album in albums}
    by_album, problems = defaultdict(list), []
    for line, row in document.iter_rows():
        try:
            if (name := clean_name(row.get("album", ""))) not in names:
                raise ValueError(
                    f"`{name}` is not an album of the data set"
                    if name
                    else "no album in the column `album`"
                )
            if "seed" not in row or parse_number(row["seed"]) == seed:
                by_album[names[name]].append((line, row))
        except ValueError as error:
            problems.append(f"line {line}: {error}")
    raise_if_problems(document.path, problems)
    return by_album


def _find_score_columns(path: Path, header: Sequence[str], events: Sequence[str]) -> list[str]:
    """Return each event's column, perhaps with a prefix such as `score:`, or an empty list."""
    keys = [_normalize_name(event) for event in events]
    columns_by_key = {
        _normalize_name(c[match.end() :]): c for c in header if (match := SCORE_PREFIX.match(c))
    }
    if columns_by_key.keys() & keys:
        if unknown := [f"`{column}`" for key, column in columns_by_key.items() if key not in keys]:
            raise UserError(
                f"{path} scores events that are not trained on: {_format_names(unknown)}."
            )
    else:
        columns_by_key = {_normalize_name(unescape_formula(column)): column for column in header}
        if len(columns_by_key.keys() & keys) < 2:  # An event may be called `run` or `group`.
            return []
    if missing_events := [
        event for event, key in zip(events, keys, strict=True) if key not in columns_by_key
    ]:
        raise UserError(f"{path} has no column of scores for {_format_names(missing_events)}.")
    return [columns_by_key[key] for key in keys]


def _find_answer_column(path: Path, header: Sequence[str], *, has_scores: bool) -> str | None:
    """Return the column of answers. `event` may hold the truth, so it is the last resort."""
    if matches := [column for column in ANSWER_COLUMNS if column in header]:
        return matches[0]
    if has_scores:
        return None
    if "event" in header and set(header) <= {"event", *NO_ANSWER_COLUMNS}:
        return "event"
    raise UserError(f"{path} needs a column named `answer`, or one of scores for each event.")


def _normalize_name(name: str) -> str:
    return normalise_label(clean_name(name))


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_LISTED_NAMES]) + (
        " and more" if len(names) > MAX_LISTED_NAMES else ""
    )
