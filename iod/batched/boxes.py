"""IoU, matching, sampling and NMS on rows of XYXY boxes."""

from typing import NamedTuple

import torch
from detectron2.modeling.matcher import Matcher
from torch import Tensor

# The labels of detectron2's matcher.
POSITIVE, NEGATIVE, IGNORED = 1, 0, -1
# Each look at whether NMS has settled waits for the device.
_ROUNDS_BETWEEN_LOOKS = 6


class Sample(NamedTuple):
    """Each row's drawn places [B, S] and their labels: positives, negatives, then IGNORED."""

    places: Tensor
    labels: Tensor


def iou(a: Tensor, b: Tensor) -> Tensor:
    """[..., G, 4] and [..., N, 4] -> [..., G, N], rounded as detectron2's, so that ties agree."""
    a_left, a_top, a_right, a_bottom = a[..., :, None, :].unbind(-1)
    b_left, b_top, b_right, b_bottom = b[..., None, :, :].unbind(-1)
    shared = (a_right.minimum(b_right) - a_left.maximum(b_left)).clamp_min(0)
    shared = shared * (a_bottom.minimum(b_bottom) - a_top.maximum(b_top)).clamp_min(0)
    areas = (a_right - a_left) * (a_bottom - a_top) + (b_right - b_left) * (b_bottom - b_top)
    return shared / (areas - shared).clamp_min(1e-9)


def take(boxes: Tensor, places: Tensor) -> Tensor:
    """Of `boxes` [B, N, 4], those at `places` [B, S]."""
    return boxes.gather(1, places[:, :, None].expand(-1, -1, 4))


def labels_by_iou(matcher: Matcher, best: Tensor) -> Tensor:
    """The label of the matcher's range that each best IoU lies in."""
    labels = torch.full_like(best, matcher.labels[0], dtype=torch.int8)
    for label, least in zip(matcher.labels[1:], matcher.thresholds[1:-1], strict=True):
        labels.masked_fill_(best >= least, label)
    return labels


def draw(labels: Tensor, size: int, positive_share: float) -> Sample:
    """Up to `size` of each row of labels [B, N]: positives up to their share, then negatives."""
    candidates = labels.shape[1]
    # From 1 to 2, so that 0 can stand for what may not be drawn, and 3 for a drawn positive.
    keys = torch.rand(labels.shape, device=labels.device) + 1
    top, places = (keys * (labels == POSITIVE)).topk(min(int(size * positive_share), candidates))
    ranks = (keys * (labels == NEGATIVE)).scatter_add_(1, places, 3.0 * (top > 0))
    top, places = ranks.topk(min(size, candidates))
    return Sample(places, labels.gather(1, places).masked_fill_(top == 0, IGNORED))


def suppressions(boxes: Tensor, threshold: float) -> Tensor:
    """[B, N, N]: 1 where a box overlaps a later one of its row by more than `threshold`."""
    overlaps = (iou(boxes, boxes) > threshold).triu(1)
    return overlaps.to(torch.float16 if boxes.is_cuda else torch.float32)


def survivors(suppresses: Tensor, usable: Tensor) -> Tensor:
    """[B, N]: what greedy NMS keeps of the `usable` boxes, which are sorted by score.

    A box is kept unless a kept one suppresses it. Each round settles at least one more box, and
    usually a few rounds settle all.
    """
    kept = usable
    while True:
        for _ in range(_ROUNDS_BETWEEN_LOOKS):
            suppressors = (kept[:, None].to(suppresses.dtype) @ suppresses)[:, 0]
            before, kept = kept, usable & (suppressors == 0)
        if torch.equal(before, kept):
            return kept
