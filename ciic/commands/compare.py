"""Test the differences between systems' scores, by paired bootstrap."""

import argparse
import logging

from captioner.errors import InputError

from .metric_options import add_scorer_arguments, open_scorer, system_names
from .options import print_json

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the baseline's result file")
    parser.add_argument("b", metavar="B", help="the other system's; differences are B - A")
    parser.add_argument("more", nargs="*", metavar="C", help="further systems, each against A")
    add_scorer_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from ..scores.comparison import compare
    from ..scores.layouts import comparison_table, comparisons_table

    scorer, paths = open_scorer(args), [args.a, args.b, *args.more]
    systems, names = list(map(scorer.read, paths)), system_names(paths)
    if not (shared := set(systems[0]).intersection(*systems)):
        raise InputError(f"{' and '.join(paths)}: no image in common. Caption the same split.")
    others = [len(results) - len(shared) for results in systems]
    if any(others):
        counts = ", ".join(f"{n} are only in {path}" for n, path in zip(others, paths, strict=True))
        logger.warning(
            "Scoring the %d images that %s have: %s.",
            len(shared),
            "all" if args.more else "both",
            counts,
        )
    first, *rest = (scorer.score({i: results[i] for i in shared}) for results in systems)
    comparisons = [
        {"a": names[0], "b": name, "only_in_a": others[0], "only_in_b": count}
        | compare(first, other, args.resamples)
        for name, count, other in zip(names[1:], others[1:], rest, strict=True)
    ]
    if args.format == "json":
        print_json(comparisons if args.more else comparisons[0])
    else:
        several = comparisons_table(comparisons, args.format)
        table = several if args.more else comparison_table(comparisons[0], args.format)
        print(table.render(args.format), end="")
    return int(any(comparison["unavailable"] for comparison in comparisons))
