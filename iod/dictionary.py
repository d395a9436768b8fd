"""The confounder dictionary Z: the mean RoI feature of each class."""

import contextlib
import itertools
import logging
import os
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.modeling import GeneralizedRCNN
from detectron2.utils import comm
from torch import Tensor
from tqdm import tqdm

from .datasets import PhotoMapper, Record
from .detector import Detector
from .host import Host
from .passes import shared_passes
from .predictor import InterventionalOutputLayers
from .regions import features_of_boxes
from .weights import read_checkpoint

logger = logging.getLogger(__name__)

# Each process sorts so many photos into passes. A stop loses at most that much of its work.
SAVE_PHOTOS = 200


def build_dictionary(cfg: CfgNode, plain: Detector, host: Host) -> tuple[Tensor, Tensor]:
    """Z [K, D] over the training photos' true boxes, and each class's number of boxes [K]."""
    records = [record for name in cfg.DATASETS.TRAIN for record in DatasetCatalog.get(name)]
    classes, boxes = len(plain.class_names), torch.tensor([k for r in records for k in _classes(r)])
    photos, model = _sample(records, cfg.IOD.DICTIONARY_PHOTOS), plain.for_inference
    is_capped, path = len(photos) < len(records), Path(cfg.OUTPUT_DIR, "dictionary.pth")
    empty = dict(zip(("sums", "counts"), class_sums(model, [], classes), strict=True))
    state: dict[str, Any] = (
        read_checkpoint(path)["model"] if path.exists() else {**empty, "done": 0}
    )
    rank, processes = comm.get_rank(), comm.get_world_size()
    size = SAVE_PHOTOS * processes
    parts = [photos[start : start + size] for start in range(state["done"], len(photos), size)]
    mapper = PhotoMapper(cfg, host.load_photo, is_train=False, skips=True)
    bar = tqdm(
        desc="detector, dictionary",
        initial=state["done"],
        total=len(photos),
        unit="photo",
        disable=bool(rank),
    )
    with bar, _decoding_threads() as threads:
        # Each part is begun before the one ahead of it is used, so the device need not wait.
        begun = (threads.map(mapper, part[rank::processes]) for part in [*parts, []])
        for part, (ours, _) in zip(parts, itertools.pairwise(begun), strict=True):
            batch = [record for record in ours if record is not None]
            for sums, counts in comm.all_gather(class_sums(model, [batch], classes)):
                state["sums"] += sums
                state["counts"] += counts
            state["done"] += len(part)
            if comm.is_main_process():
                host.save(state, path)
            bar.update(len(part))
    means = class_means(state["sums"], state["counts"], plain.class_names)
    return means, boxes.bincount(minlength=classes) if is_capped else state["counts"]


@contextlib.contextmanager
def _decoding_threads() -> Iterator[ThreadPoolExecutor]:
    threads = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        yield threads
    finally:
        threads.shutdown(cancel_futures=True)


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
        for places in shared_passes(model, [record["image"] for record in batch]):
            truth = [batch[place]["instances"] for place in places]
            features = features_of_boxes(
                model,
                [batch[place]["image"] for place in places],
                [each.gt_boxes.to(model.device) for each in truth],
            )
            labels = torch.cat([each.gt_classes for each in truth])
            sums.index_add_(0, labels, features.cpu().double())
            counts += labels.bincount(minlength=classes)
    return sums, counts


@torch.no_grad()
def knows_its_entries(predictor: InterventionalOutputLayers) -> bool:
    """Whether the old classifier takes most entries of Z for their own class."""
    entries = predictor.dictionary
    guesses = predictor.cls_score(entries)[:, :-1].argmax(dim=1)
    is_right = guesses == torch.arange(len(entries), device=entries.device)
    # A class without boxes has zeros.
    return bool(is_right[entries.any(dim=1)].float().mean() >= 0.5)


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
