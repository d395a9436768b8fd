"""A narrow ResNet for generated scenes; detectron2's builder has none below 64 channels."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, ResNet
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem


@BACKBONE_REGISTRY.register()
def build_tiny_resnet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> ResNet:
    """A stem, one block at stride 4 (`res2`) and two at stride 8 (`res3`)."""
    norm, width = cfg.MODEL.RESNETS.NORM, cfg.MODEL.RESNETS.STEM_OUT_CHANNELS
    stages = [
        [BasicBlock(width, width, norm=norm)],
        [
            BasicBlock(width, 2 * width, stride=2, norm=norm),
            BasicBlock(2 * width, 2 * width, norm=norm),
        ],
    ]
    stem = BasicStem(input_shape.channels, width, norm)
    return ResNet(stem, stages, out_features=cfg.MODEL.RESNETS.OUT_FEATURES)
