"""`download`, against a server of the test's own."""

import http.server
import threading

import pytest

from tenloom.classic import tvm
from tenloom.classic.tvm.contrib import download


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        failing = self.path == "/flaky" and len(self.server.asked) < 3
        self.send_response(404 if self.path == "/absent" else 503 if failing else 200)
        self.send_header("Content-Length", "70" if self.path == "/short" else "7")
        self.end_headers()
        self.wfile.write(b"content")

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "TEST_DATA_ROOT_PATH", tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.asked, running.url = [], f"http://127.0.0.1:{running.server_port}"
        thread = threading.Thread(target=running.serve_forever, args=[0.01])
        thread.start()
        yield running
        running.shutdown()
        thread.join()


def test_a_file_is_fetched_once(server, tmp_path):
    paths = {download.download_testdata(f"{server.url}/cat", "cat.png", module=["data", "pets"]) for _ in range(2)}
    assert paths == {str(tmp_path / "data" / "pets" / "cat.png")}
    assert (tmp_path / "data" / "pets" / "cat.png").read_bytes() == b"content"
    assert server.asked == ["/cat"]


@pytest.mark.parametrize(("old", "new"), [(b"7 bytes", b"7 bytes"), (b"short", b"content")])
def test_a_file_of_another_size_is_fetched_again(server, tmp_path, old, new):
    (tmp_path / "file").write_bytes(old)
    download.download(f"{server.url}/flaky", tmp_path / "file", size_compare=True)
    assert (tmp_path / "file").read_bytes() == new


@pytest.mark.parametrize(("name", "message", "tries"), [("absent", "404", 1), ("short", "7 of its 70 bytes", 3)])
def test_a_failure_leaves_the_old_file_whole(server, tmp_path, name, message, tries):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(tvm.TVMError, match=message):
        download.download_testdata(f"{server.url}/{name}", "file", overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
    assert len(server.asked) == tries
