"""The two ways to split a caption into the tokens that a model learns.

The paper's keeps lower-case words alone. The other keeps a caption as it was typed: words keep
their capitals, and every mark is a token that knows whether it touches its neighbours.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable

from ..metrics.tokenizer import tokenize

# On either side of a mark, where no space was. It is Unicode's word joiner, which is invisible.
GLUE = "\u2060"
# A sentence's end, with any quote or bracket that closes after it.
ENDED = re.compile("[.!?\u2026\u3002\uff01\uff1f\u0964\u06d4\u061f]( ?[\"')\\]\u201d\u2019\xbb])*$")


@functools.cache
def _is_in_word(char: str) -> bool:
    # Persian and Indic words hold zero-width joiners.
    return unicodedata.category(char)[0] in "LMN" or char in "\u200c\u200d"


class _WithoutMarks(dict[int, str]):
    """A `str.translate` table, filled as characters are met."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        self[code] = char if _is_in_word(char) else "" if char in "'\u2019\xad" else " "
        return self[code]


_WITHOUT_MARKS = _WithoutMarks()


def split_words(caption: str) -> list[str]:
    """Lower-case words without punctuation, as the paper prepares its captions."""
    return unicodedata.normalize("NFC", caption).lower().translate(_WITHOUT_MARKS).split()


def split_as_typed(text: str) -> list[str]:
    """`joined` gives the text back."""
    tokens = []
    for chunk in _cleaned(text).split():
        if chunk.isalnum():
            tokens.append(chunk)
            continue
        pieces: list[str] = []
        for is_word, chars in itertools.groupby(chunk, _is_in_word):
            run = "".join(chars)
            pieces += [run] if is_word else list(run)
        for place, piece in enumerate(pieces):
            if not _is_in_word(piece[0]):
                touches_word = place + 1 < len(pieces) and _is_in_word(pieces[place + 1][0])
                piece = (GLUE if place else "") + piece + (GLUE if touches_word else "")
            tokens.append(piece)
    return tokens


def joined(tokens: Iterable[str]) -> str:
    return re.sub(f" ?{GLUE} ?", "", text) if GLUE in (text := " ".join(tokens)) else text


def plain_word(token: str) -> str:
    """As word lists have it."""
    return token.strip(GLUE).lower()


def unframed(caption: str) -> tuple[str, str]:
    """A caption without its first capital and its last stop, and that stop.

    People type those two carelessly, so a model does not learn them. They stay where a score would
    notice, as in "the U.S.".
    """
    text = " ".join(_cleaned(caption).split())
    shorter = text.removesuffix(".").rstrip()
    if not shorter or ENDED.search(shorter):
        shorter = text
    for bare in (_with_small_start(shorter), shorter, _with_small_start(text)):
        if tokenize(_ends(bare)) == tokenize(_ends(text.replace(" .", "."))):
            return bare, text[len(bare) :]
    return text, ""


def with_capital(text: str) -> str:
    """But "iPhone" stays."""
    return text[0].title() + text[1:] if _first_word(text).islower() else text


def _with_small_start(text: str) -> str:
    smaller = text[:1].lower() + text[1:]
    return smaller if len(smaller) == len(text) and with_capital(smaller) == text else text


def _first_word(text: str) -> str:
    return "".join(itertools.takewhile(_is_in_word, text))


def _ends(text: str) -> str:
    words = text.split()
    return " ".join(words[:2] + words[2:][-2:])


def _cleaned(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace(GLUE, "").replace("\xad", "")
