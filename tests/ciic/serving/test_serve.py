"""`ciic serve`, as a process on loopback and in a browser."""

import asyncio
import csv
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import ciic
from captioner.storage import limits
from ciic.captioning.photo_captioner import PhotoCaptioner
from ciic.serving.photo import Upload
from tests.browser import HOSTILE, PHONE

pytest.importorskip("gradio")
Request = pytest.importorskip("starlette.requests").Request
endpoint = pytest.importorskip("ciic.serving.endpoint")
LOCAL = pytest.importorskip("httpx").Client(trust_env=False, timeout=120)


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


def upload(browser, *paths):
    box = browser.one("#file input[type=file]")
    if not browser.all("#more button.open"):
        browser.run("arguments[0].click()", browser.one("#more button"))
    before = value(browser, "all-photos") or ""
    box.send_keys("\n".join(map(str, paths)))
    browser.until(lambda: (value(browser, "all-photos") or "") != before)
    settled(browser)
    return value(browser, "caption")


def settled(browser):
    browser.until(lambda: not browser.all("body.busy"))


def can_download(browser):
    code = """const button = document.querySelector("#download");
        return !button.matches(".disabled, [disabled], [aria-disabled=true]")"""
    return browser.run(code)


def downloaded(browser, folder):
    saving = {"behavior": "allow", "downloadPath": str(folder)}
    browser.driver.execute_cdp_cmd("Browser.setDownloadBehavior", saving)
    browser.until(lambda: can_download(browser))
    browser.run("document.querySelector('#download').click()")
    browser.until((saved := folder / "captions.csv").exists)
    return list(csv.DictReader(saved.read_text("utf-8-sig").splitlines()))


def set_number(browser, name, number):
    code = """const box = document.querySelector(arguments[0]); box.value = arguments[1];
        box.dispatchEvent(new Event("input", {bubbles: true}))"""
    browser.run(code, f"#{name} input[type=number]", number)


def open_controls(browser):
    browser.one("#decoding button").click()
    browser.until(browser.one("#banned input, #banned textarea").is_displayed)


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
    assert caption == model.caption(photo)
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

    open_controls(browser)
    browser.one("#banned input, #banned textarea").send_keys(word := caption.split()[0])
    browser.until(lambda: value(browser, "alternatives") == listed(blanked, banned=word))
    assert browser.fits()
    elsewhere = [a for a in browser.requests() if not a.startswith((server, "data:", "blob:"))]
    assert elsewhere == []


DROP = """const files = new DataTransfer();
    files.items.add(new File([new Uint8Array(arguments[1])], "second.png"));
    document.querySelector(arguments[0]).dispatchEvent(
        new DragEvent("drop", {dataTransfer: files, bubbles: true, cancelable: true}))"""


def test_a_dropped_photo_replaces_the_first_and_several_can_be_downloaded(
    browser, server, fitted, tmp_path
):
    photos = [fitted.scenes.images / f"test_0000{n}.png" for n in range(3)]
    rows = ciic.load(fitted.run).describe(photos)
    browser.open(server)
    assert upload(browser, photos[0]) == rows[0]["caption"]
    for target, n in (("#file", 1), (".image-container img", 2)):
        browser.one("#file input[type=file]")
        browser.run(DROP, target, list(photos[n].read_bytes()))
        browser.until(lambda n=n: value(browser, "caption") == rows[n]["caption"])

    assert upload(browser, *photos) == rows[0]["caption"]
    browser.until(lambda: browser.all("#photo input")[2:])[0].click()
    browser.until(lambda: value(browser, "text") == rows[2]["text"])
    table = downloaded(browser, tmp_path)
    assert [(r["file"], r["text"]) for r in table] == [
        (p.name, r["text"]) for p, r in zip(photos, rows, strict=True)
    ]


def test_the_caption_is_that_of_the_last_settings_and_an_error_goes_away(
    browser, server, fitted, tmp_path
):
    model, photo = ciic.load(fitted.run), tmp_path / "noise.png"
    # A photo on which a beam of 1 finds another caption than one of 5 does.
    for seed in range(50):
        Image.fromarray(
            np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
        ).resize((128, 128), 0).save(photo)
        if model.caption(photo, beam_size=1) != model.caption(photo, beam_size=5):
            break
    browser.open(server)
    assert upload(browser, photo) == model.caption(photo)
    open_controls(browser)
    assert browser.all("#check input")
    for sizes in ((64, 9, 60, 1), (64, 1, 5)):
        for size in sizes:
            set_number(browser, "beam-size", size)
        expected = model.caption(photo, beam_size=sizes[-1])
        browser.until(lambda expected=expected: value(browser, "caption") == expected)
        time.sleep(1)
        assert value(browser, "caption") == expected
    assert expected != model.caption(photo, beam_size=1)

    set_number(browser, "beam-size", 999)
    browser.until(lambda: value(browser, "caption") == "Error: Beam size must be from 1 to 64.")
    browser.until(lambda: "Error: Beam size must be" in browser.one("#beam-size").text)
    settled(browser)
    assert not can_download(browser)
    set_number(browser, "beam-size", 5)
    browser.until(lambda: value(browser, "caption") == expected)
    browser.until(lambda: can_download(browser))
    assert not browser.all("span.error, .toast-body, .refused")


WATCH = """window.atRest = null; let wasOff = false;
    const ticket = window.ticket, timer = setInterval(() => {
        const button = document.querySelector("#download"), busy = document.body.matches(".busy");
        wasOff ||= busy && getComputedStyle(button).pointerEvents === "none";
        if (busy || window.ticket === ticket) return;
        window.atRest = [document.querySelector("#caption :is(textarea, input)").value, wasOff];
        clearInterval(timer);
    }, 2)"""


def test_a_dropped_folders_download_has_its_own_names_and_the_samples_shown(
    browser, server, fitted, tmp_path
):
    names = ["set/Mum & Dad.png", "set/cats/photo (1).png", "set/photo (1).png", "set/photo 1.png"]
    (tmp_path / "set/cats").mkdir(parents=True)
    (tmp_path / "set/notes.txt").write_text("no photo")
    for n, name in enumerate(names):
        shutil.copy(fitted.scenes.images / f"test_0000{n}.png", tmp_path / name)
    browser.open(server)
    browser.one("#file input[type=file]")
    data = {"items": [], "files": [str(tmp_path / "set")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "x": 300, "y": 300, "data": data}
        browser.driver.execute_cdp_cmd("Input.dispatchDragEvent", event)
    caption = browser.until(lambda: value(browser, "caption"))
    boxes = browser.all("textarea, input[type=text]")
    assert [b.get_attribute("value") for b in boxes if b.is_displayed()] == [caption]

    open_controls(browser)
    browser.run("document.querySelector('#samples input').click()")
    set_number(browser, "temperature", 2)
    settled(browser)
    shown = []
    for place in (3, 2, 1, 0):
        browser.run(WATCH)
        browser.run("arguments[0].click()", browser.all("#photo input")[place])
        browser.until(lambda: browser.run("return window.atRest"))
        shown.insert(0, value(browser, "caption"))
        # The busy sign stayed, and the download was off, until the answer was there.
        assert browser.run("return window.atRest") == [shown[0], True]
    rows = downloaded(browser, tmp_path)
    assert [(row["file"], row["caption"]) for row in rows] == list(zip(names, shown, strict=True))


def test_twenty_clients_at_once_each_get_their_own_caption(server, fitted):
    photos = sorted(fitted.scenes.images.iterdir())[:20]

    def ask(number):
        content = photos[number].read_bytes()
        sent = {"files": {"photo": content}} if number % 2 else {"content": content}
        return LOCAL.post(f"{server}caption", **sent).json()

    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(ask, range(20)))
    model = ciic.load(fitted.run)
    assert answers == [model.describe(photo) for photo in photos]
    assert len({each["caption"] for each in answers}) > 10


def test_the_endpoint_refuses_with_a_status_and_a_cause(server, fitted):
    photo = (fitted.scenes.images / "test_00000.png").read_bytes()
    broken = {"content": b"x", "headers": {"content-type": "multipart/form-data; boundary=b"}}
    for query, sent, status, cause in [
        ("", {"content": b""}, 400, "empty"),
        ("", {"content": b"no photo"}, 415, "The upload: not a photo"),
        ("", {"content": bytes(limits.UPLOAD_BYTES + 1)}, 413, "Scale it down"),
        ("", {"files": {"a": photo, "b": photo}}, 400, "one file"),
        ("", broken, 400, "form"),
        ("?beam_size=0", {"content": photo}, 400, "beam-size must be"),
        ("?seed=1&seed=2", {"content": photo}, 400, "seed is given twice"),
        ("?beam=2", {"content": photo}, 400, "no option 'beam'"),
    ]:
        reply = LOCAL.post(f"{server}caption{query}", **sent)
        assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text
    words = LOCAL.post(f"{server}caption", content=photo).json()["caption"].split()[1:3]
    banned = LOCAL.post(f"{server}caption", params={"banned": words}, content=photo).json()
    assert set(words).isdisjoint(banned["caption"].split())
    assert LOCAL.get(f"{server}caption").status_code == 405
    assert len(LOCAL.post(f"{server}caption?n_best=2", content=photo).json()["alternatives"]) == 2


def test_stalled_surplus_and_departed_clients_cost_no_work(monkeypatch):
    monkeypatch.setattr(limits, "OPEN_REQUESTS", 3)
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.2)
    monkeypatch.setattr(endpoint, "_describe", lambda *_: described.append(1) or {})
    answer, described = endpoint.Endpoint(None), []

    async def status(*messages):
        left = list(messages)

        async def receive():
            return left.pop(0) if left else await asyncio.Future()

        scope = {"type": "http", "method": "POST", "headers": [], "query_string": b""}
        return (await answer(Request(scope, receive))).status_code

    async def visit():
        whole = {"type": "http.request", "body": b"photo"}
        stalled = await asyncio.gather(*(status(whole | {"more_body": True}) for _ in range(4)))
        return [*stalled, await status(whole, {"type": "http.disconnect"}), await status(whole)]

    assert asyncio.run(visit()) == [408, 408, 408, 503, 499, 200]
    assert described == [1]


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
