"""For someone's own detectron2 trainer: a hook that builds Z before the first step."""

import logging
from collections.abc import Iterable
from typing import Self

import torch
from detectron2.config import CfgNode
from detectron2.data import (
    DatasetMapper,
    build_detection_test_loader,
    detection_utils,
    get_detection_dataset_dicts,
)
from detectron2.engine import HookBase
from detectron2.utils import comm
from tqdm import tqdm

from .datasets import Record
from .dictionary import class_means, class_sums, knows_its_entries
from .errors import DetectorInputError
from .predictor import InterventionalOutputLayers

logger = logging.getLogger(__name__)


class DictionaryHook(HookBase):
    """The model must hold a trained plain detector's weights by then. A resumed one keeps its Z.

    `batches` pass once over this process's share of the training photos, with their "instances".
    """

    def __init__(self, batches: Iterable[list[Record]]) -> None:
        self.batches = batches

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        """Over DATASETS.TRAIN, at the size of inference and without random changes."""
        steady = detection_utils.build_augmentation(cfg, is_train=False)
        mapper = DatasetMapper(is_train=True, augmentations=steady, image_format=cfg.INPUT.FORMAT)
        records, workers = (
            get_detection_dataset_dicts(cfg.DATASETS.TRAIN),
            cfg.DATALOADER.NUM_WORKERS,
        )
        return cls(build_detection_test_loader(records, mapper=mapper, num_workers=workers))

    def before_train(self) -> None:
        model = getattr(self.trainer.model, "module", self.trainer.model)
        predictor = model.roi_heads.box_predictor
        if not isinstance(predictor, InterventionalOutputLayers):
            raise DetectorInputError(
                "DictionaryHook needs the interventional head. Set MODEL.ROI_HEADS.NAME to "
                "InterventionalROIHeads."
            )
        if predictor.ready:
            return
        modes = {module: module.training for module in model.modules()}
        batches = tqdm(self.batches, "dictionary Z", disable=not comm.is_main_process())
        parts = comm.all_gather(class_sums(model, batches, predictor.num_classes))
        for module, training in modes.items():
            module.training = training
        sums, counts = (torch.stack(each).sum(dim=0) for each in zip(*parts, strict=True))
        if not counts.any():
            raise DetectorInputError("DictionaryHook found no box in its batches.")
        means = class_means(sums, counts, list(map(str, range(len(counts)))))
        predictor.set_dictionary(means, counts)
        if not knows_its_entries(predictor):
            logger.warning(
                "The classifier misses most of Z's own entries. Z means little unless "
                "MODEL.WEIGHTS is a plain detector that was trained on these classes."
            )
