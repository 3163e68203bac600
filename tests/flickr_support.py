"""Run a crawl against the fake server in the test's own process."""

from dataclasses import dataclass

from support import read_csv
from synthetic_flickr import FIRST_SET

from albumevents.research.flickr.crawl import crawl_candidates
from albumevents.research.flickr.review import read_review
from albumevents.research.flickr.settings import FlickrSettings
from albumevents.research.flickr.topics import resolve_topics

EVENTS = ["birthday", "skiing", "wedding"]
SMALL = {
    "users": ["1@N00"],
    "albums_per_event": 6,
    "test_albums": 2,
    "spare_albums": 1,
    "min_photos": 3,
    "max_photos": 8,
    "calls_per_hour": 10**8,
    "downloads_per_hour": 10**8,
}


@dataclass
class CrawlResult:
    candidates: list
    dropped: list
    census: list

    @property
    def events(self):
        """Return each candidate's event, by photoset number."""
        return {int(album.photoset.id) - FIRST_SET: album.event for album in self.candidates}

    @property
    def reasons(self):
        albums = (row for row in self.dropped if not row["photo"])
        return {int(row["album"][4:]) - FIRST_SET: row["reason"] for row in albums}


def run_crawl(directory, events=EVENTS, **changes):
    settings = FlickrSettings(**SMALL | changes)
    files = {f"{name}_path": directory / f"{name}.csv" for name in ("dropped", "census")}
    topics, decisions = resolve_topics(events, settings), read_review(directory, events)
    return CrawlResult(
        crawl_candidates(directory, settings, topics, decisions, **files),
        *map(read_csv, files.values()),
    )


def format_album_name(photoset_number):
    return f"set-{FIRST_SET + photoset_number}"
