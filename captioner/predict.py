"""Caption a split from stored features, and write the captions in COCO's results format."""

import argparse
import sys
from pathlib import Path

if not __package__:
    # Run as a script: import the package, and keep its modules from shadowing others.
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from captioner.errors import InputError, counted
from captioner.runtime.console import run_script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, type=Path, help="a checkpoint, or a training's `out` folder")
    add("--out", required=True, type=Path, metavar="F", help="the results file to write")
    add("--split", choices=("train", "val", "test", "all"), default="test", help="default: test")
    add("--primary", metavar="F", help="the primary store (default: that of training)")
    add("--iod", metavar="F", help="the IOD's store (default: that of training)")
    add("--beam-size", type=int, metavar="N", help="default: the model's own")
    add("--device", default="auto", help="auto (the default), cpu, cuda, cuda:1")
    add("--overwrite", action="store_true", help="replace the results file if it exists")


def run(args: argparse.Namespace) -> None:
    from captioner.data.batches import Views
    from captioner.data.results import write_results
    from captioner.generation.decoding import Decoding
    from captioner.generation.stored import StoreCaptioner, caption_images
    from captioner.generation.trained import load
    from captioner.training.splitting import images_of_split

    if args.out.exists() and not args.overwrite:
        raise InputError(f"{args.out}: exists. Give another name, or replace it with --overwrite.")
    checkpoint = load(args.model, args.device).checkpoint
    config, data = checkpoint.config, checkpoint.config.data
    if args.iod and "iod" not in checkpoint.views:
        raise InputError(f"{args.model}: was trained on one view. Leave --iod out.")
    data.primary, data.iod = args.primary or data.primary, args.iod or data.iod
    inputs = [Path(path) for path in (args.model, data.captions, data.primary, data.iod) if path]
    if args.out.resolve() in map(Path.resolve, inputs):
        raise InputError(f"{args.out}: is also an input. Give another name.")
    if checkpoint.model.device.type == "cuda":
        # A stored size suited the machine that trained the model.
        config.decode.batch_size = None

    folder = args.model if args.model.is_dir() else args.model.resolve().parent.parent
    images = images_of_split(config, folder, args.split)
    member = StoreCaptioner(checkpoint, Views(config))
    write_results(args.out, caption_images([member], images, Decoding(beam_size=args.beam_size)))
    print(f"{args.out}: {counted(len(images), 'caption')}")


if __name__ == "__main__":
    sys.exit(run_script(__doc__, add_arguments, run))
