"""The one finder of the objects that a caption names. CHAIR's corrected rules are its rules."""

import functools
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

from .classes import (
    coco_classes,
    everyday_things,
    fixed_phrases,
    names_of,
    own_words,
    read_classes,
    with_plurals,
)
from .denials import is_denied, may_deny
from .modifiers import class_word_qualifies, is_noun, thing_qualifies
from .words import Mention, WordList, plain, split_caption, token_spans

# A mention's first word, the one after its last, and its class.
Span = tuple[int, int, str]


class Named(NamedTuple):
    # The class, or a thing's name in the singular.
    name: str
    is_class: bool
    # Its first mention as written, and where each of its mentions is in the caption.
    words: str
    spans: list[tuple[int, int]]


class _Terms(dict[str, list[tuple[list[str], str]]]):
    """Words and phrases with their classes: by first word, longest first."""

    def __init__(self, words: WordList) -> None:
        for term, name in sorted(with_plurals(words).items(), key=lambda t: -t[0].count(" ")):
            self.setdefault(term.split()[0], []).append((term.split(), name))

    def at(self, words: list[str], place: int, taken: Container[int] = ()) -> Span:
        """The longest term that starts there, and covers no place that is `taken`."""
        for term, name in self.get(words[place], ()) if place < len(words) else ():
            end = place + len(term)
            if words[place:end] == term and not any(k in taken for k in range(place, end)):
                return place, end, name
        return place, place, ""

    def scan(self, words: list[str], taken: Container[int] = ()) -> Iterator[Span]:
        free = 0
        for place in [place for place, word in enumerate(words) if word in self]:
            if place >= free:
                _, free, name = self.at(words, place, taken)
                if name:
                    yield place, free, name


class MentionFinder:
    def __init__(self, class_names: Iterable[str], synonyms: Path | None = None) -> None:
        self.words = read_classes(synonyms) if synonyms else {}
        # A word list may have a label just as it is written.
        known = {n: [plain(n)] if plain(n) in self.words else names_of(n) for n in class_names}
        # Of Monitor/TV, the name that COCO has.
        self._main = {
            label: min(each, key=lambda name: name not in coco_classes())
            for label, each in known.items()
        }
        names = set(self._main.values()) - {""}
        if synonyms is None:
            own = own_words(names)
            others = {w: own[self._main[n]] for n, each in known.items() for w in each if w}
            self.words = others | own
        self.unlisted = sorted(names - self.words.keys())
        self.words |= {name: name for name in self.unlisted}
        self._terms = _Terms(fixed_phrases(self.words) | self.words)
        self._things, self._also_verbs = _Terms({}), set[str]()

    @classmethod
    def of_everything(cls, more: Iterable[str] = ()) -> Self:
        """COCO's classes. `named` also gives everyday things, and those of `more`."""
        finder, own = cls(coco_classes()), set(filter(None, map(plain, more)))
        finder._things = _Terms({name: name for name in (*everyday_things(), *sorted(own))})
        finder._also_verbs = {name for name, is_verb in everyday_things().items() if is_verb} - own
        return finder

    def class_of(self, name: str) -> str:
        return self.words.get(self._main.get(name) or plain(name), name)

    def terms(self) -> Iterator[tuple[list[str], str]]:
        """Each word or phrase with its class, which is "" for a phrase that names nothing."""
        return (term for terms in self._terms.values() for term in terms)

    def locate(self, words: list[str]) -> list[Span]:
        """The classes' mentions, in words as `split_caption` gives them."""
        found = [
            (start, end, name)
            for start, end, name in self._terms.scan(words)
            if end - start > 1
            or not class_word_qualifies(words, start, lambda k: self._terms.at(words, k)[2])
        ]
        return _affirmed(words, found)

    def mentions(self, caption: str) -> list[Mention]:
        words = split_caption(caption)
        return [
            Mention(" ".join(words[start:end]), name) for start, end, name in self.locate(words)
        ]

    def named(self, caption: str) -> list[Named]:
        """One entry for each class or thing, in the order of their first mentions."""
        text, tokens = token_spans(caption)
        words = [text[start:end].lower() for start, end in tokens]
        classes, named = self.locate(words), dict[str, Named]()
        for found in sorted(classes + self._locate_things(words, classes)):
            first, last, name = found
            span = tokens[first][0], tokens[last - 1][1]
            entry = Named(name, found in classes, text[slice(*span)], [])
            named.setdefault(name, entry).spans.append(span)
        return list(named.values())

    def _locate_things(self, words: list[str], classes: list[Span]) -> list[Span]:
        taken = {place for start, end, _ in classes for place in range(start, end)}
        found = list(self._things.scan(words, taken))
        taken |= {start for start, *_ in found}
        nouns = [
            (start, end, name)
            for start, end, name in found
            if (name not in self._also_verbs or is_noun(words, start, taken))
            and not thing_qualifies(words, end, taken)
        ]
        return _affirmed(words, nouns)


@functools.lru_cache(maxsize=64)
def finder_for(class_names: frozenset[str]) -> MentionFinder:
    return MentionFinder(class_names)


def _affirmed(words: list[str], found: list[Span]) -> list[Span]:
    if found and may_deny(words):
        return [each for each in found if not is_denied(words, *each[:2])]
    return found
