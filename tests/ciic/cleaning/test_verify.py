"""`ciic verify` and `ciic label`."""

import json
import shutil

import numpy as np
import pytest

import ciic
from ciic.cleaning.estimates import estimate_rates
from ciic.formats.instances import read_instances
from ciic.judges.detectors import OwlDetector
from ciic.judges.sightings import CachedDetector
from tests.encoders import TOWER, require_parser, save_detector
from tests.support import QUICK, python, save_json, torchrun


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    require_parser()
    return save_detector(tmp_path_factory.mktemp("owl"))


@pytest.mark.parametrize("share", [0.7, 0.95])
def test_the_estimate_finds_a_systems_own_rate(share):
    random = np.random.default_rng(0)
    there = random.random(1500) < share
    odds = np.exp(3 * random.normal(np.where(there, 1.5, -1.5))) * 0.85 / 0.15
    found = estimate_rates(
        np.array([(k, x / (1 + x), 1) for k, x in enumerate(odds)]), len(odds), 0.85
    )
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

    def stopped_once(self, photos, classes):
        calls.append(len(photos))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return call(self, photos, classes)

    monkeypatch.setattr(OwlDetector, "__call__", stopped_once)
    command = ["verify", "--results", results, "--images", photos, "--detector", detector, "--json"]
    assert cli(*command).status == 130
    done = cli(*command)
    assert (done.status, calls) == (1, [2, 1, 1])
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
    counts = {"captions": 4, "errors": 2, "problems": 1, "empty": 1, "without_objects": 2}
    for threshold, doubtful in ((0, 0), (1, 2)):
        assert cli(*command, "--threshold", threshold).json["counts"] == counts | {
            "doubtful": doubtful
        }
    assert "not calibrated" in done.json["note"]


def test_the_gate_the_filter_and_two_processes(cli, scenes, detector, tmp_path):
    photos = sorted(scenes.images.iterdir())[:5]
    rows = [
        {"image": photos[k % 5].name, "caption": ("A dog runs.", "It rains.")[k % 4 > 0], "n": k}
        for k in range(80)
    ]
    results, names = save_json(tmp_path / "r.json", rows), ("kept", "rejected", "out")
    command = ["verify", "--results", results, "--images", scenes.images, "--detector", detector]
    files = [each for name in names for each in (f"--{name}", tmp_path / name)]
    command += ["--threshold", 1]
    assert cli(*command, *files, "--fail-over", 24).status == 3
    assert json.loads((tmp_path / "rejected").read_text()) == rows[::4]
    assert json.loads((tmp_path / "kept").read_text()) == [row for row in rows if row["n"] % 4]
    assert (
        cli(*command, "--fail-over", 25).status
        == cli(*command, "--ignore", "dogs", "--fail-over", 0).status
        == 0
    )
    assert cli(*command, "--kept", results).status == 2
    done = python(*torchrun(2), "-m", "ciic", *command, "--json")
    alone = list(map(json.loads, (tmp_path / "out").read_text().splitlines()))
    assert json.loads(done.stdout)["photos"] == alone, done.stderr


def test_a_detectors_own_spellings_of_classes_are_known(scenes, tmp_path):
    import transformers as tf

    labels = dict(enumerate(["tvmonitor", "diningtable", "pottedplant"]))
    config = tf.YolosConfig(**TOWER, image_size=[64, 64], num_detection_tokens=4, id2label=labels)
    tf.YolosForObjectDetection(config).save_pretrained(tmp_path)
    tf.YolosImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path)
    seen = CachedDetector(str(tmp_path))(scenes.images / "test_00000.png")
    assert sorted(seen.classes) == ["dining table", "potted plant", "tv"]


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
    found = estimate_rates(np.array([(0, 0.01, 1)]), 1, None)
    assert found["scores"]["EstimatedCHAIRs"] == pytest.approx(99)
    assert found["intervals"]["EstimatedCHAIRs"] == pytest.approx((99, 100))
