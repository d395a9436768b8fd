"""From a trained run to a results file."""

import json
import shutil

from pycocotools.coco import COCO

from captioner.data.results import write_results
from captioner.training.trainer import train
from ciic.formats.results import read_results
from tests.support import save_json


def test_a_moved_run_gives_its_test_captions_again(cli, fitted, tmp_path):
    run, out = shutil.copytree(fitted.run, tmp_path / "moved"), tmp_path / "out.json"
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


def test_photos_without_captions_are_extracted_and_captioned(cli, fitted, tmp_path):
    run, out = fitted.run, tmp_path / "out.json"
    photos = sorted(fitted.scenes.images.iterdir())[:3]
    listed = [{"id": 900 + n, "file_name": photo.name} for n, photo in enumerate(photos)]
    captions = ["--captions", save_json(tmp_path / "image_info.json", {"images": listed})]
    done = cli("predict", "--model", run, *captions, "--out", out)
    assert (done.status, "900, 901, 902" in done.err) == (2, True)
    more = ["--images", fitted.scenes.images, "--out", tmp_path / "more"]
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
