"""Test the differences between two systems' scores, by paired bootstrap."""

import argparse
import logging

from captioner.errors import InputError

from .metric_options import add_scorer_arguments, open_scorer, system_names
from .options import print_json

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the baseline's result file")
    parser.add_argument("b", metavar="B", help="the other system's; differences are B - A")
    add_scorer_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from captioner.metrics import compare
    from captioner.metrics.layouts import comparison_table

    scorer = open_scorer(args)
    a, b = scorer.read(args.a), scorer.read(args.b)
    if not (shared := a.keys() & b.keys()):
        raise InputError(f"{args.a} and {args.b}: no image in common. Caption the same split.")
    left_out = {"only_in_a": len(a) - len(shared), "only_in_b": len(b) - len(shared)}
    if any(left_out.values()):
        logger.warning(
            "Scoring the %d images that both have: %d are only in %s, and %d only in %s.",
            *(len(shared), left_out["only_in_a"], args.a, left_out["only_in_b"], args.b),
        )
    first, second = (scorer.score({i: results[i] for i in shared}) for results in (a, b))
    names = dict(zip("ab", system_names([args.a, args.b]), strict=True))
    comparison = {**names, **left_out, **compare(first, second, args.resamples)}
    if args.format == "json":
        print_json(comparison)
    else:
        print(comparison_table(comparison, args.format).render(args.format), end="")
    return int(bool(comparison["unavailable"]))
