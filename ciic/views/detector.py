"""The IOD view, and the detector's training: the bridge between CIIC's data and `iod`.

Importing this module imports detectron2, so call `require_detectron2` first.
"""

import contextlib
import functools
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils import comm
from torch.utils.data import get_worker_info
from tqdm import tqdm

import iod
from captioner.config import find_config
from captioner.data.annotations import CaptionedImage, read_splits
from captioner.data.boxes.coco import MODEL_LABELLED
from captioner.data.boxes.images import RELATIVE
from captioner.data.overlap import every, read_image_names
from captioner.data.store import Provenance, Regions
from captioner.errors import InputError, listing
from captioner.runtime.locks import lock_folder
from captioner.runtime.memory import keep_freed_memory
from captioner.runtime.signals import deferred_stop, shield_worker
from captioner.storage.reading import read_text, refuse_repeated_keys
from iod.datasets import Record, make_record, register
from iod.detector import Detector
from iod.stages import (
    DETECTOR_FILE,
    FINAL_FILE,
    Scores,
    check_settings,
    score_detector,
    train_detector,
)
from iod.weights import TIMM_PREFIX

from ..runs.folder import TOKEN_CACHE, RunFolder
from ..runs.presets import Preset
from .detector_backbone import pin_encoder
from .detector_records import current_scores, instances_as_trained, model_mark, prepare_stages
from .detector_source import DetectorSource
from .encoders.encoder import Encoder
from .extraction import check_store, fingerprint
from .photos import Pixels, load_photo, locate_photos, photo_size

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except iod.DetectorInputError as error:
        raise InputError(str(error)) from error


@_as_input_error()
def load_config(
    config: str | Path, overrides: Sequence[Any] = (), *, allow_pickle: bool = False
) -> CfgNode:
    """A detector config, by path or by the name of a shipped one."""
    path = find_config(config, ".")
    cfg = iod.load_config(path, overrides, allow_pickle=allow_pickle)
    while path.is_file():
        refuse_repeated_keys(text := read_text(path), path)
        base = re.search(r"""(?m)^_BASE_:\s*["']?([^"'#\n]*)""", text)
        path = path.parent / (base[1].strip() if base else "")
    return cfg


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
    instances = instances_as_trained(cfg)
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


@_as_input_error()
def train(cfg: CfgNode, *, allow_pickle: bool = False) -> dict[str, Scores]:
    """Run or finish the missing stages, after `register_data`, and return each stage's AP."""
    keep_freed_memory(cfg.MODEL.DEVICE)
    encoder = pin_encoder(cfg)
    with lock_folder(Path(cfg.OUTPUT_DIR)) if comm.is_main_process() else contextlib.nullcontext():
        if encoder:
            encoder.cache.use_disk(Path(cfg.OUTPUT_DIR, TOKEN_CACHE), cfg.IOD.ENCODER.CACHE_GB)
        check_settings(cfg)
        before = prepare_stages(cfg)
        train_detector(cfg, _load_in_loader, allow_pickle=allow_pickle, defer_stop=deferred_stop)
        return current_scores(cfg, before)


def _load_in_loader(path: str) -> Pixels:
    # detectron2's loader takes no set-up call for its processes.
    if get_worker_info():
        _shield_once()
    return load_photo(path)


_shield_once = functools.cache(shield_worker)


@_as_input_error()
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


class DetectorView:
    """The IOD view of a photo: its best regions under a detector."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        keep_freed_memory(detector.cfg.MODEL.DEVICE)
        ids, self.encoder = detector.trained_on, pin_encoder(detector.cfg)
        under = f" on {self.encoder.record.name}" if self.encoder else ""
        self.provenance = Provenance(
            fingerprint(detector.model, detector.settings()),
            f"Faster R-CNN with {detector.cfg.MODEL.ROI_HEADS.NAME}{under}",
            tuple(detector.class_names),
            None if ids is None else tuple(ids),
        )

    @classmethod
    @_as_input_error()
    def load(
        cls,
        path: Path,
        device: str,
        config: str | Path | None = None,
        allow_pickle: bool = False,
        trained_on: str | Path | None = None,
    ) -> "DetectorView":
        """From a run folder, a detector's folder or file, or any weights with their `config`."""
        detector = cls._open(path, device, config, allow_pickle)
        if trained_on:
            detector.trained_on = read_image_names(Path(trained_on))
        return cls(detector)

    @staticmethod
    def _open(path: Path, device: str, config: str | Path | None, allow_pickle: bool) -> Detector:
        if config is not None:
            cfg = load_config(config, ["MODEL.DEVICE", device], allow_pickle=allow_pickle)
            return Detector.open(path, cfg, allow_pickle=allow_pickle)
        run = RunFolder(path)
        for file in (
            path,
            path / DETECTOR_FILE,
            path / FINAL_FILE,
            run.detector / FINAL_FILE,
            run.extractor("iod"),
        ):
            if file.is_file():
                return Detector.load(file, device)
        raise InputError(f"{path}: no trained detector there. `ciic train-iod` trains one.")

    def save(self, path: Path) -> None:
        if self.encoder and (self.encoder.source or not self.encoder.record.revision):
            self.encoder.store(path)
        self.detector.save(path)

    def shrink(self, photo: Pixels) -> Pixels:
        """A smaller photo that gives the same features."""
        return self.detector.resized(photo)

    def share_tokens(self, run: RunFolder, other: Encoder | None) -> None:
        """If `other` is this detector's encoder too, let it pass each photo only once."""
        if other and self.encoder and other.cache is self.encoder.cache:
            other.cache.use_disk(run.token_cache, self.detector.cfg.IOD.ENCODER.CACHE_GB)

    @_as_input_error()
    def __call__(self, photos: Sequence[Pixels]) -> list[Regions]:
        return [
            Regions(
                found.features.float().cpu().numpy(),
                found.boxes.float().cpu().numpy(),
                (photo.shape[1], photo.shape[0]),
                found.scores.float().cpu().numpy(),
                found.labels.cpu().numpy(),
            )
            for photo, found in zip(photos, self.detector.regions(photos), strict=True)
        ]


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
        view = DetectorView.load(
            Path(source.trained), device, source.config, source.allow_pickle, source.trained_on
        )
        check_store(view, "iod", {}, run)
        view.share_tokens(run, encoder)
        return lambda: (view, {})
    overrides = ["MODEL.DEVICE", device, *preset.detector_overrides]
    cfg = load_config(source.config or preset.detector, overrides, allow_pickle=source.allow_pickle)
    cfg.DATA.update(CAPTIONS=str(captions), IMAGES=str(images), INSTANCES=str(source.instances))
    cfg.OUTPUT_DIR = str(run.detector)
    register_data(cfg, splits)
    own = {f"IOD.ENCODER.{key}" for key in ("NAME", "SIZE", "REVISION", "PRECISION")}
    follows = not source.config and own.isdisjoint(preset.detector_overrides[::2])
    pinned = pin_encoder(cfg, encoder if follows else None)
    with _as_input_error():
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
