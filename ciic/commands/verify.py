"""Find the invented objects in any system's captions, from the photos alone."""

import argparse
import sys
from pathlib import Path

from captioner.storage.writing import refuse_overwrite, write_text

from .options import (
    add_detector,
    add_device,
    add_json,
    add_keys,
    add_overwrite,
    print_json,
    require_page,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--results", required=True, type=Path, metavar="F", help="the captions to check")
    add("--images", required=True, type=Path, metavar="DIR", help="their photos")
    add("--html", type=Path, metavar="PAGE", help="also write a page, the most doubtful first")
    add("--csv", type=Path, metavar="F", help="also write a row for each doubtful object")
    add("--objects", default="", metavar="A,B", help="further things to look for")
    add_detector(parser)
    add_keys(parser)
    add_device(parser)
    add_json(parser)
    add_overwrite(parser, "html", "csv")


def run(args: argparse.Namespace) -> int:
    if args.html:
        require_page(args.html, [args.results])
    if args.csv:
        refuse_overwrite(args.csv, [args.results])
    from ..hallucination.display import doubts_table
    from ..hallucination.verify import verify

    names = ("detector", "objects", "caption_key", "photo_key", "questions", "html")
    options = {name: vars(args)[name] for name in names}
    summary = verify(args.results, args.images, device=args.device, **options)
    for record in (record for record in summary["photos"] if "error" in record):
        print(f"error: result {record['image_id']}: {record['error']}", file=sys.stderr)
    if args.csv:
        write_text(args.csv, "\ufeff" + doubts_table(summary).render("csv"))
    if args.json:
        print_json(summary)
    else:
        print(doubts_table(summary).render("text"), end="")
    return int(bool(summary["counts"]["errors"]))
