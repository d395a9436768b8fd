"""Running every check, into one report that holds no path and no name of the machine."""

import importlib.metadata
import platform
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch

from captioner import __version__
from captioner.storage.outputs import Target
from captioner.storage.writing import write_text

from .checks import Checks, Failed, Skipped

CHECKS = (
    "train_iod",
    "extract",
    "train",
    "same_as_cpu",
    "mixed_precision",
    "resume",
    "two_processes",
    "tf32",
    "compile",
    "benchmark",
    "benchmark_tf32",
    "benchmark_compiled",
)


def run_checks(out: Target, device: torch.device, *, quick: bool = False) -> bool:
    """Returns whether none failed. The report is written anew after each one."""
    lines, passed = _machine(device), True
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(Path(scratch), device, quick=quick)
        for name in CHECKS:
            start = time.monotonic()
            try:
                outcome = f"passed: {getattr(checks, name)()}"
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
