"""The batch functions inside `datasets` and Ray Data."""

import io
import runpy
import sys
import types

import datasets
import pyarrow as pa
import pytest
from PIL import Image

from ciic.batches import Captioning
from tests.chat_server import answer, chat_server
from tests.encoders import require_parser, save_detector
from tests.support import ROOT


@pytest.fixture
def dataset(scenes, tmp_path):
    Image.open(scenes.images / "test_00000.png").save(jpeg := io.BytesIO(), "JPEG", quality=97)
    rows = {"image": [{"bytes": jpeg.getvalue(), "path": None}], "n": [7]}
    made = datasets.Dataset.from_dict(rows).cast_column("image", datasets.Image())
    made.save_to_disk(tmp_path / "set")
    return datasets.load_from_disk(tmp_path / "set")


def test_map_keeps_the_photos_bytes_and_never_gives_an_earlier_models_results(dataset):
    with chat_server() as server:
        for said in ("A dog.", "A cat."):
            server.respond = lambda _, said=said: answer(said)
            found = dataset.map(Captioning("seer", endpoint=server.url), batched=True)
            assert (found[0]["caption"], found[0]["n"]) == (said, 7)
            assert found.data["image"].to_pylist() == dataset.data["image"].to_pylist()


def test_the_ray_example_keeps_types_spreads_over_gpus_and_adds_to_no_folder(monkeypatch, tmp_path):
    """Of Ray, which is no dependency, only the count of GPUs is needed here."""
    ray = types.SimpleNamespace(cluster_resources=lambda: {"GPU": 2.0})
    monkeypatch.setitem(sys.modules, "ray", ray)
    example = runpy.run_path(str(ROOT / "examples/clean_with_ray.py"))
    assert [example["gpu_share"](workers) for workers in (1, 2, 3, 4)] == [1, 1, 0.5, 0.5]
    with pytest.raises(SystemExit, match="Give a new folder"):
        example["main"](types.SimpleNamespace(out=str(tmp_path)))

    require_parser()
    cleaning = example["Cleaning"]("image", "caption")
    cleaning.check.options["detector"] = save_detector(tmp_path / "owl")
    captions = pa.array(["A dog.", None], pa.large_string())
    table = pa.table({"image": [b"", b""], "caption": captions})
    assert cleaning(table) == table
