"""Reading users' text and JSON files."""

import codecs
import contextlib
import io
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from ..errors import InputError, check_format
from . import limits

logger = logging.getLogger(__name__)

# A file this large takes some seconds to parse, so a command says what it is doing.
_SLOW_BYTES = 5 * 10**6
_READ = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# The code pages among these then fail as UTF-8. Unnamed, they would pass for Windows-1252.
_AS_UTF8 = ["ascii", "utf-8", "cp1251", "cp932", "gb18030"]


def encoding_of(content: bytes) -> str:
    """Of a file's bytes, or of its start if it is too large to read whole."""
    # Here, as most files are ASCII and need not wait for it.
    import chardet

    encoding = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_READ + _AS_UTF8, compat_names=False
    )["encoding"]
    return encoding if encoding and encoding in _READ else "utf-8"


class TextFile:
    """Text that can be read many times, line by line, and written again in its own encoding."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        # A pipe can be read only once.
        is_small = not path.is_file() or path.stat().st_size <= _SLOW_BYTES
        self.path, self._held = (
            path,
            first_bytes(path, -1) if content is None and is_small else content,
        )
        with self._opened() as file:
            blocks = iter(lambda: file.read(1 << 23) + file.readline(1 << 20), b"")
            self._start = next((b for b in blocks if not b.isascii() or b"\0" in b), b"")
        self.encoding = encoding_of(self._start) if self._start else "utf-8"
        self._start = self._start[:4096]
        if self._held is None:
            logger.info("Reading %s.", path)
        if self.encoding == "cp1252":
            logger.warning(
                "%s is not UTF-8, so it is read as Windows-1252. If it has another encoding, its "
                "letters will be garbled: save it as UTF-8.",
                path,
            )

    def lines(self) -> Iterator[str]:
        """With their own endings."""
        with self._opened() as file:
            yield from io.TextIOWrapper(file, self.encoding, newline="")

    def text(self) -> str:
        """With every kind of line ending as a newline."""
        with self._opened() as file:
            return io.TextIOWrapper(file, self.encoding).read()

    def write(self, lines: Iterable[str], out: Path) -> None:
        encoder = codecs.getincrementalencoder(self.encoding)(self._errors())
        with out.open("wb") as file, self._encoding():
            file.writelines(map(encoder.encode, lines))

    def encoded(self, text: str) -> bytes:
        with self._encoding():
            return text.encode(self.encoding, self._errors())

    def _errors(self) -> str:
        """Half an emoji, which JSON can hold, becomes its escape again."""
        return "strict" if self.encoding == "cp1252" else "backslashreplace"

    @contextlib.contextmanager
    def _encoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.path}: its encoding lacks {error.object[error.start]!r}. Save it as UTF-8."
            ) from error

    @contextlib.contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        if self._held is None:
            first_bytes(self.path, 0)
        try:
            with self.path.open("rb") if self._held is None else io.BytesIO(self._held) as file:
                yield file
        except UnicodeError as error:
            if b"\0" in self._start:
                raise InputError(
                    f"{self.path}: is a binary file, and no text. If it is an archive, unpack it. "
                    "docs/data.md shows the formats."
                ) from error
            raise InputError(
                f"{self.path}: not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8; from a "
                "spreadsheet, as CSV UTF-8."
            ) from error


def read_text(path: Path) -> str:
    return TextFile(path).text()


def first_bytes(path: Path, size: int) -> bytes:
    """A `size` of -1 gives them all."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def read_json(path: Path, each_object: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """`each_object` replaces each object as it is parsed."""
    return parse_json(read_text(path), path, each_object=each_object)


def read_yaml(path: Path) -> Any:
    text = read_text(path)
    try:
        refuse_repeated_keys(text, path)
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML: {error}") from error


def refuse_repeated_keys(text: str, path: Path) -> None:
    """PyYAML would keep the last of them, and drop the others without a word."""
    nodes, seen = [yaml.compose(text, yaml.SafeLoader)], set()
    while nodes:
        if id(node := nodes.pop()) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
        if not isinstance(node, yaml.MappingNode):
            continue
        lines: dict[str, int] = {}
        for key, value in node.value:
            nodes.append(value)
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in lines:
                raise InputError(
                    f"{path}, line {key.start_mark.line + 1}: the key {key.value!r} is repeated "
                    f"from line {lines[key.value]}. Join the two."
                )
            lines[key.value] = key.start_mark.line + 1


def read_versioned_json(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """One of our JSON files. Another kind of file, or a newer version, is refused."""
    saved = read_json(path)
    content: dict[str, Any] = saved if isinstance(saved, dict) else {}
    check_format(path, content.get("format"), content.get("version"), kind, newest)
    return content


def json_records(text: str, path: Path) -> list[tuple[str, Any]]:
    """Parse JSON or JSON Lines into (location, value) pairs. Plain JSON gives one pair."""
    try:
        return [(str(path), parse_json(text, path))]
    except InputError as error:
        if getattr(error.__cause__, "msg", "") != "Extra data" or text.lstrip()[0] != "{":
            raise
    # Objects on a line each or, if they are indented, each from the start of a line.
    is_indented = not re.match(r"\s*\{[^\n]*\}[ \t]*\n", text)
    records, line = [], 1
    # Not `splitlines`: a JSON string may hold U+2028.
    for part in re.split(r"(?<=\})(?=\s*\n\{)|(?<=\n\})(?=\{)" if is_indented else "(?<=\n)", text):
        if part.strip():
            start = line + part[: part.index(part.lstrip()[0])].count("\n")
            records.append((f"{path}, line {start}", parse_json(part.rstrip(), path, line)))
        line += part.count("\n")
    return records


def parse_json(
    text: str,
    path: Path,
    first_line: int = 1,
    each_object: Callable[[dict[str, Any]], Any] | None = None,
) -> Any:
    try:
        return json.loads(text, object_hook=each_object)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
            f"({error.msg}). Check that the file is JSON and was not cut off."
        ) from error
    except RecursionError as error:
        raise InputError(
            f"{path}: JSON nested too deeply, past {limits.JSON_DEPTH} levels. Check the file."
        ) from error
    except ValueError as error:
        raise InputError(f"{path}: holds a number of absurd length. Check the file.") from error
