"""Building a detector, and refusing one that has no region features to give."""

from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN, build_model

from .errors import DetectorInputError
from .rcnn import IODRCNN


def build_detector(cfg: CfgNode) -> GeneralizedRCNN:
    """It writes the architecture into `cfg`, so that a saved config builds the same model."""
    is_ours = cfg.IOD.OBJECTNESS or cfg.IOD.ENCODER.NAME
    if is_ours and cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":
        cfg.MODEL["META_ARCHITECTURE"] = IODRCNN.__name__
    try:
        model = build_model(cfg)
    except (AssertionError, AttributeError, KeyError) as error:
        cause = " ".join(map(str, error.args))
        raise DetectorInputError(f"detectron2 cannot build the config's MODEL: {cause}") from error
    box_head = getattr(getattr(model, "roi_heads", None), "box_head", None)
    if not getattr(box_head, "fcs", None) or model.proposal_generator is None:
        raise DetectorInputError(
            f"The config's {cfg.MODEL.META_ARCHITECTURE} with {cfg.MODEL.ROI_HEADS.NAME} has no "
            "RPN or no single fully connected box head. Use a Faster R-CNN, as iod_R101.yaml is."
        )
    return model
