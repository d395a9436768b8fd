"""A long job's output: rows added to CSV or JSON Lines, so that a killed job can go on."""

import contextlib
import filecmp
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from captioner.errors import InputError
from captioner.storage.locks import lock
from captioner.storage.reading import read_versioned_json
from captioner.storage.writing import atomic_write, write_versioned_json

from ..formats.captions import rows as reading
from ..formats.captions.cells import LeftOut
from ..formats.captions.delimited import cell_of, split, value_of
from ..formats.captions.json_files import dumped, json_lines
from ..formats.captions.keys import USUAL, Keys, NoFields, plain_name
from ..formats.captions.tables import Table
from ..storage.text_files import TextFile
from ..views.photos import read_digest
from .interface import COLUMNS, Row
from .ledger import Ledger, key_of, name_key, stamp_of
from .origins import LOW, MADE_FROM, OUR_COLUMNS, Origin, checksum

logger = logging.getLogger(__name__)

FORMAT = "ciic-job"
VERSION = 2
_OURS = {plain_name(name): name for name in OUR_COLUMNS}


class _Unchanged(Exception):
    pass


class JobFile(contextlib.ExitStack):
    """`settings` decide the rows. They are kept in NAME.job.json, and may not change.

    Users edit the file and save it their own way. So NAME.job.log keeps each row as it was
    written, which tells a row that a kill cut short from one that was edited.
    """

    def __init__(self, path: Path, settings: Mapping[str, Any], columns: Sequence[str]) -> None:
        super().__init__()
        self.path, self.settings, self.columns = path, json.loads(json.dumps(settings)), columns
        self.is_csv = path.suffix.lower() == ".csv"
        self.record, self.log = (path.with_name(f"{path.name}.job.{e}") for e in ("json", "log"))
        self.began_in, self.ledger = Path.cwd(), self.enter_context(contextlib.closing(Ledger()))
        self.separator, self.ending = ",", "\r\n" if self.is_csv else "\n"
        self._saved: dict[str, Any] = {"settings": self.settings, "folder": self._here()}
        # Whether the log has rows of version 1, which had no column of their origins.
        self._has_old_rows = False

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(
                lock(self.path.with_name(f".{self.path.name}.lock"), str(self.path))
            )
            if self.path.exists() and self.path.stat().st_size:
                self._require_same_job()
            else:
                write_versioned_json(self.record, FORMAT, VERSION, self._saved)
                self.log.unlink(missing_ok=True)
                self.path.touch()
            self._recover()
            self.enter_context(stack.pop_all())
        self._open()
        has_lost_origins = self.is_csv and MADE_FROM not in self.columns and not self._has_old_rows
        if has_lost_origins and self._saved.get("version", VERSION) > 1 and any(self.rows()):
            raise InputError(
                f"{self.path}: has lost its column {MADE_FROM!r}, which says what photo each row "
                "is of. Restore it, or choose another --out."
            )
        return self

    def _open(self) -> None:
        self._text, self._table = TextFile(self.path), None
        if self.is_csv:
            try:
                self._table = Table(self._text, Keys("file", "caption", to_edit=True))
            except NoFields:
                raise InputError(
                    f"{self.path}: has lost its column 'file' or 'caption'. Restore its header, or "
                    "choose another --out."
                ) from None
            self.separator, self.columns = (
                self._table.separator,
                list(map(_our, self._table.header)),
            )

    def _recover(self) -> None:
        """Read the log, and remove the start of a row that a kill has cut short."""
        with self.path.open("rb+") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - (1 << 17)))
            tail = file.read()
            starts = [0, *(found.end() for found in re.finditer(b"\n", tail))][-200:]
            ends, cut = tuple(tail[start:] for start in starts if tail[start:]), 0
            for note in self._logged():
                if (line := note.pop("line", "").encode()) and "photo" in note:
                    self._note_old_row(line.decode(), note)
                if (line := line.rstrip(b"\r\n")).startswith(ends):
                    cut = max([cut, *(len(e) for e in ends if line.startswith(e) and e != line)])
                self.ledger.update(note.pop("key", 0), note)
            header, last = ",".join(self.columns).encode() * self.is_csv, tail.rpartition(b"\n")[2]
            # A job of the second release has no log.
            if not self.log.exists() and last and b"\r" not in last and not self._is_whole(last):
                logger.warning("%s: removed a last row that was cut off: %r", self.path, last)
                cut = len(last)
            if size - cut == 0 or (header + b"\r").startswith(tail):
                file.truncate(file.seek(0))
                file.write(header + (b"\r\n" if self.is_csv else b""))
            elif cut:
                file.truncate(size - cut)

    def _note_old_row(self, line: str, note: Row) -> None:
        """Also under the name in its row, as its path's key is lost when a folder is renamed."""
        note.setdefault(LOW, None)
        self._has_old_rows = True
        with contextlib.suppress(IndexError, KeyError, TypeError, ValueError):
            cells = re.match(r'"(?:[^"]|"")*"|[^,;\t|]*', line)
            name = value_of(cells[0]) if self.is_csv and cells else json.loads(line)["file"]
            self.ledger.update(name_key(name), {"photo": note["photo"], LOW: note[LOW]})

    def logged_origin(self, row: Row) -> Origin | None:
        """For a row of version 1."""
        for key in (key_of(self.photo(row)), name_key(row.get("file"))):
            if "photo" in (facts := self.ledger[key]):
                _, digest, *sums = facts["photo"]
                caption, text = sums[:2] if sums and sums[0] >= 0 else (None, None)
                return Origin(digest, caption, text, bool(facts.get(LOW)))
        return None

    def _is_whole(self, line: bytes) -> bool:
        text = line.decode(errors="replace").strip("\0 ")
        cells = max(len(split(text, separator) or ()) for separator in ",;\t|")
        if re.search(",(p[0-9a-f-]{0,33})$", text):
            # Within its last cell, which is its origin.
            return False
        return not text or (cells >= len(COLUMNS) if self.is_csv else text.endswith("}"))

    def _logged(self) -> Iterator[Row]:
        with contextlib.suppress(FileNotFoundError), self.log.open("rb") as file:
            for line in file:
                with contextlib.suppress(TypeError, ValueError):
                    yield dict(json.loads(line))

    def _pieces(self) -> Iterator[tuple[reading.Row, Row | None]]:
        """Each with its row, if it is one, under our own names."""
        blank = dict.fromkeys(self.columns if self._table else (), "")
        for piece in self._table.rows(LeftOut()) if self._table else json_lines(self._text, USUAL):
            if piece.record is not None and not isinstance(piece.tree, dict):
                raise InputError(f"{piece.where}: not a row of this job. Mend or remove the line.")
            yield piece, piece.tree and blank | {_our(k): v for k, v in piece.tree.items()}

    def rows(self) -> Iterator[Row]:
        self._open()
        return (row for _, row in self._pieces() if row)

    def revise(self, change: Callable[[Row], Row | None], needed: Sequence[str]) -> None:
        """Give `change` each row. It returns that row, another, or None to remove it.

        All else in the file stays as it was saved, but that it becomes UTF-8, and that a table gets
        the `needed` columns.
        """
        self._open()
        encoding = "utf-8" if self._text.encoding == "utf-8" else "utf-8-sig"
        with contextlib.suppress(_Unchanged), atomic_write(self.path) as partial:
            with partial.open(
                "w", encoding=encoding, errors="backslashreplace", newline=""
            ) as file:
                file.writelines(self._revised(change, needed))
            if filecmp.cmp(partial, self.path, shallow=False):
                raise _Unchanged
        if self._saved.get("version", VERSION) < VERSION:
            write_versioned_json(self.record, FORMAT, VERSION, self._saved | {"version": VERSION})

    def _revised(self, change: Callable[[Row], Row | None], needed: Sequence[str]) -> Iterator[str]:
        table, added = self._table, [name for name in needed if name not in self.columns]
        for number, (piece, row) in enumerate(self._pieces()):
            if row and (new := change(row)) is not row:
                if new is None:
                    continue
                names = {_our(name): name for name in (table.header if table else piece.tree)}
                piece.tree |= {names.get(k, k): v for k, v in new.items() if v != row.get(k)}
                piece.is_changed = True
            if not table:
                line = (
                    dumped(piece.tree, piece.source, self._text)
                    if piece.is_changed
                    else piece.source
                )
            elif number == table.start and added:
                table.header += added
                self.columns = [*self.columns, *added]
                line = self.separator.join(cell_of(name, self.separator) for name in table.header)
            else:
                line = table.text_of(piece)
            if not number and (
                ending := re.search(r"[\r\n]+$", piece.source[1] if table else line)
            ):
                self.ending = ending[0]
            yield line if line.endswith("\n") else line.rstrip("\r") + self.ending

    def add(self, row: Row, digest: int) -> None:
        row = row | {"file": self.spelt(row["file"]), MADE_FROM: Origin.of(digest, row).cell()}
        values = (row.get(name) for name in self.columns)
        cells = (
            json.dumps(v) if isinstance(v, list) else "" if v is None else str(v) for v in values
        )
        line = self.separator.join(
            cell_of(c, self.separator, '""' if '"' in c else "") for c in cells
        )
        line = (line if self.is_csv else json.dumps(row)).encode(errors="backslashreplace").decode()
        self._log({"line": line + self.ending})
        with self.path.open("ab") as file:
            file.write((line + self.ending).encode())

    def note(self, key: int, **facts: Any) -> None:
        """For the ledger, and through the log for later runs."""
        self.ledger.update(key, facts)
        self._log({"key": key, **facts})

    def _log(self, note: Row) -> None:
        with self.log.open("a") as file:
            # From a new line, since a kill may have cut the last.
            file.write("\n" + json.dumps(note))

    def digest(self, path: Path) -> int:
        """Of the file that is there, or 0. It is read only if it was written to since last time."""
        stamp, seen = stamp_of(path), self.ledger[key := key_of(path)].get("seen")
        if not stamp:
            return 0
        if not seen or seen[0] != stamp:
            self.note(key, seen=(seen := [stamp, read_digest(path)]))
        return int(seen[1])

    def note_text(self, photo: Path, text: str, digest: int, earlier: int | None = None) -> None:
        """Its .txt file is of these bytes, if it has this text or this `earlier` checksum."""
        for each in {checksum(text), earlier} - {None}:
            self.note(name_key([photo.name, each]), wrote={str(digest): True})

    def is_stale(self, photo: Path, text: str) -> bool:
        """Whether we wrote this text beside a photo of this name, but only for other bytes."""
        wrote = self.ledger[name_key([photo.name, checksum(text)])].get("wrote")
        if wrote:
            return str(self.digest(photo)) not in wrote
        return checksum(text) in self.ledger[key_of(photo)].get("stale", ())

    def photo(self, row: Row) -> Path:
        return self.began_in / str(row.get("file", ""))

    def spelt(self, file: str) -> str:
        """Relative paths in the file all start from where the job began."""
        return file if self.began_in == Path.cwd() else str(Path(file).absolute())

    def _here(self) -> str:
        """The working folder, from the file's, so that both may move together."""
        try:
            return os.path.relpath(Path.cwd(), self.path.parent.resolve())
        except ValueError:  # On another Windows drive.
            return str(Path.cwd())

    def require_signature(self, signature: str | None) -> None:
        """A job that has none yet, or no caption yet, takes this one."""
        if signature is None or (known := self._saved.get("signature")) == signature:
            return
        if known is not None and any(row.get("caption") for row in self.rows()):
            raise InputError(
                f"{self.path}: was begun with other weights, as the model now answers a fixed "
                f"question with {signature!r}, and not {known!r}. Choose another --out or, if the "
                f'weights are the same, remove "signature" from {self.record.name}.'
            )
        self._saved["signature"] = signature
        write_versioned_json(self.record, FORMAT, VERSION, self._saved)

    def _require_same_job(self) -> None:
        if not self.record.exists():
            raise InputError(
                f"{self.path}: exists, and {self.record.name} is not there to say which model "
                "wrote it. Choose another --out."
            )
        saved = self._saved = read_versioned_json(self.record, FORMAT, VERSION)
        before = saved.get("settings", {})
        self.began_in = (self.path.parent.resolve() / saved.get("folder", self._here())).resolve()
        if changed := [key for key, value in self.settings.items() if before.get(key) != value]:
            raise InputError(
                f"{self.path}: was begun with another {', '.join(changed)}, and one file may not "
                f"mix two. Restore what {self.record.name} records, or choose another --out."
            )


def _our(name: str) -> str:
    """A spreadsheet's user may have given the headers capitals."""
    return _OURS.get(plain_name(name), name)
