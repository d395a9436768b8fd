"""Captions in an Excel workbook."""

import csv
import io
import re
import warnings
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from defusedxml import ElementTree

from ...errors import InputError, listing
from .cells import LeftOut
from .images import CaptionFile, known_split
from .keys import Keys, NoFields
from .tables import read_table

# A sheet's texts, by row and column.
Cells = dict[int, dict[int, str]]
# What stands beyond this many empty columns is no part of the table.
_GAP = 50


def read_workbook(path: Path, keys: Keys) -> CaptionFile:
    """Its one sheet of captions, or one for each split."""
    tables, others, left_out = {}, dict[str, NoFields](), LeftOut()
    for name, cells in _sheets(path).items():
        try:
            if cells:
                text = _as_text(cells, left_out)
                tables[name] = read_table(text, Path(f"{path}, sheet {name!r}"), keys)
        except NoFields as error:
            others[name] = error
    if not tables:
        raise next(iter(others.values()), keys.lacking(path, []))
    if len(tables) > 1 and not all(map(known_split, tables)):
        raise InputError(
            f"{path}: the sheets {listing(list(tables))} all hold captions. Keep one, or name "
            "them train, val and test."
        )
    images = [
        replace(image, split=image.split or known_split(name) or "") if len(tables) > 1 else image
        for name, table in tables.items()
        for image in table.images
    ]
    notes = [note for table in tables.values() for note in table.notes] + left_out.notes(path)
    notes += [f"Found no captions in the sheets {listing(list(others))}."] * bool(others)
    return CaptionFile("Excel", images, notes)


def _sheets(path: Path) -> dict[str, Cells]:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return {sheet.title: _cells(sheet) for sheet in book.worksheets}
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


def _as_text(cells: Cells, left_out: LeftOut) -> str:
    """Tab-separated, with a line for each row, so that one reader serves both."""
    used = sorted({column for row in cells.values() for column in row})
    last = next((a for a, b in pairwise(used) if b - a > _GAP), used[-1])
    strays = sum(column > last for row in cells.values() for column in row)
    left_out["cells far to the right of the table"] += strays
    writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
    rows = sorted(row for row in cells if min(cells[row]) <= last)
    for before, row in zip([0, *rows], rows, strict=False):
        text.write("\n" * (row - before - 1))
        values = (cells[row].get(column, "") for column in used if column <= last)
        # Other spaces stay as they are, since they may be part of a photo's name.
        writer.writerow(re.sub(r" *(?:(?:_x000D_|[\t\r\n]) *)+", " ", v).strip() for v in values)
    return text.getvalue()
