"""Check two result files and write the zip for the COCO test server."""

import argparse
from pathlib import Path

from ..storage.outputs import claim
from .options import add_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--val", required=True, type=Path, metavar="F", help="results for all of val2014")
    add("--test", required=True, type=Path, metavar="F", help="results for all of test2014")
    add("--out", required=True, type=Path, metavar="ZIP", help="the file to write")
    add("--name", default="ciic", help="the method's name in the zip (default: %(default)s)")
    add("--val-images", type=Path, metavar="F", help="captions_val2014.json, to check every id")
    add("--test-images", type=Path, metavar="F", help="image_info_test2014.json, likewise")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from ..evaluation.submission import write_submission

    inputs = [args.val, args.test, args.val_images, args.test_images]
    out = claim(args.out, inputs, overwrite=args.overwrite)
    results = {"val2014": args.val, "test2014": args.test}
    image_lists = {"val2014": args.val_images, "test2014": args.test_images}
    write_submission(out, args.name, results, image_lists)
    print(f"{args.out}: written in the test server's format")
