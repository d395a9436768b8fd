"""A long job's output: rows added to CSV or JSON Lines, so that a killed job can go on."""

import contextlib
import csv
import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from ..errors import InputError
from .locks import lock
from .reading import read_versioned_json
from .writing import write_versioned_json

FORMAT = "ciic-job"
VERSION = 1
SUFFIXES = (".csv", ".jsonl")
# A spreadsheet runs a cell that starts so. Marks that are there already count, to undo it exactly.
_FORMULA = "'*\\s*[-=+@\uff0b\uff0d\uff1d\uff20]"

Row = dict[str, Any]


def guard_cell(text: str) -> str:
    return "'" + text if re.match(_FORMULA, text) else text


def unguard_cell(text: str) -> str:
    return text[1:] if re.match("'" + _FORMULA, text) else text


class JobFile(contextlib.ExitStack):
    """`settings` decide the rows. They are kept in NAME.job.json, and may not change."""

    def __init__(
        self, path: Path, settings: Mapping[str, Any], columns: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.path, self.settings, self.columns = path, json.loads(json.dumps(settings)), columns
        self.is_csv = path.suffix.lower() == ".csv"
        self.record = path.with_name(path.name + ".job.json")
        self.began_in = Path.cwd()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(
                lock(self.path.with_name(f".{self.path.name}.lock"), str(self.path))
            )
            if self.path.exists() and self.path.stat().st_size:
                self._require_same_job()
            else:
                write_versioned_json(
                    self.record,
                    FORMAT,
                    VERSION,
                    {"settings": self.settings, "folder": self._here()},
                )
            self.file = stack.enter_context(self.path.open("a+b"))
            self.enter_context(stack.pop_all())
        return self

    def earlier_rows(self) -> Iterator[Row]:
        """Read these before adding any. A last row that a kill cut short is removed."""
        self.file.seek(0)
        whole, text, header = 0, b"", list(self.columns) if self.is_csv else None
        for number, line in enumerate(self.file, 1):
            text += line
            if not text.endswith(b"\n") or (self.is_csv and text.count(b'"') % 2):
                continue
            if (row := self._parse(text, number, header if not whole else None)) is not None:
                yield row
            whole, text = whole + len(text), b""
        if text.count(b"\n") > 1:
            raise InputError(
                f"{self.path}: a quote is not closed. Mend it, or choose another --out."
            )
        self.file.truncate(whole)
        if self.is_csv and not whole:
            self.add(dict(zip(self.columns, self.columns, strict=True)))

    def add(self, row: Row) -> None:
        line = io.StringIO()
        if self.is_csv:
            values = (row.get(name, "") for name in self.columns)
            cells = (json.dumps(v) if isinstance(v, list) else v for v in values)
            csv.writer(line).writerow(guard_cell(c) if isinstance(c, str) else c for c in cells)
        else:
            line.write(json.dumps(row) + "\n")
        self.file.write(line.getvalue().encode(errors="backslashreplace"))
        self.file.flush()

    def _here(self) -> str:
        """The working folder, from the file's, so that both may move together."""
        return os.path.relpath(Path.cwd(), self.path.parent.resolve())

    def _parse(self, text: bytes, number: int, header: list[str] | None) -> Row | None:
        try:
            if not text.strip():
                return None
            if not self.is_csv:
                return dict(json.loads(text))
            (cells,) = csv.reader([text.decode("utf-8-sig")])
            if header in (None, cells):
                row = dict(zip(self.columns, map(unguard_cell, cells), strict=True))
                return None if header else row
        except (csv.Error, TypeError, ValueError):
            pass
        raise InputError(
            f"{self.path}, line {number}: not as this job wrote it. Restore the line, or choose "
            "another --out."
        )

    def _require_same_job(self) -> None:
        if not self.record.exists():
            raise InputError(
                f"{self.path}: exists, and {self.record.name} is not there to say which model "
                "wrote it. Choose another --out."
            )
        saved = read_versioned_json(self.record, FORMAT, VERSION)
        before = saved.get("settings", {})
        self.began_in = (self.path.parent.resolve() / saved.get("folder", self._here())).resolve()
        if changed := [key for key, value in self.settings.items() if before.get(key) != value]:
            raise InputError(
                f"{self.path}: was begun with another {', '.join(changed)}, and one file may not "
                f"mix two. Restore what {self.record.name} records, or choose another --out."
            )
