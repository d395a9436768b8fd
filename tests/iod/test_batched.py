"""A GPU's way of training, forced on the CPU, against detectron2's own."""

import copy
import functools
import math

import pytest
import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d, nms
from detectron2.modeling import StandardROIHeads
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from torch._dynamo.testing import CompileCounter
from torch.utils._python_dispatch import TorchDispatchMode

from ciic.views.detector import load_config
from iod import pass_size, speed
from iod.batched import boxes, rpn, sampling
from iod.building import build_detector
from iod.config import plain_stage
from iod.folding import fold_in_training, folded
from iod.stages import FINAL_FILE
from iod.trainer import Trainer
from tests.simulated_device import DEVICE, simulated_gpu

# A feature pyramid on frozen norms, as in the paper's detector, but small.
SMALL = ["MODEL.DEVICE", "cpu", "MODEL.ROI_HEADS.NUM_CLASSES", 3, "MODEL.BACKBONE.FREEZE_AT", 4]
SMALL += ["MODEL.FPN.OUT_CHANNELS", 32, "MODEL.FPN.NORM", "", "MODEL.ROI_BOX_HEAD.FC_DIM", 16]
SMALL += ["MODEL.RPN.PRE_NMS_TOPK_TRAIN", 60, "MODEL.RPN.POST_NMS_TOPK_TRAIN", 70]


@pytest.fixture(autouse=True)
def forced(monkeypatch):
    monkeypatch.setattr(speed, "suits", lambda _: True)


def detectors(*overrides, name="iod_small"):
    """detectron2's own, and the same one as a GPU trains it."""
    cfg = load_config(name, [*SMALL, *overrides])
    stock = build_detector(cfg).train()
    for key, value in stock.state_dict().items():
        if ".norm." in key and value.is_floating_point():
            value.uniform_(0.3, 0.8)
        elif key.endswith(("objectness_logits.weight", "anchor_deltas.weight")):
            value.normal_(std=0.2)
    if cfg.MODEL.ROI_HEADS.NAME == "InterventionalROIHeads":
        predictor = stock.roi_heads.box_predictor
        predictor.set_dictionary(torch.rand_like(predictor.dictionary), torch.ones(3))
    speed.speed_up(ours := copy.deepcopy(stock), cfg)
    return stock, ours


def photo(count, height=96, width=128):
    corners = torch.rand(count, 2) * torch.tensor([width, height]) / 2
    truth = Boxes(torch.cat([corners, corners + 8 + 30 * torch.rand(count, 2)], dim=1))
    return {
        "image": torch.randint(256, (3, height, width), dtype=torch.uint8),
        "instances": Instances(
            (height, width), gt_boxes=truth, gt_classes=torch.randint(3, [count])
        ),
    }


def odd_boxes():
    """A box twice under two classes, a tiny one, and one that no anchor touches."""
    record = photo(4)
    truth = record["instances"]
    truth.gt_boxes.tensor[1:] = torch.tensor([[9.0, 9, 40, 50], [9, 9, 40, 50], [5, 5, 5.5, 6]])
    truth.gt_classes[1:3] = torch.tensor([0, 1])
    far = photo(1)
    far["instances"].gt_boxes.tensor += 5000
    return [record, far]


def one_pass(model, batch):
    """Its proposals, the sampled ones, the losses, their gradients and the logged statistics."""
    seen = {}
    model.proposal_generator.register_forward_hook(lambda *call: seen.update(proposed=call[2][0]))
    model.roi_heads.register_forward_hook(lambda *call: seen.update(sampled=call[2][0]))
    with EventStorage() as storage:
        losses = model(batch)
    sum(losses.values()).backward()
    gradients = {k: v.grad for k, v in model.named_parameters() if v.grad is not None}
    logged = {name: history.latest() for name, history in storage.histories().items()}
    return seen["proposed"], seen["sampled"], losses, gradients, logged


PLAIN = ["MODEL.ROI_HEADS.NAME", "StandardROIHeads"]
CASES = {
    "plain": (PLAIN, lambda: [photo(3), photo(9, 70, 128), photo(1, 96, 61)]),
    "interventional": ([], lambda: [photo(3), photo(40)]),
    "a photo without boxes": ([], lambda: [photo(0), photo(2)]),
    "no box at all": (PLAIN, lambda: [photo(0), photo(0)]),
    "odd boxes": ([], odd_boxes),
    "too few proposals and anchors": (
        ["MODEL.RPN.BATCH_SIZE_PER_IMAGE", 4000, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 512],
        lambda: [photo(2), photo(5, 20, 33)],
    ),
    "no proposal": (["MODEL.PROPOSAL_GENERATOR.MIN_SIZE", 500], lambda: [photo(0), photo(2)]),
    "giou and objectness": (
        [
            *("MODEL.RPN.BBOX_REG_LOSS_TYPE", "giou", "MODEL.RPN.BBOX_REG_LOSS_WEIGHT", 4.0),
            *("IOD.OBJECTNESS", 2.0, "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG", False),
        ],
        lambda: [photo(3), photo(0)],
    ),
    "other weights and thresholds": (
        [
            *("MODEL.RPN.SMOOTH_L1_BETA", 0.1, "MODEL.RPN.LOSS_WEIGHT", 0.5),
            *("MODEL.RPN.BBOX_REG_WEIGHTS", (2.0, 2.0, 1.0, 1.0)),
            *(
                "MODEL.ROI_HEADS.IOU_THRESHOLDS",
                [0.1, 0.3],
                "MODEL.ROI_HEADS.IOU_LABELS",
                [0, -1, 1],
            ),
            *("MODEL.ROI_HEADS.PROPOSAL_APPEND_GT", False, "MODEL.PROPOSAL_GENERATOR.MIN_SIZE", 12),
        ],
        lambda: [photo(6), photo(2)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_given_the_same_samples_all_equals_detectron2s(case, monkeypatch):
    overrides, photos = CASES[case]
    (stock, ours), batch, draws = detectors(*overrides), photos(), []

    def noted(labels, *options):
        sample = boxes.draw(labels, *options)
        draws.extend(zip(labels, *sample, strict=True))
        return sample

    for module in (rpn, sampling):
        monkeypatch.setattr(module, "draw", noted)
    proposed, sampled, *numbers = one_pass(ours, batch)

    def as_drawn(their_labels, size, share, background):
        labels, places, drawn = draws.pop(0)
        # Where detectron2's candidates lie in our padded row.
        real = torch.arange(len(labels))
        if background:
            row = len(batch) - len(draws) - 1
            found = proposed.objectness_logits[row].isfinite()
            true = len(found) + torch.arange(len(batch[row]["instances"]))
            real = torch.cat([found.nonzero()[:, 0], true])[: len(their_labels)]
        kinds = torch.where(their_labels == -1, -1, (their_labels != background).long())
        assert labels[real].tolist() == kinds.tolist()
        assert (labels != -1).sum() == (kinds != -1).sum()
        positives, negatives = (torch.searchsorted(real, places[drawn == k]) for k in (1, 0))
        assert len(positives) == min(int(size * share), (kinds == 1).sum())
        assert len(negatives) == min(size - len(positives), (kinds == 0).sum())
        return positives, negatives

    for module in ("proposal_generator.rpn", "roi_heads.roi_heads"):
        monkeypatch.setattr(f"detectron2.modeling.{module}.subsample_labels", as_drawn)
    their_proposed, their_sampled, *their_numbers = one_pass(stock, batch)
    assert not draws

    same = functools.partial(torch.testing.assert_close, rtol=1e-3, atol=1e-3)
    for found, logits, theirs in zip(*proposed, their_proposed, strict=True):
        same(found[logits.isfinite()], theirs.proposal_boxes.tensor)
        same(logits[logits.isfinite()], theirs.objectness_logits)
    for one, theirs in zip(sampled, their_sampled, strict=True):
        for name, value in theirs.get_fields().items():
            same(*(getattr(each, "tensor", each) for each in (one.get(name), value)))
    (losses, gradients, logged), (their_losses, their_gradients, their_log) = numbers, their_numbers
    torch.testing.assert_close(losses, their_losses, rtol=1e-4, atol=1e-6)
    assert gradients.keys() == their_gradients.keys()
    for name, theirs in their_gradients.items():
        assert (gradients[name] - theirs).norm() <= 1e-3 * theirs.norm(), name
    assert logged == pytest.approx(their_log, rel=1e-3)


def test_every_candidate_is_drawn_equally_often():
    labels = torch.tensor([1] * 8 + [0] * 12 + [-1] * 4, dtype=torch.int8).expand(4000, -1)
    places, drawn = boxes.draw(labels, 8, 0.25)
    assert (drawn == torch.tensor([1] * 2 + [0] * 6)).all()
    shares = places.flatten().bincount(minlength=24) / len(labels)
    assert shares.tolist() == pytest.approx([1 / 4] * 8 + [1 / 2] * 12 + [0] * 4, abs=0.03)


def test_nms_is_torchvisions_also_on_a_long_chain_of_overlaps():
    corners = torch.rand(5, 200, 2) * 60
    rows = torch.cat([corners, corners + 5 + 30 * torch.rand(5, 200, 2)], dim=2)
    rows[0] = torch.tensor([0, 0, 10, 10]) + torch.tensor([2, 0, 2, 0]) * torch.arange(200)[:, None]
    kept = boxes.survivors(boxes.suppressions(rows, 0.5), torch.ones(5, 200, dtype=torch.bool))
    for row, ours in zip(rows, kept, strict=True):
        assert ours.nonzero()[:, 0].equal(nms(row, -torch.arange(200.0), 0.5))


@pytest.mark.parametrize("layer", ["objectness_logits", "anchor_deltas"])
def test_a_divergence_is_noticed(layer):
    for model in detectors():
        getattr(model.proposal_generator.rpn_head, layer).bias.detach()[0] = math.nan
        with pytest.raises(FloatingPointError, match="Training has diverged"):
            one_pass(model, [photo(2)])


class Reads(TorchDispatchMode):
    """Counts the operations whose result, or its shape, the CPU must wait for."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        name = operation.overloadpacket.__name__
        waits = name in ("_local_scalar_dense", "nonzero", "masked_select", "equal")
        if name.startswith("index") and isinstance(arguments[1], list | tuple):
            waits = any(each is not None and each.dtype == torch.bool for each in arguments[1])
        self.count += waits
        return operation(*arguments, **(options or {}))


def test_outside_nms_16_photos_wait_for_the_device_as_often_as_2(monkeypatch):
    monkeypatch.setattr(rpn, "survivors", lambda _, usable: usable)
    tolist, counts = torch.Tensor.tolist, []
    for model in detectors(name="iod_tiny"):
        for size in (2, 16):
            # What the CPU makes of the photos' sizes is no read.
            batch = [photo(1 + k % 3) for k in range(size)]
            images = model.preprocess_image(batch)
            monkeypatch.setattr(model, "preprocess_image", lambda _, images=images: images)
            with Reads() as reads, monkeypatch.context() as patch:

                def counted(tensor, reads=reads):
                    reads.count += 1
                    return tolist(tensor)

                patch.setattr(torch.Tensor, "tolist", counted)
                one_pass(model, batch)
            del model.preprocess_image
            counts.append(reads.count)
    stock_2, stock_16, ours_2, ours_16 = counts
    assert ours_2 == ours_16 < stock_2 < stock_16 / 4


@pytest.mark.parametrize(
    "overrides", [("MODEL.RPN.BOUNDARY_THRESH", 0), ("MODEL.RPN.PRE_NMS_TOPK_TRAIN", 12000)]
)
def test_a_setting_that_does_not_suit_keeps_detectron2s_code(overrides):
    _, ours = detectors(*overrides, *PLAIN, name="iod_tiny")
    assert (type(ours.proposal_generator), type(ours.roi_heads)) == (RPN, StandardROIHeads)


def test_a_folding_layer_keeps_its_own_bias_and_activation_and_can_be_folded_for_good():
    layer = Conv2d(3, 4, 3, norm=FrozenBatchNorm2d(4), activation=torch.nn.ReLU())
    for each in layer.norm.buffers():
        each.uniform_(0.2, 1)
    x = torch.randn(2, 3, 5, 5)
    expected = layer(x)
    fold_in_training(layer)
    assert type(layer) is not Conv2d
    torch.testing.assert_close(layer(x), expected)
    torch.testing.assert_close(folded(layer)(x), expected)


@pytest.fixture
def train(cli, scenes, tmp_path):
    def run(out, *more):
        data = ["DATA.CAPTIONS", scenes.karpathy, "DATA.IMAGES", scenes.images]
        data += ["DATA.INSTANCES", scenes.instances, "OUTPUT_DIR", tmp_path / out]
        short = ["MODEL.DEVICE", "cpu", "SOLVER.MAX_ITER", 4, "SOLVER.CHECKPOINT_PERIOD", 2]
        return cli("train-iod", "--config-file", "iod_tiny", *data, *short, *more)

    return run


def test_what_is_stored_keeps_its_names_and_layout_and_goes_on_exactly(
    train, tmp_path, monkeypatch
):
    assert train("whole").status == 0
    run_step, steps = Trainer.run_step, []

    def stopping(self):
        steps.append(type(self.detector.roi_heads))
        if len(steps) == 4:
            raise KeyboardInterrupt
        run_step(self)

    monkeypatch.setattr(Trainer, "run_step", stopping)
    assert [train("broken").status for _ in range(2)] == [130, 0]
    assert set(steps) == {sampling.BatchedSampling}
    whole, broken = (torch.load(tmp_path / out / FINAL_FILE) for out in ("whole", "broken"))
    torch.testing.assert_close(whole["model"], broken["model"], rtol=0, atol=0)
    assert "Batched" not in whole["config"]
    for path in tmp_path.glob("broken/*/*.pth"):
        for each in torch.utils._pytree.tree_leaves(torch.load(path)):
            if isinstance(each, torch.Tensor):
                assert each.stride() == torch.empty(each.shape).stride(), path


def test_compiling_takes_blocks_and_iou_whole_and_once_for_all_shapes(monkeypatch):
    torch._dynamo.reset()
    counter = CompileCounter()
    whole = functools.partial(torch.compile, backend=counter, fullgraph=True)
    monkeypatch.setattr(torch, "compile", whole)
    stock, ours = detectors("IOD.COMPILE", True, name="iod_tiny")
    counts = []
    for shape in ((104, 136), (120, 88), (72, 152)):
        batch = [photo(count, *shape) for count in (5, 3, 7)]
        with speed.room_to_compile():
            proposed = one_pass(ours, batch)[0]
        theirs = one_pass(stock, batch)[0][0].proposal_boxes.tensor
        torch.testing.assert_close(proposed.boxes[0, : len(theirs)], theirs, rtol=1e-3, atol=1e-2)
        counts.append(counter.frame_count)
    assert counts[0] == counts[-1] >= 4


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
@pytest.mark.parametrize(
    ("given", "free_gb", "expected"),
    [(-1, 79, 16), (-1, 23, 8), (-1, 11, 4), (-1, 1, 1), (3, 79, 3), (0, 1, 16)],
)
def test_the_pass_follows_the_free_memory_unless_it_is_given(given, free_gb, expected, monkeypatch):
    sizes = ["INPUT.MIN_SIZE_TRAIN", (64,), "IOD.PASS_SIZE", given, "MODEL.DEVICE", "cpu"]
    cfg = plain_stage(load_config("iod_tiny", sizes))
    model = build_detector(cfg).train()
    before = copy.deepcopy(model.state_dict())
    for name, answer in (("reset_peak_memory_stats", None), ("memory_allocated", 10**9)):
        monkeypatch.setattr(torch.cuda, name, lambda _, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: 26 * 10**8)
    with simulated_gpu(free_bytes=free_gb * 10**9):
        assert pass_size.choose_pass_size(cfg, model.to(DEVICE), 16) == expected
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(each.grad is None for each in model.parameters())


def test_the_recipe_takes_its_pass_from_the_memory_and_1x_is_a_third_as_long():
    long, short = (
        load_config(name, ["MODEL.DEVICE", "cpu"]) for name in ("iod_R101", "iod_R101_1x")
    )
    assert (long.IOD.PASS_SIZE, long.SOLVER.MAX_ITER) == (-1, 3 * short.SOLVER.MAX_ITER)
    assert (
        pass_size.choose_pass_size(long, build_detector(load_config("iod_tiny", SMALL[:2])), 16)
        == 2
    )
