"""Write one page of scores and captioned photos, for one or two runs or result files."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from captioner.errors import InputError

from ..storage.outputs import claim
from .metric_options import system_names
from .options import add_device, add_keys, add_overwrite, keys_of, require_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, source = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", nargs="+", metavar="RUN", help="one or two run folders")
    source.add_argument("--results", nargs="+", metavar="F", help="one or two result files")
    add("--out", required=True, type=Path, metavar="PAGE", help="the .html file to write")
    add("--references", type=Path, metavar="F", help="a caption file (default: the run's)")
    add("--images", type=Path, metavar="DIR", help="its photos (default: the run's)")
    add("--instances", type=Path, metavar="F", help="its objects, to mark hallucinated words")
    add("--split", choices=("train", "val", "test"), help="what a run captions (default: test)")
    add_keys(parser, references=True)
    add_device(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    paths = args.model or args.results
    if len(paths) > 2 or len(set(paths)) < len(paths):
        raise InputError("A report holds one system, or two different ones side by side.")
    if args.results and not args.references:
        raise InputError("--results needs --references, the captions to score them against.")
    if args.results and args.split:
        raise InputError("--split is for a run. A result file names its own images.")
    if args.model and any(value for name, value in vars(args).items() if name.endswith("_key")):
        raise InputError("The options that name a key are for --results.")
    inputs = [*paths, args.references, args.instances]
    out = claim(require_page(args.out), inputs, overwrite=args.overwrite)

    from ..report.sources import report_results, report_runs
    from ..runs.dataset_paths import DatasetPaths

    systems = dict(
        zip(_names(paths) if args.model else system_names(paths), map(Path, paths), strict=True)
    )
    data = DatasetPaths(args.references, args.images, args.instances)
    if args.results:
        report_results(out, systems, data, **keys_of(args))
    else:
        report_runs(out, systems, data, args.split or "test", args.device)
    print(f"Report: {args.out}")


def _names(runs: Sequence[str]) -> list[str]:
    """As many of their last parts as tell the runs apart."""
    parts = [Path(run).resolve().parts for run in runs]
    tails = (["/".join(each[-n:]) for each in parts] for n in range(1, len(parts[0]) + 1))
    return next((names for names in tails if len(set(names)) == len(runs)), list(runs))
