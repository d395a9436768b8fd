"""Write a feature store in another project's layout, for other captioners to train on."""

import argparse
from pathlib import Path

from captioner.errors import InputError, counted

from ..storage.outputs import claim
from .options import add_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("store", type=Path, metavar="F.h5", help="such as RUN/features/iod.h5")
    add(
        "--layout",
        required=True,
        choices=("tsv", "npz", "m2"),
        help="a bottom-up TSV file, a new folder of .npz files, or M2's HDF5 file",
    )
    add("--out", required=True, type=Path, metavar="PATH", help="what to write")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from captioner.data.store import FeatureStore

    from ..formats.published.exporter import export_features

    out = claim(args.out, [args.store], overwrite=args.overwrite)
    if args.layout == "npz" and args.out.exists():
        raise InputError(f"{args.out}: is a file, and npz needs a new folder. Give another name.")
    export_features(store := FeatureStore(args.store), args.layout, out)
    print(f"{args.out}: {counted(len(store.ids), 'image')}")
