"""CHAIR (Rohrbach et al., 2018): how often captions name objects that are not there."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ..errors import listing
from .tally import Tally, ratio
from .word_lists import Mention, WordList

logger = logging.getLogger(__name__)


class Rules(Protocol):
    """How a caption's objects are found, such as `OriginalRules`."""

    # For the signature.
    name: str
    words: WordList
    # The classes that the word list lacks.
    unlisted: list[str]

    def class_of(self, name: str) -> str: ...

    def mentions(self, caption: str) -> list[Mention]: ...


class ObjectCheck(NamedTuple):
    mentioned: list[Mention]
    # The image's instance classes, and the objects that its references name.
    present: frozenset[str]
    # Classes that are no invention either, as "person" where a man is present.
    implied: frozenset[str] = frozenset()

    @property
    def hallucinated(self) -> list[Mention]:
        return [each for each in self.mentioned if each.name not in self.present | self.implied]


class Chair:
    """`objects` gives each image's classes by id, out of `class_names`."""

    def __init__(
        self, objects: Mapping[str, Collection[str]], class_names: Sequence[str], rules: Rules
    ) -> None:
        self.objects, self.rules = objects, rules
        # The model that found the objects, if people did not.
        self.labelled_by = ""
        if rules.unlisted:
            logger.warning(
                "The CHAIR word list lacks the classes %s, so only their own names count.",
                listing(rules.unlisted),
            )
        self.labelled = set(map(rules.class_of, class_names))
        if class_names and (unlabelled := sorted(set(rules.words.values()) - self.labelled)):
            logger.warning(
                "The instances lack the CHAIR word list's classes %s, so only the reference "
                "captions can show that one is there.",
                listing(unlabelled),
            )

    def check(self, image_id: str, caption: str, references: Sequence[str]) -> ObjectCheck:
        present = {self.rules.class_of(name) for name in self.objects[image_id]}
        present.update(found.name for text in references for found in self.rules.mentions(text))
        return ObjectCheck(self.rules.mentions(caption), frozenset(present))

    def check_all(
        self, ids: Sequence[str], captions: Sequence[str], references: Sequence[Sequence[str]]
    ) -> list[ObjectCheck]:
        return list(map(self.check, ids, captions, references))


def tally_objects(checks: Sequence[ObjectCheck]) -> list[Tally]:
    wrong = [len(check.hallucinated) for check in checks]
    recalled = [len(c.present.intersection(found.name for found in c.mentioned)) for c in checks]
    return [
        ratio("CHAIRs", [count > 0 for count in wrong]),
        ratio("CHAIRi", wrong, [len(check.mentioned) for check in checks]),
        ratio("ObjectRecall", recalled, [len(check.present) for check in checks]),
    ]


def rank_hallucinated(checks: Collection[ObjectCheck]) -> list[dict[str, Any]]:
    """Each class that was hallucinated, most often first, with how often it was named at all."""
    named = Counter(found.name for check in checks for found in check.mentioned)
    wrong = Counter(found.name for check in checks for found in check.hallucinated)
    return [
        {"object": name, "hallucinated": wrong[name], "mentioned": named[name]}
        for name in sorted(wrong, key=lambda name: (-wrong[name], name))
    ]
