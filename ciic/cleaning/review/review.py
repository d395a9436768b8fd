"""A review in progress: captions come in as they are checked, and decisions go to its file."""

import difflib
import itertools
import logging
import threading
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, Field
from scipy.stats import binomtest

from captioner.errors import InputError
from captioner.storage import limits

from ..cards import card_of, proposal, tokens
from ..checking import CHUNK, Caption, Checker, Record, is_clean, photo_hash
from ..decisions import Decision, Decisions, Key
from ..verification import Verification
from .index import Index, IndexedRow

logger = logging.getLogger(__name__)


class Action(BaseModel):
    """On the caption `id`, as it was at this `revision`."""

    id: int = Field(ge=0, lt=2**63)
    revision: int
    kind: Literal["accept", "keep", "toggle", "edit", "drop", "undo"]
    start: int = -1
    text: str = Field("", max_length=limits.CAPTION_CHARACTERS)
    sample: bool = False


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
                record, digest = job.completed(result, found), photo_hash(photo)
                with self.turn:
                    entries.append(
                        IndexedRow(
                            self.decisions.key(digest, job.name(result), text), photo, record
                        )
                    )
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
                "key": entry.key,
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

    def act(self, action: Action) -> str:
        """Returns anything that the user should be told."""
        with self.turn:
            if not (entry := self.index.get(action.id)):
                raise InputError("There is no such caption.")
            key, _, record = entry
            file, before = record.get("file", ""), self.decisions.get(key)
            now = before or Decision(file, record["caption"], proposal(record, ()))
            new, note = _after(action, now, record)
            if new == before:
                return note
            if action.revision != self.decisions.revision(key):
                raise Conflict
            self.decisions.add(key, file, new)
            self.index.mark(action.id, is_decided=self._note(key))
            return note


def _after(action: Action, now: Decision, record: Record) -> tuple[Decision | None, str]:
    now = now._replace(sample=now.sample or action.sample)
    match action.kind:
        case "undo":
            return None, ""
        case "drop":
            return now._replace(dropped=not now.dropped), ""
        case "edit":
            return now._replace(caption=action.text, dropped=False), ""
        case "accept":
            return now, ""
    starts = [each["start"] for each in record.get("changes", ())]
    rejected = tuple(
        k for k in starts if action.kind == "keep" or (k in now.rejected) != (k == action.start)
    )
    text = _merged(proposal(record, now.rejected), now.caption, proposal(record, rejected))
    if text is None:
        return now, "You have edited those words, so your text stays. Edit it again, or undo."
    return now._replace(caption=text, rejected=rejected, dropped=False), ""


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
