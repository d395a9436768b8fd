"""Train a captioner in float32 and in bfloat16, and print their paired val scores as JSON.

python benchmarks/bfloat16.py --run RUN --captions F --instances F [--seeds 1 2 3]

RUN holds the features. Where the processor lacks bfloat16, products of bfloat16 numbers are summed
in float32 and then rounded, as its instructions would do. Search is in float32 for both.
"""

import argparse
import contextlib
import json
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from captioner.config import load_config
from captioner.generation.decoding import Decoding
from captioner.generation.stored import caption_images
from captioner.metrics import evaluate
from captioner.runtime.devices import has_bfloat16
from captioner.training.trainer import train
from ciic.evaluation.score_files import read_chair
from ciic.formats.annotations import read_splits
from ciic.runs.loading import load_store_captioner
from ciic.study.statistics import measure, summarise

PRODUCTS = {torch.ops.aten.mm.default, torch.ops.aten.addmm.default, torch.ops.aten.bmm.default}


class Emulated(TorchDispatchMode):
    """torch's own fallback is too slow to train with."""

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in PRODUCTS and args[0].dtype == torch.bfloat16:
            return func(*(each.float() for each in args), **kwargs or {}).bfloat16()
        return func(*args, **kwargs or {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--run", "--captions", "--instances"):
        parser.add_argument(name, required=True, type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    splits = read_splits(args.captions)
    references = {image.id: image.captions for image in splits["val"]}
    chair = read_chair(args.instances, splits["val"], "corrected")
    settings = [f"data.captions={args.captions}", f"data.instances={args.instances}", "device=cpu"]
    settings += [f"data.primary={args.run}/features/primary.h5", "data.iod=null", "model.uft=false"]
    settings += ["decode.consensus=samples"]
    runs: dict[str, list[Any]] = {"float32": [], "bfloat16": []}
    for seed in args.seeds:
        for precision, tallies in runs.items():
            out = args.run / f"{precision}-{seed}"
            own = [f"precision={precision}", f"seed={seed}", f"out={out}"]
            emulate = precision == "bfloat16" and not has_bfloat16(torch.device("cpu"))
            with Emulated() if emulate else contextlib.nullcontext():
                train(load_config("siglip", [*settings, *own]), "xe", splits)
            results = caption_images([load_store_captioner(out)], splits["val"], Decoding())
            tallies.append(evaluate(results, references, ["cider", "chair"], chair=chair).tallies)
    print(json.dumps(summarise({name: measure(each) for name, each in runs.items()}), indent=1))


if __name__ == "__main__":
    main()
