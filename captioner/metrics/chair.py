"""CHAIR (Rohrbach et al., 2018): how often captions name objects that are not there."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ciic.objects.classes import coco_classes, coco_words, wider_classes
from ciic.objects.finder import MentionFinder
from ciic.objects.words import Mention

from ..errors import InputError, listing
from .chair_original import OriginalRules
from .tally import Tally, ratio

logger = logging.getLogger(__name__)

RULES: dict[str, type[MentionFinder | OriginalRules]] = {
    "corrected": MentionFinder,
    "original": OriginalRules,
}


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
        self,
        objects: Mapping[str, Collection[str]],
        class_names: Sequence[str],
        rules: str = "corrected",
        synonyms: str | Path | None = None,
        labelled_by: str = "",
    ) -> None:
        """`labelled_by` names the model that found the objects, if people did not."""
        if rules not in RULES:
            raise InputError(f"No CHAIR rules {rules!r}. Choose from {', '.join(RULES)}.")
        self.objects, self.rules_name = objects, rules
        self.labelled_by = labelled_by
        self.rules = RULES[rules](class_names, None if synonyms is None else Path(synonyms))
        if self.rules.unlisted:
            logger.warning(
                "The CHAIR word list lacks the classes %s, so only their own names count.",
                listing(self.rules.unlisted),
            )
        labelled = set(map(self.rules.class_of, class_names))
        self._has_kinds = (rules, synonyms) == ("corrected", None) and any(
            wider_classes(name) & labelled for name in labelled
        )
        # Those that only their own name can name.
        self._bare = labelled - set(coco_classes()) if synonyms is None else set()
        if class_names and (unlabelled := sorted(set(self.rules.words.values()) - labelled)):
            logger.warning(
                "The instances lack the CHAIR word list's classes %s, so only the reference "
                "captions can show that one is there.",
                listing(unlabelled),
            )

    def warn_of_unnamed(self, texts: Iterable[str]) -> None:
        """A class that no caption names may go by another word, which CHAIR would never count."""
        unnamed, self._bare = self._bare, set()
        for text in texts if unnamed else ():
            unnamed -= {found.name for found in self.rules.mentions(text)}
        if unnamed:
            logger.warning(
                "No caption or reference names the classes %s, and CHAIR knows no other word for "
                "them. If they go by other words, list those in --chair-synonyms.",
                listing(sorted(unnamed)),
            )

    def check(self, image_id: str, caption: str, references: Sequence[str]) -> ObjectCheck:
        present = {self.rules.class_of(name) for name in self.objects[image_id]}
        present.update(found.name for text in references for found in self.rules.mentions(text))
        mentions, implied = self.rules.mentions(caption), set[str]()
        if self._has_kinds:
            implied.update(*map(wider_classes, present))
            # Such sets box many a man only as a person.
            implied |= {each.name for each in mentions if coco_words().get(each.name) in present}
        return ObjectCheck(mentions, frozenset(present), frozenset(implied))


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
