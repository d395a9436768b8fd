"""Text files that are streamed or written back, and JSON Lines."""

import codecs
import contextlib
import io
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from captioner.errors import InputError
from captioner.storage.reading import SLOW_BYTES, decoding, encoding_of, first_bytes, parse_json

logger = logging.getLogger(__name__)


class TextFile:
    """Text that can be read many times, line by line, and written again in its own encoding."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        # A pipe can be read only once.
        is_small = not path.is_file() or path.stat().st_size <= SLOW_BYTES
        self.path, self._start = path, b""
        self._held = first_bytes(path, -1) if content is None and is_small else content
        with self._opened() as file:
            blocks = iter(lambda: file.read(1 << 23) + file.readline(1 << 20), b"")
            self._start = next((b for b in blocks if not b.isascii() or b"\0" in b), b"")
        self.encoding = encoding_of(self._start) if self._start else "utf-8"
        self._start = self._start[:4096]
        if self._held is None:
            logger.info("Reading %s.", path)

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
        opened = self.path.open("rb") if self._held is None else io.BytesIO(self._held)
        with opened as file, decoding(self.path, self._start):
            yield file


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
