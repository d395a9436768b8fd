"""Which objects each training image holds, where they are, and which words name them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from captioner.data.images import CaptionedImage
from captioner.data.vocabulary import Vocabulary
from captioner.data.words import plain_word
from captioner.errors import InputError

from ..formats.instances import read_instances
from ..objects.classes import coco_classes
from ..objects.finder import MentionFinder

Array = NDArray[Any]
# A mention's first token, the one after its last, and its class.
Span = tuple[int, int, int]


class TrainingObjects:
    """The boxes and classes of the training images, indexed like `images`.

    They are held in flat arrays, which forked workers share without copying.
    """

    def __init__(
        self,
        path: str | None,
        images: Sequence[CaptionedImage],
        vocabulary: Vocabulary,
        words: str | None = None,
        among: Sequence[CaptionedImage] = (),
    ) -> None:
        """Without a `path` to boxes, an image holds what its captions name of the list `words`."""
        instances, word_list = (
            read_instances(path) if path else None,
            Path(words) if words else None,
        )
        boxed = instances.match(images, among) if instances else {}
        if path and not any(image.boxes for image in boxed.values()):
            raise InputError(
                f"{path}: no boxes for the training images. It must share file names "
                "with the caption file. Correct data.instances, or set grounded=false."
            )
        class_names = instances.class_names if instances else [] if words else coco_classes()
        self.vocabulary, self.rules = vocabulary, MentionFinder(class_names, word_list)
        names = [self.rules.class_of(name) for name in class_names]
        listed = dict.fromkeys([*names, *self.rules.words.values()])
        self.classes = {name: number for number, name in enumerate(listed)}
        self.labelled_by = instances.labelled_by if instances else ""
        self.has_boxes = instances is not None
        # [I, K]: the classes with a box, and those with a box or a mention.
        self.boxed = np.zeros((len(images), len(self.classes)), bool)
        self.present = self.boxed.copy()
        # The images that the file lists. Of the others, nothing is known to be absent.
        self.labelled = np.flatnonzero([image.id in boxed or not path for image in images])
        rows: list[tuple[float, ...]] = []
        ends = [0]
        for index, image in enumerate(tqdm(images, "objects", unit="image", delay=2)):
            if found := boxed.get(image.id):
                for (x, y, w, h), label, _ in found.boxes:
                    number, (width, height) = self.classes[names[label]], found.size
                    rows.append((x / width, y / height, (x + w) / width, (y + h) / height, number))
                    self.boxed[index, number] = True
            ends.append(len(rows))
            for caption in image.tokenized:
                said = list(map(plain_word, caption.split()))
                self.present[index, [k for *_, k in self._locate(said)]] = True
        self.present |= self.boxed
        self._rows, self._ends = np.array(rows, np.float32).reshape(-1, 5), np.array(ends)

    def boxes(self, image: int) -> tuple[Array, Array]:
        """XYXY boxes [n, 4] as parts of the photo's sides, and their classes [n]."""
        rows = self._rows[self._ends[image] : self._ends[image + 1]]
        return rows[:, :4], rows[:, 4].astype(int)

    def mentions(self, ids: Sequence[int]) -> list[Span]:
        return self._locate([self.vocabulary.plain[index] for index in ids])

    def digest(self) -> str:
        known = (self._rows, self._ends) if self.has_boxes else (self.present,)
        return hashlib.sha256(b"".join(each.tobytes() for each in known)).hexdigest()

    def _locate(self, words: list[str]) -> list[Span]:
        return [(start, end, self.classes[name]) for start, end, name in self.rules.locate(words)]


def owners(regions: Array, boxes: Array, classes: Array) -> Array:
    """The class of the box that fits each region [m, 4] best, or -1 where none is near."""
    # A feature sees beyond its region, so a cell beside an object goes with that object.
    margins = np.tile(regions[:, 2:] - regions[:, :2], 2) * [-0.5, -0.5, 0.5, 0.5]
    fit = _iou(regions, boxes) + 1e-3 * _iou(regions + margins, boxes)
    return np.where(fit.max(axis=1) > 0, classes[fit.argmax(axis=1)], -1)


def shown_classes(regions: Array, objects: TrainingObjects, image: int) -> Array:
    """[m, K]: whether a region and a box of the class share a quarter of the smaller one."""
    if not objects.has_boxes:
        return np.tile(objects.present[image], (len(regions), 1))
    if not regions.any():
        # Imported features without boxes.
        return np.tile(objects.boxed[image], (len(regions), 1))
    boxes, classes = objects.boxes(image)
    both, ours, theirs = _areas(regions, boxes)
    covers = both > np.minimum(ours, theirs) / 4
    shown: Array = covers @ (classes[:, None] == np.arange(len(objects.classes)))
    return shown


def _iou(first: Array, second: Array) -> Array:
    both, ours, theirs = _areas(first, second)
    overlap: Array = both / np.maximum(ours + theirs - both, 1e-12)
    return overlap


def _areas(first: Array, second: Array) -> tuple[Array, Array, Array]:
    """Of each two boxes' common part [m, n], of the first [m, 1], and of the second [1, n]."""

    def area(low: Array, high: Array) -> Array:
        sides: Array = np.maximum(high - low, 0).prod(axis=-1)
        return sides

    a, b = first[:, None], second[None]
    both = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    return both, area(a[..., :2], a[..., 2:]), area(b[..., :2], b[..., 2:])
