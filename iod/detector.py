"""A trained detector as one file, and its use on photos."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import yaml
from detectron2.config import CfgNode
from detectron2.data.transforms import ResizeTransform
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Boxes
from torch import Tensor

from .building import build_detector
from .config import default_config
from .datasets import Pixels, augmentations, model_input
from .errors import DetectorInputError
from .folding import folded
from .predictor import InterventionalOutputLayers
from .regions import Detections, box_features, detect_regions
from .weights import load_state, read_checkpoint

FORMAT = "ciic-detector"
VERSION = 2


@dataclass
class Detector:
    """A plain or interventional Faster R-CNN, with all that is needed to run it elsewhere."""

    cfg: CfgNode
    model: GeneralizedRCNN
    class_names: list[str]
    # Ids of the training images; None for a detector whose training data we do not know.
    trained_on: list[str] | None

    @classmethod
    def open(cls, path: str | Path, cfg: CfgNode, *, allow_pickle: bool = False) -> Self:
        """Any weight file, ours or detectron2's own, under the given config."""
        saved = read_checkpoint(path, allow_pickle=allow_pickle)
        cfg = cfg.clone()
        if saved.get("format") == FORMAT:
            # Both stages are trained from one config, and only the later has its heads.
            cfg.MODEL.ROI_HEADS.NAME = yaml.safe_load(saved["config"])["MODEL"]["ROI_HEADS"]["NAME"]
        if (classifier := saved["model"].get("roi_heads.box_predictor.cls_score.bias")) is not None:
            cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(classifier) - 1
        model = build_detector(cfg)
        load_state(model, saved["model"], path)
        numbers = [str(k) for k in range(cfg.MODEL.ROI_HEADS.NUM_CLASSES)]
        return cls(cfg, model, saved.get("class_names", numbers), saved.get("trained_on"))

    @classmethod
    def load(cls, path: str | Path, device: str = "cpu", *, int8: bool = False) -> Self:
        """A saved `payload`, under the config inside it."""
        return cls.from_payload(read_checkpoint(path), path, device, int8=int8)

    @classmethod
    def from_payload(
        cls, saved: dict[str, Any], path: str | Path, device: str, *, int8: bool = False
    ) -> Self:
        """With `int8` a frozen encoder runs in that, whatever it was trained in."""
        if saved.get("format") != FORMAT:
            raise DetectorInputError(
                f"{path}: bare weights, without a config. Give the detector.pth that "
                "`ciic train-iod` writes, or add --detector-config."
            )
        if saved["version"] > VERSION:
            raise DetectorInputError(
                f"{path}: {FORMAT} version {saved['version']} is newer than this release reads "
                f"({VERSION}). Upgrade CIIC."
            )
        cfg = default_config()
        # The file may come from a detectron2 with more keys than this one.
        cfg.set_new_allowed(True)
        cfg.merge_from_other_cfg(CfgNode(yaml.safe_load(saved["config"])))
        # A copy of its encoder is looked for around OUTPUT_DIR, and the file may have moved.
        cfg.MODEL.DEVICE, cfg.OUTPUT_DIR = device, str(Path(path).resolve().parent)
        if int8:
            cfg.IOD.ENCODER.PRECISION = "int8"
        model = build_detector(cfg)
        load_state(model, saved["model"], path)
        return cls(cfg, model, saved["class_names"], saved["trained_on"])

    def payload(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "config": self.cfg.dump(),
            "model": {name: value.cpu() for name, value in self.model.state_dict().items()},
            "class_names": self.class_names,
            "trained_on": self.trained_on,
        }

    def settings(self) -> dict[str, Any]:
        """What, beside the weights, decides the regions of a photo."""
        cfg = self.cfg
        # Only where they are set, so that other detectors keep their fingerprints.
        optional = {"encoder": cfg.IOD.ENCODER.FINGERPRINT, "objectness": cfg.IOD.OBJECTNESS}
        return {
            **{key: value for key, value in optional.items() if value},
            "size": [cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST],
            "pixels": [cfg.INPUT.FORMAT, list(cfg.MODEL.PIXEL_MEAN), list(cfg.MODEL.PIXEL_STD)],
            "proposals": [cfg.MODEL.RPN.PRE_NMS_TOPK_TEST, cfg.MODEL.RPN.POST_NMS_TOPK_TEST],
            "regions": [cfg.IOD.REGIONS.COUNT, cfg.IOD.REGIONS.NMS_THRESH],
        }

    def switch_off(self) -> bool:
        """Before any photo: classify without Eq. 3's context. False if there is none."""
        predictor = self.model.roi_heads.box_predictor
        if intervenes := isinstance(predictor, InterventionalOutputLayers):
            predictor.prior.zero_()
        return intervenes

    @torch.inference_mode()
    def regions(self, photos: Sequence[Pixels]) -> list[Detections]:
        """The regions of each RGB photo, with boxes in its own pixels."""
        images = [model_input(self.resized(photo), self.cfg.INPUT.FORMAT) for photo in photos]
        # Only equal sizes share a pass: padding would make features depend on batch mates.
        groups = defaultdict(list)
        for index, image in enumerate(images):
            groups[image.shape].append(index)
        found = {}
        wanted = self.cfg.IOD.REGIONS
        for shape, indices in groups.items():
            batch = [images[index] for index in indices]
            detections = detect_regions(self._for_inference, batch, wanted.COUNT, wanted.NMS_THRESH)
            for index, regions in zip(indices, detections, strict=True):
                scale = np.divide(photos[index].shape[1::-1], shape[:0:-1])
                boxes = regions.boxes * regions.boxes.new_tensor([*scale, *scale])
                found[index] = replace(regions, boxes=boxes)
        return [found[index] for index in range(len(photos))]

    @torch.inference_mode()
    def features_in(self, photo: Pixels, boxes: Sequence[Sequence[float]]) -> Tensor:
        """The features [N, D] of given XYXY boxes, in the photo's own pixels."""
        model, resized = self._for_inference, self.resized(photo)
        batch = model.preprocess_image([{"image": model_input(resized, self.cfg.INPUT.FORMAT)}])
        scaled = Boxes(torch.tensor(boxes, device=model.device))
        scaled.scale(*np.divide(resized.shape[1::-1], photo.shape[1::-1]))
        return box_features(model, model.backbone(batch.tensor), [scaled])

    @functools.cached_property
    def _for_inference(self) -> GeneralizedRCNN:
        """Made at the first call of `regions`, which later changes to `model` do not reach."""
        return folded(self.model)

    def resized(self, photo: Pixels) -> Pixels:
        """The photo as the network sees it."""
        (augmentation,) = augmentations(self.cfg, is_train=False)
        resize = augmentation.get_transform(photo)
        if isinstance(resize, ResizeTransform):
            # A very thin photo would be scaled to no pixels at all.
            resize.new_h, resize.new_w = max(1, resize.new_h), max(1, resize.new_w)
        resized: Pixels = resize.apply_image(photo)
        return resized
