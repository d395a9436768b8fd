"""Train and caption on this machine's GPU, compare with the CPU, and write a report to send us."""

import argparse
from pathlib import Path

from captioner.errors import InputError

from ..storage.outputs import claim
from .options import add_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", default="cuda", help="cuda (the default), or cpu to try the checks themselves")
    add("--out", type=Path, default=Path("gpu-check.txt"), metavar="F", help="default: %(default)s")
    add("--quick", action="store_true", help="a few steps of each, too few to judge learning")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    import torch

    from captioner.runtime.devices import choose_device

    from ..checkup.report import run_checks

    out = claim(args.out, overwrite=args.overwrite)
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        cause = "sees no GPU. Check nvidia-smi" if torch.version.cuda else "is a CPU build"
        raise InputError(
            f"torch {torch.__version__} {cause}. docs/development.md says how to get the CUDA "
            "builds; --device cpu (`make gpu-check DEVICE=cpu`) runs the checks without."
        )
    passed = run_checks(out, choose_device(args.device), quick=args.quick)
    print(f"Report: {args.out}")
    return int(not passed)
