"""Errors that are reported to the user as a message, without a traceback."""

from collections.abc import Sequence
from pathlib import Path


class InputError(ValueError):
    """Bad input. The message names the file, the place, the cause and the remedy."""


class ChangedInputs(InputError):
    """A stage was trained with other data or settings than it is given now."""


class TrainingError(RuntimeError):
    """Training cannot go on; the last good checkpoint is untouched."""


def listing(items: Sequence[str], most: int = 10) -> str:
    """The first few items, and a count of the rest."""
    shown = ", ".join(items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def counted(number: int, noun: str) -> str:
    """As "1 file" and "2 files"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def check_format(path: Path, found: object, version: object, expected: str, newest: int) -> None:
    """Refuse a stored file of another kind, or from a newer release."""
    if found != expected or not isinstance(version, int):
        raise InputError(f"{path}: not a {expected} file. Check the path.")
    if version > newest:
        raise InputError(
            f"{path}: {expected} version {version} is newer than this release reads ({newest}). "
            "Upgrade CIIC."
        )


class MetricUnavailable(Exception):
    """The metric cannot be computed here. The message gives the cause and the remedy."""
