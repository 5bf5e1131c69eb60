"""The downloader, against a loopback server that gives a list of answers in turn."""

import gzip
import hashlib
import http.server
import threading
import types
from pathlib import Path

import pytest

from hybrid.gluon.utils import download

BODY = b"weights" * 100
SHA1 = hashlib.sha1(BODY).hexdigest()
GOOD, BUSY, WRONG = (200, {}, BODY), (503, {}, b""), (200, {}, b"other")
CUT = 200, {"Content-Length": len(BODY)}, BODY[:10]


@pytest.fixture
def server(monkeypatch):
    state = types.SimpleNamespace(answers=[], paths=[], pauses=[])
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("time.sleep", state.pauses.append)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.paths.append(self.path)
            status, headers, body = state.answers.pop(0)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://127.0.0.1:{httpd.server_port}"
        yield state
        httpd.shutdown()


def test_a_redirect_to_a_compressed_answer(server, tmp_path):
    server.answers = [(302, {"Location": "/b"}, b""), (200, {"Content-Encoding": "gzip"}, gzip.compress(BODY))]
    assert download(f"{server.url}/mon modèle", tmp_path, sha1_hash=SHA1) == str(tmp_path / "mon modèle")
    assert server.paths == ["/mon%20mod%C3%A8le", "/b"]
    assert (tmp_path / "mon modèle").read_bytes() == BODY


def test_every_kind_of_failure_draws_on_the_same_retries(server, tmp_path):
    server.answers = [BUSY, CUT, (429, {"Retry-After": 7}, b""), WRONG, GOOD]
    assert Path(download(f"{server.url}/a", tmp_path, sha1_hash=SHA1, retries=4)).read_bytes() == BODY
    assert server.pauses == [0.5, 7, 2]
    server.answers = [BUSY, CUT, BUSY, WRONG, GOOD]
    with pytest.raises(OSError, match="SHA-1"):
        download(f"{server.url}/b", tmp_path, sha1_hash=SHA1, retries=3)
    assert server.answers == [GOOD]


@pytest.mark.parametrize(
    ("answer", "tries"), [((202, {}, b""), 1), ((206, {}, b"we"), 1), ((404, {}, b"no"), 1), (BUSY, 3), (CUT, 3)]
)
def test_a_failure_keeps_the_old_file(server, tmp_path, answer, tries):
    (tmp_path / "a").write_bytes(b"old")
    server.answers = [answer] * 3
    with pytest.raises(OSError, match="cannot download"):
        download(f"{server.url}/a", tmp_path, overwrite=True, retries=2)
    assert len(server.paths) == tries
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_file_is_fetched_again_only_if_its_sum_is_wrong(server, tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    server.answers = [GOOD]
    for sha1, content in (None, b"old"), (SHA1, BODY), (SHA1.upper(), BODY):
        assert Path(download(f"{server.url}/a", tmp_path, sha1_hash=sha1)).read_bytes() == content
    assert len(server.paths) == 1
