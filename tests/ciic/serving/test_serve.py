"""`ciic serve` on loopback, and in a browser."""

import asyncio
import contextlib
import csv
import shutil
import socket
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import uvicorn
from PIL import Image
from starlette.requests import Request

import ciic
from captioner.storage import limits
from ciic.captioning.opening import open_captioner
from ciic.serving import endpoint
from ciic.serving.page import application
from ciic.serving.regions import without
from ciic.views.photos import load_photo
from tests.browser import HOSTILE, PHONE
from tests.chat_server import answer, chat_server, failure
from tests.ciic.captioning.test_hugging_face import save_captioner

LOCAL = httpx.Client(trust_env=False, timeout=120)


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


def serving(model, port=0, **options):
    """In this process, which is quicker to start."""
    return serving_app(application(open_captioner(model, **options).ready()), port)


@contextlib.contextmanager
def serving_app(app, port=0):
    running = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", port)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        (thread := threading.Thread(target=running.run, args=[[listener]])).start()
        try:
            yield address
        finally:
            running.should_exit = True
            thread.join()


def settled(browser):
    browser.until(lambda: not browser.all("body.busy"))
    return browser.one("#caption").text


def visit(browser, address, *width):
    browser.open(address, *width)
    browser.one("#options input")
    settled(browser)
    return [each.get_attribute("id")[7:] for each in browser.all("#options :is(input, select)")]


def upload(browser, *paths):
    browser.one("#file").send_keys("\n".join(map(str, paths)))
    browser.until(
        lambda: (
            browser.texts("#photos span")[-1:]
            and paths[-1].name in browser.texts("#photos span")[-1]
        )
    )
    return settled(browser)


def enter(browser, **values):
    code = """const box = document.getElementById(arguments[0]); box.value = arguments[1];
        box.dispatchEvent(new Event("change", {bubbles: true}))"""
    for name, value in values.items():
        browser.run(code, f"option-{name}", value)


def click(browser, selector, place=0):
    browser.run("arguments[0].click()", browser.all(selector)[place])
    return settled(browser)


def downloaded(browser, folder):
    saving = {"behavior": "allow", "downloadPath": str(folder)}
    browser.driver.execute_cdp_cmd("Browser.setDownloadBehavior", saving)
    click(browser, "#download")
    browser.until((saved := folder / "captions.csv").exists)
    return list(csv.DictReader(saved.read_text("utf-8-sig").splitlines()))


def test_a_visit_on_a_phone_to_a_model_with_a_detector(browser, server, fitted, tmp_path):
    model, photo = ciic.load(fitted.run), tmp_path / f"{HOSTILE}.png"
    shutil.copy(fitted.scenes.images / "test_00000.png", photo)
    (tmp_path / "notes.jpg").write_text("<script>alert(1)</script>")
    assert {"beam_size", "banned", "prefix"} < set(visit(browser, server, PHONE))
    whole = model.describe(photo)["text"]
    assert upload(browser, photo, tmp_path / "notes.jpg") == whole
    (broken,) = browser.texts("#photos .broken")
    assert ("notes.jpg: Error" in broken, browser.all("[onerror]")) == (True, [])
    assert browser.one("#picture img").get_property("naturalWidth")

    objects = model._captioner.objects(pixels := load_photo(photo))
    assert browser.texts("#regions label") == [f" {k} {o.name}" for k, o in enumerate(objects, 1)]
    blanked = Image.fromarray(without(pixels, objects, [0, 1]))
    click(browser, "#regions input", 0)
    assert click(browser, "#regions input", 1) == model.describe(blanked)["text"] != whole
    assert browser.one("#whole").text == f"With all regions: {whole}"

    enter(browser, banned=(word := whole.split()[1]), n_best=3)
    settled(browser)
    found = model.alternatives(blanked, 3, banned=word)
    assert browser.texts("#alternatives li") == [f"{said} ({score:.2f})" for said, score in found]
    browser.run("arguments[0].scrollIntoView()", browser.one("#option-suffix"))
    place = browser.run("return [scrollY, caption.getBoundingClientRect().top]")
    assert (place[0] > 300, 0 <= place[1] < 50, browser.fits()) == (True, True, True)
    assert [a for a in browser.requests() if not a.startswith((server, "data:"))] == []
    assert click(browser, "#photos input", 1).startswith("Error: not a photo")


def test_the_last_settings_count_and_every_bad_value_is_marked(browser, server, fitted):
    model, photo = ciic.load(fitted.run), fitted.scenes.images / "test_00000.png"
    visit(browser, server)
    upload(browser, photo)
    for prefix in ("one", "two", "three"):
        enter(browser, prefix=prefix, beam_size=64 if prefix != "three" else 1)
    assert settled(browser) == model.describe(photo, prefix="three", beam_size=1)["text"]

    def marked():
        settled(browser)
        ids = [each.get_attribute("id")[7:] for each in browser.all(".refused :is(input, select)")]
        return ids, browser.one("#download").is_enabled()

    enter(browser, beam_size=0, top_p=7, seed=1.5)
    assert (marked(), settled(browser)) == ((["beam_size", "top_p", "seed"], False), "")
    enter(browser, beam_size=3, top_p=0.5, seed=1, consensus="samples")
    assert marked() == (["consensus"], False)
    enter(browser, consensus="none")
    assert (marked(), browser.one("#trouble").is_displayed()) == (([], True), False)


def test_a_dropped_folders_download_has_its_own_names_and_the_samples_shown(
    browser, server, fitted, tmp_path
):
    names = ["=set/Mum & Dad.png", "=set/a.png", "=set/dog (1) [a].png", "=set/sub/a.png"]
    (tmp_path / "=set/sub").mkdir(parents=True)
    (tmp_path / "=set/notes.txt").write_text("no photo")
    for n, name in enumerate(names):
        shutil.copy(fitted.scenes.images / f"test_0000{n}.png", tmp_path / name)
    visit(browser, server)
    enter(browser, temperature=2)
    data = {"items": [], "files": [str(tmp_path / "=set")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "x": 300, "y": 300, "data": data}
        browser.driver.execute_cdp_cmd("Input.dispatchDragEvent", event)
    browser.one("#photos input")
    shown = [click(browser, "#photos input", place) for place in range(4)]
    assert [(row["file"], row["text"]) for row in downloaded(browser, tmp_path)] == [
        (f"'{name}", text) for name, text in zip(names, shown, strict=True)
    ]


def test_a_served_model_and_then_a_restart_with_one_from_hugging_face(browser, scenes, tmp_path):
    photo, may_answer = scenes.images / "test_00000.png", threading.Event()

    def echo(asked):
        prompt = asked.body["messages"][0]["content"][1]["text"]
        may_answer.wait(60 * (prompt == "Slowly"))
        return failure(401) if prompt == "Locked" else answer(f"<b>{prompt}</b>")

    with chat_server() as far, serving("seer", endpoint=far.url, prompt="What?") as address:
        far.respond = echo
        assert visit(browser, address) == ["prompt", "max_tokens", "prefix", "suffix"]
        assert (upload(browser, photo), len(browser.all("#regions input"))) == ("<b>What?</b>", 9)
        enter(browser, prompt="Slowly")
        assert not browser.one("#download").is_enabled()
        may_answer.set()
        settled(browser)
        assert [row["text"] for row in downloaded(browser, tmp_path)] == ["<b>Slowly</b>"]
        enter(browser, prompt="Locked")
        assert (settled(browser), "needs a key" in browser.one("#trouble").text) == ("", True)

    enter(browser, prompt="Anyone there?")
    assert (settled(browser), "does not answer" in browser.one("#trouble").text) == ("", True)
    folder, options = save_captioner(tmp_path / "model", "Llava"), {"check": 0, "max_tokens": 4}
    with serving(folder, httpx.URL(address).port, **options):
        typed = ciic.load(folder).describe(photo, prompt="Anyone there?", **options)["text"]
        assert click(browser, "#again") == typed
        assert browser.one("#option-prompt").get_property("value") == "Anyone there?"
        assert browser.one("#option-check").get_property("value") == "0"


def test_a_failed_photo_is_offered_again_and_what_is_done_downloads_after_a_stop(
    browser, scenes, tmp_path
):
    photos = [scenes.images / f"test_0000{n}.png" for n in range(2)]
    with chat_server() as far, serving("seer", endpoint=far.url) as address:
        far.respond = lambda _: answer("")
        visit(browser, address)
        assert upload(browser, *photos).startswith("Error")
        left = [answer("A cat.")]
        far.respond = lambda _: left.pop() if left else failure(401)
        assert browser.one("#again").is_displayed()
        click(browser, "#again")
        found = [(row["text"], row["error"]) for row in downloaded(browser, tmp_path)]
        assert found == [("A cat.", ""), ("", "Not captioned yet.")]

        far.respond = lambda _: answer("A cat.")
        click(browser, "#again")
        before = browser.one("#regions input").location
        far.respond = lambda _: answer("A long caption. " * 40)
        click(browser, "#regions input")
        assert browser.one("#regions input").location == before


def test_another_sites_name_for_this_machine_is_refused(server):
    hosts = ["a.test", "localhost.a.test:80", "localhost:1", "[::1]:1"]
    found = [LOCAL.get(f"{server}about", headers={"Host": host}).status_code for host in hosts]
    assert found == [400, 400, 200, 200]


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
        ("", {"content": photo, "headers": {"sec-fetch-site": "cross-site"}}, 403, "Another site"),
        ("?names=maybe", {"content": photo}, 400, "true or false"),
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
    monkeypatch.setattr(endpoint, "_pixels", str)
    served, described = endpoint.Endpoint(types.SimpleNamespace(at_once=1)), []

    async def status(*messages):
        left = list(messages)

        async def receive():
            return left.pop(0) if left else await asyncio.Future()

        scope = {"type": "http", "method": "POST", "headers": [], "query_string": b""}
        return (
            await served.answer(lambda *_: described.append(1) or {}, Request(scope, receive))
        ).status_code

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
