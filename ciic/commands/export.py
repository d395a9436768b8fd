"""Write a run as one safetensors file, which captions and fine-tunes without the run."""

import argparse
import shlex
from pathlib import Path

from captioner.errors import InputError, listing

from ..storage.outputs import claim
from .options import add_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, metavar="RUN", help="a run folder")
    add("--out", required=True, type=Path, metavar="F.safetensors", help="the file to write")
    add("--hub", action="store_true", help="--out is a folder, with a model card, for `hf upload`")
    add("--with-captions", action="store_true", help="keep the training captions, for consensus")
    add("--half", action="store_true", help="the captioner in float16; a few captions may change")
    add("--with-encoder", action="store_true", help="hold the encoder too, to need no network")
    add(
        "--with-hashes",
        action="store_true",
        help="keep perceptual hashes of the training photos, which give a rough sketch of each",
    )
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    if args.hub and (args.out.is_file() or args.out.suffix == ".safetensors"):
        raise InputError(f"{args.out}: with --hub, --out is a folder. Give a folder's name.")
    if not args.hub and args.out.suffix != ".safetensors":
        raise InputError(f"{args.out}: the name must end in .safetensors. For a folder, add --hub.")
    from ..runs.export import export
    from ..runs.hub import CARD_FILE, CONFIG_FILE, MODEL_FILE, write_description

    names = MODEL_FILE, CARD_FILE, CONFIG_FILE
    files = [args.out / name for name in names] if args.hub else [args.out]
    # An upload would publish whatever else lies there.
    if others := sorted(path.name for path in args.out.glob("[!.]*") if path not in files):
        raise InputError(f"{args.out}: also holds {listing(others)}. Give a folder of its own.")
    model, *described = (claim(file, [args.model], overwrite=args.overwrite) for file in files)
    options = {
        "half": args.half,
        "with_encoder": args.with_encoder,
        "with_hashes": args.with_hashes,
    }
    exported = export(args.model, model, captions=args.with_captions, **options)
    if args.hub:
        write_description(described[0], described[1], exported)
    print(f"{files[0]}: {files[0].stat().st_size / 1e6:.1f} MB")
    if args.hub:
        folder = shlex.quote(str(args.out))
        print(f"Add its data and licence to {files[1]}. Then: hf upload OWNER/NAME {folder}")
