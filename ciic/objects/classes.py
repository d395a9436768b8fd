"""Class names and their words: COCO's 80 classes and a data set's own."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from captioner.metrics.word_lists import WordList, read_word_list

from .words import plain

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


# These labels do not name COCO's class of that word.
_OTHER_SENSES = {("orange", "color"), ("orange", "colour"), ("kite", "bird"), ("mouse", "animal")}
_OTHER_SENSES |= {("keyboard", "musical"), ("keyboard", "instrument"), ("chicken", "food")}

_GROUPS = {
    "animal": (
        "bird",
        "cat",
        "dog",
        "horse",
        "sheep",
        "cow",
        "elephant",
        "bear",
        "zebra",
        "giraffe",
    ),
    "vehicle": ("bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat"),
    "furniture": ("chair", "couch", "bed", "dining table", "bench"),
    "fruit": ("banana", "apple", "orange"),
    "vegetable": ("broccoli", "carrot"),
    "food": (
        "banana",
        "apple",
        "orange",
        "broccoli",
        "carrot",
        "sandwich",
        "hot dog",
        "pizza",
        "donut",
        "cake",
    ),
}


def read_classes(path: Path) -> WordList:
    return read_word_list(path, lambda line: list(map(plain, re.split("[,;\t]", line))))


@functools.cache
def coco_words() -> WordList:
    return read_classes(_HERE / "coco_words.txt")


def coco_classes() -> list[str]:
    return list(_coco_classes())


@functools.cache
def _coco_classes() -> tuple[str, ...]:
    return tuple(sorted(set(coco_words().values())))


@functools.cache
def _coco_forms() -> WordList:
    return with_plurals(coco_words())


def names_of(label: str) -> list[str]:
    """What a class is called, the main name first, out of a label as large data sets write it.

    Such as car_(automobile), Monitor/TV, "tabby, tabby cat" or dog.n.01.
    """
    label = re.sub(r"^n\d{8}[ _]+|\.[nav]\.\d+$", "", label.strip())
    sense = re.fullmatch(r"(.+?)[ _]*\((.*)\)", label)
    names = list(filter(None, map(plain, re.split("[/,;]", sense[1] if sense else label))))
    if sense and (names[0], plain(sense[2])) in _OTHER_SENSES:
        return [plain(f"{sense[2]} {names[0]}")]
    return names or [plain(label)]


def wider_classes(name: str) -> set[str]:
    """What a thing of this class is too: a man is a person, and a taxi a car and a vehicle."""
    coco = "person" if name.startswith("human ") else coco_words().get(name, name)
    return {coco, *(group for group, members in _GROUPS.items() if coco in members)} - {name}


def own_words(names: set[str]) -> WordList:
    """The words for these classes. One that COCO also has gets COCO's words for it."""
    squashed = _squashed_names()
    usual = {name: squashed.get(name.replace(" ", ""), name) for name in names}
    # A data set that has both "sofa" and "couch" tells them apart.
    counts = Counter(usual.values())
    usual = {name: usual[name] if counts[usual[name]] == 1 else name for name in names}
    # A class's own name comes first: with a class "puppy", a puppy is no "dog".
    return {word: name for word, name in coco_words().items() if name in usual.values()} | usual


@functools.lru_cache(maxsize=4096)
def coco_class(label: str) -> str | None:
    """COCO's class of which this is the name, as `tvmonitor` is, or a word, as "puppy" is."""
    words, spellings = _coco_forms(), _squashed_names()
    found = (words.get(name) or spellings.get(name.replace(" ", "")) for name in names_of(label))
    return next(filter(None, found), None)


@functools.cache
def _squashed_names() -> WordList:
    spellings = with_plurals({name: name for name in coco_classes()} | _OTHER_NAMES)
    return {word.replace(" ", ""): name for word, name in spellings.items()}


def fixed_phrases(words: WordList) -> WordList:
    """Phrases that hold under any list: even without its class, a hot dog is no dog."""
    coco = coco_words()
    phrases = {word: name for word, name in coco.items() if " " in word}
    phrases |= read_classes(_HERE / "coco_phrases.txt")
    others = {word for word, name in words.items() if name not in coco.values()}
    return {
        phrase: words.get(name, "") if name != _NOTHING else ""
        for phrase, name in phrases.items()
        if others.isdisjoint(phrase.split())
    }


def with_plurals(words: WordList) -> WordList:
    # Phrases that name nothing stay as written, since "a bus stops" names a bus.
    return {form: name for word, name in words.items() if name for form in _plurals(word)} | words


def _plurals(term: str) -> Iterator[str]:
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
