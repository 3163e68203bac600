"""Format the summary that is printed at the end of a run."""

from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.errors import UserError
from albumevents.library.labels import HIDDEN_PREFIX
from albumevents.outputs.tables import Labels
from albumevents.progress import replace_unprintable
from albumevents.storage.tables import read_table

MAX_LISTED_ALBUMS = 12


def find_new_albums(labels: Labels, previous_photos_path: Path) -> pa.Table | None:
    """Return the albums that are new by name and by over half of their photos, newest first.

    Return None if the previous run's table at `previous_photos_path` cannot be read.
    """
    try:
        previous_photos = read_table(previous_photos_path, ["album", "photo_hash"]).drop_null()
    except (OSError, pa.ArrowException, UserError):
        return None
    photos = labels.photos.select(["album", "photo_hash"]).drop_null()
    is_known = pc.or_(
        *(pc.is_in(photos[name], previous_photos[name]) for name in photos.column_names)
    )
    known_fractions = (
        photos.append_column("known", is_known).group_by("album").aggregate([("known", "mean")])
    )
    new_names = known_fractions["album"].filter(pc.less(known_fractions["known_mean"], 0.5))
    albums = labels.albums.filter(pc.is_in(labels.albums["album"], new_names))
    return albums.sort_by([("end", "descending"), ("album", "ascending")])


def format_summary(
    labels: Labels,
    corrections: pa.Table,
    results: Path,
    *,
    synthetic: bool,
    new: pa.Table | None = None,
) -> str:
    """Return the summary that ends a run. `new` has the albums that the previous run lacked."""
    albums, photo_count, skipped_count = labels.albums, len(labels.photos), len(labels.skipped)
    assigned_count = sum(albums["photos"].to_pylist())
    unassigned_text = (
        f" {photo_count - assigned_count:,} in none," if photo_count > assigned_count else ""
    )
    hidden_count = pc.sum(pc.starts_with(labels.skipped["reason"], HIDDEN_PREFIX)).as_py() or 0
    hidden_text = f" {hidden_count:,} hidden," if hidden_count else ""
    lines = [
        f"{_format_count(assigned_count, 'photo')} in {_format_count(len(albums), 'album')},"
        f"{unassigned_text}{hidden_text} "
        f"{skipped_count - hidden_count:,} skipped."
    ]
    if synthetic:
        lines.insert(0, "Demo on synthetic drawings. For your own photos: --config photos=DIR")
    lines += (
        _format_albums(albums) if len(albums) <= MAX_LISTED_ALBUMS else _format_event_counts(albums)
    )
    if new is not None:
        lines += _format_new_titles(new["title"].to_pylist())
    lines += _describe_propagated_events(albums)
    if unmatched_count := corrections["found"].to_pylist().count(False):
        lines.append(
            f"{unmatched_count:,} of the corrections found nothing: see logs/group_photos.log"
        )
    lines += [
        f"Results are in {results}",
        "  albums.csv   each album's title, event, dates and cover",
        "  photos.csv   each photo's event, scene and importance (also as photos.parquet)",
        "  skipped.csv  the files left out, and why",
    ]
    return "".join(f"{replace_unprintable(line)}\n" for line in lines)


def _format_albums(albums: pa.Table) -> list[str]:
    rows = albums.to_pylist()
    width = max((len(row["event"]) for row in rows), default=0)
    return [f"  {row['event']:{width}}  {row['confidence']:.2f}  {row['album']}" for row in rows]


def _format_event_counts(albums: pa.Table) -> list[str]:
    counts = Counter(albums["event"].to_pylist()).most_common()
    lines = [f"  {count:6,}  {event}" for event, count in counts[:MAX_LISTED_ALBUMS]]
    if other_count := sum(count for _, count in counts[MAX_LISTED_ALBUMS:]):
        lines.append(f"  {other_count:6,}  of other events")
    return lines


def _format_new_titles(titles: list[str]) -> list[str]:
    if not titles:
        return ["No album is new since the last run."]
    lines = [f"{_format_count(len(titles), 'new album')} since the last run:"]
    lines += [f"  {title}" for title in titles[:MAX_LISTED_ALBUMS]]
    if older_titles := titles[MAX_LISTED_ALBUMS:]:
        lines.append(f"  and {len(older_titles):,} older")
    return lines


def _describe_propagated_events(albums: pa.Table) -> list[str]:
    """Name every album that corrections of other albums changed, and count the suggestions."""
    lines = []
    if changed := albums.filter(albums["replaced_event"].is_valid()).to_pylist():
        lines.append(
            f"Your corrections of similar albums changed {_format_count(len(changed), 'album')}:"
        )
        lines += [f"  {row['album']}: {row['replaced_event']} -> {row['event']}" for row in changed]
    if suggestion_count := len(albums["suggested_event"].drop_null()):
        lines.append(
            "Your corrections suggest another event for "
            f"{_format_count(suggestion_count, 'album')}: see Doubtful in the gallery."
        )
    return lines


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
