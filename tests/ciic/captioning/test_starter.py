"""The model that ships in the package."""

import os

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import ciic
from ciic.runs.folder import STARTER, model_path
from ciic.runs.loading import load_checkpoint
from tests.encoders import SIGLIP, require_download
from tests.support import ROOT, python


@pytest.fixture(scope="module")
def starter():
    require_download(SIGLIP)
    return ciic.load()


def test_it_is_small_has_one_view_and_holds_no_training_caption():
    checkpoint = load_checkpoint(STARTER)
    assert STARTER.stat().st_size <= 25_000_000
    assert (list(checkpoint.views), checkpoint.precedents.has_captions) == (["primary"], False)


def test_it_captions_a_photo(starter, real_data):
    row = starter.describe(real_data / "coco-mini/images/000000000285.jpg")
    assert "bear" in row["caption"]
    assert (row["text"], row["confidence"] > 0.5) == (row["caption"].capitalize() + ".", True)


def test_what_is_no_photo_gets_a_low_confidence(starter):
    page = Image.new("RGB", (850, 1100), "ivory")
    ImageDraw.Draw(page).text(
        (60, 60), (ROOT / "README.md").read_text(), "navy", ImageFont.load_default(15)
    )
    noise = Image.fromarray(
        np.random.default_rng(5).integers(256, size=(90, 120, 3), dtype=np.uint8)
    )
    rows = starter.describe([Image.new("RGB", (640, 480), "teal"), noise, page])
    assert max(row["confidence"] for row in rows) < 0.15


def test_without_a_network_it_says_how_to_give_the_encoder_and_takes_it(starter, scenes, tmp_path):
    from huggingface_hub import hf_hub_download

    env = {
        **os.environ,
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
    }
    command = ["-m", "ciic", "caption", photo := scenes.images / "test_00000.png"]
    done = python(*command, env=env)
    assert (done.returncode, "CIIC_ENCODER=FOLDER" in done.stderr) == (2, True)
    folder = hf_hub_download(SIGLIP, "config.json").removesuffix("config.json")
    done = python(*command, env=env | {"CIIC_ENCODER": folder})
    assert done.stdout == f"{photo}\t{starter.caption(photo)}\n", done.stderr


def test_a_run_named_starter_is_not_hidden_by_ours(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert model_path("starter") == STARTER
    # A captioner's own `out` folder has no captioner/ in it.
    (tmp_path / "starter" / "xe").mkdir(parents=True)
    assert model_path("starter").resolve() == tmp_path / "starter"
    (tmp_path / "starter" / "captioner").mkdir()
    assert (model_path("starter").resolve(), model_path(None)) == (tmp_path / "starter", STARTER)
