"""A review in progress: captions come in as they are checked, and decisions go to its file."""

import difflib
import itertools
import logging
import threading
from collections.abc import Iterator

from pydantic import BaseModel, Field
from scipy.stats import binomtest

from captioner.errors import InputError
from captioner.storage import limits

from ...judges.examining import CHUNK, Caption
from ..cards import card_of, proposal, tokens
from ..checking import Checker, Record, is_clean
from ..decisions import Decision, Decisions, Key
from ..verification import Verification
from .index import Index, IndexedRow, name_of

logger = logging.getLogger(__name__)


class Action(BaseModel):
    """The state that a page wants for the caption `name`, which it saw at this `revision`."""

    name: str = Field(pattern="^[0-9a-f]{32}$")
    revision: int
    dropped: bool = False
    # None leaves it as the page saw it.
    rejected: tuple[int, ...] | None = None
    text: str | None = Field(None, max_length=limits.CAPTION_CHARACTERS)
    sample: bool = False
    # In place of all that, the state before the decision that made this revision.
    undo: bool = False


class Conflict(Exception):
    """Another tab has decided otherwise since."""


class Review:
    def __init__(self, decisions: Decisions, total: int, threshold: float) -> None:
        self.decisions, self.total, self.threshold = decisions, total, threshold
        self.index, self.turn, self.checked = Index(), threading.RLock(), 0
        self.failure, self.stale = "", list[str]()
        # Of the captions that were drawn at random, whether each was false.
        self._sample: dict[Key, bool] = {}

    def fill(self, job: Verification, checker: Checker) -> None:
        try:
            for entries in self._entries(job, checker):
                self.add(entries)
        except (InputError, OSError) as error:
            logger.error("%s", error)
            self.failure = str(error)
        else:
            self.stale = [f"{each.file}: {each.original}" for each in self.decisions.stale()]

    def _entries(self, job: Verification, checker: Checker) -> Iterator[list[IndexedRow]]:
        rest = ((each, Caption(job.photo(each), each.caption)) for each in job.results)
        # Small at first, so that there is soon something to look at.
        while chunk := list(itertools.islice(rest, min(CHUNK, 1 + self.checked // 4))):
            entries = []
            for (result, (photo, text)), found in zip(
                chunk, checker(c for _, c in chunk), strict=True
            ):
                record = job.completed(result, found) | {
                    "has_cell": bool(text) or result.cell is not None
                }
                identity = job.identity(result, photo)
                with self.turn:
                    key = self.decisions.key(identity, job.name(result), text)
                entries.append(IndexedRow(key, job.shown(result, photo), record))
            yield entries

    def add(self, entries: list[IndexedRow]) -> None:
        with self.turn:
            self.index.add(
                (e, is_clean(e.record, self.threshold), self._note(e.key)) for e in entries
            )
            self.checked += len(entries)

    def _note(self, key: Key) -> bool:
        """Whether it is decided."""
        self._sample.pop(key, None)
        if (decision := self.decisions.get(key)) and decision.sample:
            self._sample[key] = decision.dropped or decision.caption != decision.original
        return decision is not None

    def card(self, number: int | None) -> Record | None:
        with self.turn:
            if number is None or not (entry := self.index.get(number)):
                return None
            card = card_of(entry.record, self.threshold, self.decisions.get(entry.key))
            return card | {
                "id": number,
                "revision": self.decisions.revision(entry.key),
                "name": name_of(entry.key),
                "copies": entry.copies,
                "doubtful": not is_clean(entry.record, self.threshold),
            }

    def progress(self) -> Record:
        with self.turn:
            found: Record = {
                name: self.index.counts[name]
                for name in ("captions", "doubtful", "reviewed", "open")
            }
            false, drawn = sum(self._sample.values()), len(self._sample)
        if drawn:
            low, high = binomtest(false, drawn).proportion_ci(method="wilson")
            found["sample"] = {"false": false, "drawn": drawn, "low": low, "high": high}
        stale = {"stale": len(self.stale), "stale_shown": self.stale[:50]}
        return (
            found | stale | {"checked": self.checked, "total": self.total, "failure": self.failure}
        )

    def number_of(self, name: str) -> int:
        with self.turn:
            if (number := self.index.number_of(name)) is None:
                raise InputError("This caption has changed, or is not checked yet.")
            return number

    def act(self, action: Action) -> str:
        """Returns anything that the user should be told."""
        with self.turn:
            entry = self.index.get(number := self.number_of(action.name))
            assert entry
            key, record = entry.key, entry.record
            if action.revision != self.decisions.revision(key):
                raise Conflict
            if action.text and not record.get("has_cell", True):
                raise InputError("This row has no place for a caption. Write it in the file.")
            file, before = record.get("file", ""), self.decisions.get(key)
            now = before or Decision(file, record["caption"], proposal(record, ()))
            new, note = _after(action, now, record)
            if new == before:
                return note
            self.decisions.add(key, file, new)
            self.index.mark(number, is_decided=self._note(key))
            return note


def _after(action: Action, now: Decision, record: Record) -> tuple[Decision | None, str]:
    if action.undo:
        return None, ""
    now = now._replace(sample=now.sample or action.sample, dropped=action.dropped)
    if action.text is not None:
        return now._replace(caption=action.text), ""
    if action.rejected is None:
        return now, ""
    starts = [each["start"] for each in record.get("changes", ())]
    rejected = tuple(start for start in starts if start in action.rejected)
    text = _merged(proposal(record, now.rejected), now.caption, proposal(record, rejected))
    if text is None:
        return now, "You have edited those words, so your text stays. Edit it again, or undo."
    return now._replace(caption=text, rejected=rejected), ""


def _merged(base: str, typed: str, proposed: str) -> str | None:
    """With both the user's changes to `base` and the new proposal's. None if they overlap."""
    old, hunks = tokens(base), set[tuple[int, int, bool, str]]()
    for new in map(tokens, (typed, proposed)):
        steps = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        hunks |= {
            (a, b, new == tokens(proposed), "".join(new[c:d]))
            for tag, a, b, c, d in steps
            if tag != "equal"
        }
    text, place = "", 0
    for start, end, _, words in sorted(hunks):
        if start < place:
            return None
        text, place = text + "".join(old[place:start]) + words, end
    return text + "".join(old[place:])
