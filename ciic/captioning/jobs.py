"""Captioning many photos into a file or into text files, in a way that can be taken up again."""

import contextlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from captioner.data.images import PHOTO_SUFFIXES
from captioner.runtime.processes import Group
from captioner.storage.writing import write_text

from ..views.photos import read_digest
from .earlier_rows import EarlierRows, drop_retried, require_confidence
from .interface import COLUMNS, Captioner, Row
from .job_file import JobFile
from .ledger import key_of, stamp_of
from .origins import LOW, MADE_FROM

logger = logging.getLogger(__name__)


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
        more = ["alternatives"] if "n_best" in captioner.chosen else []
        if least is not None:
            more.append(LOW)
        self.file = out and JobFile(out, captioner.settings(), [*COLUMNS, *more, MADE_FROM])

    def run(self, files: Callable[[], Iterable[str]], group: Group) -> Iterator[Row]:
        """The new rows. The other processes of `group` must be in `assist`."""
        if file := self.file:
            self.enter_context(file).require_signature(self.captioner.signature())
            earlier = EarlierRows(file, self.captioner, self.least, overwrite=self.overwrite)
            self.counts += earlier.update(files)
        for row in _shared(self.captioner, filter(self._is_new, files()), group):
            photo, (stamp, digest) = Path(row["file"]), row.pop("read")
            if "error" not in row and stamp_of(photo) != stamp and read_digest(photo) != digest:
                row = {"file": row["file"], "error": f"{photo}: changed while it was captioned."}
            if self.least is not None and "error" not in row:
                require_confidence(row, self.captioner)
                # As a number, since spreadsheets translate "true".
                row[LOW] = int(row["confidence"] < self.least)
            if file and stamp:
                file.note(key_of(photo), seen=[stamp, digest])
            self._write_beside(photo, "" if row.get(LOW) else row.get("text", ""), digest)
            if file:
                file.add(row | file.ledger[key_of(photo)].get("cells", {}), digest)
            self.counts.update(new=1, errors=int("error" in row), low=row.get(LOW, 0))
            yield row
        if file and earlier.has_waiting_rows:
            drop_retried(file)
        if kept := self.counts["kept"]:
            logger.warning("Kept %d .txt files that were there. --overwrite replaces them.", kept)

    def _is_new(self, file: str) -> bool:
        if not self.file:
            has_text = self.txt and not self.overwrite and _beside(Path(file)).exists()
            self.counts.update(kept=int(has_text), passed=int(has_text))
            return not has_text
        if (text := self.file.ledger[key := key_of(file)].get("held")) is not None:
            self.counts["passed"] += 1
            self._write_beside(Path(file), text)
        self.file.ledger.update(key, {"held": text or ""})
        return text is None

    def _write_beside(self, photo: Path, text: str, digest: int | None = None) -> None:
        """Without a text, it only removes what we wrote there for another photo."""
        if not self.txt:
            return
        path, file = _beside(photo), self.file
        there = path.read_text("utf-8", "replace").removesuffix("\n") if path.is_file() else None
        if file and there not in (None, text) and file.is_stale(photo, there or ""):
            path.unlink()
        if not text or there == text:
            return
        if os.path.lexists(path) and not self.overwrite:
            self.counts["kept"] += 1
            return
        if file:
            file.note_text(photo, text, digest or file.digest(photo))
        write_text(path, text + "\n")


def assist(captioner: Captioner, group: Group) -> None:
    """Caption what the first process hands out."""
    for _ in _shared(captioner, (), group):
        pass


def _shared(captioner: Captioner, files: Iterable[str], group: Group) -> Iterator[Row]:
    # In whole batches, so that captions do not depend on the number of processes.
    return group.share(files, captioner.files, 4 * captioner.batch_size * captioner.at_once)


def _beside(photo: Path) -> Path:
    """a.txt, or a.png.txt if there is an a.jpg too. It is never the photo itself."""
    whole = photo.with_name(photo.name + ".txt")
    endings = (each for suffix in PHOTO_SUFFIXES for each in (suffix, suffix.upper()))
    before = (photo.with_suffix(each) for each in endings if each < photo.suffix)
    # os.path.exists takes a name that is too long for one that is not there.
    is_taken = photo.exists() and any(os.path.exists(p) and not p.samefile(photo) for p in before)  # noqa: PTH110
    has_own = is_taken or os.path.lexists(whole) or photo.suffix.lower() == ".txt"
    return whole if has_own else photo.with_suffix(".txt")
