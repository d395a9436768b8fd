"""A trained detector to start from: its weights, the settings that they need, and its photos."""

import json
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode

from .config import load_config
from .detector import FORMAT, saved_config
from .errors import DetectorInputError
from .keys import flattened, set_value
from .settings_record import SETTINGS_FILE
from .weights import read_checkpoint

logger = logging.getLogger(__name__)

_CLASSIFIER = "roi_heads.box_predictor.cls_score.bias"
_DICTIONARY = "roi_heads.box_predictor.dictionary"
# What decides the function that the weights compute. Many a wrong value loads without a word.
_OF_THE_WEIGHTS = (
    "INPUT.FORMAT",
    "MODEL.ANCHOR_GENERATOR.",
    "MODEL.BACKBONE.NAME",
    "MODEL.FPN.",
    "MODEL.META_ARCHITECTURE",
    "MODEL.PIXEL_",
    "MODEL.PROPOSAL_GENERATOR.NAME",
    "MODEL.RESNETS.",
    "MODEL.ROI_HEADS.IN_FEATURES",
    *(f"MODEL.RPN.{key}" for key in ("BBOX_REG_WEIGHTS", "CONV_DIMS", "HEAD_NAME", "IN_FEATURES")),
    *(
        f"MODEL.ROI_BOX_HEAD.{key}"
        for key in ("BBOX_REG_WEIGHTS", "CLS_AGNOSTIC", "CONV_DIM", "FC_DIM", "NAME", "NORM")
    ),
    *("MODEL.ROI_BOX_HEAD.NUM_", "MODEL.ROI_BOX_HEAD.POOLER_"),
    *(f"IOD.ENCODER.{key}" for key in ("FINGERPRINT", "NAME", "RESAMPLE", "REVISION", "SIZE")),
)


class Start(NamedTuple):
    path: Path
    weights: dict[str, Any]
    # Its own config by dotted keys, and its classes and training photos. Each is None if unknown.
    settings: dict[str, Any] | None
    class_names: list[str] | None
    trained_on: list[str] | None
    # Whether it is the plain detector as it stands. Otherwise that stage trains on from it.
    is_plain_stage: bool = False

    @property
    def intervenes(self) -> bool:
        return _DICTIONARY in self.weights


def read_start(
    path: Path, config: Path | None = None, *, allow_pickle: bool = False
) -> Start | None:
    """None for weights that are no whole detector. `config` is that of bare weights."""
    saved = read_checkpoint(path, allow_pickle=allow_pickle)
    weights = {name.removeprefix("module."): value for name, value in saved["model"].items()}
    if _CLASSIFIER not in weights:
        return None
    if saved.get("format") == FORMAT:
        settings = dict(flattened(saved_config(saved, path)))
        return Start(path, weights, settings, saved["class_names"], saved["trained_on"])
    # Our trainer and detectron2's each leave their settings beside their checkpoints.
    ours, theirs = path.with_name(SETTINGS_FILE), path.with_name("config.yaml")
    if config is None and ours.is_file():
        return Start(path, weights, json.loads(ours.read_text()), None, None)
    if config is None and not theirs.is_file():
        return Start(path, weights, None, None, None)
    own = load_config(config or theirs, allow_pickle=allow_pickle)
    return Start(path, weights, dict(flattened(own)), None, None)


def adopt_settings(cfg: CfgNode, start: Start, given: Collection[str]) -> None:
    """Give `cfg` the settings that the weights need. A `given` key that differs is refused."""
    if start.settings is None:
        raise DetectorInputError(
            f"{start.path}: is a whole detector, and its settings are unknown. Under other pixels "
            "or strides it would load, and give nonsense. Put the config that it was trained with "
            "beside it as config.yaml, or give that to `ciic train-iod` as --detector-config."
        )
    changed = {
        key: start.settings[key]
        for key, value in flattened(cfg)
        # Through JSON, where a tuple equals a list.
        if key.startswith(_OF_THE_WEIGHTS)
        and json.dumps(start.settings.get(key, value)) != json.dumps(value)
    }
    if conflicts := sorted(changed.keys() & set(given)):
        key = conflicts[0]
        raise DetectorInputError(
            f"{start.path}: was trained with {key} {changed[key]}. Leave that setting out."
        )
    for key, value in changed.items():
        set_value(cfg, key, value)
    if changed:
        logger.info("Taking %s from the config of %s.", ", ".join(changed), start.path)


def require_classes(start: Start, class_names: list[str]) -> None:
    count = len(start.weights[_CLASSIFIER]) - 1
    if count != len(class_names):
        cause = f"has {count} classes, and the boxes have {len(class_names)}"
    elif start.is_plain_stage and start.class_names not in (None, class_names):
        pairs = zip(start.class_names or (), class_names, strict=True)
        its, ours = next(pair for pair in pairs if pair[0] != pair[1])
        cause = f"has the class {its!r} where the boxes have {ours!r}"
    else:
        return
    raise DetectorInputError(
        f"{start.path}: {cause}. Give boxes of its own classes, or train a detector on yours."
    )
