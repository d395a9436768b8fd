"""Options and output that several commands share."""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from captioner.errors import InputError
from captioner.storage.writing import refuse_overwrite

PRESETS = ("tiny", "small", "paper", "siglip")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print only JSON on standard output")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        metavar="RUN|FILE",
        help="a run folder or an exported file (default: the starter)",
    )


def add_caption_key(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--caption-key", metavar="KEY", help="where a result has two that could be")


def add_detector(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--detector",
        metavar="NAME",
        help="a Hugging Face detector, by name or folder (default: google/owlvit-base-patch32)",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda, cuda:1")


def add_int8(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--int8", action="store_true", help="a faster captioner on a CPU; some captions change"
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


def require_page(path: Path, inputs: Iterable[str | Path | None]) -> None:
    refuse_overwrite(path, inputs)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a page's name must end in .html.")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))
