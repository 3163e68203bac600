"""A fake Immich server on loopback, which follows the source of Immich 4.0.1.

Requests and responses are validated against the models generated from Immich's OpenAPI document.
"""

import base64
import hashlib
import json
import re
import threading
import uuid
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from immichpy.client.generated import models

KEY = "k3y-0f-the-stand-1n"
ME, PARTNER, LIBRARY = (str(uuid.UUID(int=index, version=4)) for index in (1, 2, 3))
NOW = "2025-01-01T00:00:00.000Z"
TIMES = {"createdAt": NOW, "updatedAt": NOW}
USER = {"id": ME, "name": "", "email": "a@example.org", "avatarColor": "red"}
USER |= {"profileChangedAt": NOW, "profileImagePath": ""}
# Per route: permission, request model, response model and handler method of `Immich`.
ROUTES = {
    "POST /search/metadata": "asset.read MetadataSearchDto SearchResponseDto search",
    "GET /users/me": "user.read - UserAdminResponseDto get_current_user",
    "GET /albums": "album.read - AlbumResponseDto list_albums",
    "GET /albums/ID": "album.read - - show_album",
    "POST /albums": "album.create CreateAlbumDto AlbumResponseDto create_album",
    "PATCH /albums/ID": "album.update UpdateAlbumDto AlbumResponseDto update_album",
    "DELETE /albums/ID": "album.delete - - delete_album",
    "PUT /albums/ID/assets": "albumAsset.create BulkIdsDto BulkIdResponseDto add_assets",
    "DELETE /albums/ID/assets": "albumAsset.delete BulkIdsDto BulkIdResponseDto remove_assets",
    "GET /tags": "tag.read - TagResponseDto list_tags",
    "PUT /tags": "tag.create TagUpsertDto TagResponseDto upsert_tags",
    "PUT /tags/assets": "tag.asset TagBulkAssetsDto TagBulkAssetsResponseDto tag_assets",
    "DELETE /tags/ID/assets": "tag.asset BulkIdsDto BulkIdResponseDto untag_assets",
    "DELETE /tags/ID": "tag.delete - - delete_tag",
}
FILTER_FIELDS = {"filter", "cursor", "orderBy"}
DEPRECATED_FIELDS = {"withDeleted", "visibility", "albumIds", "tagIds", "page"}
ID = re.compile(r"[0-9a-f-]{36}")


class BadRequestError(Exception):
    """Becomes a response with status 400."""


def validate_model(model, value):
    for payload in value if isinstance(value, list) else [value]:
        fields = getattr(models, model).model_fields
        assert payload.keys() <= {field.alias or name for name, field in fields.items()}, payload
        getattr(models, model).from_dict(payload)


@dataclass
class Immich:
    """The state of the fake server. Tests modify it to simulate user edits."""

    assets: dict = field(default_factory=dict)
    albums: dict = field(default_factory=dict)
    tags: dict = field(default_factory=dict)
    names: dict = field(default_factory=dict)
    """The tests' own name for each asset."""
    page_size: int = 1000
    version: float = 4
    """Before 3.2, a search ignores `filter`. Before 3, it omits archived photos, and an album lists
    its assets. Before 2, it ignores `albumIds`."""
    read_only_ids: list = field(default_factory=list)
    """The assets whose sidecars cannot be written."""
    jobs: dict = field(default_factory=dict)
    """For each asset with a queued metadata extraction, the tag ids in its sidecar."""
    job_delay: int = 0
    """The number of searches that are answered before the queued jobs run."""
    search_count: int = 0

    def upload(self, file, name, *, external=None, **extra_fields):
        content = f"path:{external}".encode() if external else file.read_bytes()
        self.names[key := str(uuid.uuid4())] = name
        self.assets[key] = {
            **TIMES,
            **dict.fromkeys(["fileCreatedAt", "fileModifiedAt", "localDateTime"], NOW),
            **dict.fromkeys(["isArchived", "isEdited", "isFavorite", "isOffline"], False),
            **dict.fromkeys(["duration", "height", "width", "thumbhash"]),
            **{"id": key, "ownerId": ME, "libraryId": LIBRARY if external else None},
            **{"type": "IMAGE", "visibility": "timeline", "hasMetadata": True, "isTrashed": False},
            "checksum": base64.b64encode(hashlib.sha1(content).digest()).decode(),
            "originalFileName": file.name,
            "originalPath": external or f"/data/upload/{key}{file.suffix}",
            "exifInfo": {"fileSizeInByte": file.stat().st_size},
            **extra_fields,
        }
        return key

    def get_asset_id(self, name):
        return next(key for key, asset_name in self.names.items() if asset_name == name)

    def find_album(self, start):
        (album,) = (
            candidate
            for candidate in self.albums.values()
            if candidate["albumName"].startswith(start)
        )
        return album

    def get_snapshot(self):
        """Run all jobs, and return each album's name, cover and photos, and each tag's photos."""
        self.run_jobs()

        def get_sorted_names(keys):
            return sorted(map(self.names.get, keys))

        albums = [
            (
                album["albumName"],
                self.names.get(album["albumThumbnailAssetId"]),
                get_sorted_names(album["assets"]),
            )
            for album in self.albums.values()
        ]
        return sorted(albums), {
            tag["value"]: get_sorted_names(tag["assets"]) for tag in self.tags.values()
        }

    def search(self, _, body):
        self.search_count += 1
        if self.search_count > self.job_delay:
            self.run_jobs()
        uses_filter = self.version >= 3.2 and bool(FILTER_FIELDS & body.keys())
        if uses_filter and (deprecated_fields := DEPRECATED_FIELDS & body.keys()):
            raise BadRequestError(
                f"Deprecated field {min(deprecated_fields)} cannot be combined with filter"
            )
        keys = [key for key, asset in self.assets.items() if asset["visibility"] != "locked"]
        if uses_filter:
            conditions = {name: ids["any"] for name, ids in body.get("filter", {}).items()}
            assert conditions.keys() <= {"albumIds", "tagIds"}
        else:
            conditions = body
            keys = [k for k in keys if body.get("withDeleted") or not self.assets[k]["isTrashed"]]
            if visibility := body.get("visibility", self.version < 3 and "timeline"):
                keys = [key for key in keys if self.assets[key]["visibility"] == visibility]
        for album_id in conditions.get("albumIds", ()) if self.version >= 2 else ():
            keys = [key for key in keys if key in self.albums[album_id]["assets"]]
        for tag_id in conditions.get("tagIds", ()):
            prefix = self.tags[tag_id]["value"] + "/"
            subtree = [tag for tag in self.tags.values() if f"{tag['value']}/".startswith(prefix)]
            keys = [key for key in keys if any(key in tag["assets"] for tag in subtree)]
        size = min(body["size"], self.page_size)
        page = int(body.get("cursor" if uses_filter else "page", 1))
        items = [self.assets[key] for key in keys[(page - 1) * size : page * size]]
        items = items if body.get("withExif") else [{**item, "exifInfo": None} for item in items]
        empty = {"count": 0, "total": 0, "facets": [], "items": []}
        assets = empty | {"count": len(items), "items": items, "nextPage": None}
        assets |= {"nextCursor": None} if self.version >= 3.2 else {}
        if page * size < len(keys):
            assets["nextCursor" if uses_filter else "nextPage"] = str(page + 1)
        return {"albums": empty, "assets": assets}

    def run_jobs(self):
        """Extract metadata, which replaces each asset's tags with those in its sidecar."""
        for key, tag_ids in self.jobs.items():
            for tag_id, tag in self.tags.items():
                other_assets = [other_key for other_key in tag["assets"] if other_key != key]
                tag["assets"] = [*other_assets, key] if tag_id in tag_ids else other_assets
            updated_at = datetime.fromisoformat(self.assets[key]["updatedAt"]) + timedelta(
                seconds=1
            )
            self.assets[key]["updatedAt"] = f"{updated_at:%Y-%m-%dT%H:%M:%S}.000Z"
        self.jobs, self.search_count = {}, 0

    def change_tags(self, asset_id, new_ids, old_ids=()):
        """Apply one request to an asset, and return whether it changed anything.

        Only the first of several requests before `run_jobs` reaches the sidecar: in Immich, the
        sidecar job unlocks the tags that a concurrent request has just locked.
        """
        before = {key for key, tag in self.tags.items() if asset_id in tag["assets"]}
        after = before.union(new_ids).difference(old_ids)
        if after == before or self.assets[asset_id]["ownerId"] != ME:
            return False
        for tag_id in after - before:
            self.tags[tag_id]["assets"].append(asset_id)
        for tag_id in before - after:
            self.tags[tag_id]["assets"].remove(asset_id)
        self.jobs.setdefault(asset_id, sorted(before if asset_id in self.read_only_ids else after))
        self.search_count = 0
        return True

    def get_current_user(self, *_):
        null_fields = [
            "deletedAt",
            "license",
            "quotaSizeInBytes",
            "quotaUsageInBytes",
            "storageLabel",
        ]
        extra_fields = {"clusterGroupId": ME, "isAdmin": False, "oauthId": "", "status": "active"}
        return (
            USER
            | TIMES
            | dict.fromkeys(null_fields)
            | extra_fields
            | {"shouldChangePassword": False}
        )

    def list_albums(self, *_):
        return [self.update_album(key, {}) for key in self.albums]

    def show_album(self, key, _):
        validate_model("AlbumResponseDto", album := self.update_album(key, {}))
        album_assets = [self.assets[asset_id] for asset_id in self.albums[key]["assets"]]
        return album | ({"assets": album_assets} if self.version < 3 else {})

    def create_album(self, _, body):
        key = str(uuid.uuid4())
        self.albums[key] = {
            **TIMES,
            **{"id": key, "assets": [], "albumThumbnailAssetId": None},
            **{"albumName": body["albumName"], "description": body.get("description", "")},
            **{"shared": False, "hasSharedLink": False, "isActivityEnabled": True},
            "albumUsers": [{"role": "owner", "user": USER}],
        }
        self.add_assets(key, {"ids": body.get("assetIds", [])})
        return self.update_album(key, {})

    def update_album(self, key, body):
        album = self.albums[key]
        if "albumThumbnailAssetId" in body:
            album["assets"].index(body["albumThumbnailAssetId"])
        album |= body
        active_asset_ids = [key for key in album["assets"] if not self.assets[key]["isTrashed"]]
        if album["albumThumbnailAssetId"] not in active_asset_ids:
            album["albumThumbnailAssetId"] = max(
                active_asset_ids, key=lambda key: self.assets[key]["fileCreatedAt"], default=None
            )
        count = len(active_asset_ids)
        return {name: album[name] for name in album.keys() - {"assets"}} | {"assetCount": count}

    def delete_album(self, key, _):
        del self.albums[key]

    def add_assets(self, key, body):
        album_assets = self.albums[key]["assets"]
        outcomes = [
            _format_bulk_result(asset_id, asset_id not in album_assets, "duplicate")
            for asset_id in body["ids"]
        ]
        album_assets += [asset_id for asset_id in body["ids"] if asset_id not in album_assets]
        return outcomes

    def remove_assets(self, key, body):
        outcomes = _remove_assets(self.albums[key], body["ids"])
        self.update_album(key, {})
        return outcomes

    def list_tags(self, *_):
        return [
            TIMES | {"id": key, "name": tag["value"].split("/")[-1], "value": tag["value"]}
            for key, tag in self.tags.items()
        ]

    def upsert_tags(self, _, body):
        for parts in (value.split("/") for value in body["tags"]):
            for value in ("/".join(parts[: end + 1]) for end in range(len(parts))):
                key = str(uuid.UUID(bytes=hashlib.sha1(value.encode()).digest()[:16], version=4))
                self.tags.setdefault(key, {"value": value, "assets": []})
        return [tag for tag in self.list_tags() if tag["value"] in body["tags"]]

    def tag_assets(self, _, body):
        return {"count": sum(self.change_tags(key, body["tagIds"]) for key in body["assetIds"])}

    def untag_assets(self, tag_id, body):
        return [
            _format_bulk_result(key, self.change_tags(key, (), [tag_id]), "not_found")
            for key in body["ids"]
        ]

    def delete_tag(self, key, _):
        child_prefix = self.tags.pop(key)["value"] + "/"
        self.tags = {
            k: tag for k, tag in self.tags.items() if not tag["value"].startswith(child_prefix)
        }


def _format_bulk_result(key, succeeded, error):
    return {"id": key, "success": succeeded} | ({} if succeeded else {"error": error})


def _remove_assets(collection, keys):
    outcomes = [_format_bulk_result(key, key in collection["assets"], "not_found") for key in keys]
    collection["assets"] = [key for key in collection["assets"] if key not in keys]
    return outcomes


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle_request(self):
        server, path = self.server, self.path.removeprefix("/api")
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        server.requests.append(route := f"{self.command} {ID.sub('ID', path)}")
        server.headers.append(self.headers)
        try:
            status, response, headers = server.intercept(
                route, lambda: self.dispatch_request(route, path, body)
            )
        except Exception as error:
            server.faults.append(error)
            status, response, headers = 418, {"message": repr(error)}, {}
        if not status:
            self.close_connection = True
            return
        content = b"" if response is None else json.dumps(response).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def dispatch_request(self, route, path, body):
        permission, request_model, response_model, method = ROUTES[route].split()
        if self.headers["x-api-key"] != KEY:
            return 401, {"message": "Invalid API key"}, {}
        if permission in self.server.denied:
            return 403, {"message": f"Missing required permission: {permission}"}, {}
        if request_model != "-":
            validate_model(request_model, body)
        try:
            response = getattr(self.server.immich, method)(next(iter(ID.findall(path)), None), body)
        except BadRequestError as error:
            return 400, {"message": [str(error)]}, {}
        if response_model != "-":
            validate_model(response_model, response)
        return 204 if response is None else 201 if route == "POST /albums" else 200, response, {}

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request  # noqa: N815

    def log_message(self, *_):
        pass


class FakeImmichServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.immich = f"http://127.0.0.1:{self.server_port}", Immich()
        self.requests, self.headers, self.faults, self.denied = [], [], [], set()
        self.intercept = lambda route, serve: serve()
        """Gives the status, the reply and the headers. With no status, the connection is cut."""

    def list_write_requests(self):
        return [route for route in self.requests if not route.startswith(("GET", "POST /search"))]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        assert not self.faults
