"""Writing a results file again with other captions, or fewer rows, and all else as it was."""

import copy
import logging
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError
from ...storage.job_files import unguard_cell
from ...storage.outputs import Target
from ..matching import Photo
from ..results import read_entries
from ..vocabulary import split_words
from .documents import Document, documents_of
from .keys import Keys
from .model_text import without_marks

_MARK = "ciic mark"


class _Cell(NamedTuple):
    # The list or dictionary that holds it, and its place there.
    holder: Any
    key: Any

    @property
    def text(self) -> str:
        return str(self.holder[self.key])


class Rewriter:
    """Made before any work, so that a file which cannot be rewritten is refused at once.

    Which cell holds which result is left to the one reader: it is shown a copy with a mark in
    each cell that could be a caption.
    """

    def __init__(self, path: Path, keys: Keys, entries: Sequence[tuple[Photo, str]]) -> None:
        self.captions = [caption for _, caption in entries]
        for document in documents_of(path, [photo for photo, _ in entries]):
            # Marks in all empty cells may be too much for the reader.
            for wanted in dict.fromkeys(
                map(frozenset, (self.captions, filter(None, self.captions)))
            ):
                if (cells := self._locate(document, path, keys, wanted)) is not None:
                    self.document, self.cells = document, cells
                    return
        raise InputError(
            f"{path}: its captions cannot be written back in the same form. Make a plain copy with "
            f"`ciic inspect {path} --out plain.jsonl`, and give that."
        )

    def write(
        self, out: Target, captions: Mapping[int, str], left_out: Collection[int] = ()
    ) -> None:
        """`captions` are the new ones, and `left_out` the results to drop, by their numbers."""
        before = [(cell, cell.text) for row in captions for cell in self.cells[row]]
        try:
            for row, new in captions.items():
                old = self.captions[row]
                if not old and len(self.cells[row]) != 1:
                    raise InputError(f"Result {row + 1} is empty. Write its caption in the file.")
                for cell in self.cells[row]:
                    cell.holder[cell.key] = _reworded(cell.text, old, new) if old else new
            rows = {(id(c.holder), c.key): k for k, cells in enumerate(self.cells) for c in cells}
            tree = self.document.tree
            if left_out:
                # One value that holds all the results stays, even if none is left in it.
                is_one = len(tree) == 1 < len(self.cells)
                kept = _without(tree[0] if is_one else tree, rows, left_out)[0]
                tree = [kept] if is_one else kept
            self.document.write(tree, out)
        finally:
            for cell, text in before:
                cell.holder[cell.key] = text

    def _locate(
        self, document: Document, path: Path, keys: Keys, wanted: Collection[str]
    ) -> list[list[_Cell]] | None:
        groups = dict[tuple[int, str], list[_Cell]]()
        for cell in _cells(document.tree):
            if (caption := _caption_in(cell)) in wanted:
                # Equal cells of one record stay equal, as the reader demands of some.
                groups.setdefault((id(cell.holder), caption), []).append(cell)
        marked = list(groups.values())
        said = self._marks_read(document, marked, path, keys)
        if said is None or len(said) != len(self.captions):
            return None
        found: list[list[_Cell]] = []
        for mark, caption in zip(said, self.captions, strict=True):
            if (caption or mark) and not mark.startswith(_MARK):
                return None
            # An empty caption without a mark is neither changed nor left out.
            cells = marked[int(mark.removeprefix(_MARK))] if mark else []
            found.append(cells + _twins(cells[0], caption) if caption else cells)
        return found

    def _marks_read(
        self, document: Document, marked: Sequence[list[_Cell]], path: Path, keys: Keys
    ) -> list[str] | None:
        before = [(cell, cell.text) for cells in marked for cell in cells]
        for number, cells in enumerate(marked):
            for cell in cells:
                cell.holder[cell.key] = f"{_MARK} {number}"
        # The reader has given its warnings once already.
        logging.disable(logging.WARNING)
        try:
            if path.is_dir():
                return [row[-1] for row in document.tree]
            with tempfile.TemporaryDirectory() as scratch:
                document.write(document.tree, trial := Path(scratch, path.name))
                return [caption for _, caption in read_entries(trial, keys)]
        except InputError:
            return None
        finally:
            logging.disable(logging.NOTSET)
            for cell, text in before:
                cell.holder[cell.key] = text


def _places(node: Any) -> Any:
    return node.keys() if isinstance(node, dict) else range(len(node) * isinstance(node, list))


def _cells(node: Any) -> Iterator[_Cell]:
    for key in _places(node):
        if isinstance(node[key], str):
            yield _Cell(node, key)
        elif isinstance(node[key], dict | list):
            yield from _cells(node[key])


def _caption_in(cell: _Cell) -> str:
    record = cell.holder if isinstance(cell.holder, dict) else {}
    text = re.sub(r"\r\n?", "\n", cell.text) if isinstance(cell.holder, list) else cell.text
    text = unguard_cell(text) if isinstance(cell.holder, list) else text
    return without_marks(text, record.get("prompt", record.get("question"))).strip()


def _twins(cell: _Cell, caption: str) -> list[_Cell]:
    """Beside its lower-case `caption`, a row of `ciic caption` has the same as a sentence."""
    words, holder = split_words(caption), cell.holder
    if caption != " ".join(words):
        return []
    others = (_Cell(holder, key) for key in _places(holder) if isinstance(holder[key], str))
    return [each for each in others if each.text != cell.text and split_words(each.text) == words]


def _reworded(cell: str, old: str, new: str) -> str:
    """What is around the caption in its cell stays, such as a model's reasoning."""
    head, found, tail = re.sub(r"\r\n?", "\n", cell).rpartition(old)
    if split_words(cell) != old.split() or cell.strip() == old or not new:
        return head + new + tail if found and new else new
    spelt = {" ".join(split_words(word)): word.rstrip(".,") for word in cell.split()[1:]}
    text = " ".join(spelt.get(word, word) for word in new.split())
    return text[0].upper() + text[1:] + "." * (cell.endswith(".") and not text.endswith("."))


def _without(
    node: Any, rows: Mapping[tuple[int, Any], int], left_out: Collection[int]
) -> tuple[Any, bool, bool]:
    """A copy without the records of those results, and whether it held kept and left-out ones."""
    kept, has_kept, has_left = copy.copy(node), False, False
    for key in reversed(_places(node)):
        if (row := rows.get((id(node), key))) is not None:
            keeps, leaves = row not in left_out, row in left_out
        elif isinstance(node[key], dict | list):
            kept[key], keeps, leaves = _without(node[key], rows, left_out)
        else:
            continue
        # A list of records stays, even if it is empty now.
        is_list = isinstance(node[key], list) and any(isinstance(e, dict) for e in node[key][:1])
        if leaves and not keeps and not is_list:
            del kept[key]
        has_kept, has_left = has_kept or keeps, has_left or leaves
    return kept, has_kept, has_left
