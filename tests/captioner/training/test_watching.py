"""What a stage shows of itself: its log, its loss on val, and its pictures."""

import re

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from captioner.checkpoint import Checkpoint
from captioner.data.batches import Batches, Targets, Views
from captioner.training.objectives import CrossEntropy
from captioner.training.trainer import train
from ciic.formats.annotations import read_splits


def test_validating_within_an_epoch_changes_no_weight_and_is_logged(configure, scenes, tmp_path):
    settings = ["xe.label_smoothing=0.1", "xe.captions=2", f"data.images={scenes.images}"]
    often = configure(*settings, "xe.validate_steps=4", f"out={tmp_path / 'often'}")
    history, _ = train(often, "xe"), train(configure(*settings), "xe")
    assert [record["step"] for record in history] == [4, 6, 8, 12]
    ours, plain = (Checkpoint.load(tmp_path / name / "xe/last.pt") for name in ("often", "run"))
    assert all(map(torch.equal, ours.weights().values(), plain.weights().values()))

    val = read_splits(scenes.karpathy)["val"]
    batch = Batches(
        val, Views(often), Targets(val, ours.vocabulary, ours.config.data.word_limit())
    )[list(range(len(val)))]
    assert history[-1]["loss"] == pytest.approx(CrossEntropy()(ours.model, batch).loss.item())
    log = (tmp_path / "often/xe/log.txt").read_text()
    assert re.findall(r"step (\d+): epoch .*CIDEr.*loss", log) == ["4", "6", "8", "12"]
    events = EventAccumulator(str(tmp_path / "often/xe/tensorboard")).Reload()
    assert [each.value for each in events.Scalars("val/loss")] == pytest.approx(
        [r["loss"] for r in history]
    )
    assert (len(events.Tags()["images"]), len(events.Images("val photos/0"))) == (6, 4)
    assert (
        val[0].file.encode()
        in events.Tensors("val/captions/text_summary")[0].tensor_proto.string_val[0]
    )
