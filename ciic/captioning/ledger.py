"""What a job knows of each photo's path. It lies on disk, so that any number of photos fit."""

import functools
import hashlib
import json
import sqlite3
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from ..views.photos import read_digest
from .interface import COLUMNS, Row

LOW = "low_confidence"


class Done(NamedTuple):
    """A photo when it got its row, and checksums of what the row said."""

    stamp: int
    digest: int
    caption: int = -1
    text: int = -1
    rest: int = -1

    @classmethod
    def of(cls, photo: Path, row: Row) -> "Done":
        return cls(stamp_of(photo), read_digest(photo), *said_in(row))


class Ledger:
    """A path's facts are those of the job's notes: "photo", "stale" and its last mark. Once it has
    a row in this run, "held" is the text for its .txt file."""

    def __init__(self) -> None:
        # Without a name, SQLite keeps a temporary file.
        self._base = sqlite3.connect("")
        self._base.execute("CREATE TABLE facts (key INTEGER PRIMARY KEY, value TEXT)")

    def __getitem__(self, key: int) -> dict[str, Any]:
        found = self._base.execute(
            "SELECT value FROM facts WHERE key = ?", [key - 2**63]
        ).fetchone()
        return dict(json.loads(found[0])) if found else {}

    def update(self, key: int, facts: Row) -> None:
        """None removes a fact."""
        self._base.execute(
            "INSERT INTO facts VALUES (?1, json_patch('{}', ?2)) "
            "ON CONFLICT DO UPDATE SET value = json_patch(value, ?2)",
            [key - 2**63, json.dumps(facts)],
        )

    def close(self) -> None:
        self._base.close()


def key_of(file: str | Path) -> int:
    """The same for any spelling of a path. A link stays itself, as it has a row of its own."""
    path = Path(str(file).encode(errors="backslashreplace").decode())
    name = str(_resolved(path.absolute().parent) / path.name).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest())


_resolved = functools.lru_cache(maxsize=64)(Path.resolve)


def stamp_of(photo: Path) -> int:
    """It changes whenever the file is written to. 0 if there is no file."""
    try:
        state = photo.stat()
    except (OSError, ValueError):
        return 0
    return zlib.crc32(f"{state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}".encode()) or 1


def checksum(value: object) -> int:
    return zlib.crc32(ascii(value).encode())


def said_in(row: Row) -> tuple[int, ...]:
    """Its caption, its text and a user's own cells. A spreadsheet rewrites the others by itself."""
    own = [row[name] for name in sorted(row.keys() - {*COLUMNS, LOW, "alternatives"}) if row[name]]
    return tuple(map(checksum, (row.get("caption") or "", row.get("text") or "", own)))
