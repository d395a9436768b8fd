"""Labelling and sampling the proposals that the box head trains on."""

import math

import torch
from detectron2.modeling import StandardROIHeads
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import get_event_storage
from torch.nn.utils.rnn import pad_sequence

from .boxes import IGNORED, NEGATIVE, POSITIVE, draw, iou, labels_by_iou, take
from .rpn import Proposals, padded_truth

# detectron2's objectness of a true box that serves as a proposal.
_CERTAIN = math.log((1 - 1e-10) / 1e-10)
_NO_CLASS = -1


class BatchedSampling(StandardROIHeads):
    """For both stages. The interventional heads differ only in the predictor that they hold."""

    @torch.no_grad()
    def label_and_sample_proposals(
        self, proposals: Proposals, targets: list[Instances]
    ) -> list[Instances]:
        (boxes, logits), truth = proposals, padded_truth(targets)
        listed = [each.gt_classes for each in targets]
        classes = pad_sequence([*listed, listed[0].new_zeros(1)], True, _NO_CLASS)[:-1]
        if self.proposal_append_gt:
            boxes = torch.cat([boxes, truth], dim=1)
            certain = torch.where(classes == _NO_CLASS, -torch.inf, _CERTAIN)
            logits = torch.cat([logits, certain], dim=1)
        # Of equal IoUs it takes the first, so never one of the empty boxes that fill a row up.
        best, matches = iou(truth, boxes).max(dim=1)
        labels = labels_by_iou(self.proposal_matcher, best)
        has_no_box = classes[:, :1] == _NO_CLASS
        labels.masked_fill_(has_no_box, NEGATIVE).masked_fill_(logits.isinf(), IGNORED)

        places, drawn = draw(labels, self.batch_size_per_image, self.positive_fraction)
        boxes, logits, matches = (
            take(boxes, places),
            logits.gather(1, places),
            matches.gather(1, places),
        )
        classes = classes.gather(1, matches).where(drawn == POSITIVE, self.num_classes)
        truth = take(truth, matches)
        counts = torch.stack([drawn == POSITIVE, drawn == NEGATIVE]).sum(dim=2)
        positives, negatives = counts.tolist()
        get_event_storage().put_scalar("roi_head/num_fg_samples", sum(positives) / len(targets))
        get_event_storage().put_scalar("roi_head/num_bg_samples", sum(negatives) / len(targets))

        sampled = []
        for photo, target in enumerate(targets):
            own = photo, slice(positives[photo] + negatives[photo])
            sampled.append(
                Instances(
                    target.image_size,
                    proposal_boxes=Boxes(boxes[own]),
                    objectness_logits=logits[own],
                    gt_boxes=Boxes(truth[own]),
                    gt_classes=classes[own],
                )
            )
        return sampled
