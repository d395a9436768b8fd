"""Write a run as one safetensors file, which captions and fine-tunes without the run."""

import argparse
from pathlib import Path

from captioner.errors import InputError

from .options import add_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, metavar="RUN", help="a run folder")
    add("--out", required=True, type=Path, metavar="F.safetensors", help="the file to write")
    captions = parser.add_mutually_exclusive_group().add_argument
    captions(
        "--with-captions", action="store_true", help="keep the training captions, for consensus"
    )
    captions("--no-captions", action="store_true", help="leave them out, which is the default")
    add("--half", action="store_true", help="the captioner in float16; a few captions may change")
    add("--with-encoder", action="store_true", help="hold the encoder too, to need no network")
    add_overwrite(parser, "out")


def run(args: argparse.Namespace) -> None:
    if args.out.suffix != ".safetensors":
        raise InputError(f"{args.out}: the name must end in .safetensors.")
    from ..runs.export import export

    options = {"half": args.half, "with_encoder": args.with_encoder}
    export(args.model, args.out, captions=args.with_captions, **options)
    print(f"{args.out}: {args.out.stat().st_size / 1e6:.1f} MB")
