"""The memory of the paper's detector in training, on photos of 800 x 1333, the largest it takes.

python benchmarks/detector_memory.py [KEY VALUE ...]     # as in IOD.PASS_SIZE 0

On a GPU it is measured. On a CPU it is an estimate: what one pass keeps for its gradients.
"""

import sys
import tempfile
import time

import numpy as np
import torch
from detectron2.utils.events import EventStorage

from ciic.views.detector import HOST, load_config
from iod.building import build_detector
from iod.config import plain_stage
from iod.datasets import make_record, register
from iod.trainer import Trainer


def main(scratch: str) -> None:
    cfg = plain_stage(load_config("iod_R101", ["INPUT.MIN_SIZE_TRAIN", "(800,)", *sys.argv[1:]]))
    cfg.OUTPUT_DIR, cfg.DATASETS.TRAIN, cfg.DATALOADER.NUM_WORKERS = scratch, ("large",), 0
    boxes = [((60 * k, 30 * k, 300, 200), k, False) for k in range(15)]
    register("large", [make_record("0", "", (1333, 800), boxes)], list(map(str, range(80))))
    model, photo = build_detector(cfg), np.random.randint(256, size=(800, 1333, 3), dtype=np.uint8)
    for name, value in model.state_dict().items():
        # Random weights need damping to stay finite through 33 blocks.
        if name.endswith(("conv3.norm.weight", "stem.conv1.norm.weight")):
            value.fill_(0.1)
    trainer = Trainer(cfg, model, HOST._replace(load_photo=lambda _: photo))
    with EventStorage():
        if model.device.type == "cuda":
            for trainer.iter in range(6):
                start = time.perf_counter()
                trainer.run_step()
            held = torch.cuda.max_memory_allocated() / 1e9, torch.cuda.max_memory_reserved() / 1e9
            print("{:.1f} GB used, {:.1f} GB reserved,".format(*held), end=" ")
            print(f"{time.perf_counter() - start:.2f} s a step")
            return
        sizes = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            model(next(trainer.batches)[: cfg.IOD.PASS_SIZE or None])
        print(f"An estimate: one pass keeps {sum(sizes.values()) / 1e9:.1f} GB, in float32")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
