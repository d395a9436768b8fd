"""Find the false claims in any system's captions, from the photos alone."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from captioner.errors import InputError
from captioner.storage.writing import write_text

from ..storage.outputs import claim_each
from .options import add_checking, add_findings, checking_options, print_json

_OVER_THE_RATE, _MOST_PRINTED = 3, 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checking(parser)
    add = parser.add_argument
    add("--csv", type=Path, metavar="F", help="also write a row for each doubtful claim")
    add("--out", type=Path, metavar="F.jsonl", help="write each caption's record as it comes")
    add("--kept", type=Path, metavar="F", help="write the rows without doubts, in the same format")
    add("--rejected", type=Path, metavar="F", help="and the other rows")
    add(
        "--fail-over",
        type=float,
        metavar="RATE",
        help="end with status 3 if over this percent of captions are doubtful or have a problem",
    )
    add_findings(parser)


def run(args: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        # Only --json needs all the records in memory.
        return _run(args, args.out or (None if args.json else Path(scratch, "records.jsonl")))


def _run(args: argparse.Namespace, out: Path | None) -> int:
    options = checking_options(args) | {"out": out, "kept": args.kept, "rejected": args.rejected}
    outputs = [args.csv, args.html, args.out, args.kept, args.rejected]
    table, *_ = claim_each(outputs, [args.results, args.questions], overwrite=args.overwrite)
    if not 0 <= (args.fail_over or 0) <= 100:
        raise InputError(f"--fail-over must be a percentage from 0 to 100, not {args.fail_over}.")
    from ..cleaning.display import doubts_table, notes
    from ..cleaning.verify import verify

    if not (summary := verify(args.results, args.images, **options)):
        return 0
    counts = summary["counts"]
    if counts["errors"]:
        for record in _records(summary):
            if "error" in record:
                print(f"error: result {record['image_id']}: {record['error']}", file=sys.stderr)
    if table:
        write_text(table, "\ufeff" + doubts_table(_records(summary), summary).render("csv"))
    if args.json:
        print_json(summary)
    elif args.out or args.html:
        print(*notes(summary), sep="\n")
    else:
        print(doubts_table(_records(summary), summary, _MOST_PRINTED).render("text"), end="")
    rate = 100 * (counts["doubtful"] + counts["problems"]) / max(1, counts["captions"])
    if args.fail_over is not None and rate > args.fail_over:
        cause = f"{rate:.1f}% of the captions are doubtful or have a problem"
        print(f"{cause}, over {args.fail_over:g}%.", file=sys.stderr)
        return _OVER_THE_RATE
    return int(bool(counts["errors"]))


def _records(summary: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "photos" in summary:
        yield from summary["photos"]
    else:
        with Path(summary["out"]).open() as file:
            yield from map(json.loads, file)
