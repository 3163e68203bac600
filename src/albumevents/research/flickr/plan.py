"""The part of a crawl that is known before it runs, and needs no key."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from albumevents.errors import UserError
from albumevents.library.csv_document import clean_name
from albumevents.library.labels import UNKNOWN
from albumevents.recognition.vocabulary import Sources, load_vocabulary
from albumevents.research.flickr.records import read_manifest
from albumevents.research.flickr.review import Decisions, read_review
from albumevents.research.flickr.settings import FLICKR22, FlickrSettings
from albumevents.research.flickr.topics import Topics, resolve_topics
from albumevents.storage.spreadsheet import FORMULA_STARTS


@dataclass(frozen=True)
class CrawlPlan:
    target_counts: dict[str, int]
    """The number of albums for each event. The data set may end up with fewer of either."""
    topics: Topics | None
    """The topic of each event, or None when rebuilding from a manifest."""
    decisions: Decisions
    vocabulary_sources: Sources
    """The vocabulary with the events' descriptions."""

    @classmethod
    def from_settings(cls, settings: FlickrSettings, events: Sources, crawl_dir: Path) -> Self:
        """Plan the crawl for the setting `events`, whose default stands for the paper's 22.

        Raises `UserError` for an invalid manifest, review, keyword or event name.
        """
        events = FLICKR22 if events == "everyday" else events
        if settings.manifest:
            target_counts = Counter(
                sorted(entry.event for entry in read_manifest(settings.manifest))
            )
            topics = None
        else:
            names = sorted(load_vocabulary(events))
            target_counts = Counter(dict.fromkeys(names, settings.albums_per_event))
            topics = resolve_topics(names, settings)
        _validate_event_names(list(target_counts))
        return cls(dict(target_counts), topics, read_review(crawl_dir, target_counts), events)


def _validate_event_names(events: list[str]) -> None:
    spellings = Counter([UNKNOWN, *map(str.casefold, events)])
    for event in events:
        if (
            event != clean_name(event)
            or event.startswith(FORMULA_STARTS)
            or set(event) & set("|;")
            or spellings[event.casefold()] > 1
        ):
            raise UserError(f"`{event}` cannot be an event's name in a CSV file: rename it.")
