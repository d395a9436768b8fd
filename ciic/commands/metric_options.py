"""The options that `evaluate` and `compare` share, and the files that they name."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from captioner.errors import InputError

from .options import add_device, add_keys, keys_of

if TYPE_CHECKING:
    from ..evaluation.score_files import Scorer

STYLES = ("text", "json", "csv", "markdown", "latex")


def add_scorer_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--references",
        metavar="F",
        help="a caption file; chair, imagetext and denied can do without",
    )
    add(
        "--split",
        choices=("train", "val", "test"),
        help="score against this part of the references",
    )
    add("--instances", metavar="F", help="each image's objects, for CHAIR")
    add(
        "--metrics",
        metavar="LIST",
        help="of bleu,rouge,cider,meteor,spice,chair,imagetext,denied, or a plug-in's (default: "
        "bleu,rouge,cider with --references, chair with --instances, and imagetext with "
        "--images)",
    )
    add("--images", metavar="DIR", help="the photos, for imagetext and denied")
    add("--image-text-model", metavar="NAME", help="a CLIP or SigLIP model (default: SigLIP base)")
    add_keys(parser, references=True)
    add_device(parser)
    add(
        "--chair-rules",
        choices=("corrected", "original"),
        help="default: corrected. Published figures use original",
    )
    add("--chair-synonyms", metavar="F", help="a word list: one class a line, its name first")
    add(
        "--training-instances",
        metavar="F",
        help="training boxes, to score apart the photos where an object lacks its usual partner "
        "(default: those of the references' train split)",
    )
    add(
        "--metric-setting",
        action="append",
        default=[],
        metavar="NAME.KEY=VALUE",
        help="for a plug-in's metric",
    )
    add(
        "--raw",
        action="store_true",
        help="score the captions as they stand, special tokens included, as pycocoevalcap does",
    )
    add("--cider-frequencies", metavar="F", help="a caption file to take CIDEr's weights from")
    add("--resamples", type=int, default=1000, metavar="N", help="for intervals (default: 1000)")
    style = parser.add_mutually_exclusive_group()
    style.add_argument("--format", choices=STYLES, default="text", help="default: %(default)s")
    style.add_argument(
        "--json", action="store_const", const="json", dest="format", help="--format json"
    )


def open_scorer(args: argparse.Namespace) -> "Scorer":
    from captioner.registry import names_in

    from ..evaluation.score_files import Scorer, require_resamples

    require_resamples(args.resamples)
    if (args.chair_rules or args.chair_synonyms) and not args.instances:
        raise InputError("CHAIR needs each image's objects. Give them as --instances.")
    return Scorer(
        args.references,
        args.instances,
        None if args.metrics is None else names_in(args.metrics) or [args.metrics],
        args.chair_rules or "corrected",
        args.chair_synonyms,
        args.cider_frequencies,
        photos=args.images,
        model=args.image_text_model,
        device=args.device,
        training_instances=args.training_instances,
        settings=args.metric_setting,
        raw=args.raw,
        split=args.split,
        **keys_of(args),
    )


def system_names(paths: Sequence[str]) -> list[str]:
    """The files' stems, or their paths if two stems are the same."""
    stems = [Path(path).stem for path in paths]
    return stems if len(set(stems)) == len(stems) else list(paths)
