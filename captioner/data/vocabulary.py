"""Words and their ids."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from ..modeling.tokens import END, PAD, SPECIALS, START, UNKNOWN


class _Punctuation(dict[int, str]):
    """A `str.translate` table, filled as characters are met, that keeps any script's words."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        # Persian and Indic words hold zero-width joiners.
        in_word = unicodedata.category(char)[0] in "LMN" or char in "\u200c\u200d"
        self[code] = char if in_word else "" if char in "'\u2019\xad" else " "
        return self[code]


_PUNCTUATION = _Punctuation()


def split_words(caption: str) -> list[str]:
    """Lower-case words without punctuation, as the paper prepares its captions."""
    return unicodedata.normalize("NFC", caption).lower().translate(_PUNCTUATION).split()


class Vocabulary:
    """Maps words to ids. Ids 0 to 3 are always the special tokens."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self.tokens = [*SPECIALS, *words]
        self.ids = {word: index for index, word in enumerate(words, len(SPECIALS))}

    @classmethod
    def build(cls, captions: Iterable[str], min_count: int) -> Self:
        """The words seen at least `min_count` times in tokenized captions, commonest first."""
        counts = Counter(word for caption in captions for word in caption.split())
        kept = [word for word, n in counts.items() if n >= min_count and word not in SPECIALS]
        return cls(sorted(kept, key=lambda word: (-counts[word], word)))

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, caption: str) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in caption.split()]

    def encode_references(self, images: Iterable[Iterable[str]]) -> list[list[list[int]]]:
        """Each image's captions. Rare words get ids that no model emits, so they match nothing."""
        ids, first_rare = dict(self.ids), len(self) - len(self.ids)

        def encode(caption: str) -> list[int]:
            return [ids.setdefault(word, first_rare + len(ids)) for word in caption.split()]

        return [[encode(caption) for caption in captions if caption] for captions in images]

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.tokens[index] for index in ids if index not in (PAD, START, END))
