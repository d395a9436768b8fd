"""The rules behind published CHAIR figures, with their faults."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..storage.cache import cache_folder
from .word_lists import Mention, read_word_list

AUTHORS_LIST = "synonyms.txt"

_JOINED = """air plane, baseball bat, baseball glove, cell phone, fire hydrant, hair drier,
    home plate, hot dog, laptop computer, mobile phone, motor bike, motor cycle, parking meter,
    potted plant, sports ball, stop light, stop sign, street light, suit case, teddy bear,
    tennis racket, traffic light, traffic signal, train track, wine glass"""
_ANIMALS = "animal bear bird cat cow cub dog elephant giraffe horse sheep zebra"
_PAIRS = {tuple(pair.split()): pair.strip() for pair in _JOINED.split(",")}
_PAIRS |= {(age, animal): animal for age in ("adult", "baby") for animal in _ANIMALS.split()}
_PAIRS |= {("passenger", vehicle): vehicle for vehicle in ("jet", "train")}
_PAIRS |= {("bow", "tie"): "tie", ("toilet", "seat"): "toilet", ("wine", "glas"): "wine glass"}
_PAIR_STARTS = {first for first, _ in _PAIRS}

# Where NLTK cuts. Hyphens, slashes and a period between letters stay inside a word.
_CUTS = re.compile(
    r"""([][(){}<>;@#$%&?!*"`«»\u2012-\u2015\u2018\u2019\u201c-\u201e]|[:,](?!\d)|--|\.\.+|''"""
    r"""|\.(?=[])}>"'\u2019\u201d]*(?:\s|$))|(?<!\w)'(?=\w\w))"""
)
_CLITIC = re.compile(r"(?<=[^'\s])(?=(?:'(?:s|m|d|ll|re|ve)?|n't)(?:\s|$))")

# How the `pattern` library singularises the words that matter. The first ending that fits wins.
_ENDINGS = {
    **{word: word for word in ("collies", "doggies", "scissors")},
    **{"children": "child", "geese": "goose", "kine": "cow", "men": "man", "people": "person"},
    **{"buses": "bus", "mice": "mouse", "oxen": "ox", "shoes": "shoe", "oes": "o"},
    **{"ches": "ch", "shes": "sh", "sses": "ss", "xes": "x"},
    **{"knives": "knife", "lves": "lf", "ies": "y", "s": ""},
}


class OriginalRules:
    name = "original"

    def __init__(self, class_names: Sequence[str], synonyms: Path | None) -> None:
        if synonyms is None:
            synonyms = cache_folder("chair") / AUTHORS_LIST
            if not synonyms.is_file():
                raise InputError(
                    "The original CHAIR rules need their authors' word list. Run `ciic download "
                    "chair`, or give it as --chair-synonyms."
                )
        self.words = read_word_list(synonyms, _entries)
        self.unlisted = [name for name in class_names if name.lower() not in self.words]
        self.words |= {name.lower(): name.lower() for name in self.unlisted}

    def class_of(self, name: str) -> str:
        return self.words[name.lower()]

    def mentions(self, caption: str) -> list[Mention]:
        text = " ".join(_CUTS.split(caption.lower()))
        words = list(map(_singular, (_CLITIC.sub(" ", text) if "'" in text else text).split()))
        if not _PAIR_STARTS.isdisjoint(words):
            words = _merge_pairs(words)
        if "toilet" in words:
            words = [word for word in words if word != "seat"]
        return [Mention(word, self.words[word]) for word in words if word in self.words]


def _entries(line: str) -> list[str]:
    # Untrimmed, so the authors' " cheesecake" never matches.
    entries = line.strip().split(", ")
    if any(mark in entry for entry in entries for mark in ',;\t"'):
        raise ValueError("the original rules need a comma and one space between bare words.")
    return entries


@functools.lru_cache(1 << 16)
def _singular(word: str) -> str:
    for plural, singular in _ENDINGS.items():
        if word.endswith(plural):
            return word.removesuffix(plural) + singular
    return word


def _merge_pairs(words: list[str]) -> list[str]:
    merged, place = [], 0
    while place < len(words):
        pair = _PAIRS.get(tuple(words[place : place + 2]))
        merged.append(pair or words[place])
        place += 2 if pair else 1
    return merged
