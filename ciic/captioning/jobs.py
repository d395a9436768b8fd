"""Captioning many photos into a file or into text files, in a way that can be taken up again."""

import contextlib
import dataclasses
import hashlib
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from captioner.storage.job_files import JobFile
from captioner.storage.writing import write_text

from ..views.extraction import fingerprint
from .describing import COLUMNS, Describer, Row

logger = logging.getLogger(__name__)


class Job(contextlib.ExitStack):
    def __init__(
        self, describer: Describer, out: Path | None, *, txt: bool, overwrite: bool, int8: bool
    ) -> None:
        super().__init__()
        self.describer, self.txt, self.overwrite = describer, txt, overwrite
        # Rows that are "earlier", "new" or "errors"; photos "passed" over; text files "kept".
        self.counts: Counter[str] = Counter()
        # Hashes, since a million paths would take much more memory.
        self._seen: set[int] = set()
        self._written: set[int] = set()
        self.file = None
        if out:
            columns = [*COLUMNS, *["alternatives"] * describer.alternatives]
            self.file = JobFile(out, _settings(describer) | {"int8": int8}, columns)

    def run(self, files: Iterable[str]) -> Iterator[Row]:
        """The new rows."""
        if self.file:
            for row in self.enter_context(self.file).earlier_rows():
                self._seen.add(_key(str(self.file.began_in / row.get("file", ""))))
                self.counts.update(earlier=1, errors=bool(row.get("error")))
        for row in self.describer.files(filter(self._is_new, files)):
            if self.txt and "text" in row:
                self._write_beside(Path(row["file"]), row["text"])
            if self.file:
                # Relative paths in the file all start from where the job began.
                is_there = self.file.began_in == Path.cwd()
                self.file.add(
                    row if is_there else row | {"file": str(Path(row["file"]).absolute())}
                )
            self.counts.update(new=1, errors="error" in row)
            yield row
        if kept := self.counts["kept"]:
            logger.warning("Kept %d .txt files that were there. --overwrite replaces them.", kept)

    def _is_new(self, file: str) -> bool:
        if self.file:
            is_new = (key := _key(file)) not in self._seen
            self._seen.add(key)
            self.counts["passed"] += not is_new
            return is_new
        has_text = self.txt and not self.overwrite and _beside(Path(file)).exists()
        self.counts.update(kept=has_text, passed=has_text)
        return not has_text

    def _write_beside(self, photo: Path, text: str) -> None:
        path = _beside(photo)
        if _key(str(path)) in self._written:
            logger.warning("%s: already holds another photo's caption, and not %s's.", path, photo)
        elif os.path.lexists(path) and not self.overwrite:
            self.counts["kept"] += 1
        else:
            write_text(path, text + "\n")
            self._written.add(_key(str(path)))


def _beside(photo: Path) -> Path:
    # A photo may have any name, and must never be its own text file.
    return (
        photo.with_name(photo.name + ".txt")
        if photo.suffix.lower() == ".txt"
        else photo.with_suffix(".txt")
    )


def _key(file: str) -> int:
    """The same for any spelling of a path. A link stays itself, as it has a row of its own."""
    path = Path(file.encode(errors="backslashreplace").decode())
    name = str(path.parent.resolve() / path.name).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest())


def _settings(describer: Describer) -> dict[str, object]:
    checkpoint, search = describer.checkpoint, describer.search
    views = [view.fingerprint for view in checkpoint.views.values()]
    confidence = checkpoint.confidence and dataclasses.asdict(checkpoint.confidence)
    own = {"beam_size": search.beam_size, "check": search.check, "consensus": search.stand_ins}
    return {
        "model": fingerprint(
            checkpoint.weights(), [views, checkpoint.vocabulary.words, confidence]
        ),
        **dataclasses.asdict(search.decoding),
        **own,
        "max_words": search.own.max_words,
        "alternatives": describer.alternatives,
    }
