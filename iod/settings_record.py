"""A stage's settings.json: what it was trained with, and so whether it may go on."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from .errors import DetectorChanged
from .keys import flattened

DETECTOR_FILE, SETTINGS_FILE = "detector.pth", "settings.json"
DATA, PHOTOS = "the training data", "the training photos"

# Keys that may change between two runs into one folder, since they do not change the detector.
_INCIDENTAL = (
    "DATA.",
    "DATALOADER.NUM_WORKERS",
    *(f"IOD.ENCODER.{key}" for key in ("CACHE_GB", "NAME", "PRECISION", "REVISION")),
    "IOD.PASS_SIZE",
    "IOD.COMPILE",
    "CUDNN_BENCHMARK",
    "MODEL.DEVICE",
    "MODEL.META_ARCHITECTURE",
    "OUTPUT_DIR",
    "SOLVER.AMP.",
    "SOLVER.CHECKPOINT_PERIOD",
    "TEST.DETECTIONS_PER_IMAGE",
    "TEST.EVAL_PERIOD",
)
_AFTER_PLAIN = ("IOD.DICTIONARY_PHOTOS", "IOD.PRIOR", "IOD.FINE_TUNE.", "IOD.REGIONS.")
# Keys whose values follow from another's. A refusal names only that one.
_FOLLOW = {
    DATA: (PHOTOS, "DATASETS.", "MODEL.ROI_HEADS.NUM_CLASSES"),
    "MODEL.WEIGHTS": ("MODEL.RESNETS.NORM", "MODEL.BACKBONE.FREEZE_AT"),
    "IOD.ENCODER.FINGERPRINT": ("IOD.ENCODER.RESAMPLE",),
    "IOD.FINE_TUNE.LENGTH": ("SOLVER.",),
    "IOD.FINE_TUNE.LR_FACTOR": ("SOLVER.",),
}
_WARM_UP = ("SOLVER.BASE_LR", "SOLVER.WARMUP_FACTOR", "SOLVER.WARMUP_ITERS")


def checked_settings(
    cfg: CfgNode, data: Mapping[str, str], *, exact: bool = False, by_data: bool = False
) -> dict[str, Any]:
    """A stage's settings. Refuse a folder that was trained with different ones.

    Unless `exact`, an unfinished stage may go on with, say, a lower rate or a smaller batch.
    `by_data` says that its length was not given, but followed from the number of photos.
    """
    folder, now = Path(cfg.OUTPUT_DIR), json.loads(json.dumps({**dict(flattened(cfg)), **data}))
    if not ((folder / SETTINGS_FILE).exists() and any(folder.glob("*.pth"))):
        return dict(now)
    before, finished = (
        json.loads((folder / SETTINGS_FILE).read_text()),
        (folder / DETECTOR_FILE).exists(),
    )
    free: tuple[str, ...] = _INCIDENTAL + (_AFTER_PLAIN if folder.name == "plain" else ())
    free += () if finished or exact else ("SOLVER.", "IOD.FINE_TUNE.")
    free += ("INPUT.MIN_SIZE_TEST",) if cfg.IOD.ENCODER.NAME else ()
    changed = [k for k in now if before.get(k, now[k]) != now[k] and not k.startswith(free)]
    follow = [key for cause in changed for key in _FOLLOW.get(cause, ())]
    if "SOLVER.MAX_ITER" in changed:
        if by_data and (DATA in changed or "SOLVER.IMS_PER_BATCH" in changed):
            follow.append("SOLVER.MAX_ITER")
        if any(each["SOLVER.WARMUP_ITERS"] == each["SOLVER.MAX_ITER"] for each in (before, now)):
            follow += _WARM_UP
    if named := [key for key in changed if not key.startswith(tuple(follow))]:
        raise DetectorChanged(
            f"{folder} holds a detector trained with other settings: {', '.join(named)} "
            "changed. Restore them, or choose another output folder."
        )
    saved = [int(path.stem[6:]) + 1 for path in folder.glob("model_" + 7 * "[0-9]" + ".pth")]
    if not finished and (steps := max(saved, default=0)) > cfg.SOLVER.MAX_ITER:
        raise DetectorChanged(
            f"{folder} holds a detector trained for {steps} steps, and these settings end it at "
            f"{cfg.SOLVER.MAX_ITER}. Raise SOLVER.MAX_ITER, or choose another output folder."
        )
    return dict(now)
