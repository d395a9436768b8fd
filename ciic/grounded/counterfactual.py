"""Counterfactual training examples: an object swapped for another, or shown alone."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from captioner.data.batches import BOXES, Targets, Views
from captioner.modeling.tokens import PAD, START

from .objects import Array, Span, TrainingObjects, owners

# The words before and after a mention.
Slot = tuple[int, int]


class Example(NamedTuple):
    # Features [m, width] by view, captions as ids, and which classes [K] have a box.
    views: dict[str, Array]
    captions: list[list[int]]
    classes: Array


class Counterfactuals:
    """With `swaps=False` it makes only close-ups, and skips the pass over all the captions."""

    def __init__(
        self,
        ids: Sequence[str],
        views: Views,
        targets: Targets,
        objects: TrainingObjects,
        *,
        swaps: bool = True,
    ) -> None:
        self.ids, self.views, self.targets, self.objects = ids, views, targets, objects
        found = defaultdict(list)
        for image in range(len(ids) if swaps else 0):
            for caption in targets[image]:
                for span in self._boxed_mentions(image, caption):
                    found[_slot(caption, span)].append((image, span[2]))
        # The (image, class) pairs that captions name in each slot.
        self.donors = {slot: np.array(pairs, np.int32) for slot, pairs in found.items()}

    def real(self, image: int) -> Example:
        views = self.views.features(self.ids[image])
        return Example(views, self.targets[image], self.objects.boxed[image])

    def swap(self, image: int, real: Example, random: np.random.Generator) -> Example | None:
        """One named object's regions and words, replaced by those of another image's object.

        The donor is named between the same two words, so the new captions stay sound: "a red cake
        on" may become "a red pizza on". Captions that do not fit the donor are left out.
        """
        if not (chosen := self._choose(image, real, random)):
            return None
        caption, span = chosen
        ours, candidates = span[2], self.donors[_slot(caption, span)]
        donor, theirs = candidates[random.integers(len(candidates))].tolist()
        if theirs != ours and self.objects.present[image, theirs]:
            return None
        phrases = {
            _slot(text, found): text[found[0] : found[1]]
            for text in self.targets[donor]
            for found in self.objects.mentions(text)
            if found[2] == theirs
        }
        captions = [new for text in real.captions if (new := self._reword(text, ours, phrases))]
        leaving, coming = self._regions_of(image, ours), self._regions_of(donor, theirs)
        if not (captions and leaving["primary"].any() and coming["primary"].any()):
            return None
        given = self.views.features(self.ids[donor])
        views = {
            name: np.concatenate([features[~leaving[name]], given[name][coming[name]]])
            for name, features in real.views.items()
        }
        classes = real.classes.copy()
        classes[ours], classes[theirs] = False, True
        return Example(views, captions, classes) if all(map(len, views.values())) else None

    def close_up(self, image: int, real: Example, random: np.random.Generator) -> Example | None:
        """One named object's regions alone, and each mention of it with the word on either side."""
        if not (chosen := self._choose(image, real, random)):
            return None
        kept = chosen[1][2]
        staying = self._regions_of(image, kept)
        if not staying["primary"].any():
            return None
        views = {
            name: features[staying[name]] if staying[name].any() else np.zeros_like(features[:1])
            for name, features in real.views.items()
        }
        captions = [
            text[max(0, start - 1) : end + 1]
            for text in real.captions
            for start, end, name in self.objects.mentions(text)
            if name == kept
        ]
        return Example(views, captions, real.classes)

    def _boxed_mentions(self, image: int, caption: list[int]) -> list[Span]:
        return [
            span for span in self.objects.mentions(caption) if self.objects.boxed[image, span[2]]
        ]

    def _choose(
        self, image: int, real: Example, random: np.random.Generator
    ) -> tuple[list[int], Span] | None:
        named = [(text, s) for text in real.captions for s in self._boxed_mentions(image, text)]
        return named[random.integers(len(named))] if named else None

    def _reword(self, caption: list[int], name: int, phrases: dict[Slot, list[int]]) -> list[int]:
        """Empty unless the caption names the class once, and in a slot of the donor's."""
        spans = [span for span in self.objects.mentions(caption) if span[2] == name]
        if len(spans) != 1 or (phrase := phrases.get(_slot(caption, spans[0]))) is None:
            return []
        return [*caption[: spans[0][0]], *phrase, *caption[spans[0][1] :]]

    def _regions_of(self, image: int, name: int) -> dict[str, Array]:
        """By view, True on the regions of a class's boxes."""
        boxes = self.objects.boxes(image)
        places = self.views.places(self.ids[image])
        owned = {view: owners(regions, *boxes) == name for view, regions in places.items()}
        return owned | {view + BOXES: rows for view, rows in owned.items()}


def _slot(caption: list[int], span: Span) -> Slot:
    start, end, _ = span
    return caption[start - 1] if start else START, caption[end] if end < len(caption) else PAD
