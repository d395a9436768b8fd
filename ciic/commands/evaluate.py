"""Score any system's captions against references."""

import argparse

from captioner.errors import InputError

from .options import add_json, print_json, print_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--results", required=True, metavar="F", help='a list of {"image_id", "caption"}')
    add("--references", required=True, metavar="F", help="captions in Karpathy or COCO format")
    add("--metrics", default="bleu,rouge,cider", help="default: %(default)s")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    from captioner.data.annotations import read_captions, read_results
    from captioner.metrics import evaluate

    results = read_results(args.results)
    references = {i.id: i.captions for i in read_captions(args.references) if i.captions}
    try:
        evaluation = evaluate(results, references, args.metrics.lower().replace(" ", "").split(","))
    except InputError as error:
        raise InputError(f"{args.results} against {args.references}: {error}") from error
    unused = len(references) - len(results)
    if args.json:
        print_json({**evaluation.summary(), "references_without_result": unused})
        return
    print_scores(evaluation.scores)
    print(f"{evaluation.signature} ({unused} referenced images have no result)")
