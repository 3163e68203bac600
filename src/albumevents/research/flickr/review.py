"""The user's decisions on albums: `review.csv`, which is written once and then only read."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from albumevents.library.csv_document import Row, clean_name, read_csv_rows
from albumevents.library.csv_values import parse_number
from albumevents.library.datasets.labelled import raise_if_problems
from albumevents.recognition.vocabulary import normalize_event_name
from albumevents.research.flickr.records import ALBUM_PREFIX, NSID, Photoset
from albumevents.storage.migrations import CRAWL_REVIEW_FORMAT

REVIEW_FILE = "review.csv"
REVIEW_COLUMNS = ("album", "decision", "event", "matched", "flag", "title", "link", "format")
ALBUM_PATTERN = re.compile(rf"(?:{ALBUM_PREFIX}|\S*/(?:albums|sets)/)?([0-9]+)/?", re.IGNORECASE)


class Decision(NamedTuple):
    keep: bool
    event: str | None = None
    """The event that overrides the one matched by the title."""


Decisions = dict[str, Decision]
"""The decisions by photoset id, or by the id of an owner whose photosets are all dropped."""


def read_review(crawl_dir: Path, events: Collection[str]) -> Decisions:
    """Read `review.csv` in `crawl_dir`, if it exists. A later row overrides an earlier one."""
    path = crawl_dir / REVIEW_FILE
    events_by_name = {normalize_event_name(event): event for event in events}
    events_by_name |= {event.lower(): event for event in events}
    decisions, problems = {}, []
    for line, row in read_csv_rows(path, ("album", "decision")) if path.exists() else ():
        try:
            CRAWL_REVIEW_FORMAT.validate_not_newer(path, int(parse_number(row.get("format", "1"))))
            if row.keys() & {"decision", "event"}:
                decisions[_parse_decision_key(row)] = _parse_decision(row, events_by_name)
        except ValueError as error:
            problems.append(f"line {line}: {error}")
    raise_if_problems(path, problems)
    return decisions


def get_decision(photoset: Photoset, decisions: Decisions) -> Decision | None:
    return decisions.get(photoset.owner) or decisions.get(photoset.id)


def _parse_decision_key(row: Row) -> str:
    if (
        re.fullmatch(NSID, row.get("album", "").upper())
        and row.get("decision", "").lower() == "drop"
    ):
        return row["album"].upper()
    if not (match := ALBUM_PATTERN.fullmatch(album := row.get("album", ""))):
        raise ValueError(f"`{album}` is not an album: write it as {ALBUM_PREFIX}72157600000000000")
    return match[1]


def _parse_decision(row: Row, events: dict[str, str]) -> Decision:
    action, event_name = row.get("decision", "relabel").lower(), clean_name(row.get("event", ""))
    if action not in ("keep", "drop", "relabel"):
        raise ValueError(f"the decision `{row['decision']}` is not keep, drop or relabel")
    if action == "drop" or (action == "keep" and not event_name):
        return Decision(action == "keep")
    if not event_name:
        raise ValueError("the decision `relabel` requires the new name in the column `event`")
    if not (
        event := events.get(event_name.lower()) or events.get(normalize_event_name(event_name))
    ):
        raise ValueError(f"`{event_name}` is not among the crawl's events")
    return Decision(True, event)
