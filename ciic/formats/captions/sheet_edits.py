"""Writing a workbook again. Its XML is edited, since openpyxl would lose stored values and more."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

from .rows import Row
from .tables import Table

_ROW = re.compile(r"""(?s)<((?:\w+:)?)row\b[^>]*?\br=["'](\d+)["'][^>]*?(?:/>|>.*?</\1row>)""")
_CELL = re.compile(r"""(?s)<((?:\w+:)?)c\b[^>]*?\br=["']([A-Z]+)\d+["'][^>]*?(?:/>|>.*?</\1c>)""")
# What is tied to a row by its number.
_TIED = {"f": "formulas", "hyperlink": "links", "drawing": "pictures", "legacyDrawing": "notes"}


class Sheet(NamedTuple):
    table: Table
    # Its file in the zip, and the number of each of the table's columns.
    part: str
    columns: list[int]


def obstacle_in(path: Path, sheets: Iterable[Sheet], drops: bool) -> str:
    from openpyxl.utils import get_column_letter

    with zipfile.ZipFile(path) as book:
        texts = {
            n: book.read(n).decode() for n in book.namelist() if re.search(r"sheets/[^/]+xml$", n)
        }
    for table, part, columns in sheets:
        text, names = texts.setdefault(part, ""), table.header or ["photo", "caption", "caption"]
        ours = {
            get_column_letter(k)
            for k, n in zip(columns, names, strict=False)
            if n in table.fields.captions
        }
        if not text or re.search(r"<(\w+:)?(c|row)\b(?![^>]*\br=)", text):
            return "its cells are not numbered as Excel numbers them"
        if any(
            cell[2] in ours and re.search(r"<(\w+:)?f\b", cell[0]) for cell in _CELL.finditer(text)
        ):
            return "a caption is a formula"
        for column, end in re.findall(r"""mergeCell ref=["']([A-Z]+)\d+:[A-Z]+(\d+)""", text):
            if int(end) > table.start + 1 and (drops or column in ours):
                return "its rows have merged cells"
        if drops:
            for tag, what in _TIED.items():
                # Another sheet's formulas may point here.
                if re.search(rf"<(\w+:)?{tag}\b", "".join(texts.values()) if tag == "f" else text):
                    return f"its {what} would land on other photos' rows"
    return ""


def write_workbook(path: Path, rows: Iterator[Row], out: Path) -> None:
    """Each row's `source` is its `Sheet` and its number."""
    from openpyxl.utils import get_column_letter

    edits: dict[str, dict[int, dict[str, str] | None]] = defaultdict(dict)
    for row in rows:
        (table, part, columns), number = row.source
        if row.is_changed or row.is_dropped:
            new = {get_column_letter(columns[k]): text for k, text in table.edits(row).items()}
            edits[part][number] = None if row.is_dropped else new
    with zipfile.ZipFile(path) as book, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as written:
        for name in book.namelist():
            content = book.read(name)
            if name in edits:
                content = _edited(content.decode(), edits[name]).encode(errors="replace")
            elif name.endswith("workbook.xml") and b"fullCalcOnLoad" not in content:
                # A formula may count a caption's words.
                content = re.sub(rb"<((?:\w+:)?calcPr)\b", rb'<\1 fullCalcOnLoad="1"', content)
            written.writestr(name, content)


def _edited(sheet: str, edits: Mapping[int, Mapping[str, str] | None]) -> str:
    gone = 0

    def row(found: re.Match[str]) -> str:
        nonlocal gone
        if (new := edits.get(number := int(found[2]), {})) is None:
            gone += 1
            return ""
        text = found[0]
        for column in new:
            text = _with_cell(text, found[1], column, number)
        text = _CELL.sub(lambda c: _cell(c, new[c[2]]) if c[2] in new else c[0], text)
        return re.sub(r"""(<[^>]*\br=["'][A-Z]*)\d+""", rf"\g<1>{number - gone}", text)

    sheet = _ROW.sub(row, sheet)
    return re.sub(r"<(\w+:)?dimension\b[^>]*/>", "", sheet) if gone else sheet


def _with_cell(row: str, prefix: str, column: str, number: int) -> str:
    """Excel leaves an empty cell out of its row."""
    later = (c for c in _CELL.finditer(row) if (len(c[2]), c[2]) >= (len(column), column))
    if (following := next(later, None)) and following[2] == column:
        return row
    place = following.start() if following else row.rindex("</")
    return f'{row[:place]}<{prefix}c r="{column}{number}"/>{row[place:]}'


def _cell(found: re.Match[str], text: str) -> str:
    """As text, whatever it starts with, and in the style that it had."""
    start, p = re.sub(r"""\st=["']\w+["']|/$""", "", found[0].partition(">")[0]), found[1]
    text = escape(re.sub("[\0-\x08\x0b\x0c\x0e-\x1f]", "", text))
    return f'{start} t="inlineStr"><{p}is><{p}t xml:space="preserve">{text}</{p}t></{p}is></{p}c>'
