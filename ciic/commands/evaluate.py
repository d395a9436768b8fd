"""Score any system's captions against references."""

import argparse
from pathlib import Path

from captioner.errors import InputError
from captioner.storage.writing import write_json, write_text
from ciic.storage.outputs import claim

from .metric_options import add_scorer_arguments, open_scorer, system_names
from .options import add_overwrite, print_json

# Each system's captions, by image id.
Systems = dict[str, dict[str, str]]

_SUFFIXES = {".json": "json", ".csv": "csv", ".md": "markdown", ".tex": "latex", ".txt": "text"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--results", required=True, nargs="+", metavar="F", help="a result file for each system")
    add_scorer_arguments(parser)
    add("--per-image", type=Path, metavar="F", help=f"a file to write: {', '.join(_SUFFIXES)}")
    add("--shared", action="store_true", help="score only the photos that all the files have")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    from ciic.scores.layouts import image_records, images_table, scores_table

    target = None
    if args.per_image:
        if not (style := _SUFFIXES.get(args.per_image.suffix.lower())):
            raise InputError(
                f"{args.per_image}: the name must end in one of {', '.join(_SUFFIXES)}."
            )
        others = [args.references, args.instances, args.chair_synonyms, args.cider_frequencies]
        others.append(args.training_instances)
        target = claim(args.per_image, [*args.results, *others], overwrite=args.overwrite)
    scorer = open_scorer(args)
    systems = dict(zip(system_names(args.results), map(scorer.read, args.results), strict=True))
    systems = _on_the_same_photos(systems, only_shared=args.shared)
    evaluations = {name: scorer.score(results) for name, results in systems.items()}
    summaries = {name: scorer.summary(each, args.resamples) for name, each in evaluations.items()}
    if args.format == "json":
        named = [{"system": name, **summary} for name, summary in summaries.items()]
        print_json(named if len(args.results) > 1 else named[0])
    else:
        print(scores_table(summaries, args.format).render(args.format), end="")
    if target and style == "json":
        write_json(target, image_records(evaluations))
    elif target and style:
        # Excel reads a CSV as UTF-8 only after a byte-order mark.
        mark = "\ufeff" if style == "csv" else ""
        write_text(target, mark + images_table(evaluations).render(style))
    return int(any(evaluation.unavailable for evaluation in evaluations.values()))


def _on_the_same_photos(systems: Systems, *, only_shared: bool) -> Systems:
    """Scores of different photos do not compare."""
    shared = set.intersection(*map(set, systems.values()))
    if all(len(results) == len(shared) for results in systems.values()):
        return systems
    counts = ", ".join(f"{name} has {len(results):,}" for name, results in systems.items())
    if not (shared and only_shared):
        remedy = "Add --shared to score only those." if shared else "Score each file by itself."
        raise InputError(
            f"These results are of different photos, so their scores do not compare: {counts}, "
            f"and they share {len(shared):,}. {remedy}"
        )
    return {name: {i: results[i] for i in shared} for name, results in systems.items()}
