"""Score a results file with the paper's metrics."""

import argparse
import json
import sys
from pathlib import Path

if not __package__:
    # Run as a script: import the package, and keep its modules from shadowing others.
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from captioner.registry import names_in
from captioner.runtime.console import run_script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--results", required=True, type=Path, metavar="F", help="in COCO's results format")
    add("--references", required=True, type=Path, metavar="F", help="Karpathy's or COCO's captions")
    add(
        "--metrics",
        type=names_in,
        metavar="A,B",
        help="of bleu, meteor, rouge, cider, spice and chair (default: those that need no Java)",
    )
    add("--instances", type=Path, metavar="F", help="COCO's instances, for CHAIR's original rules")
    add("--chair-synonyms", type=Path, metavar="F", help="the word list of CHAIR's authors")
    add("--json", action="store_true", help="print JSON, with unrounded scores")


def run(args: argparse.Namespace) -> None:
    from captioner.data.caption_files import read_captions
    from captioner.data.instances import read_objects
    from captioner.data.results import read_coco_results
    from captioner.metrics import Chair, evaluate
    from captioner.metrics.chair_original import OriginalRules

    images = read_captions(args.references)
    references = {image.id: image.captions for image in images if image.captions}
    results, chair = read_coco_results(args.results, images), None
    if args.instances:
        objects, classes = read_objects(args.instances, images)
        chair = Chair(objects, classes, OriginalRules(classes, args.chair_synonyms))
    summary = evaluate(results, references, args.metrics, chair=chair).summary()
    if args.json:
        print(json.dumps(summary, indent=1))
        return
    for name, score in summary["scores"].items():
        low, high = summary["intervals"][name]
        print(f"{name:<14}{score:6.1f}   95% interval [{low:.1f}, {high:.1f}]")
    print(f"Signature: {summary['signature']}")


if __name__ == "__main__":
    sys.exit(run_script(__doc__, add_arguments, run))
