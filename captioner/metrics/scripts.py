"""What the PTB tokenizer was not made for: other punctuation, and scripts without spaces."""

import re
import unicodedata
from collections.abc import Sequence

_AS_ASCII = dict.fromkeys("\u2018\u2019\u201b\u02bc\u2032\xb4\u05f3", "'")
_AS_ASCII |= dict.fromkeys("\u201c\u201d\u201e\u201f\xab\xbb", '"')
_AS_ASCII |= dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\u05be", "-") | {"\u2026": "..."}
# Thai, Lao, Burmese and Khmer, whose words are longer; then kana and Chinese characters.
_ALPHABETS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_SYLLABLES = (
    "\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
)
_LETTER = re.compile(f"[{_ALPHABETS}{_SYLLABLES}]")
_RUN = re.compile(f"(?P<alphabet>[{_ALPHABETS}]+)|[{_SYLLABLES}]+")


class _Punctuation(dict[int, str]):
    """A `str.translate` table, filled as characters are met."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        if 0xFF01 <= code <= 0xFF5E:
            # Full-width forms. No space follows such a comma or stop, but it ends a word.
            char = unicodedata.normalize("NFKC", char)
            if char in ",.!?:;":
                char += " "
        elif code > 127 and unicodedata.category(char)[0] == "P":
            char = " "
        return self.setdefault(code, _AS_ASCII.get(chr(code), char))


_PUNCTUATION = _Punctuation()


def plain_punctuation(caption: str) -> str:
    """With ASCII's marks for those that it has, and a space for the others."""
    return caption if caption.isascii() else caption.translate(_PUNCTUATION)


def is_unspaced(captions: Sequence[str]) -> bool:
    """Whether over 1 in 20 are in a script without spaces, and have not been cut into words."""
    return sum(map(_is_unspaced, captions)) > len(captions) / 20


def _is_unspaced(caption: str) -> bool:
    runs = [] if caption.isascii() else list(_RUN.finditer(caption))
    # A sign in an English caption changes nothing.
    if 3 * sum(len(run[0]) for run in runs) <= len(caption):
        return False
    # Cut into words, Chinese and Japanese have about two characters to a word, and Thai five.
    length = sum(len(run[0]) / (3 if run["alphabet"] else 1) for run in runs)
    return length > 4 * len(caption.split()) or (length > 2 and len(caption.split()) == 1)


def by_characters(caption: str) -> str:
    """Each character of such a script as a word, as in sacreBLEU's tokenizer for Chinese."""
    return _LETTER.sub(r" \g<0> ", unicodedata.normalize("NFC", caption))
