"""`ciic verify` and `ciic label`."""

import json
import shutil

import numpy as np
import pytest

import ciic
from captioner.data.instances import read_instances
from captioner.objects.finder import MentionFinder
from ciic.hallucination.detectors import OwlDetector
from ciic.hallucination.estimates import estimate_rates
from tests.browser import HOSTILE, PHONE
from tests.encoders import OWL, require_download, save_detector
from tests.support import QUICK, save_json


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return save_detector(tmp_path_factory.mktemp("owl"))


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        (
            "Two Men and a boy play guitars.\n\nA lamp is on.",
            ["person Men", "guitar guitars", "lamp lamp"],
        ),
        (
            "A man can watch a hot dog in a frying pan.",
            ["person man", "hot dog hot dog", "frying pan frying pan"],
        ),
        (
            "A can, a wine glass and his gold watch",
            ["can can", "wine glass wine glass", "watch watch"],
        ),
        ("a glass table by a window frame", ["dining table table"]),
        ("There is no piano or dog here.", []),
    ],
)
def test_the_objects_of_a_caption(caption, expected):
    assert [
        f"{each.name} {each.words}" for each in MentionFinder.of_everything().named(caption)
    ] == expected


@pytest.mark.parametrize("share", [0.7, 0.95])
def test_the_estimate_finds_a_systems_own_rate(share):
    random = np.random.default_rng(0)
    there = random.random(1500) < share
    odds = np.exp(3 * random.normal(np.where(there, 1.5, -1.5))) * 0.85 / 0.15
    found = estimate_rates([[(chance, 1)] for chance in odds / (1 + odds)], 0.85)
    low, high = found["intervals"]["EstimatedCHAIRs"]
    assert low < 100 * (1 - there.mean()) < high < low + 7


def test_every_kind_of_result_gets_its_record_and_no_photo_is_encoded_twice(
    cli, scenes, detector, tmp_path, monkeypatch
):
    (photos := tmp_path / "photos").mkdir()
    for number, name in enumerate(["COCO_val2014_000000000139.png", "0007.png", "a.png"]):
        shutil.copy(scenes.images / f"test_0000{number}.png", photos / name)
    (photos / "bad.png").write_text("no photo")
    captions = [
        (139, "A dog, a puppy and a lamp"),
        (7, ""),
        ("a.png", "nice"),
        (139, "a cat"),
        (5, "a dog"),
        ("bad.png", "a dog"),
    ]
    results = save_json(
        tmp_path / "r.json", [{"image_id": i, "answer": text} for i, text in captions]
    )
    calls, call = [], OwlDetector.__call__

    def stopped_once(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return call(*arguments)

    monkeypatch.setattr(OwlDetector, "__call__", stopped_once)
    command = ["verify", "--results", results, "--images", photos, "--detector", detector, "--json"]
    assert cli(*command).status == 130
    done = cli(*command)
    assert (done.status, len(calls)) == (1, 4)
    records = done.json["photos"]
    assert [(r["image_id"], r["caption"]) for r in records] == captions
    assert [[o["class"] for o in r["objects"]] for r in records] == [
        ["dog", None],
        [],
        [],
        ["cat"],
        [],
        [],
    ]
    assert ["error" in record for record in records] == [False] * 4 + [True] * 2
    assert done.json["counts"] | {"doubtful": 0} == {
        "captions": 4,
        "errors": 2,
        "empty": 1,
        "without_objects": 2,
        "doubtful": 0,
    }
    assert "not calibrated" in done.json["note"]


@pytest.mark.parametrize("fault", ["no weights", "no detector", "no photos"])
def test_what_cannot_work_is_refused(scenes, detector, tmp_path, fault):
    folder, results = shutil.copytree(detector, tmp_path / "model"), {"test_00000.png": "a dog"}
    if fault == "no weights":
        (folder / "model.safetensors").write_text("cut")
    elif fault == "no detector":
        save_detector(folder, "CLIP")
    else:
        results = {"other.png": "a dog"}
    with pytest.raises(
        ciic.InputError, match=r"cannot be loaded as a|cannot serve as|no photo for any"
    ):
        ciic.verify(results, scenes.images, detector=str(folder))


def test_the_real_detector_finds_an_invented_object_and_the_page_shows_it_first(
    browser, real_data, tmp_path
):
    require_download(OWL)
    bear, sign = "000000000285.jpg", "000000000724.jpg"
    results = {sign: f"A stop sign {HOSTILE}", bear: "A bear eats a pizza beside a piano."}
    found = ciic.verify(results, real_data / "coco-mini/images", html=tmp_path / "page.html")
    chances = {o["words"]: o["probability"] for r in found["photos"] for o in r["objects"]}
    assert min(chances["bear"], chances["stop sign"]) > 0.9
    assert max(chances["pizza"], chances["piano"]) < 0.2
    (left, top, right, bottom), (width, height) = (
        found["photos"][1]["objects"][0]["box"],
        found["photos"][1]["size"],
    )
    assert (right - left) * (bottom - top) > width * height / 2
    browser.open(tmp_path / "page.html", PHONE)
    assert browser.texts(".caption") == [results[bear], results[sign]]
    assert browser.texts(".card mark") == browser.texts(".box.doubtful") == ["pizza", "piano"]
    assert (browser.all("[onerror]"), browser.fits()) == ([], True)


@pytest.mark.parametrize("kind", ["OwlViT", "Owlv2"])
def test_labels_are_for_the_given_classes_and_overwrite_no_others(cli, scenes, tmp_path, kind):
    (photos := tmp_path / "photos").mkdir()
    shutil.copy(scenes.images / "test_00000.png", photos)
    command = [
        "label",
        "--images",
        photos,
        "--detector",
        save_detector(tmp_path / "owl", kind),
        "--threshold",
        0.05,
    ]
    command += ["--classes", "Red Thing, cup", "--out"]
    assert (
        cli(*command, tmp_path / "b.json").status == cli(*command, tmp_path / "b.json").status == 0
    )
    found = read_instances(tmp_path / "b.json")
    assert (found.class_names, found.images[0].size) == (["Red Thing", "cup"], (128, 128))
    assert cli(*command, shutil.copy(scenes.instances, tmp_path)).status == 2


def test_the_mark_follows_model_labelled_boxes_into_every_score(cli, scenes, detector, tmp_path):
    boxes, run = tmp_path / "boxes.json", tmp_path / "run"
    data = ["--captions", scenes.karpathy, "--images", scenes.images]
    assert cli("label", *data, "--detector", detector, "--out", boxes).status == 0
    labelled = json.loads(boxes.read_text())
    assert {"cup", "fork"} <= {category["name"] for category in labelled["categories"]}
    # A random detector's boxes teach nothing, so the true ones get its mark.
    save_json(boxes, json.loads(scenes.instances.read_text()) | {"info": labelled["info"]})
    model = labelled["info"]["model_labelled"]
    metrics = cli(
        "fit", *data, "--instances", boxes, "--preset", "tiny", "--out", run, "--json", *QUICK
    ).json
    assert metrics["model_labelled"] == metrics["detector"]["plain"]["model_labelled"] == model
    assert f"model-labelled:{model}" in metrics["signature"]
    assert "judged by model-labelled boxes" in (run / "report.html").read_text()
    assert cli("audit", "--model", run, "--limit", 1, "--json").json["model_labelled"] == model


def test_an_estimate_from_one_photo_lies_in_its_interval():
    found = estimate_rates([[(0.01, 1)]], None)
    assert found["scores"]["EstimatedCHAIRs"] == pytest.approx(99)
    assert found["intervals"]["EstimatedCHAIRs"] == pytest.approx((99, 100))
