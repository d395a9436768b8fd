"""The registered plugin: standard RoI heads with the interventional predictor."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads

from .errors import DetectorInputError
from .predictor import InterventionalOutputLayers


@ROI_HEADS_REGISTRY.register()
class InterventionalROIHeads(StandardROIHeads):
    """Select with `MODEL.ROI_HEADS.NAME`, after `add_iod_config`."""

    @configurable
    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        if not isinstance(self.box_predictor, InterventionalOutputLayers):
            raise DetectorInputError(
                f"InterventionalROIHeads has a {type(self.box_predictor).__name__} as its "
                "box_predictor, and so no intervention. In a LazyConfig, also set "
                "model.roi_heads.box_predictor._target_ = iod.InterventionalOutputLayers."
            )

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        parts: dict[str, Any] = super()._init_box_head(cfg, input_shape)
        parts["box_predictor"] = InterventionalOutputLayers(cfg, parts["box_head"].output_shape)
        return parts
