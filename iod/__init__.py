"""The interventional object detector (IOD), a detectron2 plugin. Importing it registers it."""

from .backbone import build_tiny_resnet_backbone
from .config import add_iod_config, load_config
from .errors import DetectorInputError
from .hook import DictionaryHook
from .predictor import InterventionalOutputLayers
from .pyramid import SimplePyramid
from .rcnn import IODRCNN
from .roi_heads import InterventionalROIHeads

__all__ = [
    "IODRCNN",
    "DetectorInputError",
    "DictionaryHook",
    "InterventionalOutputLayers",
    "InterventionalROIHeads",
    "SimplePyramid",
    "add_iod_config",
    "build_tiny_resnet_backbone",
    "load_config",
]
