"""Whether an object's name is no mention of it, as in "an orange cat" or "a cowboy hat"."""

import re
from collections.abc import Callable

from .colours import SHADES, WORDS
from .nouns import noun_forms
from .words import word_set

# "A baby elephant" and "a passenger bus" name no person.
_KINDS = word_set("adult baby child father female male mother")
ANIMALS = word_set("animal bear bird carrot cat cow dog elephant giraffe horse sheep zebra")
ANIMALS |= word_set("animals cub cubs")
_VEHICLES = word_set("airplane boat bus car train truck")
# Those that version 2 of CHAIR's rules knows.
COLOURS = WORDS.keys() - {"maroon", "navy", "orange", "violet"}

_ONE = word_set("a an one another each every this that the")
_DETERMINERS = _ONE | word_set("his her its their my your some half")
_BE = word_set("is are was were be being appears looks turns turned")
_STOPS = word_set(", . ; : ! ? ( )") | {"\n", ""}
_LINKS = word_set("""about against and around at atop behind beside between by for from has in
    inside into like near next of on onto or that to under which with""")
# Such a word after a noun shows that the noun was the verb: "watch a man fly a kite".
_AFTER_VERB = _DETERMINERS | word_set("be it them him up down")

_FRUITS = word_set("apple banana")
_FRUIT_PARTS = word_set("fruit half halves peel segment slice wedge")
# What may settle that "orange" was the fruit.
AFTER_FRUIT = sorted((_STOPS | _LINKS | _BE | _FRUIT_PARTS) - {"", "\n"})
_CUT = word_set("cut fresh halved peeled sliced whole")

# What is there only if the thing itself is: its parts, its likeness, or a portion or group of it.
_PARTS = word_set("""bunch cabin camera cockpit cord cushion door engine eye face feather figurine
    foot grille hand handlebars headboard headlight herd hoof leaf mirror nose paw peel pie
    propeller roof sculpture seat slice statue tire tusk wheel window windshield wing""")
# What is named after the thing that it holds, and so shows it.
_HOLDERS = {"clock tower", "book shelf", "traffic light pole", "sink area", "dining table area"}
_HOLDERS |= {"dining table cloth", "suitcase bag", "suitcase cart", "laptop computer"}
# Nouns that are as often a verb, even after a singular.
_VERBS = word_set("can dove drink fly jump ride rose run saw show slide stop swing watch wave")
_PLURAL = re.compile(r"(?:[^su]s|^people|men|children)$")

# The class of the term that starts at a place, or "".
ClassAt = Callable[[int], str]


def only_qualifies(words: list[str], start: int, end: int, name: str, class_at: ClassAt) -> bool:
    """For the term `words[start:end]`, of the class `name`."""
    word = words[start] if end - start == 1 else ""
    if word == "orange":
        return not _is_fruit(words, start, class_at)
    if word == "passenger" and class_at(end) in _VEHICLES:
        return True
    if word in _KINDS and _is_of_animal(words, start, class_at):
        return True
    if word in ("seat", "seats") and not {"toilet", "toilets"}.isdisjoint(words):
        return True
    return not class_at(end) and _leads_compound(words, start, end, name)


def _is_of_animal(words: list[str], place: int, class_at: ClassAt) -> bool:
    # Also "an adult and a baby giraffe".
    partner = place + 2 + (_at(words, place + 2) in ("a", "an", "her", "its"))
    paired = _at(words, place + 1) == "and" and _at(words, partner) in _KINDS
    noun = (partner if paired else place) + 1
    noun += _at(words, noun) in COLOURS
    return not ANIMALS.isdisjoint([_at(words, noun), class_at(noun)])


def _leads_compound(words: list[str], start: int, end: int, name: str) -> bool:
    """Whether the next word is the noun of the phrase, as in "a dog leash"."""
    last, head, after = words[end - 1], _at(words, end), _at(words, end + 1)
    if _PLURAL.search(last) or not (noun := noun_forms().get(head)):
        return False
    if noun.name in _PARTS or f"{name} {noun.name}" in _HOLDERS:
        return False
    if head in _VERBS or head.endswith("ing") or after in _AFTER_VERB:
        return False
    # "A man snow boarding" and "Bearded man shows" have a verb.
    if name == "person" and (after.endswith("ing") or not noun.boxable):
        return False
    if _PLURAL.search(head):
        # "A man rides" and "Dog runs" have a verb. "In cowboy boots" has none.
        return not _determiner(words, start) and _at(words, start - 1) not in _STOPS
    # Without commas, "a stove counter and sink" may be a list.
    is_listed = "," not in words and after in ("and", "or") and noun.boxable
    return name == "person" or not is_listed or _at(words, end + 2) in _DETERMINERS


def _determiner(words: list[str], place: int) -> str:
    """That of the noun phrase, or "" if it has none."""
    for word in reversed(words[max(0, place - 4) : place]):
        if word in _DETERMINERS:
            return word
        if word in _STOPS - {","} or word in _LINKS or word in _BE or word.endswith("ing"):
            break
    return ""


def _is_fruit(words: list[str], place: int, class_at: ClassAt) -> bool:
    """The fruit is counted, so it has a determiner. The colour is not, or it leads to a noun."""
    before, after = _at(words, place - 1), _at(words, place + 1)
    if {after, after.removesuffix("s")} & _FRUIT_PARTS or class_at(place + 1) in _FRUITS:
        return True
    neighbours = [
        place + step + step * (_at(words, place + step) in (",", "and", "or")) for step in (-1, 1)
    ]
    # "Red, white, and orange".
    if before in ("and", "or") and _at(words, place - 2) == ",":
        neighbours.append(place - 3)
    if any(_at(words, k) in COLOURS for k in neighbours) or before in SHADES:
        return False
    if after == "in" and _at(words, place + 2) in ("color", "colour"):
        return False
    # "An orange sitting on a plate", but not "an orange striped cat".
    is_verb = after.endswith(("ing", "ed", "s", "cut")) and after not in noun_forms()
    is_verb &= _at(words, place + 2) in _STOPS | _LINKS | _DETERMINERS
    ends_phrase = is_verb or after in _STOPS | _LINKS | _BE | {"a", "an", "the"}
    is_counted = bool(_determiner(words, place)) or before in _CUT or before in ("", "\n")
    is_counted |= any(k >= 0 and class_at(k) in _FRUITS for k in neighbours)
    return ends_phrase and (is_counted or _at(words, place - 2).removesuffix("s") in _FRUIT_PARTS)


def _at(words: list[str], place: int) -> str:
    return words[place] if 0 <= place < len(words) else ""
