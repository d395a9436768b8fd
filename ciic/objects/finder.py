"""The one finder of the objects that a caption names. CHAIR's corrected rules are its rules."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

from captioner.metrics.word_lists import Mention, WordList

from .classes import coco_classes, fixed_phrases, names_of, own_words, read_classes, with_plurals
from .denials import is_answered_no, is_denied, may_deny
from .modifiers import only_qualifies
from .words import plain, split_caption, token_spans

# It goes into the signature of a score. Raise it with any change of what a caption names.
VERSION = 2
# A mention's first word, the one after its last, and its class.
Span = tuple[int, int, str]


class _Terms(dict[str, list[tuple[list[str], str]]]):
    """Words and phrases with their classes: by first word, longest first."""

    def __init__(self, words: WordList) -> None:
        for term, name in sorted(with_plurals(words).items(), key=lambda t: -t[0].count(" ")):
            self.setdefault(term.split()[0], []).append((term.split(), name))

    def at(self, words: list[str], place: int) -> Span:
        """The longest term that starts there."""
        if place < len(words):
            for term, name in self.get(words[place], ()):
                end = place + len(term)
                if words[place:end] == term:
                    return place, end, name
        return place, place, ""

    def scan(self, words: list[str]) -> Iterator[Span]:
        free = 0
        for place in [place for place, word in enumerate(words) if word in self]:
            if place >= free:
                _, free, name = self.at(words, place)
                if name:
                    yield place, free, name


class MentionFinder:
    # In the signature of CHAIR's scores.
    name = f"corrected.v{VERSION}"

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
            if not only_qualifies(words, start, end, name, lambda k: self._terms.at(words, k)[2])
        ]
        return affirmed(words, found)

    def mentions(self, caption: str) -> list[Mention]:
        words = split_caption(caption)
        return [
            Mention(" ".join(words[start:end]), name) for start, end, name in self.locate(words)
        ]

    def placed(self, caption: str) -> list[Span]:
        """As `locate`, but by the characters of the caption, with its accents composed."""
        text, tokens = token_spans(caption)
        found = self.locate([text[start:end].lower() for start, end in tokens])
        return [(tokens[first][0], tokens[last - 1][1], name) for first, last, name in found]


@functools.lru_cache(maxsize=64)
def finder_for(class_names: frozenset[str]) -> MentionFinder:
    return MentionFinder(class_names)


def affirmed(words: list[str], found: list[Span]) -> list[Span]:
    """Without the mentions that only say that a thing is not there."""
    if not (found and may_deny(words)):
        return found
    names = {start: name for start, _, name in found}
    return [
        (start, end, name)
        for start, end, name in found
        if not is_denied(words, start, end) and not is_answered_no(words, end, name, names)
    ]
