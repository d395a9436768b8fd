"""The detector in detectron2's own tools, and detectron2's keys and habits in our training."""

import gc
import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from detectron2.config import LazyCall as L
from detectron2.config import get_cfg, instantiate
from detectron2.engine import DefaultPredictor
from detectron2.layers import ShapeSpec
from detectron2.modeling import FastRCNNOutputLayers, build_model
from detectron2.modeling.box_regression import Box2BoxTransform
from PIL import Image

import iod
from ciic.views.detector import HOST, load_config
from ciic.views.photos import load_photo
from iod import dictionary
from iod.datasets import PhotoMapper, make_record, register
from iod.detector import Detector
from iod.loader import Steps
from iod.stages import FINAL_FILE
from iod.trainer import Trainer
from tests.encoders import save_encoder
from tests.support import ROOT, python, save_json, torchrun

# What detectron2's main branch has, and conda-forge's build lacks.
NEWER = {
    "DATALOADER": {"REPEAT_SQRT": True},
    "SOLVER": {"BASE_LR_END": 0.0, "NUM_DECAYS": 3, "RESCALE_INTERVAL": False},
    "MODEL": {
        "ROI_BOX_HEAD": {
            "USE_FED_LOSS": False,
            "USE_SIGMOID_CE": False,
            "FED_LOSS_NUM_CLASSES": 50,
            "FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
        }
    },
    "FLOAT32_PRECISION": "",
}
# CUDA adds up RoIAlign's gradients in any order, so two trainings are equal only on a CPU.
EXACTLY = ["MODEL.DEVICE", "cpu"]


@pytest.fixture
def train(cli, scenes, tmp_path):
    def run(*more, config="iod_tiny", out="d"):
        data = ["DATA.CAPTIONS", scenes.karpathy, "DATA.IMAGES", scenes.images]
        data += ["DATA.INSTANCES", scenes.instances, "OUTPUT_DIR", tmp_path / out]
        return cli(
            "train-iod", "--config-file", config, "--json", *data, "SOLVER.MAX_ITER", 2, *more
        )

    return run


def state(folder, file="plain/detector.pth"):
    return torch.load(folder / file, weights_only=True)


def test_a_config_from_a_newer_detectron2_trains(train, tmp_path):
    (tmp_path / "c.yaml").write_text(
        yaml.safe_dump({"_BASE_": str(ROOT / "configs/iod_tiny.yaml"), **NEWER})
    )
    assert train(config=tmp_path / "c.yaml").status == 0


@pytest.mark.parametrize(
    ("key", "value", "config"),
    [
        ("TEST.AUG.ENABLED", True, "iod_tiny"),
        ("MODEL.MASK_ON", True, "iod_tiny"),
        ("MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE", True, "iod_tiny"),
        ("SOLVER.NESTEROV", True, "iod_tiny"),
        ("INPUT.FORMAT", "L", "iod_tiny"),
        ("DATALOADER.SAMPLER_TRAIN", "RandomSubsetTrainingSampler", "iod_tiny"),
        ("INPUT.CROP.ENABLED", True, "iod_siglip"),
        ("INPUT.MIN_SIZE_TEST", 400, "iod_siglip"),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(train, tmp_path, key, value, config):
    save_encoder(tmp_path / "eye")
    encoder = ["IOD.ENCODER.NAME", tmp_path / "eye"] * (config == "iod_siglip")
    done = train(key, value, *encoder, config=config)
    assert (done.status, key in done.err) == (2, True), done.err
    assert not (tmp_path / "d").exists()


def test_crops_precise_norms_biases_and_cudnn_are_honoured(train, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    assert train(*EXACTLY).status == 0

    def differing(*more):
        assert train(*more, *EXACTLY, out=more[0]).status == 0
        ours, plain = state(tmp_path / more[0])["model"], state(tmp_path / "d")["model"]
        return {name.rpartition(".")[2] for name in plain if not ours[name].equal(plain[name])}

    assert "weight" in differing("INPUT.CROP.ENABLED", True, "INPUT.CROP.SIZE", [0.5, 0.5])
    assert "bias" in differing("SOLVER.BIAS_LR_FACTOR", 5.0)
    precise = [
        "TEST.PRECISE_BN.ENABLED",
        True,
        "TEST.PRECISE_BN.NUM_ITER",
        2,
        "CUDNN_BENCHMARK",
        True,
    ]
    assert differing(*precise) - {"num_batches_tracked"} == {"running_mean", "running_var"}
    assert torch.backends.cudnn.benchmark


def test_our_heads_in_a_lazy_config_have_the_intervention_or_are_refused():
    cfg = load_config("iod_tiny", ["MODEL.ROI_HEADS.NUM_CLASSES", 3])
    parts = iod.InterventionalROIHeads.from_config(cfg, build_model(cfg).backbone.output_shape())
    predictor = L(FastRCNNOutputLayers)(
        input_shape=L(ShapeSpec)(channels=256),
        box2box_transform=L(Box2BoxTransform)(weights=(10, 10, 5, 5)),
        num_classes=3,
    )
    with pytest.raises(iod.DetectorInputError, match=r"_target_ = iod\.InterventionalOutputLayers"):
        iod.InterventionalROIHeads(**parts | {"box_predictor": instantiate(predictor)})
    predictor._target_ = iod.InterventionalOutputLayers
    heads = iod.InterventionalROIHeads(**parts | {"box_predictor": instantiate(predictor)})
    assert heads.box_predictor.dictionary.shape == (3, 256)


@pytest.mark.parametrize("stage", ["plain", "interventional"])
def test_each_stage_works_under_its_saved_config_as_it_does_here(
    train, cli, scenes, tmp_path, stage
):
    save_encoder(tmp_path / "eye")
    scores = train("IOD.ENCODER.NAME", tmp_path / "eye", config="iod_siglip").json[stage]
    file, saved = tmp_path / "d" / stage / "detector.pth", tmp_path / "saved.yaml"
    saved.write_text(state(file.parent, file.name)["config"])
    for weights in ([], ["MODEL.WEIGHTS", file]):
        done = cli("train-iod", "--config-file", saved, "--eval-only", "--json", *weights)
        assert done.json["detector"] == scores

    cfg = get_cfg()
    cfg.set_new_allowed(True)
    iod.add_iod_config(cfg)
    cfg.merge_from_file(saved)
    cfg.MODEL.WEIGHTS = str(file)
    photo = np.array(
        Image.fromarray(load_photo(scenes.images / "val_00000.png")).resize((300, 120))
    )
    theirs = DefaultPredictor(cfg)(photo[:, :, ::-1])["instances"]
    detector = Detector.load(file, cfg.MODEL.DEVICE)
    image = torch.tensor(detector.resized(photo)).permute(2, 0, 1)
    with torch.no_grad():
        (ours,) = detector.model.eval()([{"image": image, "height": 120, "width": 300}])
    assert len(theirs) > 5
    torch.testing.assert_close(theirs.scores, ours["instances"].scores)
    torch.testing.assert_close(theirs.pred_boxes.tensor, ours["instances"].pred_boxes.tensor)


def test_photos_without_captions_are_trained_on_unless_held_out(train, scenes, tmp_path):
    photos, data = (
        shutil.copytree(scenes.images, tmp_path / "p"),
        json.loads(scenes.karpathy.read_text()),
    )
    images = data["images"]
    # One is listed without captions, one is not listed, and one is a copy of a test photo.
    images[0]["sentences"], images[-1]["sentences"] = [], []
    shutil.copy(photos / images[-2]["filename"], photos / images[2]["filename"])
    captions = save_json(tmp_path / "c.json", {"images": images[:1] + images[3:-3] + images[-2:]})
    options = ["DATA.CAPTIONS", captions, "DATA.IMAGES", photos]
    assert train(*options).status == train(*options, "DATA.UNCAPTIONED", False, out="e").status == 0
    more = set(state(tmp_path / "d")["trained_on"]) - set(state(tmp_path / "e")["trained_on"])
    assert more == {"train_00000.png", "train_00001.png"}

    # As an earlier release left it.
    for path in tmp_path.glob("e/*/settings.json"):
        save_json(
            path, {k: v for k, v in json.loads(path.read_text()).items() if k != "DATA.UNCAPTIONED"}
        )
    assert train(*options, out="e").status == 0


def z_of(folder):
    return state(folder, FINAL_FILE)["model"]["roi_heads.box_predictor.dictionary"]


def test_the_pass_for_z_skips_a_cut_photo_and_goes_on_after_a_stop(
    train, scenes, tmp_path, monkeypatch
):
    photos = shutil.copytree(scenes.images, tmp_path / "p")
    # Unlike a PNG, a cut JPEG still tells its size.
    Image.open(cut := photos / "train_00005.png").convert("RGB").save(cut, "JPEG")
    for cut in (photos / "train_00005.png", photos / "train_00041.png"):
        cut.write_bytes(cut.read_bytes()[:-400])
    monkeypatch.setattr(dictionary, "SAVE_PHOTOS", 10)
    assert train("DATA.IMAGES", photos, out="whole").status == 0
    # The same plain detector, which a GPU would not train a second time.
    shutil.copytree(tmp_path / "whole/plain", tmp_path / "d/plain")
    sizes, plain = [], dictionary.class_sums

    def stopping(model, batches, classes):
        sizes.extend(map(len, batches))
        if batches and len(sizes) == 3:
            raise KeyboardInterrupt
        return plain(model, batches, classes)

    monkeypatch.setattr(dictionary, "class_sums", stopping)
    assert [train("DATA.IMAGES", photos).status for _ in range(2)] == [130, 0]
    # The third part is begun twice, and the first and the last each lack a photo.
    assert sizes == [9, 10, 10, 10, 10, 1]
    assert z_of(tmp_path / "d").equal(z_of(tmp_path / "whole"))

    (cut := photos / "val_00000.png").write_bytes(cut.read_bytes()[:200])
    assert "val_00000.png: cannot be read" in train("DATA.IMAGES", photos, out="e").err
    assert not (tmp_path / "e").exists()


def test_a_cap_on_zs_photos_leaves_out_no_class_and_keeps_the_prior(train, tmp_path, monkeypatch):
    assert train("IOD.PRIOR", "frequency", out="all").status == 0
    calls, plain = [], dictionary.features_of_boxes
    monkeypatch.setattr(dictionary, "features_of_boxes", lambda *a: calls.extend(a[1]) or plain(*a))
    assert train("IOD.PRIOR", "frequency", "IOD.DICTIONARY_PHOTOS", 10).status == 0
    assert len(calls) == 10
    assert z_of(tmp_path / "d").any(dim=1).all()
    priors = (
        state(tmp_path / n, FINAL_FILE)["model"]["roi_heads.box_predictor.prior"]
        for n in ("d", "all")
    )
    assert torch.equal(*priors)


def test_restarts_leave_two_checkpoints_and_cannot_shorten_the_past(train, tmp_path, monkeypatch):
    steps, run_step = [], Trainer.run_step

    def stopping(self):
        steps.append(self.iter)
        if len(steps) % 3 == 0:
            raise KeyboardInterrupt
        run_step(self)

    monkeypatch.setattr(Trainer, "run_step", stopping)
    for _ in range(3):
        assert train("SOLVER.MAX_ITER", 9, "SOLVER.CHECKPOINT_PERIOD", 1).status == 130
    assert sorted(p.name for p in tmp_path.glob("d/plain/*.pth")) == [
        "model_0000004.pth",
        "model_0000005.pth",
    ]
    assert "trained for 6 steps" in train("SOLVER.MAX_ITER", 3).err


def test_the_loader_holds_its_records_in_no_objects_that_a_worker_would_copy():
    cfg = load_config("iod_tiny", ["DATASETS.TRAIN", ("many",)])
    gc.collect()
    before = len(gc.get_objects())
    register(
        "many",
        [make_record(str(n), "", (9, 9), [((1, 1, 2, 2), 0, False)] * 5) for n in range(5000)],
        ["a"],
    )
    steps = Steps(cfg, PhotoMapper(cfg, HOST.load_photo, is_train=True))
    gc.collect()
    assert len(steps.records) == 5000
    assert len(gc.get_objects()) - before < 2500


APART = """
import os, sys, torch.distributed as dist
import ciic.cli, captioner.runtime.processes

captioner.runtime.processes._NFS_SECONDS = 0
dist.init_process_group("gloo")
os.makedirs(machine := os.environ["RANK"])
os.chdir(machine)
commands = [
    ["train-iod", "--config-file", "iod_tiny"],
    ["train", "--stage", "xe", "device=cpu"],
    ["extract", "--device", "cpu"],
]
print([ciic.cli.main(command) for command in commands])
"""


def test_machines_without_a_shared_folder_are_refused(tmp_path):
    (tmp_path / "worker.py").write_text(APART)
    done = python(*torchrun(2), "worker.py", cwd=tmp_path)
    assert done.stdout.count("[2, 2, 2]") == 2, done.stderr
    assert done.stderr.count("Choose a folder that all machines share") == 6
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["worker.py"]
