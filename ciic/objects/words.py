"""Splitting captions and terms into the words that the finder of objects reads."""

import re
import unicodedata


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
