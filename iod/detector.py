"""A trained detector as one file, and its use on photos."""

import functools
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
from .datasets import Pixels, augmentations
from .errors import DetectorInputError
from .folding import folded
from .passes import in_float16, shared_passes
from .predictor import InterventionalOutputLayers
from .regions import Detections, detect_regions, features_of_boxes
from .weights import in_plain_layout, load_state, read_checkpoint

FORMAT = "ciic-detector"
VERSION = 2


def saved_config(saved: dict[str, Any], path: str | Path) -> CfgNode:
    """The config inside a `payload`."""
    if saved["version"] > VERSION:
        raise DetectorInputError(
            f"{path}: {FORMAT} version {saved['version']} is newer than this release reads "
            f"({VERSION}). Upgrade CIIC."
        )
    cfg = default_config()
    # The file may come from a detectron2 with more keys than this one.
    cfg.set_new_allowed(True)
    cfg.merge_from_other_cfg(CfgNode(yaml.safe_load(saved["config"])))
    return cfg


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
        cfg = saved_config(saved, path)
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
            "model": in_plain_layout(dict(self.model.state_dict())),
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
        """The regions of each RGB photo, on the CPU, with boxes in its own pixels."""
        model, wanted = self.for_inference, self.cfg.IOD.REGIONS
        images, found = list(map(self._as_input, photos)), {}
        for places in shared_passes(model, images):
            batch = [self._on_device(images[place]) for place in places]
            work = functools.partial(detect_regions, model, batch, wanted.COUNT, wanted.NMS_THRESH)
            for place, regions in zip(places, in_float16(model, work), strict=True):
                regions = Detections(**{k: each.cpu() for k, each in vars(regions).items()})
                scale = np.divide(photos[place].shape[1::-1], images[place].shape[:0:-1])
                boxes = regions.boxes * regions.boxes.new_tensor([*scale, *scale])
                found[place] = replace(regions, boxes=boxes)
        return [found[place] for place in range(len(photos))]

    @torch.inference_mode()
    def features_in(self, photo: Pixels, boxes: Sequence[Sequence[float]]) -> Tensor:
        """The features [N, D] of given XYXY boxes, in the photo's own pixels."""
        model, image = self.for_inference, self._as_input(photo)
        scaled = Boxes(torch.tensor(boxes, device=model.device))
        scaled.scale(*np.divide(image.shape[:0:-1], photo.shape[1::-1]))
        return features_of_boxes(model, [self._on_device(image)], [scaled])

    def _as_input(self, photo: Pixels) -> Tensor:
        """RGB [3, H, W], on the photo's own memory. Reordering that takes a CPU milliseconds."""
        return torch.from_numpy(self.resized(photo)).permute(2, 0, 1)

    def _on_device(self, image: Tensor) -> Tensor:
        image = image.to(self.model.device)
        return image.flip(0) if self.cfg.INPUT.FORMAT == "BGR" else image

    @functools.cached_property
    def for_inference(self) -> GeneralizedRCNN:
        """Made at its first use, which later changes to `model` do not reach."""
        return folded(self.model)

    def resized(self, photo: Pixels) -> Pixels:
        """The photo as the network sees it."""
        (augmentation,) = augmentations(self.cfg, is_train=False)
        resize = augmentation.get_transform(photo)
        if isinstance(resize, ResizeTransform):
            # A very thin photo would be scaled to no pixels at all.
            resize.new_h, resize.new_w = max(1, resize.new_h), max(1, resize.new_w)
            if (resize.new_h, resize.new_w) != photo.shape[:2]:
                photo = resize.apply_image(photo)
        # Contiguous and writable, as torch needs it.
        return np.require(photo, requirements=["C", "W"])
