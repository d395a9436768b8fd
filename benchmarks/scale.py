"""Start-up time, memory and reading speed on generated data of COCO's size. Linux only.

python benchmarks/scale.py --scratch DIR
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from captioner.config import load_config
from captioner.data.batches import Batches, Targets, Views, plan_batches
from captioner.data.store import Provenance, Regions
from captioner.data.store_writer import StoreWriter
from captioner.data.vocabulary import Vocabulary
from captioner.training.step import Stepper
from captioner.training.trainer import train
from ciic.formats.annotations import read_splits

IMAGES, HELD_OUT, WORDS, CLASSES = 123_287, 5000, 27_000, 80
REGIONS = {"primary": 36, "iod": 100}
NARROW, FULL = {"primary": 16, "iod": 16}, {"primary": 2048, "iod": 1024}
READ_IMAGES = 5000


def generate(folder: Path, images: int, widths: dict[str, int]) -> list[str]:
    """Karpathy's file, with all its fields, and both stores. Returns the settings that use them."""
    random, held_out = np.random.default_rng(0), images * HELD_OUT // IMAGES
    # With this tail, about 10,000 words pass the paper's threshold, as in COCO.
    odds = np.arange(1, WORDS + 1) ** -1.47
    drawn = iter(random.choice(WORDS, (5 * images, 14), p=odds / odds.sum()))
    with (folder / "captions.json").open("w") as file:
        for n in range(images):
            captions = [
                [f"w{k:03}" for k in next(drawn)[: random.integers(7, 15)]] for _ in range(5)
            ]
            entry = {
                "filepath": "train2014",
                "filename": f"COCO_train2014_{n:012}.jpg",
                "imgid": n,
                "cocoid": n,
                "sentids": list(range(5 * n, 5 * n + 5)),
                "split": "val" if n < held_out else "test" if n < 2 * held_out else "train",
                "sentences": [
                    {"tokens": words, "raw": " ".join(words) + ".", "imgid": n, "sentid": 5 * n + k}
                    for k, words in enumerate(captions)
                ],
            }
            file.write((", " if n else '{"images": [') + json.dumps(entry))
        file.write("]}")
    for view, count in REGIONS.items():
        names = tuple(map(str, range(CLASSES))) * (view == "iod")
        writer = StoreWriter(folder / f"{view}.h5", Provenance(view, "noise", names))
        features, boxes = random.random((count, widths[view]), np.float32), np.zeros((count, 4))
        for n in range(images):
            labels = random.integers(CLASSES, size=count) if names else None
            writer.add(str(n), Regions(features, boxes, (640, 480), None, labels))
        writer.finish()
    return [f"data.captions={folder / 'captions.json'}"] + [
        f"data.{view}={folder / view}.h5" for view in REGIONS
    ]


def first_step(stage: str, settings: list[str]) -> None:
    """In a process of its own: train until the first step has ended, and print times and memory."""
    take_step = Stepper.__call__

    def report(*arguments: object) -> None:
        began = time.time()
        take_step(*arguments)  # type: ignore[arg-type]
        # Not ru_maxrss, which starts at the parent's.
        peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        print(json.dumps([began, time.time(), peak]), flush=True)
        os._exit(0)

    Stepper.__call__ = report  # type: ignore[assignment,method-assign]
    train(load_config("paper", [*settings, "graphs=false"]), stage)


def start_up(stage: str, settings: list[str]) -> dict[str, float]:
    start = time.time()
    command = [sys.executable, __file__, "--first-step", stage, *settings]
    began, ended, peak = json.loads(subprocess.check_output(command))
    return {
        "start_s": round(began - start, 1),
        "first_step_done_s": round(ended - start, 1),
        "peak_gb": round(peak / 1e9, 2),
    }


def both_stages(folder: Path, images: int) -> dict[str, object]:
    settings = [*generate(folder, images, NARROW), f"out={folder / 'run'}"]
    report = {"captions": 5 * images, "xe": start_up("xe", settings)}
    # SCST needs a model to start from: one step, validated on one image.
    config = load_config("paper", [*settings, "xe.max_steps=1"])
    splits = read_splits(config.data.captions)
    train(config, "xe", {**splits, "val": splits["val"][:1]})
    del splits
    return report | {"scst": start_up("scst", settings)}


def images_per_second(folder: Path) -> int:
    """Shuffled XE batches at full width, in one process, from a warm cache."""
    config = load_config("paper", generate(folder, READ_IMAGES, FULL))
    images = read_splits(config.data.captions)["train"]
    vocabulary = Vocabulary.build((caption for i in images for caption in i.tokenized), 1)
    batches = Batches(images, Views(config), Targets(images, vocabulary, config.data.word_limit()))
    for epoch in range(2):
        start = time.perf_counter()
        plan = plan_batches(len(images), config.xe.batch_size, (0, epoch))
        count = sum(len(batch.images) for batch in batches.load(plan, 0, torch.device("cpu")))
    return round(count / (time.perf_counter() - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", type=Path, help="a folder with 5 GB free")
    parser.add_argument("--first-step", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.first_step:
        first_step(args.first_step[0], args.first_step[1:])
    report: dict[str, object] = {"cores": os.cpu_count()}
    for images in (IMAGES // 10, IMAGES // 2, IMAGES):
        with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
            report[f"{images} images"] = both_stages(Path(folder), images)
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        report["full_width_images_per_s"] = images_per_second(Path(folder))
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
