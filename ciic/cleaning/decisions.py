"""A review's file: a line for each decision, of which a caption's last one holds."""

import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from captioner.data.fields import field
from captioner.errors import InputError, check_format
from captioner.storage.reading import read_text
from captioner.storage.writing import WriteError

from ..storage.text_files import json_records

logger = logging.getLogger(__name__)

FORMAT, VERSION = "ciic-review", 1
# A photo's SHA-256, and its caption.
Key = tuple[str, str]


class Decision(NamedTuple):
    file: str
    original: str
    # The text that is to stand.
    caption: str
    dropped: bool = False
    # Of the proposed changes, by their starts.
    rejected: tuple[int, ...] = ()
    # Whether it was made of a caption that was drawn at random.
    sample: bool = False


def beside(results: Path) -> Path:
    return results.resolve().with_name(f"{results.resolve().name}.review.jsonl")


class Decisions:
    def __init__(self, path: Path | None = None, *, required: bool = True) -> None:
        self.path = path
        # Each caption's decisions, so that they can be undone, and how many lines it has.
        self._made: dict[Key, list[Decision]] = defaultdict(list)
        self._lines: dict[Key, int] = defaultdict(int)
        self._met: set[Key] = set()
        if path and (required or path.exists()):
            text = "\n".join(_unless_torn(line, path) for line in read_text(path).split("\n"))
            if text.strip():
                for where, record in json_records(text, path):
                    self._read(record, where)

    def _read(self, record: Any, where: str) -> None:
        file, original = (field(record, name, str, where) for name in ("file", "original"))
        if "format" in record:
            check_format(Path(where), record["format"], record.get("version"), FORMAT, VERSION)
        # A list of labelled claims, or an earlier release's download, knows a photo by its name.
        key, decision = (record.get("photo") or f"file {file}", original), None
        if not record.get("undo"):
            flags = (
                record.get("dropped") is True,
                tuple(record.get("rejected") or ()),
                record.get("sample") is True,
            )
            decision = Decision(file, original, field(record, "caption", str, where), *flags)
        self._apply(key, decision)

    def _apply(self, key: Key, decision: Decision | None) -> None:
        self._lines[key] += 1
        self._made[key] = [*self._made[key], decision] if decision else self._made[key][:-1]

    def __iter__(self) -> Iterator[Decision]:
        return (decision for _, decision in self.items())

    def items(self) -> Iterator[tuple[Key, Decision]]:
        return ((key, made[-1]) for key, made in self._made.items() if made)

    def __bool__(self) -> bool:
        return bool(self._made)

    def key(self, photo: str, file: str, caption: str) -> Key:
        """That under which this caption's decisions are."""
        named = f"file {file}", caption
        self._met.add(key := named if named in self._made else (photo, caption))
        return key

    def get(self, key: Key) -> Decision | None:
        return made[-1] if (made := self._made.get(key)) else None

    def revision(self, key: Key) -> int:
        return self._lines.get(key, 0)

    def stale(self) -> list[Decision]:
        """Those of captions that `key` was never asked about, as they have changed or gone."""
        return [decision for key, decision in self.items() if key not in self._met]

    def add(self, key: Key, file: str, decision: Decision | None) -> None:
        """None undoes the last. It is on the disk when this returns."""
        assert self.path
        record = {
            "format": FORMAT,
            "version": VERSION,
            "photo": key[0],
            "file": file,
            "original": key[1],
        }
        record |= decision._asdict() if decision else {"undo": True}
        try:
            with self.path.open("a+b") as out:
                out.seek(max(0, out.tell() - 1))
                gap = b"\n" if out.read(1) not in (b"", b"\n") else b""
                out.write(gap + json.dumps(record).encode() + b"\n")
                out.flush()
                os.fsync(out.fileno())
        except OSError as error:
            raise WriteError(f"{self.path}: could not be written ({error.strerror}).") from error
        self._apply(key, decision)

    def require_appendable(self) -> None:
        if self.path and self.path.exists() and b"\0" in self.path.read_bytes():
            raise InputError(f"{self.path}: was saved in another encoding. Save it as UTF-8.")


def _unless_torn(line: str, path: Path) -> str:
    """A full disk may cut off a line. The page has then said that it was not saved."""
    start = json.dumps({"format": FORMAT})[:-1]
    if len(line) > 1 and start.startswith(line[: len(start)]) and not line.rstrip().endswith("}"):
        logger.warning("%s: passed over a decision that was cut off: %s", path, line[:200])
        return ""
    return line
