"""Show what a caption file or feature store holds, and what would stop training."""

import argparse
import json
from pathlib import Path

from captioner.errors import InputError

from ..storage.outputs import claim
from .options import add_json, add_keys, add_overwrite, add_trained_on, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", type=Path, metavar="PATH", help="a caption file or a feature store")
    add("--images", type=Path, metavar="DIR", help="check that each photo is there and decodes")
    add("--instances", type=Path, metavar="F", help="check these boxes against the captions")
    add("--features", type=Path, action="append", default=[], metavar="F.h5", help="check a store")
    add("--out", type=Path, metavar="F.jsonl", help="also write the captions as a plain file")
    add_keys(parser, results=False)
    add_trained_on(parser)
    add_json(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    import h5py

    from ..formats.captions.keys import Keys
    from ..inspection import inspect_captions, inspect_store

    others = (args.images, args.instances, args.features, args.trained_on)
    if args.path.suffix in (".h5", ".hdf5") or h5py.is_hdf5(args.path):
        if any(others) or args.out:
            raise InputError(
                f"{args.path}: to check a store, inspect the captions with --features."
            )
        report = inspect_store(args.path)
    else:
        inputs = [args.path, args.instances, *args.features]
        out = args.out and claim(args.out, inputs, overwrite=args.overwrite)
        keys = Keys(args.photo_key, args.caption_key)
        report = inspect_captions(args.path, *others, keys, out)
    if args.json:
        print_json(report)
        return int(bool(report["problems"]))
    for key, value in report.items():
        if key in ("notes", "warnings", "problems"):
            print("".join(f"{key[:-1]}: {_printable(line)}\n" for line in value), end="")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            print(f"{key.replace('_', ' ')}: {_printable(text)}")
    return int(bool(report["problems"]))


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)
