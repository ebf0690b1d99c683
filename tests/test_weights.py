"""Weights from a hub, here a stand-in for it on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def requests(project, tiny, monkeypatch):
    seen = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = tiny / self.path.rpartition("/")[2]
            seen.append((self.command, path.name))
            if not path.is_file():
                return self.send_error(404)
            data = path.read_bytes()
            self.send_response(200)
            # The repository gets a new commit after each request.
            revision = self.path.split("/")[-2]
            self.send_header("X-Repo-Commit", f"{len(seen):040}" if revision == "main" else revision)
            self.send_header("ETag", hashlib.new("sha1" if path.suffix == ".json" else "sha256", data).hexdigest())
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data if self.command == "GET" else b"")

        do_GET = do_HEAD

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(project.folder / "hub"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.delenv("HF_HUB_CACHE", raising=False)
        project.options["model"] = "someone/tiny"
        yield seen
        server.shutdown()


@pytest.mark.slow
def test_weights_are_downloaded_only_for_a_row_that_needs_them_and_after_saying_so(project, tiny, requests):
    download = ("GET", "model.safetensors")
    project.list("a")
    plan = json.loads(project.command("plan", "--json").stdout)
    assert plan["download_bytes"] == (tiny / "model.safetensors").stat().st_size and download not in requests

    run = project.command("run")
    assert "Downloading model.safetensors of someone/tiny" in run.stderr and "1 encoded" in run.stdout
    assert requests.count(download) == 1 and project.open().contract.id == plan["contract"]

    assert len(list(project.folder.glob("hub/hub/*/snapshots/*"))) == 1, "all files come from one commit"

    requests.clear()
    assert "1 reused" in project.command("plan").stdout and not requests, "a cached model needs no network"

    shutil.rmtree(project.folder / "hub")
    assert "1 reused" in project.command("run").stdout and download not in requests
