"""The region proposal network's losses and proposals, in training."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.modeling.box_regression import _dense_box_regression_loss
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import get_event_storage
from detectron2.utils.memory import retry_if_cuda_oom
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .boxes import IGNORED, NEGATIVE, POSITIVE, draw, labels_by_iou, survivors, take


class Proposals(NamedTuple):
    """Boxes [B, N, 4] by falling objectness [B, N]. A photo with fewer is filled up with -inf."""

    boxes: Tensor
    objectness_logits: Tensor


def padded_truth(targets: Sequence[Instances]) -> Tensor:
    """[B, G, 4], filled up with empty boxes. G is at least 1, also if no photo has a box."""
    boxes = [each.gt_boxes.tensor for each in targets]
    return pad_sequence([*boxes, boxes[0].new_zeros(1, 4)], batch_first=True)[:-1]


class BatchedRPN(RPN):
    """In training it gives `Proposals`, which only `BatchedSampling` takes."""

    # Those of boxes.py, which may be compiled.
    iou: Callable[[Tensor, Tensor], Tensor]
    suppressions: Callable[[Tensor, float], Tensor]

    def forward(
        self, images: ImageList, features: dict[str, Tensor], gt_instances: Any = None
    ) -> Any:
        if not self.training:
            return super().forward(images, features, gt_instances)
        maps = [features[name] for name in self.in_features]
        anchors = [level.tensor for level in self.anchor_generator(maps)]
        logits, deltas = self.rpn_head(maps)
        # For each level, [B, N] and [B, N, 4].
        logits = [level.permute(0, 2, 3, 1).flatten(1) for level in logits]
        deltas = [level.permute(0, 2, 3, 1).reshape(len(images), -1, 4) for level in deltas]
        with torch.autocast(images.device.type, enabled=False):
            everywhere = torch.cat(anchors), torch.cat(logits, dim=1), torch.cat(deltas, dim=1)
            matches, labels = self.label_anchors(everywhere[0], gt_instances)
            proposals = self.propose(anchors, logits, deltas, images.image_sizes)
            return proposals, self._losses(*everywhere, padded_truth(gt_instances), matches, labels)

    @torch.no_grad()
    def label_anchors(self, anchors: Tensor, targets: Sequence[Instances]) -> tuple[Tensor, Tensor]:
        """Each anchor's best true box [B, N], and its label [B, N]."""
        # Photo by photo, but without waiting: a [B, G, N] of all anchors would take gigabytes.
        matched = [retry_if_cuda_oom(self._match)(t.gt_boxes.tensor, anchors) for t in targets]
        best, matches, is_nearest = (
            torch.stack([each.to(anchors.device) for each in part])
            for part in zip(*matched, strict=True)
        )
        return matches, labels_by_iou(self.anchor_matcher, best).masked_fill_(is_nearest, POSITIVE)

    def _match(self, truth: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each anchor's best IoU, with which true box, and whether it is some box's best anchor."""
        if not len(truth):
            zeros = anchors.new_zeros(len(anchors))
            return zeros, zeros.long(), zeros.bool()
        overlaps = self.iou(truth, anchors)
        best, matches = overlaps.max(dim=0)
        return best, matches, (overlaps == overlaps.amax(dim=1, keepdim=True)).any(dim=0)

    def _losses(
        self,
        anchors: Tensor,
        logits: Tensor,
        deltas: Tensor,
        truth: Tensor,
        matches: Tensor,
        labels: Tensor,
    ) -> dict[str, Tensor]:
        places, drawn = draw(labels, self.batch_size_per_image, self.positive_fraction)
        is_positive, photos = drawn == POSITIVE, len(labels)
        objectness = F.binary_cross_entropy_with_logits(
            logits.gather(1, places).float(),
            is_positive.float(),
            weight=(drawn != IGNORED).float(),
            reduction="sum",
        )
        # detectron2's own loss, as if all the drawn anchors were one photo's.
        location = _dense_box_regression_loss(
            [Boxes(anchors[places].flatten(0, 1))],
            self.box2box_transform,
            [take(deltas, places).float().view(1, -1, 4)],
            [take(truth, matches.gather(1, places)).flatten(0, 1)],
            is_positive.view(1, -1),
            box_reg_loss_type=self.box_reg_loss_type,
            smooth_l1_beta=self.smooth_l1_beta,
        )
        positives, negatives = torch.stack([is_positive.sum(), (drawn == NEGATIVE).sum()]).tolist()
        get_event_storage().put_scalar("rpn/num_pos_anchors", positives / photos)
        get_event_storage().put_scalar("rpn/num_neg_anchors", negatives / photos)
        return {
            name: loss * (self.loss_weight.get(name, 1.0) / (self.batch_size_per_image * photos))
            for name, loss in (("loss_rpn_cls", objectness), ("loss_rpn_loc", location))
        }

    @torch.no_grad()
    def propose(
        self,
        anchors: Sequence[Tensor],
        logits: Sequence[Tensor],
        deltas: Sequence[Tensor],
        sizes: Sequence[tuple[int, int]],
    ) -> Proposals:
        """The best of each level, after NMS within each level."""
        most = min(self.pre_nms_topk[True], max(map(len, anchors)))
        level_boxes, level_scores = [], []
        for its_anchors, its_logits, its_deltas in zip(anchors, logits, deltas, strict=True):
            top, places = its_logits.float().topk(min(most, len(its_anchors)))
            moved = self.box2box_transform.apply_deltas(
                take(its_deltas, places).flatten(0, 1), its_anchors[places].flatten(0, 1)
            )
            # The boxes that fill a small level up are empty, and so are dropped below.
            missing = most - top.shape[1]
            level_boxes.append(F.pad(moved.view(len(sizes), -1, 4), (0, 0, 0, missing)))
            level_scores.append(F.pad(top, (0, missing)))
        boxes, scores = torch.cat(level_boxes, dim=1), torch.cat(level_scores, dim=1)
        is_finite = boxes.isfinite().all() & scores.isfinite().all()

        corners = torch.tensor([[width, height, width, height] for height, width in sizes])
        boxes = boxes.clamp_min(0).minimum(corners.to(boxes, non_blocking=True)[:, None])
        by_level = boxes.view(-1, most, 4)
        usable = (by_level[:, :, 2:] - by_level[:, :, :2] > max(self.min_box_size, 0)).all(dim=2)
        kept = survivors(self.suppressions(by_level, self.nms_thresh), usable)
        # Only now, when NMS has waited for the device anyway.
        if not is_finite:
            raise FloatingPointError(
                "Predicted boxes or scores contain Inf/NaN. Training has diverged."
            )
        scores = scores.masked_fill(~kept.view_as(scores), -torch.inf)
        top, places = scores.topk(min(self.post_nms_topk[True], scores.shape[1]))
        return Proposals(take(boxes, places), top)
