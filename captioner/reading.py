"""Reading users' text and JSON files, as people really save them."""

import codecs
import contextlib
import json
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import limits
from .errors import InputError

logger = logging.getLogger(__name__)

_MARKED = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def encoding_of(path: Path) -> str:
    """UTF-8, unless the file's start shows UTF-16 or UTF-32."""
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    for mark, encoding in _MARKED.items():
        if start.startswith(mark):
            return encoding
    for encoding, high, low in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if start[high::2].count(0) > len(start) / 4 > 4 * start[low::2].count(0):
            return encoding
    return "utf-8-sig"


def read_text(path: Path) -> str:
    """The file's text, with every kind of line ending as a newline."""
    encoding = encoding_of(path)
    try:
        return path.read_text(encoding=encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        if encoding == "utf-8-sig" and _is_western(path.read_bytes()):
            logger.warning("%s is not UTF-8 (line %d), so it is read as Windows-1252.", path, line)
            return path.read_text(encoding="cp1252")
        raise InputError(
            f"{path}, line {line}: not UTF-8 text, and the encoding cannot be told from the "
            "bytes. Save it as UTF-8; from a spreadsheet, as CSV UTF-8."
        ) from error


def _is_western(data: bytes) -> bool:
    """Whether bytes that are not UTF-8 look like Windows-1252: a few accents among ASCII."""
    unused, other_script = rb"[\0\x81\x8d\x8f\x90\x9d]", rb"[\x80-\xff]{4}"
    # Such as a UTF-8 file that was cut off, or joined to another.
    partly_utf8 = rb"\xef\xbb\xbf|[\xc2-\xc5][\x80-\xbf]|\xe2\x80[\x80-\xbf]"
    return not re.search(b"|".join((unused, other_script, partly_utf8)), data)


def read_json(path: Path, each_object: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """`each_object` replaces each object as it is parsed."""
    return _parse(read_text(path), path, each_object=each_object)


def json_records(text: str, path: Path) -> list[tuple[str, Any]]:
    """The values of a JSON Lines text, or the one of a JSON text, each after its place."""
    # A first line that is a whole object, with more to come.
    if not re.match(r"\s*\{[^\n]*\}[ \t]*\n\s*\S", text):
        return [(str(path), _parse(text, path))]
    with contextlib.suppress(InputError):
        return [(str(path), _parse(text, path))]
    # Not `splitlines`: a JSON string may hold U+2028.
    lines = enumerate(text.split("\n"), 1)
    return [(f"{path}, line {n}", _parse(line, path, n)) for n, line in lines if line.strip()]


def _parse(
    text: str,
    path: Path,
    first_line: int = 1,
    each_object: Callable[[dict[str, Any]], Any] | None = None,
) -> Any:
    if _too_deep(text):
        raise InputError(
            f"{path}: JSON nested too deeply, past {limits.JSON_DEPTH} levels. Check the file."
        )
    try:
        return json.loads(text, object_hook=each_object)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
            f"({error.msg}). Check that the file is JSON and was not cut off."
        ) from error
    except ValueError as error:
        raise InputError(f"{path}: holds a number of absurd length. Check the file.") from error


def _too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= limits.JSON_DEPTH:
        return False
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_BRACKETS, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])
    if b"[" * (limits.JSON_DEPTH + 1) in brackets:
        return True
    # Closed, so that a cut-off file is measured too. Each pass takes off the innermost level.
    brackets += b"]" * (limits.JSON_DEPTH + 1)
    for _ in range(limits.JSON_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    return b"[" in brackets
