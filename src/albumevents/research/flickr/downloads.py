"""Download photos in a background thread, and select those that a data set can use."""

import io
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path
from threading import Event
from typing import NamedTuple, Self
from urllib.parse import urljoin

import requests

from albumevents.errors import UnreadablePhotoError
from albumevents.library.formats.images import decode_image, translate_read_errors
from albumevents.progress import create_progress_bar
from albumevents.research.flickr.http_client import (
    BrokenItemError,
    Endpoint,
    HttpClient,
    RateLimiter,
    UnavailableError,
)
from albumevents.research.flickr.records import Drop, FlickrPhoto, Photoset
from albumevents.research.flickr.settings import FlickrSettings
from albumevents.research.flickr.state import CrawlState
from albumevents.retry import TransientError
from albumevents.storage.files import compute_content_hash, write_atomically

# Kinds in the state. A failure is keyed by URL, because a replaced photo gets a new one.
DOWNLOADED_FILE, FAILED_DOWNLOAD = "file", "failed download"
MAX_BYTES = 20_000_000


class DownloadResult(NamedTuple):
    photo_hash: str | None = None
    error: str | None = None


class PhotoSelection(NamedTuple):
    photos: list[FlickrPhoto]
    drop_reasons: dict[str, str]
    """The reason why each unselected photo was dropped, by photo id."""

    def get_drops(self, photoset: Photoset, event: str) -> list[Drop]:
        return [
            Drop.from_photoset(photoset, event, reason, photo_id)
            for photo_id, reason in self.drop_reasons.items()
        ]


def select_downloadable(photos: Iterable[FlickrPhoto], settings: FlickrSettings) -> PhotoSelection:
    """Select the `photos` that have an allowed licence and a URL."""
    selection = PhotoSelection([], {})
    for photo in photos:
        if not settings.allows_licence(photo.licence):
            selection.drop_reasons[photo.id] = "its licence is not among `flickr.licences`"
        elif not photo.url:
            selection.drop_reasons[photo.id] = "Flickr offers no file of it"
        else:
            selection.photos.append(photo)
    return selection


class Downloader:
    def __init__(self, state: CrawlState, crawl_dir: Path, settings: FlickrSettings) -> None:
        self._state, self._crawl_dir, self._settings = state, crawl_dir, settings
        self._executor, self._cancelled = ThreadPoolExecutor(1), Event()
        self._futures: deque[Future[None]] = deque()
        self._queued_count = self._finished_count = 0
        self._probe_url: str | None = None
        self._broken_reasons: dict[str | None, str] = {}

    @property
    def pending_count(self) -> int:
        return self._queued_count - self._finished_count

    def select_downloaded(self, selection: PhotoSelection) -> PhotoSelection:
        """Drop the photos whose download failed, and add the others' hashes.

        If any download is outstanding, queue it and return `selection` unchanged.
        """
        results = [result for photo in selection.photos if (result := self._get_result(photo))]
        if len(results) < len(selection.photos):
            self._queued_count += len(selection.photos)
            self._futures.append(self._executor.submit(self._download_album, selection.photos))
            return selection
        downloaded = PhotoSelection([], dict(selection.drop_reasons))
        for photo, result in zip(selection.photos, results, strict=True):
            if result.error:
                downloaded.drop_reasons[photo.id] = result.error
            else:
                downloaded.photos.append(photo._replace(photo_hash=result.photo_hash))
        return downloaded

    def raise_worker_error(self) -> None:
        while self._futures and self._futures[0].done():
            self._futures.popleft().result()

    def wait_for_downloads(self) -> bool:
        """Wait for the queue to drain. Return whether anything was queued since the last call."""
        initial_count = self._finished_count
        with create_progress_bar("Downloading", self.pending_count) as progress:
            while self._futures:
                self._futures.popleft().result()
                progress.update(self._finished_count - initial_count - progress.n)
        queued_count, self._queued_count, self._finished_count = self._queued_count, 0, 0
        return queued_count > 0

    def __enter__(self) -> Self:
        for stale_temp_file in self._crawl_dir.glob("photos/*/.*.partial"):
            stale_temp_file.unlink()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cancelled.set()
        self._executor.shutdown(cancel_futures=True)

    @cached_property
    def _endpoint(self) -> Endpoint:
        return Endpoint.from_environment()

    @cached_property
    def _http(self) -> HttpClient:
        rate = self._settings.downloads_per_hour
        rate_limiter = RateLimiter(f"{self._endpoint.name}-images", rate, self._cancelled)
        http = HttpClient("Flickr's image host", self._endpoint, rate_limiter, self._state)
        http.session.hooks["response"].append(self._validate_redirect)
        return http

    def _get_result(self, photo: FlickrPhoto) -> DownloadResult | None:
        """Return the download result of `photo`, or None if its file is missing or altered."""
        with suppress(FileNotFoundError):
            size = photo.get_path(self._crawl_dir).stat().st_size
            if (stored := self._state.get(DOWNLOADED_FILE, photo.link)) and stored["size"] == size:
                self._probe_url = photo.url
                return DownloadResult(stored["hash"])
        url = photo.url
        error = self._broken_reasons.get(url) or self._state.get(FAILED_DOWNLOAD, str(url))
        return DownloadResult(error=error) if error else None

    def _download_album(self, photos: Sequence[FlickrPhoto]) -> None:
        for photo in photos:
            if not self._get_result(photo):
                self._download_photo(photo, photos)
            self._finished_count += 1

    def _download_photo(self, photo: FlickrPhoto, album: Sequence[FlickrPhoto]) -> None:
        url = str(photo.url)
        # Until one download has succeeded, the probes try the album's other photos in turn.
        other_urls = cycle([str(other.url) for other in album if other != photo] or [url])
        try:
            self._validate_url(url)
            content = self._http.request_with_retry(
                url,
                partial(self._fetch_image, url),
                probe=lambda: self._fetch_image(self._probe_url or next(other_urls)),
            )
        except BrokenItemError as error:
            self._broken_reasons[url] = str(error)
            return
        except UnavailableError as error:
            self._state.put(FAILED_DOWNLOAD, url, str(error))
            return
        with write_atomically(photo.get_path(self._crawl_dir)) as temporary_path:
            temporary_path.write_bytes(content)
        self._probe_url = url
        stored = {"hash": compute_content_hash(io.BytesIO(content)), "size": len(content)}
        self._state.put(DOWNLOADED_FILE, photo.link, stored)

    def _fetch_image(self, url: str) -> bytes:
        if not self._endpoint.allows_image_url(url):  # Only a probe's URL is not yet validated.
            raise TransientError("no valid probe URL is available")
        with self._http.session.get(url, timeout=self._settings.timeout, stream=True) as response:
            content = b""
            for chunk in response.iter_content(2**20):
                if len(content := content + chunk) > MAX_BYTES:
                    raise UnavailableError(f"its file is over {MAX_BYTES // 10**6} MB")
        try:
            with translate_read_errors():
                decode_image(content, min_side=32)
        except UnreadablePhotoError as error:  # A truncated file, or an HTML error page.
            raise TransientError(str(error)) from None
        return content

    def _validate_redirect(self, response: requests.Response, **_: object) -> None:
        if response.is_redirect:
            target_url = urljoin(response.url, response.headers["Location"])
            if "photo_unavailable" in target_url:
                raise UnavailableError("its file is gone: Flickr redirects to a placeholder image")
            self._validate_url(target_url)

    def _validate_url(self, url: str) -> None:
        if not self._endpoint.allows_image_url(url):
            raise UnavailableError("its file is not on Flickr's image hosts")
