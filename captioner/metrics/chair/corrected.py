"""CHAIR's corrected rules, for plurals, phrases, denials and modifiers such as "orange"."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from .negation import is_denied, may_deny
from .word_list import Mention, WordList, plain, read_word_list, split_caption


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_HERE = Path(__file__).parent
# The class, in coco_phrases.txt, of phrases that name no object.
_NOTHING = "nothing"

_IRREGULAR = {"child": "children", "foot": "feet", "goose": "geese", "man": "men", "mouse": "mice"}
_IRREGULAR |= {"ox": "oxen", "person": "people", "tooth": "teeth"}

# Not kinds of a class, as a puppy is of a dog, but the class itself. Pascal VOC has several.
_OTHER_NAMES = {"aeroplane": "airplane", "aircraft": "airplane", "plane": "airplane"}
_OTHER_NAMES |= {
    "motorbike": "motorcycle",
    "bike": "bicycle",
    "automobile": "car",
    "lorry": "truck",
}
_OTHER_NAMES |= {"tv monitor": "tv", "television": "tv", "sofa": "couch", "table": "dining table"}
_OTHER_NAMES |= {"mobile phone": "cell phone", "phone": "cell phone", "smartphone": "cell phone"}
_OTHER_NAMES |= {"doughnut": "donut", "fridge": "refrigerator", "hair dryer": "hair drier"}
_OTHER_NAMES |= {"human": "person", "houseplant": "potted plant", "hydrant": "fire hydrant"}
_OTHER_NAMES |= {"computer mouse": "mouse", "computer keyboard": "keyboard", "ski": "skis"}
_OTHER_NAMES |= {"remote control": "remote", "microwave oven": "microwave", "cattle": "cow"}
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


def coco_classes() -> list[str]:
    return sorted(set(read_word_list(_HERE / "coco_words.txt", _entries).values()))


class CorrectedRules:
    def __init__(self, class_names: Sequence[str], synonyms: Path | None) -> None:
        names = {plain(name) for name in class_names} - {""}
        coco = read_word_list(_HERE / "coco_words.txt", _entries)
        if synonyms is None:
            # A class's own name comes first: with a class "puppy", a puppy is no "dog".
            usual = _usual_names(names, coco)
            self.words = {word: name for word, name in coco.items() if name in usual.values()}
            self.words |= usual
            self.unlisted = []
        else:
            self.words = read_word_list(synonyms, _entries)
            self.unlisted = sorted(names - self.words.keys())
            self.words |= {name: name for name in self.unlisted}
        terms = _with_plurals(self._phrases(coco) | self.words)
        # By first word, longest first.
        self._terms: dict[str, list[tuple[list[str], str]]] = {}
        for term in sorted(terms, key=lambda term: -term.count(" ")):
            self._terms.setdefault(term.split()[0], []).append((term.split(), terms[term]))

    def _phrases(self, coco: WordList) -> WordList:
        """Phrases that hold under any list: even without its class, a hot dog is no dog."""
        phrases = {word: name for word, name in coco.items() if " " in word}
        phrases |= read_word_list(_HERE / "coco_phrases.txt", _entries)
        others = {word for word, name in self.words.items() if name not in coco.values()}
        return {
            phrase: self.words.get(name, "") if name != _NOTHING else ""
            for phrase, name in phrases.items()
            if others.isdisjoint(phrase.split())
        }

    def class_of(self, name: str) -> str:
        return self.words.get(plain(name), name)

    def terms(self) -> Iterator[tuple[list[str], str]]:
        """Each word or phrase with its class, which is "" for a phrase that names nothing."""
        return (term for terms in self._terms.values() for term in terms)

    def mentions(self, caption: str) -> list[Mention]:
        words = split_caption(caption)
        return [
            Mention(" ".join(words[start:end]), name) for start, end, name in self.locate(words)
        ]

    def locate(self, words: list[str]) -> list[tuple[int, int, str]]:
        """Where each mention starts and ends, and its class."""
        found, free = [], 0
        for place in [place for place, word in enumerate(words) if word in self._terms]:
            if place < free:
                continue
            length, name = self._term_at(words, place)
            free = place + length
            if name and (length > 1 or not self._only_qualifies(words, place)):
                found.append((place, free, name))
        if found and may_deny(words):
            return [each for each in found if not is_denied(words, *each[:2])]
        return found

    def _term_at(self, words: list[str], place: int) -> tuple[int, str]:
        """The length and class of the longest term there."""
        for term, name in self._terms.get(_at(words, place), ()):
            if words[place : place + len(term)] == term:
                return len(term), name
        return 0, ""

    def _only_qualifies(self, words: list[str], place: int) -> bool:
        word = words[place]
        if word == "orange":
            return not self._is_fruit(words, place)
        if word == "passenger":
            return self._term_at(words, place + 1)[1] in _VEHICLES
        if word in _KINDS:
            # Also "an adult and a baby giraffe".
            partner = place + 2 + (_at(words, place + 2) in ("a", "an", "her", "its"))
            paired = _at(words, place + 1) == "and" and _at(words, partner) in _KINDS
            noun = (partner if paired else place) + 1
            noun += _at(words, noun) in _COLOURS
            return not _ANIMALS.isdisjoint([_at(words, noun), self._term_at(words, noun)[1]])
        return word in ("seat", "seats") and not {"toilet", "toilets"}.isdisjoint(words)

    def _is_fruit(self, words: list[str], place: int) -> bool:
        before, after = _at(words, place - 1), _at(words, place + 1)
        if after in _FRUIT_PARTS or self._term_at(words, place + 1)[1] in ("apple", "banana"):
            return True
        for step in (-1, 1):
            # "Orange and white", "red, orange".
            linked = _at(words, place + step) in (",", "and", "or")
            if _at(words, place + step + step * linked) in _COLOURS:
                return False
        return before not in _BEFORE_COLOUR and (not after or after in _AFTER_NOUN)


def _usual_names(names: set[str], coco: WordList) -> WordList:
    """COCO's name for each class that is one of its own in another spelling, else the class's."""
    spellings = _with_plurals({name: name for name in coco.values()} | _OTHER_NAMES)
    squashed = {word.replace(" ", ""): name for word, name in spellings.items()}
    usual = {name: squashed.get(name.replace(" ", ""), name) for name in names}
    # A data set that has both "sofa" and "couch" tells them apart.
    counts = Counter(usual.values())
    return {name: usual[name] if counts[usual[name]] == 1 else name for name in names}


def _at(words: list[str], place: int) -> str:
    return words[place] if 0 <= place < len(words) else ""


def _entries(line: str) -> list[str]:
    return [plain(entry) for entry in re.split("[,;\t]", line)]


def _with_plurals(words: WordList) -> WordList:
    # Phrases that name nothing stay as written, since "a bus stops" names a bus.
    return {form: name for word, name in words.items() if name for form in plurals(word)} | words


def plurals(term: str) -> Iterator[str]:
    """Every possible plural of a term. A misspelt one is harmless, since no caption has it."""
    yield term + "s"
    if term.endswith(("ch", "o", "s", "sh", "x", "z")):
        yield term + "es"
    if term.endswith("bus"):
        yield term + "ses"
    if re.search("[^aeiou]y$", term):
        yield term[:-1] + "ies"
    if term.endswith(("f", "fe")):
        yield term.removesuffix("e")[:-1] + "ves"
    for singular, plural in _IRREGULAR.items():
        if term.endswith(singular):
            yield term.removesuffix(singular) + plural
