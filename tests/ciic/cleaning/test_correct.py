"""From photos to clean captions with the real models."""

import json
import pickle
import re
import shlex
import shutil

import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ciic
from ciic.batches import Checking
from ciic.cleaning import findings
from ciic.judges.sightings import CachedDetector
from tests.browser import HOSTILE, PHONE
from tests.encoders import JUDGE, OWL, SMOLVLM, require_download, require_parser
from tests.support import ROOT, save_json

BEAR, SIGN = "000000000285.jpg", "000000000724.jpg"
TRUE = f"A red stop sign {HOSTILE}"
FALSE = (
    "\U0001f43b A pink bear sits in the grass with a pizza. There is a piano.\n\nThe bear is calm."
)
CORRECTED = "\U0001f43b A bear sits in the grass.\n\nThe bear is calm."
ROWS = [{"image": SIGN, "text": TRUE, "n": 1}, {"image": BEAR, "text": FALSE, "n": 2}]


@pytest.fixture(scope="module")
def photos(real_data, tmp_path_factory):
    for name in (OWL, JUDGE):
        require_download(name)
    require_parser()
    (folder := tmp_path_factory.mktemp("data") / "photos").mkdir()
    for name in (BEAR, SIGN):
        shutil.copy(real_data / "coco-mini/images" / name, folder)
    return folder


@pytest.fixture(autouse=True)
def cache(photos, monkeypatch):
    """One for all these tests, so that the models look at each photo once."""
    monkeypatch.setenv("CIIC_CACHE", str(photos.parent / "cache"))


def test_false_claims_are_found_and_removed_and_nothing_is_overwritten(cli, photos, tmp_path):
    results, out = save_json(tmp_path / "r.json", ROWS), tmp_path / "clean.json"
    sign, bear = ciic.verify(results, photos)["photos"]
    chances = {
        e["words"]: e["probability"] for r in (sign, bear) for e in r["claims"] + r["objects"]
    }
    assert min(chances["bear"], chances["stop sign"], chances["red stop sign"]) > 0.85
    assert max(chances["pizza"], chances["piano"], chances["pink bear"]) < 0.4
    assert bear["probability"] < 0.05 < 0.5 < sign["probability"]
    (left, top, right, bottom), (width, height) = bear["objects"][0]["box"], bear["size"]
    assert (right - left) * (bottom - top) > width * height / 2

    command = ["correct", "--results", results, "--images", photos, "--json", "--out"]
    assert cli(*command, out).json["counts"]["changed"] == 1
    assert json.loads(out.read_text()) == [ROWS[0], ROWS[1] | {"text": CORRECTED}]
    change = json.loads((tmp_path / "clean.json.changes.jsonl").read_text())
    assert (change["row"], change["changes"][1]["before"]) == (1, "There is a piano.")
    assert ciic.correct({BEAR: FALSE}, photos)["captions"] == {BEAR: CORRECTED}

    out.write_text("my edits")
    assert cli(*command, out).status == cli(*command, results, "--overwrite").status == 2
    with pytest.raises(ciic.InputError, match="not as ciic last wrote it"):
        ciic.correct(results, photos, out)
    assert (out.read_text(), json.loads(results.read_text())) == ("my edits", ROWS)


def test_the_default_detector_is_known_in_a_folder_too(photos):
    hub = CachedDetector()
    config = huggingface_hub.hf_hub_download(OWL, "config.json", revision=hub.frozen.files.revision)
    hub(photos / BEAR)
    local = CachedDetector(config.removesuffix("config.json"))
    assert local.calibrated
    assert local(photos / BEAR).classes["bear"].logit == pytest.approx(
        hub(photos / BEAR).classes["bear"].logit, abs=0.1
    )


def test_the_page_shows_the_most_doubtful_first(browser, photos, tmp_path, monkeypatch):
    rows = [*ROWS, {"image": "gone.jpg", "text": "A dog."}]
    results, page = save_json(tmp_path / "r.json", rows), tmp_path / "check.html"
    ciic.verify(results, photos, html=page)
    browser.open(page, PHONE)
    assert (browser.texts(".caption"), browser.texts(".result")) == ([FALSE, TRUE], [CORRECTED])
    assert browser.texts(".caption mark") == ["pink", "pizza", "piano"]
    assert (browser.all("[onerror]"), browser.fits(), browser.errors()) == ([], True, [])
    assert not browser.one("#errors li").is_displayed()

    monkeypatch.setattr(findings, "MOST_SHOWN", 1)
    ciic.verify(save_json(results, [ROWS[1]] * 3), photos, html=page)
    assert "leaves out 2 more doubtful captions" in page.read_text()


def test_styles_are_cut_whole_and_what_is_no_caption_is_not_clean(cli, real_data, tmp_path):
    mug, cat = "000000002592.jpg", "000000001675.jpg"
    pairs = [
        (
            mug,
            "no_humans, 1girl, cup, knife, teddy_bear, cell_phone, still_life, skull_print",
            "no_humans, cup, knife, still_life, skull_print",
        ),
        (mug, "A mug, a knife and a pizza lie on a table.", "A mug and a knife lie on a table."),
        (
            mug,
            "A mug [[350,090,670,660]] and a pizza [[010,010,300,400]].",
            "A mug [[350,090,670,660]].",
        ),
        (
            cat,
            "An orange cat lies behind a laptop, next to a lighthouse.",
            "A cat lies behind a laptop.",
        ),
        (cat, "A snowy mountain range.", ""),
        (cat, "Man sieht einen Hund.", "Man sieht einen Hund."),
        (cat, "Error: 500 Server Error", "Error: 500 Server Error"),
        (cat, *2 * ["A black cat, as big as a bear, lies behind a laptop in a calm mood."]),
    ]
    rows = [{"image": name, "text": text} for name, text, _ in pairs]
    results, images = save_json(tmp_path / "r.json", rows), real_data / "coco-mini/images"
    assert ciic.correct(results, images)["captions"] == [after for *_, after in pairs]
    kept, options = tmp_path / "kept.json", ["--fail-over", 80, "--json"]
    done = cli("verify", "--results", results, "--images", images, "--kept", kept, *options)
    assert (done.status, json.loads(kept.read_text())) == (3, rows[-1:])
    found = [(each["probability"], each["problem"]) for each in done.json["photos"][5:7]]
    assert (found, done.json["photos"][-1]["unchecked"]) == (
        [(None, "not English"), (None, "error text")],
        ["mood"],
    )

    scores = ciic.score({mug: pairs[1][1], cat: "A black cat."}, images=images, metrics=["denied"])[
        "scores"
    ]
    assert (scores["EstimatedDeniedCaptions"], scores["EstimatedDeniedNouns"]) == (50, 20)


def test_an_event_out_of_the_frame_claims_no_object(real_data):
    given = {"3458211052_bb73084398.jpg": "A crowd watching a dirt bike race"}
    assert ciic.correct(given, real_data / "flickr8k/images")["captions"] == given


def test_the_manuals_three_commands(cli, photos, monkeypatch):
    require_download(SMOLVLM)
    monkeypatch.chdir(photos.parent)
    block = re.search(r"```sh\n(.*?)```", (ROOT / "docs/clean-captions.md").read_text(), re.S)[1]
    commands = [shlex.split(line)[1:] for line in block.replace("\\\n", "").splitlines()]
    assert [command[0] for command in commands] == ["caption", "verify", "correct"]
    commands[0] += ["--max-tokens", "14"]
    for command in commands:
        done = cli(*command)
        assert done.status == 0, done.err
    bear, sign = map(json.loads, (photos.parent / "clean.jsonl").read_text().splitlines())
    assert ("bear" in bear["caption"], "sign" in sign["text"]) == (True, True)
    assert 0.1 < bear["confidence"] < 1
    assert "0 new rows after 2" in cli(*commands[0]).out
    assert cli(*commands[0], "--check", 0).status == 2


def test_a_jobs_error_row_edited_text_and_half_an_emoji(cli, photos, tmp_path):
    fine = {"file": BEAR, "caption": "a bear \ud83d", "text": "A bear \ud83d", "confidence": 1}
    rows = [fine, {"file": "x.jpg", "error": "x.jpg: not a photo"}]
    rows += [fine | {"caption": "a bear", "text": "A bear sits with a pizza."}]
    (results := tmp_path / "r.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    out, kept, rejected = (tmp_path / name for name in ("out", "kept", "rejected"))
    given = ["--results", results, "--images", photos]
    done = cli("verify", *given, "--kept", kept, "--rejected", rejected)
    assert (done.status, "pizza" in done.out, "not a photo" in done.err) == (1, True, True)
    assert cli("correct", *given, "--out", out).status == 1
    found = [list(map(json.loads, path.read_text().splitlines())) for path in (kept, rejected, out)]
    assert found == [rows[:1], rows[1:], [*rows[:2], rows[2] | {"text": "A bear sits."}]]


def test_photos_inside_parquet_are_not_copied_and_batches_give_the_same(cli, photos, tmp_path):
    contents = [(photos / name).read_bytes() for name in (SIGN, BEAR)] + [b"no photo"]
    images = [{"bytes": content, "path": "same.jpg"} for content in contents]
    batch = {"image": images, "caption": [TRUE, FALSE, "A dog."]}
    pq.write_table(pa.table(batch), results := tmp_path / "r.parquet")
    done = cli(
        "correct",
        "--results",
        results,
        "--out",
        out := tmp_path / "out.parquet",
        "--html",
        tmp_path / "a.html",
    )
    assert (done.status, (tmp_path / "a.html").read_text().count("data:image/jpeg")) == (1, 2)
    assert pq.read_table(out).to_pydict() == batch | {"caption": [TRUE, CORRECTED, "A dog."]}
    assert not (photos.parent / "cache/photos").exists()

    check = Checking()
    found = check(batch)
    assert (found["corrected"], found["doubtful"]) == (
        [TRUE, CORRECTED, "A dog."],
        [False, True, True],
    )
    assert [bool(error) for error in found["error"]] == [False, False, True]
    assert len(pickle.dumps(check)) < 1000


def test_a_caption_inside_other_data_is_not_passed_or_cut(photos):
    text = "A piano stands in the room. There is a bear."
    for wrapped in (
        str({"<CAPTION>": text}),
        f"```json\n{json.dumps({'a': [text]}, indent=1)}\n```",
    ):
        (record,) = ciic.verify({BEAR: wrapped}, photos)["photos"]
        assert (record["problem"], record["probability"]) == ("structured data", None)
        assert ciic.correct({BEAR: wrapped}, photos)["captions"] == {BEAR: wrapped}
