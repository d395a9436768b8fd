"""Logging, error messages and exit statuses, shared by every command."""

import argparse
import errno
import gc
import io
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable

from ..errors import InputError, TrainingError
from ..registry import load_plugins
from .memory import keep_freed_memory
from .signals import Stopped, on_signals, stop_now


class _BarSafeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


def _is_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _unless_disk_is_full(failure: threading.ExceptHookArgs) -> None:
    if not _is_full(failure.exc_value):
        threading.__excepthook__(failure)


def add_plugins(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="MODULE|F.py",
        help="first import this, which registers your own parts",
    )


def run_script(
    description: str,
    add_arguments: Callable[[argparse.ArgumentParser], None],
    run: Callable[[argparse.Namespace], None],
) -> int:
    """As `run_command`, with the command line's arguments."""
    parser = argparse.ArgumentParser(description=description)
    add_arguments(parser)
    add_plugins(parser)
    args = parser.parse_intermixed_args()
    return run_command(lambda: run(args), args.plugin)


def run_command(command: Callable[[], int | None], plugins: Iterable[str] = ()) -> int:
    """Run a command, and return its exit status: 2 for bad input, 1 for other failures."""
    keep_freed_memory()
    # A large data set is millions of objects, which the collector would search again and again.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Captions and file names may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.stderr.isatty():
        # A cluster's log file should not get ten updates a second.
        os.environ.setdefault("TQDM_MININTERVAL", "30")
    # detectron2 0.6 draws deprecation warnings from torch that a user can do nothing about.
    warnings.filterwarnings("ignore", message="torch.meshgrid: in an upcoming release")
    warnings.filterwarnings("ignore", category=FutureWarning, module="detectron2")
    # Our own limit of a photo's size lies between Pillow's warning and its error.
    warnings.filterwarnings("ignore", message=r"Image size \(\d+ pixels\) exceeds limit")
    for name in ("captioner", "ciic", "iod"):
        logger = logging.getLogger(name)
        logger.setLevel(logging.INFO)
        if not logger.handlers:
            logger.addHandler(_BarSafeHandler())
    # TensorBoard's thread hands a failed write to its caller, and would print it as well.
    threading.excepthook = _unless_disk_is_full
    logging.raiseExceptions = False
    try:
        # So that SIGTERM, too, runs the code that cleans up.
        with on_signals(stop_now):
            load_plugins(plugins)
            return command() or 0
    except (InputError, TrainingError, FloatingPointError, OSError) as error:
        remedy = ". What was saved is whole: make room, and run again." if _is_full(error) else ""
        print(f"error: {error}{remedy}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as stop:
        print("Interrupted. Run the command again to go on from what was saved.", file=sys.stderr)
        return 128 + (stop.number if isinstance(stop, Stopped) else signal.SIGINT)
