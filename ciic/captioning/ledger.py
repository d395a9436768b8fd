"""What a job knows of each photo's path. It lies on disk, so that any number of photos fit."""

import functools
import hashlib
import json
import sqlite3
import zlib
from pathlib import Path
from typing import Any


class Ledger:
    """Facts by key. Those that the job's log keeps are "seen" and "wrote", and in version 1
    "photo" and "stale". Of this run alone: a path "is_taken" by a row, that row's text is "held",
    or the user's "cells" wait for its new row."""

    def __init__(self) -> None:
        # Without a name, SQLite keeps a temporary file.
        self._base = sqlite3.connect("")
        self._base.execute("CREATE TABLE facts (key INTEGER PRIMARY KEY, value TEXT)")

    def __getitem__(self, key: int) -> dict[str, Any]:
        found = self._base.execute(
            "SELECT value FROM facts WHERE key = ?", [key - 2**63]
        ).fetchone()
        return dict(json.loads(found[0])) if found else {}

    def update(self, key: int, facts: dict[str, Any]) -> None:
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
    return _key(name)


def name_key(name: object) -> int:
    """For a fact that rests on no path."""
    return _key(ascii([name]).encode())


def _key(name: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest())


_resolved = functools.lru_cache(maxsize=64)(Path.resolve)


def stamp_of(photo: Path) -> int:
    """It changes whenever the file is written to. 0 if there is no file."""
    try:
        state = photo.stat()
    except (OSError, ValueError):
        return 0
    return zlib.crc32(f"{state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}".encode()) or 1
