"""Backdoor adjustment by reweighting the loss, so that words do not depend on nearby objects."""

import numpy as np
from scipy import sparse

from captioner.data.batches import Targets

from .objects import Array

# Added to the observed and the expected counts, so that rare pairs stay near a weight of 1.
_PRIOR_COUNT = 1.0
_MOST = 50.0


class BackdoorWeights:
    """The loss weight of word w is the product of (P(z) / P(z | w)) ** power over classes z.

    The classes are those in the image. Each word's weights are scaled to a mean of 1, so its
    overall frequency does not change.
    """

    def __init__(self, targets: Targets, boxed: Array, words: int, power: float) -> None:
        images = np.repeat(np.arange(len(boxed)), targets.words)
        counts = sparse.csr_array(
            (np.ones(len(images)), (targets.ids, images)), (words, len(boxed))
        )
        occurs = counts.sign()
        expected = np.outer(occurs.sum(axis=1), boxed.mean(axis=0))
        lift = (occurs @ boxed.astype(float) + _PRIOR_COUNT) / (expected + _PRIOR_COUNT)
        self.logs = -power * np.log(lift)
        self.scales = np.ones(words)
        for word in np.unique(targets.ids):
            part = slice(counts.indptr[word], counts.indptr[word + 1])
            raw = np.exp(boxed[counts.indices[part]] @ self.logs[word])
            self.scales[word] = 1 / np.average(raw, weights=counts.data[part])

    def __call__(self, classes: Array, ids: list[int]) -> Array:
        """The weight of each word, given which classes [K] have a box."""
        weights: Array = np.minimum(np.exp(self.logs[ids] @ classes) * self.scales[ids], _MOST)
        return weights
