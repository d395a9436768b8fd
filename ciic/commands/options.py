"""Options and output that several commands share."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from captioner.errors import InputError

PRESETS = ("tiny", "small", "paper", "siglip")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print only JSON on standard output")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace a file that was changed")


def add_keys(
    parser: argparse.ArgumentParser, *, results: bool = True, references: bool = False
) -> None:
    add = parser.add_argument
    add("--caption-key", metavar="KEY", help="the caption's key or column; a.b for a nested one")
    add("--photo-key", metavar="KEY", help="that of the photo's name or id")
    if results:
        add("--questions", type=Path, metavar="F", help="names the photo of each question_id")
    if references:
        add("--reference-key", metavar="KEY", help="as --caption-key, for the references")
        add("--reference-photo-key", metavar="KEY", help="as --photo-key, for the references")


def keys_of(args: argparse.Namespace) -> dict[str, Any]:
    """Those of results and references, as a `Scorer` takes them."""
    from ..formats.captions.keys import Keys

    return {
        "keys": Keys(args.photo_key, args.caption_key, questions=args.questions),
        "reference_keys": Keys(args.reference_photo_key, args.reference_key),
    }


def add_detector(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--detector",
        metavar="NAME",
        help="a Hugging Face detector, by name or folder (default: google/owlvit-base-patch32)",
    )


def add_checking(parser: argparse.ArgumentParser) -> None:
    """What `verify`, `correct` and `review` share."""
    add = parser.add_argument
    add("--results", required=True, type=Path, metavar="F", help="the captions to check")
    add("--images", type=Path, metavar="DIR", help="their photos, unless those are inside")
    add(
        "--threshold",
        type=float,
        metavar="P",
        help="a claim is doubtful if its probability is under this (default: 0.5)",
    )
    add("--protect", default="", metavar="A,B", help="words that claim nothing and are never cut")
    add("--calibration", type=Path, metavar="F", help="one that `ciic calibrate` wrote")
    add("--objects", default="", metavar="A,B", help="words to check as objects in any case")
    add("--ignore", default="", metavar="A,B", help="nouns that are not to be checked")
    add_judge(parser)
    add_keys(parser)
    add_device(parser)


def add_findings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", type=Path, metavar="PAGE", help="also write a page to read")
    add_json(parser)
    add_overwrite(parser)


def add_judge(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--judge",
        metavar="NAME",
        help="a chat model that sees photos, or none (default: SmolVLM-500M)",
    )
    add("--endpoint", metavar="URL", help="the server that runs the judge, by OpenAI's chat API")
    add_detector(parser)


def checking_options(args: argparse.Namespace) -> dict[str, Any]:
    if vars(args).get("html"):
        require_page(args.html)
    names = (
        "detector judge endpoint calibration objects ignore protect threshold caption_key "
        "photo_key questions html overwrite device"
    )
    return {name: vars(args)[name] for name in names.split() if vars(args).get(name) is not None}


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda, cuda:1")


def add_int8(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--int8", action="store_true", help="faster on a CPU; some captions change")


def add_without(parser: argparse.ArgumentParser, parts: str) -> None:
    parser.add_argument(
        "--without", default="", metavar=parts, help="switch off these of the paper's dictionaries"
    )


def add_allow_pickle(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-pickle",
        action="store_true",
        help="read detectron2's .pkl weights and Python tags in YAML, which can run code",
    )


def add_trained_on(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trained-on",
        type=Path,
        metavar="F",
        help="the images that an outside detector was trained on, to report overlap with val and "
        "test: a COCO file, or one name or id a line",
    )


def require_count(flag: str, value: int | None, most: int) -> None:
    if value is not None and not 1 <= value <= most:
        raise InputError(f"{flag} must be 1 or more, and at most {most:,}, not {value}.")


def add_overrides(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help=f"settings: {example}")


def expand_photos(names: Sequence[str]) -> list[str]:
    """Files as they are given, and the photos in each folder."""
    from ..views.photos import find_photos

    return [str(f) for n in names for f in (find_photos(Path(n)) if Path(n).is_dir() else [n])]


def require_page(path: Path) -> Path:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a page's name must end in .html.")
    return path


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))
