"""The batch functions inside `datasets`."""

import io

import datasets
import pytest
from PIL import Image

from ciic.batches import Captioning
from tests.chat_server import answer, chat_server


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
