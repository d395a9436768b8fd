"""Draw simple scenes, take them through every stage and caption unseen ones, offline."""

import argparse
from pathlib import Path

from .options import add_overrides, require_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", default="runs/demo", metavar="RUN", help="default: %(default)s")
    parser.add_argument(
        "--scenes", type=int, default=1500, help="to train on (default: %(default)s)"
    )
    add_overrides(parser, "as for `ciic fit`")


def run(args: argparse.Namespace) -> None:
    from ..scenes.demo import run_demo

    require_count("--scenes", args.scenes, 1_000_000)
    print(run_demo(Path(args.out), args.scenes, args.overrides))
