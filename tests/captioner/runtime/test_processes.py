"""A step is the same however its batch is divided: over passes, or over real gloo processes."""

import json
import multiprocessing
import shutil

import h5py
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from captioner.data.store import FeatureStore
from captioner.training.trainer import Trainer, train
from ciic.formats.annotations import read_splits
from tests.support import EVEN_NOWHERE, ROOT, assert_same_training, python, torchrun


@pytest.mark.parametrize("stage", ["xe", "scst"])
def test_two_processes_train_as_one(configure, settings, scenes, tmp_path, stage):
    data = json.loads(scenes.karpathy.read_text())
    next(image for image in data["images"] if image["split"] == "val")["split"] = "test"
    (tmp_path / "five.json").write_text(json.dumps(data))
    more = [*EVEN_NOWHERE, "scst.mean_over=words", "device=cpu"]
    more += [f"data.captions={tmp_path / 'five.json'}"]
    config, two = configure(*more), tmp_path / "two"
    if stage == "scst":
        train(config, "xe")
        shutil.copytree(config.out, two)
    train(config, stage)
    script = [ROOT / "captioner/train.py", "--stage", stage, "--config", "tiny", *settings, *more]
    done = python(*torchrun(2), *script, f"out={two}", f"{stage}.accumulate=2")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("best.pt") == 1
    assert_same_training(config.out, two, stage)


@pytest.mark.parametrize("stage", ["xe", "scst"])
def test_accumulation_changes_no_step(configure, tmp_path, stage):
    whole = configure(*EVEN_NOWHERE)
    parts = configure(*EVEN_NOWHERE, f"out={tmp_path / 'parts'}", f"{stage}.accumulate=3")
    if stage == "scst":
        train(whole, "xe")
        shutil.copytree(whole.out, parts.out)
    train(whole, stage)
    train(parts, stage)
    assert_same_training(whole.out, parts.out, stage)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_trains_every_weight(configure, tmp_path, precision):
    plain = configure(*EVEN_NOWHERE, f"out={tmp_path / 'plain'}")
    config = configure(*EVEN_NOWHERE, f"precision={precision}", "scst.epochs=6")
    for each in (plain, config):
        train(each, "xe")
    losses = [
        EventAccumulator(f"{each.out}/xe/tensorboard").Reload().Scalars("train/loss")[0].value
        for each in (plain, config)
    ]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)
    trainer = Trainer(config, "scst", read_splits(config.data.captions))
    before = [parameter.clone() for parameter in trainer.model.parameters()]
    trainer.run()
    for old, new in zip(before, trainer.model.parameters(), strict=True):
        assert new.dtype == torch.float32
        assert not torch.equal(old, new)


def datasets(path):
    with h5py.File(path) as file:
        return {name: file[name][:].tolist() for name in file}


def test_shards_give_one_processs_store(cli, scenes, tmp_path, caplog):
    command = ["extract", "--images", scenes.images, "--view", "primary", "--preset", "tiny"]
    command += ["primary.grid=2", "--device", "cpu", "--out"]
    assert cli(*command, tmp_path / "one").status == 0
    for shard in ("2/3", "0/3"):
        assert cli(*command, tmp_path / "jobs", "--shard", shard).status == 0
    assert "not merged yet" in caplog.text
    assert "not finished" in cli("inspect", tmp_path / "jobs/features/primary.h5").err
    assert cli(*command, tmp_path / "jobs", "--shard", "1/3").status == 0
    done = python(*torchrun(2), "-m", "ciic", *command, tmp_path / "together")
    assert done.returncode == 0, done.stderr
    for name in ("jobs", "together"):
        assert datasets(tmp_path / name / "features/primary.h5") == datasets(
            tmp_path / "one/features/primary.h5"
        )
        assert (tmp_path / name / "extractors/primary.pt").exists()
    assert cli(*command, tmp_path / "one", "--shard", "3/3").status == 2


def test_torchrun_fails_for_an_unreadable_photo_and_every_shard_finishes(scenes, tmp_path):
    images = shutil.copytree(scenes.images, tmp_path / "images")
    (images / "a.png").write_text("no photo")
    command = [
        "extract",
        "--images",
        images,
        "--view",
        "primary",
        "--preset",
        "tiny",
        "--device",
        "cpu",
    ]
    done = python(*torchrun(2), "-m", "ciic", *command, "--out", tmp_path)
    assert (done.returncode, "1 photo could not be read" in done.stderr) == (1, True)
    assert sum(len(FeatureStore(shard).ids) for shard in tmp_path.glob("features/*/*.h5")) == 54


DETECTOR_ON_GLOO = """
import sys, torch, torch.distributed as dist
from detectron2.engine import defaults
from detectron2.utils import comm
import ciic.cli

# What detectron2's launcher does, but for its need of GPUs.
dist.init_process_group("gloo")
comm._LOCAL_PROCESS_GROUP = dist.new_group()
defaults.create_ddp_model = defaults.DistributedDataParallel
status = ciic.cli.main()
dist.destroy_process_group()
sys.exit(status)
"""


def test_the_detector_trains_in_two_processes(scenes, tmp_path):
    (tmp_path / "worker.py").write_text(DETECTOR_ON_GLOO)
    data = ["DATA.CAPTIONS", scenes.karpathy, "DATA.IMAGES", scenes.images]
    data += ["DATA.INSTANCES", scenes.instances, "OUTPUT_DIR", tmp_path, "MODEL.DEVICE", "cpu"]
    options = ["train-iod", "--config-file", "iod_tiny", "--json", *data, "SOLVER.MAX_ITER", 8]
    done = python(*torchrun(2), tmp_path / "worker.py", *options)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count('"interventional"') == 1

    # Z, which each process pooled from half the photos, is the one that a single process builds.
    def dictionary():
        saved = torch.load(tmp_path / "interventional/initial.pth", weights_only=True)
        return saved["model"]["roi_heads.box_predictor.dictionary"]

    together = dictionary()
    shutil.rmtree(tmp_path / "interventional")
    assert python("-m", "ciic", *options).returncode == 0
    torch.testing.assert_close(together, dictionary(), rtol=1e-3, atol=1e-4)


ENDED_BY_AN_ERROR = """
import multiprocessing, sys
from torch.utils.data import DataLoader
from captioner.runtime.signals import shield_worker

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    batches = iter(DataLoader(range(1000), num_workers=1, worker_init_fn=shield_worker))
    next(batches)
    raise ValueError("the end")
"""


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_an_error_ends_a_program_with_loader_workers(tmp_path, method):
    (tmp_path / "program.py").write_text(ENDED_BY_AN_ERROR)
    done = python(tmp_path / "program.py", method, timeout=120)
    assert (done.returncode, "ValueError: the end" in done.stderr) == (1, True)
