"""Time `albumevents serve` on a synthetic library: start-up, the page, search and corrections.

Generating the library takes a few minutes. With --directory it is kept and reused.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests
from runs import run_in_subprocess, run_workflow
from scale import generate_library

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from server_support import parse_data_chunk

QUERIES = ["a birthday cake", "Outing 10056", "snow in 2019", "IMG_0001234", "dog on a beach"]
# Each correction is timed this many times, and the slowest is reported.
REPEAT_COUNT = 3


class ServerClient:
    """An HTTP client of a running server, which also samples the server's memory."""

    def __init__(self, process, address):
        self.process, self.address, self.session = process, address, requests.Session()
        self.session.trust_env = False
        self.peak_rss = self.peak_total_rss = 0
        threading.Thread(target=self._sample_memory, daemon=True).start()

    def _sample_memory(self):
        while self.process.poll() is None:
            with suppress(psutil.Error):
                server_rss, *children_rss = (
                    process.memory_info().rss
                    for process in (self.process, *self.process.children())
                )
                self.peak_rss = max(self.peak_rss, server_rss)
                self.peak_total_rss = max(self.peak_total_rss, server_rss + sum(children_rss))
            time.sleep(0.1)

    def send_request(self, path, method="GET", **options):
        response = self.session.request(method, self.address + path, **options)
        assert response.ok, response.text
        return response

    def time_action(self, action):
        """Call `action`, and return its seconds and the server's CPU seconds."""
        start, cpu_start = time.perf_counter(), sum(self.process.cpu_times()[:2])
        action()
        return time.perf_counter() - start, sum(self.process.cpu_times()[:2]) - cpu_start

    def time_change(self, path, method, **options):
        """Time a correction request together with the fetch of the updated overview."""
        return self.time_action(
            lambda: (self.send_request(path, method, **options), self.send_request("library.json"))
        )

    def wait_for_tables(self):
        while not (status := self.send_request("status").json())["tables_current"]:
            assert not status["problem"], status
            time.sleep(0.2)

    def list_photos(self, group):
        rows = (
            row
            for name in group["pieces"]
            for row in parse_data_chunk(self.send_request(name).text)
        )
        return [{key: row[key] for key in ("path", "photo_hash")} for row in rows]


@contextmanager
def start_server(results):
    """Serve `results`; yield a client, and the start-up's seconds and CPU seconds."""
    command = [sys.executable, "-m", "albumevents.cli", "serve", "--results", results]
    start, options = time.perf_counter(), ["--no-browser", "--port", "0"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with psutil.Popen([*command, *options], **output) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, "The server did not start."
            yield (
                ServerClient(process, address),
                (time.perf_counter() - start, process.cpu_times().user),
            )
        finally:
            process.kill()


def create_action_factories(server, albums):
    """Return functions that build a correction, by title. Each call consumes new `albums`."""

    def get_album_reference(group=None):
        group = group or next(albums)
        return {"album": group["album"], "photo": group["cover"]}

    def create_unique_name():
        return f"regatta {uuid.uuid4().hex[:6].translate(dict(enumerate('ghijklmnop', 48)))}"

    def create_event_action(value):
        return {"kind": "label", "field": "event", "value": value, "album": get_album_reference()}

    def create_photo_action(kind):
        photos = server.list_photos(group := next(albums))
        return {
            "kind": kind,
            "album": get_album_reference(group),
            "photo": photos[len(photos) // 2],
        }

    def take_photos(count):
        photos = []
        while len(photos) < count:
            photos += server.list_photos(next(albums))
        return photos[:count]

    repeated_name = create_unique_name()
    return {
        "An album's event, with propagation": lambda: create_event_action("wedding"),
        "A new custom event each time": lambda: create_event_action(create_unique_name()),
        "The same custom event each time": lambda: create_event_action(repeated_name),
        "The scene of 10 photos": lambda: (
            {"kind": "label", "field": "scene", "value": "coast", "photos": take_photos(10)}
        ),
        "Move 200 photos": lambda: {
            "kind": "move",
            "photos": take_photos(200),
            "to": get_album_reference(),
        },
        "Merge": lambda: {
            "kind": "merge",
            "album": get_album_reference(),
            "into": get_album_reference(),
        },
        "Split": lambda: create_photo_action("split"),
        "Rename": lambda: {
            "kind": "rename",
            "album": get_album_reference(),
            "name": create_unique_name(),
        },
        "Set the cover": lambda: create_photo_action("cover"),
        "Not an album": lambda: {"kind": "dissolve", "album": get_album_reference()},
    }


def print_slowest(title, *timings):
    seconds, cpu_seconds = max(timings)
    print(f"| {title} | {seconds:.2f} | {cpu_seconds:.2f} |", flush=True)


def measure_server(results):
    print("| | Seconds | The server's CPU seconds |\n|---|---|---|")
    with start_server(results) as (server, start_up):
        print_slowest("Start, until the address is printed", start_up)
        print_slowest("The first page", server.time_action(lambda: server.send_request("")))
        searches = (
            server.time_action(
                lambda query=query: server.send_request("search", params={"q": query})
            )
            for query in QUERIES
        )
        print_slowest("The first search", next(searches))
        print_slowest("A later search", *searches)

        groups = [
            group
            for group in server.send_request("library.json").json()["groups"]
            if group["album"]
        ]
        typical_albums = iter([group for group in groups if 20 <= group["photos"] <= 200][::5])
        correction_ids = []
        for title, action in create_action_factories(server, typical_albums).items():
            correction_ids += (ids := [uuid.uuid4().hex for _ in range(REPEAT_COUNT)])
            bodies = ({"id": correction_id, **action()} for correction_id in ids)
            print_slowest(
                title, *(server.time_change("corrections", "POST", json=body) for body in bodies)
            )
        largest_group = max(groups, key=lambda group: group["photos"])
        action = create_action_factories(server, itertools.repeat(largest_group))[
            "Set the cover"
        ]() | {"id": "largest"}
        title = f"Set the cover of the largest album, of {largest_group['photos']:,} photos"
        print_slowest(title, server.time_change("corrections", "POST", json=action))
        print_slowest(
            "Undo",
            *(
                server.time_change(f"corrections/{correction_id}", "DELETE")
                for correction_id in correction_ids[::REPEAT_COUNT]
            ),
        )
        print_slowest(
            "A search after a correction",
            server.time_action(lambda: server.send_request("search?q=fireworks")),
        )
        server.wait_for_tables()
        server.send_request("corrections/largest", "DELETE")
        print_slowest(
            "From a correction until the tables have it", server.time_action(server.wait_for_tables)
        )
        server.send_request(f"corrections/{correction_ids[1]}", "DELETE")
        peaks = server.peak_rss / 1e9, server.peak_total_rss / 1e9
    with start_server(results) as (_, start_up):
        print_slowest("Start after a kill, with the tables behind", start_up)
    print("\nPeak memory: {:.2f} GB, and {:.2f} GB with the process that writes.".format(*peaks))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=100_000)
    parser.add_argument("--directory", type=Path, help="where to keep the library")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = (options.directory or Path(temp_directory)).absolute()
        photos, results = directory / "photos", directory / "results"
        if not photos.exists():
            run_in_subprocess(generate_library, options.photos, photos, results / "features", False)
        for path in results.glob("corrections.*"):
            path.unlink()
        run_workflow("all", photos=photos, results=results)
        measure_server(results)


if __name__ == "__main__":
    main()
