"""Label vectors from files of word vectors, in every form that those come in."""

import bz2
import gzip
import hashlib
import http.server
import lzma
import struct
import threading

import numpy as np
import pytest

from albumevents.errors import UserError
from albumevents.research.training import label_vectors
from albumevents.research.training.label_vectors import compute_label_vectors

WORDS = {"road": (6, 0), "café": (1e-5, -1), "trip": (0, 8), "Patrick": (0, 2)}
TEXT = "".join(f"{word} {x} {y}\n" for word, (x, y) in WORDS.items()).encode()
ROWS = [word.encode() + b" " + struct.pack("<2f", *values) for word, values in WORDS.items()]
FORMS = {
    "word2vec's text": b"4 2\n" + TEXT,
    "fastText": b"4 2\n" + TEXT.replace(b"\n", b" \n"),
    "GloVe": TEXT,
    "GloVe with spaces in words": TEXT.replace(b"trip", b"trip @ home 1 1\n. . . 1 1\ntrip"),
    "Notepad": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n") + b"\r\n",
    "tabs": TEXT.replace(b" ", b"\t"),
    "binary": b"4 2\n" + b"".join(ROWS),
    "binary with line ends": b"4 2\n" + b"\n".join(ROWS) + b"\n",
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("form", FORMS)
def test_word_vector_format_is_detected_from_content(tmp_path, form, pack):
    (path := tmp_path / "glove-twitter-25.gz").write_bytes(pack(FORMS[form]))
    vectors = compute_label_vectors(["RoadTrip", "patrick's", "café"], str(path), None)
    np.testing.assert_allclose(vectors, [[0.6, 0.8], [0, 1], [1e-5, -1]], rtol=1e-6)
    with pytest.raises(UserError, match="lack `day`, of the event `road_day`"):
        compute_label_vectors(["road_day"], str(path), None)


def test_read_word_vectors_joins_binary_rows_across_chunks(tmp_path, monkeypatch):
    expected = np.random.default_rng(0).normal(size=(200, 25)).astype("<f4")
    words = [f"w{index}" for index in range(200)]
    rows = (f"{word} ".encode() + row.tobytes() for word, row in zip(words, expected, strict=True))
    (path := tmp_path / "set.gz").write_bytes(gzip.compress(b"200 25\n" + b"".join(rows)))
    monkeypatch.setattr(label_vectors, "CHUNK_BYTES", 1000)
    vectors = label_vectors.read_word_vectors(path, words)
    np.testing.assert_array_equal([vectors[word] for word in words], expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FORMS["binary"][:-1], "ends after 3 of its 4 words"),
        (b"5 2\n" + TEXT, "ends after 4 of its 5 words"),
        (b"4 3\n" + TEXT, "declares 3 dimensions, and the first vector has 2"),
        (gzip.compress(TEXT)[:-9], "ended before"),
        (b"".join(ROWS), "neither a header nor a word"),
        (b"<!DOCTYPE html>", "neither a header nor a word"),
        (b"", "neither a header nor a word"),
    ],
    ids=range(7),
)
def test_truncated_or_unrecognised_word_vector_file_is_rejected(tmp_path, content, cause):
    (tmp_path / "words.bin").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        compute_label_vectors(["road"], str(tmp_path / "words.bin"), None)


class ReleaseHandler(http.server.BaseHTTPRequestHandler):
    """Serves `server.files`, and omits the last `server.omitted_bytes` of each body."""

    def do_GET(self):
        self.server.requested_paths.append(self.path)
        if (body := self.server.files.get(self.path)) is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) - self.server.omitted_bytes])


@pytest.fixture
def release_server(tmp_path, monkeypatch):
    archive = gzip.compress(FORMS["binary"])
    with http.server.HTTPServer(("127.0.0.1", 0), ReleaseHandler) as server:
        server.files = {"/tiny/tiny.gz": archive, "/tiny/__init__.py": b"raise SystemExit"}
        server.requested_paths, server.omitted_bytes = [], 0
        monkeypatch.setenv("GENSIM_DATA_DIR", str(tmp_path))
        monkeypatch.setattr(label_vectors, "RELEASES_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setitem(label_vectors.MD5_CHECKSUMS, "tiny", hashlib.md5(archive).hexdigest())
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_named_set_is_downloaded_once_into_gensim_layout(tmp_path, release_server):
    for _ in range(2):
        np.testing.assert_allclose(compute_label_vectors(["RoadTrip"], "tiny", None), [[0.6, 0.8]])
    assert release_server.requested_paths == ["/tiny/tiny.gz", "/tiny/__init__.py"]
    assert {path.name for path in (tmp_path / "tiny").iterdir()} == {"tiny.gz", "__init__.py"}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"files": {}}, "404"),
        ({"files": {"/tiny/tiny.gz": gzip.compress(TEXT)}}, "expected MD5"),
        ({"omitted_bytes": 5}, r"expected \d+ bytes"),
    ],
)
def test_failed_download_leaves_no_files(tmp_path, release_server, fault, cause):
    vars(release_server).update(fault)
    with pytest.raises(UserError, match=f"{cause}.*set `label_vectors` to its path"):
        compute_label_vectors(["road"], "tiny", None)
    assert not list(tmp_path.iterdir())


def test_unknown_set_name_lists_valid_names_without_a_request(release_server):
    with pytest.raises(UserError, match=r"'word2vec'.*word2vec-google-news-300"):
        compute_label_vectors(["road"], "word2vec", None)
    assert not release_server.requested_paths
