"""A fake Flickr API and image host on the loopback address, with fault injection."""

import json
import math
import re
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from urllib.parse import parse_qsl

from synthetic_flickr import Picture, format_nsid

SECRET = "9d1c7e55b0a2f3e4"
NOT_AVAILABLE = "Sorry, the Flickr API service is not currently available."
SHARED_FAULTS = ("429", "500", "502", "html", "stall", "hang up", "cut")
FAULTS = {
    "api": (*SHARED_FAULTS, "code 105", "code 201", "code 0"),
    "image": (*SHARED_FAULTS, "cut without a length"),
}
LICENCES = {0: "All Rights Reserved", 4: "CC BY 2.0", 1: "CC BY-NC-SA 2.0", 14: "CC BY-NC 4.0"}
LICENCES |= {2: "CC BY-NC 2.0", 9: "Public Domain Dedication (CC0)"}
# Optional response fields, with their default values.
OPTIONAL = {"contact": [], "photoset": [], "photo": [], "datetakenunknown": 0, "tags": ""}


class FailError(Exception):
    """An error code and its message, which Flickr sends under HTTP 200."""


class FakeFlickrServer(ThreadingHTTPServer):
    """`world.get(number)` gives a `Person`, or None."""

    def __init__(self, world):
        super().__init__(("127.0.0.1", 0), Handler)
        self.world = world
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.key = f"stand-in-{self.server_port}-5f0c2b7a41d9e8c3"
        self.environment = {"FLICKR_API_KEY": self.key, "FLICKR_API_SECRET": SECRET}
        self.page_size = 1000
        self.quirks = None
        """A `Random`, to spell numbers either way and leave out what may be missing."""
        self.fault = lambda kind, subject: None
        """Names the fault for a request, if any."""
        self.stall_seconds = 1.0
        self.retry_after = None
        self.requests, self.times, self.faults = [], [], Counter()
        self._pictures = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(
            sys.exception(), ConnectionError
        ):  # Ignore clients that time out or are killed.
            super().handle_error(request, address)

    def enable_faults(self, rate, seed=0):
        """Enable all response variants, and inject faults into the fraction `rate` of requests."""
        random, fault_counts = Random(seed), Counter()

        def choose_fault(kind, subject):
            if random.random() >= rate:
                return None
            fault_counts[kind] += 1
            return FAULTS[kind][fault_counts[kind] % len(FAULTS[kind])]

        self.fault, self.quirks, self.page_size = choose_fault, Random(seed), 5

    def list_requested_subjects(self, method):
        """Return the subjects of the requests for `method`, in order."""
        return [subject for name, subject, _ in self.requests if name == method]

    def handle_api_call(self, method, form):
        try:
            response = getattr(self, "_" + re.sub("(?=[A-Z])", "_", method).lower())(form)
        except FailError as error:
            return {"stat": "fail", "code": error.args[0], "message": error.args[1]}
        return {**(self._randomize_types(response) if self.quirks else response), "stat": "ok"}

    def find_picture(self, path):
        return self._pictures.get(path.split("/")[-1].split("_")[0])

    def _get_info(self, form):
        entries = [{"id": n, "name": name, "url": f"licence/{n}"} for n, name in LICENCES.items()]
        return {"licenses": {"license": entries}}

    def _find_by_username(self, form):
        return self._format_user(re.fullmatch(r"Person (\d+)", form["username"]))

    def _lookup_user(self, form):
        return self._format_user(re.search(r"flickr\.com/\w+/alias(\d+)", form["url"]))

    def _get_public_list(self, form):
        contacts, paging = self._paginate_items(self._get_person(form, 1).contacts, form, 1000)
        entries = [
            {"nsid": format_nsid(n), "username": f"Person {n}", "ignored": 0} for n in contacts
        ]
        return {"contacts": {**paging, "contact": entries}}

    def _get_list(self, form):
        photosets, paging = self._paginate_items(self._get_person(form, 1).sets, form, 500)
        entries = []
        for entry in photosets:
            item = {"id": entry.id, "photos": entry.size, "videos": entry.videos}
            item |= {"title": {"_content": entry.title}, "description": {"_content": "<b>x</b>"}}
            if "license" in form.get("primary_photo_extras", "").split(",") and entry.size:
                item["primary_photo_extras"] = {"license": entry.picture(0).licence}
            entries.append(item)
        return {"photosets": {**paging, "photoset": entries}}

    def _get_photos(self, form):
        photosets = (s for s in self._get_person(form, 2).sets if str(s.id) == form["photoset_id"])
        if not (result := next(photosets, None)) or result.deleted:
            raise FailError(1, "Photoset not found")
        media = [("photo", photo_spec) for photo_spec in result.pictures]
        if form.get("media") != "photos" or self.quirks:
            media += [
                ("video", Picture(n + 1, "0000-00-00 00:00:00")) for n in range(result.videos)
            ]
        media, paging = self._paginate_items(media, form, 500)
        entries = [self._format_photo(*entry, form.get("extras", "").split(",")) for entry in media]
        root = {"id": result.id, "owner": form["user_id"], "title": result.title, "photo": entries}
        return {"photoset": {**paging, **root, "ownername": f"Person {form['user_id'][:-4]}"}}

    def _format_photo(self, media_type, photo_spec, extras):
        self._pictures[str(photo_spec.id)] = photo_spec
        has_coordinates = any(photo_spec.coordinates)
        fields_by_extra = {
            "license": {"license": photo_spec.licence},
            "tags": {"tags": photo_spec.tags},
            "media": {"media": media_type, "media_status": "ready"},
            "date_taken": {
                "datetaken": photo_spec.taken,
                "datetakengranularity": photo_spec.granularity,
                "datetakenunknown": int(photo_spec.date_unknown),
            },
            "geo": {
                "latitude": photo_spec.coordinates[0],
                "longitude": photo_spec.coordinates[1],
                "accuracy": photo_spec.accuracy if has_coordinates else 0,
            },
        }
        for size in photo_spec.sizes:
            fields_by_extra[f"url_{size}"] = {
                f"url_{size}": f"{self.origin}/65535/{photo_spec.id}_{size}.jpg"
            }
        item = {"id": photo_spec.id, "secret": "ab12", "title": photo_spec.title, "ispublic": 1}
        return item | {
            key: v for extra in extras for key, v in fields_by_extra.get(extra, {}).items()
        }

    def _format_user(self, match):
        if not (match and self.world.get(int(match[1]))):
            raise FailError(1, "User not found")
        return {
            "user": {"id": format_nsid(match[1]), "username": {"_content": f"Person {match[1]}"}}
        }

    def _get_person(self, form, code):
        if not (person := self.world.get(int(form["user_id"].partition("@")[0]))):
            raise FailError(code, "User not found")
        return person

    def _paginate_items(self, items, form, max_page_size):
        size = min(int(form.get("per_page", max_page_size)), max_page_size, self.page_size)
        page, pages = int(form.get("page", 1)), math.ceil(len(items) / size)
        paging = {"page": page, "pages": pages, "perpage": size, "total": len(items)}
        return items[(page - 1) * size : page * size], paging

    def _randomize_types(self, value):
        if isinstance(value, list):
            return [self._randomize_types(entry) for entry in value]
        if isinstance(value, dict):
            optional_keys = {
                key for key, v in value.items() if key in OPTIONAL and v == OPTIONAL[key]
            }
            retained_keys = (
                key for key in value if key not in optional_keys or self.quirks.random() < 0.5
            )
            return {key: self._randomize_types(value[key]) for key in retained_keys}
        return str(value) if self.quirks.random() < 0.5 else value


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        method = form["method"].rpartition(".")[2]
        subjects = (
            form[key] for key in ("photoset_id", "user_id", "username", "url") if key in form
        )
        fault = self._record_request("api", method, next(subjects, ""), form.get("page"))
        key = re.search('oauth_consumer_key="(.*?)"', self.headers["Authorization"])[1]
        if key != self.server.key:
            response = {"stat": "fail", "code": 100, "message": f"Invalid API Key ({key})"}
        elif fault and fault.startswith("code"):
            response = {"stat": "fail", "code": int(fault[5:]), "message": NOT_AVAILABLE}
        else:
            response = self.server.handle_api_call(method, form)
        self._send_with_fault(fault, json.dumps(response).encode())

    def do_GET(self):
        assert "Authorization" not in self.headers
        fault = self._record_request("image", "image", self.path, None)
        photo_spec = self.server.find_picture(self.path)
        if photo_spec and photo_spec.file == "valid":
            self._send_with_fault(fault, photo_spec.encode_jpeg())
        elif photo_spec and isinstance(photo_spec.file, str):
            self._send(302, b"", Location=photo_spec.file)
        else:
            self._send(photo_spec.file if photo_spec else 404, b"<html>No.</html>")

    def log_message(self, *arguments):
        pass

    def _record_request(self, kind, method, subject, page):
        self.server.requests.append((method, subject, page))
        self.server.times.append(time.time())
        if fault := self.server.fault(kind, subject):
            self.server.faults[kind, fault] += 1
        return fault

    def _send_with_fault(self, fault, body):
        # An error page that quotes the request, as a proxy's may.
        page = f"<html>Bad panda. {self.headers.get('Authorization')}</html>".encode()
        match fault:
            case "429" | "500" | "502":
                retry_after = self.server.retry_after
                self._send(
                    int(fault), page, **({"Retry-After": retry_after} if retry_after else {})
                )
            case "html":
                self._send(200, page)
            case "stall":
                time.sleep(self.server.stall_seconds)
            case "cut":
                self._send(200, body[:-40], length=len(body))
            case "cut without a length":
                self._send(200, body[:-40], length=0)
            case "hang up":
                pass
            case _:
                self._send(200, body)
                return
        self.close_connection = True

    def _send(self, status, body, length=None, **headers):
        self.send_response(status)
        if length != 0:
            self.send_header("Content-Length", str(length or len(body)))
        if status >= 400:
            self.send_header("Connection", "close")
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
