"""Tokens and their ids."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

from ..modeling.tokens import END, SPECIALS, UNKNOWN
from .words import joined, plain_word, split_as_typed, split_words


class Vocabulary:
    """Ids 0 to 3 are always the special tokens. `splitting` is "paper" or "typed"."""

    def __init__(self, words: Sequence[str], splitting: str = "paper") -> None:
        self.words, self.splitting = list(words), splitting
        self.tokens = [*SPECIALS, *words]
        self.ids = {word: index for index, word in enumerate(words, len(SPECIALS))}
        # By id, for rules that know a word only in lower case.
        self.plain = list(map(plain_word, self.tokens))

    @classmethod
    def build(cls, captions: Iterable[str], min_count: int, splitting: str = "paper") -> Self:
        """The words seen at least `min_count` times in tokenized captions, commonest first."""
        counts = Counter(word for caption in captions for word in caption.split())
        for word, count in list(counts.items()):
            # A rare "DOG" counts as "dog".
            if count < min_count and word != word.lower():
                counts[word.lower()] += count
        kept = [word for word, n in counts.items() if n >= min_count and word not in SPECIALS]
        return cls(sorted(kept, key=lambda word: (-counts[word], word)), splitting)

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, tokenized: str) -> list[int]:
        """From tokens with spaces between them."""
        ids = self.ids
        return [ids.get(word) or ids.get(word.lower(), UNKNOWN) for word in tokenized.split()]

    def split(self, caption: str) -> list[str]:
        """The tokens of a caption that this model wrote."""
        return split_as_typed(caption) if self.splitting == "typed" else caption.split()

    def encode_caption(self, caption: str) -> list[int]:
        return self.encode(" ".join(self.split(caption)))

    def encode_references(self, images: Iterable[Iterable[str]]) -> list[list[list[int]]]:
        """Each image's captions. Rare words get ids that no model emits, so they match nothing."""
        ids, first_rare = dict(self.ids), len(self) - len(self.ids)

        def encode(caption: str) -> list[int]:
            words = caption.split()
            return [ids.get(w) or ids.setdefault(w.lower(), first_rare + len(ids)) for w in words]

        return [[encode(caption) for caption in captions if caption] for captions in images]

    def decode(self, ids: Iterable[int]) -> str:
        return joined([self.tokens[index] for index in ids if index > END])

    def plain_words(self, ids: Iterable[int]) -> list[str]:
        return [self.plain[index] for index in ids if index > END]

    def ways_to_say(self, phrase: str) -> list[tuple[int, ...]]:
        """Its ids, with any capitals that the model knows. Empty if it lacks a word."""
        words = split_as_typed(phrase) if self.splitting == "typed" else split_words(phrase)
        ids = [self.ids_of_plain.get(plain_word(word), []) for word in words]
        return list(itertools.product(*ids)) if ids else []

    @functools.cached_property
    def ids_of_plain(self) -> dict[str, list[int]]:
        ids = defaultdict(list)
        for index in self.ids.values():
            ids[self.plain[index]].append(index)
        return dict(ids)
