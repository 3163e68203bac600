"""The retry policy, alone and in downloads from a local server."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from albumevents import retry
from albumevents.errors import UserError
from albumevents.features.download import download_file
from albumevents.retry import TransientError, create_retrying, raise_for_transient_status

CONTENT = b"weights"


@pytest.mark.parametrize(
    ("retry_after", "expected_delays"),
    [
        (None, [0.5, 1, 2, 4, 8]),
        ("3", [3, 3, 3, 4, 8]),
        ("86400", [60] * 5),
        ("soon", [0.5, 1, 2, 4, 8]),
    ],
)
def test_retrying_backs_off_exponentially_then_reraises(retry_after, expected_delays):
    delays = []
    with pytest.raises(TransientError, match="HTTP 503"):
        create_retrying(sleep=delays.append)(raise_for_transient_status, 503, retry_after)
    assert delays == expected_delays


class ScriptedHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.responses.pop(0)
        self.send_response(status)
        self.send_header("Content-Length", len(CONTENT))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(retry, "INITIAL_DELAY_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/model"
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


def test_download_retries_server_error_and_truncated_body(server, tmp_path):
    server.responses = [(503, b""), (200, CONTENT[:3]), (200, CONTENT)]
    download_file(server.url, tmp_path / "model", setting="scene_feature")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [CONTENT]


@pytest.mark.parametrize(("status", "request_count"), [(404, 1), (403, 1), (429, 3), (500, 3)])
def test_download_retries_only_transient_statuses(server, tmp_path, status, request_count):
    server.responses = [(status, b"")] * 10
    with pytest.raises(UserError, match=f"Cannot download .*{status}.*`scene_feature`"):
        download_file(server.url, tmp_path / "model", setting="scene_feature")
    assert (10 - len(server.responses), list(tmp_path.iterdir())) == (request_count, [])
