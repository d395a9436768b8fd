"""Caption photos, with the starter, your own model, any from Hugging Face, or a served one."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from captioner.errors import InputError

from ..storage.outputs import refuse_input
from .captioner_options import add_frame, add_model, captioner_of
from .decoding_options import add_decoding, decoding_given
from .options import add_device, add_int8, add_json, add_without, print_json

if TYPE_CHECKING:
    from captioner.runtime.processes import Group

    from ..captioning.interface import Captioner


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(parser)
    add("photos", nargs="+", metavar="PHOTO_OR_DIR")
    add(
        "--out",
        type=Path,
        metavar="F.csv|F.jsonl",
        help="write rows as they come; run again to go on",
    )
    add("--txt", action="store_true", help="write a .txt file beside each photo that has none")
    add(
        "--overwrite",
        action="store_true",
        help="replace those too, and a replaced photo's edited row",
    )
    add(
        "--min-confidence",
        type=float,
        metavar="P",
        help="mark the rows with less confidence, and write no .txt for them",
    )
    add_frame(parser)
    add_decoding(parser, n_best=True)
    add_without(parser, "Z,D1,D2")
    add_device(parser)
    add_int8(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    if args.overwrite and not (args.txt or args.out):
        raise InputError("--overwrite is for --txt and --out.")
    if not 0 <= (args.min_confidence or 0) <= 1:
        raise InputError(f"--min-confidence must be from 0 to 1, not {args.min_confidence}.")
    if args.out:
        refuse_input(args.out, [args.model, *args.photos])
        if args.out.suffix.lower() not in (".csv", ".jsonl"):
            raise InputError(f"{args.out}: the name must end in .csv or .jsonl.")

    from captioner.runtime.processes import join_group

    from ..captioning.jobs import assist

    with join_group(args.device) as group:
        total = group.from_leader(lambda: sum(1 for _ in _files(args.photos, quiet=False)))
        captioner = captioner_of(args, str(group.device), **decoding_given(args)).ready()
        if group.leads:
            return _lead(args, captioner, group, total)
        assist(captioner, group)
    return 0


def _lead(args: argparse.Namespace, captioner: "Captioner", group: "Group", total: int) -> int:
    from tqdm import tqdm

    from ..captioning.jobs import Job
    from ..captioning.origins import LOW

    job = Job(captioner, args.out, args.min_confidence, txt=args.txt, overwrite=args.overwrite)
    rows = []
    with job, tqdm(total=total, unit="photo", delay=0 if args.out else 5) as bar:
        for row in job.run(lambda: _files(args.photos, quiet=True), group):
            bar.update(job.counts["new"] + job.counts["passed"] - bar.n)
            if "error" in row:
                tqdm.write(f"error: {row['error']}", file=sys.stderr)
            if args.json and not args.out:
                rows.append(row)
            elif not args.out and "error" not in row:
                for each in row.get("alternatives", [row]):
                    score = f"\t{each['score']:.3f}" if args.n_best else ""
                    mark = "\tlow confidence" if row.get(LOW) else ""
                    caption = " ".join(captioner.framed(each["caption"]).split())
                    tqdm.write(f"{row['file']}\t{caption}{score}{mark}")
    counts = {name: job.counts[name] for name in ("earlier", "new", "errors")}
    summary = "{}: {new} new rows after {earlier}; {errors} have an error"
    if args.min_confidence is not None:
        counts[LOW] = job.counts["low"]
        summary += ", and {low_confidence} a low confidence"
    if args.json:
        print_json({"out": str(args.out), **counts} if args.out else rows)
    elif args.out:
        print(summary.format(args.out, **counts))
    return int(bool(counts["errors"]))


def _files(names: Sequence[str], *, quiet: bool) -> Iterator[str]:
    """As `expand_photos`, without holding them all."""
    from ..views.photos import each_photo

    for name in names:
        yield from map(str, each_photo(Path(name), quiet=quiet)) if Path(name).is_dir() else [name]
