"""From a trained run to a results file, and from there to the test server's zip."""

import json
import shutil
import zipfile

import pytest
from pycocotools.coco import COCO

from captioner.data.results import read_results, write_results
from captioner.training.trainer import train
from ciic.evaluation.submission import IMAGES

from .support import save_json


def test_a_moved_run_gives_its_test_captions_again(cli, fitted, tmp_path):
    run, out = shutil.copytree(fitted[0], tmp_path / "moved"), tmp_path / "out.json"
    best = (
        run / "captioner" / json.loads((run / "metrics.json").read_text())["selected"] / "best.pt"
    )
    for models in ([run], [best], [run, run / "captioner"]):
        assert cli("predict", "--model", *models, "--out", out, "--batch-size", 4).status == 0
        assert out.read_text() == (run / "results.json").read_text()
    assert cli("predict", "--model", run, "--split", "val", "--out", out).status == 0
    assert list(read_results(out)) == json.loads((run / "split.json").read_text())["val"]
    (run / "features/iod.h5").unlink()
    assert "moved/features/iod.h5" in cli("predict", "--model", run, "--out", out).err


def test_photos_without_captions_are_extracted_and_captioned(cli, fitted, scenes, tmp_path):
    run, out = fitted[0], tmp_path / "out.json"
    photos = sorted(scenes.images.iterdir())[:3]
    listed = [{"id": 900 + n, "file_name": photo.name} for n, photo in enumerate(photos)]
    captions = ["--captions", save_json(tmp_path / "image_info.json", {"images": listed})]
    done = cli("predict", "--model", run, *captions, "--out", out)
    assert (done.status, "900, 901, 902" in done.err) == (2, True)
    more = ["--images", scenes.images, "--out", tmp_path / "more"]
    assert cli("extract", "--model", run, *captions, *more).status == 0
    assert (
        cli("predict", "--model", run, *captions, "--features", more[-1], "--out", out).status == 0
    )
    expected = [
        record["caption"] for record in cli("caption", "--model", run, *photos, "--json").json
    ]
    assert read_results(out) == dict(zip(["900", "901", "902"], expected, strict=True))


def test_an_ensemble_may_mix_views_but_not_vocabularies(cli, configure, tmp_path):
    variants = {"two": [], "one": ["model.uft=false"], "other": ["data.min_count=30"]}
    for name, overrides in variants.items():
        train(configure(f"out={tmp_path / name}", "xe.max_steps=1", *overrides), "xe")
    command = ["predict", "--out", tmp_path / "out.json", "--model", tmp_path / "one"]
    assert cli(*command, tmp_path / "two").status == 0
    assert len(read_results(tmp_path / "out.json")) == 6
    done = cli(*command, tmp_path / "other")
    assert (done.status, "vocabulary differs" in done.err) == (2, True)


def test_pycocotools_reads_our_results(tmp_path):
    data = {"info": {}, "images": [{"id": 7}, {"id": "007"}], "annotations": []}
    write_results(tmp_path / "results.json", {"7": "a dog", "007": "a spy"})
    loaded = COCO(save_json(tmp_path / "coco.json", data)).loadRes(str(tmp_path / "results.json"))
    assert loaded.imgToAnns[7][0]["caption"] == "a dog"


@pytest.fixture
def submit(cli, tmp_path):
    def run(*options, change=None):
        val = [{"image_id": str(n), "caption": "a\rdog", "x": 1} for n in range(IMAGES["val2014"])]
        test = [{"image_id": 10**5 + n, "caption": "a cat"} for n in range(IMAGES["test2014"])]
        if change:
            change(test)
        files = ["--val", save_json(tmp_path / "val.json", val)]
        files += ["--test", save_json(tmp_path / "test.json", test)]
        return cli("submission", *files, "--out", tmp_path / "upload.zip", *options)

    return run


def test_the_servers_zip(submit, tmp_path):
    assert submit("--name", "ciic-g").status == 0
    with zipfile.ZipFile(tmp_path / "upload.zip") as archive:
        names = [f"captions_{split}2014_ciic-g_results.json" for split in ("val", "test")]
        assert archive.namelist() == names
        val, test = (json.loads(archive.read(name)) for name in names)
    assert (len(val), len(test)) == (40_504, 40_775)
    assert val[1] == {"image_id": 1, "caption": "a dog"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (list.pop, "has 40,774 images, and test2014 has 40,775"),
        (lambda test: test[0].update(image_id="a.jpg"), "not integers: a.jpg"),
        (lambda test: test[0].update(image_id=100001), "repeated image ids: 100001"),
        (lambda test: test[0].update(image_id=5), "both have the ids 5"),
        (lambda test: test[0].update(caption=" "), "empty captions: 100000"),
    ],
)
def test_nothing_is_written_that_the_server_would_refuse(submit, tmp_path, change, message):
    done = submit(change=change)
    assert (done.status, message in done.err) == (2, True)
    assert not (tmp_path / "upload.zip").exists()


def test_ids_are_checked_against_cocos_own_list(submit, tmp_path):
    images = [{"id": 10**5 + 1 + n, "file_name": f"{n}.jpg"} for n in range(IMAGES["test2014"])]
    done = submit("--test-images", save_json(tmp_path / "info.json", {"images": images}))
    assert "info.json lacks: 100000" in done.err
    assert submit("--name", "../a_b").status == 2
