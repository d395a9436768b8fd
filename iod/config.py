"""The plugin's config keys, and the settings of each training stage."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg

from .errors import DetectorInputError
from .keys import add_newer_keys, value_of

PRIORS = ("uniform", "frequency", "none")
OPTIMIZERS = ("SGD", "AdamW")
PRECISIONS = ("float32", "bfloat16", "auto", "int8")
# As SOLVER.MAX_ITER, it leaves the length to `fit_schedule`.
BY_DATA = -1
# As IOD.PASS_SIZE, it leaves the size to `choose_pass_size`.
BY_MEMORY = -1
# Far above real use, so that a slip of the finger is refused before it takes all the memory.
_LIMITS = {
    **dict.fromkeys(("SOLVER.IMS_PER_BATCH", "IOD.PASS_SIZE"), 1024),
    **{f"INPUT.{end}_SIZE_{use}": 4096 for end in ("MIN", "MAX") for use in ("TRAIN", "TEST")},
    **{f"MODEL.RPN.POST_NMS_TOPK_{use}": 10_000 for use in ("TRAIN", "TEST")},
    **dict.fromkeys(("IOD.REGIONS.COUNT", "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE"), 4096),
    **dict.fromkeys(("IOD.ENCODER.SIZE", "MODEL.FPN.OUT_CHANNELS"), 2048),
    "MODEL.ROI_BOX_HEAD.FC_DIM": 8192,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 32,
    "DATALOADER.NUM_WORKERS": 128,
    "IOD.DICTIONARY_PHOTOS": 10**9,
}

# iopath's telemetry fails on the first file read, and prints a harmless traceback.
logging.getLogger("iopath.common.file_io").addFilter(lambda r: "telemetry" not in r.getMessage())


def add_iod_config(cfg: CfgNode) -> None:
    """Add the plugin's keys to a detectron2 config, and any others that our saved configs hold."""
    add_newer_keys(cfg)
    cfg.IOD = CfgNode()
    # P(z) in Eq. 3, up to a constant: "uniform" (the paper's 1/n; "none" is the same function), or
    # "frequency" (the share of the training boxes).
    cfg.IOD.PRIOR = "uniform"
    # "SGD" is detectron2's own. "AdamW" gets further on the short schedules that a CPU allows.
    cfg.IOD.OPTIMIZER = "SGD"

    # The interventional stage repeats SOLVER's schedule, scaled by these two factors.
    cfg.IOD.FINE_TUNE = CfgNode()
    cfg.IOD.FINE_TUNE.LENGTH = 0.25
    cfg.IOD.FINE_TUNE.LR_FACTOR = 0.1

    # The most training photos that Z is pooled from; 0 takes them all.
    cfg.IOD.DICTIONARY_PHOTOS = 0

    # A detection's score is multiplied by its proposal's objectness, to this power.
    cfg.IOD.OBJECTNESS = 0.0
    # Training leaves out a box whose area is under the square of this, in resized pixels.
    cfg.IOD.LEAST_BOX = 0

    # A GPU takes its share of a batch in passes of this many photos. 0 takes it in one, and -1
    # takes as many as fit its free memory.
    cfg.IOD.PASS_SIZE = 0
    # Whether training compiles the residual blocks, and on a GPU the IoU.
    cfg.IOD.COMPILE = False

    # The frozen encoder under the backbone `build_encoder_pyramid`.
    cfg.IOD.ENCODER = CfgNode()
    # A timm or Hugging Face name, or a model's folder.
    cfg.IOD.ENCODER.NAME = ""
    # The side of the square that photos are resized to; 0 takes the encoder's own.
    cfg.IOD.ENCODER.SIZE = 0
    # "float32", "bfloat16", "auto" for bfloat16 where the processor has it, or "int8" on a CPU.
    cfg.IOD.ENCODER.PRECISION = "auto"
    # The most disk that its outputs may take in OUTPUT_DIR/cache.
    cfg.IOD.ENCODER.CACHE_GB = 40
    # The share of its channels that each training photo loses.
    cfg.IOD.ENCODER.DROPOUT = 0.0
    # Training fills these in: the commit on the hub, a hash of the weights, and Pillow's filter.
    cfg.IOD.ENCODER.REVISION = ""
    cfg.IOD.ENCODER.FINGERPRINT = ""
    cfg.IOD.ENCODER.RESAMPLE = 3

    cfg.IOD.REGIONS = CfgNode()
    # Regions stored for each image.
    cfg.IOD.REGIONS.COUNT = 100
    # A region that overlaps a better one by more than this IoU is used only to fill up.
    cfg.IOD.REGIONS.NMS_THRESH = 0.5

    # Where the data are. Unused if DATASETS.TRAIN names datasets in detectron2's catalog.
    cfg.DATA = CfgNode()
    # The caption file. Its train split trains the detector and its val split scores it.
    cfg.DATA.CAPTIONS = "datasets/coco/dataset_coco.json"
    # The folder that the caption file's names are relative to.
    cfg.DATA.IMAGES = "datasets/coco"
    # Boxes in COCO format: a file, or a folder of instances_*.json files.
    cfg.DATA.INSTANCES = "datasets/coco/annotations"
    # Whether photos that have boxes but no caption are trained on too.
    cfg.DATA.UNCAPTIONED = True
    # What shows that two photos are one when splits are drawn: "pixels", "hash" or "bytes".
    cfg.DATA.COPIES = "pixels"


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_iod_config(cfg)
    return cfg


def load_config(
    path: str | Path, overrides: Sequence[Any] = (), *, allow_pickle: bool = False
) -> CfgNode:
    """Read a YAML config and `KEY VALUE` overrides, and fit the result to this machine.

    detectron2 falls back to a YAML loader that can run code; only `allow_pickle` permits that.
    """
    cfg = default_config()
    try:
        cfg.merge_from_file(str(path), allow_unsafe=allow_pickle)
    except yaml.constructor.ConstructorError as error:
        raise DetectorInputError(
            f"{path}: holds a Python tag, which can run code ({error.problem}). Write the value "
            "out, or pass --allow-pickle if you trust the file."
        ) from error
    except (AssertionError, KeyError, OSError, TypeError, ValueError, yaml.YAMLError) as error:
        raise DetectorInputError(f"{path}: not a usable detector config: {error}") from error
    try:
        cfg.merge_from_list(list(overrides))
    except (AssertionError, KeyError, ValueError) as error:
        raise DetectorInputError(
            f"Bad detector override: {error}. docs/configuration.md lists the keys."
        ) from error
    for key, allowed in (("PRIOR", PRIORS), ("OPTIMIZER", OPTIMIZERS)):
        if cfg.IOD[key] not in allowed:
            raise DetectorInputError(
                f"{path}: IOD.{key} is {cfg.IOD[key]!r}; choose from {', '.join(allowed)}."
            )
    if cfg.INPUT.FORMAT not in ("RGB", "BGR"):
        raise DetectorInputError(
            f"{path}: INPUT.FORMAT is {cfg.INPUT.FORMAT!r}; choose RGB or BGR."
        )
    if cfg.IOD.ENCODER.PRECISION not in PRECISIONS:
        raise DetectorInputError(
            f"{path}: IOD.ENCODER.PRECISION is {cfg.IOD.ENCODER.PRECISION!r}; choose from "
            f"{', '.join(PRECISIONS)}."
        )
    steps = 1 if cfg.SOLVER.MAX_ITER == BY_DATA else cfg.SOLVER.MAX_ITER
    if min(steps, cfg.SOLVER.IMS_PER_BATCH, cfg.IOD.REGIONS.COUNT) < 1:
        raise DetectorInputError(
            f"{path}: SOLVER.MAX_ITER, SOLVER.IMS_PER_BATCH and IOD.REGIONS.COUNT must be over 0."
        )
    for key, most in _LIMITS.items():
        value, least = value_of(cfg, key), BY_MEMORY if key == "IOD.PASS_SIZE" else 0
        values = value if isinstance(value, tuple) else [value]
        if not all(least <= each <= most for each in values):
            raise DetectorInputError(
                f"{path}: {key} must be from {least} to {most:,}, not {value}."
            )
    _cut_warm_up(cfg.SOLVER)
    if not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"
    if cfg.MODEL.DEVICE == "cpu":
        cfg.SOLVER.AMP.ENABLED = False
        # Loader processes would only take cores from the model.
        cfg.DATALOADER.NUM_WORKERS = 0
    return cfg


def fit_schedule(solver: CfgNode, photos: int) -> None:
    """Five passes over 2,000 photos, more over fewer, and never under two."""
    if solver.MAX_ITER == BY_DATA:
        passes = max(2, 5 * (2000 / photos) ** 0.35)
        solver.MAX_ITER = math.ceil(passes * photos / solver.IMS_PER_BATCH)
        _cut_warm_up(solver)


def _cut_warm_up(solver: CfgNode) -> None:
    """End a short run partway up the warm-up. detectron2 would squeeze it all in, and diverge."""
    if solver.WARMUP_ITERS > solver.MAX_ITER > 0:
        start, share = solver.WARMUP_FACTOR, solver.MAX_ITER / solver.WARMUP_ITERS
        reached = start + (1 - start) * share
        solver.BASE_LR *= reached
        solver.WARMUP_FACTOR, solver.WARMUP_ITERS = start / reached, solver.MAX_ITER


def plain_stage(cfg: CfgNode) -> CfgNode:
    """The config of stage 1: an ordinary Faster R-CNN."""
    stage = cfg.clone()
    stage.defrost()
    stage.MODEL.ROI_HEADS.NAME = "StandardROIHeads"
    stage.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR, "plain"))
    return stage


def fine_tune_stage(cfg: CfgNode) -> CfgNode:
    """The config of stage 3. With `StandardROIHeads` it is the control: as long, without Eq. 3."""
    stage = cfg.clone()
    stage.defrost()
    length, solver = cfg.IOD.FINE_TUNE.LENGTH, stage.SOLVER
    solver.MAX_ITER = max(1, math.ceil(solver.MAX_ITER * length))
    solver.STEPS = tuple(sorted({math.ceil(step * length) for step in solver.STEPS}))
    solver.WARMUP_ITERS = math.ceil(solver.WARMUP_ITERS * length)
    solver.BASE_LR *= cfg.IOD.FINE_TUNE.LR_FACTOR
    stage.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR, "interventional"))
    return stage
