import json
import os
import shutil
import sys

import pytest
import torch
from PIL import Image

import ciic
from captioner.data.store import FeatureStore
from ciic.cli import main
from ciic.formats.annotations import read_splits
from ciic.formats.instances import read_instances
from ciic.formats.results import read_results
from ciic.scenes import scene_accuracy
from ciic.views.primary import PrimaryView
from tests.support import QUICK_CAPTIONER, python, save_json


def ciic_command(*arguments):
    return main([str(argument) for argument in arguments])


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def test_fit_learns_to_name_each_photos_own_objects(fitted):
    """Other tests on this run rely on it: they would not notice mixed-up photos otherwise."""
    images, captions = (
        read_splits(fitted.scenes.karpathy)["test"],
        read_results(fitted.run / "results.json"),
    )
    objects = read_instances(fitted.scenes.instances).objects(images)
    assert len(set(captions.values())) == 6
    assert scene_accuracy(captions, objects) > 80
    ids = list(captions)
    assert (
        scene_accuracy(dict(zip(ids[1:] + ids[:1], captions.values(), strict=True)), objects) < 40
    )


def test_fit_leaves_the_scores_that_evaluate_gives(fitted, capsys):
    run = fitted.run
    files = ["--results", run / "results.json", "--references", fitted.scenes.karpathy]
    assert ciic_command("evaluate", *files, "--instances", fitted.scenes.instances, "--json") == 0
    evaluated, metrics = json.loads(capsys.readouterr().out), metrics_of(run)
    for key in ("images", "scores", "diagnostics", "intervals", "hallucinated", "signature"):
        assert metrics[key] == evaluated[key]
    assert metrics["scores"] == metrics["stages"][metrics["selected"]]["test"]
    assert list(metrics["detector"]) == ["plain", "interventional"]
    assert metrics["detector_overlap"] == {"val": 0, "test": 0}
    assert (run / "report.html").read_text().count("data:image/jpeg") == 6


def test_fit_again_repeats_no_work(fitted, capsys):
    run, arguments, _ = fitted
    stored = [path for path in run.rglob("*") if path.suffix in (".pt", ".pth", ".h5")]
    times, metrics = [path.stat().st_mtime_ns for path in stored], metrics_of(run)
    assert main([*arguments, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == metrics
    assert [path.stat().st_mtime_ns for path in stored] == times


def test_a_moved_run_gives_photos_the_captions_of_their_stored_features(fitted, tmp_path):
    moved = tmp_path / "moved"
    shutil.copytree(fitted.run, moved, ignore=shutil.ignore_patterns("features", "detector"))
    paths = [
        fitted.scenes.images / image.file for image in read_splits(fitted.scenes.karpathy)["test"]
    ]
    model, expected = ciic.load(moved), list(read_results(moved / "results.json").values())
    assert model.caption(paths) == expected
    assert model.caption(str(paths[2])) == model.caption(Image.open(paths[2])) == expected[2]
    assert model.caption([]) == []


def test_caption_goes_on_past_an_unreadable_photo(fitted, tmp_path, capsys):
    (tmp_path / "a.jpg").write_text("no photo")
    Image.new("RGB", (50, 50), "white").save(tmp_path / "blank.png")
    Image.new("L", (3000, 1)).save(tmp_path / "line.png")
    assert ciic_command("caption", tmp_path, "--model", fitted.run, "absent.jpg", "--json") == 1
    records = json.loads(capsys.readouterr().out)
    bad, good = ["file", "error"], ["file", "caption", "text", "confidence"]
    assert list(map(list, records)) == [bad, good, good, bad]
    assert records[1]["file"] == str(tmp_path / "blank.png")
    assert records[1]["caption"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names of arbitrary bytes")
def test_names_that_the_terminal_or_the_store_cannot_hold(fitted, tmp_path):
    for name in ("caf\xe9.png", "latin\udce9.png"):
        Image.new("RGB", (9, 9)).save(tmp_path / name)
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = python("-m", "ciic", "caption", "--model", fitted.run, tmp_path, env=env)
    assert (done.returncode, done.stdout.count(".png\t")) == (0, 2), done.stderr
    options = ["--out", tmp_path / "run", "--view", "primary", "--preset", "tiny"]
    done = python("-m", "ciic", "extract", "--images", tmp_path, *options)
    assert (done.returncode, "Rename the photo" in done.stderr) == (1, True)
    assert FeatureStore(tmp_path / "run/features/primary.h5").ids == ["caf\xe9.png"]


def test_a_swapped_extractor_is_refused(fitted, tmp_path):
    run = shutil.copytree(fitted.run, tmp_path / "run")
    shutil.copy(run / "detector/plain/detector.pth", run / "extractors/iod.pt")
    with pytest.raises(ciic.InputError, match="another extractor"):
        ciic.load(run)


def test_extract_skips_a_corrupt_photo_and_adds_only_that_later(tmp_path, monkeypatch, capsys):
    photos, seen, call = tmp_path / "photos", [], PrimaryView.__call__
    (photos / "sub").mkdir(parents=True)
    for name in ("a.1.jpg", "sub/a.1.jpg"):
        Image.new("RGB", (20, 30)).save(photos / name)
    (photos / "a.2.jpg").write_text("no photo")
    monkeypatch.setattr(PrimaryView, "__call__", lambda v, p: seen.append(len(p)) or call(v, p))
    command = [
        "extract",
        "--images",
        photos,
        "--out",
        tmp_path,
        "--view",
        "primary",
        "--preset",
        "tiny",
    ]
    assert ciic_command(*command) == 1
    assert "a.2.jpg" in capsys.readouterr().err
    Image.new("RGB", (20, 30)).save(photos / "a.2.jpg")
    assert ciic_command(*command) == 0
    assert seen == [2, 1]
    assert sorted(FeatureStore(tmp_path / "features/primary.h5").ids) == [
        "a.1.jpg",
        "a.2.jpg",
        "sub/a.1.jpg",
    ]


def test_without_boxes_fit_uses_one_view_says_so_and_keeps_text_as_text(scenes, tmp_path, caplog):
    data, images = json.loads(scenes.karpathy.read_text()), tmp_path / "images"
    name = '"><img src=x onerror=alert(1)>.png'
    shutil.copytree(scenes.images, images)
    (images / data["images"][-1]["filename"]).rename(images / name)
    data["images"][-1].update(filename=name, sentences=[{"raw": "<script>alert(1)</script>"}])
    captions, run = save_json(tmp_path / "captions.json", data), tmp_path / "run"
    model = ciic.fit(captions, images, out=run, preset="tiny", overrides=QUICK_CAPTIONER)
    assert "primary view alone" in caplog.text
    assert list(metrics_of(run)["views"]) == ["primary"]
    assert model.caption(images / name)
    with pytest.raises(ciic.InputError, match="trained on one view"):
        ciic.fit(captions, images, out=run, preset="tiny", instances=scenes.instances)
    page = (run / "report.html").read_text()
    assert "<script>alert" not in page
    assert "<img src=x" not in page
    assert page.count("data:image/jpeg") == 6


@pytest.mark.parametrize("bare", [False, True])
def test_fit_takes_a_detector_trained_elsewhere(fitted, scenes, tmp_path, caplog, bare):
    source = ["--detector", fitted.run]
    if bare:
        weights = torch.load(
            fitted.run / "detector/interventional/detector.pth", weights_only=True
        )["model"]
        torch.save({"model": weights}, tmp_path / "bare.pth")
        source = ["--detector", tmp_path / "bare.pth", "--detector-config", "iod_tiny"]
    # The COCO file has no splits, so some of its val and test images trained that detector.
    data = ["--captions", scenes.captions, "--images", scenes.images, "--preset", "tiny"]
    assert ciic_command("fit", *data, *source, "--out", tmp_path / "run", *QUICK_CAPTIONER) == 0
    metrics, split = (
        metrics_of(tmp_path / "run"),
        json.loads((tmp_path / "run/split.json").read_text()),
    )
    overlap = {name: sum(int(i) <= 300 for i in split[name]) for name in ("val", "test")}
    assert metrics["detector_overlap"] == (None if bare else overlap)
    assert ("are unknown" if bare else "was trained on") in caplog.text
    assert ciic.load(tmp_path / "run").caption(scenes.images / "test_00000.png")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--images", "."], "312 of 312 captioned photos are not there"),
        (["--instances", "absent.json"], "absent.json: cannot be read"),
        (["--detector", "."], "not both"),
        (["xe.epoch=1"], "Did you mean xe.epochs"),
        (["SOLVER.MAX_ITERS=1"], "SOLVER.MAX_ITERS"),
        (["model.words=glove"], "Set data.glove"),
    ],
)
def test_fit_refuses_bad_input_before_any_work(fitted, tmp_path, capsys, change, message):
    assert ciic_command(*fitted.arguments, "--out", tmp_path / "run", *change) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
