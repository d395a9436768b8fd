"""The confounder dictionary Z: the mean RoI feature of each class."""

import itertools
import logging
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.modeling import GeneralizedRCNN
from detectron2.utils import comm
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from .datasets import PhotoMapper, Record, compact
from .detector import Detector
from .host import Host
from .loader import share_memory
from .regions import box_features
from .weights import read_checkpoint

logger = logging.getLogger(__name__)

# A stop loses at most this many photos' work.
SAVE_PHOTOS = 200


def build_dictionary(cfg: CfgNode, plain: Detector, host: Host) -> tuple[Tensor, Tensor]:
    """Z [K, D] over the training photos' true boxes, and each class's number of boxes [K]."""
    records = [record for name in cfg.DATASETS.TRAIN for record in DatasetCatalog.get(name)]
    classes, boxes = len(plain.class_names), torch.tensor([k for r in records for k in _classes(r)])
    photos = _Photos(_sample(records, cfg.IOD.DICTIONARY_PHOTOS), cfg, host)
    is_capped, path = len(photos) < len(records), Path(cfg.OUTPUT_DIR, "dictionary.pth")
    del records
    empty = dict(zip(("sums", "counts"), class_sums(plain.model, [], classes), strict=True))
    state: dict[str, Any] = (
        read_checkpoint(path)["model"] if path.exists() else {**empty, "done": 0}
    )
    rank, size = comm.get_rank(), comm.get_world_size()
    parts = [
        range(len(photos))[k:][:SAVE_PHOTOS] for k in range(state["done"], len(photos), SAVE_PHOTOS)
    ]
    loaded = iter(
        DataLoader(
            photos,
            batch_size=None,
            sampler=[index for part in parts for index in part[rank::size]],
            num_workers=cfg.DATALOADER.NUM_WORKERS,
            collate_fn=list,
            worker_init_fn=share_memory,
            generator=torch.Generator(),
        )
    )
    bar = tqdm(
        desc="detector, dictionary",
        initial=state["done"],
        total=len(photos),
        unit="photo",
        disable=bool(rank),
    )
    with bar:
        for part in parts:
            batches = filter(None, itertools.islice(loaded, len(part[rank::size])))
            for sums, counts in comm.all_gather(class_sums(plain.model, batches, classes)):
                state["sums"] += sums
                state["counts"] += counts
            state["done"] = part.stop
            if comm.is_main_process():
                host.save(state, path)
            bar.update(len(part))
    means = class_means(state["sums"], state["counts"], plain.class_names)
    return means, boxes.bincount(minlength=classes) if is_capped else state["counts"]


@torch.no_grad()
def class_sums(
    model: GeneralizedRCNN, batches: Iterable[list[Record]], classes: int
) -> tuple[Tensor, Tensor]:
    """The sum [K, D] of the features of each class's true boxes, and their number [K]."""
    model.eval()
    width = model.roi_heads.box_head.output_shape.channels
    sums = torch.zeros(classes, width, dtype=torch.float64)
    counts = torch.zeros(classes, dtype=torch.int64)
    for batch in batches:
        truth = [sample["instances"] for sample in batch]
        maps = model.backbone(model.preprocess_image(batch).tensor)
        features = box_features(model, maps, [t.gt_boxes.to(model.device) for t in truth])
        labels = torch.cat([t.gt_classes for t in truth])
        sums.index_add_(0, labels, features.cpu().double())
        counts += labels.bincount(minlength=classes)
    return sums, counts


def class_means(sums: Tensor, counts: Tensor, class_names: Sequence[str]) -> Tensor:
    if absent := [name for name, count in zip(class_names, counts, strict=True) if not count]:
        logger.warning("No training box, so a zero dictionary entry, for: %s", ", ".join(absent))
    return (sums / counts.clamp_min(1)[:, None]).float()


def _classes(record: Record) -> list[int]:
    return [box["category_id"] for box in record["annotations"] if not box.get("iscrowd")]


def _sample(records: list[Record], most: int) -> list[Record]:
    """The classes take turns to choose a photo, so that the rare ones keep all of theirs."""
    if not 0 < most < len(records):
        return records
    having = defaultdict(list)
    for index in random.Random(0).sample(range(len(records)), len(records)):
        for label in set(_classes(records[index])):
            having[label].append(index)
    turns = itertools.zip_longest(*sorted(having.values(), key=len))
    chosen = dict.fromkeys(index for turn in turns for index in turn if index is not None)
    return [records[index] for index in sorted(itertools.islice(chosen, most))]


class _Photos(Dataset[list[Record]]):
    """Each as a batch of one, which is empty if the photo cannot be read."""

    def __init__(self, records: list[Record], cfg: CfgNode, host: Host) -> None:
        self.records = compact(records)
        self.mapper = PhotoMapper(cfg, host.load_photo, is_train=False, skips=True)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> list[Record]:
        return list(filter(None, [self.mapper(self.records[index])]))
