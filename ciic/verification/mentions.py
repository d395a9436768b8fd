"""The objects that a caption names: COCO's, under CHAIR's corrected rules, and others."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from captioner.metrics.chair.corrected import CorrectedRules, coco_classes, plurals
from captioner.metrics.chair.negation import is_denied
from captioner.metrics.chair.word_list import plain, token_spans
from captioner.storage.reading import read_text

_DETERMINERS = frozenset(["a", "an", "the", "his", "her", "their", "its", "one", "two", "three"])
_SUBJECTS = frozenset(
    ["who", "that", "which", "to", "and", "is", "are", "people", "we", "you", "i"]
)
# After these, a thing's name only says what kind they are, as in "a window frame".
_HEADS = frozenset(
    [
        "area",
        "case",
        "cover",
        "display",
        "frame",
        "handle",
        "holder",
        "lesson",
        "line",
        "logo",
        "pattern",
        "print",
        "rack",
        "room",
        "screen",
        "shape",
        "shaped",
        "shop",
        "sill",
        "stand",
        "store",
        "themed",
        "colored",
        "coloured",
    ]
)


class Named(NamedTuple):
    # COCO's class, or the other object's name in the singular.
    name: str
    is_coco: bool
    # Its first mention as written, and where each of its mentions is in the caption.
    words: str
    spans: list[tuple[int, int]]


class ObjectFinder:
    def __init__(self, more: Iterable[str] = ()) -> None:
        self.coco, own = CorrectedRules(coco_classes(), None), set(filter(None, map(plain, more)))
        listed = {name.lstrip("*"): name[0] == "*" for name in _other_objects()}
        self.doubtful = {name for name, doubtful in listed.items() if doubtful} - own
        names = [*listed, *sorted(own)]
        self.others = {form: name for name in names for form in plurals(name)} | {
            n: n for n in names
        }
        self.longest = max(name.count(" ") for name in names) + 1

    def __call__(self, caption: str) -> list[Named]:
        """One entry for each object, in the order of their first mentions."""
        text, tokens = token_spans(caption)
        words = [text[start:end].lower() for start, end in tokens]
        coco = self.coco.locate(words)
        found = [(*each, True) for each in coco] + [
            (*each, False) for each in self._locate(words, coco)
        ]
        named: dict[str, Named] = {}
        for first, last, name, is_coco in sorted(found):
            span = tokens[first][0], tokens[last - 1][1]
            named.setdefault(name, Named(name, is_coco, text[slice(*span)], [])).spans.append(span)
        return list(named.values())

    def _locate(
        self, words: list[str], coco: Sequence[tuple[int, int, str]]
    ) -> list[tuple[int, int, str]]:
        taken = {place for start, end, _ in coco for place in range(start, end)}
        found, free = [], 0
        for start, length in itertools.product(range(len(words)), range(self.longest, 0, -1)):
            end = start + length
            name = self.others.get(" ".join(words[start:end])) if end <= len(words) else None
            if name and start >= free and taken.isdisjoint(range(start, end)):
                found.append((start, free := end, name))
        starts = taken | {start for start, *_ in found}

        def counts(start: int, end: int, name: str) -> bool:
            before = words[max(0, start - 2) : start]
            is_noun = not _DETERMINERS.isdisjoint(before) and before[-1] not in _SUBJECTS
            # "A man can": the word before is then the noun.
            is_noun &= start - 1 not in starts
            qualifies = end in starts or not _HEADS.isdisjoint(words[end : end + 1])
            return (is_noun or name not in self.doubtful) and not (
                qualifies or is_denied(words, start, end)
            )

        return [each for each in found if counts(*each)]


@functools.cache
def _other_objects() -> list[str]:
    lines = read_text(Path(__file__).with_name("other_objects.txt")).splitlines()
    return [name for line in lines if not line.startswith("#") for name in line.split(", ")]
