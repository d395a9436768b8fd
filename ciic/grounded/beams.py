"""The captions of a batch's beams as one table, and what is found once for each batch."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from captioner.metrics.tally import Array
from captioner.modeling.inputs import ImageBatch
from captioner.modeling.tokens import PAD

T = TypeVar("T")


class Said(NamedTuple):
    # [N, T] word ids. Each row ends in padding.
    words: Array
    # [N]: the image that each is said of.
    images: Array

    @classmethod
    def of(cls, captions: Sequence[Sequence[int]], images: Sequence[int] | Array) -> Self:
        lengths = np.array(list(map(len, captions)), int)
        words = np.full((len(captions), lengths.max(initial=0) + 1), PAD)
        is_word = np.arange(words.shape[1]) < lengths[:, None]
        words[is_word] = np.fromiter(itertools.chain.from_iterable(captions), int)
        return cls(words, np.asarray(images, int))


class OncePerBatch(Generic[T]):
    """A function of some images, which remembers its last answer. Search and rating both ask."""

    def __init__(self, find: Callable[[ImageBatch], T]) -> None:
        self._find = find
        self._last: tuple[weakref.ref[ImageBatch], T] | None = None

    def __call__(self, images: ImageBatch) -> T:
        # Another thread may replace it meanwhile.
        last = self._last
        if last is None or last[0]() is not images:
            last = self._last = weakref.ref(images), self._find(images)
        return last[1]
