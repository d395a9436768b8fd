"""Capitals and punctuation for a caption's words, learned from how people wrote them."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from captioner.data.vocabulary import Vocabulary
from captioner.data.words import ENDED, split_words, unframed, with_capital

_WORD = re.compile(r"[^\W_]+(?:['\u2019][^\W_]+)*")
_ENDINGS = ".!?\u3002\u0964\u06d4"
# What may stand between two words, besides a space.
_JOINS = ("-", ", ", "/", " & ", ":", ".")


@dataclass(frozen=True)
class Spelling:
    """Only built-in types, so that a checkpoint can hold it."""

    # The usual form of each word that has another than its lower-case one.
    words: dict[str, str] = field(default_factory=dict)
    # For two words that are written otherwise together: the first, what joins them, the second.
    pairs: dict[str, list[str]] = field(default_factory=dict)
    ending: str = "."
    has_capital: bool = True

    @classmethod
    def of_typed(cls, captions: Iterable[str]) -> Self:
        """Such a model writes all else itself. Its captions start and end as most of these do."""
        endings, capitals = Counter[str](), Counter[bool]()
        for caption in captions:
            bare, stop = unframed(caption)
            if not ENDED.search(bare):
                endings[stop] += 1
            if with_capital(bare) != bare:
                capitals[not caption.lstrip().startswith(bare[0])] += 1
        ending = endings.most_common(1)[0][0] if endings else ""
        return cls(ending=ending, has_capital=capitals[True] >= capitals[False])

    @classmethod
    def learn(cls, captions: Iterable[str], vocabulary: Vocabulary) -> Self:
        forms: dict[str, Counter[str]] = defaultdict(Counter)
        together: dict[str, Counter[tuple[str, str, str]]] = defaultdict(Counter)
        endings: Counter[str] = Counter()
        for caption in captions:
            text = unicodedata.normalize("NFC", caption).strip()
            endings.update(mark for mark in text[-1:] if mark in _ENDINGS)
            # A sentence's first capital says nothing of its word, nor does text in capitals.
            found = list(_WORD.finditer(text))
            if found and not found[0][0][1:].isupper():
                found = found[1:]
            if len(found) > 2 and all(word[0][0].isupper() for word in found):
                continue
            keyed = [(" ".join(split_words(word[0])), word) for word in found]
            for key, word in keyed:
                forms[key][word[0]] += 1
            for (one, first), (other, second) in itertools.pairwise(keyed):
                if one in vocabulary.ids and other in vocabulary.ids:
                    join = text[first.end() : second.start()].replace(" ,", ",")
                    written = first[0], join if join in _JOINS else " ", second[0]
                    together[f"{one} {other}"][written] += 1
        usual = {
            word: forms[word].most_common(1)[0][0] for word in vocabulary.words if word in forms
        }
        pairs = {}
        for key, counts in together.items():
            (written, count), (one, other) = counts.most_common(1)[0], key.split()
            if count > max(1, counts.total() / 2) and written != (usual[one], " ", usual[other]):
                pairs[key] = list(written)
        words = {word: form for word, form in usual.items() if form != word}
        return cls(words, pairs, endings.most_common(1)[0][0] if endings else ".")

    def write(self, caption: str) -> str:
        words = caption.split()
        forms, joins = [self.words.get(word, word) for word in words], [" "] * len(words)
        for place, pair in enumerate(itertools.pairwise(words)):
            if written := self.pairs.get(" ".join(pair)):
                forms[place], joins[place], forms[place + 1] = written
        text = "".join(itertools.chain(*zip(forms, joins, strict=True))).strip()
        text = with_capital(text) if self.has_capital else text
        return text + self.ending if words and not ENDED.search(text) else text

    def over(self, earlier: "Spelling", seen: set[str]) -> Self:
        """With an earlier model's forms for the words that are not among those `seen` now."""
        words = {word: form for word, form in earlier.words.items() if word not in seen}
        pairs = {key: w for key, w in earlier.pairs.items() if not seen.issuperset(key.split())}
        return replace(self, words=words | self.words, pairs=pairs | self.pairs)
