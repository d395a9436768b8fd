"""CHAIR under either set of rules, for data sets whose classes may not be COCO's."""

import itertools
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from captioner.errors import InputError, listing
from captioner.metrics import chair
from captioner.metrics.chair import ObjectCheck
from captioner.metrics.chair_original import OriginalRules

from .classes import coco_classes, coco_words, wider_classes
from .finder import MentionFinder

logger = logging.getLogger(__name__)

RULES: dict[str, type[MentionFinder | OriginalRules]] = {
    "corrected": MentionFinder,
    "original": OriginalRules,
}


class Chair(chair.Chair):
    def __init__(
        self,
        objects: Mapping[str, Collection[str]],
        class_names: Sequence[str],
        rules: str = "corrected",
        synonyms: str | Path | None = None,
        labelled_by: str = "",
    ) -> None:
        if rules not in RULES:
            raise InputError(f"No CHAIR rules {rules!r}. Choose from {', '.join(RULES)}.")
        word_list = None if synonyms is None else Path(synonyms)
        super().__init__(objects, class_names, RULES[rules](class_names, word_list))
        self.labelled_by = labelled_by
        # Whether some classes are kinds of others, as "man" is of "person".
        self._has_kinds = (rules, synonyms) == ("corrected", None) and any(
            wider_classes(name) & self.labelled for name in self.labelled
        )
        # Those that only their own name can name.
        self._bare = self.labelled - set(coco_classes()) if synonyms is None else set()

    def check(self, image_id: str, caption: str, references: Sequence[str]) -> ObjectCheck:
        found = super().check(image_id, caption, references)
        if not self._has_kinds:
            return found
        implied = set[str]().union(*map(wider_classes, found.present))
        # Such sets box many a man only as a person.
        implied |= {m.name for m in found.mentioned if coco_words().get(m.name) in found.present}
        return found._replace(implied=frozenset(implied))

    def check_all(
        self, ids: Sequence[str], captions: Sequence[str], references: Sequence[Sequence[str]]
    ) -> list[ObjectCheck]:
        self._warn_of_unnamed(itertools.chain(captions, *references))
        return super().check_all(ids, captions, references)

    def _warn_of_unnamed(self, texts: Iterable[str]) -> None:
        """A class that no caption names may go by another word, which CHAIR would never count."""
        unnamed, self._bare = self._bare, set()
        if not unnamed:
            return
        for text in texts:
            unnamed -= {found.name for found in self.rules.mentions(text)}
        if unnamed:
            logger.warning(
                "No caption or reference names the classes %s, and CHAIR knows no other word for "
                "them. If they go by other words, list those in --chair-synonyms.",
                listing(sorted(unnamed)),
            )
