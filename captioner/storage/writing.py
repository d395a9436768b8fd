"""Atomic writes: a kill or a full disk leaves the old file intact."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..errors import InputError
from .outputs import replacing, require_own


class WriteError(OSError):
    """A file could not be written. Whatever it held before is untouched."""


@contextlib.contextmanager
def atomic_write(path: Path, *, sync: bool = True, shared: bool = False) -> Iterator[Path]:
    """Yield a temporary path, of a file or a new folder, that becomes `path` if all goes well.

    Without `sync` it is faster, but a power cut may empty the file. With `shared`, other processes
    may write the same one meanwhile.
    """
    # A name that is near the longest allowed has no room for more.
    name = os.fsencode(path.name)
    stem = path.name if len(name) < 200 else hashlib.sha256(name).hexdigest()
    partial = path.with_name(f"{stem}{f'.{os.getpid()}' * shared}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove(partial)
        yield partial
        if sync and partial.is_file():
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        with replacing(path, partial):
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
        _remove(partial)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def refuse_overwrite(out: Path, inputs: Iterable[str | Path | None]) -> None:
    """Before any work, refuse an output that is a folder, an input, or someone's work."""
    refuse_input(out, inputs)
    require_own(out)


def refuse_outputs(outs: Iterable[str | Path | None], inputs: Iterable[str | Path | None]) -> None:
    """As `refuse_overwrite`, for several that must also differ."""
    given, taken = list(inputs), set[Path]()
    for out in (Path(each) for each in outs if each):
        refuse_overwrite(out, given)
        if out.resolve() in taken:
            raise InputError(f"{out}: is given for two outputs. Give each its own name.")
        taken.add(out.resolve())


def refuse_input(out: Path, inputs: Iterable[str | Path | None]) -> None:
    if out.is_dir():
        raise InputError(f"{out}: is a folder that exists. Give a new name.")
    if out.exists() and any(p and Path(p).exists() and out.samefile(p) for p in inputs):
        raise InputError(f"{out}: is also an input, and would be overwritten. Give another name.")


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def write_versioned_json(
    path: Path, kind: str, version: int, content: Mapping[str, object]
) -> None:
    write_json(path, {"format": kind, "version": version, **content})
