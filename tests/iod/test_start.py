"""Starting from a trained detector, with its own settings and an honest record of its photos."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from captioner.data.store import FeatureStore
from ciic.formats.annotations import read_splits
from iod.detector import Detector
from iod.stages import FINAL_FILE
from iod.trainer import Trainer
from tests.support import QUICK, save_json

UNKNOWN = "training images are unknown"
# As the zoo's configs have it, but small. BGR and STRIDE_IN_1X1 are detectron2's defaults.
THEIRS = {
    "MODEL": {
        "WEIGHTS": "detectron2://ImageNetPretrained/MSRA/R-50.pkl",
        "MASK_ON": True,
        "BACKBONE": {"NAME": "build_resnet_fpn_backbone"},
        "RESNETS": {
            "OUT_FEATURES": ["res4", "res5"],
            "STEM_OUT_CHANNELS": 8,
            "RES2_OUT_CHANNELS": 16,
            "WIDTH_PER_GROUP": 4,
        },
        "FPN": {"IN_FEATURES": ["res4", "res5"], "OUT_CHANNELS": 8},
        "ANCHOR_GENERATOR": {"SIZES": [[16], [32]]},
        "RPN": {"IN_FEATURES": ["p4", "p5"], "POST_NMS_TOPK_TRAIN": 20, "POST_NMS_TOPK_TEST": 20},
        "ROI_HEADS": {"NAME": "StandardROIHeads", "IN_FEATURES": ["p4", "p5"], "NUM_CLASSES": 10},
        "ROI_BOX_HEAD": {"NAME": "FastRCNNConvFCHead", "NUM_FC": 1, "FC_DIM": 8},
    },
    "DATASETS": {"TRAIN": ["coco_2017_train"], "TEST": ["coco_2017_val"]},
    "INPUT": {"MIN_SIZE_TRAIN": [64], "MIN_SIZE_TEST": 64},
    "SOLVER": {"IMS_PER_BATCH": 2},
}


@pytest.fixture
def train(cli, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*more, config="iod_tiny", scenes=scenes):
        data = ["DATA.CAPTIONS", scenes.karpathy, "DATA.IMAGES", scenes.images]
        data += ["DATA.INSTANCES", scenes.instances, "SOLVER.MAX_ITER", 2]
        return cli("train-iod", "--config-file", config, "--json", *data, *more)

    return run


@pytest.fixture
def zoo(tmp_path):
    """A Mask R-CNN that plain detectron2 has built, as zoo/model.pth and theirs.yaml."""
    (tmp_path / "theirs.yaml").write_text(yaml.safe_dump(THEIRS))
    cfg = get_cfg()
    cfg.merge_from_file(tmp_path / "theirs.yaml")
    cfg.MODEL.DEVICE = "cpu"
    model = build_model(cfg).eval()
    model.backbone.bottom_up.stem.conv1.norm.weight.fill_(0.01)
    (tmp_path / "zoo").mkdir()
    torch.save({"model": model.state_dict(), "iteration": 9}, tmp_path / "zoo/model.pth")
    return model


def final():
    return Detector.load("output/detector" / FINAL_FILE)


def test_ours_is_the_first_stage_as_it_stands(train, fitted, monkeypatch):
    steps, run_step = [], Trainer.run_step
    monkeypatch.setattr(
        Trainer, "run_step", lambda t: steps.append(t.cfg.OUTPUT_DIR) or run_step(t)
    )
    for _ in range(2):
        done = train("--from", fitted.run, scenes=fitted.scenes)
        assert (done.status, "warning" in done.err) == (0, False), done.err
    assert steps == ["output/detector/interventional"]
    before = json.loads((fitted.run / "detector/plain/ap.json").read_text())
    assert done.json["plain"]["AP"] == pytest.approx(before["AP"])
    assert final().trained_on == Detector.load(fitted.run / "detector" / FINAL_FILE).trained_on
    assert "MODEL.WEIGHTS changed" in train(scenes=fitted.scenes).err
    assert "plain/detector.pth" in train("--from", fitted.run / "detector" / FINAL_FILE).err


@pytest.mark.parametrize("told_by", ["option", "file beside", "config file", "pickle"])
def test_detectron2s_gives_its_own_features_under_its_own_settings(train, zoo, told_by, caplog):
    arguments, config = ["--from", "zoo/model.pth", "--detector-config", "theirs.yaml"], "iod_tiny"
    if told_by == "pickle":
        arrays = {name: value.numpy() for name, value in zoo.state_dict().items()}
        Path("model.pkl").write_bytes(pickle.dumps({"model": arrays}))
        arguments[1:2] = ["model.pkl", "--allow-pickle"]
    elif told_by == "file beside":
        shutil.copy(arguments.pop(), "zoo/config.yaml")
        arguments.pop()
    elif told_by == "config file":
        config, _ = arguments.pop(), arguments.pop()
    done = train(*arguments, config=config)
    assert (done.status, UNKNOWN in done.err) == (0, True), done.err
    assert "misses most of the boxes' classes" in caplog.text
    plain, image = Detector.load("output/detector/plain/detector.pth"), torch.rand(3, 64, 64) * 255
    assert plain.cfg.INPUT.FORMAT == final().cfg.INPUT.FORMAT == "BGR"
    ours, theirs = (
        each.backbone(each.preprocess_image([{"image": image}]).tensor)
        for each in (plain.model, zoo)
    )
    torch.testing.assert_close(ours, theirs)
    assert final().model.roi_heads.box_predictor.ready
    assert (plain.trained_on, final().trained_on) == (None, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--from", "zoo/model.pth"], "its settings are unknown"),
        (["MODEL.WEIGHTS", "zoo/model.pth"], "its settings are unknown"),
        (["MODEL.WEIGHTS", "zoo/model.pth", "--eval-only"], "its settings are unknown"),
        (["--from", "zoo/model.pth", "--detector-config", "iod_tiny"], "do not fit"),
        (["--from", "zoo/absent.pth"], "no such weight file"),
        (["--from", "backbone.pth"], "no whole Faster R-CNN"),
        (["--from", "fewer.pth", "--detector-config", "theirs.yaml"], "has 3 classes"),
        (["--trained-on", "theirs.yaml"], "there is none"),
        (
            ["--from", "zoo/model.pth", "--detector-config", "theirs.yaml", "INPUT.FORMAT", "RGB"],
            "trained with INPUT.FORMAT BGR",
        ),
    ],
)
def test_what_cannot_be_right_is_refused_before_anything_is_written(train, zoo, arguments, message):
    torch.save(zoo.backbone.state_dict(), "backbone.pth")
    fewer = {"roi_heads.box_predictor.cls_score.bias": torch.zeros(4)}
    torch.save(zoo.state_dict() | fewer, "fewer.pth")
    done = train(*arguments)
    assert (done.status, message in done.err) == (2, True), done.err
    assert not Path("output").exists()


def test_ours_with_its_classes_in_another_order_is_refused(train, fitted):
    saved = torch.load(fitted.run / "detector/plain/detector.pth")
    torch.save(saved | {"class_names": saved["class_names"][::-1]}, "other.pth")
    assert "where the boxes have" in train("--from", "other.pth").err


def test_named_photos_are_recorded_and_a_leak_is_reported(train, zoo, scenes, cli):
    Path("seen.txt").write_text("test_00000.png\ntest_00001.png\nval_00002.png\n")
    start = ["--from", "zoo/model.pth", "--detector-config", "theirs.yaml"]
    leak = "trained on 1 of the val and 2 of the test images"
    assert leak in train(*start, "--trained-on", "seen.txt").err
    ids = [image.id for image in read_splits(scenes.karpathy)["train"]]
    assert final().trained_on == [*Path("seen.txt").read_text().split(), *ids]
    data = ["--captions", scenes.karpathy, "--images", scenes.images]
    assert cli("extract", *data, "--view", "iod").status == 0
    assert leak in cli("inspect", scenes.karpathy, "--features", "output/features/iod.h5").out

    assert "other --trained-on" in train(*start).err
    zoo.roi_heads.box_predictor.cls_score.bias.detach().add_(1)
    torch.save(zoo.state_dict(), "zoo/model.pth")
    assert "holds another detector" in train(*start, "--trained-on", "seen.txt").err


def test_a_whole_detector_in_model_weights_does_not_pass_as_free_of_leaks(
    zoo, cli, scenes, tmp_path
):
    shutil.copy(tmp_path / "theirs.yaml", tmp_path / "zoo/config.yaml")
    data = [
        "--captions",
        scenes.karpathy,
        "--images",
        scenes.images,
        "--instances",
        scenes.instances,
    ]
    settings = [
        *QUICK,
        f"MODEL.WEIGHTS={tmp_path}/zoo/model.pth",
        "xe.max_steps=1",
        "scst.skip=true",
    ]
    done = cli("fit", *data, "--preset", "tiny", "--out", tmp_path / "run", "--json", *settings)
    assert (done.json["detector_overlap"], UNKNOWN in done.err) == (None, True)
    assert FeatureStore(tmp_path / "run/features/iod.h5").provenance.trained_on is None


def test_a_stage_that_an_earlier_release_began_from_bare_weights_goes_on(train, monkeypatch):
    assert train("OUTPUT_DIR", "first").status == 0
    torch.save(torch.load("first/plain/detector.pth")["model"], "bare.pth")
    start = ["MODEL.WEIGHTS", "bare.pth"]
    assert train(*start, "--detector-config", "iod_tiny").status == 0
    # As that release left it, after its last step.
    shutil.rmtree("output/detector/interventional")
    Path("output/detector/plain/detector.pth").unlink()
    record = Path("output/detector/plain/settings.json")
    save_json(
        record, {k: v for k, v in json.loads(record.read_text()).items() if k != "IOD.COMPILE"}
    )
    assert train(*start).status == 0
    assert final().trained_on is None
