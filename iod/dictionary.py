"""The confounder dictionary Z: the mean RoI feature of each class."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from detectron2.modeling import GeneralizedRCNN
from detectron2.utils import comm
from torch import Tensor

from .regions import box_features

logger = logging.getLogger(__name__)


@torch.no_grad()
def class_means(
    model: GeneralizedRCNN, batches: Iterable[list[dict[str, Any]]], class_names: Sequence[str]
) -> tuple[Tensor, Tensor]:
    """Z [K, D] over the ground-truth boxes in every rank's `batches`, and the box counts [K]."""
    model.eval()
    width = model.roi_heads.box_head.output_shape.channels
    sums = torch.zeros(len(class_names), width, dtype=torch.float64)
    counts = torch.zeros(len(class_names), dtype=torch.int64)
    for batch in batches:
        truth = [sample["instances"] for sample in batch]
        maps = model.backbone(model.preprocess_image(batch).tensor)
        features = box_features(model, maps, [t.gt_boxes.to(model.device) for t in truth])
        classes = torch.cat([t.gt_classes for t in truth])
        sums.index_add_(0, classes, features.cpu().double())
        counts += classes.bincount(minlength=len(class_names))
    sums = torch.stack(comm.all_gather(sums)).sum(dim=0)
    counts = torch.stack(comm.all_gather(counts)).sum(dim=0)
    if absent := [name for name, count in zip(class_names, counts, strict=True) if not count]:
        logger.warning("No training box, so a zero dictionary entry, for: %s", ", ".join(absent))
    return (sums / counts.clamp_min(1)[:, None]).float(), counts
