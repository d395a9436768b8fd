"""The zip for COCO's test server."""

import json
import zipfile

import pytest

from ciic.evaluation.submission import IMAGES
from tests.support import save_json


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
