"""Whether an object's name is no mention of it, as in "an orange cat" or "a window frame"."""

from collections.abc import Callable, Container


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# "A baby elephant" and "a passenger bus" name no person.
_KINDS = _set("adult baby child father female male mother")
_ANIMALS = _set("animal bear bird carrot cat cow dog elephant giraffe horse sheep zebra")
_ANIMALS |= _set("animals cub cubs")
_VEHICLES = _set("airplane boat bus car train truck")
_COLOURS = _set(
    "beige black blue brown gold gray green grey pink purple red silver tan white yellow"
)

# "Orange" is the fruit only where no noun follows it, or one of these does.
_FRUIT_PARTS = _set(
    "fruit fruits half halves peel peels segment segments slice slices wedge wedges"
)
_AFTER_NOUN = _set(""", . ; : ! ? ) a about against an and are around at atop behind being beside
    between by cut for from hanging hangs has in inside is laying lays lies lying near next of on or
    placed resting rests sits sitting sliced surrounded that the to under was which with""")
_BEFORE_COLOUR = _set("are bright color colored dark in is light neon painted wearing")

_DETERMINERS = _set("a an the his her their its one two three")
_SUBJECTS = _set("who that which to and is are people we you i")
# After these, a thing's name only says what kind they are.
_HEADS = _set("""area case cover display frame handle holder lesson line logo pattern print rack
    room screen shape shaped shop sill stand store themed colored coloured""")

# The class of the term that starts at a place, or "".
ClassAt = Callable[[int], str]


def class_word_qualifies(words: list[str], place: int, class_at: ClassAt) -> bool:
    word = words[place]
    if word == "orange":
        return not _is_fruit(words, place, class_at)
    if word == "passenger":
        return class_at(place + 1) in _VEHICLES
    if word in _KINDS:
        # Also "an adult and a baby giraffe".
        partner = place + 2 + (_at(words, place + 2) in ("a", "an", "her", "its"))
        paired = _at(words, place + 1) == "and" and _at(words, partner) in _KINDS
        noun = (partner if paired else place) + 1
        noun += _at(words, noun) in _COLOURS
        return not _ANIMALS.isdisjoint([_at(words, noun), class_at(noun)])
    return word in ("seat", "seats") and not {"toilet", "toilets"}.isdisjoint(words)


def _is_fruit(words: list[str], place: int, class_at: ClassAt) -> bool:
    before, after = _at(words, place - 1), _at(words, place + 1)
    if after in _FRUIT_PARTS or class_at(place + 1) in ("apple", "banana"):
        return True
    for step in (-1, 1):
        # "Orange and white", "red, orange".
        linked = _at(words, place + step) in (",", "and", "or")
        if _at(words, place + step + step * linked) in _COLOURS:
            return False
    return before not in _BEFORE_COLOUR and (not after or after in _AFTER_NOUN)


def thing_qualifies(words: list[str], end: int, taken: Container[int]) -> bool:
    """`taken` holds the places of the caption's other object words."""
    return end in taken or _at(words, end) in _HEADS


def is_noun(words: list[str], start: int, taken: Container[int]) -> bool:
    """For a name that may also be a verb. In "a man can", the word before is the noun."""
    before = words[max(0, start - 2) : start]
    return not (_DETERMINERS.isdisjoint(before) or before[-1] in _SUBJECTS or start - 1 in taken)


def _at(words: list[str], place: int) -> str:
    return words[place] if 0 <= place < len(words) else ""
