"""Bringing a job's rows up to date. A row belongs to its photo's content, whatever its name."""

import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from captioner.errors import InputError

from ..views.photos import UnreadablePhoto, load_small, read_digest
from .interface import Captioner, Row
from .job_file import JobFile
from .ledger import LOW, Done, checksum, key_of, said_in, stamp_of

logger = logging.getLogger(__name__)


class _Parted(NamedTuple):
    """A row whose photo is no longer at its path."""

    digest: int
    # Whether another is there now, and whether the row must stay even so.
    is_replaced: bool
    stays: bool


class EarlierRows:
    def __init__(
        self, file: JobFile, captioner: Captioner, least: float | None, *, overwrite: bool
    ) -> None:
        self.file, self.captioner, self.least, self.overwrite = file, captioner, least, overwrite
        self.counts, self._parted, self._moves = (
            Counter[str](),
            dict[int, _Parted](),
            dict[int, str](),
        )

    def update(self, files: Callable[[], Iterable[str]]) -> Counter[str]:
        """Returns how many rows are left, and how many have errors or are low in confidence."""
        for row in self.file.rows():
            self._compare(row)
        if self._parted:
            self._find(files())
        self.file.revise(self._revised, [LOW] if self.least is not None else [])
        return self.counts

    def _compare(self, row: Row) -> None:
        key, stamp = key_of(photo := self.file.photo(row)), stamp_of(photo)
        done = self._done(key)
        if (done.stamp if done else 0) != stamp:
            now = Done(stamp, read_digest(photo))
            if done and done.digest != now.digest:
                stays = not self.overwrite and any(_edits(row, done))
                self._parted[key] = _Parted(done.digest, bool(stamp), stays)
                return
            self.file.note(key, photo=done._replace(stamp=stamp) if done else now)
        self.file.ledger.update(key, {"held": ""})

    def _find(self, files: Iterable[str]) -> None:
        """The new names of the photos that have been renamed."""
        waiting, moves, taken = defaultdict(list), self._moves, set[int]()
        for key, parted in self._parted.items():
            waiting[parted.digest].append(key)
        for file in files:
            if "held" not in self.file.ledger[key := key_of(file)] and key not in taken:
                taken.add(key)
                if (digest := read_digest(Path(file))) and waiting.get(digest):
                    moves[waiting[digest].pop(0)] = file
        # No row may take the name of an edited one that has nowhere to go.
        stuck = {key for key, parted in self._parted.items() if parted.stays}
        while blocked := [
            k for k, file in moves.items() if key_of(file) in stuck and key_of(file) not in moves
        ]:
            for key in blocked:
                del moves[key]

    def _revised(self, row: Row) -> Row | None:
        old = key = key_of(photo := self.file.photo(row))
        done, parted, mark = self._done(key), self._parted.get(key), self.file.ledger[key].get(LOW)
        edits, text = _edits(row, done), self._text(row, done)
        if done and parted and (key in self._moves or (parted.is_replaced and not parted.stays)):
            # By these its .txt file is known as ours, and no longer true.
            self.file.note(key, stale=[done.text, checksum(text)])
            if key not in self._moves:
                return None
            row, key = row | {"file": self.file.spelt(file := self._moves[key])}, key_of(file)
            self.file.note(key, photo=done._replace(stamp=0), **{LOW: mark})
        elif parted and parted.is_replaced:
            message = "%s has changed, but its row was edited and is kept. --overwrite replaces it."
            logger.warning(message, photo)
            text = ""
        is_empty = said_in(row) == said_in({}) and (row.get("error") or (done and not any(edits)))
        if is_empty and key == old and _is_readable(photo):
            self.file.ledger.update(key, {"held": None})
            return None
        if self.least is not None and _is_low(row) == bool(mark):
            row = self._marked(key, row, is_rewritten=any(edits[:2]))
        text = "" if _is_low(row) or row.get("error") else text
        self.file.ledger.update(key, {"held": text})
        self.counts.update(earlier=1, errors=bool(row.get("error")), low=_is_low(row))
        return row

    def _done(self, key: int) -> Done | None:
        return Done(*facts["photo"]) if "photo" in (facts := self.file.ledger[key]) else None

    def _text(self, row: Row, done: Done | None) -> str:
        """Whichever of its caption and its text the user has edited."""
        if "text" in row and _edits(row, done)[:2] != [True, False]:
            return str(row["text"] or "")
        return self.captioner.framed(str(row["caption"])) if row.get("caption") else ""

    def _marked(self, key: int, row: Row, *, is_rewritten: bool) -> Row:
        """Under today's threshold. A caption that the user wrote is not in doubt."""
        if row.get("caption") and not is_rewritten and self._done(key):
            require_confidence(row, self.captioner)
        with contextlib.suppress(TypeError, ValueError):
            # A spreadsheet may have saved a decimal comma.
            is_low = float(str(row.get("confidence")).replace(",", ".")) < (self.least or 0)
            if (mark := is_low and not is_rewritten) != _is_low(row) or row.get(LOW, "") == "":
                self.file.note(key, **{LOW: int(mark)})
                return row | {LOW: int(mark)}
        return row


def require_confidence(row: Row, captioner: Captioner) -> None:
    if row.get("confidence") in (None, ""):
        raise InputError(
            f"{row['file']}: has no confidence, as {captioner.name} gives no probabilities. Leave "
            "out --min-confidence. `ciic verify` can rate any caption."
        )


def _edits(row: Row, done: Done | None) -> list[bool]:
    """Whether its caption, its text and its other cells are not as we wrote them."""
    if not done:
        return [False] * 3
    edits = [now != then for now, then in zip(said_in(row), done[2:], strict=True)]
    # A job of the second release has no checksums, so any of its rows may have been edited.
    return (
        [False, False, True]
        if done.caption < 0
        else [edits[0], edits[1] and "text" in row, edits[2]]
    )


def _is_readable(photo: Path) -> bool:
    with contextlib.suppress(UnreadablePhoto):
        return bool(load_small(photo, 64).size)
    return False


def _is_low(row: Row) -> bool:
    return row.get(LOW) in (1, "1")
