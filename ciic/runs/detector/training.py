"""Training a run's detector: the bridge between CIIC's data and `iod`.

Importing this module imports detectron2, so call `require_detectron2` first.
"""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils import comm
from tqdm import tqdm

from captioner.data.annotations import CaptionedImage, read_splits
from captioner.data.boxes.coco import MODEL_LABELLED
from captioner.data.boxes.images import RELATIVE
from captioner.data.instances import read_instances
from captioner.data.overlap import every
from captioner.errors import InputError, listing
from captioner.storage.locks import lock_folder
from iod.datasets import Record, make_record, register
from iod.detector import Detector
from iod.stages import (
    FINAL_FILE,
    Scores,
    check_settings,
    score_detector,
    train_detector,
)
from iod.weights import TIMM_PREFIX

from ...views.detector import HOST, DetectorView, as_input_error, load_config
from ...views.detector_backbone import pin_encoder
from ...views.encoders.encoder import Encoder
from ...views.extraction import check_store
from ...views.photos import load_photo, locate_photos, photo_size
from ..extractors import open_detector
from ..folder import TOKEN_CACHE, RunFolder
from ..presets import Preset
from .records import current_scores, model_mark, prepare_stages
from .source import DetectorSource

logger = logging.getLogger(__name__)


def register_data(
    cfg: CfgNode, splits: Mapping[str, Sequence[CaptionedImage]] | None = None
) -> None:
    """Point DATASETS at the boxes of the caption file's train and val splits, never its test."""
    if cfg.DATASETS.TRAIN:
        for name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST):
            if name not in DatasetCatalog:
                raise InputError(f"DATASETS names {name!r}, which is not registered. Use DATA.*.")
        return
    splits = splits or read_splits(cfg.DATA.CAPTIONS)
    instances = read_instances(cfg.DATA.INSTANCES)
    boxed = instances.match(every(splits))
    for split, key in (("train", "TRAIN"), ("val", "TEST")):
        paths = locate_photos(splits[split], Path(cfg.DATA.IMAGES))
        for image_id in (i for i in paths if i in boxed and boxed[i].size == RELATIVE):
            boxed[image_id] = boxed[image_id].scaled(photo_size(paths[image_id]))
        records = [
            make_record(image_id, str(path), boxed[image_id].size, boxed[image_id].boxes)
            for image_id, path in paths.items()
            if image_id in boxed
        ]
        _require_sizes(records, cfg.DATA.INSTANCES)
        if len(records) < len(paths):
            lacking = len(paths) - len(records)
            logger.warning("%s lacks %d of the %s photos.", cfg.DATA.INSTANCES, lacking, split)
        if any(not box["iscrowd"] for record in records for box in record["annotations"]):
            register(f"ciic_{split}", records, instances.class_names)
            MetadataCatalog.get(f"ciic_{split}").set(labelled_by=instances.labelled_by)
            cfg.DATASETS[key] = (f"ciic_{split}",)
        elif split == "train":
            raise InputError(
                f"{cfg.DATA.INSTANCES}: no boxes for the training photos of {cfg.DATA.CAPTIONS}. "
                "The two files must share file names."
            )


def _require_sizes(records: Sequence[Record], source: str) -> None:
    """Boxes drawn before a photo was resized or turned would train on the wrong pixels."""
    faults = []
    for record in tqdm(records, desc="checking photos", unit="photo", delay=5):
        found, stated = photo_size(record["file_name"]), (record["width"], record["height"])
        if found != stated:
            sizes = "upright it is {} x {}, not {} x {}".format(*found, *stated)
            faults.append(f"{record['file_name']}: {sizes}")
    if faults:
        raise InputError(
            f"{source}: {len(faults)} photos differ in size from those its boxes were drawn on: "
            f"{listing(faults, 3)}. Correct their sizes and boxes."
        )


@as_input_error()
def train(cfg: CfgNode, *, allow_pickle: bool = False) -> dict[str, Scores]:
    """Run or finish the missing stages, after `register_data`, and return each stage's AP."""
    encoder = pin_encoder(cfg)
    with lock_folder(Path(cfg.OUTPUT_DIR)) if comm.is_main_process() else contextlib.nullcontext():
        if encoder:
            encoder.cache.use_disk(Path(cfg.OUTPUT_DIR, TOKEN_CACHE), cfg.IOD.ENCODER.CACHE_GB)
        check_settings(cfg)
        before = prepare_stages(cfg)
        train_detector(cfg, HOST, allow_pickle=allow_pickle)
        return current_scores(cfg, before)


@as_input_error()
def score(cfg: CfgNode, *, allow_pickle: bool = False) -> Scores:
    """The AP of the detector that MODEL.WEIGHTS names, or else of the one in OUTPUT_DIR."""
    weights, finished = Path(cfg.MODEL.WEIGHTS), Path(cfg.OUTPUT_DIR, FINAL_FILE)
    if cfg.MODEL.WEIGHTS and not cfg.MODEL.WEIGHTS.startswith(TIMM_PREFIX):
        detector = Detector.open(weights, cfg, allow_pickle=allow_pickle)
    else:
        detector = Detector.load(finished, cfg.MODEL.DEVICE)
    # Photos are resized as for the detector's own encoder.
    cfg.IOD.ENCODER = detector.cfg.IOD.ENCODER
    return score_detector(cfg, detector, load_photo) | model_mark(cfg)


def describe_ap(stages: Mapping[str, Scores]) -> str:
    parts = [
        f"{name} AP {scores['AP']:.1f}, AP50 {scores['AP50']:.1f}"
        for name, scores in stages.items()
        if scores.get("AP") is not None
    ]
    marked = any(scores.get(MODEL_LABELLED) for scores in stages.values())
    return f"Detector on val{', against model-labelled boxes' * marked}: " + (
        "; ".join(parts) or "no AP, for lack of boxes or detections"
    )


def prepare_detector(
    source: DetectorSource,
    preset: Preset,
    splits: Mapping[str, Sequence[CaptionedImage]],
    captions: Path,
    images: Path,
    run: RunFolder,
    device: str,
    encoder: Encoder | None = None,
) -> Callable[[], tuple[DetectorView, dict[str, Scores]]]:
    """Check the detector's inputs now, and return the call that trains it and gives its AP.

    `encoder` is the primary view's. A preset's detector takes it too, unless told of another.
    """
    if source.trained:
        view = open_detector(
            Path(source.trained), device, source.config, source.allow_pickle, source.trained_on
        )
        check_store(view, "iod", {}, run)
        if encoder and view.encoder and encoder.cache is view.encoder.cache:
            encoder.cache.use_disk(run.token_cache, view.detector.cfg.IOD.ENCODER.CACHE_GB)
        return lambda: (view, {})
    overrides = ["MODEL.DEVICE", device, *preset.detector_overrides]
    cfg = load_config(source.config or preset.detector, overrides, allow_pickle=source.allow_pickle)
    cfg.DATA.update(CAPTIONS=str(captions), IMAGES=str(images), INSTANCES=str(source.instances))
    cfg.OUTPUT_DIR = str(run.detector)
    register_data(cfg, splits)
    own = {f"IOD.ENCODER.{key}" for key in ("NAME", "SIZE", "REVISION", "PRECISION")}
    follows = not source.config and own.isdisjoint(preset.detector_overrides[::2])
    pinned = pin_encoder(cfg, encoder if follows else None)
    with as_input_error():
        check_settings(cfg)
    if pinned:
        pinned.cache.use_disk(run.token_cache, cfg.IOD.ENCODER.CACHE_GB)

    def obtain() -> tuple[DetectorView, dict[str, Scores]]:
        # Holding the encoder here keeps it open, for `train` to find by its fingerprint.
        pin_encoder(cfg, pinned)
        scores = train(cfg, allow_pickle=source.allow_pickle)
        logger.info("%s", describe_ap(scores))
        return DetectorView.load(run.detector, device), scores

    return obtain
