"""Training and scoring a run's detector, through `iod`.

Importing this module imports detectron2, so call `require_detectron2` first.
"""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from captioner.data.images import CaptionedImage
from captioner.errors import ChangedInputs, InputError
from captioner.storage.digests import file_digest
from captioner.storage.locks import lock_folder
from captioner.storage.stage_records import StageRecord
from iod.detector import Detector
from iod.settings_record import DETECTOR_FILE
from iod.stages import (
    FINAL_FILE,
    Scores,
    check_settings,
    score_detector,
    train_detector,
)
from iod.start import Start
from iod.weights import is_file_name

from ...diagnostics.effects import describe_effects
from ...formats.boxes.coco import MODEL_LABELLED
from ...views.detector import HOST, DetectorView, as_input_error, load_config
from ...views.detector_backbone import pin_encoder
from ...views.encoders.encoder import Encoder
from ...views.extraction import check_store
from ...views.photos import load_photo
from ..extractors import open_detector
from ..folder import TOKEN_CACHE, RunFolder
from ..presets import Preset
from .data import register_data
from .records import current_scores, model_mark, prepare_stages
from .source import DetectorSource
from .start import StartOptions, open_start

logger = logging.getLogger(__name__)


@as_input_error()
def train(
    cfg: CfgNode, start: Start | None = None, *, allow_pickle: bool = False
) -> dict[str, Scores]:
    """Run or finish the missing stages, after `register_data`, and return each stage's AP."""
    encoder = pin_encoder(cfg)
    check_settings(cfg, HOST, start)
    with lock_folder(Path(cfg.OUTPUT_DIR)) if comm.is_main_process() else contextlib.nullcontext():
        if encoder:
            encoder.cache.use_disk(Path(cfg.OUTPUT_DIR, TOKEN_CACHE), cfg.IOD.ENCODER.CACHE_GB)
        before = prepare_stages(cfg)
        train_detector(cfg, HOST, start, allow_pickle=allow_pickle)
        return current_scores(cfg, before)


@as_input_error()
def score(cfg: CfgNode, *, allow_pickle: bool = False) -> Scores:
    """The AP of the detector that MODEL.WEIGHTS names, or else of the one in OUTPUT_DIR."""
    weights, folder = Path(cfg.MODEL.WEIGHTS), Path(cfg.OUTPUT_DIR)
    if is_file_name(cfg.MODEL.WEIGHTS):
        detector = Detector.open(weights, cfg, allow_pickle=allow_pickle)
    else:
        detector = DetectorView.load(folder, cfg.MODEL.DEVICE).detector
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
    text = "; ".join(parts) or "no AP, for lack of boxes or detections"
    of_z = [line for scores in stages.values() for line in describe_effects(scores, "labels")]
    against = ", against model-labelled boxes" if marked else ""
    return ". ".join([f"Detector on val{against}: {text}", *of_z])


_SET_BY_THE_COMMAND = {
    "OUTPUT_DIR",
    "DATA.CAPTIONS",
    "DATA.IMAGES",
    "DATA.COPIES",
    "DATA.INSTANCES",
    "DATASETS.TRAIN",
    "DATASETS.TEST",
}


def prepare_detector(
    source: DetectorSource,
    preset: Preset,
    splits: Mapping[str, Sequence[CaptionedImage]],
    captions: Path,
    images: Path,
    run: RunFolder,
    device: str,
    encoder: Encoder | None = None,
    *,
    exact: bool = False,
) -> Callable[[], tuple[DetectorView, dict[str, Scores]]]:
    """Check the detector's inputs now, and return the call that trains it and gives its AP.

    `encoder` is the primary view's. A preset's detector takes it too, unless told of another.
    `exact` refuses an unfinished detector any change of its settings.
    """
    if source.trained:
        view = open_detector(
            Path(source.trained), device, source.config, source.allow_pickle, source.trained_on
        )
        check_store(view, "iod", {}, run)
        if encoder and view.encoder and encoder.cache is view.encoder.cache:
            encoder.cache.use_disk(run.token_cache, view.detector.cfg.IOD.ENCODER.CACHE_GB)
        return lambda: (view, {})
    if ours := _SET_BY_THE_COMMAND.intersection(preset.detector_overrides[::2]):
        raise InputError(f"{min(ours)} cannot be obeyed: this command's own options decide it.")
    overrides = ["MODEL.DEVICE", device, *preset.detector_overrides]
    config = source.config or preset.detector
    cfg = load_config(config, overrides, allow_pickle=source.allow_pickle)
    cfg.DATA.update(CAPTIONS=str(captions), IMAGES=str(images), INSTANCES=str(source.instances))
    cfg.OUTPUT_DIR = str(run.detector)
    options = StartOptions(trained_on=source.trained_on, allow_pickle=source.allow_pickle)
    start = open_start(cfg, config, overrides, options)
    register_data(cfg, splits)
    own = {f"IOD.ENCODER.{key}" for key in ("NAME", "SIZE", "REVISION", "PRECISION")}
    is_chosen = source.config or cfg.IOD.ENCODER.FINGERPRINT
    follows = not is_chosen and own.isdisjoint(preset.detector_overrides[::2])
    pinned = pin_encoder(cfg, encoder if follows else None)
    with as_input_error():
        check_settings(cfg, HOST, start, exact=exact)
    _check_features(run, device)
    if pinned:
        pinned.cache.use_disk(run.token_cache, cfg.IOD.ENCODER.CACHE_GB)

    def obtain() -> tuple[DetectorView, dict[str, Scores]]:
        # Holding the encoder here keeps it open, for `train` to find by its fingerprint.
        pin_encoder(cfg, pinned)
        scores = train(cfg, start, allow_pickle=source.allow_pickle)
        logger.info("%s", describe_ap(scores))
        return DetectorView.load(run.detector, device), scores

    return obtain


def _check_features(run: RunFolder, device: str) -> None:
    """Refuse to train a detector whose features could not replace those that the run has."""
    if not run.extractor("iod").exists():
        return
    plain, final = run.detector / "plain" / DETECTOR_FILE, run.detector / FINAL_FILE
    is_stale = not plain.exists() or StageRecord(final.parent).changed(
        {"plain": file_digest(plain)}
    )
    if final.exists() and not is_stale:
        check_store(DetectorView.load(final, device), "iod", {}, run)
    elif used := [path for path in (run.store("iod"), *run.models()) if path.exists()]:
        raise ChangedInputs(
            f"{run.detector}: would be trained anew, and {used[0]} comes from the one before. "
            "Restore it, or choose another output folder."
        )
