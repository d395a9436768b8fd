"""The detector's and extraction's work for speed.py: R101-FPN, on generated photos of COCO's sizes.

The weights are random, which leaves a pass's cost as it is. Each function returns the work to time.
"""

import itertools
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import AMPTrainer, DefaultTrainer, SimpleTrainer
from detectron2.modeling import GeneralizedRCNN
from detectron2.utils.events import EventStorage
from PIL import Image
from workload import Work

from ciic.runs.folder import RunFolder
from ciic.views import photos as reading
from ciic.views.detector import HOST, DetectorView, load_config
from ciic.views.extraction import View, extract_all
from ciic.views.primary import PrimaryView
from ciic.views.resnets import build_resnet
from ciic.views.settings import PrimaryConfig
from iod.building import build_detector
from iod.config import plain_stage
from iod.datasets import PhotoMapper, make_record, register
from iod.detector import Detector
from iod.dictionary import build_dictionary
from iod.loader import Steps
from iod.trainer import Trainer

CLASSES = [str(k) for k in range(80)]
# COCO's commonest widths and heights, each with its rough share in 100 photos.
SIZES = {(640, 480): 27, (640, 427): 27, (480, 640): 9, (427, 640): 8, (500, 375): 6}
SIZES |= {(500, 333): 4, (612, 612): 4, (640, 360): 4, (640, 512): 4, (375, 500): 4, (640, 300): 3}
_BOXES, _BATCHES = 7, 4


def photo_count(device: torch.device) -> int:
    """For Z and extraction."""
    return 1000 if device.type == "cuda" else 8


class Bench:
    """`overrides` are the detector's KEY VALUE pairs."""

    def __init__(self, device: torch.device, overrides: Sequence[str]) -> None:
        torch.manual_seed(0)
        self.device, self.scratch = device, tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        ours = ["MODEL.DEVICE", str(device), "OUTPUT_DIR", self.scratch.name]
        # So that random weights do not diverge.
        ours += ["SOLVER.BASE_LR", "1e-6", "DATALOADER.NUM_WORKERS", "0"]
        if device.type == "cpu":
            # Stock detectron2's one pass of 16 would not fit a usual machine.
            ours += ["SOLVER.IMS_PER_BATCH", "2"]
        self.cfg = load_config("iod_R101", [*ours, *overrides])
        self.cfg.DATASETS.TRAIN = ("benchmark",)

    def step(self, *, stock: bool) -> Work:
        """Of the plain stage, without the loader, once each batch's shape has been seen."""
        self._write_photos(2 * _BATCHES * self.cfg.SOLVER.IMS_PER_BATCH)
        cfg = plain_stage(self.cfg)
        model, steps = _model(cfg), Steps(cfg, PhotoMapper(cfg, HOST.load_photo, is_train=True))
        # Our loader pins its photos, and detectron2's does not.
        steps.pins &= not stock
        count = _BATCHES if self.device.type == "cuda" else 1
        batches = itertools.cycle(list(itertools.islice(steps, count)))
        if stock:
            kind = AMPTrainer if cfg.SOLVER.AMP.ENABLED else SimpleTrainer
            trainer = kind(model, batches, DefaultTrainer.build_optimizer(cfg, model))
        else:
            trainer = Trainer(cfg, model, HOST)
            trainer.batches = batches

        def work() -> None:
            with EventStorage():
                trainer.run_step()

        for _ in range(count - 1):
            work()
        return work

    def dictionary(self) -> Work:
        """From JPEG files to Z."""
        self._write_photos(photo_count(self.device))
        cfg = plain_stage(self.cfg)
        plain = Detector(cfg, _model(cfg), CLASSES, [])

        def work() -> None:
            (self.folder / "dictionary.pth").unlink(missing_ok=True)
            build_dictionary(self.cfg, plain, HOST)

        return work

    def iod_extraction(self) -> Work:
        return self._extraction(self._view(), "iod")

    def primary_extraction(self) -> Work:
        network = build_resnet(config := PrimaryConfig(), pretrained=False)
        return self._extraction(PrimaryView(config, network, str(self.device)), "primary")

    def one_photo(self, *, stock: bool) -> Work:
        """Of 800 x 1067: detectron2's own inference, or our regions."""
        photo = np.random.randint(256, size=(800, 1067, 3), dtype=np.uint8)
        if not stock:
            view = self._view()
            return lambda: view([photo])
        model = _model(plain_stage(self.cfg)).eval()
        inputs = [{"image": torch.from_numpy(photo).permute(2, 0, 1).contiguous()}]
        return torch.inference_mode()(lambda: model(inputs))

    def _view(self) -> DetectorView:
        model = _model(self.cfg)
        model.roi_heads.box_predictor.set_dictionary(torch.rand(80, 1024), torch.ones(80))
        return DetectorView(Detector(self.cfg, model, CLASSES, []))

    def _extraction(self, view: View, name: str) -> Work:
        """From JPEG files to a merged store."""
        photos, run = self._write_photos(photo_count(self.device)), RunFolder(self.folder / "run")

        def work() -> None:
            # A real run hashes each photo once, so nothing may be remembered.
            reading._content.cache_clear()
            reading._looks.clear()
            extract_all(view, name, photos, run)
            shutil.rmtree(self.folder / "run")

        return work

    def _write_photos(self, count: int) -> dict[str, Path]:
        random, sizes, photos, records = np.random.default_rng(0), list(SIZES), {}, []
        shares = np.array(list(SIZES.values())) / sum(SIZES.values())
        for number in range(count):
            size = sizes[random.choice(len(sizes), p=shares)]
            photos[str(number)] = path = self.folder / f"{number}.jpg"
            # Enlarged noise, which makes a file as large as one of COCO's.
            noise = random.integers(256, size=(size[1] // 4, size[0] // 4, 3), dtype=np.uint8)
            Image.fromarray(noise).resize(size).save(path, quality=90)
            boxes = [
                (random.uniform(10, min(size) / 2, 4).tolist(), (number * _BOXES + k) % 80, False)
                for k in range(_BOXES)
            ]
            records.append(make_record(str(number), str(path), size, boxes))
        register("benchmark", records, CLASSES)
        return photos


def _model(cfg: CfgNode) -> GeneralizedRCNN:
    model = build_detector(cfg)
    for name, value in model.state_dict().items():
        # Random weights need damping to stay finite through 33 blocks.
        if name.endswith(("conv3.norm.weight", "stem.conv1.norm.weight")):
            value.fill_(0.1)
    return model
