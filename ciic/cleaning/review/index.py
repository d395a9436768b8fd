"""The checked captions in a scratch database, so that a step costs the same at any size."""

import hashlib
import json
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..checking import Record
from ..decisions import Key

# Each view's condition and order. Each has its own index.
VIEWS = {
    "all": ("id > 0", "doubt"),
    "doubtful": ("NOT clean", "doubt"),
    "open": ("NOT decided", "doubt"),
    "open-doubtful": ("NOT clean AND NOT decided", "doubt"),
    "reviewed": ("decided", "doubt"),
    "sample": ("clean", "draw"),
}
# With more matches than this, the next one is soon met by walking in order.
_FEW = 300


class IndexedRow(NamedTuple):
    key: Key
    # A path, or a file's content.
    photo: Path | bytes | None
    record: Record
    # The rows of the results that it stands for.
    copies: int = 1


def name_of(key: Key) -> str:
    """Unlike a caption's number, it holds when the server starts again."""
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]


class Index:
    """A caption that a photo has twice is here once. The caller keeps threads apart."""

    def __init__(self) -> None:
        # SQLite puts a database without a name in a file that goes with the process.
        self.database, self.counts = sqlite3.connect("", check_same_thread=False), Counter[str]()
        self.database.executescript("""
            CREATE TABLE rows (
                id INTEGER PRIMARY KEY, doubt, draw, clean, decided, words,
                name UNIQUE, key, record, photo, copies
            );
            CREATE VIRTUAL TABLE search USING fts5(words, content='', tokenize='trigram');
        """)
        for number, (condition, order) in enumerate(VIEWS.values()):
            self.database.execute(
                f"CREATE INDEX view{number} ON rows ({order}, id) WHERE {condition}"
            )

    def add(self, entries: Iterable[tuple[IndexedRow, bool, bool]]) -> None:
        """Each with whether it is clean, and whether it is decided."""
        with self.database as database:
            for (key, photo, record, _), is_clean, is_decided in entries:
                words = _plain(f"{record.get('file', '')} {record['caption']}")
                doubt, name = is_clean + (record.get("probability") or 0), json.dumps(key)
                where = json.dumps(str(photo)) if isinstance(photo, Path) else photo
                values = (
                    doubt,
                    zlib.crc32(name.encode()),
                    is_clean,
                    is_decided,
                    words,
                    name_of(key),
                    name,
                    json.dumps(record),
                    where,
                )
                ((number, copies),) = database.execute(
                    "INSERT INTO rows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1) "
                    "ON CONFLICT DO UPDATE SET copies = copies + 1 RETURNING id, copies",
                    values,
                )
                if copies == 1:
                    database.execute(
                        "INSERT INTO search (rowid, words) VALUES (?, ?)", (number, words)
                    )
                    self.counts.update(
                        captions=1,
                        doubtful=int(not is_clean),
                        reviewed=int(is_decided),
                        open=int(not (is_clean or is_decided)),
                    )

    def get(self, number: int) -> IndexedRow | None:
        for key, photo, record, copies in self.database.execute(
            "SELECT key, photo, record, copies FROM rows WHERE id = ?", [number]
        ):
            where = Path(json.loads(photo)) if isinstance(photo, str) else photo
            return IndexedRow(tuple(json.loads(key)), where, json.loads(record), copies)
        return None

    def number_of(self, name: str) -> int | None:
        found = self.database.execute("SELECT id FROM rows WHERE name = ?", [name]).fetchone()
        return found[0] if found else None

    def mark(self, number: int, *, is_decided: bool) -> None:
        with self.database as database:
            change = "UPDATE rows SET decided = ?1 WHERE id = ?2 AND decided != ?1 RETURNING clean"
            for (is_clean,) in database.execute(change, (is_decided, number)).fetchall():
                step = 1 if is_decided else -1
                self.counts.update(reviewed=step, open=-step * (not is_clean))

    def step(
        self, view: str, query: str, start: int | None, *, back: bool, since: int = 0
    ) -> int | None:
        """The caption after `start` or before it, or without one the first. `since` leaves out
        so many of those that came in first."""
        (condition, order), words = VIEWS[view], _plain(query).split()
        source = f"rows INDEXED BY view{list(VIEWS).index(view)}"
        conditions, values = [condition, *["instr(words, ?)"] * len(words)], list[object](words)
        conditions += [f"id > {since}"] * bool(since)
        if phrases := " ".join('"{}"'.format(w.replace('"', '""')) for w in words if len(w) > 2):
            found = self.database.execute(
                f"SELECT rowid FROM search(?) LIMIT {_FEW}", [phrases]
            ).fetchall()
            if len(found) < _FEW:
                source = "rows NOT INDEXED"
                conditions.append(f"id IN ({','.join(str(each) for (each,) in found)})")
        select = f"SELECT id FROM {source} WHERE {' AND '.join(conditions)}"
        way, direction = ("<", "DESC") if back else (">", "ASC")
        tries: list[tuple[str, list[object]]] = [("", [])]
        for (at,) in self.database.execute(f"SELECT {order} FROM rows WHERE id = ?", [start]):
            # Apart, since SQLite would walk through all the captions that are as doubtful.
            tries = [
                (f"AND {order} = ? AND id {way} ?", [at, start]),
                (f"AND {order} {way} ?", [at]),
            ]
        for more, bounds in tries:
            ordered = f"{select} {more} ORDER BY {order} {direction}, id {direction} LIMIT 1"
            for (number,) in self.database.execute(ordered, values + bounds):
                return int(number)
        return None


def _plain(text: str) -> str:
    return text.casefold().replace("\0", " ").encode(errors="replace").decode()
