"""Decide on each caption in a local page, which saves every decision to a file."""

import argparse
import threading
from pathlib import Path

from captioner.storage.locks import lock

from ..formats.captions.keys import Keys
from ..storage.outputs import refuse_input
from .options import add_checking, checking_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checking(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="F", help="the decisions (default: RESULTS.review.jsonl)")
    add("--port", type=int, default=7861, help="default: %(default)s; 0 takes any free one")


def run(args: argparse.Namespace) -> None:
    from captioner.runtime.processes import join_group

    from ..cleaning.checking import Checker
    from ..cleaning.decisions import Decisions, beside
    from ..cleaning.review.page import application
    from ..cleaning.review.review import Review
    from ..cleaning.verification import Verification
    from ..serving.listening import listen

    refuse_input(out := args.out or beside(args.results), [args.results, args.questions])
    options = checking_options(args)
    photo, caption, questions = (
        options.pop(name, None) for name in ("photo_key", "caption_key", "questions")
    )
    keys = Keys(photo, caption, questions=questions)
    with lock(out.with_name(f".{out.name}.lock"), str(out)), join_group(args.device) as group:
        (decisions := Decisions(out, required=False)).require_appendable()
        # Refused now, and not after the review, if `correct` could not write the file back.
        job = Verification(args.results, args.images, keys, group, drops=False)
        checker = Checker(**options)
        review = Review(decisions, job.count, checker.threshold)
        threading.Thread(target=review.fill, args=(job, checker), daemon=True).start()
        how = "`ciic correct --reviewed`" if args.out else "`ciic correct`"
        print(f"Decisions go to {out}. Apply them with {how}.")
        listen(application(review), "127.0.0.1", args.port)
