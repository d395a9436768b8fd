"""The detector as a whole, so that detectron2's own tools run it as we do."""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN
from detectron2.structures import Instances
from PIL import Image

from .datasets import Record
from .pooling import TwoPathPooler
from .predictor import ObjectnessOutputLayers
from .pyramid import TwoPathBoxHead


@META_ARCH_REGISTRY.register()
class IODRCNN(GeneralizedRCNN):
    """A Faster R-CNN that heeds IOD.OBJECTNESS, and gives an encoder the square it needs."""

    @configurable
    def __init__(self, *, side: int = 0, resample: int = 3, **parts: Any) -> None:
        super().__init__(**parts)
        self.side, self.resample = side, resample

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        parts: dict[str, Any] = super().from_config(cfg)
        heads, encoder = parts["roi_heads"], cfg.IOD.ENCODER
        if cfg.IOD.OBJECTNESS and not isinstance(heads.box_predictor, ObjectnessOutputLayers):
            # So that the plain detector is scored as the interventional one is.
            heads.box_predictor = ObjectnessOutputLayers(cfg, heads.box_head.output_shape)
        box = cfg.MODEL.ROI_BOX_HEAD
        is_simple = box.POOLER_TYPE == "ROIAlignV2" and box.POOLER_SAMPLING_RATIO > 0
        if (
            isinstance(heads.box_head, TwoPathBoxHead)
            and is_simple
            and len(heads.box_in_features) == 1
        ):
            heads.box_pooler = TwoPathPooler(heads.box_pooler, heads.box_head.window)
        return parts | {"side": encoder.SIZE if encoder.NAME else 0, "resample": encoder.RESAMPLE}

    def forward(self, batched_inputs: list[Record]) -> Any:
        return super().forward(list(map(self._squared, batched_inputs)))

    def inference(self, batched_inputs: list[Record], *more: Any, **options: Any) -> Any:
        return super().inference(list(map(self._squared, batched_inputs)), *more, **options)

    def _squared(self, record: Record) -> Record:
        side, (height, width) = self.side, record["image"].shape[1:]
        if not side or height == width == side:
            return record
        photo = Image.fromarray(record["image"].permute(1, 2, 0).to("cpu", torch.uint8).numpy())
        square = torch.from_numpy(np.array(photo.resize((side, side), self.resample)))
        # detectron2 scales the detections back to this height and width.
        record = {"height": height, "width": width, **record, "image": square.permute(2, 0, 1)}
        if truth := record.get("instances"):
            (boxes := truth.gt_boxes.clone()).scale(side / width, side / height)
            record["instances"] = Instances(
                (side, side), **truth.get_fields() | {"gt_boxes": boxes}
            )
        return record
