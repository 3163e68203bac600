"""Build results without Snakemake, and serve them in this process or another."""

import json
import os
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import replace

from waitress.server import create_server

from albumevents.config import load_settings
from albumevents.pipeline.artifacts import (
    CATALOG,
    NETWORKS,
    SKIPPED,
    MemoryArtifacts,
    get_network_paths,
)
from albumevents.pipeline.planning import build_run_context, prepare_results
from albumevents.pipeline.runner import get_upstream_stages, run_pipeline
from albumevents.pipeline.snapshot import RunSnapshot
from albumevents.server.app import create_app
from albumevents.server.library import LiveLibrary
from albumevents.server.writer import write_results
from albumevents.storage import layout
from albumevents.storage.files import write_json
from albumevents.storage.tables import write_table

SECRET = "0123456789abcdef" * 2


def save_snapshot(photos, results, **settings):
    """Write what a run leaves for the server, which is everything but the tables."""
    context = build_run_context(load_settings({"photos": photos, "results": results, **settings}))
    context = replace(context, stores_thumbnails=True)
    prepare_results(context)
    run_pipeline(context, artifacts := MemoryArtifacts(), get_upstream_stages("export_tables"))
    for role, network in artifacts.get(NETWORKS).items():
        network.save(results.joinpath(*get_network_paths(context, role)))
    RunSnapshot.from_artifacts(context, artifacts, artifacts.get(CATALOG)).save()
    for table in (CATALOG, SKIPPED):
        write_table(artifacts.get(table), results / table.path)
    if not (results / layout.RECORD).exists():
        write_json(context.provenance, results / layout.RECORD)


def make_results(photos, results, **settings):
    """Write the snapshot and the tables, without a gallery, and return their `LiveLibrary`."""
    save_snapshot(photos, results, **settings)
    library = LiveLibrary(results, write_results)
    assert library.write_tables(), library.get_status()
    return library


class Client:
    """Sends the requests of the gallery page to `library`, within this process."""

    def __init__(self, library):
        self.library = library
        self.app = create_app(library, SECRET, ["127.0.0.1", "localhost"]).test_client()

    def send_request(self, path, method="GET", **options):
        return self.app.open(f"/{SECRET}/{path}", method=method, **options)

    def get(self, path):
        response = self.send_request(path)
        assert response.status_code == 200, response.text
        return response.json if response.is_json else response.text

    def add_correction(self, kind, **action):
        """Post a correction of this `kind`, and return its id."""
        action = {"id": uuid.uuid4().hex, "kind": kind, **action}
        response = self.send_request("corrections", "POST", json=action)
        assert response.status_code == 200, response.text
        return action["id"]

    def undo_correction(self, key):
        assert self.send_request(f"corrections/{key}", "DELETE").status_code == 200

    def get_groups(self):
        """Return each summary by album or month, with the columns of its photos under `rows`."""
        groups = self.get("library.json")["groups"]
        for group in groups:
            group["rows"] = [
                row for name in group["pieces"] for row in parse_data_chunk(self.get(name))
            ]
        return {group["album"] or group["month"]: group for group in groups}

    def get_album_reference(self, name):
        """Return the reference by which an action identifies the album `name`."""
        return {"album": name, "photo": self.get_groups()[name]["cover"]}

    def get_photo_references(self, name):
        return [
            {key: row[key] for key in ("path", "photo_hash")}
            for row in self.get_groups()[name]["rows"]
        ]


def parse_data_chunk(chunk):
    columns = json.loads(chunk[chunk.index("{") : chunk.rindex("}") + 1])
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@contextmanager
def serve_in_thread(library):
    """Serve `library` in a thread, without the background tasks, and yield its URL."""
    server = create_server(create_app(library, SECRET, ["127.0.0.1"]), host="127.0.0.1", port=0)
    threading.Thread(target=server.run, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.effective_port}/{SECRET}/"
    finally:
        server.close()


@contextmanager
def run_serve_command(results, *options, **environment):
    """Start `albumevents serve`, and yield the process and the URL that it prints."""
    arguments = [sys.executable, "-m", "albumevents.cli", "serve", "--results", results, *options]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result
