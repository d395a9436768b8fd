"""Write any system's captions again, without their false claims."""

import argparse
from pathlib import Path

from captioner.errors import counted

from .options import add_checking, add_findings, checking_options, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checking(parser)
    add = parser.add_argument
    add("--out", required=True, type=Path, metavar="F", help="the same rows, in the same format")
    add(
        "--reviewed",
        type=Path,
        metavar="F",
        help="the decisions of `ciic review` (default: RESULTS.review.jsonl, if it is there)",
    )
    add_findings(parser)


def run(args: argparse.Namespace) -> int:
    options = checking_options(args)
    from ..cleaning.correct import correct

    summary = correct(args.results, args.images, args.out, reviewed=args.reviewed, **options)
    if not summary:
        return 0
    counts = summary["counts"]
    if args.json:
        print_json(summary)
    else:
        print(
            f"{args.out}: changed {counts['changed']} of {counted(counts['captions'], 'caption')}, "
            f"and kept {summary['words_kept']:.0f}% of the words. Emptied: {counts['emptied']}. "
            f"Dropped: {counts['dropped']}. Not checked: {counts['errors'] + counts['problems']}.\n"
            f"{summary['changes']} lists each change."
        )
        print(summary["note"])
    return int(bool(counts["errors"]))
