"""Captions in an Excel workbook."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from defusedxml import ElementTree

from captioner.data.images import known_split
from captioner.errors import InputError, listing

from ...storage.formulas import unguard_cell
from ...storage.text_files import TextFile
from .cells import LeftOut
from .delimited import cell_of
from .keys import Keys, NoFields
from .rows import Row, Source, placed
from .sheet_edits import Sheet, obstacle_in, write_workbook
from .tables import Table

# A sheet's texts, by row and column.
Cells = dict[int, dict[int, str]]
# What stands beyond this many empty columns is no part of the table.
_GAP = 50
# Stands for a line break in a cell, so that a row stays one line. No workbook can hold it.
_BREAK = "\v"


def workbook_source(path: Path, keys: Keys) -> Source:
    """Its one sheet of captions, or one for each split."""
    sheets, others, left_out = dict[str, Sheet](), dict[str, NoFields](), LeftOut()
    for name, (part, cells) in _sheets(path).items():
        try:
            if cells:
                text, columns = _as_text(cells, left_out)
                file = TextFile(
                    Path(f"{path}, sheet {name!r}"), text.encode("utf-8-sig", "replace")
                )
                sheets[name] = Sheet(Table(file, keys), part, columns)
        except NoFields as error:
            others[name] = error
    if not sheets:
        raise next(iter(others.values()), keys.lacking(path, []))
    if len(sheets) > 1 and not all(map(known_split, sheets)):
        raise InputError(
            f"{path}: the sheets {listing(list(sheets))} all hold captions. Keep one, or name "
            "them train, val and test."
        )
    if len(sheets) > 1:
        for name, (table, *_) in sheets.items():
            table.fields = replace(table.fields, keys=replace(keys, split=known_split(name) or ""))
    notes = [note for each in sheets.values() for note in each.table.source().notes]
    notes += left_out.notes(path)
    if others:
        notes.append(f"Found no captions in the sheets {listing(list(others))}.")

    def rows(left_out: LeftOut) -> Iterator[Row]:
        for sheet in sheets.values():
            for row in sheet.table.rows(left_out):
                row.source = sheet, row.source.number
                if row.record and any(_BREAK in value for value in row.record.values()):
                    record = {k: value.replace(_BREAK, "\n") for k, value in row.record.items()}
                    row.record = row.tree = placed(record) if keys.to_edit else record
                yield row

    write, obstacle = partial(write_workbook, path), partial(obstacle_in, path, sheets.values())
    return Source("Excel", rows, write, notes, obstacle=obstacle)


def _sheets(path: Path) -> dict[str, tuple[str, Cells]]:
    """Each with the name of its part of the zip."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return {each.title: (each._worksheet_path, _cells(each)) for each in book.worksheets}
    except Exception as error:  # zipfile, the XML parser and openpyxl, with many types each.
        raise InputError(
            f"{path}: is a zip, but no Excel workbook ({error}). Unpack it, or save it as .xlsx "
            "or CSV."
        ) from error


def _cells(sheet: Any) -> Cells:
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

    # Some programs record too small a size, and the rows beyond it would be lost.
    sheet.reset_dimensions()
    cells: Cells = defaultdict(dict)
    for row, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if found := {k: str(v) for k, v in enumerate(values, 1) if v is not None and v != ""}:
            cells[row] = found
    # In this mode, openpyxl shows neither merged cells nor which cells are formulas.
    with sheet._get_source() as source:
        for _, node in ElementTree.iterparse(source):
            if node.tag.endswith("}c") and node.find("{*}f") is not None:
                if not node.findtext("{*}v") and node.get("t") != "str":
                    row, column = coordinate_to_tuple(node.get("r"))
                    cells[row][column] = "#FORMULA!"
            elif node.tag.endswith("}mergeCell"):
                column, top, _, bottom = range_boundaries(node.get("ref"))
                if column in cells.get(top, ()):
                    for row in filter(cells.__contains__, range(top, bottom + 1)):
                        cells[row][column] = cells[top][column]
            elif node.tag.endswith("}row"):
                node.clear()
    return cells


def _as_text(cells: Cells, left_out: LeftOut) -> tuple[str, list[int]]:
    """Tab-separated, with a line for each row, so that one reader serves both. And its columns."""
    used = sorted({column for row in cells.values() for column in row})
    last = next((a for a, b in pairwise(used) if b - a > _GAP), used[-1])
    strays = sum(column > last for row in cells.values() for column in row)
    left_out["cells far to the right of the table"] += strays
    columns, lines = [column for column in used if column <= last], []
    rows = sorted(row for row in cells if min(cells[row]) <= last)
    for before, row in zip([0, *rows], rows, strict=False):
        values = (re.sub(r"(?:_x000D_|\r)\n?|\n", _BREAK, cells[row].get(k, "")) for k in columns)
        # Quoted, so that no quote in a cell is taken for the table's own.
        found = (cell_of(unguard_cell(v.strip()), "\t", '""' if '"' in v else "") for v in values)
        lines += ["\n" * (row - before - 1), "\t".join(found), "\n"]
    return "".join(lines), columns
