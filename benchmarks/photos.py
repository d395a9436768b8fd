"""Photos a second of `verify` and `caption`, once their models are loaded.

python benchmarks/photos.py --device cuda
python benchmarks/photos.py --device cpu --gpu-batches --photos FOLDER --count 64

--gpu-batches takes a large GPU's batches on a CPU. It gives the judge's passes, and the main
thread's own work outside the networks, which is what limits a GPU.
Without --photos it draws scenes. `verify` gets one of our captions of Flickr8k for each photo.
"""

import argparse
import contextlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from PIL import Image
from transformers import Cache

from captioner.generation import search, steps
from captioner.runtime.devices import choose_device
from captioner.runtime.memory import keep_freed_memory
from captioner.runtime.processes import Group
from ciic.captioning.jobs import Job
from ciic.captioning.opening import open_captioner
from ciic.cleaning.checking import Checker
from ciic.cleaning.claims.parser import parse
from ciic.cleaning.verification import Verification
from ciic.formats.captions.keys import Keys
from ciic.judges import local_chat
from ciic.scenes import write_scenes
from ciic.views.encoders.network import Preprocessing
from ciic.views.photos import find_photos

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
CAPTIONS = Path(__file__).with_name("flickr8k") / "results.json"
_WARM_UP = 8
# Beside its modules, a network has these parts, which are made of a device's kernels.
_KERNELS = [(search, "beam_step"), (search, "memory_of"), (steps.State, "select")]
_KERNELS += [(Preprocessing, "inputs"), (Cache, "reorder_cache")]

Work = Callable[[list[Path]], None]


class Clock:
    """The main thread's processor time, apart from that inside networks."""

    def __init__(self) -> None:
        self.depth, self.inside, self.judge_passes = 0, 0.0, 0

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            start, self.depth = time.thread_time(), self.depth + 1
            try:
                return function(*arguments, **options)
            finally:
                self.depth -= 1
                self.inside += 0 if self.depth else time.thread_time() - start

        return timed

    def count_pass(self, *_: object) -> None:
        self.judge_passes += 1

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for owner, name in [(torch.nn.Module, "__call__"), *_KERNELS]:
                stack.enter_context(
                    mock.patch.object(owner, name, self.around(getattr(owner, name)))
                )
            yield


def verifying(args: argparse.Namespace, clock: Clock) -> Work:
    checker, device = Checker(device=args.device), choose_device(args.device)
    panel: Any = checker.panel
    panel.judge.model.network.register_forward_hook(clock.count_pass)
    if args.gpu_batches:
        panel.batch_size = panel.detector.network._batch_size = 64
        local_chat._ON_CPU = local_chat._Sizes(64, 512, local_chat._PADDING_ON_GPU)
    captions = [row["caption"] for row in json.loads(CAPTIONS.read_text())]

    def work(photos: list[Path]) -> None:
        results = {photo.name: captions[k % len(captions)] for k, photo in enumerate(photos)}
        job = Verification(results, photos[0].parent, Keys(), Group(device), drops=None)
        for _, _, record in job.records(checker):
            json.dumps(record)

    return work


def captioning(model: str | None, args: argparse.Namespace, folder: Path) -> Work:
    captioner: Any = open_captioner(model, args.device).ready()
    if args.gpu_batches:
        captioner.batch_size = 128
        for view in () if model else captioner.model.views.values():
            view.batch_size = 32

    def work(photos: list[Path]) -> None:
        out = Path(tempfile.mkdtemp(dir=folder), "captions.jsonl")
        with Job(captioner, out, None, txt=False, overwrite=False) as job:
            list(job.run(lambda: map(str, photos), Group(choose_device(args.device))))

    return work


def measured(work: Work, photos: list[Path], clock: Clock, *, profile: bool) -> dict[str, float]:
    work(photos[-_WARM_UP:])
    photos, clock.judge_passes = photos[:-_WARM_UP], 0
    with clock.running() if profile else contextlib.nullcontext():
        start, own_start = time.perf_counter(), time.thread_time()
        work(photos)
        seconds, own = time.perf_counter() - start, time.thread_time() - own_start - clock.inside
    found = {"photos a second": round(len(photos) / seconds, 2)}
    if profile:
        found["own ms a photo"] = round(1000 * own / len(photos), 2)
    return found | ({"judge's passes": clock.judge_passes} if clock.judge_passes else {})


def drawn(folder: Path, count: int) -> list[Path]:
    """As large as COCO's photos, and as JPEG."""
    scenes = write_scenes(folder / "scenes", {"train": count, "val": 0, "test": 0})
    (photos := folder / "photos").mkdir()
    for scene in find_photos(scenes.images):
        Image.open(scene).resize((640, 480)).save(photos / f"{scene.stem}.jpg", quality=95)
    return find_photos(photos)


def main(args: argparse.Namespace, folder: Path) -> None:
    keep_freed_memory()
    count = args.count + _WARM_UP
    photos = find_photos(args.photos)[:count] if args.photos else drawn(folder, count)
    # The parser is the one thing that should come from the usual cache.
    list(parse([]))
    os.environ["CIIC_CACHE"] = str(folder / "cache")
    tasks: dict[str, Callable[[Clock], Work]] = {
        "verify": lambda clock: verifying(args, clock),
        "starter": lambda _: captioning(None, args, folder),
        "smolvlm": lambda _: captioning(SMOLVLM, args, folder),
    }
    found = {}
    for name in args.only.split(","):
        clock = Clock()
        found[name] = measured(tasks[name](clock), photos, clock, profile=args.gpu_batches)
    print(json.dumps(found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder with photos right inside it")
    parser.add_argument("--count", type=int, default=512)
    parser.add_argument("--only", default="verify,starter,smolvlm")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--gpu-batches", action="store_true")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
