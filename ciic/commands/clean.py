"""Delete a finished run's features and training state. It still captions, but cannot train on."""

import argparse
from pathlib import Path

from ..runs.folder import RunFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("--dry-run", action="store_true", help="only list what would go")


def run(args: argparse.Namespace) -> None:
    from ..runs.cleaning import clean

    removed = clean(RunFolder(args.run), dry_run=args.dry_run)
    for path in dict.fromkeys(p.parent if p.suffix == ".npy" else p for p in removed):
        print(path)
    print(f"{'Would free' if args.dry_run else 'Freed'} {sum(removed.values()) / 1e6:.1f} MB")
