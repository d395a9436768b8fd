"""The options that `evaluate` and `compare` share, and the files that they name."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from captioner.errors import InputError

if TYPE_CHECKING:
    from captioner.metrics import Evaluation

STYLES = ("text", "json", "csv", "markdown", "latex")
_MOST_RESAMPLES = 1_000_000


def add_scorer_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--references", required=True, metavar="F", help="a caption file")
    add("--instances", metavar="F", help="each image's objects in COCO format, for CHAIR")
    add(
        "--metrics",
        metavar="LIST",
        help="of bleu,rouge,cider,meteor,spice,chair (default: bleu,rouge,cider, and chair with "
        "--instances)",
    )
    add(
        "--chair-rules",
        choices=("corrected", "original"),
        help="default: corrected. Published figures use original",
    )
    add("--chair-synonyms", metavar="F", help="a word list: one class a line, its name first")
    add("--cider-frequencies", metavar="F", help="a caption file to take CIDEr's weights from")
    add("--resamples", type=int, default=1000, metavar="N", help="for intervals (default: 1000)")
    style = parser.add_mutually_exclusive_group()
    style.add_argument("--format", choices=STYLES, default="text", help="default: %(default)s")
    style.add_argument(
        "--json", action="store_const", const="json", dest="format", help="--format json"
    )


class Scorer:
    def __init__(self, args: argparse.Namespace) -> None:
        from captioner.data.annotations import read_captions
        from captioner.data.instances import read_instances
        from captioner.metrics import Chair

        if not 0 <= args.resamples <= _MOST_RESAMPLES:
            raise InputError(f"--resamples must be 0 to {_MOST_RESAMPLES}, not {args.resamples}.")
        if (args.chair_rules or args.chair_synonyms) and not args.instances:
            raise InputError("CHAIR needs each image's objects. Give them as --instances.")
        self.metrics = None if args.metrics is None else _names(args.metrics)
        self.images = read_captions(args.references)
        self.references = {image.id: image.captions for image in self.images if image.captions}
        self.sources = [args.references]
        self.chair = self.corpus = None
        if args.instances and (self.metrics is None or "chair" in self.metrics):
            instances = read_instances(args.instances, boxes=False)
            objects, rules = instances.objects(self.images), args.chair_rules or "corrected"
            self.chair = Chair(objects, instances.class_names, rules, args.chair_synonyms)
            self.sources.append(args.instances)
        if args.cider_frequencies:
            self.corpus = {i.id: i.captions for i in read_captions(args.cider_frequencies)}

    def read(self, path: str) -> dict[str, str]:
        """A result file, all of whose images can be scored."""
        from captioner.data.results import read_results
        from captioner.metrics.evaluation import check_ids

        results = read_results(path, self.images)
        try:
            check_ids(results, self.references, self.chair)
        except InputError as error:
            raise InputError(f"{path} against {' and '.join(self.sources)}: {error}") from error
        return results

    def score(self, results: Mapping[str, str]) -> "Evaluation":
        from captioner.metrics import evaluate

        return evaluate(
            results, self.references, self.metrics, chair=self.chair, cider_corpus=self.corpus
        )


def system_names(paths: Sequence[str]) -> list[str]:
    """The files' stems, or their paths if two stems are the same."""
    stems = [Path(path).stem for path in paths]
    return stems if len(set(stems)) == len(stems) else list(paths)


def _names(text: str) -> list[str]:
    return text.lower().replace(",", " ").split() or [text]
