"""Flickr's REST API: calls, the parsing of responses, and their cache in the crawl's state."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from threading import Event
from typing import Any, NamedTuple

from requests_oauthlib import OAuth1  # type: ignore[import-untyped]

from albumevents.errors import UserError
from albumevents.library.time_and_coordinates import make_coordinates, parse_time
from albumevents.research.flickr.http_client import (
    KEY_VARIABLE,
    SECRET_VARIABLE,
    BrokenItemError,
    Endpoint,
    HttpClient,
    RateLimiter,
    UnavailableError,
)
from albumevents.research.flickr.records import NSID, FlickrPhoto, Photoset
from albumevents.research.flickr.settings import FlickrSettings
from albumevents.research.flickr.state import CrawlState
from albumevents.retry import TransientError

MAX_CALLS_PER_HOUR = 3600
LICENCES_METHOD = "photos.licenses.getInfo"
PHOTOS_METHOD = "photosets.getPhotos"
PHOTOSETS_METHOD = "photosets.getList"
# The meaning of a low error code depends on the method. Codes not listed here are retried.
NOT_FOUND_REASONS = {1: "the user is gone", 5: "the user is gone"}
PHOTOSET_NOT_FOUND_REASONS = {1: "the album is gone or private", 2: "the user is gone"}
INVALID_KEY_CODES = range(95, 101)
INVALID_CALL_CODES = (111, 112, 114, 115, 116)
# 500 px, then the nearest sizes for a photo that lacks it.
URL_KEYS = ("url_m", "url_z", "url_n", "url_s")
PHOTO_EXTRAS = ",".join(("license", "date_taken", "geo", "tags", "media", *URL_KEYS))

Json = Mapping[str, Any]


class Page(NamedTuple):
    """One page of a listing, with `items` in the form that the state stores."""

    items: list[Any]
    page_count: int = 1


PageParser = Callable[[Json], Page]


class ApiClient:
    """Sends signed calls with the key in the environment."""

    def __init__(self, settings: FlickrSettings, state: CrawlState) -> None:
        self._endpoint = endpoint = Endpoint.from_environment()
        if endpoint.is_flickr and settings.calls_per_hour > MAX_CALLS_PER_HOUR:
            raise UserError(
                f"Flickr disables a key that makes over {MAX_CALLS_PER_HOUR} calls an hour: "
                "lower `flickr.calls_per_hour`."
            )
        rate_limiter = RateLimiter(f"{endpoint.name}-api", settings.calls_per_hour, Event())
        self.http = HttpClient("Flickr's API", endpoint, rate_limiter, state)
        self._timeout = settings.timeout

    def call(self, method: str, parse: PageParser, **arguments: object) -> Page:
        """Call `flickr.<method>` with retries. Raises `UnavailableError` or `UserError`."""
        return self.http.request_with_retry(
            f"{method} {arguments}",
            partial(self._call_once, method, parse, **arguments),
            probe=partial(self._call_once, LICENCES_METHOD, parse_licences),
            kind=method,
        )

    def _call_once(self, method: str, parse: PageParser, **arguments: object) -> Page:
        response = self.http.session.post(
            f"{self._endpoint.origin}/services/rest/",
            data={"method": f"flickr.{method}", "format": "json", "nojsoncallback": 1, **arguments},
            auth=OAuth1(self._endpoint.key, self._endpoint.secret),
            timeout=self._timeout,
        )
        try:
            if (body := response.json()).get("stat") != "fail":
                return parse(body)
            code = int(body["code"])
            message = self._endpoint.redact_credentials(f"{code}: {body.get('message')}")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise TransientError(f"cannot parse the response to {method}") from None
        reasons = PHOTOSET_NOT_FOUND_REASONS if method == PHOTOS_METHOD else NOT_FOUND_REASONS
        if code in reasons:
            raise UnavailableError(reasons[code])
        if code in INVALID_KEY_CODES:
            raise UserError(
                f"Flickr rejected the API key ({message}): check {KEY_VARIABLE} and "
                f"{SECRET_VARIABLE}."
            )
        if code in INVALID_CALL_CODES:
            raise UserError(f"Flickr rejected the call {method} ({message}): upgrade albumevents.")
        raise TransientError(message)


class CachedApi:
    """Caches API responses in the crawl's state. Only a cache miss needs the API key.

    Listings are lazy: a page is fetched when it is first read.
    """

    def __init__(self, state: CrawlState, settings: FlickrSettings) -> None:
        self._state, self._settings = state, settings
        self._client: ApiClient | None = None
        self._broken_reasons: dict[tuple[str, str], str] = {}

    @property
    def call_count(self) -> int:
        return self._client.http.request_count if self._client else 0

    def get_licences(self) -> dict[int, tuple[str, str]]:
        """Return each licence's name and URL, by id."""
        items = self._get_page(LICENCES_METHOD, "", parse_licences).items
        return {licence_id: (name, url) for licence_id, name, url in items}

    def find_user(self, name: str) -> str:
        """Return the NSID for `name`, which is an NSID, a user name, a URL or a URL's alias."""
        url = name if "flickr.com/" in name else f"https://www.flickr.com/photos/{name}/"
        by_name = partial(self._get_page, "people.findByUsername", name, parse_user, username=name)
        by_url = partial(self._get_page, "urls.lookupUser", url, parse_user, url=url)
        if match := re.search(NSID, name):
            if self.user_exists(match[0]):
                return match[0]
        else:
            for look_up_user in (by_url,) if url == name else (by_name, by_url):
                with suppress(UnavailableError):
                    return str(look_up_user().items[0])
        if self._broken_reasons:
            raise UserError(
                f"Flickr requests failed repeatedly for the user `{name}`: run the same command "
                "later."
            )
        raise UserError(f"Flickr has no user `{name}`: correct or remove it in `flickr.users`.")

    def user_exists(self, user: str) -> bool:
        try:
            next(self._iter_photosets(user), None)
        except UnavailableError:
            return False
        return True

    def iter_contacts(self, user: str) -> Iterator[str]:
        with suppress(UnavailableError):
            yield from self._iter_items(
                "contacts.getPublicList", user, parse_contacts, user_id=user, per_page=1000
            )

    def list_photosets(self, user: str) -> list[Photoset]:
        photosets = {}  # A listing that changes between its pages can repeat an item.
        with suppress(UnavailableError):
            for photoset in self._iter_photosets(user):
                photosets[photoset.id] = photoset
        return list(photosets.values())

    def find_cached_photosets(self, ids: Collection[str]) -> list[Photoset]:
        return sorted(set(map(Photoset.from_row, self._state.find_items(PHOTOSETS_METHOD, ids))))

    def iter_photos(self, photoset: Photoset, cache_suffix: str = "") -> Iterator[FlickrPhoto]:
        """Yield each photo once, or raise `UnavailableError`. A new `cache_suffix` calls anew."""
        seen_ids = set()
        for row in self._iter_items(
            PHOTOS_METHOD,
            photoset.id + cache_suffix,
            partial(parse_photos, owner=photoset.owner),
            photoset_id=photoset.id,
            user_id=photoset.owner,
            extras=PHOTO_EXTRAS,
            media="photos",
            per_page=500,
        ):
            if (photo := FlickrPhoto.from_row(row)).id not in seen_ids:
                seen_ids.add(photo.id)
                yield photo

    def _iter_photosets(self, user: str) -> Iterator[Photoset]:
        parse = partial(parse_photosets, owner=user)
        arguments = {"user_id": user, "primary_photo_extras": "license", "per_page": 500}
        return map(Photoset.from_row, self._iter_items(PHOTOSETS_METHOD, user, parse, **arguments))

    def _iter_items(
        self, method: str, subject: str, parse: PageParser, **arguments: object
    ) -> Iterator[Any]:
        for page_number in count(1):
            page_subject = f"{subject}/{page_number}"
            page = self._get_page(method, page_subject, parse, page=page_number, **arguments)
            yield from page.items
            if page_number >= page.page_count:
                return

    def _get_page(self, method: str, subject: str, parse: PageParser, **arguments: object) -> Page:
        if reason := self._broken_reasons.get((method, subject)):
            raise BrokenItemError(reason)
        if (stored := self._state.get(method, subject)) is None:
            self._client = self._client or ApiClient(self._settings, self._state)
            try:
                page = self._client.call(method, parse, **arguments)
                stored = {"items": page.items, "pages": page.page_count}
            except BrokenItemError as error:
                self._broken_reasons[method, subject] = str(error)
                raise
            except UnavailableError as error:
                stored = {"problem": str(error)}
            self._state.put(method, subject, stored)
        if "problem" in stored:
            raise UnavailableError(stored["problem"])
        return Page(items=stored["items"], page_count=stored["pages"])


# In a response, any number may be a string, and most keys may be missing.


def parse_contacts(body: Json) -> Page:
    root = body["contacts"]
    return _create_page(root, [_parse_id(item["nsid"], NSID) for item in root.get("contact") or ()])


def parse_photosets(body: Json, owner: str) -> Page:
    root = body["photosets"]
    items = root.get("photoset") or ()
    return _create_page(root, [_parse_photoset(item, owner).to_row() for item in items])


def parse_photos(body: Json, owner: str) -> Page:
    root = body["photoset"]
    author = _parse_text(root.get("ownername")) or owner
    items = (item for item in root.get("photo") or () if item.get("media") != "video")
    return _create_page(root, [_parse_photo(item, owner, author).to_row() for item in items])


def parse_user(body: Json) -> Page:
    return Page([_parse_id(body["user"]["id"], NSID)])


def parse_licences(body: Json) -> Page:
    return Page(
        [
            (int(item["id"]), _parse_text(item["name"]), _parse_text(item.get("url")))
            for item in body["licenses"]["license"]
        ]
    )


def _create_page(root: Json, items: list[Any]) -> Page:
    return Page(items, _parse_int(root.get("pages")) or 0)


def _parse_photoset(item: Json, owner: str) -> Photoset:
    return Photoset(
        id=_parse_id(item["id"]),
        owner=owner,
        title=_parse_text(item.get("title")),
        photo_count=_parse_int(item.get("count_photos", item.get("photos"))),
        cover_licence=_parse_int((item.get("primary_photo_extras") or {}).get("license")),
    )


def _parse_photo(item: Json, owner: str, author: str) -> FlickrPhoto:
    latitude, longitude = _parse_coordinates(item)
    return FlickrPhoto(
        id=_parse_id(item["id"]),
        owner=owner,
        author=author,
        title=_parse_text(item.get("title")),
        licence=_parse_int(item.get("license")),
        url=next((_parse_text(item[key]) for key in URL_KEYS if item.get(key)), None),
        taken=_parse_capture_time(item),
        latitude=latitude,
        longitude=longitude,
        # Machine tags, such as `geo:lat=1.5`, do not describe the content.
        tags="|".join(tag for tag in _parse_text(item.get("tags")).split() if ":" not in tag),
    )


def _parse_capture_time(item: Json) -> str | None:
    """Parse the capture time, or return None for Flickr's placeholders for an unknown date."""
    if _parse_int(item.get("datetakenunknown")) or _parse_int(item.get("datetakengranularity")):
        return None
    taken = parse_time(_parse_text(item.get("datetaken")))
    return taken.isoformat(" ", "seconds") if taken else None


def _parse_coordinates(item: Json) -> tuple[float, float] | tuple[None, None]:
    latitude, longitude = (float(item.get(key) or 0) for key in ("latitude", "longitude"))
    coordinates = make_coordinates(latitude, longitude)
    return coordinates if coordinates and _parse_int(item.get("accuracy")) != 0 else (None, None)


def _parse_id(value: object, pattern: str = "[0-9]+") -> str:
    """Raise `ValueError` unless `value` matches `pattern`, because ids become file names."""
    if not re.fullmatch(pattern, str(value)):
        raise ValueError(f"{value!r} is not an id")
    return str(value)


def _parse_int(value: Any) -> int | None:
    return None if value in (None, "") else int(value)


def _parse_text(value: Any) -> str:
    text = value.get("_content") if isinstance(value, dict) else value
    # A truncated title can end in a lone surrogate, which UTF-8 cannot encode.
    return "" if text is None else " ".join(str(text).encode(errors="replace").decode().split())
