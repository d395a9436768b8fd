"""A long job's output: rows added to CSV or JSON Lines, so that a killed job can go on."""

import contextlib
import csv
import io
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from ..errors import InputError
from .locks import lock
from .reading import encoding_of, read_versioned_json
from .writing import atomic_write, write_versioned_json

logger = logging.getLogger(__name__)

FORMAT = "ciic-job"
VERSION = 1
SUFFIXES = (".csv", ".jsonl")
# A spreadsheet runs a cell that starts so. Marks that are there already count, to undo it exactly.
FORMULA = "'*\\s*[-=+@\uff0b\uff0d\uff1d\uff20]"

Row = dict[str, Any]


def guard_cell(text: str) -> str:
    return "'" + text if re.match(FORMULA, text) else text


def unguard_cell(text: str) -> str:
    return text[1:] if re.match("'" + FORMULA, text) else text


class JobFile(contextlib.ExitStack):
    """`settings` decide the rows. They are kept in NAME.job.json, and may not change.

    Users edit the file and save it their own way. So NAME.job.log keeps each row as it was
    written, which tells a row that a kill cut short from one that was edited.
    """

    def __init__(
        self, path: Path, settings: Mapping[str, Any], columns: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.path, self.settings, self.columns = path, json.loads(json.dumps(settings)), columns
        self.is_csv = path.suffix.lower() == ".csv"
        self.record, self.log = (path.with_name(f"{path.name}.job.{e}") for e in ("json", "log"))
        self.began_in, self.has_log = Path.cwd(), False
        self.separator, self.ending = ",", "\r\n" if self.is_csv else "\n"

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
                self.log.unlink(missing_ok=True)
                self.path.touch()
            self.enter_context(stack.pop_all())
        return self

    def revise(self, change: Callable[[Row], Row | None], needed: Sequence[str] = ()) -> None:
        """Give `change` each row. It returns that row, another, or None to remove it.

        Call it before adding any. All else in the file stays as it was saved, but that the
        `needed` columns are added to a table which lacks them.
        """
        content = self.path.read_bytes()
        # A kill may have cut the last letter in two.
        encoding = encoding_of(content.rpartition(b"\n")[0] or content)
        try:
            text = content.decode(encoding, "surrogateescape")
        except UnicodeDecodeError as error:
            raise InputError(f"{self.path}: is no text. Save it as UTF-8.") from error
        # A job of an earlier release has no log, until `change` adds notes.
        parts, self.has_log = [], self.log.exists()
        for line, row in self._parts(text, needed):
            new = row and change(row)
            parts.append(line if new is row else self._line(new) if new else "")
        revised = "".join(parts).encode(
            "utf-8" if encoding == "utf-8" else "utf-8-sig", "surrogateescape"
        )
        if revised != content:
            with atomic_write(self.path) as partial:
                partial.write_bytes(revised)

    def add(self, row: Row, note: Row | None = None) -> None:
        """`note` is what `notes` will say of the row."""
        self.note({"line": (line := self._line(row))} | (note or {}))
        with self.path.open("ab") as file:
            file.write(line.encode())

    def note(self, note: Row) -> None:
        with self.log.open("a") as file:
            # From a new line, since a kill may have cut the last.
            file.write("\n" + json.dumps(note))

    def notes(self) -> Iterator[Row]:
        """The oldest first."""
        with contextlib.suppress(FileNotFoundError), self.log.open("rb") as file:
            for line in file:
                with contextlib.suppress(TypeError, ValueError):
                    yield dict(json.loads(line))

    def _line(self, row: Row) -> str:
        line = io.StringIO()
        if self.is_csv:
            values = (row.get(name, "") for name in self.columns)
            cells = (json.dumps(v) if isinstance(v, list) else v for v in values)
            writer = csv.writer(line, delimiter=self.separator)
            writer.writerow(guard_cell(c) if isinstance(c, str) else c for c in cells)
        text = line.getvalue().removesuffix("\r\n") or json.dumps(row)
        return text.encode(errors="backslashreplace").decode() + self.ending

    def _header(self) -> str:
        return self._line(dict(zip(self.columns, self.columns, strict=True))) * self.is_csv

    def _parts(self, text: str, needed: Sequence[str]) -> Iterator[tuple[str, Row | None]]:
        """Each piece of the file with its line end, and its row if it is one."""
        if self._header().startswith(text):
            yield self._header(), None
            return
        if first := re.match(r"([^\r\n]*)(\r\n|\r|\n)", text):
            self.separator, self.ending = max(",;\t|", key=first[1].count), first[2]
        number, awaits_header, saved = 1, self.is_csv, self.columns
        for line, cells in self._records(text):
            whole, row = line.rstrip("\r\n"), None
            if awaits_header and cells and {"file", "caption"} <= set(cells):
                saved, awaits_header = cells, False
                self.columns = [*saved, *(name for name in needed if name not in saved)]
                line = line if self.columns == saved else self._header()
            elif whole.strip(" \t,;|"):
                row = None if awaits_header else self._row(whole, cells, saved)
                is_last = not line.endswith(self.ending) and (cells is None or line == whole)
                if (row is None or is_last) and self._was_cut(line, row):
                    continue
                if row is None:
                    raise InputError(
                        f"{self.path}, line {number}: not a row of this job's columns, or a quote "
                        "is not closed. Mend the line, or choose another --out."
                    )
            number += len(re.findall(r"\r\n|\r|\n", line))
            yield line if line.endswith("\n") else whole + self.ending, row

    def _records(self, text: str) -> Iterator[tuple[str, list[str] | None]]:
        """The text of each, and its cells if it is valid CSV."""
        lines, taken = re.finditer(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text), list[str]()

        def take() -> Iterator[str]:
            for line in lines:
                taken.append(line[0])
                yield line[0]

        if not self.is_csv:
            yield from ((line[0], None) for line in lines)
        try:
            for cells in csv.reader(take(), delimiter=self.separator, strict=True):
                yield "".join(taken), cells
                taken.clear()
        except csv.Error:
            yield "".join([*taken, *(line[0] for line in lines)]), None

    def _row(self, line: str, cells: list[str] | None, columns: Sequence[str]) -> Row | None:
        with contextlib.suppress(TypeError, ValueError):
            if not self.is_csv:
                return dict(json.loads(line))
            # Some editors leave out empty cells at a row's end.
            if cells and len(cells) >= (4 if self.has_log else len(columns)):
                filled = cells + [""] * (len(columns) - len(cells))
                return dict(zip(columns, map(unguard_cell, filled), strict=True))
        return None

    def _was_cut(self, line: str, row: Row | None) -> bool:
        """Whether it is only the start of a row that we wrote."""
        start = line.encode(errors="surrogateescape")
        written = (note["line"].rstrip("\r\n").encode() for note in self.notes() if "line" in note)
        if any(each.startswith(start) and each != start for each in written):
            return True
        if row is None and not self.has_log and not re.search("[\r\n]", line):
            logger.warning("%s: removed a last row that was cut off: %r", self.path, line)
            return True
        return False

    def _here(self) -> str:
        """The working folder, from the file's, so that both may move together."""
        try:
            return os.path.relpath(Path.cwd(), self.path.parent.resolve())
        except ValueError:  # On another Windows drive.
            return str(Path.cwd())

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
