"""From a detector's proposals to region features."""

from dataclasses import dataclass

import torch
from detectron2.layers import nms
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Boxes, Instances
from torch import Tensor

from .passes import in_float16, require_no_overflow


@dataclass(frozen=True)
class Detections:
    """N regions of one image: features [N, D], XYXY boxes [N, 4], scores [N], labels [N]."""

    features: Tensor
    boxes: Tensor
    scores: Tensor
    labels: Tensor


def box_features(model: GeneralizedRCNN, maps: dict[str, Tensor], boxes: list[Boxes]) -> Tensor:
    """The paper's x, [R, D], for the boxes of a batch of images."""
    heads = model.roi_heads
    # RoIAlign gives the boxes the type of the maps, and float16 would round them to whole pixels.
    pooled = heads.box_pooler([maps[name].float() for name in heads.box_in_features], boxes)
    features: Tensor = heads.box_head(pooled)
    require_no_overflow(*maps.values(), features)
    return features


def features_of_boxes(model: GeneralizedRCNN, images: list[Tensor], boxes: list[Boxes]) -> Tensor:
    """x, in float32, for given boxes of [3, H, W] images that may share a pass."""

    def work() -> Tensor:
        batch = model.preprocess_image([{"image": image} for image in images])
        return box_features(model, model.backbone(batch.tensor), boxes)

    return in_float16(model, work).float()


def choose_regions(boxes: Tensor, scores: Tensor, count: int, nms_thresh: float) -> Tensor:
    """Indices of up to `count` usable boxes: NMS survivors by score, then the suppressed."""
    usable = boxes.isfinite().all(dim=1) & scores.isfinite()
    usable &= (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
    index = usable.nonzero()[:, 0]
    index = index[scores[index].argsort(descending=True, stable=True)]
    survives = torch.zeros_like(index, dtype=torch.bool)
    survives[nms(boxes[index].float(), scores[index].float(), nms_thresh)] = True
    return torch.cat([index[survives], index[~survives]])[:count]


def detect_regions(
    model: GeneralizedRCNN, images: list[Tensor], count: int, nms_thresh: float
) -> list[Detections]:
    """The best distinct regions of each [3, H, W] image, with boxes in its pixels.

    Stock inference will not do: it repeats a proposal under several classes and loses its row.
    """
    batch = model.preprocess_image([{"image": image} for image in images])
    maps = model.backbone(batch.tensor)
    proposals = [_or_whole_image(p) for p in model.proposal_generator(batch, maps)[0]]
    predictor = model.roi_heads.box_predictor
    features = box_features(model, maps, [p.proposal_boxes for p in proposals])
    predictions = predictor(features)

    found = []
    for proposed, x, probabilities, class_boxes in zip(
        proposals,
        features.split([len(p) for p in proposals]),
        predictor.predict_probs(predictions, proposals),
        predictor.predict_boxes(predictions, proposals),
        strict=True,
    ):
        scores, labels = probabilities[:, :-1].max(dim=1)
        class_boxes = class_boxes.view(len(x), -1, 4).expand(-1, predictor.num_classes, -1)
        boxes = class_boxes[torch.arange(len(x), device=x.device), labels]
        height, width = proposed.image_size
        limits = boxes.new_tensor([width, height, width, height])
        boxes = torch.where(boxes.isfinite(), boxes.clamp_min(0).minimum(limits), torch.nan)
        keep = choose_regions(boxes, scores, count, nms_thresh)
        if not len(keep):
            # Regression emptied every box, and an image must have a region.
            boxes = proposed.proposal_boxes.tensor
            keep = choose_regions(boxes, scores, count, nms_thresh)
        found.append(Detections(x[keep], boxes[keep], scores[keep], labels[keep]))
    return found


def _or_whole_image(proposals: Instances) -> Instances:
    if len(proposals):
        return proposals
    height, width = proposals.image_size
    whole = proposals.proposal_boxes.tensor.new_tensor([[0, 0, width, height]])
    return Instances(proposals.image_size, proposal_boxes=Boxes(whole))
