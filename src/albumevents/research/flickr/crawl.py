"""Collect candidate albums, by traversing Flickr's contacts or from a manifest.

The state holds only Flickr's responses. Each pass replays them from the first user, so the result
does not depend on interruptions, and a changed rule or review costs only the new calls.
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count, islice
from pathlib import Path

from albumevents.errors import UserError
from albumevents.progress import create_progress_bar
from albumevents.research.flickr.api import CachedApi
from albumevents.research.flickr.downloads import Downloader, select_downloadable
from albumevents.research.flickr.http_client import UnavailableError
from albumevents.research.flickr.records import (
    ALBUM_PREFIX,
    DROP_COLUMNS,
    Candidate,
    Drop,
    FlickrPhoto,
    ManifestEntry,
    Photoset,
)
from albumevents.research.flickr.review import REVIEW_FILE, Decision, Decisions, get_decision
from albumevents.research.flickr.settings import FlickrSettings
from albumevents.research.flickr.state import open_state, open_temp_database
from albumevents.research.flickr.topics import TitleMatcher, Topics, tokenize_title
from albumevents.storage.files import compute_digest
from albumevents.storage.spreadsheet import write_rows

log = logging.getLogger(__name__)

PROGRESS_INTERVAL_SECONDS = 60.0
DROPPED_IN_REVIEW = "dropped in review"
# The fraction of an album's dates that may be outliers, from a wrong clock or a scanned image.
MAX_OUTLIER_FRACTION = 0.1
MAX_CENSUS_WORDS = 5000


class RejectedError(Exception):
    """A photoset fails a curation rule. The message is the recorded reason."""


@dataclass(frozen=True)
class CrawlContext:
    api: CachedApi
    downloader: Downloader
    settings: FlickrSettings
    topics: Topics
    decisions: Decisions


def fetch_licences(crawl_dir: Path, settings: FlickrSettings) -> dict[int, tuple[str, str]]:
    """Return each licence's name and URL. Raises `UserError` for a bad key or no start users."""
    with open_state(crawl_dir) as state:
        licences = CachedApi(state, settings).get_licences()
    if not (settings.users or settings.manifest):
        raise UserError(
            "A crawl starts from users of your choice: "
            "add `flickr='{users: [NAME, ...]}'` to `--config`."
        )
    return licences


def crawl_candidates(
    crawl_dir: Path,
    settings: FlickrSettings,
    topics: Topics,
    decisions: Decisions,
    *,
    dropped_path: Path,
    census_path: Path,
) -> list[Candidate]:
    """Return the candidates with their photos downloaded, and write the two CSV files."""
    with open_state(crawl_dir) as state, Downloader(state, crawl_dir, settings) as downloader:
        api = CachedApi(state, settings)
        crawler = Crawler(CrawlContext(api, downloader, settings, topics, decisions))
        # A pass does not wait for its downloads, whose results may disqualify a candidate.
        has_new_downloads = True
        while has_new_downloads:
            for _ in crawler.run_pass():
                pass
            has_new_downloads = downloader.wait_for_downloads()
        write_rows(DROP_COLUMNS, crawler.run_pass(), dropped_path)
        listings = islice(crawler.iter_listings(), crawler.user_count)
        _write_title_word_counts(listings, TitleMatcher(topics), census_path)
        crawler.log_result()
        return list(crawler.selector.candidates.values())


def rebuild_candidates(
    crawl_dir: Path,
    settings: FlickrSettings,
    entries: Sequence[ManifestEntry],
    decisions: Decisions,
    *,
    vanished_path: Path,
) -> list[Candidate]:
    """Fetch the albums of a manifest that still exist, with its splits and no curation rules."""
    # The cached responses of an earlier crawl in `crawl_dir` would hide later deletions.
    cache_suffix = f"@{compute_digest([entry.model_dump(by_alias=True) for entry in entries])}"
    with open_state(crawl_dir) as state, Downloader(state, crawl_dir, settings) as downloader:
        api = CachedApi(state, settings)

        def fetch_album(entry: ManifestEntry) -> tuple[Candidate, list[Drop]]:
            photoset = Photoset(entry.id, entry.owner)
            decision = get_decision(photoset, decisions) or Decision(keep=True)
            event = decision.event or entry.event
            album = Candidate(photoset, event, [], split=entry.split)
            if not decision.keep:
                return album, [Drop.from_photoset(photoset, event, DROPPED_IN_REVIEW)]
            try:
                photos = {photo.id: photo for photo in api.iter_photos(photoset, cache_suffix)}
            except UnavailableError as error:
                return album, [Drop.from_photoset(photoset, event, str(error))]
            remaining = (photos[key] for key in dict.fromkeys(entry.photo_ids) if key in photos)
            selection = downloader.select_downloaded(select_downloadable(remaining, settings))
            drops = selection.get_drops(photoset, event) + [
                Drop.from_photoset(photoset, event, "no longer in the album, or private", photo_id)
                for photo_id in entry.photo_ids
                if photo_id not in photos
            ]
            if not selection.photos:
                drops.append(Drop.from_photoset(photoset, event, "none of its photos remains"))
            return album._replace(photos=selection.photos), drops

        with create_progress_bar("Listing", len(entries), "albums") as progress:
            for entry in entries:
                fetch_album(entry)
                downloader.raise_worker_error()
                progress.update()
        downloader.wait_for_downloads()
        results = [fetch_album(entry) for entry in entries]

    write_rows(DROP_COLUMNS, (drop for _, drops in results for drop in drops), vanished_path)
    albums = [album for album, _ in results if album.photos]
    log.info(
        "Rebuilt %d of %d albums, with %d of %d photos. What is missing, and why, is in %s",
        len(albums),
        len(entries),
        sum(len(album.photos) for album in albums),
        sum(len(entry.photo_ids) for entry in entries),
        vanished_path.absolute(),
    )
    return albums


class Crawler:
    def __init__(self, context: CrawlContext) -> None:
        self._context = context
        self._start_users = [context.api.find_user(name) for name in context.settings.users]
        self._last_log_time = time.monotonic()

    def iter_listings(self) -> Iterator[list[Photoset]]:
        """Yield each user's photosets, in the order of the traversal."""
        users = _traverse_contacts(self._context.api, self._start_users)
        users = islice(users, self._context.settings.max_users)
        return map(self._context.api.list_photosets, users)

    def run_pass(self) -> Iterator[Drop]:
        """Fill a new `selector`, set `user_count` to the users visited, and yield the drops."""
        self.user_count = 0
        self.selector, decisions = CandidateSelector(self._context), self._context.decisions
        self._reviewed_photosets = self._context.api.find_cached_photosets(decisions)
        for photoset in self._reviewed_photosets:
            if decisions[photoset.id].keep and photoset.owner not in decisions:
                yield from self.selector.add_reviewed(photoset)
        for listing in self.iter_listings():
            self.user_count += 1
            yield from self.selector.add_listing(listing)
            self._context.downloader.raise_worker_error()
            if time.monotonic() - self._last_log_time >= PROGRESS_INTERVAL_SECONDS:
                self._log_progress()
            if self.selector.is_full:
                return

    def log_result(self) -> None:
        self._log_progress()
        reviewed_ids = {photoset.id for photoset in self._reviewed_photosets}
        for key in sorted(filter(str.isdecimal, self._context.decisions.keys() - reviewed_ids)):
            log.warning(
                "%s names %s, which the crawl has not visited.", REVIEW_FILE, ALBUM_PREFIX + key
            )
        if self.selector.is_full:
            log.info("Every event has its candidates.")
        elif self.user_count == self._context.settings.max_users:
            log.warning("The crawl stopped at `flickr.max_users`: raise it to continue.")
        else:
            log.warning("The crawl has no unvisited contacts: add to `flickr.users` to continue.")

    def _log_progress(self) -> None:
        self._last_log_time = time.monotonic()
        log.info(
            "%d users, %d calls in this run, %d photos to download. Candidates, of %d: %s.",
            self.user_count,
            self._context.api.call_count,
            self._context.downloader.pending_count,
            self.selector.target_count,
            ", ".join(f"{event} {total}" for event, total in self.selector.event_counts.items()),
        )


class CandidateSelector:
    """Applies the curation rules to photosets, and collects those that pass."""

    def __init__(self, context: CrawlContext) -> None:
        self._context, self._settings = context, context.settings
        self._matcher = TitleMatcher(context.topics)
        self.candidates: dict[str, Candidate] = {}
        self.event_counts = dict.fromkeys(context.topics["events"], 0)
        """The number of candidates in the listings added so far."""
        self.target_count = context.settings.albums_per_event + context.settings.spare_albums
        self._title_counts = Counter[str]()
        self._events_by_owner: dict[str, list[str]] = defaultdict(list)
        self._candidate_ids_by_photo: dict[str, list[str]] = defaultdict(list)
        """The candidate ids, keyed by both photo id and photo hash."""

    @property
    def is_full(self) -> bool:
        return min(self.event_counts.values()) >= self.target_count

    def add_reviewed(self, photoset: Photoset) -> list[Drop]:
        """Add a photoset that the review keeps, which overrides every rule but the licences."""
        reviewed_event = self._context.decisions[photoset.id].event
        events = [reviewed_event] if reviewed_event else self._matcher.match_events(photoset.title)
        if len(events) != 1:
            reason = "kept in review, but needs an `event`"
            return [Drop.from_photoset(photoset, "|".join(events), reason)]
        return self._add_photoset(photoset, events, is_kept=True)

    def add_listing(self, listing: Sequence[Photoset]) -> Iterator[Drop]:
        """Add one owner's photosets, the rarest events first, since an owner's number is capped."""
        matches = [(photoset, self._matcher.match_events(photoset.title)) for photoset in listing]
        self._title_counts.update(event for _, events in matches for event in events)
        matches.sort(key=lambda match: sum(self._title_counts[event] for event in match[1]))
        for photoset, events in matches:
            if decision := get_decision(photoset, self._context.decisions):
                if not decision.keep:
                    yield Drop.from_photoset(photoset, "|".join(events), DROPPED_IN_REVIEW)
            elif events:
                yield from self._add_photoset(photoset, events, is_kept=False)
            if candidate := self.candidates.get(photoset.id):
                self.event_counts[candidate.event] += 1

    def _add_photoset(self, photoset: Photoset, events: list[str], *, is_kept: bool) -> list[Drop]:
        event = "|".join(events)
        try:
            if not is_kept:
                self._validate_listing(photoset, events)
            limit = None if is_kept else self._settings.max_photos + 1
            photos = list(islice(self._context.api.iter_photos(photoset), limit))
            if not is_kept:
                self._validate_photo_count(len(photos))
            selection = select_downloadable(photos, self._settings)
            self._validate_photos(selection.photos, event, is_kept)
            selection = self._context.downloader.select_downloaded(selection)
            self._validate_photos(selection.photos, event, is_kept)
        except (RejectedError, UnavailableError) as error:
            return [Drop.from_photoset(photoset, event, str(error))]
        self.candidates[photoset.id] = Candidate(photoset, event, selection.photos, is_kept)
        self._events_by_owner[photoset.owner].append(event)
        for key in {key for photo in selection.photos for key in _get_photo_keys(photo)}:
            self._candidate_ids_by_photo[key].append(photoset.id)
        return selection.get_drops(photoset, event)

    def _validate_listing(self, photoset: Photoset, events: list[str]) -> None:
        """Apply the rules that need no further API call."""
        settings, owner_events = self._settings, self._events_by_owner.get(photoset.owner, [])
        if len(events) > 1:
            raise RejectedError("its title matches several events")
        if photoset.photo_count is not None:
            self._validate_photo_count(photoset.photo_count)
        if photoset.cover_licence is not None and not settings.allows_licence(
            photoset.cover_licence
        ):
            raise RejectedError("its cover's licence is not among `flickr.licences`")
        if self.event_counts[events[0]] >= self.target_count:
            raise RejectedError("its event has enough candidates")
        if len(owner_events) >= settings.albums_per_owner:
            raise RejectedError("its owner has enough albums")
        if owner_events.count(events[0]) >= settings.albums_per_owner_and_event:
            raise RejectedError("its owner has enough albums of this event")

    def _validate_photo_count(self, photo_count: int) -> None:
        if photo_count < self._settings.min_photos:
            raise RejectedError(f"too small: under {self._settings.min_photos} photos")
        if photo_count > self._settings.max_photos:
            raise RejectedError(f"too large: over {self._settings.max_photos} photos")

    def _validate_photos(self, photos: list[FlickrPhoto], event: str, is_kept: bool) -> None:
        if len(photos) < (1 if is_kept else self._settings.min_photos):
            raise RejectedError(f"too few photos with an allowed licence and a file: {len(photos)}")
        if is_kept:
            return
        if (days := compute_span_days(photos)) > self._context.topics["events"][event]["days"]:
            raise RejectedError(f"time span exceeds the limit for its event: {days:.1f} days")
        shared_counts = Counter[str]()
        for photo in photos:
            id_lists = (self._candidate_ids_by_photo.get(key, ()) for key in _get_photo_keys(photo))
            shared_counts.update(sorted(set[str]().union(*id_lists)))
        for candidate_id, shared_count in shared_counts.items():
            other = self.candidates[candidate_id]
            if 2 * shared_count > min(len(photos), len(other.photos)):
                raise RejectedError(f"duplicates another album: {other.photoset.name}")


def compute_span_days(photos: Sequence[FlickrPhoto]) -> float:
    """Return the length of the shortest interval with all capture times but the outliers."""
    times = sorted(datetime.fromisoformat(photo.taken) for photo in photos if photo.taken)
    window_size = len(times) - int(MAX_OUTLIER_FRACTION * len(times))
    spans = (last - first for first, last in zip(times, times[window_size - 1 :], strict=False))
    return min(spans, default=timedelta()) / timedelta(days=1)


def _get_photo_keys(photo: FlickrPhoto) -> tuple[str, ...]:
    return (photo.id, photo.photo_hash) if photo.photo_hash else (photo.id,)


def _traverse_contacts(api: CachedApi, start_users: Sequence[str]) -> Iterator[str]:
    """Yield each user once, breadth-first, fetching contacts only when the queue is exhausted."""
    with open_temp_database("CREATE TABLE queue (user TEXT UNIQUE)") as queue:

        def iter_users_with_repeats() -> Iterator[str]:
            yield from start_users
            for row_id in count(1):
                query = "SELECT user FROM queue WHERE rowid = ?"
                if not (row := queue.execute(query, (row_id,)).fetchone()):
                    return
                if api.user_exists(row[0]):
                    yield from api.iter_contacts(row[0])

        for user in iter_users_with_repeats():
            if queue.execute("INSERT OR IGNORE INTO queue VALUES (?)", (user,)).rowcount:
                yield user


def _write_title_word_counts(
    listings: Iterable[list[Photoset]], matcher: TitleMatcher, path: Path
) -> None:
    """Write the most frequent title words, from which the paper's authors chose their events.

    `listings` has each owner's photosets. Words are ranked by owners, so that one user with a
    thousand photosets does not make a word frequent.
    """
    schema = "CREATE TABLE words (word TEXT PRIMARY KEY, owners INT, sets INT) WITHOUT ROWID"
    upsert = """
        INSERT INTO words VALUES (?, 1, ?)
        ON CONFLICT (word) DO UPDATE SET owners = owners + 1, sets = sets + excluded.sets
    """
    query = f"SELECT * FROM words ORDER BY owners DESC, sets DESC, word LIMIT {MAX_CENSUS_WORDS}"
    with open_temp_database(schema) as database:
        for listing in listings:
            words = (word for photoset in listing for word in set(tokenize_title(photoset.title)))
            database.executemany(upsert, Counter(w for w in words if not w.isdecimal()).items())
        rows = ((*row, "|".join(matcher.match_events(row[0]))) for row in database.execute(query))
        write_rows(("word", "owners", "sets", "event"), rows, path)
