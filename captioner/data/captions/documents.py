"""A file of captions as lists and dictionaries, which can be written back in its own format."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...storage.job_files import guard_cell
from ...storage.outputs import Target
from ...storage.reading import encoding_of, first_bytes, json_records, read_text
from ...storage.writing import atomic_write
from ..matching import Photo
from .sidecars import SUFFIXES


class Document(NamedTuple):
    tree: Any
    # Writes that tree, or a changed copy of it, to a path.
    write: Callable[[Any, Target], None]


class _Row(list[Any]):
    """A table's cells, with what they were and where they came from."""

    def __init__(self, cells: Sequence[Any], source: Any) -> None:
        super().__init__(cells)
        self.before, self.source = list(cells), source


def documents_of(path: Path, photos: Sequence[Photo]) -> Iterator[Document]:
    """Each way in which the file may be meant, the likeliest first. `photos` are its results'."""
    start = b"" if path.is_dir() else first_bytes(path, 262)
    if path.is_dir():
        yield from _text_files(path, photos)
    elif start.startswith(b"PAR1"):
        yield _parquet(path)
    elif start.startswith(b"PK\3\4"):
        yield _workbook(path)
    elif path.is_file() and start[257:] != b"ustar":
        content = first_bytes(path, -1)
        text = content.decode(encoding := encoding_of(content))
        if re.match(r"""\s*(\{\s*['"}]|\[\s*[]["{\d])""", text):
            yield _json(text, path, encoding)
            return
        for separator in sorted(",\t;|", key=text[:999].partition("\n")[0].count, reverse=True):
            for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
                yield from _table(text, separator, quoting, encoding)


def _save(text: str, out: Target, encoding: str) -> None:
    # A reviewer may have typed letters that an old code page lacks.
    fits = encoding != "cp1252" or text.encode(encoding, "replace").decode(encoding) == text
    with atomic_write(out) as partial:
        partial.write_bytes(text.encode(encoding if fits else "utf-8-sig", "backslashreplace"))


def _json(text: str, path: Path, encoding: str) -> Document:
    ending, lines = "\r\n" if "\r\n" in text else "\n", re.sub(r"\r\n?", "\n", text)
    indent = re.search(r"[{[]\n([ \t]+)", lines[:9999])
    options: dict[str, Any] = {"ensure_ascii": text.isascii(), "indent": indent and indent[1]}

    def write(tree: Any, out: Target) -> None:
        is_empty_list = not tree and text.lstrip().startswith("[")
        parts = (json.dumps(each, **options) + "\n" for each in ([[]] if is_empty_list else tree))
        _save("".join(parts).replace("\n", ending), out, encoding)

    return Document([value for _, value in json_records(lines, path)], write)


def _table(text: str, separator: str, quoting: Any, encoding: str) -> Iterator[Document]:
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in io.StringIO(text, newline=""):
            taken.append(line)
            yield line

    rows, is_spaced = [], bool(re.match(rf"[^{separator}\n]*[{separator}] ", text))
    options = {"quoting": quoting, "strict": True, "skipinitialspace": is_spaced}
    try:
        for cells in csv.reader(lines(), delimiter=separator, **options):
            # In "a.jpg,A dog, wet" the space shows that the second comma is the caption's own.
            while len(cells) > 2 and cells[-1][:1] == " " and not cells[1].startswith(" "):
                cells[-2:] = [separator.join(cells[-2:])]
            rows.append(_Row(cells, "".join(taken)))
            taken.clear()
    except csv.Error:
        return

    def line(row: _Row) -> str:
        if row == row.before:
            return str(row.source)
        cells = [
            new if new == old else guard_cell(new) for new, old in zip(row, row.before, strict=True)
        ]
        ending = row.source[len(row.source.rstrip("\r\n")) :]
        if quoting == csv.QUOTE_NONE:
            return separator.join(" ".join(cell.splitlines()) for cell in cells) + str(ending)
        csv.writer(written := io.StringIO(), delimiter=separator).writerow(cells)
        return written.getvalue().removesuffix("\r\n") + str(ending)

    yield Document(rows, lambda tree, out: _save("".join(map(line, tree)), out, encoding))


def _workbook(path: Path) -> Document:
    import openpyxl

    def opened() -> Any:
        return openpyxl.load_workbook(io.BytesIO(first_bytes(path, -1)))

    rows = [
        _Row(cells, (number, line))
        for number, sheet in enumerate(opened().worksheets)
        for line, cells in enumerate(sheet.iter_rows(min_row=1, min_col=1, values_only=True), 1)
    ]

    def write(tree: Any, out: Target) -> None:
        book = opened()
        for row in tree:
            for column, (new, old) in enumerate(zip(row, row.before, strict=True), 1):
                if new != old:
                    cell = book.worksheets[row.source[0]].cell(row.source[1], column)
                    # Text that starts with "=" is no formula.
                    cell.value, cell.data_type = new, "s"
        gone = {row.source for row in rows} - {row.source for row in tree}
        for number, line in sorted(gone, reverse=True):
            book.worksheets[number].delete_rows(line)
        with atomic_write(out) as partial:
            book.save(partial)

    return Document(rows, write)


def _parquet(path: Path) -> Document:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pq.read_table(path)

    def write(tree: Any, out: Target) -> None:
        with atomic_write(out) as partial:
            pq.write_table(pa.Table.from_pylist(tree, table.schema), partial)

    return Document(table.to_pylist(), write)


def _text_files(folder: Path, photos: Sequence[Photo]) -> Iterator[Document]:
    """A new folder gets the text files alone, under the same names."""

    def write(tree: Any, out: Target) -> None:
        with atomic_write(out) as partial:
            partial.mkdir()
            for row in tree:
                (file := partial / row.source).parent.mkdir(parents=True, exist_ok=True)
                file.write_text(row[0], encoding="utf-8")

    names = [Path(photo.file or photo.id) for photo in photos]
    for suffix in SUFFIXES[:2]:
        tries = ((name.with_name(name.name + suffix), name.with_suffix(suffix)) for name in names)
        files = [next((f for f in each if (folder / f).is_file()), None) for each in tries]
        if len(set(files) - {None}) == len(files):
            yield Document([_Row([read_text(folder / f)], f) for f in filter(None, files)], write)
