"""detectron2's own keys: each is honoured, or else refused here by name."""

import functools
from collections.abc import Iterator
from typing import Any

from detectron2.config import CfgNode, get_cfg

from .errors import DetectorInputError

# Keys that only its main branch has, with their defaults there.
_NEWER = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}
# Keys that would have no effect here, or the wrong one, and why.
_UNUSED = {
    "MODEL.MASK_ON": "only boxes are trained",
    "MODEL.KEYPOINT_ON": "only boxes are trained",
    "MODEL.LOAD_PROPOSALS": "proposals come from the RPN",
    "TEST.AUG.ENABLED": "photos are scored at one size",
    "TEST.EXPECTED_RESULTS": "AP is reported and not checked",
    "VIS_PERIOD": "detectron2's visualizer is not used",
    "DATALOADER.REPEAT_SQRT": "the sampler always takes the root",
    "FLOAT32_PRECISION": "torch's own setting is used",
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": "Eq. 3 needs a softmax over all classes",
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": "Eq. 3 needs a softmax over all classes",
}
_SIZES = [f"INPUT.{end}_SIZE_{use}" for end in ("MIN", "MAX") for use in ("TRAIN", "TEST")]
_CHOICES = {
    "DATALOADER.SAMPLER_TRAIN": ("TrainingSampler", "RepeatFactorTrainingSampler"),
    "INPUT.CROP.TYPE": ("relative", "relative_range", "absolute", "absolute_range"),
}


def value_of(cfg: CfgNode, key: str) -> Any:
    return functools.reduce(lambda node, name: node.get(name), key.split("."), cfg)


def set_value(cfg: CfgNode, key: str, value: Any) -> None:
    parent, _, name = key.rpartition(".")
    (value_of(cfg, parent) if parent else cfg)[name] = value


def flattened(node: CfgNode, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, CfgNode):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def add_newer_keys(cfg: CfgNode) -> None:
    """So that a config which a newer detectron2 has dumped can be read."""
    for key, default in _NEWER.items():
        if value_of(cfg, key) is None:
            set_value(cfg, key, default)


def refuse_unused_keys(cfg: CfgNode) -> None:
    """For training. A key that is left at its default is never refused."""
    stock, unused = get_cfg(), dict(_UNUSED)
    unused |= {k: "this detectron2 is too old for it" for k in _NEWER if value_of(stock, k) is None}
    if cfg.IOD.OPTIMIZER != "SGD":
        unused |= dict.fromkeys(("SOLVER.MOMENTUM", "SOLVER.NESTEROV"), "it is for SGD")
    if cfg.IOD.ENCODER.NAME:
        unused["INPUT.CROP.ENABLED"] = "a frozen encoder would have to encode each crop"
        sizes = (key for key in _SIZES if value_of(cfg, key) != 0)
        unused |= dict.fromkeys(sizes, "IOD.ENCODER.SIZE gives the size of the photos")
    add_newer_keys(stock)
    for key, cause in unused.items():
        if (value := value_of(cfg, key)) not in (None, default := value_of(stock, key)):
            raise DetectorInputError(f"{key} cannot be {value}, as {cause}. Set it to {default!r}.")
    for key, choices in _CHOICES.items():
        if (value := value_of(cfg, key)) not in choices:
            raise DetectorInputError(f"{key} is {value!r}; choose from {', '.join(choices)}.")
    if len(cfg.DATASETS.TEST) > 1:
        raise DetectorInputError("DATASETS.TEST names several, and one is scored. Keep that one.")
