"""Bringing a job's rows up to date. A row belongs to the bytes that were captioned."""

import contextlib
import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from captioner.errors import InputError

from ..views.photos import UnreadablePhoto, load_small
from .interface import Captioner, Row
from .job_file import JobFile
from .ledger import key_of
from .origins import LOW, MADE_FROM, Origin, is_low, own_cells

logger = logging.getLogger(__name__)


class _Stray(NamedTuple):
    """A row whose bytes are no longer at its path."""

    # As text, which takes far less memory.
    path: str
    digest: int
    # Another photo is there now.
    is_replaced: bool
    # The user has worked on it, so it may move but not go.
    must_stay: bool


class EarlierRows:
    """Rows are known by their numbers in the file."""

    def __init__(
        self, file: JobFile, captioner: Captioner, least: float | None, *, overwrite: bool
    ) -> None:
        self.file, self.captioner, self.least, self.overwrite = file, captioner, least, overwrite
        self.counts = Counter[str]()
        self._strays: dict[int, _Stray] = {}
        self._new_names: dict[int, str] = {}
        self._numbers = itertools.count()
        self.has_waiting_rows = False

    def update(self, files: Callable[[], Iterable[str]]) -> Counter[str]:
        """Returns how many rows are left, and how many have errors or are low in confidence."""
        for number, row in enumerate(self.file.rows()):
            self._compare(number, row)
        if self._strays:
            self._find_new_names(files())
        self.file.revise(self._revised, [MADE_FROM] if self.least is None else [LOW, MADE_FROM])
        return self.counts

    def _origin(self, row: Row) -> Origin:
        """A row that the user typed, or that has no record, is of the photo that is there now."""
        known = Origin.in_row(row) or self.file.logged_origin(row)
        return known if known and known.photo else Origin(self.file.digest(self.file.photo(row)))

    def _compare(self, number: int, row: Row) -> None:
        path, origin = self.file.photo(row), self._origin(row)
        now = self.file.digest(path)
        # A row without a caption says nothing of any bytes.
        if now == origin.photo or (now and _has_no_caption(row)):
            self.file.ledger.update(key_of(path), {"is_taken": True})
            return
        must_stay = origin.holds_users_work(row) and not self.overwrite
        self._strays[number] = _Stray(str(path), origin.photo, bool(now), must_stay)
        self.file.note_text(path, self._text(row, origin), origin.photo, origin.text)

    def _find_new_names(self, files: Iterable[str]) -> None:
        waiting, names, looked_at = defaultdict(list), self._new_names, set[int]()
        for number, stray in self._strays.items():
            waiting[stray.digest].append(number)
        left = (stray.path for stray in self._strays.values())
        for file in itertools.chain(files, left):
            if (key := key_of(file)) not in looked_at and "is_taken" not in self.file.ledger[key]:
                looked_at.add(key)
                if numbers := waiting.get(self.file.digest(Path(file))):
                    names[numbers.pop(0)] = file
        # No row may take the name of one that must stay and has nowhere to go.
        while True:
            strays = self._strays.items()
            stuck = {key_of(s.path) for number, s in strays if s.must_stay and number not in names}
            if not (blocked := [number for number, file in names.items() if key_of(file) in stuck]):
                return
            for number in blocked:
                del names[number]

    def _revised(self, row: Row) -> Row | None:
        number, origin, path = next(self._numbers), self._origin(row), self.file.photo(row)
        stray, text = self._strays.get(number), self._text(row, origin)
        if number in self._new_names:
            path = Path(self._new_names[number])
            row = row | {"file": self.file.spelt(str(path))}
        elif stray and stray.is_replaced:
            if not stray.must_stay:
                return None
            message = "%s has changed, but its row was edited and is kept. --overwrite replaces it."
            logger.warning(message, path)
            text = ""
        if _has_no_caption(row) and not origin.is_rewritten(row) and _is_readable(path):
            # It is tried again. A row with the user's cells waits until a new one has taken them.
            self.file.ledger.update(key_of(path), {"cells": own_cells(row) or None})
            self.has_waiting_rows |= bool(own_cells(row))
            return row if own_cells(row) else None
        if self.least is not None and is_low(row) == origin.is_marked_low:
            row, origin = self._marked(row, origin)
        text = "" if is_low(row) or row.get("error") else text
        self.file.ledger.update(key_of(path), {"held": text})
        self.counts.update(earlier=1, errors=int(bool(row.get("error"))), low=int(is_low(row)))
        return row if row.get(MADE_FROM) == origin.cell() else row | {MADE_FROM: origin.cell()}

    def _text(self, row: Row, origin: Origin) -> str:
        """Whichever of its caption and its text the user has edited."""
        is_caption_alone = origin.is_edited(row, "caption") and not origin.is_edited(row, "text")
        if "text" in row and not is_caption_alone:
            return str(row["text"] or "")
        return self.captioner.framed(str(row["caption"])) if row.get("caption") else ""

    def _marked(self, row: Row, origin: Origin) -> tuple[Row, Origin]:
        """Under today's threshold. A caption that the user wrote is not in doubt."""
        is_rewritten = origin.is_rewritten(row)
        if row.get("caption") and not is_rewritten and origin.caption is not None:
            require_confidence(row, self.captioner)
        try:
            # A spreadsheet may have saved a decimal comma.
            confidence = float(str(row.get("confidence")).replace(",", "."))
        except ValueError:
            return row, origin
        mark = confidence < (self.least or 0) and not is_rewritten
        if mark == is_low(row) and row.get(LOW, "") != "":
            return row, origin
        return row | {LOW: int(mark)}, origin._replace(is_marked_low=mark)


def drop_retried(file: JobFile) -> None:
    """Remove each row without a caption whose own cells a later row has taken."""
    last: dict[int, tuple[int, Row]] = {}
    for number, row in enumerate(file.rows()):
        if "cells" in file.ledger[key := key_of(file.photo(row))]:
            last[key] = number, own_cells(row)
    numbers = itertools.count()

    def kept(row: Row) -> Row | None:
        number, (latest, cells) = next(numbers), last.get(key_of(file.photo(row)), (-1, {}))
        is_retried = number < latest and _has_no_caption(row) and own_cells(row) == cells
        return None if is_retried else row

    file.revise(kept, [])


def require_confidence(row: Row, captioner: Captioner) -> None:
    if row.get("confidence") in (None, ""):
        raise InputError(
            f"{row['file']}: has no confidence, as {captioner.name} gives no probabilities. Leave "
            "out --min-confidence. `ciic verify` can rate any caption."
        )


def _has_no_caption(row: Row) -> bool:
    return not (row.get("caption") or row.get("text"))


def _is_readable(photo: Path) -> bool:
    with contextlib.suppress(UnreadablePhoto):
        return bool(load_small(photo, 64).size)
    return False
