"""Captioning many photos into a file or into text files, in a way that can be taken up again."""

import contextlib
import hashlib
import logging
import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from captioner.data.captions.images import PHOTO_SUFFIXES
from captioner.errors import InputError
from captioner.runtime.processes import Group
from captioner.storage.job_files import JobFile
from captioner.storage.writing import write_text

from ..views.photos import UnreadablePhoto, load_small, read_digest
from .interface import COLUMNS, Captioner, Row

logger = logging.getLogger(__name__)

LOW = "low_confidence"


class _Done(NamedTuple):
    """A photo when it got its row, and checksums of what the row said."""

    stamp: int
    digest: int
    caption: int = -1
    text: int = -1
    rest: int = -1


class Job(contextlib.ExitStack):
    def __init__(
        self,
        captioner: Captioner,
        out: Path | None,
        least: float | None,
        *,
        txt: bool,
        overwrite: bool,
    ) -> None:
        """Rows with less confidence than `least` are marked."""
        super().__init__()
        self.captioner, self.least, self.txt, self.overwrite = captioner, least, txt, overwrite
        # Rows that are "earlier", "new" or "errors", and "low" in confidence; photos "passed" over;
        # text files "kept".
        self.counts: Counter[str] = Counter()
        # By `_key`, since a million paths would take much more memory.
        self._done: dict[int, _Done] = {}
        self._seen: set[int] = set()
        # The text of each earlier row, with --txt, and of each row that was removed as stale.
        self._texts: dict[int, str] = {}
        self._stale: dict[int, str] = {}
        # The rows whose photos are gone, by digest, and the new names of those that were found.
        self._gone: dict[int, list[int]] = defaultdict(list)
        self._moved: dict[int, str] = {}
        # The last mark that we gave each row. Any other there is the user's.
        self._marks: dict[int, int] = {}
        self.file, self._needed = None, [LOW] * (least is not None)
        if out:
            columns = [*COLUMNS, *["alternatives"] * ("n_best" in captioner.chosen), *self._needed]
            self.file = JobFile(out, captioner.settings(), columns)

    def run(self, files: Iterable[str], group: Group) -> Iterator[Row]:
        """The new rows. The other processes of `group` must be in `assist`."""
        if self.file:
            for note in self.enter_context(self.file).notes():
                if "photo" in note:
                    self._done[note["key"]] = _Done(*note["photo"])
                if "line" in note:
                    self._marks.pop(note.get("key", 0), 0)
                if LOW in note:
                    self._marks[note["key"]] = note[LOW]
            before = dict(self._marks)
            self.file.revise(self._review, self._needed)
            # Only now that they are in the file.
            for key, mark in self._marks.items() - before.items():
                self.file.note({"key": key, LOW: mark})
        for row in _shared(self.captioner, filter(self._is_new, files), group):
            photo = Path(row["file"])
            if self.least is not None and "error" not in row:
                self._require_confidence(row)
                # As a number, since spreadsheets translate "true".
                row[LOW] = int(row["confidence"] < self.least)
            if self.txt and "text" in row and not row.get(LOW):
                self._write_beside(photo, row["text"])
            if self.file:
                done = _Done(_stamp(photo), read_digest(photo), *_said(row))
                note = {"key": _key(row["file"]), "photo": done}
                note |= {LOW: row[LOW]} if LOW in row else {}
                self.file.add(row | {"file": self._spelt(row["file"])}, note)
            self.counts.update(new=1, errors="error" in row, low=row.get(LOW, 0))
            yield row
        if self.file and self._moved:
            self.file.revise(self._follow)
        if kept := self.counts["kept"]:
            logger.warning("Kept %d .txt files that were there. --overwrite replaces them.", kept)

    def _photo(self, row: Row) -> Path:
        assert self.file
        return self.file.began_in / str(row.get("file", ""))

    def _spelt(self, file: str) -> str:
        """Relative paths in the file all start from where the job began."""
        assert self.file
        return file if self.file.began_in == Path.cwd() else str(Path(file).absolute())

    def _review(self, row: Row) -> Row | None:
        """An earlier row, or None if its photo has been replaced or is to be tried again."""
        assert self.file
        key, stamp = _key(str(photo := self._photo(row))), _stamp(photo)
        done, said = self._done.get(key), _said(row)
        if row.get("error") and said == _said({}) and _is_readable(photo):
            return None
        if done and not stamp:
            self._gone[done.digest].append(key)
        elif stamp and (not done or done.stamp != stamp):
            digest = read_digest(photo)
            if done and done.digest != digest:
                if self.overwrite or said == done[2:]:
                    self._stale[key] = row.get("text", "")
                    return None
                logger.warning(
                    "%s has changed, but its row was edited and is kept. --overwrite replaces it.",
                    photo,
                )
            else:
                now = done._replace(stamp=stamp) if done else _Done(stamp, digest)
                self.file.note({"key": key, "photo": now})
        row = self._marked(key, row, done)
        if self.txt and not row.get("error") and not _is_low(row):
            # Whichever of the two the user has edited.
            is_edited = done and said[0] != done.caption and said[1] == done.text
            text = str(row.get("caption" if is_edited else "text") or "")
            self._texts[key] = self.captioner.framed(text) if is_edited and text else text
        self._seen.add(key)
        self.counts.update(earlier=1, errors=bool(row.get("error")), low=_is_low(row))
        return row

    def _marked(self, key: int, row: Row, done: _Done | None) -> Row:
        """An earlier row under today's threshold. A caption that the user wrote is not in doubt."""
        if self.least is None or _is_low(row) != self._marks.get(key, False):
            return row
        is_known = done is not None and done.caption >= 0
        is_rewritten = bool(is_known and done and _said(row)[:2] != done[2:4])
        if is_known and not is_rewritten and row.get("caption"):
            self._require_confidence(row)
        try:
            # A spreadsheet may have saved a decimal comma.
            is_low = float(str(row.get("confidence")).replace(",", ".")) < self.least
        except ValueError:
            return row
        mark = self._marks[key] = is_low and not is_rewritten
        return row if row.get(LOW, "") != "" and mark == _is_low(row) else row | {LOW: int(mark)}

    def _require_confidence(self, row: Row) -> None:
        if row.get("confidence") in (None, ""):
            raise InputError(
                f"{row['file']}: has no confidence, as {self.captioner.name} gives no "
                "probabilities. Leave out --min-confidence. `ciic verify` can rate any caption."
            )

    def _follow(self, row: Row) -> Row:
        """The row under its photo's new name."""
        assert self.file
        if not (file := self._moved.get(key := _key(str(self._photo(row))))):
            return row
        note = {"key": _key(file), "photo": self._done[key]._replace(stamp=0)}
        self.file.note(note | ({LOW: self._marks[key]} if key in self._marks else {}))
        return row | {"file": self._spelt(file)}

    def _is_new(self, file: str) -> bool:
        if not self.file:
            has_text = self.txt and not self.overwrite and _beside(Path(file)).exists()
            self.counts.update(kept=has_text, passed=has_text)
            return not has_text
        is_new = (key := _key(file)) not in self._seen
        self._seen.add(key)
        digest = read_digest(Path(file)) if is_new and self._gone else 0
        if digest and self._gone.get(digest):
            key, is_new = self._gone[digest].pop(0), False
            self._moved[key] = file
        if text := self._texts.pop(key, ""):
            self._write_beside(Path(file), text)
        self.counts["passed"] += not is_new
        return is_new

    def _write_beside(self, photo: Path, text: str) -> None:
        path, stale = _beside(photo), self._stale.get(_key(str(photo)))
        there = path.read_text("utf-8", "replace") if path.is_file() else None
        if there == text + "\n":
            return
        if os.path.lexists(path) and not self.overwrite and (not stale or there != stale + "\n"):
            self.counts["kept"] += 1
        else:
            write_text(path, text + "\n")


def assist(captioner: Captioner, group: Group) -> None:
    """Caption what the first process hands out."""
    for _ in _shared(captioner, (), group):
        pass


def _shared(captioner: Captioner, files: Iterable[str], group: Group) -> Iterator[Row]:
    # In whole batches, so that captions do not depend on the number of processes.
    return group.share(files, captioner.files, 4 * captioner.batch_size * captioner.at_once)


def _stamp(photo: Path) -> int:
    """It changes whenever the file is written to. 0 if there is no file."""
    try:
        state = photo.stat()
    except (OSError, ValueError):
        return 0
    return zlib.crc32(f"{state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}".encode()) or 1


def _is_readable(photo: Path) -> bool:
    with contextlib.suppress(UnreadablePhoto):
        return bool(load_small(photo, 64).size)
    return False


def _is_low(row: Row) -> bool:
    return row.get(LOW) in (1, "1")


def _said(row: Row) -> tuple[int, ...]:
    """Its caption, its text and a user's own cells. A spreadsheet rewrites the others by itself."""
    own = [row[name] for name in sorted(row.keys() - {*COLUMNS, LOW, "alternatives"}) if row[name]]
    parts = (row.get("caption") or "", row.get("text") or "", own)
    return tuple(zlib.crc32(ascii(part).encode()) for part in parts)


def _beside(photo: Path) -> Path:
    """a.txt, or a.png.txt if there is an a.jpg too. It is never the photo itself."""
    whole = photo.with_name(photo.name + ".txt")
    endings = (each for suffix in PHOTO_SUFFIXES for each in (suffix, suffix.upper()))
    before = (photo.with_suffix(each) for each in endings if each < photo.suffix)
    # os.path.exists takes a name that is too long for one that is not there.
    is_taken = photo.exists() and any(os.path.exists(p) and not p.samefile(photo) for p in before)  # noqa: PTH110
    has_own = is_taken or os.path.lexists(whole) or photo.suffix.lower() == ".txt"
    return whole if has_own else photo.with_suffix(".txt")


def _key(file: str) -> int:
    """The same for any spelling of a path. A link stays itself, as it has a row of its own."""
    path = Path(file.encode(errors="backslashreplace").decode())
    name = str(path.parent.resolve() / path.name).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest())
