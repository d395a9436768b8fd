"""`ciic serve`, as a process on loopback and in a browser."""

import shutil
import socket
import subprocess
import sys

import pytest
from PIL import Image

import ciic
from ciic.serving.photo import Upload
from ciic.views.photo_captioner import PhotoCaptioner
from tests.browser import HOSTILE, PHONE

pytest.importorskip("gradio")


@pytest.fixture(scope="module")
def server(fitted):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "ciic", "serve", "--model", fitted.run, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == f"Serving at http://127.0.0.1:{port}/\n"
            yield f"http://127.0.0.1:{port}/"
        finally:
            process.terminate()


def value(browser, name):
    code = "return document.querySelector(arguments[0])?.value"
    return browser.run(code, f"#{name} textarea, #{name} input")


def upload(browser, path):
    for button in browser.all("#file button[aria-label=Clear]"):
        button.click()
        browser.until(lambda: not value(browser, "caption"))
    browser.one("#file input[type=file]").send_keys(str(path))
    return browser.until(lambda: value(browser, "caption"))


def test_a_visit(browser, server, fitted, tmp_path):
    model, photo = ciic.load(fitted.run), tmp_path / f"{HOSTILE}.png"
    shutil.copy(fitted.scenes.images / "test_00000.png", photo)
    (tmp_path / "notes.jpg").write_text("<script>alert(1)</script>")

    def listed(image, **options):
        found = model.alternatives(image, **options)
        return "\n".join(f"{score:.2f}  {caption}" for caption, score in found)

    browser.open(server, PHONE)
    assert upload(browser, tmp_path / "notes.jpg").startswith("Error: notes.jpg: not a photo")
    caption = upload(browser, photo)
    assert caption == model.alternatives(photo)[0].caption
    assert value(browser, "alternatives") == listed(photo)
    assert not browser.all("[onerror]")

    blanked = Image.fromarray(
        Upload.open(PhotoCaptioner.load(fitted.run), str(photo)).without([0, 1])
    )
    assert listed(blanked) != listed(photo)
    for place in (0, 1):
        box = browser.all("#regions input")[place]
        # The driver would scroll it only to the window's edge, where a click can miss it.
        browser.run("arguments[0].scrollIntoView({block: 'center'})", box)
        box.click()
    browser.until(lambda: value(browser, "alternatives") == listed(blanked))
    assert value(browser, "with-all-regions") == caption

    browser.one("#decoding button").click()
    browser.until(browser.one("#banned input, #banned textarea").is_displayed)
    browser.one("#banned input, #banned textarea").send_keys(word := caption.split()[0])
    browser.until(lambda: value(browser, "alternatives") == listed(blanked, banned=word))
    assert browser.fits()
    elsewhere = [a for a in browser.requests() if not a.startswith((server, "data:", "blob:"))]
    assert elsewhere == []


def test_a_port_in_use_is_refused(cli, fitted):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("serve", "--model", fitted.run, "--port", taken.getsockname()[1])
    assert done.status == 2
    assert "Choose another --port" in done.err


def test_a_photo_is_extracted_once_for_each_set_of_regions(fitted, monkeypatch):
    captioner, calls, regions = PhotoCaptioner.load(fitted.run), [], PhotoCaptioner.regions
    monkeypatch.setattr(PhotoCaptioner, "regions", lambda *a: calls.append(a) or regions(*a))
    photo = Upload.open(captioner, str(fitted.scenes.images / "test_00000.png"))
    found = [photo.features(captioner, off)["primary"].tolist() for off in ([], [0], [], [0])]
    assert len(calls) == 2
    assert found[0] == found[2] != found[1] == found[3]
