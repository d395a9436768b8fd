import contextlib
import json
import shutil

import pytest
import torch
from PIL import Image

from captioner.data.store import FeatureStore
from ciic.cli import main
from ciic.formats.annotations import read_splits
from iod.detector import Detector
from iod.stages import FINAL_FILE
from iod.trainer import Trainer
from tests.support import ROOT, python


@pytest.fixture
def data(scenes):
    return [
        "DATA.CAPTIONS",
        scenes.karpathy,
        "DATA.IMAGES",
        scenes.images,
        "DATA.INSTANCES",
        scenes.instances,
    ]


@pytest.fixture
def train_iod(data, tmp_path):
    def run(*more):
        fixed = [*data, "OUTPUT_DIR", tmp_path, "SOLVER.MAX_ITER", 6, "SOLVER.CHECKPOINT_PERIOD", 2]
        return main(["train-iod", "--config-file", "iod_tiny", *map(str, [*fixed, *more])])

    return run


def test_only_the_training_split_is_used_and_z_stays_frozen(fitted):
    folder = fitted.run / "detector"
    detector = Detector.load(folder / FINAL_FILE)
    assert detector.trained_on == [
        image.id for image in read_splits(fitted.scenes.karpathy)["train"]
    ]
    start = torch.load(folder / "interventional" / "initial.pth", weights_only=True)["model"]
    predictor = detector.model.roi_heads.box_predictor
    assert predictor.dictionary.any(dim=1).all()
    assert torch.equal(predictor.dictionary, start["roi_heads.box_predictor.dictionary"].cpu())
    assert predictor.do_score.weight[:, 256:].any()


def test_resume_restores_the_optimiser_and_runs_only_what_is_missing(
    train_iod, monkeypatch, tmp_path
):
    steps, run_step = [], Trainer.run_step

    def step_or_kill(self):
        steps.append((self.iter, bool(self.optimizer.state)))
        if len(steps) == 4:
            raise KeyboardInterrupt
        run_step(self)

    monkeypatch.setattr(Trainer, "run_step", step_or_kill)
    assert train_iod() == 130
    assert train_iod() == 0
    assert steps[4:] == [(2, True), (3, True), (4, True), (5, True), (0, False)]
    assert train_iod("--resume") == 0
    assert len(steps) == 9

    # Another prior needs only the last two stages again.
    assert train_iod("IOD.PRIOR", "frequency") == 2
    shutil.rmtree(tmp_path / "interventional")
    assert train_iod("IOD.PRIOR", "frequency") == 0
    assert len(steps) == 10
    assert Detector.load(tmp_path / FINAL_FILE).model.roi_heads.box_predictor.prior.std() > 0


def test_eval_only_repeats_the_stages_scores(train_iod, tmp_path, capsys):
    assert train_iod("--json", "TEST.EVAL_PERIOD", 3) == 0
    scores = json.loads(capsys.readouterr().out)
    assert train_iod("--json", "--eval-only") == 0
    assert json.loads(capsys.readouterr().out)["detector"] == scores["interventional"]
    plain = [
        "MODEL.WEIGHTS",
        tmp_path / "plain/detector.pth",
        "MODEL.ROI_HEADS.NAME",
        "StandardROIHeads",
    ]
    assert train_iod("--json", "--eval-only", *plain) == 0
    assert json.loads(capsys.readouterr().out)["detector"] == scores["plain"]
    assert scores["plain"]["AP50"] > 0


def test_the_control_trains_as_long_without_the_intervention(train_iod, tmp_path, monkeypatch):
    rates, run_step = [], Trainer.run_step

    def noting_the_rate(self):
        rates.append(self.optimizer.param_groups[0]["lr"])
        run_step(self)

    monkeypatch.setattr(Trainer, "run_step", noting_the_rate)
    for heads in ("InterventionalROIHeads", "StandardROIHeads"):
        folder = ["OUTPUT_DIR", tmp_path / heads, "IOD.FINE_TUNE.LENGTH", 0.5]
        assert train_iod("MODEL.ROI_HEADS.NAME", heads, *folder) == 0
        predictor = Detector.load(tmp_path / heads / FINAL_FILE).model.roi_heads.box_predictor
        assert hasattr(predictor, "do_score") == (heads == "InterventionalROIHeads")
    # Each has 6 plain steps and 3 of fine-tuning.
    assert len(rates) == 18
    assert rates[:9] == rates[9:]


def test_boxes_drawn_on_another_size_are_refused_before_training(
    train_iod, scenes, tmp_path, capsys
):
    images = shutil.copytree(scenes.images, tmp_path / "images")
    Image.new("RGB", (64, 128)).save(images / "val_00001.png")
    assert train_iod("DATA.IMAGES", images) == 2
    assert "val_00001.png: upright it is 64 x 128" in capsys.readouterr().err
    assert not (tmp_path / "plain").exists()


def test_the_three_scripts_chain_through_their_defaults_at_the_papers_size(scenes, tmp_path):
    """R101, 100 regions and the 6+6 captioner, on small pictures and without ImageNet weights."""
    karpathy = json.loads(scenes.karpathy.read_text())
    karpathy["images"] = karpathy["images"][38:43]
    coco = tmp_path / "datasets" / "coco"
    shutil.copytree(scenes.images, coco)
    (coco / "annotations").mkdir()
    shutil.copy(scenes.instances, coco / "annotations" / "instances_train.json")
    (coco / "dataset_coco.json").write_text(json.dumps(karpathy))
    detector = ["MODEL.WEIGHTS", "", "SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 1]
    detector += ["DATA.UNCAPTIONED", False]
    detector += ["INPUT.MIN_SIZE_TRAIN", "(128,)", "INPUT.MIN_SIZE_TEST", 128]
    for script, *arguments in (
        ["tools/train_iod.py", "--config-file", ROOT / "configs/iod_R101.yaml", *detector],
        ["tools/extract_features.py", "--preset", "tiny"],
        ["captioner/train.py", "--stage", "xe", "xe.max_steps=1"],
        ["captioner/train.py", "--stage", "scst", "scst.max_steps=1"],
    ):
        done = python(ROOT / script, *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
    assert FeatureStore(tmp_path / "output/features/iod.h5").features("39").shape == (100, 1024)
    assert main(["caption", "--model", str(tmp_path / "output"), str(coco / "test_00000.png")]) == 0
    shutil.rmtree(tmp_path / "output")  # several gigabytes


def weights(folder):
    return torch.cat(
        [
            v.flatten().float()
            for v in Detector.load(folder / FINAL_FILE).model.state_dict().values()
        ]
    )


def stop_once(monkeypatch, at):
    """Interrupt the `at`th step of all, and note each step's rate."""
    rates, run_step = [], Trainer.run_step

    def step(self):
        rates.append(self.optimizer.param_groups[0]["lr"])
        if len(rates) in at:
            raise KeyboardInterrupt
        run_step(self)

    monkeypatch.setattr(Trainer, "run_step", step)
    return rates


def test_a_resumed_detector_is_exactly_the_unbroken_one(train_iod, monkeypatch, tmp_path):
    settings = ["IOD.FINE_TUNE.LENGTH", 0.6, "MODEL.DEVICE", "cpu", "IOD.PASS_SIZE", 3]
    assert train_iod(*settings, "OUTPUT_DIR", tmp_path / "whole") == 0
    stop_once(monkeypatch, (4, 12))
    assert [train_iod(*settings) for _ in range(3)] == [130, 130, 0]
    assert weights(tmp_path).equal(weights(tmp_path / "whole"))


def test_a_resumed_detector_takes_the_new_rate_and_the_old_scaler(train_iod, monkeypatch, tmp_path):
    scalers, scaler = [], torch.GradScaler

    def enabled(device, enabled):
        scalers.append(scaler(device, init_scale=4, growth_interval=1))
        return scalers[-1]

    monkeypatch.setattr(torch, "GradScaler", enabled)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    rates = stop_once(monkeypatch, (3, 4))
    assert train_iod() == train_iod("SOLVER.BASE_LR", 0.0002) == 130
    assert rates[3] == pytest.approx(rates[2] / 10)
    assert scalers[1].get_scale() == 16


def test_a_new_plain_detector_is_fine_tuned_anew(train_iod, tmp_path):
    assert train_iod() == 0
    before = weights(tmp_path)
    shutil.rmtree(tmp_path / "plain")
    assert train_iod("SEED", 2) == 0
    assert not weights(tmp_path).equal(before)
    assert (tmp_path / "interventional.stale-1" / "detector.pth").exists()


def test_a_repeated_key_or_a_huge_size_is_refused(cli, tmp_path):
    (tmp_path / "base.yaml").write_text("SOLVER: {MAX_ITER: 5}\nSOLVER: {BASE_LR: 0.1}\n")
    (tmp_path / "own.yaml").write_text("_BASE_: base.yaml\n")
    assert "'SOLVER' is repeated" in cli("train-iod", "--config-file", tmp_path / "own.yaml").err
    done = cli("train-iod", "--config-file", "iod_tiny", "INPUT.MIN_SIZE_TRAIN", "(8000,)")
    assert "from 0 to 4,096" in done.err
