"""Downloads, from a server of our own on loopback."""

import hashlib
import io
import random
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from captioner.metrics.spice import CORENLP_JARS
from ciic.downloads.archive import unpack
from ciic.downloads.catalogue import SOURCES
from ciic.downloads.transfer import DownloadError, fetch

DATA = random.Random(0).randbytes(50_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if self.path[1:] not in server.files or not server.replies:
            return self.send_error(404)
        server.replies -= 1
        body = server.files[self.path[1:]]
        tag, start = f'"{hashlib.sha256(body).hexdigest()}"', 0
        if server.ranges and self.headers["Range"] and self.headers["If-Range"] == tag:
            start = int(self.headers["Range"][6:-1])
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", str(len(body) - start))
        self.send_header("ETag", tag)
        self.end_headers()
        server.sent += len(body[start:][: server.most])
        self.wfile.write(body[start:][: server.most])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.url = {"data": DATA}, f"http://127.0.0.1:{server.server_port}"
        server.ranges, server.most, server.replies, server.sent = True, None, 100, 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_dropped_connections_cost_no_bytes(server, tmp_path):
    server.most = 7000
    fetch(f"{server.url}/data", tmp_path / "data", f"sha256:{hashlib.sha256(DATA).hexdigest()}")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [DATA]
    assert server.sent < len(DATA) + 10


@pytest.mark.parametrize("then", ["resumes", "ignores ranges", "has another version"])
def test_a_second_run_finishes_the_file(server, tmp_path, then):
    server.most, server.replies = 30_000, 1
    with pytest.raises(DownloadError, match="Run again"):
        fetch(f"{server.url}/data", tmp_path / "data")
    assert not (tmp_path / "data").exists()
    server.most, server.replies, server.sent = None, 1, 0
    server.ranges = then != "ignores ranges"
    server.files["data"] = DATA[::-1] if then == "has another version" else DATA
    fetch(f"{server.url}/data", tmp_path / "data")
    assert (tmp_path / "data").read_bytes() == server.files["data"]
    assert server.sent == (20_001 if then == "resumes" else 50_000)


def test_a_wrong_file_is_never_kept(cli, server, cache):
    server.files["synonyms.txt"] = b"<html>Please log in</html>"
    done = cli("download", "chair", "--mirror", server.url)
    assert (done.status, "checksum" in done.err) == (1, True)
    assert not list((cache / "chair").glob("[!.]*"))


def test_the_authors_word_list_has_the_pinned_checksum(cli, server, cache, real_data):
    server.files["synonyms.txt"] = (real_data / "karpathy-test/chair_synonyms.txt").read_bytes()
    assert cli("download", "chair", "--mirror", server.url).status == 0
    assert (cache / "chair/synonyms.txt").read_bytes() == server.files["synonyms.txt"]


def test_spice_keeps_only_its_two_jars(cli, server, cache):
    source = SOURCES["spice"][0]
    server.files[source.name] = zipped({source.strip + n: n for n in (*CORENLP_JARS, "README")})
    server.replies = 1
    for _ in range(2):
        assert cli("download", "spice", "--mirror", server.url).status == 0
    assert {path.name for path in (cache / "spice").glob("[!.]*")} == set(CORENLP_JARS)
    (cache / "spice" / CORENLP_JARS[0]).unlink()
    server.replies = 1
    assert cli("download", "spice", "--mirror", server.url).status == 0
    assert (cache / "spice" / CORENLP_JARS[0]).read_text() == CORENLP_JARS[0]


@pytest.mark.parametrize("name", ["../out", "a/../../out", "/out", "..\\out", "C:out"])
def test_no_member_lands_outside_the_folder(tmp_path, name):
    (tmp_path / "a.zip").write_bytes(zipped({"fine": "x", name: "x"}))
    with pytest.raises(DownloadError, match="outside the folder"):
        unpack(tmp_path / "a.zip", ["*"], tmp_path / "into")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


def test_a_damaged_member_is_not_unpacked(tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"member": "right"}).replace(b"right", b"wrong"))
    with pytest.raises(DownloadError, match=r"a\.zip: damaged"):
        unpack(tmp_path / "a.zip", ["*"], tmp_path)
    assert not (tmp_path / "member").exists()


@pytest.mark.parametrize(
    ("what", "paths"),
    [
        ("glove", ["glove/glove.6B.300d.txt"]),
        (
            "coco",
            [
                "coco/dataset_coco.json",
                "coco/annotations/captions_x.json",
                "coco/annotations/instances_x.json",
                "coco/train2014/x.jpg",
                "coco/val2014/x.jpg",
            ],
        ),
    ],
)
def test_datasets_land_where_training_looks(cli, server, tmp_path, monkeypatch, what, paths):
    stand_ins = []
    for source in SOURCES[what]:
        content = zipped({name.replace("*", "x"): "data" for name in (*source.members, "unused")})
        server.files[source.name] = content
        stand_ins.append(replace(source, checksum=f"md5:{hashlib.md5(content).hexdigest()}"))
    monkeypatch.chdir(tmp_path)
    assert "checksum" in cli("download", what, "--mirror", server.url).err
    monkeypatch.setitem(SOURCES, what, stand_ins)
    server.most = 150
    assert cli("download", what, "--mirror", server.url).status == 0
    found = {path for path in Path("datasets").rglob("[!.]*") if path.is_file()}
    assert found == {Path("datasets", path) for path in paths}
