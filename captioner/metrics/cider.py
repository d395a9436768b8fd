"""CIDEr-D (Vedantam et al., 2015) on word ids, for both the metric and the SCST reward."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .ngrams import ORDERS, Sentence, count_ngrams, find
from .tally import Array

SIGMA = 6.0


class _Order(NamedTuple):
    """The references' n-grams of one length."""

    # Sorted hashes of the distinct n-grams, and their inverse document frequencies.
    grams: Array
    idf: Array
    # Sorted `reference * len(grams) + gram`, and how often that reference holds that n-gram.
    pairs: Array
    counts: Array
    # The length of each reference's tf-idf vector.
    norms: Array


class CiderD:
    """CIDEr-D against fixed references, held as arrays since COCO's would take gigabytes.

    Document frequencies come from `corpus` if it is given, and otherwise from `references`.
    """

    def __init__(
        self, references: Sequence[Sequence[Sentence]], corpus: Sequence[Sequence[Sentence]] = ()
    ) -> None:
        first_counted = len(references) if corpus else 0
        references = [*references, *corpus]
        sentences = [sentence for group in references for sentence in group]
        self.sizes = np.array([len(group) for group in references])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.lengths = np.array([len(sentence) for sentence in sentences])
        self.log_images = math.log(len(references) - first_counted)
        image_of = np.repeat(np.arange(len(references)), self.sizes)
        self.orders = []
        for grams, owner, gram, counts in count_ngrams(sentences):
            in_image, _ = np.unique(image_of[owner] * len(grams) + gram, return_counts=True)
            counted = in_image[in_image >= first_counted * len(grams)] % max(1, len(grams))
            images = np.bincount(counted, minlength=len(grams))
            idf = self.log_images - np.log(np.maximum(1, images))
            norms = np.sqrt(np.bincount(owner, (counts * idf[gram]) ** 2, len(sentences)))
            pairs = owner * len(grams) + gram
            self.orders.append(_Order(grams, idf, pairs, counts.astype(np.int32), norms))

    def score(self, images: Sequence[int], candidates: Sequence[Sentence]) -> NDArray[np.float64]:
        """Each candidate's score against the references of its image, from 0 to 10."""
        sizes, starts = self.sizes[list(images)], self.starts[list(images)]
        lengths = np.array([len(candidate) for candidate in candidates])
        total = np.zeros(len(candidates))
        for order, ours in zip(self.orders, count_ngrams(candidates), strict=True):
            grams, owner, gram, counts = ours
            if not len(order.grams):
                continue
            gram, known = find(order.grams, grams[gram])
            idf = np.where(known, order.idf[gram], self.log_images)
            norms = np.sqrt(np.bincount(owner, (counts * idf) ** 2, len(candidates)))

            # One row for each candidate n-gram and each reference that could hold it.
            repeats = sizes[owner] * (known & (idf > 0))
            row = np.repeat(np.arange(len(owner)), repeats)
            within = np.arange(len(row)) - (np.cumsum(repeats) - repeats)[row]
            reference = starts[owner[row]] + within
            pair, held = find(order.pairs, reference * len(order.grams) + gram[row])
            row, reference, theirs = row[held], reference[held], order.counts[pair[held]]

            candidate = owner[row]
            products = np.minimum(counts[row], theirs) * theirs * idf[row] ** 2
            penalty = np.exp(
                -((lengths[candidate] - self.lengths[reference]) ** 2) / (2 * SIGMA**2)
            )
            cosines = products / (norms[candidate] * order.norms[reference])
            total += np.bincount(candidate, cosines * penalty, len(candidates))
        scores: NDArray[np.float64] = 10 * total / (ORDERS * sizes)
        return scores
