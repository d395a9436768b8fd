"""The Penn Treebank rules that captions meet, lower-cased and without punctuation."""

import re
import unicodedata

NAME = "ptb-basic"

_LETTER = r"(?:[^\W_]|[\u0300-\u036f\u0900-\u0dff])"
_TOKEN = re.compile(
    rf"""
    (?:[a-z]\.){{2,}}(?![a-z])                        # u.s.
    | (?:mr|mrs|ms|dr|st|jr|sr|mt|ave|blvd|rd|inc|co|etc|vs|ft)\.(?![a-z])
    | [a-z]\.(?=\ \S)                                 # an initial
    | \d+(?:[.,:]\d+)+(?:-{_LETTER}+)*                # 1,000.5 and 10:30
    | n't\b | '(?:s|m|d|re|ve|ll|n'|em|\d0s)(?!{_LETTER})
    | [odl]'{_LETTER}{{2,}}                           # o'clock
    | {_LETTER}+(?:(?:[-/_]|\.(?=[a-z])){_LETTER}+)*
    | [?!]{{2,}}
    | [^\s.,;:?!'"`\-]
    """,
    re.VERBOSE,
)
_SPLIT = re.compile(r"(?<=[a-z])(?=n't\b)|(?<=\bcan)(?=not\b)|(?<=\b(?:gon|wan))(?=na\b)")
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2026", "''\"\"   ")
# pycocoevalcap means to drop these, but lower-cases them first, so they count as words.
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def tokenize(caption: str) -> list[str]:
    text = " ".join(unicodedata.normalize("NFC", caption).lower().translate(_PLAIN).split())
    return [_BRACKETS.get(token, token) for token in _TOKEN.findall(_SPLIT.sub(" ", text))]
