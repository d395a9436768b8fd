"""The detector's three stages: a plain Faster R-CNN, the dictionary Z, the intervention."""

import contextlib
import hashlib
import json
import logging
import zlib
from collections.abc import Iterator
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.modeling import GeneralizedRCNN
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng

from .building import build_detector
from .config import BY_DATA, fine_tune_stage, fit_schedule, plain_stage
from .datasets import PhotoLoader, Record
from .detector import Detector
from .dictionary import build_dictionary, knows_its_entries
from .errors import DetectorChanged
from .host import Host
from .keys import refuse_unused_keys
from .predictor import InterventionalOutputLayers
from .settings_record import DATA, DETECTOR_FILE, PHOTOS, SETTINGS_FILE, checked_settings
from .start import Start, require_classes
from .trainer import Trainer, coco_ap
from .weights import is_file_name, load_initial_weights, load_state, read_checkpoint

logger = logging.getLogger(__name__)

# The finished detector, within OUTPUT_DIR.
FINAL_FILE = Path("interventional", DETECTOR_FILE)
Scores = dict[str, float | None]


def train_detector(
    cfg: CfgNode, host: Host, start: Start | None = None, *, allow_pickle: bool = False
) -> dict[str, Scores]:
    """Run the stages that OUTPUT_DIR lacks, and return each detector's AP on DATASETS.TEST.

    Leaves a `detector.pth` in `plain/` and in `interventional/`. An unfinished stage goes on from
    its last checkpoint. Training saves one before it obeys a signal. `start` is the whole detector
    that MODEL.WEIGHTS names, if it names one.
    """
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    cfg, class_names, ids, data = _with_data(cfg, host)
    out = Path(cfg.OUTPUT_DIR)
    first, last = plain_stage(cfg), fine_tune_stage(cfg)
    plain_file, final_file = (Path(stage.OUTPUT_DIR, DETECTOR_FILE) for stage in (first, last))

    with _detectron2_log(out):
        _claim(host, first, data)
        if not plain_file.exists():
            _seed(first, "weights")
            model = build_detector(first)
            if not Path(first.OUTPUT_DIR, "last_checkpoint").exists():
                load_initial_weights(model, first, allow_pickle=allow_pickle)
            if start and start.is_plain_stage:
                _finish(Detector(first, model, class_names, start.trained_on), plain_file, host)
            else:
                seen = _with_photos(_seen_at_the_start(cfg, start), ids)
                _train(Detector(first, model, class_names, seen), plain_file, host)

        _claim(host, last, data)
        if not final_file.exists():
            initial = Path(last.OUTPUT_DIR, "initial.pth")
            if not initial.exists():
                _seed(last, "start")
                _write_start(last, Detector.load(plain_file, cfg.MODEL.DEVICE), initial, host)
            model = build_detector(last)
            load_state(model, read_checkpoint(initial)["model"], initial)
            if start and start.class_names is None:
                _warn_of_other_classes(model, start)
            seen = _with_photos(read_checkpoint(plain_file)["trained_on"], ids)
            _train(Detector(last, model, class_names, seen), final_file, host)

    return {
        Path(stage.OUTPUT_DIR).name: json.loads(Path(stage.OUTPUT_DIR, "ap.json").read_text())
        for stage in (first, last)
    }


def _seen_at_the_start(cfg: CfgNode, start: Start | None) -> list[str] | None:
    if start:
        return start.trained_on
    # A file that has gone since the stage began may have been a whole detector.
    is_gone = is_file_name(cfg.MODEL.WEIGHTS) and not Path(cfg.MODEL.WEIGHTS).exists()
    return None if is_gone else []


def _with_photos(seen: list[str] | None, ids: list[str]) -> list[str] | None:
    """A detector whose earlier photos are unknown stays so."""
    return None if seen is None else list(dict.fromkeys([*seen, *ids]))


def _warn_of_other_classes(model: GeneralizedRCNN, start: Start) -> None:
    predictor = model.roi_heads.box_predictor
    if isinstance(predictor, InterventionalOutputLayers) and not knows_its_entries(predictor):
        logger.warning(
            "%s does not name its classes, and misses most of the boxes' classes in Z. Check that "
            "they are in its own order, and that its config is the one that it was trained with.",
            start.path,
        )


def check_settings(
    cfg: CfgNode, host: Host, start: Start | None = None, *, exact: bool = False
) -> None:
    """Refuse now what `train_detector` would, and write nothing."""
    refuse_unused_keys(cfg)
    if start:
        _check_start(cfg, start)
    if any(Path(cfg.OUTPUT_DIR).glob(f"*/{SETTINGS_FILE}")):
        by_data, (cfg, _, _, data) = cfg.SOLVER.MAX_ITER == BY_DATA, _with_data(cfg, host)
        for stage in (plain_stage(cfg), fine_tune_stage(cfg)):
            checked_settings(stage, data, exact=exact, by_data=by_data)
            folder = Path(stage.OUTPUT_DIR)
            if not any(folder.glob("*.pth")):
                break
            # Before a damaged file is taken for a new detector.
            if (folder / DETECTOR_FILE).exists():
                read_checkpoint(folder / DETECTOR_FILE)
            elif (folder / "last_checkpoint").exists():
                read_checkpoint(folder / (folder / "last_checkpoint").read_text().strip())


def _check_start(cfg: CfgNode, start: Start) -> None:
    class_names = list(MetadataCatalog.get(cfg.DATASETS.TRAIN[0]).thing_classes)
    require_classes(start, class_names)
    first = plain_stage(_prepared(cfg, len(class_names)))
    load_state(model := build_detector(first), start.weights, start.path)
    folder = Path(first.OUTPUT_DIR)
    if not any(folder.glob("*.pth")):
        return
    held = read_checkpoint(folder / DETECTOR_FILE) if (folder / DETECTOR_FILE).exists() else None
    is_start = held is not None and all(
        weight.cpu().equal(held["model"].get(name, torch.empty(0)))
        for name, weight in model.state_dict().items()
    )
    if start.is_plain_stage and not (held and is_start and held["trained_on"] == start.trained_on):
        raise DetectorChanged(
            f"{folder} holds another detector than {start.path}, or one with other --trained-on. "
            "Restore them, or choose another output folder."
        )


def _with_data(cfg: CfgNode, host: Host) -> tuple[CfgNode, list[str], list[str], dict[str, str]]:
    """The config as its training data complete it, and their classes, ids and hashes."""
    records = [record for name in cfg.DATASETS.TRAIN for record in DatasetCatalog.get(name)]
    class_names = list(MetadataCatalog.get(cfg.DATASETS.TRAIN[0]).thing_classes)
    ids = [str(record.get("source_id", record["image_id"])) for record in records]
    cfg = _prepared(cfg, len(class_names))
    fit_schedule(cfg.SOLVER, len(records))
    digests = host.photo_digests([record["file_name"] for record in records])
    photos = hashlib.sha256(json.dumps(digests).encode()).hexdigest()
    return cfg, class_names, ids, {DATA: _digest(ids, records, class_names), PHOTOS: photos}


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
    trainer.settle_batch_norm()
    _finish(detector, path, host)


def _finish(detector: Detector, path: Path, host: Host) -> None:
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
        predictor.set_dictionary(*build_dictionary(cfg, plain, host))
    if comm.is_main_process():
        host.save({"model": model.state_dict()}, path)
        path.with_name("dictionary.pth").unlink(missing_ok=True)
    comm.synchronize()


def _digest(ids: list[str], records: list[Record], class_names: list[str]) -> str:
    digest = hashlib.sha256(json.dumps(class_names).encode())
    for image_id, record in zip(ids, records, strict=True):
        boxes = [(list(box["bbox"]), box["category_id"]) for box in record["annotations"]]
        digest.update(json.dumps([image_id, boxes], default=float).encode())
    return digest.hexdigest()


def _claim(host: Host, cfg: CfgNode, data: dict[str, str]) -> None:
    now, folder = checked_settings(cfg, data), Path(cfg.OUTPUT_DIR)
    comm.synchronize()
    if comm.is_main_process() and not (folder / DETECTOR_FILE).exists():
        host.write(json.dumps(now, indent=1), folder / SETTINGS_FILE)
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
