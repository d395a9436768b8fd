"""Faster parts for a model that is about to train. Its weights and its config keep their names."""

import logging
from contextlib import AbstractContextManager
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN, StandardROIHeads
from detectron2.modeling.backbone.resnet import BasicBlock, BottleneckBlock
from detectron2.modeling.proposal_generator import RPN

from .batched import boxes
from .batched.rpn import BatchedRPN
from .batched.sampling import BatchedSampling
from .folding import fold_in_training
from .roi_heads import InterventionalROIHeads

logger = logging.getLogger(__name__)

# NMS compares all pairs of a level's proposals, so its memory grows with the square of this.
_MOST_PROPOSALS = 3000
# All blocks of a kind share torch's limit, which is 8 by default.
_MOST_COMPILED = 64


def suits(device: torch.device) -> bool:
    """A CPU waits for nothing, and its own NMS is the faster one there."""
    return device.type == "cuda"


def speed_up(model: GeneralizedRCNN, cfg: CfgNode) -> None:
    if suits(model.device):
        fold_in_training(model)
        model.to(memory_format=torch.channels_last)
        if cause := _obstacle(model):
            logger.info("detectron2 samples and proposes photo by photo, as %s.", cause)
        else:
            _take_whole_batches(model, compiles=cfg.IOD.COMPILE)
    if cfg.IOD.COMPILE:
        for block in model.modules():
            if isinstance(block, BasicBlock | BottleneckBlock):
                # Nearly every step has another shape.
                block.compile(dynamic=True)


def room_to_compile() -> AbstractContextManager[Any]:
    patch: AbstractContextManager[Any] = torch._dynamo.config.patch(recompile_limit=_MOST_COMPILED)
    return patch


def uncompiled() -> AbstractContextManager[Any]:
    """For passes that are too few to repay compiling them."""
    stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance


def _obstacle(model: GeneralizedRCNN) -> str | None:
    rpn, heads = model.proposal_generator, model.roi_heads
    # The very classes, as a subclass may label or sample in its own way.
    if type(rpn) is not RPN or type(heads) not in (StandardROIHeads, InterventionalROIHeads):
        return f"the model has {type(rpn).__name__} and {type(heads).__name__}"
    if rpn.anchor_boundary_thresh >= 0:
        return "MODEL.RPN.BOUNDARY_THRESH is set"
    if rpn.pre_nms_topk[True] > _MOST_PROPOSALS:
        return f"MODEL.RPN.PRE_NMS_TOPK_TRAIN is over {_MOST_PROPOSALS}"
    return None


def _take_whole_batches(model: GeneralizedRCNN, *, compiles: bool) -> None:
    rpn = model.proposal_generator
    rpn.__class__, model.roi_heads.__class__ = BatchedRPN, BatchedSampling
    rpn.iou, rpn.suppressions = boxes.iou, boxes.suppressions
    if compiles:
        rpn.iou = torch.compile(boxes.iou, dynamic=True)
        rpn.suppressions = torch.compile(boxes.suppressions, dynamic=True)
