"""CHAIR's word lists: one class a line, its name first and then its other words."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..storage.reading import read_text

# Each word or phrase, with its class.
WordList = dict[str, str]


class Mention(NamedTuple):
    # As the rules read it in the caption.
    word: str
    name: str


def read_word_list(path: Path, entries: Callable[[str], list[str]]) -> WordList:
    """`entries` splits a line. It may raise ValueError with the cause and the remedy."""
    words: WordList = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.lstrip().startswith("#"):
            continue
        try:
            found = [entry for entry in entries(line) if entry]
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        for word in found:
            if words.setdefault(word, found[0]) != found[0]:
                raise InputError(
                    f"{path}, line {number}: {word!r} already stands for {words[word]!r}. "
                    "Keep it in one class."
                )
    if not words:
        raise InputError(f"{path}: holds no words. Write one class a line, as in `dog, puppy`.")
    return words
