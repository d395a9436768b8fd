"""Photos with boxes, as detectron2 datasets."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, DatasetFromList, MetadataCatalog, detection_utils
from detectron2.data import transforms as T
from detectron2.structures import Boxes, BoxMode, Instances
from numpy.typing import NDArray
from torch import Tensor

from .errors import DetectorInputError

logger = logging.getLogger(__name__)

Pixels = NDArray[np.uint8]
# Gives a file's upright RGB pixels [H, W, 3], or raises ValueError.
PhotoLoader = Callable[[str], Pixels]
Record = dict[str, Any]


def make_record(
    image_id: str,
    path: str,
    size: tuple[int, int],
    boxes: Sequence[tuple[Sequence[float], int, bool]],
) -> Record:
    """A detectron2 record from a (width, height) and (XYWH box, class, is a crowd) triples."""
    annotations = [
        {"bbox": list(box), "bbox_mode": BoxMode.XYWH_ABS, "category_id": k, "iscrowd": int(crowd)}
        for box, k, crowd in boxes
    ]
    width, height = size
    return {
        "source_id": image_id,
        "file_name": path,
        "width": width,
        "height": height,
        "annotations": annotations,
    }


def compact(records: list[Record]) -> DatasetFromList:
    """In one array, which loader workers share. Each would copy a list of dictionaries."""
    return DatasetFromList(records, copy=False, serialize=bool(records))


def register(name: str, records: Sequence[Record], class_names: Sequence[str]) -> None:
    """Put records in detectron2's catalog, replacing any earlier dataset of that name."""
    for catalog in (DatasetCatalog, MetadataCatalog):
        if name in catalog:
            catalog.remove(name)
    # The COCO tools want integer ids, and ours are any text.
    numbered = [{**record, "image_id": number} for number, record in enumerate(records, 1)]
    stored = compact(numbered)
    DatasetCatalog.register(name, lambda: [stored[k] for k in range(len(stored))])
    MetadataCatalog.get(name).set(thing_classes=list(class_names))


def model_input(photo: Pixels, channel_order: str) -> Tensor:
    """RGB [H, W, 3] -> [3, H, W] in the order that the model was trained with."""
    ordered = photo[:, :, ::-1] if channel_order == "BGR" else photo
    return torch.from_numpy(ordered.transpose(2, 0, 1).copy())


def on_device(record: Record, device: torch.device) -> Record:
    """A mapped record, copied without waiting. The model's own copies would wait for each photo."""
    truth = record["instances"]
    image, boxes, classes = (
        each.to(device, non_blocking=True)
        for each in (record["image"], truth.gt_boxes.tensor, truth.gt_classes)
    )
    instances = Instances(truth.image_size, gt_boxes=Boxes(boxes), gt_classes=classes)
    return record | {"image": image, "instances": instances}


def augmentations(cfg: CfgNode, *, is_train: bool) -> list[T.Augmentation]:
    """detectron2's resize, crop and flip. An encoder gets the same square as the primary view."""
    chosen: list[T.Augmentation] = detection_utils.build_augmentation(cfg, is_train)
    if cfg.IOD.ENCODER.NAME:
        chosen[0] = T.Resize(cfg.IOD.ENCODER.SIZE, cfg.IOD.ENCODER.RESAMPLE)
    if is_train and cfg.INPUT.CROP.ENABLED:
        chosen.insert(0, T.RandomCrop(cfg.INPUT.CROP.TYPE, cfg.INPUT.CROP.SIZE))
    return chosen


class PhotoMapper:
    """detectron2's `DatasetMapper` for boxes, reading through the project's one photo loader.

    It keeps annotations at test time too, since Z is pooled from them.
    In training, or if it `skips`, an unreadable photo gives None.
    """

    def __init__(
        self, cfg: CfgNode, load_photo: PhotoLoader, *, is_train: bool, skips: bool = False
    ) -> None:
        self.augment = T.AugmentationList(augmentations(cfg, is_train=is_train))
        self.channel_order = cfg.INPUT.FORMAT
        self.load_photo = load_photo
        self.is_train, self.least_box = is_train, cfg.IOD.LEAST_BOX
        self.skips = skips or is_train

    def __call__(self, record: Record) -> Record | None:
        try:
            photo = self._load(record)
        except ValueError as error:
            if not self.skips:
                raise DetectorInputError(str(error)) from error
            logger.warning("Skipped: %s", error)
            return None
        inputs = T.AugInput(photo)
        transforms = self.augment(inputs)
        shape = inputs.image.shape[:2]
        annotations = [
            detection_utils.transform_instance_annotations(
                {key: box[key] for key in ("bbox", "bbox_mode", "category_id")}, transforms, shape
            )
            for box in record["annotations"]
            if not box.get("iscrowd")
        ]
        instances = detection_utils.annotations_to_instances(annotations, shape)
        if self.is_train:
            instances = instances[instances.gt_boxes.area() >= self.least_box**2]
        return {
            **{key: value for key, value in record.items() if key != "annotations"},
            "image": model_input(inputs.image, self.channel_order),
            "instances": detection_utils.filter_empty_instances(instances),
        }

    def _load(self, record: Record) -> Pixels:
        photo = self.load_photo(record["file_name"])
        if photo.shape[:2] != (record["height"], record["width"]):
            raise ValueError(
                f"{record['file_name']}: upright it is {photo.shape[1]} x {photo.shape[0]}, but "
                f"its boxes were drawn on {record['width']} x {record['height']}. Correct them."
            )
        return photo
