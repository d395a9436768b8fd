"""Write model-labelled boxes, so that the detector can be trained without any of your own."""

import argparse
import sys
from pathlib import Path

from captioner.errors import InputError, counted
from captioner.storage.writing import write_json

from ..storage.outputs import claim
from .options import add_detector, add_device, add_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, what = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    add("--images", type=Path, metavar="DIR", help="the folder of photos")
    what.add_argument("--classes", metavar="A,B", help="the things to box")
    what.add_argument("--captions", type=Path, metavar="F", help="box the objects that these name")
    add("--out", required=True, type=Path, metavar="F.json", help="the COCO file to write")
    add("--threshold", type=float, default=0.15, help="a box's least score (default: %(default)s)")
    add_detector(parser)
    add_device(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    out = claim(args.out, [args.captions], overwrite=args.overwrite)
    if not 0.05 <= args.threshold <= 1:
        raise InputError(f"--threshold must be from 0.05 to 1, not {args.threshold}.")
    from ..judges.labelling import captioned_photos, label, photos_in
    from ..judges.sightings import CachedDetector

    if args.captions:
        photos, classes, folder = captioned_photos(args.captions, args.images)
    else:
        classes = list(dict.fromkeys(filter(None, map(str.strip, args.classes.split(",")))))
        if not classes or not args.images:
            raise InputError("Give the photos as --images, and --classes as in dog,cat.")
        photos, folder = photos_in(args.images), args.images
    found, errors = label(
        folder, photos, classes, CachedDetector(args.detector, args.device), args.threshold
    )
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    write_json(out, found)
    print(
        f"{args.out}: {len(found['annotations'])} model-labelled boxes "
        f"in {counted(len(found['images']), 'photo')}"
    )
    return int(bool(errors))
