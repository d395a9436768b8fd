"""Running every check, into one report that holds no path and no name of the machine."""

import contextlib
import importlib.metadata
import platform
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch

from captioner import __version__
from captioner.storage.writing import Target, write_text

from .checks import Checks, Failed, Skipped

# What compiles comes last, as it is the first to be too slow for a small machine.
CHECKS = (
    "train_iod",
    "extract",
    "train",
    "same_as_cpu",
    "graphs",
    "mixed_precision",
    "resume",
    "two_processes",
    "tf32",
    "benchmark",
    "benchmark_photos",
    "benchmark_unrecorded",
    "benchmark_detector",
    "benchmark_extraction",
    "benchmark_compiled",
    "compile",
    "benchmark_compiled_detector",
)
# With the start of Python, that is under ten minutes.
MOST_SECONDS = 570


class _OutOfTime(BaseException):
    """Not an Exception, which a library might catch."""


@contextlib.contextmanager
def _until(deadline: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise _OutOfTime

    if (seconds := deadline - time.monotonic()) <= 0:
        raise _OutOfTime
    if sys.platform == "win32":
        # It has no alarm, so a check that has begun ends in its own time.
        yield
        return
    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def run_checks(out: Target, device: torch.device, *, quick: bool = False) -> bool:
    """Returns whether none failed. The report is written anew after each one."""
    lines, passed, deadline = _machine(device), True, time.monotonic() + MOST_SECONDS
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(Path(scratch), device, quick=quick)
        for name in CHECKS:
            start = time.monotonic()
            try:
                with _until(deadline):
                    outcome = f"passed: {getattr(checks, name)()}"
            except _OutOfTime:
                outcome = "NOT FINISHED: the ten minutes are over"
            except Skipped as cause:
                outcome = f"skipped: {cause}"
            except Exception as error:  # Whatever it is, it belongs in the report.
                cause_text = error if isinstance(error, Failed) else traceback.format_exc()
                outcome, passed = f"FAILED: {cause_text}", False
            for folder in (scratch, sys.prefix, Path(__file__).resolve().parents[2], Path.home()):
                outcome = outcome.replace(f"{folder}/", "")
            lines.append(f"{name} ({time.monotonic() - start:.0f} s) {outcome}")
            print(lines[-1], flush=True)
            write_text(out, "\n".join(lines) + "\n")
    return passed


def _machine(device: torch.device) -> list[str]:
    versions = {
        each.name.lower(): each.version for each in importlib.metadata.distributions() if each.name
    }
    packages = (
        f"{name} {versions.get(name, 'absent')}" for name in ("detectron2", "torchvision", "numpy")
    )
    lines = [
        f"CIIC {__version__}, Python {platform.python_version()}, {platform.platform()}",
        f"torch {torch.__version__}, CUDA {torch.version.cuda}, {', '.join(packages)}",
        f"device {device}, processor with {torch.backends.cpu.get_cpu_capability()}",
    ]
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [*lines, *(f"{card.name}, {card.total_memory / 2**30:.0f} GiB" for card in cards), ""]
