"""Keeping the detector's later stage and its APs in step with what they were made from."""

from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils import comm

from captioner.storage.digests import file_digest, value_digest
from captioner.storage.reading import read_json
from captioner.storage.stage_records import StageRecord
from captioner.storage.writing import write_json
from iod.detector import Detector
from iod.stages import DETECTOR_FILE, Scores, score_detector

from ...formats.boxes.coco import MODEL_LABELLED
from ...views.detector import HOST
from ...views.photos import load_photo

_STAGES = ("plain", "interventional")


def prepare_stages(cfg: CfgNode) -> list[str]:
    """Set aside a fine-tuned stage whose plain detector has gone. Returns the finished stages."""
    plain, later = (Path(cfg.OUTPUT_DIR, name) for name in _STAGES)
    if comm.is_main_process() and plain.joinpath(DETECTOR_FILE).exists():
        if StageRecord(later).changed({"plain": file_digest(plain / DETECTOR_FILE)}):
            StageRecord(later).set_aside("the plain detector that it began from has changed")
    elif comm.is_main_process() and any(later.glob("*.pth")):
        StageRecord(later).set_aside("the plain detector that it began from is gone")
    comm.synchronize()
    return [name for name in _STAGES if Path(cfg.OUTPUT_DIR, name, DETECTOR_FILE).exists()]


def current_scores(cfg: CfgNode, finished_before: list[str]) -> dict[str, Scores]:
    """Each stage's AP, measured again if it is not known to be on the present val boxes."""
    val = [record for name in cfg.DATASETS.TEST[:1] for record in DatasetCatalog.get(name)]
    boxes = [[r.get("source_id"), r.get("annotations")] for r in val]
    photos = {"val photos": value_digest(HOST.photo_digests([r["file_name"] for r in val]))}
    inputs, scores = {"val boxes": value_digest(boxes)} | photos, dict[str, Any]()
    for name in _STAGES:
        folder = Path(cfg.OUTPUT_DIR, name)
        record, path = StageRecord(folder), folder / "ap.json"
        is_old = name in finished_before and (
            record.read().get("val boxes") != inputs["val boxes"] or record.changed(photos)
        )
        comm.synchronize()
        if is_old:
            measured = score_detector(
                cfg, Detector.load(folder / DETECTOR_FILE, cfg.MODEL.DEVICE), load_photo
            )
        if comm.is_main_process():
            if is_old:
                write_json(path, measured)
            record.save(inputs)
        comm.synchronize()
        scores[name] = read_json(path) | model_mark(cfg)
        inputs["plain"] = file_digest(folder / DETECTOR_FILE)
    return scores


def model_mark(cfg: CfgNode) -> dict[str, Any]:
    """What an AP says of itself, if a model drew the val boxes."""
    models = [MetadataCatalog.get(name).get("labelled_by") for name in cfg.DATASETS.TEST[:1]]
    return {MODEL_LABELLED: models[0]} if any(models) else {}
