"""The one parser of CSV and its kin. A cell keeps its quotes, to be written as it was."""

import functools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from captioner.data.images import PHOTO_SUFFIXES
from captioner.errors import InputError

from ...storage.formulas import guard_cell, unguard_cell
from .cells import LeftOut

SEPARATORS = "\t;|,"
_PHOTO = rf"(?i:{'|'.join(map(re.escape, PHOTO_SUFFIXES))})"
# A line that starts with a photo's name, perhaps with Flickr8k's "#0", and then a separator.
PHOTO_FIRST = re.compile(
    rf"""[ "]*[^{SEPARATORS}"]+{_PHOTO}(?:\.\d+)?(#\d+)?[ "]*([{SEPARATORS}])"""
)
# Spaces around a quoted cell are no part of it.
_QUOTED = re.compile(r' *"((?:[^"]++|"")*+)" *')


class Line(NamedTuple):
    """A row, of one line or several."""

    number: int
    text: str
    # None if it is empty or a comment.
    cells: list[str] | None


def value_of(cell: str) -> str:
    if '"' in cell and (quoted := _QUOTED.fullmatch(cell)):
        cell = re.sub("\r\n?", "\n", quoted[1].replace('""', '"'))
    return unguard_cell(cell)


def cell_of(value: str, separator: str, before: str = "") -> str:
    """Quoted only where it must be, or was `before`. Tabs and pipes leave inner quotes alone."""
    marks = f'[{re.escape(separator)}\r\n]|{"" if separator in ",;" else "^ *"}"'
    # The user's own "- A dog." starts as it did.
    if value[:1] == "'" or not value.strip() or value.strip()[0] != before.lstrip(' "')[:1]:
        value = guard_cell(value)
    if re.search(marks, value) or _QUOTED.fullmatch(before):
        return '"' + value.replace('"', '""') + '"'
    return value


@functools.cache
def _cell(separator: str) -> re.Pattern[str]:
    mark = re.escape(separator)
    return re.compile(rf'(?:{_QUOTED.pattern}|(?! *")[^{mark}\r\n]*)(?={mark}|\Z)')


def split(text: str, separator: str) -> list[str] | None:
    """A row's cells. None if its quoting is not valid CSV."""
    text = text.rstrip("\r\n").replace("\0", "")
    if '"' not in text:
        return text.split(separator)
    cells, place = [], 0
    while place <= len(text):
        if not (found := _cell(separator).match(text, place)):
            return None
        cells.append(found[0])
        place = found.end() + 1
    return cells


def split_lines(
    lines: Iterable[str], first: int, separator: str, path: Path, left_out: LeftOut, key: int | None
) -> Iterator[Line]:
    """`key` is the photo's column, which shows where a row starts. None trusts every quote."""
    rest, ahead, number = iter(lines), deque[str](), first
    while text := ahead.popleft() if ahead else next(rest, ""):
        cells, taken, where = split(text, separator), [text], f"{path}, line {number}"
        is_comment = key is not None and text.startswith(("# ", "```"))
        if is_comment and not (key and _names_a_photo(text, separator)):
            left_out["lines that start with '# ', as comments"] += text[0] == "#"
            cells = []
        # A quoted cell may hold line breaks. But a stray quote must not swallow the next rows.
        is_open = cells is None and text.count('"') % 2
        while is_open and (line := ahead.popleft() if ahead else next(rest, "")):
            taken.append(line)
            if key is not None and _starts_a_row(taken, separator, key):
                break
            if line.count('"') % 2:
                cells = split("".join(taken), separator)
                is_open = False
        if cells is None:
            # Tab- and pipe-separated files seldom quote, so there a quote is just text.
            if (separator in ",;" or key is None) and text.count('"') % 2:
                raise InputError(f"{where}: a quote is not closed. Close it, or double it.")
            ahead.extendleft(taken[:0:-1])
            cells, taken = text.rstrip("\r\n").split(separator), [text]
        is_row = any(value_of(cell).strip() for cell in cells)
        yield Line(number, "".join(taken), cells if is_row else None)
        number += len(taken)


def _starts_a_row(lines: list[str], separator: str, key: int) -> bool:
    """Whether the last of these lines is the next row, and no part of an open cell."""
    if PHOTO_FIRST.match(line := lines[-1]):
        return True
    if key:
        # With the photo after the caption, the line that closes a quote rightly names it.
        return _names_a_photo(lines[-2].rpartition('"')[2], separator)
    # It may start with an id of the same make as the row's.
    ours, theirs = (
        re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", text.partition(separator)[0].strip(' "')))
        for text in (line, lines[0])
    )
    is_prose = ours == "a" and separator in ",;" and f"{separator} " in line
    return separator in line and ours == theirs and not is_prose


def _names_a_photo(text: str, separator: str) -> bool:
    """Whether a cell after the first is a photo's name or a number."""
    cells = [cell.strip(' "\r\n') for cell in text.split(separator)[1:]]
    return any(re.fullmatch(rf".+{_PHOTO}|\d+(\.0)?", cell) for cell in cells)
