"""Both views on one frozen encoder, through the `siglip` preset and the three entry points."""

import gc
import json
import shutil
from collections import Counter

import pytest
import torch

import ciic
from captioner.data.store import FeatureStore
from ciic.cli import main
from ciic.formats.annotations import read_splits
from ciic.runs.folder import RunFolder
from ciic.views.encoders.encoder import Encoder
from tests.encoders import save_encoder
from tests.support import save_json

SMALL = ["primary.grid=2", "primary.precision=float32", "SOLVER.MAX_ITER=6", "xe.epochs=6"]
SMALL += ["model.width=32", "model.ffn_width=32", "xe.warmup_steps=2", "xe.lr=0.01"]


def count_passes(patch):
    passes, run = Counter(), Encoder._run

    def counted(self, squares):
        # Not the black square with which an encoder is tried when it opens.
        passes.update(square.tobytes() for square in squares if square.any())
        return run(self, squares)

    patch.setattr(Encoder, "_run", counted)
    return passes


def data_of(scenes):
    return ["--captions", str(scenes.karpathy), "--images", str(scenes.images)]


@pytest.fixture(scope="module")
def trained(scenes, tmp_path_factory):
    """A moved run whose encoder's folder is gone, and how often it encoded each photo."""
    folder = tmp_path_factory.mktemp("shared")
    save_encoder(folder / "eye")
    arguments = [
        "fit",
        *data_of(scenes),
        "--instances",
        str(scenes.instances),
        "--preset",
        "siglip",
    ]
    arguments += ["--out", str(folder / "run"), f"primary.backbone={folder / 'eye'}", *SMALL]
    # The six test photos are then one batch, as in `caption`. A GPU rounds by the batch's size,
    # which decides between the regions of a detector that has hardly been trained.
    arguments += ["data.extract_batch=6"]
    with pytest.MonkeyPatch.context() as patch:
        passes = count_passes(patch)
        assert main(arguments) == 0
    shutil.rmtree(folder / "eye")
    gc.collect()
    return RunFolder((folder / "run").rename(folder / "moved")), passes


def test_fit_encodes_each_photo_once_and_leaves_no_cache_nor_second_copy(trained):
    run, passes = trained
    # After the photos come the images that confidence is fitted on, but for the black one.
    assert list(passes.values()) == [1] * (54 + 47)
    assert not run.token_cache.exists()
    assert len(list(run.root.rglob("*.safetensors"))) == 1
    detector = torch.load(run.extractor("iod"), weights_only=True)["model"]
    assert "roi_heads.box_predictor.dictionary" in detector
    assert not [name for name in detector if "encoder" in name]
    assert list(json.loads(run.metrics.read_text())["stages"]) == ["xe"]


def test_a_new_photo_passes_once_and_gets_its_stored_caption(trained, scenes, monkeypatch):
    run, images = trained[0], read_splits(scenes.karpathy)["test"]
    stored = {
        str(each["image_id"]): each["caption"] for each in json.loads(run.results.read_text())
    }
    passes, model = count_passes(monkeypatch), ciic.load(run.root)
    captions = model.caption([scenes.images / image.file for image in images])
    assert captions == [stored[image.id] for image in images]
    assert list(passes.values()) == [1] * 6


@pytest.mark.parametrize("more", [[], ["--stored"]])
def test_an_audit_uses_the_photos_as_no_object_leaves_the_whole_region(
    trained, cli, more, tmp_path
):
    done = cli("audit", "--model", trained[0].root, "--limit", 2, "--json", *more)
    assert (done.status, done.json["removed_from"]) == (0, "photos")
    assert all(image["caption"] for image in done.json["photos"])
    run = RunFolder(shutil.copytree(trained[0].root, tmp_path / "run"))
    save_json(run.data, json.loads(run.data.read_text()) | {"images": "gone"})
    done = cli("audit", "--model", run.root, "--limit", 2, "--json", *more)
    assert (done.status, done.out, "Give the photos as --images" in done.err) == (2, "", True)


def test_train_iod_and_extract_share_one_pass(scenes, cli, tmp_path, monkeypatch):
    save_encoder(tmp_path / "eye", "vit")
    run, passes = RunFolder(tmp_path / "run"), count_passes(monkeypatch)
    train = ["train-iod", "--config-file", "iod_siglip", "OUTPUT_DIR", run.detector]
    train += ["DATA.CAPTIONS", scenes.karpathy, "DATA.IMAGES", scenes.images]
    train += ["DATA.INSTANCES", scenes.instances, "IOD.ENCODER.NAME", tmp_path / "eye"]
    train += ["SOLVER.MAX_ITER", 3]
    assert cli(*train).status == 0
    gc.collect()
    extract = ["extract", *data_of(scenes), "--out", run.root, "--preset", "siglip"]
    assert cli(*extract, f"primary.backbone={tmp_path / 'eye'}", "primary.grid=2").status == 0
    assert list(passes.values()) == [1] * 54
    assert FeatureStore(run.store("iod")).provenance.description.endswith("eye")
    assert not run.token_cache.exists()

    save_encoder(tmp_path / "eye", "vit", seed=1)
    done = cli(*train)
    assert done.status == 2
    assert "IOD.ENCODER.FINGERPRINT changed" in done.err


def test_without_boxes_the_default_preset_is_grounded_in_the_captions(scenes, cli, tmp_path):
    save_encoder(tmp_path / "eye")
    fit = ["fit", *data_of(scenes), "--out", tmp_path / "run"]
    settings = [each for each in SMALL if not each.isupper()]
    assert cli(*fit, f"primary.backbone={tmp_path / 'eye'}", *settings).status == 0
    saved = torch.load(tmp_path / "run/captioner/xe/best.pt", weights_only=True)
    assert saved["weights"]["evidence.weight"].shape == (80, 24)
    assert saved["config"]["decode"]["consensus"] == "both"


def test_tokens_wait_for_the_detector_and_go_photo_by_photo(scenes, cli, tmp_path, monkeypatch):
    save_encoder(tmp_path / "eye")
    run, passes = RunFolder(tmp_path / "run"), count_passes(monkeypatch)
    extract = ["extract", *data_of(scenes), "--out", run.root, "--preset", "siglip"]
    extract += [f"primary.backbone={tmp_path / 'eye'}", "primary.grid=2"]
    assert cli(*extract, "--view", "primary", "--cache-gb", 0, "--out", tmp_path / "b").status == 0
    assert not (tmp_path / "b/detector").exists()
    passes.clear()
    gc.collect()

    def kept(*command):
        assert cli(*command).status == 0
        gc.collect()
        return len(list(run.token_cache.glob("*.npy")))

    assert kept(*extract, "--view", "primary") == 54
    train = ["train-iod", "--config-file", "iod_siglip", "OUTPUT_DIR", run.detector]
    train += ["DATA.CAPTIONS", scenes.karpathy, "DATA.IMAGES", scenes.images]
    train += ["DATA.INSTANCES", scenes.instances, "IOD.ENCODER.NAME", tmp_path / "eye"]
    assert kept(*train, "SOLVER.MAX_ITER", 3) == 54
    images = json.loads(scenes.karpathy.read_text())["images"]
    few, more = (save_json(tmp_path / f"{n}.json", {"images": images[:n]}) for n in (4, 8))
    assert kept(*extract, "--view", "iod", "--captions", few) == 50
    assert kept(*extract, "--view", "iod", "--captions", more, "--keep-cache") == 50
    assert kept(*extract, "--view", "iod") == 4
    assert list(passes.values()) == [1] * 54
