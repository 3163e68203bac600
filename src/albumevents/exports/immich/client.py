"""A client for the parts of Immich's HTTP API that the export uses, and the response models.

The API key is sent only to the given base URL: redirects and proxy variables are ignored.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from itertools import batched
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
from pydantic import BaseModel, ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel

from albumevents.errors import RESUME_HINT, UserError
from albumevents.progress import replace_unprintable
from albumevents.retry import TransientError, create_retrying, raise_for_transient_status

KEY_VARIABLE = "IMMICH_API_KEY"
PERMISSIONS = (
    "asset.read, album.read, album.create, album.update, album.delete, albumAsset.create, "
    "albumAsset.delete and, without --no-tags, tag.read, tag.create, tag.asset and tag.delete"
)
PAGE_SIZE, BATCH_SIZE = 1000, 500
CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS = 10, 120
ResponseType = TypeVar("ResponseType")
_get_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class ResponseModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class User(ResponseModel):
    id: str


class ExifInfo(ResponseModel):
    file_size_in_byte: int | None = None


class Asset(ResponseModel):
    id: str
    owner_id: str
    checksum: str
    """Base64 SHA-1 of the file's content or, in an external library, usually of its path."""
    original_path: str
    updated_at: str
    """A timestamp that changes whenever Immich extracts the asset's metadata."""
    file_created_at: str
    library_id: str | None = None
    is_trashed: bool = False
    is_offline: bool = False
    visibility: str = "timeline"
    exif_info: ExifInfo | None = None


class AssetPage(ResponseModel):
    items: list[Asset]
    next_page: int | None = None
    next_cursor: str | None = None


class SearchResponse(ResponseModel):
    assets: AssetPage


class RemoteAlbum(ResponseModel):
    id: str
    album_name: str
    description: str | None = None
    album_thumbnail_asset_id: str | None = None
    asset_count: int = 0
    shared: bool = False
    has_shared_link: bool = False


class AlbumAssets(ResponseModel):
    assets: list[Asset] | None = None


class RemoteTag(ResponseModel):
    id: str
    value: str


class BulkResult(ResponseModel):
    id: str
    success: bool
    error: str | None = None


class RequestRejectedError(UserError):
    """The server rejected a request, or sent an invalid response. A retry would not help."""


class ImmichClient:
    """A client for Immich's HTTP API.

    With `dry_run`, write requests are not sent, and their methods report success.
    """

    def __init__(self, url: str, *, dry_run: bool) -> None:
        self.base_url, self._api_key, self.dry_run = _parse_base_url(url), _read_api_key(), dry_run
        self.session = requests.Session()
        self.session.trust_env = False  # A proxy would receive the key, and `.netrc` be sent.
        self.session.verify = os.environ.get("REQUESTS_CA_BUNDLE") or True
        self.session.headers.update({"x-api-key": self._api_key, "Accept": "application/json"})

    def search_assets(
        self,
        *,
        album_id: str | None = None,
        tag_id: str | None = None,
        with_exif: bool = False,
        page_size: int = PAGE_SIZE,
    ) -> Iterator[Asset]:
        """Yield each matching asset once, including trashed and archived assets."""
        conditions = {
            name: [value] for name, value in (("albumIds", album_id), ("tagIds", tag_id)) if value
        }
        query: dict[str, object] = {"size": page_size, "withExif": with_exif}
        if self._supports_filter:
            queries = [query | {"filter": {name: {"any": ids} for name, ids in conditions.items()}}]
        else:  # Before version 3, archived assets are listed only on request.
            query |= {"withDeleted": True, **conditions}
            queries = [query, query | {"visibility": "archive"}]
        seen_ids = set()
        for asset in (asset for query in queries for asset in self._iter_search_results(query)):
            if asset.id not in seen_ids:
                seen_ids.add(asset.id)
                yield asset

    def get_album_assets(self, album: RemoteAlbum) -> list[Asset]:
        """Return the assets of `album`, including trashed ones and those of other users."""
        assets = list(self.search_assets(album_id=album.id))
        if sum(not asset.is_trashed for asset in assets) == album.asset_count:
            return assets
        # Older servers ignore `albumIds` or omit other users' assets, and list them in the album.
        listed_assets = self._request(f"GET /albums/{album.id}", "album.read", AlbumAssets).assets
        return assets if listed_assets is None else listed_assets

    def list_albums(self) -> list[RemoteAlbum]:
        return self._request("GET /albums", "album.read", list[RemoteAlbum])

    def list_tags(self) -> list[RemoteTag]:
        return self._request("GET /tags", "tag.read", list[RemoteTag])

    def get_user_id(self) -> str | None:
        """Return the id of the API key's user, or None if the key lacks `user.read`."""
        try:
            return self._request("GET /users/me", "user.read", User).id
        except RequestRejectedError:
            return None

    def create_album(self, name: str, description: str, cover_id: str) -> RemoteAlbum:
        """Create an album. `description` must be unique: it identifies the album on a retry."""
        body = {"albumName": name, "description": description, "assetIds": [cover_id]}
        if self.dry_run:
            generated = {"id": description, "albumThumbnailAssetId": cover_id}
            return RemoteAlbum.model_validate(body | generated)

        def find_album() -> RemoteAlbum | None:
            albums = self.list_albums()
            return next((album for album in albums if album.description == description), None)

        return self._request("POST /albums", "album.create", RemoteAlbum, body, recover=find_album)

    def update_album(self, album_id: str, **fields: str) -> None:
        if not self.dry_run:
            self._request(f"PATCH /albums/{album_id}", "album.update", RemoteAlbum, fields)

    def delete_album(self, album_id: str) -> None:
        self._send_delete_request("albums", album_id, "album.delete", self.list_albums)

    def add_to_album(self, album_id: str, asset_ids: list[str]) -> set[str]:
        """Add the assets to the album, and return the ids that the server rejected."""
        results = self._send_ids(f"PUT /albums/{album_id}/assets", "albumAsset.create", asset_ids)
        return {
            result.id for result in results if not (result.success or result.error == "duplicate")
        }

    def remove_from_album(self, album_id: str, asset_ids: list[str]) -> None:
        self._send_ids(f"DELETE /albums/{album_id}/assets", "albumAsset.delete", asset_ids)

    def upsert_tags(self, values: list[str]) -> list[RemoteTag]:
        """Create the tags that do not exist yet, and return the tags of all `values`."""
        return [
            tag
            for batch in (() if self.dry_run else batched(values, BATCH_SIZE))
            for tag in self._request("PUT /tags", "tag.create", list[RemoteTag], {"tags": batch})
        ]

    def tag_assets(self, tag_ids: list[str], asset_ids: list[str]) -> None:
        """Add all `tag_ids` to each asset in a single request."""
        for batch in () if self.dry_run else batched(asset_ids, BATCH_SIZE):
            body = {"tagIds": tag_ids, "assetIds": batch}
            self._request("PUT /tags/assets", "tag.asset", object, body)

    def untag_assets(self, tag_id: str, asset_ids: list[str]) -> None:
        self._send_ids(f"DELETE /tags/{tag_id}/assets", "tag.asset", asset_ids)

    def delete_tag(self, tag_id: str) -> None:
        self._send_delete_request("tags", tag_id, "tag.delete", self.list_tags)

    @cached_property
    def _supports_filter(self) -> bool:
        """Whether the server has `filter` and `nextCursor` (3.2). Older ones ignore both."""
        return "next_cursor" in self._search_page({"size": 1, "filter": {}}).model_fields_set

    def _search_page(self, query: dict[str, object]) -> AssetPage:
        return self._request("POST /search/metadata", "asset.read", SearchResponse, query).assets

    def _iter_search_results(self, query: dict[str, object]) -> Iterator[Asset]:
        """Yield the results of all pages of a search.

        Immich rejects a query that mixes `filter` or `cursor` with `page` or a flat filter.
        """
        parameter, position = "cursor" if "filter" in query else "page", None
        while True:
            page = self._search_page(query | ({parameter: position} if position else {}))
            yield from page.items
            position = page.next_cursor if "filter" in query else page.next_page
            if not (page.items and position):
                return

    def _send_ids(self, endpoint: str, permission: str, asset_ids: list[str]) -> list[BulkResult]:
        return [
            result
            for batch in (() if self.dry_run else batched(asset_ids, BATCH_SIZE))
            for result in self._request(endpoint, permission, list[BulkResult], {"ids": batch})
        ]

    def _send_delete_request(
        self,
        collection: str,
        resource_id: str,
        permission: str,
        list_resources: Callable[[], Iterable[RemoteAlbum | RemoteTag]],
    ) -> None:
        def is_deleted() -> bool:
            return all(resource.id != resource_id for resource in list_resources())

        if not self.dry_run:
            endpoint = f"DELETE /{collection}/{resource_id}"
            self._request(endpoint, permission, object, recover=is_deleted)

    def _request(
        self,
        endpoint: str,
        permission: str,
        response_type: type[ResponseType],
        body: object = None,
        *,
        recover: Callable[[], ResponseType | None] = lambda: None,
    ) -> ResponseType:
        """Send `endpoint`, such as `GET /albums`, and retry it after a transient failure.

        `recover` runs before each retry. A true result means that the previous attempt succeeded
        although its response was lost, and is returned in place of that response.
        """
        try:
            for attempt in create_retrying():
                if attempt.retry_state.attempt_number > 1 and (recovered := recover()):
                    return recovered
                with attempt:
                    response = self._send_once(endpoint, body)
        except TransientError as error:
            failure = f"responds with status {error.status}" if error.status else "does not respond"
            raise UserError(
                f"{self.base_url} {failure}: check that Immich is running, and {RESUME_HINT}."
            ) from None
        return self._parse_response(response, endpoint, permission, response_type)

    def _send_once(self, endpoint: str, body: object) -> requests.Response:
        method, path = endpoint.split(" ", 1)
        try:
            response = self.session.request(
                method,
                f"{self.base_url}/api{path}",
                json=body,
                timeout=(CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS),
                allow_redirects=False,
            )
        except requests.exceptions.SSLError:
            raise UserError(
                f"TLS handshake with {self.base_url} failed: check that it serves HTTPS, and "
                "set REQUESTS_CA_BUNDLE if it uses a private certificate authority."
            ) from None
        except requests.RequestException:
            raise TransientError("no response") from None
        raise_for_transient_status(response.status_code, response.headers.get("Retry-After"))
        return response

    def _parse_response(
        self,
        response: requests.Response,
        endpoint: str,
        permission: str,
        response_type: type[ResponseType],
    ) -> ResponseType:
        if (status := response.status_code) == 401:
            raise UserError(
                f"{self.base_url} rejects the API key in {KEY_VARIABLE}: create a key in "
                "Immich, under Account Settings, API Keys."
            )
        if status == 403:
            if match := re.search(
                r"required permission: ([\w.]+)", self._redact_api_key(response.text)
            ):
                permission = match[1]  # The required permission differs between versions.
            raise RequestRejectedError(
                f"The API key lacks the permission `{permission}`: grant it in Immich, under "
                f"Account Settings, API Keys, and {RESUME_HINT}. Exports may need {PERMISSIONS}."
            )
        if 300 <= status < 400:
            location = self._redact_api_key(
                response.headers.get("Location", "").partition("/api/")[0]
            )
            raise UserError(
                f"{self.base_url} redirects to `{location}`, where the API key is not sent: "
                "if that is your Immich server, use that URL."
            )
        try:
            if status >= 400:
                message = self._redact_api_key(str(response.json()["message"]))
                raise RequestRejectedError(
                    f"Immich rejected `{endpoint}` with status {status}: {message}"
                )
            adapter = _get_adapter(response_type)
            parsed: ResponseType = adapter.validate_json(response.content or b"null")
        except (ValueError, LookupError, TypeError):
            raise RequestRejectedError(
                f"The response of {self.base_url} to `{endpoint}` is not Immich's (status "
                f"{status}): use the URL of Immich's web interface."
            ) from None
        return parsed

    def _redact_api_key(self, text: str) -> str:
        """Make the server's `text` safe to print. It may echo the API key."""
        return replace_unprintable(text.replace(self._api_key, "(API key)"))[:200]


def _parse_base_url(url: str) -> str:
    """Validate and normalize `url`. An error omits it, since it may contain a password."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.hostname and parts.port != 0 and not (parts.query or "@" in parts.netloc)
        if is_valid and parts.scheme in ("http", "https") and "\\" not in url:
            return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/api')}"
    except ValueError:
        pass
    raise UserError(
        "Immich's URL must have the form http://HOST:2283 or https://HOST, with no password or "
        f"key in it: the key belongs in {KEY_VARIABLE}."
    )


def _read_api_key() -> str:
    if not (api_key := os.environ.get(KEY_VARIABLE, "").strip()):
        raise UserError(
            f"Set {KEY_VARIABLE} to a key created in Immich, under Account Settings, API Keys."
        )
    if not (api_key.isascii() and api_key.isprintable()):
        raise UserError(
            f"{KEY_VARIABLE} contains a character outside printable ASCII: copy the key "
            "from Immich again."
        )
    return api_key
