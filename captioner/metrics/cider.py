"""CIDEr-D (Vedantam et al., 2015) on word ids, for both the metric and the SCST reward."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ORDERS = 4
SIGMA = 6.0

Sentence = Sequence[int]
Array = NDArray[Any]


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
    """Holds each image's references as arrays: COCO's would take gigabytes as dictionaries."""

    def __init__(self, references: Sequence[Sequence[Sentence]]) -> None:
        sentences = [sentence for group in references for sentence in group]
        self.sizes = np.array([len(group) for group in references])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.lengths = np.array([len(sentence) for sentence in sentences])
        self.log_images = math.log(len(references))
        image_of = np.repeat(np.arange(len(references)), self.sizes)
        self.orders = []
        for grams, owner, gram, counts in _count_ngrams(sentences):
            in_image, _ = np.unique(image_of[owner] * len(grams) + gram, return_counts=True)
            idf = self.log_images - np.log(np.bincount(in_image % max(1, len(grams))))
            norms = np.sqrt(np.bincount(owner, (counts * idf[gram]) ** 2, len(sentences)))
            pairs = owner * len(grams) + gram
            self.orders.append(_Order(grams, idf, pairs, counts.astype(np.int32), norms))

    def score(self, images: Sequence[int], candidates: Sequence[Sentence]) -> NDArray[np.float64]:
        """Each candidate's score against the references of its image, from 0 to 10."""
        sizes, starts = self.sizes[list(images)], self.starts[list(images)]
        lengths = np.array([len(candidate) for candidate in candidates])
        total = np.zeros(len(candidates))
        for order, ours in zip(self.orders, _count_ngrams(candidates), strict=True):
            grams, owner, gram, counts = ours
            if not len(order.grams):
                continue
            gram, known = _find(order.grams, grams[gram])
            idf = np.where(known, order.idf[gram], self.log_images)
            norms = np.sqrt(np.bincount(owner, (counts * idf) ** 2, len(candidates)))

            # One row for each candidate n-gram and each reference that could hold it.
            repeats = sizes[owner] * (known & (idf > 0))
            row = np.repeat(np.arange(len(owner)), repeats)
            within = np.arange(len(row)) - (np.cumsum(repeats) - repeats)[row]
            reference = starts[owner[row]] + within
            pair, held = _find(order.pairs, reference * len(order.grams) + gram[row])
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


def _find(table: Array, keys: Array) -> tuple[Array, Array]:
    """Where each key is in a sorted table, and whether it is there at all."""
    places = np.minimum(np.searchsorted(table, keys), len(table) - 1)
    return places, table[places] == keys


def _count_ngrams(sentences: Sequence[Sentence]) -> Iterator[tuple[Array, Array, Array, Array]]:
    """For each order: the distinct hashes, and (sentence, index of the hash, count) columns."""
    words = np.fromiter(itertools.chain.from_iterable(sentences), np.uint64)
    owner = np.repeat(np.arange(len(sentences)), [len(sentence) for sentence in sentences])
    hashes = np.zeros(len(words) + 1, np.uint64)
    for n in range(ORDERS):
        # 64 well-mixed bits: among COCO's few million n-grams, a collision has odds below 1e-6.
        hashes = hashes[:-1] + words[n:] + np.uint64(1)
        for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
            hashes *= np.uint64(multiplier)
            hashes ^= hashes >> np.uint64(32)
        inside = owner[: len(hashes)] == owner[n:]
        grams, gram = np.unique(hashes[inside], return_inverse=True)
        pairs, counts = np.unique(owner[n:][inside] * len(grams) + gram, return_counts=True)
        sentence, gram = np.divmod(pairs, max(1, len(grams)))
        yield grams, sentence, gram, counts
