"""Fetch public data. Run it again after a stop, and it goes on."""

import argparse

from captioner.errors import InputError
from captioner.files import cache_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what",
        choices=("chair", "spice"),
        help="chair: the word list of the original CHAIR rules. spice: CoreNLP's models. Both go "
        "to CIIC_CACHE, or else ~/.cache/ciic",
    )
    parser.add_argument("--mirror", metavar="URL", help="an address that serves the same files")


def run(args: argparse.Namespace) -> None:
    from ..downloads.catalogue import SOURCES, download

    if args.mirror and not args.mirror.startswith(("http://", "https://")):
        raise InputError(f"--mirror must start with http:// or https://, not {args.mirror!r}.")
    folder = cache_folder(args.what)
    download(SOURCES[args.what], folder, args.mirror)
    print(f"{folder}: ready")
