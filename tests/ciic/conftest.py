import hashlib
import http.server
import threading
import types

import huggingface_hub.constants
import pytest


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on loopback, whose one model is in `folder`. Given a `status`, it answers only that."""
    state = types.SimpleNamespace(folder=tmp_path / "upload", status=None, code="", requests=0)

    class Files(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            state.requests += 1
            path = state.folder / self.path.rpartition("/")[2]
            found = self.path.startswith("/someone/scenes/resolve/") and path.is_file()
            body = path.read_bytes() if found else b""
            self.send_response(state.status or (200 if found else 404))
            if code := state.code or "EntryNotFound" * ("/scenes/" in self.path and not found):
                self.send_header("X-Error-Code", code)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", 40 * "a")
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        yield state
        server.shutdown()
