"""Checking that a file which was written back says what was intended, and nothing else changed."""

import functools
import itertools
import re
from array import array
from collections.abc import Iterable
from pathlib import Path

from captioner.data.model_text import without_marks
from captioner.data.words import split_words
from captioner.errors import InputError

from ..results import Result, Results
from .keys import plain_name
from .rows import Row

# These change along with a caption.
_FOLLOWING = re.compile("text$|token")


class Intended:
    """A hash of each row, so that a file of any size fits in memory."""

    def __init__(self, results: Results) -> None:
        self.results, self._hashes = results, array("q")

    def add(self, row: Row, own: list[Result], captions: Iterable[str | None]) -> None:
        self._hashes.append(_hash(row, own, captions))

    def require(self, written: Path, name: str) -> None:
        """`name` is the one that the file is about to take."""
        found = (
            (_hash(row, own, (each.caption for each in own)), own[0].photo)
            for row, own in (self.results.rows_of_copy(written) if self._hashes else ())
        )
        pairs = itertools.zip_longest(self._hashes, found)
        try:
            fault = next(
                (
                    f"its row {number}{f', of {read[1].id},' if read else ''} is not as intended"
                    for number, (intended, read) in enumerate(pairs, 1)
                    if not read or read[0] != intended
                ),
                "",
            )
        except InputError as error:
            fault = str(error).replace(str(written), name).rstrip(".")
        if fault:
            raise InputError(
                f"{name}: was not kept, as it does not read back rightly: {fault}. Mend that row, "
                f"or work on the copy that `ciic inspect {self.results.path} --out plain.jsonl` "
                "makes."
            )


def _hash(row: Row, own: list[Result], captions: Iterable[str | None]) -> int:
    """Of its photo, its captions' words, and its other plain values."""
    texts = (" ".join(split_words(without_marks(each))) for each in captions if each)
    # A job's caption and its text count once while they agree.
    words = " ".join(dict.fromkeys(texts)).split()
    others = [
        (name, repr(value))
        for name, value in row.record.items()
        if not (name in row.fields.captions or _follows(name))
        and not (isinstance(value, list | dict) or value is None or value == "")
    ]
    return hash((own[0].photo, *words, *others))


@functools.lru_cache(1024)
def _follows(name: object) -> bool:
    return bool(_FOLLOWING.search(plain_name(str(name))))
