"""Select the photos to export: by album, event, year, search words or path, and then the best."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import MAXYEAR
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.errors import UserError
from albumevents.exports.best import pick_best
from albumevents.exports.report import Progress, format_count, format_example, no_progress
from albumevents.exports.results import Results
from albumevents.library.catalog.rows import drop_copies
from albumevents.library.file_names import fold_name
from albumevents.library.labels import NOT_ENCODED, TRASHED, normalise_label
from albumevents.recognition.titles import strip_title_dates
from albumevents.search import Searcher

REMOVED_REASON = "that you took out of an album"


class Selection(NamedTuple):
    results: Results
    photos: pa.Table
    """Rows of `photos.csv`. Each file was found unchanged, and none is trashed."""
    albums: pa.Table
    """The rows of `albums.csv` that have any of these photos."""
    is_best: bool
    """If True, `photos` has one file for each shot. Otherwise a shot's copies are included."""
    notes: list[str]
    candidates: pa.Table
    """The rows that pass the limits, before trashed photos are dropped and the best are picked."""
    removed_paths: set[str]
    """The photos that the user took out of an album, and has not asked for explicitly."""


def select(
    results: Results | Path | str = "results",
    *,
    albums: Collection[str] | str | None = None,
    events: Collection[str] | str | None = None,
    years: Collection[int] | int | None = None,
    words: str | None = None,
    photos: Collection[str] | None = None,
    best: int | None = None,
    progress: Progress = no_progress,
) -> Selection:
    """Select the photos that pass every given limit, by matching any of that limit's values.

    `albums` are names or titles, and `photos` are paths as in `photos.csv`. `events`, `words` and
    `best` skip a photo that the user took out of its album, unless `photos` names it or the user
    labelled it with one of `events`. `events` also skips the photos of a dissolved album.
    """
    if best is not None and best < 1:
        raise UserError(f"`best` must be at least 1, got {best}.")
    results = results if isinstance(results, Results) else Results.load(results)
    rows, notes = results.photos, list[str]()
    removed_paths = results.removed_paths if photos is None else set()
    if albums is not None:
        names = _resolve_albums(results.albums, [albums] if isinstance(albums, str) else albums)
        rows = rows.filter(_is_in(rows["album"], names))
    if events is not None:
        rows = _filter_by_events(rows, results, [events] if isinstance(events, str) else events)
        user_labelled = rows["path"].filter(_is_in(rows["label_source"], ["user"]))
        if photos is None:
            removed_paths = results.find_ungrouped_paths().difference(user_labelled.to_pylist())
    if years is not None:
        rows = _filter_by_years(rows, results, [years] if isinstance(years, int) else years)
    if photos is not None:
        if unknown := set(photos).difference(results.photos["path"].to_pylist()):
            raise UserError(
                f"{min(unknown)} is not a `path` in {results.directory / 'photos.csv'}."
            )
        rows = _filter_by_shots(rows, results, photos)
    if words is not None and len(rows):
        rows = _filter_by_shots(rows, results, Searcher.open(results.directory).matching(words))
    if events is not None or words is not None:
        match_count, rows = len(rows), rows.filter(pc.invert(_is_in(rows["path"], removed_paths)))
        notes += _describe_omitted_photos(match_count - len(rows), REMOVED_REASON)
    if not len(selected := drop_trashed(rows)):
        raise UserError(
            " ".join(["No photo matches this selection: remove or change a filter.", *notes])
        )
    if best:
        selected, best_notes = _select_best_photos(selected, best, results, removed_paths)
        notes += best_notes
    else:
        notes += _describe_omitted_photos(len(rows) - len(selected), "that you had trashed")
    results.validate_unchanged(selected, progress)
    if len(rows) == len(results.photos) or albums or events or years:
        notes += _describe_unlabelled_files(results, rows)
    album_rows = results.albums.filter(
        pc.is_in(results.albums["album"], selected["album"].unique())
    )
    return Selection(results, selected, album_rows, bool(best), notes, rows, removed_paths)


def drop_trashed(photos: pa.Table) -> pa.Table:
    return photos.filter(pc.not_equal(photos["junk"], TRASHED).fill_null(True))


def filter_presentable(
    photos: pa.Table, results: Results, removed_paths: set[str]
) -> tuple[pa.Table, list[str]]:
    """Return the `photos` that belong in a book or on a page, and notes on those omitted.

    The table has the best file of each shot, with a `rating` column, and none of `removed_paths`.
    """
    photos, notes = drop_copies(photos), []
    photos = photos.append_column("rating", results.get_ratings(photos))
    is_kept = np.ones(len(photos), bool)
    for reason, is_omitted in {
        "taken for screenshots, documents or memes": photos["junk"].is_valid(),
        "that you had rejected": pc.less(photos["rating"], 0),
        REMOVED_REASON: _is_in(photos["path"], removed_paths),
        "that quick mode has not looked at": _is_in(photos["label_source"], NOT_ENCODED),
    }.items():
        notes += _describe_omitted_photos(int((is_kept & np.asarray(is_omitted)).sum()), reason)
        is_kept &= ~np.asarray(is_omitted)
    if not is_kept.any():
        raise UserError(f"This selection has no photos to display. {' '.join(notes)}")
    return photos.filter(is_kept), notes


def _select_best_photos(
    photos: pa.Table, count: int, results: Results, removed_paths: set[str]
) -> tuple[pa.Table, list[str]]:
    if not len(still_photos := photos.filter(photos["duration"].is_null())):
        raise UserError(
            "This selection has only videos, and `best` selects only photos: omit `best`, "
            "or change a filter."
        )
    eligible, notes = filter_presentable(still_photos, results, removed_paths)
    indices, similar_count = pick_best(eligible, results.load_embeddings(eligible), count)
    if similar_count:
        similar_text = format_count(similar_count, "photo")
        notes.append(f"For want of others, took {similar_text} of a repeated subject.")
    if len(indices) < count:
        notes.append(
            f"Found only {format_count(len(indices), 'photo')} of the {count:,} that you asked "
            "for: near-copies, videos, junk and rejected photos do not count."
        )
    return eligible.take(sorted(indices)).drop_columns("rating"), notes


def _describe_omitted_photos(photo_count: int, reason: str) -> list[str]:
    return [f"Left out {format_count(photo_count, 'photo')} {reason}."] if photo_count else []


def _describe_unlabelled_files(results: Results, rows: pa.Table) -> list[str]:
    """Describe the files that the run did not label.

    For a part of the library, only the files in the directories of `rows` are counted.
    """
    paths = list(results.find_unlabelled_paths())
    if paths and len(rows) < len(results.photos):
        directories = {path.rpartition("/")[0] for path in rows["path"].to_pylist()}
        paths = [path for path in paths if path.rpartition("/")[0] in directories]
    if not paths:
        return []
    files = format_count(len(paths), "file")
    return [f"Left out {files} that the last run skipped or did not see{format_example(paths)}."]


def _is_in(column: pa.ChunkedArray, values: Iterable[object]) -> pa.ChunkedArray:
    return pc.is_in(column, pa.array(list(values), column.type))


def _filter_by_shots(rows: pa.Table, results: Results, paths: Iterable[str]) -> pa.Table:
    """Keep the `rows` that are one of `paths`, or another file of the same shot."""
    listed_photos = results.photos.filter(_is_in(results.photos["path"], paths))
    shots = pc.coalesce(listed_photos["copy_of"], listed_photos["path"])
    return rows.filter(pc.is_in(pc.coalesce(rows["copy_of"], rows["path"]), shots))


def _filter_by_years(rows: pa.Table, results: Results, years: Iterable[int]) -> pa.Table:
    """Select the photos of the requested years.

    An undated photo has the year in which its album starts.
    """
    starts = results.albums["start"].take(pc.index_in(rows["album"], results.albums["album"]))
    photo_years = pc.year(pc.coalesce(rows["taken"], starts))
    return rows.filter(_is_in(photo_years, (min(year, MAXYEAR) for year in years)))


def _filter_by_events(rows: pa.Table, results: Results, queries: Iterable[str]) -> pa.Table:
    """Keep whole albums by their event or family, and photos in no album by their own event."""
    unassigned, albums = results.photos.filter(results.photos["album"].is_null()), results.albums
    columns = (unassigned["event"], albums["event"], albums["family"])
    names = (name for column in columns for name in column.drop_null().unique().to_pylist())
    index = _build_index(((name, name) for name in names), normalise_label)
    events = {
        event
        for query in queries
        for event in _look_up_name(query, index, normalise_label, "event")
    }
    is_match = pc.or_(_is_in(albums["event"], events), _is_in(albums["family"], events))
    is_in_album = pc.is_in(rows["album"], albums["album"].filter(is_match))
    is_unassigned = pc.and_(rows["album"].is_null(), _is_in(rows["event"], events))
    return rows.filter(pc.or_(is_in_album, is_unassigned))


def _resolve_albums(albums: pa.Table, queries: Iterable[str]) -> set[str]:
    """Resolve album names and titles to albums.

    An exact name selects that album alone, and a title every album that has it.
    """
    titles = (
        (title, row["album"])
        for row in albums.to_pylist()
        for title in filter(None, (row["album"], row["title"], strip_title_dates(row)))
    )
    index, names = _build_index(titles, _get_title_key), set(albums["album"].to_pylist())
    matches: set[str] = set()
    for query in queries:
        matches |= (
            {query} if query in names else _look_up_name(query, index, _get_title_key, "album")
        )
    return matches


def _get_title_key(title: str) -> str:
    """Normalize a title for comparison.

    A hyphen matches a title's en dash, which few keyboards have.
    """
    return " ".join(fold_name(title).replace("\N{EN DASH}", "-").strip("/").split())


def _build_index(
    pairs: Iterable[tuple[str, str]], get_key: Callable[[str], str]
) -> dict[str, set[str]]:
    index: dict[str, set[str]] = defaultdict(set)
    for name, value in pairs:
        index[get_key(name)].add(value)
    return index


def _look_up_name(
    query: str, index: dict[str, set[str]], get_key: Callable[[str], str], noun: str
) -> set[str]:
    if (query_key := get_key(query)) in index:
        return index[query_key]
    containing_keys = sorted(key for key in index if query_key in key)
    close_keys = containing_keys or difflib.get_close_matches(query_key, index, n=1)
    hint = f"did you mean `{min(index[close_keys[0]])}`?" if close_keys else "see albums.csv."
    raise UserError(f"This library has no {noun} `{query}`: {hint}")
