"""Checking each caption's objects against its image's."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError, listing
from ..tally import Tally, ratio
from .corrected import CorrectedRules
from .original import OriginalRules
from .word_list import Mention

logger = logging.getLogger(__name__)

RULES: dict[str, type[CorrectedRules | OriginalRules]] = {
    "corrected": CorrectedRules,
    "original": OriginalRules,
}


class ObjectCheck(NamedTuple):
    mentioned: list[Mention]
    # The image's instance classes, and the objects that its references name.
    present: frozenset[str]

    @property
    def hallucinated(self) -> list[Mention]:
        return [mention for mention in self.mentioned if mention.name not in self.present]


class Chair:
    """`objects` gives each image's classes by id, out of `class_names`."""

    def __init__(
        self,
        objects: Mapping[str, Collection[str]],
        class_names: Sequence[str],
        rules: str = "corrected",
        synonyms: str | Path | None = None,
    ) -> None:
        if rules not in RULES:
            raise InputError(f"No CHAIR rules {rules!r}. Choose from {', '.join(RULES)}.")
        self.objects, self.rules_name = objects, rules
        self.rules = RULES[rules](class_names, None if synonyms is None else Path(synonyms))
        if self.rules.unlisted:
            logger.warning(
                "The CHAIR word list lacks the classes %s, so only their own names count.",
                listing(self.rules.unlisted),
            )
        labelled = set(map(self.rules.class_of, class_names))
        if class_names and (unlabelled := sorted(set(self.rules.words.values()) - labelled)):
            logger.warning(
                "The instances lack the CHAIR word list's classes %s, so only the reference "
                "captions can show that one is there.",
                listing(unlabelled),
            )

    def check(self, image_id: str, caption: str, references: Sequence[str]) -> ObjectCheck:
        present = {self.rules.class_of(name) for name in self.objects[image_id]}
        present.update(found.name for text in references for found in self.rules.mentions(text))
        return ObjectCheck(self.rules.mentions(caption), frozenset(present))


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
