"""Caption tables: CSV, TSV, Flickr30k's pipes and Flickr8k's token file."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from ...storage.job_files import unguard_cell
from ...storage.reading import read_text
from .cells import LeftOut
from .images import PHOTO_SUFFIXES, SPLITS, UNUSED, CaptionFile, checked_caption
from .keys import Fields, Keys, find_fields
from .records import gather

logger = logging.getLogger(__name__)

_SEPARATORS = "\t;|,"
TITLE_LINES = 50
_PHOTO = rf"(?i:{'|'.join(map(re.escape, PHOTO_SUFFIXES))})"
# A line that starts with a photo's name, perhaps with Flickr8k's "#0", and then a separator.
_ROW = re.compile(rf"""[ "]*[^{_SEPARATORS}"]+{_PHOTO}(?:\.\d+)?(#\d+)?[ "]*([{_SEPARATORS}])""")
_FLICKR8K_LISTS = [f"Flickr_8k.{name}Images.txt" for name in ("train", "dev", "test")]

Row = tuple[str, list[str]]


def read_table(text: str, path: Path, keys: Keys) -> CaptionFile:
    lines, left_out = text.replace("\0", "").split("\n"), LeftOut()
    for start, line in enumerate(lines[:TITLE_LINES]):
        where = f"{path}, line {start + 1}"
        if (row := _ROW.match(line)) and not (keys.photo or keys.caption):
            rows = _rows(lines, start, row[2], path, left_out)
            table = _without_header(rows, row[2], keys, left_out)
            if row[1]:
                table = _with_flickr8k_splits(table, path)
            return _with_notes(table, lines[:start], path, left_out)
        for separator in _SEPARATORS:
            header = [name.strip() for name in _cells(line, separator) or line.split(separator)]
            if fields := find_fields(header, where, keys):
                key = header.index((fields.files or fields.ids)[0])
                rows = _rows(lines, start + 1, separator, path, left_out, key)
                images = gather(_records(rows, header, fields, separator), fields, left_out)
                table = CaptionFile("table", images, [f"Read {fields.describe()}."])
                return _with_notes(table, lines[:start], path, left_out)
    first = next((line for line in lines if line.strip()), "")[:9999]
    header = first.split(max(_SEPARATORS, key=first.count))
    raise keys.lacking(path, [name.strip(' "') for name in header if name.strip()])


def _with_notes(
    table: CaptionFile, above: Sequence[str], path: Path, left_out: LeftOut
) -> CaptionFile:
    if title := [line for line in above if line.strip(_SEPARATORS + ' "')]:
        table.notes.append(f"Passed over {len(title)} lines above the table: {title[0]!r:.60}")
        logger.warning("%s: %s", path, table.notes[-1])
    table.notes += left_out.notes(path)
    return table


def _cells(record: str, separator: str) -> list[str] | None:
    """Split a row into cells. None if its quoting is not valid CSV."""
    if '"' not in record:
        return record.split(separator)
    # Spaces around a quoted cell are no part of it.
    mark = re.escape(separator)
    record = re.sub(rf'(^|{mark}) *("(?:[^"]|"")*+") *(?={mark}|$)', r"\1\2", record)
    try:
        return next(csv.reader([record], delimiter=separator, strict=True))
    except csv.Error:
        return None


def _names_a_photo(text: str, separator: str) -> bool:
    """Whether a cell after the first is a photo's name or a number."""
    cells = [cell.strip(' "') for cell in text.split(separator)[1:]]
    return any(re.fullmatch(rf".+{_PHOTO}|\d+(\.0)?", cell) for cell in cells)


def _starts_alike(line: str, record: str, separator: str) -> bool:
    """Whether a line starts with an id of the same make as a row's, and so is a row too."""
    ours, theirs = (
        re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", text.partition(separator)[0].strip(' "')))
        for text in (line, record)
    )
    is_prose = ours == "a" and separator in ",;" and f"{separator} " in line
    return separator in line and ours == theirs and not is_prose


def _rows(
    lines: list[str], place: int, separator: str, path: Path, left_out: LeftOut, key: int = 0
) -> Iterator[Row]:
    """The cells of each row that is neither empty nor a comment. `key` is the photo's column."""
    while place < len(lines):
        record, where = lines[place], f"{path}, line {place + 1}"
        place += 1
        if record.startswith(("# ", "```")) and not (key and _names_a_photo(record, separator)):
            if record[0] == "#":
                left_out["lines that start with '# ', as comments"] += 1
            continue
        cells, joined, end = _cells(record, separator), record, place
        # A quoted cell may hold line breaks. But a stray quote must not swallow the next rows.
        while cells is None and joined.count('"') % 2 and end < len(lines):
            # With the photo after the caption, the line that closes a quote rightly names it.
            is_whole = key and _names_a_photo(lines[end - 1].rpartition('"')[2], separator)
            is_next = not key and _starts_alike(lines[end], record, separator)
            if is_whole or is_next or _ROW.match(lines[end]):
                break
            joined, end = checked_caption(f"{joined}\n{lines[end]}", where), end + 1
            if (cells := _cells(joined, separator)) is not None:
                place = end
        if cells is None:
            # Tab- and pipe-separated files seldom quote, so there a quote is just text.
            if separator in ",;" and record.count('"') % 2:
                raise InputError(f"{where}: a quote is not closed. Close it, or double it.")
            cells = record.split(separator)
        if any(cell.strip() for cell in cells):
            yield where, cells


def _records(
    rows: Iterator[Row], header: list[str], fields: Fields, separator: str
) -> Iterator[tuple[str, dict[str, str]]]:
    while not header[-1]:
        header = header[:-1]
    width = len(header)
    for where, cells in rows:
        names = [cell.strip() for cell in cells[:width]]
        # The header again, as in joined files, or the rule under a Markdown header.
        if names == header or all(re.fullmatch("(:?-{3,}:?)?", name) for name in names):
            continue
        if len(cells) > width:
            cells = _fit(cells, width, list(fields.captions) == header[-1:], separator, where)
        elif separator == "|" and len(cells) == width - 1 == 2:
            # Flickr30k has a row without the pipe after its comment number.
            cells = [cells[0], *re.split(r"(?<=\d) {2,}", cells[1].strip(), maxsplit=1)]
        record = dict(zip(header, map(unguard_cell, cells), strict=False))
        if record.keys().isdisjoint(fields.captions):
            raise InputError(
                f"{where}: has {len(cells)} cells, and the header {width}. Complete the row or "
                f"remove it: {separator.join(cells)!r:.80}"
            )
        yield where, record


def _fit(
    cells: list[str], width: int, ends_in_caption: bool, separator: str, where: str
) -> list[str]:
    """A row with too many cells, cut or joined to the header's width."""
    while len(cells) > width and not cells[-1].strip():
        cells = cells[:-1]
    last, *extra = cells[width - 1 :]
    # In "a.jpg,A dog, wet" the space shows that the second comma is the caption's own.
    is_prose = ends_in_caption and last[:1] != " " and all(cell[:1] == " " for cell in extra)
    if extra and not (is_prose and separator in ",;"):
        raise InputError(
            f"{where}: has {len(cells)} cells where {width} are expected, so it is unclear which "
            f"is the caption. Quote a caption that holds {separator!r}, or name every column in a "
            "header."
        )
    return [*cells[: width - 1], separator.join([last, *extra])]


def _without_header(
    rows: Iterator[Row], separator: str, keys: Keys, left_out: LeftOut
) -> CaptionFile:
    def records() -> Iterator[tuple[str, dict[str, str]]]:
        for where, (name, *rest) in rows:
            if not _ROW.match(f"{name},"):
                raise InputError(f"{where}: {name!r:.60} is no photo's name. Correct the row.")
            # As in Flickr30k, a number may come before the caption.
            rest = rest[1:] if len(rest) > 1 and rest[0].strip().isdecimal() else rest
            (caption,) = _fit(rest or [""], 1, True, separator, where)
            yield where, {"photo": re.sub(r"#\d+$", "", name.strip()), "caption": caption}

    images = gather(records(), Fields(["photo"], [], None, ["caption"], keys=keys), left_out)
    return CaptionFile("table", images, ["No header: read each row as a photo and a caption."])


def _with_flickr8k_splits(table: CaptionFile, path: Path) -> CaptionFile:
    lists = zip(SPLITS, (path.with_name(name) for name in _FLICKR8K_LISTS), strict=True)
    splits: dict[str, str] = {}
    for split, file in lists:
        for name in read_text(file).split() if file.is_file() else ():
            if splits.setdefault(name, split) != split:
                raise InputError(f"{file}: {name} is also in the {splits[name]} list. Keep one.")
    listed = any(image.id in splits for image in table.images)
    images = []
    for image in table.images:
        # The published file captions one "NAME.jpg.1", which has no photo.
        is_stray = not image.id.lower().endswith(PHOTO_SUFFIXES)
        split = splits.get(image.id, UNUSED if listed or is_stray else "")
        images.append(replace(image, split=split))
    return CaptionFile("Flickr8k", images, ["Took the splits from the lists beside it."] * listed)
