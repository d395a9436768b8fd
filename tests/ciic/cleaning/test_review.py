"""`ciic review`, in a real browser."""

import json
import shutil
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from selenium.webdriver import ActionChains, Keys

import ciic
from captioner.registry import load_plugins
from ciic.cleaning.review.index import Index, IndexedRow
from tests.browser import HOSTILE, PHONE
from tests.encoders import require_parser, save_detector
from tests.support import ROOT, save_json

JUDGE, PLUGIN = "without:piano,pizza,pink", ROOT / "examples/own_judge.py"
LONG = "A pink bear sits with a pizza. The sun shines. There is a piano."
CAPTIONS = ["A cup stands there.", LONG, "A woman plays the piano.", f"A fork {HOSTILE}", "A cake."]


class Reviewing:
    def __init__(self, folder, browser):
        self.folder, self.browser, self.port = folder, browser, 0
        self.results, self.photos, self.detector = (folder / n for n in ("r.json", "photos", "owl"))
        self.file, self.options = (
            folder / "r.json.review.jsonl",
            {"detector": str(self.detector), "judge": JUDGE},
        )

    def start(self):
        command = [
            sys.executable,
            "-m",
            "ciic",
            "review",
            "--results",
            self.results,
            "--images",
            self.photos,
        ]
        command += [
            "--detector",
            self.detector,
            "--judge",
            JUDGE,
            "--plugin",
            PLUGIN,
            "--port",
            self.port,
        ]
        self.process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
        self.address = next(x for x in self.process.stdout if "Serving at" in x).split()[-1]
        self.port = int(self.address.split(":")[-1].strip("/"))
        self.browser.until(lambda: (p := self.get("card")["progress"])["checked"] == p["total"])

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def get(self, path, data=None, **headers):
        request = urllib.request.Request(self.address + path, data, headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            return error.code

    def press(self, *keys):
        ActionChains(self.browser.driver).send_keys(*keys).perform()
        self.browser.driver.execute_async_script("queue.then(arguments[0])")

    def open(self, width=1280):
        self.browser.open("about:blank")
        self.browser.open(self.address, width)
        self.wait_for("#photo")
        self.press(Keys.SHIFT)

    def wait_for(self, picture):
        self.browser.until(lambda: self.browser.one(picture).get_property("naturalWidth"))

    def shown(self):
        return self.browser.one("#result").get_property("value"), *self.browser.texts("#state")


@pytest.fixture
def review(browser, scenes, tmp_path):
    require_parser()
    load_plugins([str(PLUGIN)])
    review = Reviewing(tmp_path, browser)
    review.photos.mkdir()
    save_detector(review.detector)
    for n in range(5):
        shutil.copy(scenes.images / f"test_0000{n}.png", review.photos / f"{n}.png")
    save_json(review.results, [{"image": f"{n}.png", "caption": c} for n, c in enumerate(CAPTIONS)])
    review.start()
    yield review
    review.kill()


def test_a_review_by_keyboard_survives_a_kill_and_is_applied_exactly(review, browser, caplog):
    review.open()
    assert browser.texts("#caption mark") == ["pink", "pizza", "piano"]
    assert browser.texts("#changes del") == [" pink", " with a pizza", "There is a piano."]
    assert "Doubted: \u201cpiano\u201d 0.08" in browser.texts("#changes small")
    browser.point_at(browser.all("#caption mark")[1])
    assert (browser.one("#box").is_displayed(), "0.08" in browser.one("#why").text) == (True, True)

    # A typed edit, anywhere, outlives the buttons.
    review.press("e", Keys.HOME, "Look! ", Keys.ESCAPE, "2")
    assert review.shown() == (
        edited := "Look! A bear sits. The sun shines. There is a piano.",
        "edited",
    )
    review.press("a", "d")
    browser.driver.back()
    browser.until(lambda: review.shown()[1] == "dropped")
    review.press("j")
    review.press("e", Keys.END, " Oops.", Keys.ESCAPE, "u")
    assert review.shown() == (CAPTIONS[0], "not reviewed")
    review.press("/", "CAKE", Keys.ENTER)
    review.press("e", Keys.END, " Yum.", Keys.ESCAPE)
    assert browser.texts("#saved") == ["saved"]
    assert "Reviewed: 3 of 5. Doubtful and left: 0." in browser.one("#progress").text

    review.kill()
    review.press("d")
    assert "nothing more is saved" in browser.one("#note").text
    # Rows move, one goes, a photo gets another name, and a caption changes.
    (review.photos / "1.png").rename(review.photos / "bear.png")
    rows = [
        ("4.png", "A big cake."),
        ("2.png", CAPTIONS[2]),
        ("bear.png", LONG),
        ("0.png", "A cup and a piano."),
    ]
    save_json(review.results, [{"image": name, "caption": text} for name, text in rows])
    review.start()
    review.open()
    assert review.shown() == (edited, "edited")
    assert browser.texts("#stale li") == ["4.png: A cake."]

    out, page = review.folder / "out.json", review.folder / "check.html"
    ciic.correct(
        review.results, review.photos, out, reviewed=review.file, html=page, **review.options
    )
    assert [row["caption"] for row in json.loads(out.read_text())] == [
        "A big cake.",
        edited,
        "A cup.",
    ]
    log = list(map(json.loads, (review.folder / "out.json.changes.jsonl").read_text().splitlines()))
    found = [(each["decision"], each["reviewed"], len(each["changes"])) for each in log]
    assert found == [("dropped", True, 0), ("edited", True, 1), ("not reviewed", False, 1)]
    assert "1 decision not applied" in caplog.text
    browser.open(page, PHONE)
    assert browser.texts(".state")[:2] == ["dropped", "edited"]
    assert edited in browser.texts(".result")
    assert browser.fits()


def test_two_tabs_a_phone_the_sample_and_other_sites(review, browser):
    review.open(PHONE)
    assert browser.fits()
    browser.one("#zoom").click()
    review.wait_for("#large img")
    assert browser.one("#large img").size["width"] > 2 * browser.one("#photo").size["width"]
    browser.one("#large button").click()

    first = browser.driver.current_window_handle
    review.press("e")
    # So that this tab does not learn of the other's decision by itself.
    browser.run("look = async () => {}")
    browser.driver.switch_to.new_window("tab")
    review.open()
    review.press("r")
    browser.driver.close()
    browser.driver.switch_to.window(first)
    review.press(Keys.END, " Mine.", Keys.ESCAPE)
    assert "Another tab has decided otherwise" in browser.one("#note").text
    assert (review.shown()[0].endswith("Mine."), browser.texts("#saved")) == (True, ["not saved"])
    review.press("u")
    assert review.shown() == (LONG, "kept as it was")

    review.open()
    browser.choose("#view", "A random sample of those that passed")
    seen = []
    for key in "ada":
        review.press(Keys.ESCAPE)
        seen += browser.texts("#caption")
        review.press(key)
    assert sorted(seen) == sorted(CAPTIONS[k] for k in (0, 3, 4))
    assert "1 of 3, or 33.3% (95% interval 6.1% to 79.2%)" in browser.one("#sample").text
    assert (browser.all("[onerror]"), browser.errors()) == ([], [])

    before, run = review.file.read_text(), {"X-Run": review.get("card")["run"]}
    drop = json.dumps(
        {"name": review.get("card")["card"]["name"], "revision": 1, "dropped": True}
    ).encode()
    assert (
        review.get("decide", drop)
        == review.get("decide", drop, Origin="http://a.test", **run)
        == 403
    )
    assert (review.get("card", Host="a.test"), review.get("photo/99")) == (400, 404)
    assert review.file.read_text() == before


def test_a_step_and_a_search_cost_the_same_at_any_size():
    def work(count):
        index, steps = Index(), []
        records = ({"caption": f"a dog n{n}x", "probability": n % 3 / 3} for n in range(count))
        index.add(
            (IndexedRow(("", r["caption"]), None, r), n % 2, n < count - 5)
            for n, r in enumerate(records)
        )
        index.database.set_progress_handler(lambda: steps.append(1), 20)
        asked = [("all", ""), ("open", ""), ("doubtful", "dog"), ("all", "n777x"), ("all", "zebra")]
        found = [index.step(*each, 500, back=False) for each in asked]
        assert (found[0], found[3], found[4]) == (506, None, None)
        assert index.step("all", "N777X", None, back=False) == 778
        return len(steps)

    assert work(20_000) < 2 * work(1000)
