"""Word lists: one class a line, its name first and then its other words."""

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from captioner.errors import InputError
from captioner.storage.reading import read_text

# Each word or phrase, with its class.
WordList = dict[str, str]


class Mention(NamedTuple):
    # As the rules read it in the caption.
    word: str
    name: str


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def plain(term: str) -> str:
    """In lower case, with one space for each run of hyphens, underscores and the like."""
    return " ".join(split_caption(re.sub(r"[.,\n]", " ", term)))


def split_caption(caption: str) -> list[str]:
    """Lower-case words, and the punctuation and line breaks that a phrase cannot run across."""
    return _TOKEN.findall(unicodedata.normalize("NFC", caption).lower())


def token_spans(caption: str) -> tuple[str, list[tuple[int, int]]]:
    """The caption with composed accents, and where each of `split_caption`'s words is in that."""
    text = unicodedata.normalize("NFC", caption)
    return text, [match.span() for match in _TOKEN.finditer(text)]


# With such an ending, a noun becomes an adjective, as in "giraffe-free" or "bird's-eye".
_ADJECTIVE = (
    r"['\u2019]s-[a-z]+|-(?:free|less|like|style|shaped|sized|themed|colou?red|patterned|print"
    r"|inspired|friendly|proof|eared|made)\b"
)
# The range holds the combining marks of most scripts, which \w leaves out.
_TOKEN = re.compile(
    rf"(?:[^\W_]+|[\u0300-\u036f\u0900-\u0963\u0970-\u0eff])+(?i:{_ADJECTIVE})?|[,.;:!?()\n]"
)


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
