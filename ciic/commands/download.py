"""Fetch public data. Run it again after a stop, and it goes on."""

import argparse
from pathlib import Path

from captioner.errors import InputError
from captioner.storage.locks import lock_folder

_CACHED = ("chair", "spice")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "what",
        choices=("coco", "coco-annotations", "coco-test", "glove", *_CACHED),
        help="coco: 2014's photos, boxes and Karpathy's split (20 GB). coco-annotations: the same "
        "without photos. coco-test: the test server's photos. glove: word vectors. chair: the word "
        "list of the original CHAIR rules. spice: CoreNLP's models",
    )
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="default: datasets/coco or datasets/glove. chair and spice are looked for in "
        "CIIC_CACHE, or else ~/.cache/ciic",
    )
    add("--mirror", metavar="URL", help="an address that serves the same files")


def run(args: argparse.Namespace) -> None:
    from captioner.storage.cache import cache_folder

    from ..downloads.catalogue import SOURCES, download

    if args.mirror and not args.mirror.startswith(("http://", "https://")):
        raise InputError(f"--mirror must start with http:// or https://, not {args.mirror!r}.")
    usual = Path("datasets", args.what.partition("-")[0])
    folder = args.out or (cache_folder(args.what) if args.what in _CACHED else usual)
    with lock_folder(folder):
        download(SOURCES[args.what], folder, args.mirror)
    print(f"{folder}: ready")
