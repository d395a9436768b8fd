import json
import re
import sys

import pytest

from ciic.formats.results import read_results
from tests.support import ENOUGH_TO_LEARN, QUICK


def test_without_detectron2_the_demo_learns_from_one_view(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "detectron2", None)
    done = cli("demo", "--out", tmp_path, "--scenes", 300, *ENOUGH_TO_LEARN[1:])
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert list(metrics["views"]) == ["primary"]
    assert "conda install -c conda-forge detectron2" in done.err

    # The accuracy is counted again here, from the files alone.
    boxes = json.loads((tmp_path / "scenes/instances.json").read_text())
    names = {each["id"]: each["name"] for each in boxes["categories"]}
    right = []
    for image_id, caption in read_results(tmp_path / "results.json").items():
        there = {
            names[b["category_id"]] for b in boxes["annotations"] if b["image_id"] == int(image_id)
        }
        named = set(caption.split()) & set(names.values())
        right.append(len(named) >= 2 and named <= there)
    assert 0.2 < sum(right) / len(right) < 1
    assert metrics["scores"]["SceneAccuracy"] == pytest.approx(100 * sum(right) / len(right))
    assert [mark == "right" for mark in re.findall(r"\[(\w+)\]\n", done.out)] == right[:8]


def test_with_detectron2_the_demo_has_both_views(cli, tmp_path):
    done = cli("demo", "--out", tmp_path, "--scenes", 30, *QUICK)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert done.out.count("truth:") == metrics["images"] == 4
    assert list(metrics["views"]) == ["primary", "iod"]
    assert "conda install" not in done.err
