"""Train the captioner on stored features: cross-entropy first, then SCST."""

import argparse
import os
import sys
from pathlib import Path

if not __package__:
    # Run as a script: import the package, and keep its modules from shadowing others.
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from captioner.runtime.console import run_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stage", required=True, choices=("xe", "scst"))
    parser.add_argument(
        "--config", default="paper", metavar="F", help="a YAML file or a preset (default: paper)"
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="as in xe.epochs=5")


def run(args: argparse.Namespace) -> None:
    from captioner.config import load_config

    config = load_config(args.config, args.overrides)

    from captioner.training.trainer import train

    best = max(reversed(train(config, args.stage)), key=lambda record: record["scores"]["CIDEr"])
    path = Path(config.out, args.stage, "best.pt")
    if os.environ.get("RANK", "0") == "0":
        print(f"{path}: CIDEr {best['scores']['CIDEr']:.1f} on val, at step {best['step']}")


if __name__ == "__main__":
    command = argparse.ArgumentParser(description=__doc__)
    add_arguments(command)
    sys.exit(run_command(lambda: run(command.parse_intermixed_args())))
