"""Caption tables: CSV, TSV, Flickr30k's pipes and Flickr8k's token file."""

import functools
import itertools
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from captioner.data.images import PHOTO_SUFFIXES, SPLITS, UNUSED
from captioner.errors import InputError, counted
from captioner.storage.reading import read_text

from ...storage.text_files import TextFile
from ..caption_file import CaptionFile
from .cells import LeftOut
from .delimited import PHOTO_FIRST, SEPARATORS, Line, cell_of, split, split_lines, value_of
from .keys import Fields, Keys, find_fields, is_ours
from .rows import Cell, Row, Source, placed

logger = logging.getLogger(__name__)

TITLE_LINES = 50
_FLICKR8K_LISTS = [f"Flickr_8k.{name}Images.txt" for name in ("train", "dev", "test")]


class Table:
    """A row's `source` is its `Line`. `header` is empty if each row is a photo and a caption."""

    def __init__(self, file: TextFile, keys: Keys) -> None:
        self.file, self.header, self.is_flickr8k = file, list[str](), False
        head = [line.replace("\0", "") for line in itertools.islice(file.lines(), TITLE_LINES)]
        for self.start, line in enumerate(head):
            if (row := PHOTO_FIRST.match(line)) and not (keys.photo or keys.caption):
                self.separator, self.is_flickr8k = row[2], bool(row[1])
                self.fields = Fields(["photo"], [], None, ["caption"], keys=keys)
                return
            for self.separator in SEPARATORS:
                cells = split(line, self.separator) or line.split(self.separator)
                header = [value_of(cell).strip() for cell in cells]
                if fields := find_fields(header, f"{file.path}, line {self.start + 1}", keys):
                    if keys.caption and _is_a_row(header):
                        raise self._without_header()
                    while not header[-1]:
                        header.pop()
                    self.header, self.fields = header, fields
                    return
        first = next((line for line in head if line.strip()), "")[:9999]
        header = first.split(max(SEPARATORS, key=first.count))
        if len(header) > 1 and _is_a_row(header):
            raise self._without_header()
        raise keys.lacking(file.path, [name.strip(' "\r\n') for name in header if name.strip()])

    def _without_header(self) -> InputError:
        return InputError(
            f"{self.file.path}: the table has no header, and its first column holds no photo's "
            "file name. Add a first line that names the columns, such as image_id and caption."
        )

    def source(self) -> Source:
        notes = ["No header: read each row as a photo and a caption."]
        notes = [f"Read {self.fields.describe()}."] if self.header else notes
        above = (line.rstrip() for line in itertools.islice(self.file.lines(), self.start))
        if title := [line for line in above if line.strip(SEPARATORS + ' "')]:
            notes.append(
                f"Passed over {counted(len(title), 'line')} above the table: {title[0]!r:.60}"
            )
            logger.warning("%s: %s", self.file.path, notes[-1])
        source = Source("table", self.rows, self.write, notes)
        finish = functools.partial(_with_flickr8k_splits, path=self.file.path)
        return source._replace(finish=finish) if self.is_flickr8k else source

    def rows(self, left_out: LeftOut) -> Iterator[Row]:
        lines, path, header = self.file.lines(), self.file.path, self.header
        above = list(itertools.islice(lines, self.start + bool(header)))
        yield from (Row(source=Line(number, text, None)) for number, text in enumerate(above, 1))
        key = header.index((self.fields.files or self.fields.ids)[0]) if header else 0
        # We quote rightly, so in a job's file a caption may look like a row or a comment.
        trusted = None if is_ours(header) else key
        for line in split_lines(lines, len(above) + 1, self.separator, path, left_out, trusted):
            where = f"{path}, line {line.number}"
            names = [value_of(cell).strip() for cell in line.cells or ()]
            # The header again, as in joined files, or the rule under a Markdown header.
            is_rule = all(re.fullmatch("(:?-{3,}:?)?", name) for name in names)
            if not line.cells or is_rule or (header and names[: len(header)] == header):
                yield Row(source=line)
                continue
            cells = self._fitted(line.cells, columns := header or _columns(names, where), where)
            record = dict(zip(columns, map(value_of, cells), strict=False))
            if not header:
                record["photo"] = re.sub(r"#\d+$", "", names[0])
            record = placed(record) if self.fields.keys.to_edit else record
            yield Row(where, record, self.fields, record, line._replace(cells=cells))

    def _fitted(self, cells: list[str], columns: list[str], where: str) -> list[str]:
        """One for each column that it has, and then only empty ones."""
        width, separator = len(columns), self.separator
        if separator == "|" and len(cells) == width - 1 == 2:
            # Flickr30k has a row without the pipe after its comment number.
            cells = [cells[0], *re.split(r"(?<=\d) {2,}", cells[1].strip(), maxsplit=1)]
        if self.header and set(self.fields.captions).isdisjoint(columns[: len(cells)]):
            raise InputError(
                f"{where}: has {len(cells)} cells, and the header {width}. Complete the row or "
                f"remove it: {separator.join(cells)!r:.80}"
            )
        end = next((k for k in range(len(cells), width, -1) if value_of(cells[k - 1]).strip()), 0)
        if not end:
            return cells if self.header else cells + [""] * (width - len(cells))
        # In "a.jpg,A dog, wet" the space shows that the second comma is the caption's own.
        last, *extra = cells[width - 1 : end]
        is_prose = last[:1] not in (" ", '"') and all(value_of(cell)[:1] == " " for cell in extra)
        if not (is_prose and list(self.fields.captions) == columns[-1:] and separator in ",;"):
            raise InputError(
                f"{where}: has {end} cells where {width} are expected, so it is unclear which is "
                f"the caption. Quote a caption that holds {separator!r}, or name every column in a "
                "header."
            )
        return [*cells[: width - 1], separator.join([last, *extra]), *cells[end:]]

    def write(self, rows: Iterator[Row], out: Path) -> None:
        self.file.write((self.text_of(row) for row in rows if not row.is_dropped), out)

    def edits(self, row: Row) -> dict[int, str]:
        """The new texts, by column."""
        names = self.header or list(row.tree)
        return {names.index(name): new for name, new in row.tree.items() if type(new) is not Cell}

    def text_of(self, row: Row) -> str:
        _, text, cells = row.source
        if row.is_changed:
            for column, new in self.edits(row).items():
                cells += [""] * (column + 1 - len(cells))
                cells[column] = cell_of(str(new), self.separator, cells[column])
        ending = text[len(text.rstrip("\r\n")) :]
        return str(self.separator.join(cells) + ending if row.is_changed else text)


def _is_a_row(cells: list[str]) -> bool:
    """A header has no cell that is a sentence, nor a numbered name before several words."""
    texts = [cell.strip(' "\r\n') for cell in cells]
    is_numbered = bool(re.search(r"\d\d", texts[0]))
    return any(len(text.split()) > 2 and (is_numbered or text.endswith(".")) for text in texts[1:])


def _columns(cells: list[str], where: str) -> list[str]:
    """Of a row without a header. As in Flickr30k, a number may come before the caption."""
    if not PHOTO_FIRST.match(f"{cells[0]},"):
        raise InputError(f"{where}: {cells[0]!r:.60} is no photo's name. Correct the row.")
    return ["photo", *(["number"] if len(cells) > 2 and cells[1].isdecimal() else []), "caption"]


def _with_flickr8k_splits(table: CaptionFile, path: Path) -> CaptionFile:
    lists = zip(SPLITS, (path.with_name(name) for name in _FLICKR8K_LISTS), strict=True)
    splits: dict[str, str] = {}
    for own, file in lists:
        if file.is_file():
            for name in read_text(file).split():
                if splits.setdefault(name, own) != own:
                    raise InputError(
                        f"{file}: {name} is also in the {splits[name]} list. Keep one."
                    )
    listed = any(image.id in splits for image in table.images)
    images = []
    for image in table.images:
        # The published file captions one "NAME.jpg.1", which has no photo.
        is_stray = not image.id.lower().endswith(PHOTO_SUFFIXES)
        split = splits.get(image.id, UNUSED if listed or is_stray else "")
        images.append(replace(image, split=split))
    notes = ["Took the splits from the lists beside it."] if listed else []
    return CaptionFile("Flickr8k", images, notes + table.notes[1:])
