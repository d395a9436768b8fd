"""Versioned files of tensors and built-in types: written atomically, read without running code."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError, check_format
from .writing import atomic_write

_DAMAGE = (
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    ValueError,
    pickle.UnpicklingError,
    zipfile.BadZipFile,
)


def write_tensors(path: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    with atomic_write(path) as partial, partial.open("wb") as file:
        torch.save({"format": kind, "version": version, **content}, file)


def read_tensors(path: Path, kind: str, newest: int) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        # torch writes a checksum for each tensor, unless told not to, but never reads it.
        with zipfile.ZipFile(path) as archive:
            is_damaged = (name := archive.testzip()) and archive.getinfo(name).CRC
    except _DAMAGE as error:
        raise InputError(
            f"{path}: cut off, or not a {kind} file of plain tensors ({type(error).__name__}). "
            "Copy it again."
        ) from error
    if is_damaged:
        raise InputError(f"{path}: damaged, as it does not match its checksums. Copy it again.")
    content: dict[str, Any] = saved if isinstance(saved, dict) else {}
    check_format(path, content.get("format"), content.get("version"), kind, newest)
    return content
