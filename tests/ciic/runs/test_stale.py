"""A run that is changed and run again reports nothing old as new."""

import json
import re
import shutil

import pytest

from captioner.checkpoint import Checkpoint, best_checkpoint
from captioner.training.trainer import train
from ciic.formats.annotations import read_captions
from ciic.grounded.additions import additions
from tests.support import QUICK_CAPTIONER, contents, save_json


def cards(page):
    data = re.search(r'id="data" type="application/json">(.*?)</script>', page.read_text())[1]
    return {card["file"]: card["said"][0]["words"] for card in json.loads(data)["cards"]}


@pytest.fixture
def fit(cli, scenes, tmp_path):
    """On the COCO file, which has no splits."""
    data = ["--captions", scenes.captions, "--images", scenes.images, "--preset", "tiny"]
    return lambda *more: cli("fit", *data, "--out", tmp_path / "run", *QUICK_CAPTIONER, *more)


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("removed", [True, False])
def test_scst_is_made_again_after_xe_changed(configure, tmp_path, recorded, removed):
    out, short = tmp_path / "run", ["xe.max_steps=1", "scst.max_steps=1", "scst.lr=0"]
    for stage in ("xe", "scst"):
        train(configure(*short), stage)
    old = (out / "scst/best.pt").read_bytes()
    for path in () if recorded else list(out.rglob("made_from.json")):
        path.unlink()
    if removed:
        shutil.rmtree(out / "xe")
    longer = configure(*short, "xe.max_steps=null", "xe.epochs=8")
    train(longer, "xe")
    assert best_checkpoint(out) == out / "xe/best.pt"
    train(longer, "scst")
    xe, scst = (Checkpoint.load(out / stage / "best.pt").model for stage in ("xe", "scst"))
    assert scst.decoder.output.weight.equal(xe.decoder.output.weight)
    assert (out / "scst.stale-1/best.pt").read_bytes() == old


def test_a_refusal_changes_nothing(fit, scenes, tmp_path):
    assert fit().status == 0
    before, data = contents(tmp_path / "run"), json.loads(scenes.captions.read_text())
    for entry in data["annotations"]:
        entry["caption"] += " today"
    other = save_json(tmp_path / "other.json", data)
    for change in (
        ["--captions", other],
        ["scst.lr=0.1"],
        ["primary.grid=2"],
        ["xe.init=" + str(tmp_path / "run/captioner/scst/best.pt")],
    ):
        assert fit(*change).status == 2, change
        assert contents(tmp_path / "run") == before, change


def test_corrected_val_boxes_give_a_new_ap(cli, fitted, tmp_path):
    run, data = (
        shutil.copytree(fitted.run, tmp_path / "run"),
        json.loads(fitted.scenes.instances.read_text()),
    )
    val = {image["id"] for image in data["images"] if image["file_name"].startswith("val")}
    for box in (box for box in data["annotations"] if box["image_id"] in val):
        box["bbox"][2:] = [2, 2]
    before = json.loads((run / "metrics.json").read_text())["detector"]
    done = cli(
        *fitted.arguments,
        "--out",
        run,
        "--instances",
        save_json(tmp_path / "b.json", data),
        "--json",
    )
    for stage, scores in done.json["detector"].items():
        assert scores["AP"] == 0 < before[stage]["AP"]


def test_the_object_classifier_follows_new_boxes(configure, scenes, tmp_path):
    grounded = ["grounded=true", f"data.instances={scenes.instances}", "xe.max_steps=1"]
    train(configure(*grounded), "xe")
    data = json.loads(scenes.instances.read_text())
    data["categories"] = data["categories"][:2]
    data["annotations"] = [box for box in data["annotations"] if box["category_id"] <= 2]
    init = [f"xe.init={tmp_path}/run/xe/best.pt", f"out={tmp_path}/new"]
    train(
        configure(*grounded, *init, f"data.instances={save_json(tmp_path / 'b.json', data)}"), "xe"
    )
    old, new = (
        additions(Checkpoint.load(tmp_path / n / "xe/best.pt")).classifier for n in ("run", "new")
    )
    assert len(old.offset) > len(new.offset) == 2


@pytest.mark.parametrize("then", ["a background class", "another split"])
def test_a_run_of_the_first_release_keeps_its_split_or_serves_as_from(
    then, fit, cli, scenes, tmp_path, monkeypatch
):
    run, data = tmp_path / "run", json.loads(scenes.instances.read_text())
    data["categories"].insert(0, {"id": 0, "name": "_background_"})
    options = ["--instances", save_json(tmp_path / "b.json", data), "xe.max_steps=1"]
    own = ["SOLVER.MAX_ITER=2", "grounded=true", "scst.skip=true"]
    with monkeypatch.context() as first_release:
        if then == "a background class":
            first_release.setattr("ciic.formats.instances.only_objects", lambda found, _: found)
        else:
            first_release.setattr("captioner.data.splits._HELD_OUT_SHARE", 0.2)
        assert fit(*options, *own).status == 0
    for path in list(run.rglob("made_from.json")):
        path.unlink()
    before, split = contents(run), (run / "captioner/split.json").read_text()
    done = fit(*options, *own, "xe.max_steps=2")
    if then == "another split":
        assert (done.status, (run / "captioner/split.json").read_text()) == (0, split)
        return
    assert (done.status, f"`--from {run}`" in done.err) == (2, True), done.err
    assert contents(run) == before
    assert cli("caption", "--model", run, scenes.images / "test_00000.png").status == 0
    assert cli("export", "--model", run, "--out", tmp_path / "m.safetensors").status == 0
    done = fit(*options, "--from", run, "--out", tmp_path / "new")
    assert done.status == 0, done.err
    assert (
        "_background_"
        not in additions(Checkpoint.load(tmp_path / "new/captioner/xe/last.pt")).classifier_names
    )


def test_a_run_is_scored_on_its_own_split_whatever_the_ids(cli, fitted, tmp_path, caplog):
    images = read_captions(fitted.scenes.karpathy)
    renumbered = tmp_path / "renumbered.csv"
    rows = (f"{n},{image.file},{image.captions[0]}\n" for n, image in enumerate(images[::-1], 1))
    renumbered.write_text("image_id,image,caption\n" + "".join(rows))
    page, options = tmp_path / "page.html", ["--model", fitted.run, "--references"]
    for references in (fitted.scenes.captions, renumbered):
        assert cli("report", *options, references, "--out", page).status == 0
        assert cards(page) == cards(fitted.run / "report.html")
    assert "was trained on" not in caplog.text
    assert cli("report", *options, renumbered, "--out", page, "--split", "train").status == 0
    assert "was trained on 300 of these" in caplog.text
    assert "was trained on 300 of these" in page.read_text()
    audit = ["--split", "train", "--limit", 2, "--stored", "--html", audited := tmp_path / "a.html"]
    assert cli("audit", "--model", fitted.run, *audit).status == 0
    assert "was trained on 2 of these" in audited.read_text()

    stores = [f"data.{view}={fitted.run}/features/{view}.h5" for view in ("primary", "iod")]
    done = cli(
        "train", "--stage", "xe", f"out={tmp_path}/c", f"data.captions={renumbered}", *stores
    )
    assert (done.status, "and the captions' is" in done.err) == (2, True)


def test_fit_keeps_copies_of_a_photo_in_one_split(fit, scenes, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for n in range(30):
        shutil.copy(scenes.images / f"train_{n % 10:05}.png", photos / f"{n}.png")
        (photos / f"{n}.txt").write_text("a thing")
    assert fit("--captions", photos, "--images", photos).status == 0
    split = json.loads((tmp_path / "run/split.json").read_text())
    assert [len({name[-5] for name in names}) for names in split.values()] == [8, 1, 1]
