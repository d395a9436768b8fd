"""Reading users' text files, and writing ours so that a kill leaves the old one whole."""

import codecs
import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .errors import InputError


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def refuse_overwrite(out: Path, inputs: Iterable[str | Path | None]) -> None:
    """Before any work, refuse an output that is a folder or one of the command's inputs."""
    if out.is_dir():
        raise InputError(f"{out}: is a folder. Give a file's name.")
    if out.exists() and any(p and Path(p).exists() and out.samefile(p) for p in inputs):
        raise InputError(f"{out}: is also an input, and would be overwritten. Give another name.")


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def encoding_of(path: Path) -> str:
    """UTF-16 if the file has its byte-order mark; otherwise UTF-8, with or without one."""
    try:
        with path.open("rb") as file:
            start = file.read(2)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    return "utf-16" if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding=encoding_of(path))
    except UnicodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error}). Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    return _parse(read_text(path), path)


def read_json_records(path: Path) -> list[tuple[str, Any]]:
    """The values of a JSON Lines file, or the one of a JSON file, each after its place."""
    text = read_text(path)
    # Not `splitlines`: a JSON string may hold U+2028.
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) > 1 and lines[0][1].strip()[0] + lines[0][1].strip()[-1] == "{}":
        with contextlib.suppress(InputError):
            return [(str(path), _parse(text, path))]
        return [(f"{path}, line {n}", _parse(line, path, n)) for n, line in lines]
    return [(str(path), _parse(text, path))]


def _parse(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
            f"({error.msg}). Check that the file is JSON and was not cut off."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}: JSON nested too deeply, or with an absurd number.") from error


def cache_folder(name: str) -> Path:
    """Where `ciic download NAME` keeps what the metrics need."""
    if root := os.environ.get("CIIC_CACHE"):
        return Path(root, name)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ciic", name)
