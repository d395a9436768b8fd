"""Fit a judge's probabilities to captions that you have reviewed."""

import argparse
from pathlib import Path

from captioner.errors import InputError

from ..storage.outputs import claim
from .options import add_device, add_judge, add_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--claims", required=True, type=Path, metavar="F", help="a review's file, or one like it")
    add("--images", required=True, type=Path, metavar="DIR", help="the photos")
    add("--out", required=True, type=Path, metavar="F.json", help="for --calibration")
    add_judge(parser)
    add_device(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    out = claim(args.out, [args.claims], overwrite=args.overwrite)
    from ..cleaning.calibrating import fitted, labelled_in
    from ..cleaning.checking import Checker
    from ..judges.calibration import LEAST

    checker = Checker(args.detector, device=args.device, judge=args.judge, endpoint=args.endpoint)
    before = checker.panel.calibration
    calibration = fitted(before.models, list(labelled_in(args.claims, args.images, checker)))
    if not (kinds := list(calibration.kinds)):
        raise InputError(
            f"{args.claims}: no kind of claim has {LEAST} true and {LEAST} false ones. Review more."
        )
    calibration.kinds = before.kinds | calibration.kinds
    calibration.save(out)
    print(f"{args.out}: fitted {', '.join(kinds)}. The other kinds have too few labels, and stay.")
    return 0
