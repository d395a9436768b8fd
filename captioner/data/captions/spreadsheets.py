"""Captions in an Excel workbook."""

import csv
import io
import warnings
from dataclasses import replace
from pathlib import Path

from ...errors import InputError, listing
from .images import CaptionFile, known_split
from .tables import NoTable, read_table


def read_workbook(path: Path) -> CaptionFile:
    """Its one sheet of captions, or one for each split."""
    tables, others = {}, []
    for name, text in _sheets(path).items():
        try:
            tables[name] = read_table(text, Path(f"{path}, sheet {name!r}"))
        except NoTable:
            others += [name] * bool(text.strip())
    if not tables:
        raise InputError(
            f"{path}: no sheet has a header such as image, caption, or a photo's name in its "
            "first column. docs/data.md shows the formats."
        )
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
    notes = [note for table in tables.values() for note in table.notes]
    notes += [f"Found no captions in the sheets {listing(others)}."] * bool(others)
    return CaptionFile("Excel", images, notes)


def _sheets(path: Path) -> dict[str, str]:
    """Each sheet as tab-separated text with a line for each row, so that one reader serves both."""
    import openpyxl

    sheets = {}
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                # Some programs record too small a size, and the rows beyond it would be lost.
                sheet.reset_dimensions()
                rows, text = list(sheet.iter_rows(values_only=True)), io.StringIO()
                width = max(map(len, rows), default=0)
                csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
                    [*map(_text, row), *[""] * (width - len(row))] for row in rows
                )
                sheets[sheet.title] = text.getvalue()
    except Exception as error:  # zipfile, the XML parser and openpyxl, with many types each.
        raise InputError(
            f"{path}: cannot be read as an Excel workbook ({error}), and is not UTF-8 text. "
            "Save it as .xlsx or CSV."
        ) from error
    return sheets


def _text(value: object) -> str:
    return "" if value is None else " ".join(str(value).replace("_x000D_", " ").split())
