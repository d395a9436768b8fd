"""Whether an English caption is a broken sentence, by the faults that captioners make."""

import functools
import re
from collections.abc import Sequence

from ..objects.modifiers import COLOURS
from ..objects.nouns import everyday_nouns, noun_forms
from ..objects.words import word_set

DANGLING = word_set("a an and at for from in its of on or the their to with")
_OPENERS = word_set("a an the his her its their some")
_ADJECTIVES = COLOURS | word_set("""big busy colorful cloudy dry empty grassy huge large little long
    lush narrow old open rocky sandy small snowy sunny tall tiled very wooden young""")
_GROUPS = word_set("bunch couple flock group herd pair number")
_SEVERAL = word_set("two three four five six seven eight nine ten several many")
_LINKS = DANGLING | word_set("are behind by is near next that under while")
# These have one form for one and for many.
SAME_IN_PLURAL = word_set("aircraft bison deer elk fish fruit moose sheep")
_PLURALS = word_set("children geese men people women")


def is_broken(words: Sequence[str]) -> bool:
    """For a caption's lower-case words."""
    return bool(words) and (
        _breaks_off(words) or any(_disagrees(words[k], words[k + 1 :]) for k in range(len(words)))
    )


def _breaks_off(words: Sequence[str]) -> bool:
    """As in "next to a" and "on top of a green"."""
    end = len(words)
    # "With a hat on" and "a crowd looks on" are whole.
    if words[-1] == "on" and re.search(
        r"\b(with|has)( \w+)*(?<!ing) on$|look\w* on$", " ".join(words)
    ):
        return False
    while end and (words[end - 1] in _ADJECTIVES or words[end - 1] == "and"):
        end -= 1
    return words[-1] in DANGLING or (0 < end < len(words) and words[end - 1] in _OPENERS)


def _disagrees(word: str, rest: Sequence[str]) -> bool:
    """As in "a umbrella", "a tall buildings" and "a group of giraffe"."""
    if not rest:
        return False
    if word in ("a", "an"):
        if re.match("[aeio]|u[mnp][^i]" if word == "a" else "[^aeiouhx\\d][a-z]*[aeiou]", rest[0]):
            return not re.match("eu|one", rest[0])
        nouns = _whole_nouns(rest)
        # After a person or an animal, the plural may be a verb: "a man skis down a hill".
        return bool(nouns) and _is_plural(nouns[-1]) and not any(map(_may_act, nouns[:-1]))
    is_group = word in _GROUPS and rest[0] == "of"
    if is_group or word in _SEVERAL:
        nouns = _whole_nouns(rest[is_group:])
        return len(nouns) == 1 and nouns[0] in _singulars()
    return False


def _whole_nouns(words: Sequence[str]) -> list[str]:
    """The nouns after any adjectives, if the phrase surely ends with them."""
    rest, nouns = list(words), []
    while rest and rest[0] in _ADJECTIVES:
        rest.pop(0)
    while rest and rest[0] in noun_forms():
        nouns.append(rest.pop(0))
    is_whole = not rest or rest[0] in _LINKS - {"and"} or rest[0].endswith("ing")
    return nouns * is_whole


def _is_plural(noun: str) -> bool:
    return noun in _PLURALS or (
        noun not in _singulars() and noun_forms()[noun].name in _singulars()
    )


def _may_act(word: str) -> bool:
    noun = noun_forms()[word]
    while noun.wider:
        noun = noun_forms()[noun.wider]
    return noun.name in ("animal", "person", "vehicle") or noun.zipf is None


@functools.cache
def _singulars() -> frozenset[str]:
    """Nouns that are counted."""
    counted = (noun.name for noun in everyday_nouns() if re.match("an? ", noun.text))
    return frozenset(counted) - SAME_IN_PLURAL
