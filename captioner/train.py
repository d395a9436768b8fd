"""Train the captioner on stored features: cross-entropy first, then SCST."""

import argparse
import os
import sys
from pathlib import Path

if not __package__:
    # Run as a script: import the package, and keep its modules from shadowing others.
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from captioner.runtime.console import run_script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stage", required=True, choices=("xe", "scst"))
    parser.add_argument(
        "--config",
        metavar="F",
        help="a YAML file or a preset (default: paper; for scst, the XE run's settings)",
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="as in xe.epochs=5")


def run(args: argparse.Namespace) -> None:
    from captioner.training.stage_settings import stage_config
    from captioner.training.start import xe_score
    from captioner.training.trainer import train

    config = stage_config(args.stage, args.config, args.overrides)
    best = max(reversed(train(config, args.stage)), key=lambda each: each["scores"][config.select])
    path, score = Path(config.out, args.stage, "best.pt"), best["scores"][config.select]
    if os.environ.get("RANK", "0") == "0":
        print(f"{path}: {config.select} {score:.1f} on val, at step {best['step']}")
        if args.stage == "scst" and (before := xe_score(config)) is not None and before > score:
            print(f"That is below the XE model's {before:.1f}, so the run keeps using that one.")


if __name__ == "__main__":
    sys.exit(run_script(__doc__, add_arguments, run))
