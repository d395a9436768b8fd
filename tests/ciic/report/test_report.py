"""`ciic report` and every run's page, in a browser."""

import json
import shutil

import pytest

import ciic
from captioner.checkpoint import Checkpoint
from tests.browser import HOSTILE, PHONE
from tests.support import save_json


def test_a_runs_page_lights_up_the_regions_and_entries_of_a_word(browser, fitted):
    browser.open(fitted.run / "report.html", PHONE)
    metrics = json.loads((fitted.run / "metrics.json").read_text())
    low, high = metrics["intervals"]["CIDEr"]
    row = f"CIDEr {metrics['scores']['CIDEr']:.1f} {low:.1f} to {high:.1f}"
    assert row in [" ".join(text.split()) for text in browser.texts("#scores tr")]
    assert "XE loss" in browser.texts(".curves figcaption")
    assert len(browser.all(".card img")) == 6
    assert browser.run("return [...document.images].every(image => image.naturalWidth > 0)")
    browser.point_at(word := browser.one(".word"))
    assert len(browser.all(".region")) == 8
    heading, visual, linguistic = browser.texts(".why span")
    assert word.text in heading
    assert visual.startswith("Visual dictionary: ")
    assert "#" not in visual
    assert "used by" in linguistic
    browser.point_at(browser.one("h1"))
    last = browser.all(".word")[-1]
    browser.run("arguments[0].scrollIntoView(false); arguments[0].focus()", last)
    lowest = "return document.querySelector('.card:last-child .why').getBoundingClientRect().bottom"
    assert 0 < browser.run(lowest) <= browser.run("return innerHeight")
    last.send_keys("\ue012")  # The left arrow.
    assert browser.driver.switch_to.active_element == browser.all(".word")[-2]
    assert len(browser.all(".word[tabindex='0']")) == 6
    browser.run("document.activeElement.blur()")
    browser.point_at(browser.one("h1"))
    assert not browser.all(".region")
    assert browser.fits()
    assert not browser.errors()


def test_two_runs_stand_side_by_side_after_one_has_moved(cli, browser, fitted, tmp_path):
    other, page = shutil.copytree(fitted.run, tmp_path / "other"), tmp_path / "page.html"
    for path in other.glob("captioner/*/best.pt"):
        checkpoint = Checkpoint.load(path)
        checkpoint.config.decode.max_words = 4
        checkpoint.save(path)
    assert cli("report", "--model", fitted.run, other, "--split", "val", "--out", page).status == 0
    browser.open(page)
    assert len(browser.all(".card img")) == 6
    assert browser.texts("h1") == ["run and other"]
    photos = [fitted.scenes.images / name for name in browser.texts(".card summary")]
    ciders = []
    for number, run in enumerate((fitted.run, other)):
        captions = ciic.load(run).caption(photos)
        assert browser.texts(f".caption.system-{number} .word") == " ".join(captions).split()
        results = [{"file": p.name, "caption": c} for p, c in zip(photos, captions, strict=True)]
        scored = ciic.score(save_json(tmp_path / "results.json", results), fitted.scenes.karpathy)
        ciders.append(scored["scores"]["CIDEr"])
    assert ciders[0] > ciders[1] + 50
    row = next(text.split() for text in browser.texts("#scores tr") if "CIDEr" in text)
    assert row[1::4] == [f"{value:.1f}" for value in (*ciders, ciders[1] - ciders[0])]
    browser.point_at(browser.one(".system-1 .word"))
    assert browser.all(".region")


@pytest.fixture
def systems(tmp_path, scenes):
    """Sixty photos of a dog, two systems' results, and the arguments of their report."""
    names = [f"{HOSTILE}.png", *(f"{k}.png" for k in range(1, 60))]
    for name in names:
        shutil.copy(scenes.images / "test_00000.png", tmp_path / name)
    (tmp_path / names[5]).write_text("no photo")
    images = [{"id": k, "file_name": name} for k, name in enumerate(names)]
    said = [{"image_id": k, "caption": f"a dog number {k} {HOSTILE}/script>"} for k in range(60)]
    boxes = [{"image_id": k, "category_id": 1} for k in range(60)]
    classes = [{"id": 1, "name": "dog"}, {"id": 2, "name": "hot dog"}]
    first = [{"image_id": k, "caption": f"a dog number {k}"} for k in range(60)]
    first[0]["caption"], first[7]["caption"] = f"</script>{HOSTILE}", "A dog, eating Hot Dogs."
    second = [{"image_id": k, "caption": "a hot-dog" if k == 9 else "a dog"} for k in range(60)]
    instances = {"images": images, "annotations": boxes, "categories": classes}
    return [
        *("report", "--images", tmp_path, "--out", tmp_path / "page.html"),
        *("--references", save_json(tmp_path / "r.json", {"images": images, "annotations": said})),
        *("--instances", save_json(tmp_path / "instances.json", instances)),
        *("--results", save_json(tmp_path / "<b>.json", first)),
        save_json(tmp_path / "second.json", second),
    ]


def test_any_systems_gallery_is_searched_sorted_and_filtered(cli, browser, systems, tmp_path):
    assert cli(*systems).status == 0
    browser.open(tmp_path / "page.html")
    assert (len(browser.all(".card")), len(browser.all(".card img"))) == (48, 47)
    browser.one("#filter").send_keys("\t")
    browser.driver.switch_to.active_element.send_keys("\n")
    assert browser.driver.switch_to.active_element == browser.one("#more")
    browser.one("#more").click()
    assert len(browser.all(".card")) == 60
    assert browser.texts(".card:nth-child(8) .differs") == ["eating", "Hot", "Dogs."]
    assert browser.texts("#key .system-0, #key .system-1") == ["<b>", "second"]
    assert browser.texts(".card mark") == ["Hot", "Dogs.", "hot-dog"]
    browser.choose("#filter", "With a hallucinated word")
    assert browser.texts(".card summary") == ["7.png", "9.png"]
    browser.choose("#sort", "Lowest CIDEr first")
    browser.choose("#filter", "Only second hallucinates")
    assert browser.texts(".card summary") == ["9.png"]
    browser.choose("#filter", "All photos")
    browser.choose("#sort", "Highest CIDEr first")
    assert "7.png" not in browser.texts(".card summary")
    browser.one("#search").send_keys("EATING dog")
    assert browser.texts(".card summary") == ["7.png"]
    assert browser.texts("#count") == ["1 of 60 photos."]


def test_after_back_the_gallery_is_what_the_controls_say(cli, browser, systems, tmp_path):
    cli(*systems)
    (tmp_path / "other.html").write_text("elsewhere")
    browser.open(tmp_path / "page.html")
    browser.one("#more").click()
    browser.open(tmp_path / "other.html")
    browser.driver.back()
    browser.until(lambda: len(browser.all(".card")) == 60)
    browser.choose("#filter", "With a hallucinated word")
    browser.one("#search").send_keys("eating")
    browser.open(tmp_path / "other.html")
    browser.driver.back()
    browser.until(lambda: browser.one("#search").get_attribute("value") == "eating")
    browser.until(lambda: browser.texts(".card summary") == ["7.png"])


def test_captions_and_names_stay_text(cli, browser, systems, tmp_path):
    cli(*systems)
    browser.open(tmp_path / "page.html", PHONE)
    assert browser.texts(".card summary")[0] == f"{HOSTILE}.png"
    assert browser.texts(".caption")[0].startswith(f"</script>{HOSTILE}")
    assert browser.texts(".card li")[0].endswith(f"{HOSTILE}/script>")
    assert browser.texts("h1") == ["<b> and second"]
    assert len(browser.all("script")) == 2
    assert not browser.all("[onerror]")
    assert browser.fits()
    assert not browser.errors()
    assert all(address.startswith(("file:", "data:")) for address in browser.requests())


def test_bad_arguments_are_refused_and_overwrite_nothing(cli, systems, tmp_path):
    before = (tmp_path / "second.json").read_bytes()
    (tmp_path / "link.html").symlink_to("second.json")
    for more, message in [
        (["--out", tmp_path / "link.html"], "also an input"),
        (["--out", tmp_path / "1.png"], "must end in .html"),
        ([tmp_path / "third.json"], "one system, or two"),
        (["--images", tmp_path / "nowhere"], "no such folder"),
    ]:
        done = cli(*systems, *more)
        assert (done.status, message in done.err) == (2, True), done.err
    assert (tmp_path / "second.json").read_bytes() == before
    assert not (tmp_path / "page.html").exists()
