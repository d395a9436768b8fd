"""The training loader. Each step's photos and their augmentation follow from the seed alone."""

import gc
import itertools
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import get_detection_dataset_dicts
from detectron2.data.samplers import RepeatFactorTrainingSampler, TrainingSampler
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from .datasets import PhotoMapper, Record, compact
from .errors import DetectorInputError

_TRIES = 100


def seed_for(*occasion: object) -> int:
    return zlib.crc32(repr(occasion).encode())


def share_memory(_: int) -> None:
    """In a forked worker, the garbage collector would touch, and so copy, all of its parent's."""
    gc.freeze()


class Steps(Dataset[list[Record]]):
    """This process's batches. detectron2's own loader cannot go on from the middle of a run."""

    def __init__(self, cfg: CfgNode, mapper: PhotoMapper) -> None:
        options, processes = cfg.DATALOADER, comm.get_world_size()
        if cfg.SOLVER.IMS_PER_BATCH % processes:
            raise DetectorInputError(f"SOLVER.IMS_PER_BATCH must divide by the {processes} GPUs.")
        records = get_detection_dataset_dicts(
            cfg.DATASETS.TRAIN, filter_empty=options.FILTER_EMPTY_ANNOTATIONS
        )
        self.records, self.factors = compact(records), None
        self.wide = np.array([r["width"] > r["height"] for r in records])
        self.wide &= options.ASPECT_RATIO_GROUPING
        if options.SAMPLER_TRAIN == "RepeatFactorTrainingSampler":
            self.factors = RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(
                records, options.REPEAT_THRESHOLD
            )
        self.options, self.mapper, self.size = (
            options,
            mapper,
            cfg.SOLVER.IMS_PER_BATCH // processes,
        )
        seed = cfg.SEED if cfg.SEED >= 0 else int(comm.shared_random_seed())
        # Each stage has an order of its own.
        self.seed = seed_for(seed, Path(cfg.OUTPUT_DIR).name)
        self.rank, self.first = comm.get_rank(), 0
        self.pins = torch.device(cfg.MODEL.DEVICE).type == "cuda"

    def __getitem__(self, step: tuple[int, Sequence[int]]) -> list[Record]:
        number, indices = step
        # detectron2's augmentations draw from NumPy's global generator.
        np.random.seed(seed_for(self.seed, self.rank, number))
        return [self._readable(index) for index in indices]

    def __iter__(self) -> Iterator[list[Record]]:
        """From the step `first`, as it stands when the first batch is asked for."""
        plan: Any = itertools.islice(enumerate(self._plan()), self.first, None)
        yield from DataLoader(
            self,
            batch_size=None,
            sampler=plan,
            num_workers=self.options.NUM_WORKERS,
            collate_fn=list,
            worker_init_fn=share_memory,
            generator=torch.Generator(),
            pin_memory=self.pins,
        )

    def _plan(self) -> Iterator[list[int]]:
        seed, wide = seed_for(self.seed, "order"), self.wide.tolist()
        if self.factors is None:
            sampler = TrainingSampler(len(self.records), seed=seed)
        else:
            sampler = RepeatFactorTrainingSampler(self.factors, seed=seed)
        waiting: list[list[int]] = [[], []]
        for index in map(int, sampler):
            waiting[wide[index]].append(index)
            if len(waiting[wide[index]]) == self.size:
                yield waiting[wide[index]]
                waiting[wide[index]] = []

    def _readable(self, index: int) -> Record:
        for _ in range(_TRIES):
            if (mapped := self.mapper(self.records[index])) is not None:
                return mapped
            index = np.random.randint(len(self.records))
        raise DetectorInputError(f"{_TRIES} training photos in a row cannot be read. See above.")
