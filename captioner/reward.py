"""The SCST reward: CIDEr-D on word ids, with the end token counted as a word."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from .data.annotations import CaptionedImage
from .data.vocabulary import END, Vocabulary
from .metrics.cider import CiderD

# From training images' indices and a candidate for each, to their rewards.
Reward = Callable[[Sequence[int], Sequence[Sequence[int]]], NDArray[np.float64]]


class CiderReward:
    """Frequencies and reference vectors come from the training images, once."""

    def __init__(self, images: Sequence[CaptionedImage], vocabulary: Vocabulary) -> None:
        # Rare words get ids that the model cannot emit, so <unk> matches nothing.
        ids, first_rare = dict(vocabulary.ids), len(vocabulary) - len(vocabulary.ids)

        def encode(caption: str) -> list[int]:
            # Without the end token, stopping at "with a" would cost nothing.
            return [*(ids.setdefault(word, first_rare + len(ids)) for word in caption.split()), END]

        self.scorer = CiderD([[encode(c) for c in image.tokenized if c] for image in images])

    def __call__(
        self, images: Sequence[int], candidates: Sequence[Sequence[int]]
    ) -> NDArray[np.float64]:
        """The reward of each candidate, given the index of its training image."""
        return self.scorer.score(images, candidates)
