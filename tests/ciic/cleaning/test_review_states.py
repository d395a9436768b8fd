"""A decision is a value: in a browser, and at random from two tabs."""

import json
import random

import pytest
from selenium.webdriver import ActionChains, Keys

import ciic
from captioner.errors import InputError
from ciic.cleaning.calibrating import labelled_in
from ciic.cleaning.checking import photo_hash
from ciic.cleaning.decisions import Decision, Decisions
from ciic.cleaning.review.index import IndexedRow
from ciic.cleaning.review.review import Action, Conflict, Review
from tests.browser import PHONE
from tests.ciic.cleaning.test_review import CAPTIONS, LONG, review  # noqa: F401
from tests.ciic.serving.test_serve import serving_app
from tests.support import save_json


def entry(number, probability):
    claim = {"kind": "sentence", "name": "", "spans": [[0, 7]], "probability": probability}
    record = {"file": f"{number}.png", "caption": f"Caption {number}.", "probability": probability}
    record |= {"objects": [], "claims": [claim]}
    return IndexedRow((f"hash{number}", record["caption"]), None, record)


@pytest.mark.parametrize("seed", range(5))
def test_random_decisions_from_two_tabs_lose_none_that_was_saved(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "review.jsonl"

    def start():
        started, rows = Review(Decisions(path, required=False), 3, 0.5), [0, 1, 2]
        rng.shuffle(rows)
        started.add([entry(number, 0.9) for number in rows])
        return started

    server = start()
    cards = [server.card(number) for number in (1, 2, 3)]
    tabs = [{card["name"]: card for card in cards} for _ in "ab"]
    made = {card["name"]: [] for card in cards}
    for step in range(200):
        server = start() if rng.random() < 0.05 else server
        tab, name = rng.choice(tabs), rng.choice(sorted(made))
        card, now = tab[name], server.card(server.number_of(name))
        state = rng.choice([{"dropped": True}, {}, {"text": f"Text {step}."}, {"undo": True}])
        action = Action(name=name, revision=card["revision"], **state)
        if card["revision"] != now["revision"]:
            with pytest.raises(Conflict):
                server.act(action)
        else:
            server.act(action)
            wanted = state.get("text", card["result"]), "dropped" in state
            if "undo" in state:
                del made[name][-1:]
            elif made[name][-1:] != [wanted]:
                made[name].append(wanted)
        tab[name] = server.card(server.number_of(name))
        on_disk = {
            each.file: (each.caption, each.dropped) for each in Decisions(path, required=False)
        }
        assert on_disk == {tab[name]["file"]: own[-1] for name, own in made.items() if own}


def test_keys_clicks_undo_and_a_failed_save(review, browser):  # noqa: F811
    def states():
        return [(each.file, each.dropped) for each in Decisions(review.file, required=False)]

    review.open(PHONE)
    browser.one("#zoom").click()
    review.press("d", Keys.ESCAPE)
    assert states() == []
    # With a pause, in which the next caption comes.
    drop = browser.one("[data-key=d]")
    ActionChains(browser.driver).click(drop).perform()
    browser.until(lambda: browser.texts("#file") == ["2.png"])
    browser.run("arguments[0].dispatchEvent(new MouseEvent('click', {detail: 2}))", drop)
    review.press("k", "d")
    assert states() == [("1.png", True)]
    review.press("k", "a")
    assert states() == [("1.png", False)]

    browser.run("view.focus()")
    review.press("d", "k", "k")
    assert (states()[1:], browser.texts("#file")) == ([("2.png", True)], ["1.png"])
    review.press("u")
    assert (states(), browser.texts("#file")) == ([("1.png", False)], ["2.png"])

    # Another tab edits what this one would undo next.
    card = review.get("card")["card"]
    edit = {"name": card["name"], "revision": card["revision"], "text": "Theirs."}
    review.get("decide", json.dumps(edit).encode(), **{"X-Run": "any"})
    review.press("u")
    assert (review.shown()[0], "Another tab" in browser.one("#note").text) == ("Theirs.", True)

    review.kill()
    review.press("d")
    assert browser.texts("#saved") == ["not saved"]
    review.start()
    browser.run("later(look); document.body.style.height = '3000px'; scrollTo(0, 400)")
    review.press(Keys.SHIFT)
    assert "Not saved, so decide again: 1.png" in browser.one("#note").text
    assert browser.run("return note.getBoundingClientRect().top") >= 0
    review.press("d")
    assert (states(), browser.one("#note").text) == ([("1.png", True)], "")


def test_equal_rows_and_error_rows_and_the_review_beside_the_results(review, browser):  # noqa: F811
    review.kill()
    errors = [{"image": f"{n}.png", "error": "timed out"} for n in (2, 3)]
    save_json(review.results, [*errors, *[{"image": "1.png", "caption": LONG}] * 2])
    review.start()
    review.open()
    assert "Reviewed: 0 of 3." in browser.one("#progress").text
    review.press("/", "2.png", Keys.ENTER)
    review.press("e", "iPhone ... cute?", Keys.ESCAPE)
    review.open()
    review.press("/", "3.png", Keys.ENTER)
    review.press("d")
    review.open()
    review.press("/", "bear", Keys.ENTER)
    assert "2 rows have this photo and caption" in browser.one("#copies").text
    review.press("r")
    ciic.correct(review.results, review.photos, out := review.folder / "o.json", **review.options)
    found = [(row["image"], row["caption"]) for row in json.loads(out.read_text())]
    assert found == [("2.png", "iPhone ... cute?"), *[("1.png", LONG)] * 2]


def test_a_page_opened_during_checking_comes_to_the_doubtful_captions(browser, tmp_path):
    from ciic.cleaning.review.page import application

    server = Review(Decisions(tmp_path / "review.jsonl", required=False), 4, 0.5)
    server.add([entry(0, 0.9)])
    with serving_app(application(server)) as address:
        browser.open(address)
        browser.until(lambda: browser.texts("#file") == ["0.png"])
        assert "Reviewed: 0 of 1. Doubtful and left: 0." in browser.one("#progress").text
        server.add([entry(1, 0.95), entry(2, 0.3), entry(3, 0.1)])
        for expected in ("3.png", "2.png"):
            ActionChains(browser.driver).send_keys("a").perform()
            browser.driver.execute_async_script("queue.then(arguments[0])")
            assert browser.texts("#file") == [expected]


def test_a_calibration_refuses_a_review_of_other_photos(tmp_path):
    (photo := tmp_path / "a.png").write_bytes(b"first")
    decisions = Decisions(path := tmp_path / "review.jsonl", required=False)
    decisions.add((photo_hash(photo), CAPTIONS[0]), "a.png", Decision("a.png", CAPTIONS[0], "A."))
    photo.write_bytes(b"the second")
    with pytest.raises(InputError, match=r"other photos under the names a\.png"):
        list(labelled_in(path, tmp_path, None))
