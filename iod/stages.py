"""The detector's three stages: a plain Faster R-CNN, the dictionary Z, the intervention."""

import contextlib
import hashlib
import itertools
import json
import logging
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng

from .building import build_detector
from .config import fine_tune_stage, fit_schedule, plain_stage
from .datasets import PhotoLoader, Record
from .detector import Detector
from .dictionary import class_means
from .errors import DetectorChanged
from .host import Host
from .predictor import InterventionalOutputLayers
from .trainer import Trainer, coco_ap, single_pass
from .weights import load_initial_weights, load_state, read_checkpoint

logger = logging.getLogger(__name__)

DETECTOR_FILE = "detector.pth"
# The finished detector, within OUTPUT_DIR.
FINAL_FILE = Path("interventional", DETECTOR_FILE)
Scores = dict[str, float | None]

# Keys that may change between two runs into one folder, since they do not change the detector.
_INCIDENTAL = (
    "DATA.",
    "DATALOADER.NUM_WORKERS",
    *(f"IOD.ENCODER.{key}" for key in ("CACHE_GB", "NAME", "PRECISION", "REVISION")),
    "IOD.PASS_SIZE",
    "MODEL.DEVICE",
    "OUTPUT_DIR",
    "SOLVER.AMP.",
    "SOLVER.CHECKPOINT_PERIOD",
    "TEST.",
)
_AFTER_PLAIN = ("IOD.PRIOR", "IOD.FINE_TUNE.", "IOD.REGIONS.")


def train_detector(cfg: CfgNode, host: Host, *, allow_pickle: bool = False) -> dict[str, Scores]:
    """Run the stages that OUTPUT_DIR lacks, and return each detector's AP on DATASETS.TEST.

    Leaves a `detector.pth` in `plain/` and in `interventional/`. An unfinished stage goes on from
    its last checkpoint. Training saves one before it obeys a signal.
    """
    cfg, class_names, ids, digest = _with_data(cfg)
    out = Path(cfg.OUTPUT_DIR)
    first, last = plain_stage(cfg), fine_tune_stage(cfg)
    plain_file, final_file = (Path(stage.OUTPUT_DIR, DETECTOR_FILE) for stage in (first, last))

    with _detectron2_log(out):
        _claim(host, first, plain_file, digest, _AFTER_PLAIN)
        if not plain_file.exists():
            _seed(first, "weights")
            model = build_detector(first)
            if not Path(first.OUTPUT_DIR, "last_checkpoint").exists():
                load_initial_weights(model, first, allow_pickle=allow_pickle)
            _train(Detector(first, model, class_names, ids), plain_file, host)

        _claim(host, last, final_file, digest, ())
        if not final_file.exists():
            start = Path(last.OUTPUT_DIR, "initial.pth")
            if not start.exists():
                _seed(last, "start")
                _write_start(last, Detector.load(plain_file, cfg.MODEL.DEVICE), start, host)
            model = build_detector(last)
            load_state(model, read_checkpoint(start)["model"], start)
            _train(Detector(last, model, class_names, ids), final_file, host)

    return {
        Path(stage.OUTPUT_DIR).name: json.loads(Path(stage.OUTPUT_DIR, "ap.json").read_text())
        for stage in (first, last)
    }


def check_settings(cfg: CfgNode) -> None:
    """Refuse now what `train_detector` would, and write nothing."""
    if any(Path(cfg.OUTPUT_DIR).glob("*/settings.json")):
        cfg, _, _, digest = _with_data(cfg)
        for stage, unused in ((plain_stage(cfg), _AFTER_PLAIN), (fine_tune_stage(cfg), ())):
            _checked(stage, Path(stage.OUTPUT_DIR, DETECTOR_FILE), digest, unused)
            if not any(Path(stage.OUTPUT_DIR).glob("*.pth")):
                break


def _with_data(cfg: CfgNode) -> tuple[CfgNode, list[str], list[str], str]:
    """The config as its training data complete it, and their classes, ids and hash."""
    records = [record for name in cfg.DATASETS.TRAIN for record in DatasetCatalog.get(name)]
    class_names = list(MetadataCatalog.get(cfg.DATASETS.TRAIN[0]).thing_classes)
    ids = [str(record.get("source_id", record["image_id"])) for record in records]
    cfg = _prepared(cfg, len(class_names))
    fit_schedule(cfg.SOLVER, len(records))
    return cfg, class_names, ids, _digest(ids, records, class_names)


def score_detector(cfg: CfgNode, detector: Detector, load_photo: PhotoLoader) -> Scores:
    """The AP of a finished detector on `cfg`'s DATASETS.TEST."""
    with _detectron2_log(Path(cfg.OUTPUT_DIR)):
        return coco_ap(cfg, detector.model, load_photo)


def _prepared(cfg: CfgNode, classes: int) -> CfgNode:
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = classes
    pretrained = cfg.MODEL.WEIGHTS or cfg.IOD.ENCODER.NAME
    if not pretrained and cfg.MODEL.RESNETS.NORM == "FrozenBN":
        # Frozen batch norm on random weights normalises nothing, and the loss overflows.
        logger.warning("No initial weights: using group norm and training the whole backbone.")
        cfg.MODEL.RESNETS.NORM = "GN"
        cfg.MODEL.BACKBONE.FREEZE_AT = 0
    return cfg


def _seed(cfg: CfgNode, occasion: str) -> None:
    seed = zlib.crc32(f"{cfg.SEED} {comm.get_rank()} {occasion}".encode())
    seed_all_rng(None if cfg.SEED < 0 else seed)


def _train(detector: Detector, path: Path, host: Host) -> None:
    trainer = Trainer(detector.cfg, detector.model, host)
    if trainer.checkpointer.has_checkpoint():
        trainer.resume_or_load(resume=True)
    if trainer.start_iter < trainer.max_iter:
        trainer.train_until_stopped()
    scores = coco_ap(detector.cfg, detector.model, host.load_photo)
    if comm.is_main_process():
        host.write(json.dumps(scores, indent=1), Path(detector.cfg.OUTPUT_DIR, "ap.json"))
        host.save(detector.payload(), path)
    comm.synchronize()


def _write_start(cfg: CfgNode, plain: Detector, path: Path, host: Host) -> None:
    """Stage 2. Z goes through a file because detectron2's DDP does not broadcast buffers."""
    model = build_detector(cfg)
    model.load_state_dict(plain.model.state_dict(), strict=False)
    predictor = model.roi_heads.box_predictor
    if isinstance(predictor, InterventionalOutputLayers):
        batches = itertools.chain.from_iterable(
            single_pass(cfg, name, host.load_photo, "detector, dictionary")
            for name in cfg.DATASETS.TRAIN
        )
        predictor.set_dictionary(*class_means(plain.model, batches, plain.class_names))
    if comm.is_main_process():
        host.save({"model": model.state_dict()}, path)
    comm.synchronize()


def _digest(ids: list[str], records: list[Record], class_names: list[str]) -> str:
    digest = hashlib.sha256(json.dumps(class_names).encode())
    for image_id, record in zip(ids, records, strict=True):
        boxes = [(list(box["bbox"]), box["category_id"]) for box in record["annotations"]]
        digest.update(json.dumps([image_id, boxes], default=float).encode())
    return digest.hexdigest()


def _flatten(node: CfgNode, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, CfgNode):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _checked(cfg: CfgNode, result: Path, digest: str, unused: tuple[str, ...]) -> dict[str, Any]:
    """A stage's settings. Refuse a folder that was trained with different ones."""
    folder = Path(cfg.OUTPUT_DIR)
    record = folder / "settings.json"
    # An unfinished stage may go on with, say, a lower rate or a smaller batch.
    free = _INCIDENTAL + unused + (() if result.exists() else ("SOLVER.", "IOD.FINE_TUNE."))
    now = json.loads(json.dumps({**dict(_flatten(cfg)), "the training data": digest}))
    if record.exists() and (result.exists() or any(folder.glob("*.pth"))):
        before = json.loads(record.read_text())
        changed = [k for k in now if before.get(k, now[k]) != now[k] and not k.startswith(free)]
        if changed:
            raise DetectorChanged(
                f"{folder} holds a detector trained with other settings: {', '.join(changed)} "
                "changed. Restore them, or choose another output folder."
            )
    return dict(now)


def _claim(host: Host, cfg: CfgNode, result: Path, digest: str, unused: tuple[str, ...]) -> None:
    now = _checked(cfg, result, digest, unused)
    comm.synchronize()
    if comm.is_main_process() and not result.exists():
        host.write(json.dumps(now, indent=1), Path(cfg.OUTPUT_DIR, "settings.json"))
    comm.synchronize()


@contextlib.contextmanager
def _detectron2_log(folder: Path) -> Iterator[None]:
    """Send detectron2's log to a file, and keep the screen for progress and results."""
    folder.mkdir(parents=True, exist_ok=True)
    rank = comm.get_rank()
    handler = logging.FileHandler(folder / (f"log.rank{rank}.txt" if rank else "log.txt"))
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    loggers = [logging.getLogger(name) for name in ("detectron2", "fvcore")]
    before = [(each.level, each.propagate) for each in loggers]
    for each in loggers:
        each.setLevel(logging.INFO)
        each.propagate = False
        each.addHandler(handler)
    try:
        yield
    finally:
        for each, (level, propagate) in zip(loggers, before, strict=True):
            each.removeHandler(handler)
            each.setLevel(level)
            each.propagate = propagate
        handler.close()
