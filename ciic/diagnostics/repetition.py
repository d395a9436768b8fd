"""Whether an English caption says something twice, as in "a cat sitting on top of a cat"."""

import itertools
from collections.abc import Sequence

from ..objects.colours import WORDS

_LEADING = "a an her his its some the their"
_LINKING = """'s above across after against along and are around as at behind being beside by down
    for from front has have he in inside into is it near next of off on onto or out outside over she
    side that them there they through to top under up which while who with"""
_DETERMINERS, _FUNCTION_WORDS, _COLOUR_WORDS = (
    frozenset(words.split()) for words in (_LEADING, f"{_LEADING} {_LINKING}", " ".join(WORDS))
)
_CONTRASTING = frozenset(["another", "other", "second"])
_SAME = {"airplane": "plane", "bicycle": "bike", "doughnut": "donut", "racquet": "racket"}
_SAME |= {"sofa": "couch", "television": "tv"}


def repeats(words: Sequence[str]) -> bool:
    """Details tell two things apart: "a black dog and a white dog" does not repeat."""
    content = [_noun(word) for word in words if word not in _FUNCTION_WORDS]
    if any(map(str.__eq__, words, words[1:])):
        return True
    if len(set(content)) == len(content):
        return False
    if any(a == c and b == "and" for a, b, c in zip(words, words[1:], words[2:], strict=False)):
        return True
    pairs = [pair for pair in itertools.pairwise(words) if _FUNCTION_WORDS.isdisjoint(pair)]
    if len(set(pairs)) < len(pairs):
        return True
    return any(_adds_nothing(*pair) for pair in itertools.combinations(_phrases(words), 2))


def _noun(word: str) -> str:
    """One form for the singular and the plural, and for common second names."""
    word = word.removesuffix("s")
    return _SAME.get(word, word)


def _phrases(words: Sequence[str]) -> list[list[str]]:
    """The runs of words between function words and participles."""
    phrases: list[list[str]] = [[]]
    for before, word in itertools.pairwise(["", *words]):
        if word in _FUNCTION_WORDS or (word.endswith("ing") and before not in _DETERMINERS):
            phrases.append([])
        else:
            phrases[-1].append(word)
    # "Black and white" may describe two things.
    return [phrase for phrase in phrases if not _COLOUR_WORDS.issuperset(phrase)]


def _adds_nothing(earlier: list[str], later: list[str]) -> bool:
    # The earlier phrase may end in its verb, as in "a dog runs to a dog".
    nouns = [earlier, earlier[:-1]] if earlier[-1].endswith("s") else [earlier]
    nouns, later = [list(map(_noun, noun)) for noun in nouns], list(map(_noun, later))
    if any(noun[-len(later) :] == later for noun in nouns):
        return True
    # "A plate of food on a white plate".
    return nouns[0] == later[-1:] and _CONTRASTING.isdisjoint(later)
