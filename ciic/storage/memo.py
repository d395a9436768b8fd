"""Results that took long to compute, kept in the cache so that a stopped job loses none."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from captioner.storage.writing import WriteError

_PATIENCE_SECONDS = 60


class Memo:
    """JSON values by key. Several processes may share one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._opened() as database:
            database.execute("CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value TEXT)")

    def __call__(
        self, keys: Sequence[str], compute: Callable[[list[str]], Sequence[Any]]
    ) -> list[Any]:
        """The value of each key. `compute` gets those that have none yet."""
        found = self.known(keys)
        if lacking := [key for key in dict.fromkeys(keys) if key not in found]:
            found |= self.keep(dict(zip(lacking, compute(lacking), strict=True)))
        return [found[key] for key in keys]

    def known(self, keys: Iterable[str]) -> dict[str, Any]:
        """The values of those keys that have one."""
        with self._opened() as database:
            rows = (database.execute("SELECT * FROM memo WHERE key = ?", [key]) for key in keys)
            return {key: json.loads(text) for found in rows for key, text in found}

    def keep(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Returns them as `known` will."""
        rows = [(key, json.dumps(value)) for key, value in values.items()]
        with self._opened() as database:
            database.executemany("INSERT OR REPLACE INTO memo VALUES (?, ?)", rows)
        return {key: json.loads(text) for key, text in rows}

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with (
                contextlib.closing(sqlite3.connect(self.path, _PATIENCE_SECONDS)) as opened,
                opened,
            ):
                yield opened
        except sqlite3.Error as error:
            raise WriteError(
                f"{self.path}: this cache cannot be used ({error}). Make room, or remove the file."
            ) from error
