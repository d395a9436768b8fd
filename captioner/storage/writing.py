"""Atomic writes: a kill or a full disk leaves the old file intact."""

import contextlib
import hashlib
import json
import os
import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol


class Guarded(Protocol):
    """A path that a user named, which may hold their own work."""

    def __fspath__(self) -> str: ...

    def replaced_by(self, new: Path) -> AbstractContextManager[None]:
        """Around the moment when `new` takes its place. It raises if that must not happen."""


# A plain path is one of our own, as in a run folder.
Target = Path | Guarded


class WriteError(OSError):
    """A file could not be written. Whatever it held before is untouched."""


@contextlib.contextmanager
def atomic_write(target: Target, *, sync: bool = True, shared: bool = False) -> Iterator[Path]:
    """Yield a temporary path, of a file or a new folder, that becomes `target` if all goes well.

    Without `sync` it is faster, but a power cut may empty the file. With `shared`, and for a user's
    path, other processes may write the same one meanwhile.
    """
    path = Path(target)
    guard = getattr(target, "replaced_by", contextlib.nullcontext)
    partial = partial_of(path, os.getpid() if shared or hasattr(target, "replaced_by") else "")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(partial)
        yield partial
        if sync and partial.is_file():
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        with guard(partial):
            partial.replace(path)
    except (OSError, RuntimeError) as error:
        # torch and HDF5 wrap the system's error in their own.
        cause: BaseException = error
        while not getattr(cause, "errno", None) and cause.__context__:
            cause = cause.__context__
        number = getattr(cause, "errno", None)
        raise WriteError(
            f"{path}: could not be written ({os.strerror(number) if number else error}). What "
            "was saved before is whole. Check the free space and rights there, and run again."
        ) from error
    finally:
        remove(partial)


def partial_of(path: Path, process: int | str = "") -> Path:
    """Where `path` is written before it is whole. No user would choose this name."""
    # A name that is near the longest allowed has no room for more.
    name = os.fsencode(path.name)
    stem = path.name if len(name) < 200 else hashlib.sha256(name).hexdigest()
    writer = f".{platform.node()[:30]}.{process}" if process else ""
    return path.with_name(f"{stem}{writer}.ciic.partial")


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def write_text(path: Target, text: str) -> None:
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Target, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def write_versioned_json(path: Target, kind: str, version: int, body: Mapping[str, Any]) -> None:
    write_json(path, {"format": kind, "version": version, **body})
