"""The `ciic` command."""

import argparse
import sys
from collections.abc import Sequence

from captioner import train
from captioner.runtime.console import add_plugins, run_command

from . import __version__
from .commands import (
    audit,
    calibrate,
    caption,
    clean,
    compare,
    correct,
    demo,
    detect,
    download,
    evaluate,
    export,
    export_features,
    extract,
    fit,
    gpu_check,
    import_features,
    inspect,
    label,
    predict,
    report,
    review,
    serve,
    study,
    submission,
    train_iod,
    verify,
)

COMMANDS = {
    "demo": demo,
    "inspect": inspect,
    "fit": fit,
    "caption": caption,
    "verify": verify,
    "correct": correct,
    "review": review,
    "calibrate": calibrate,
    "label": label,
    "audit": audit,
    "detect": detect,
    "report": report,
    "serve": serve,
    "export": export,
    "clean": clean,
    "predict": predict,
    "evaluate": evaluate,
    "compare": compare,
    "study": study,
    "submission": submission,
    "download": download,
    "gpu-check": gpu_check,
    "train-iod": train_iod,
    "extract": extract,
    "import-features": import_features,
    "export-features": export_features,
    "train": train,
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="ciic", description="Image captioning with causal inference."
    )
    parser.add_argument("--version", action="version", version=f"ciic {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        add_plugins(command)
    name = argv[0] if argv and argv[0] in COMMANDS else parser.parse_args(argv).command
    # The command's own parser, since only that lets options stand between photos or settings.
    args = commands.choices[name].parse_intermixed_args(argv[1:])
    return run_command(lambda: COMMANDS[name].run(args), args.plugin)
