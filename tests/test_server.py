"""The server: authorisation, media, and its interaction with runs, manual edits and kills."""

import json
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest
from server_support import (
    SECRET,
    Client,
    make_results,
    run_serve_command,
    save_snapshot,
    wait_until,
)
from support import create_image, make_library, read_csv, save_image

from albumevents import cli
from albumevents.config import load_settings
from albumevents.errors import UserError
from albumevents.exports.results import Results
from albumevents.outputs.gallery.thumbnail_files import get_thumbnail_path
from albumevents.pipeline.saved_settings import resolve_settings
from albumevents.server import app, server
from albumevents.server.library import LiveLibrary
from albumevents.server.results import find_served_directory
from albumevents.server.writer import write_results
from albumevents.storage.arrays import save_tree
from albumevents.storage.files import compute_file_hash, write_json
from albumevents.storage.layout import SNAPSHOT

pytestmark = pytest.mark.slow

HTML = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def library_directory(tmp_path_factory, tiny_model):
    directory = tmp_path_factory.mktemp("served")
    photos = make_library(directory / "photos", ["a", "b", HTML])
    save_image(create_image(7), photos / "a/scan.tiff")
    (photos / "a/notes.txt").write_text("private")
    make_results(photos, directory / "results", backbone=str(tiny_model))
    return directory


@pytest.fixture
def results(library_directory, tmp_path):
    """A copy of the results, which also tests that the directory can be moved."""
    return shutil.copytree(library_directory / "results", tmp_path / "results")


def open_client(results):
    return Client(LiveLibrary(results, write_results))


@pytest.fixture
def client(results):
    return open_client(results)


def read_titles(results):
    return {row["title"] for row in read_csv(results / "albums.csv")}


def rename_album(client, album, name):
    return client.add_correction("rename", album=client.get_album_reference(album), name=name)


def test_server_rejects_foreign_hosts_origins_and_secrets(client, results):
    action = {"id": "1", "kind": "dissolve", "album": client.get_album_reference("a")}
    for headers, status in [
        ({"Host": "photos.example"}, 400),
        ({"Host": "localhost.example"}, 400),
        ({"Origin": "http://photos.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        assert client.send_request("status", headers=headers).status_code == status
        assert (
            client.send_request("corrections", "POST", json=action, headers=headers).status_code
            == status
        )
    for path in ("/", "/status", f"/{SECRET[:-1]}/", f"/{SECRET}0/library.json", "/é/"):
        response = client.app.get(path, follow_redirects=True)
        assert (response.status_code, list(response.json)) == (403, ["error"])
    assert not (results / "corrections.csv").exists()

    page = client.send_request("", headers={"Origin": "http://localhost"})
    assert page.status_code == 200
    assert HTML not in page.text
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert page.headers["X-Content-Type-Options"] == "nosniff"
    assert page.headers["Referrer-Policy"] == "no-referrer"


def test_invalid_request_returns_an_error_and_saves_nothing(client, results):
    valid = {"id": "1", "kind": "rename", "album": client.get_album_reference("a"), "name": "Oslo"}
    for options, status, expected_text in [
        ({"data": json.dumps(valid), "content_type": "text/plain"}, 415, "application/json"),
        ({"data": "{", "content_type": "application/json"}, 400, "JSON"),
        ({"data": "[" * 100_000, "content_type": "application/json"}, 400, "JSON"),
        ({"data": " " * (app.MAX_BODY_BYTES + 1), "content_type": "application/json"}, 413, ""),
        ({"json": [valid]}, 400, "object"),
        ({"json": valid | {"name": " "}}, 400, "blank"),
        ({"json": valid | {"name": "\ud800"}}, 400, "JSON"),
        ({"json": valid | {"album": valid["album"] | {"album": "b"}}}, 409, "have changed"),
    ]:
        response = client.send_request("corrections", "POST", **options)
        assert (response.status_code, expected_text in response.json["error"]) == (status, True), (
            response.json
        )
    assert not (results / "corrections.csv").exists()
    assert "empty" in client.send_request("search?q=+").json["error"]


def test_internal_error_is_logged_without_the_secret(client, monkeypatch, caplog):
    monkeypatch.setattr(client.library, "get_status", lambda: 1 / 0)
    assert client.send_request("status").status_code == 500
    assert "ZeroDivisionError" in caplog.text
    assert SECRET not in caplog.text


def test_only_catalogued_files_are_served(client, library_directory):
    jpeg, tiff, notes = (
        library_directory / "photos/a" / name for name in ("0.jpg", "scan.tiff", "notes.txt")
    )
    part = client.send_request(
        f"originals/{compute_file_hash(jpeg)}", headers={"Range": "bytes=2-9"}
    )
    assert (part.status_code, part.mimetype) == (206, "image/jpeg")
    assert part.data == jpeg.read_bytes()[2:10]
    out_of_range_response = client.send_request(
        f"originals/{compute_file_hash(jpeg)}", headers={"Range": "bytes=999999-"}
    )
    assert out_of_range_response.status_code == 416
    assert (
        client.send_request(f"originals/{compute_file_hash(tiff)}").mimetype
        == "application/octet-stream"
    )
    assert client.send_request(f"previews/{compute_file_hash(tiff)}").data.startswith(b"\xff\xd8")
    names = [
        compute_file_hash(notes),
        compute_file_hash(jpeg)[:16] + "0" * 48,
        "a/0.jpg",
        "..%2Fcatalog.parquet",
    ]
    for kind in ("originals", "previews", "assets", "data", "thumbnails/00"):
        assert {client.send_request(f"{kind}/{name}").status_code for name in names} == {404}
    assert client.send_request("work/secret").status_code == 404


def test_unmounted_library_can_be_viewed_and_corrected(tmp_path, tiny_model):
    photos, results = make_library(tmp_path / "photos", ["a"]), tmp_path / "results"
    make_results(photos, results, backbone=str(tiny_model))
    key = compute_file_hash(photos / "a/0.jpg")
    thumbnail_path = save_image(
        create_image(1), get_thumbnail_path(results / "gallery/thumbnails", key)
    )
    photos.rename(tmp_path / "elsewhere")
    client = open_client(results)
    assert client.send_request(f"previews/{key}").data == thumbnail_path.read_bytes()
    assert client.send_request(f"originals/{key}").status_code == 404
    rename_album(client, "a", "Oslo")
    assert client.library.write_tables()
    assert read_titles(results) == {"Oslo"}
    assert client.get("search?q=oslo")["albums"] == ["Oslo"]


def test_write_tables_updates_the_tables_and_their_record(client, results):
    marker_directory = results / "work/done"
    (marker_directory / "export_tables").touch()
    with (results / "albums.csv").open("a") as file:
        file.write("my note\n")
    rename_album(client, "a", "Oslo")
    assert not client.get("status")["tables_current"]
    assert client.library.write_tables()
    assert client.get("status")["tables_current"]
    assert "Oslo" in Results.load(results).albums["title"].to_pylist()  # Validates provenance.
    assert ["my note" in path.read_text() for path in results.glob("edited/*")] == [True]
    assert not (marker_directory / "export_tables").exists()


def test_write_tables_updates_a_record_with_outdated_corrections(client, results):
    """As after a run that was planned just before a correction, and then read it."""
    original_provenance = (results / "provenance.json").read_bytes()
    rename_album(client, "a", "Oslo")
    client.library.write_tables()
    (results / "provenance.json").write_bytes(original_provenance)
    assert not client.get("status")["tables_current"]
    client.library.write_tables()
    Results.load(results)


def test_write_failure_is_reported_and_retried(client, results):
    rename_album(client, "a", "Oslo")
    shutil.rmtree(results / "corrected")
    (results / "corrected").touch()
    assert not client.library.write_tables()
    assert "tables cannot be updated" in client.get("status")["problem"]
    (results / "corrected").unlink()
    assert client.library.write_tables()
    assert (client.get("status")["problem"], "Oslo" in read_titles(results)) == (None, True)


def test_write_tables_requires_a_restart_after_an_upgrade(client, monkeypatch):
    rename_album(client, "a", "Oslo")
    monkeypatch.setattr("albumevents.server.library.digest_package", lambda: "newer")
    assert not client.library.write_tables()
    assert "start `albumevents serve` again" in client.get("status")["problem"]


def test_manual_csv_edit_is_applied_and_invalid_csv_is_preserved(client, results):
    corrections_path, b = results / "corrections.csv", client.get_album_reference("b")
    corrections_path.write_text(
        valid := "path,applies_to,field,value,note\na,album,event,Regatta,mine\n"
    )
    assert client.get_groups()["a"]["event"] == "Regatta"
    corrections_path.write_text(invalid_text := valid + "b,album,evnet,hike,\n")
    assert client.get_groups()["a"]["event"] == "Regatta"
    assert "line 3" in client.get("status")["problem"]
    response = client.send_request(
        "corrections", "POST", json={"id": "1", "kind": "dissolve", "album": b}
    )
    assert "line 3" in response.json["error"]
    assert client.library.write_tables()
    assert (corrections_path.read_text(), "Regatta" in read_titles(results)) == (
        invalid_text,
        False,
    )
    corrections_path.write_text(valid)
    rename_album(client, "b", "Oslo")
    assert client.get("status")["problem"] is None
    assert [row["note"] for row in read_csv(corrections_path)] == ["mine", ""]


def test_concurrent_servers_keep_all_corrections(client, results):
    second_client, old_chunk_path = open_client(results), client.get_groups()["a"]["pieces"][0]
    first = client.add_correction(
        "label", field="event", value="Regatta", album=client.get_album_reference("a")
    )
    rename_album(second_client, "b", "Oslo")
    assert client.get_groups() == second_client.get_groups()
    assert len(client.get("corrections")) == 2
    assert (
        client.send_request(old_chunk_path).status_code == 200
    )  # A stale client can still load it.
    second_client.undo_correction(first)
    assert client.library.write_tables()
    assert second_client.get("status")["tables_current"]
    assert {"Oslo", "Regatta"} & read_titles(results) == {"Oslo"}


@contextmanager
def start_paused_process(code, results):
    """Yield a process that has run `code` up to its first `input()`."""
    start = "import sys, pathlib; from albumevents.storage.locks import *; "
    arguments = [
        sys.executable,
        "-c",
        f"{start}results = pathlib.Path(sys.argv[1])\n{code}",
        results,
    ]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        yield process
        process.kill()


RUN_SCRIPT = """
from albumevents.progress import *
acquire_results_lock(results)
set_progress_file(results / "work/progress.json")
create_progress_bar("Encoding photos", 4).update()
input(".")
"""


def test_server_accepts_corrections_during_a_run_and_loads_its_results(tmp_path, tiny_model):
    photos, results = make_library(tmp_path / "photos", ["a"]), tmp_path / "results"
    client = Client(make_results(photos, results, backbone=str(tiny_model)))
    with start_paused_process(RUN_SCRIPT, results):
        assert client.get("status")["run"] == {"text": "Encoding photos", "share": 0.25}
        (photos / "a").rename(photos / "moved")
        save_image(create_image(99), photos / "moved/new.jpg")
        save_snapshot(photos, results, backbone=str(tiny_model))
        rename_album(client, "a", "Oslo")
        client.library.load_new_results()
        assert client.library.write_tables()
        assert (client.get_groups()["Oslo"]["photos"], "Oslo" in read_titles(results)) == (3, False)
    assert client.get("status")["run"]["text"] == "Loading the new results"
    client.library.load_new_results()
    assert client.library.write_tables()
    assert (client.get_groups()["Oslo"]["photos"], read_titles(results)) == (4, {"Oslo"})
    assert client.get("status")["run"] is None


def test_results_lock_waits_for_a_writing_server(tmp_path):
    with (
        start_paused_process("with try_lock_tables(results): input('.')", tmp_path) as writer,
        start_paused_process("print(flush=True); acquire_results_lock(results)", tmp_path) as run,
    ):
        with pytest.raises(subprocess.TimeoutExpired):
            run.wait(0.5)
        writer.kill()
        assert run.wait() == 0


def test_export_uses_the_corrected_albums(client, library_directory, tmp_path):
    rename_album(client, "b", "Oslo")
    request = {"kind": "folders", "album": client.get_album_reference("Oslo")}
    for destination, expected_text in [
        (library_directory / "photos/out", "only ever read"),
        ("out", "absolute path"),
    ]:
        response = client.send_request(
            "exports", "POST", json=request | {"destination": str(destination)}
        )
        assert (response.status_code, expected_text in response.json["error"]) == (409, True)
    client.send_request("exports", "POST", json=request | {"destination": str(tmp_path / "out")})
    wait_until(lambda: client.get("status")["export"]["done"])
    assert [path.parent.name for path in (tmp_path / "out").rglob("*.jpg")] == ["Oslo"] * 3


def test_export_of_a_second_album_leaves_the_first_page(client, tmp_path):
    def export_page(album):
        request = {"kind": "gallery", "album": client.get_album_reference(album)}
        client.send_request(
            "exports", "POST", json=request | {"destination": str(tmp_path / "out")}
        )
        wait_until(lambda: client.get("status")["export"]["done"])
        return client.get("status")["export"]

    rename_album(client, "a", "Oslo")
    rename_album(client, "b", "Bergen")
    assert not export_page("Oslo")["failed"]
    first_page = (tmp_path / "out/index.html").read_bytes()
    assert "contains another page" in export_page("Bergen")["text"]
    assert (tmp_path / "out/index.html").read_bytes() == first_page


def fetch_json(address, action=None):
    body, headers = action and json.dumps(action).encode(), {"Content-Type": "application/json"}
    with build_opener(ProxyHandler({})).open(Request(address, body, headers)) as response:
        return json.load(response)


def test_restarted_server_keeps_corrections_and_writes_the_tables(client, results, tmp_path):
    (browser := tmp_path / "browser").write_text('#!/bin/sh\necho "$1" > "$0.got"\n')
    browser.chmod(0o700)
    (results / "gallery").mkdir()
    (results / "gallery/index.html").touch()
    action = {"id": "1", "kind": "rename", "album": client.get_album_reference("a"), "name": "Oslo"}
    with run_serve_command(results, "--port", "0", BROWSER=str(browser)) as (process, first):
        record_path = browser.with_suffix(".got")
        page = Path(
            wait_until(lambda: record_path.exists() and record_path.read_text()).strip()[
                len("file://") :
            ]
        )
        assert (first in page.read_text(), page.stat().st_mode & 0o777) == (True, 0o600)
        listening = [
            c for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"
        ]
        assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"]
        fetch_json(f"{first}corrections", action)
    assert "Oslo" not in read_titles(results)

    with run_serve_command(results, "--port", "0", "--no-browser") as (process, second):
        assert first.split("/")[3] == second.split("/")[3]
        assert "Oslo" in [group["title"] for group in fetch_json(f"{second}library.json")["groups"]]
        wait_until(lambda: fetch_json(f"{second}status")["tables_current"])
        process.terminate()
        assert (process.wait(), process.stdout.read()) == (0, "")
    assert "Oslo" in read_titles(results)
    assert "Oslo" in (results / "gallery/index.html").read_text()


def test_world_readable_secret_is_not_used(tmp_path):
    first = server.load_or_create_secret(path := tmp_path / "secret")
    assert (server.load_or_create_secret(path), path.stat().st_mode & 0o777) == (first, 0o600)
    path.chmod(0o644)
    assert server.load_or_create_secret(path) != first
    assert path.read_text() == first
    assert server.load_or_create_secret(tmp_path / "read-only/secret")


def test_occupied_port_is_replaced_only_if_it_is_the_default(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as occupying_socket:
        monkeypatch.setattr(server, "DEFAULT_PORT", port := occupying_socket.getsockname()[1])
        with server.open_listener("127.0.0.1", None) as listener:
            assert listener.getsockname()[1] != port
        with pytest.raises(UserError, match=f"Port {port} is in use"):
            server.open_listener("127.0.0.1", port)


def test_empty_host_is_rejected():
    with pytest.raises(UserError, match="--host is empty"):
        server.open_listener("", 0)


def test_allowed_hosts_for_any_address_include_the_hostname():
    names = server.list_allowed_hosts("0.0.0.0", "0.0.0.0")
    assert {"127.0.0.1", "localhost", socket.gethostname().lower()} <= set(names)
    assert "0.0.0.0" not in names


def test_unservable_results_error_names_the_command_to_run(tmp_path, results, monkeypatch):
    with pytest.raises(UserError, match=r"has no albums.* annotate PHOTOS --out"):
        find_served_directory(tmp_path)
    (results / SNAPSHOT).write_bytes((results / SNAPSHOT).read_bytes()[:-9])
    with pytest.raises(UserError, match="is damaged"):
        LiveLibrary(results)

    save_tree({"format": 1}, results / SNAPSHOT)  # As in 0.4.0.
    values = {"photos": tmp_path / "my photos", "results": results, "quick": True, "limit": 3}
    settings = load_settings(values | {"exclude": ["*.png", "a b"], "events": ["pec", "kodak"]})
    recorded_settings = settings.model_dump(mode="json", exclude={"results"})
    write_json({"format": 1, "settings": recorded_settings}, results / "provenance.json")
    with pytest.raises(UserError, match="earlier version") as error_info:
        find_served_directory(results)
    calls = []
    monkeypatch.setattr(
        "albumevents.workflow.launch.run_all", lambda values, **_: calls.append(values)
    )
    assert cli.main(shlex.split(str(error_info.value).partition(", run ")[2])[1:]) == 0
    assert list(map(resolve_settings, calls)) == [settings]


def test_served_directory_falls_back_to_the_demo(results, tmp_path):
    assert find_served_directory(results.rename(tmp_path / "demo").parent) == tmp_path / "demo"
