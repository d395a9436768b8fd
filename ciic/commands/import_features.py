"""Turn other projects' region features into a feature store."""

import argparse
import sys
from pathlib import Path

from ..storage.outputs import refuse_input
from .options import add_json, add_trained_on, print_json

_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", type=Path, metavar="SOURCE", help="TSV, HDF5, LMDB, or a folder")
    add("--out", required=True, type=Path, metavar="F.h5", help="the store to write or go on with")
    add("--boxes", type=Path, metavar="SOURCE", help="boxes that are kept apart from the features")
    add("--captions", type=Path, metavar="F", help="take only this file's images, under its ids")
    add("--like", type=Path, metavar="F.h5", help="a store whose features the same extractor made")
    add_trained_on(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    from ..formats.annotations import read_images
    from ..formats.image_lists import read_image_names
    from ..formats.published.importer import import_features

    refuse_input(args.out, [*args.sources, args.boxes, args.captions, args.trained_on])
    images = read_images(args.captions) if args.captions else []
    report = import_features(
        args.sources,
        args.out,
        boxes=args.boxes,
        images=images,
        like=args.like,
        trained_on=read_image_names(args.trained_on) if args.trained_on else None,
    )
    for image_id, fault in list(report.failed.items())[:_SHOWN]:
        print(f"error: no good copy of image {image_id}. {fault}.", file=sys.stderr)
    if len(report.failed) > _SHOWN:
        print(f"error: {len(report.failed) - _SHOWN} more; --json lists all.", file=sys.stderr)
    if args.json:
        print_json({"store": str(args.out), **vars(report)})
    else:
        counts = {
            "failed": len(report.failed),
            "repeats passed over": report.repeats,
            "entries that are no image": report.others,
            "not in the caption file": report.unlisted,
            "of the caption file not found": max(0, len(images) - report.images),
        }
        rest = "".join(f", {count} {what}" for what, count in counts.items() if count)
        print(f"{args.out}: {report.images} images{rest}")
    return int(bool(report.failed))
