"""CIDEr-D between every two of a few captions, under a larger corpus's document frequencies."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from captioner.metrics.cider import SIGMA
from captioner.metrics.ngrams import ORDERS, Sentence, count_ngrams, find
from captioner.metrics.tally import Array, divide


class Frequencies(NamedTuple):
    """How many images of a corpus have each n-gram."""

    # Sorted hashes, as int64. An n-gram that only one image has weighs as an unseen one does, so
    # those are left out: they are most of a corpus.
    hashes: Array
    counts: Array
    images: int

    @classmethod
    def of(cls, corpus: Sequence[Sequence[Sentence]]) -> Self:
        image_of = np.repeat(np.arange(len(corpus)), list(map(len, corpus)))
        hashes, counts = [], []
        for grams, owner, gram, _ in count_ngrams([text for image in corpus for text in image]):
            in_image, _ = np.unique(image_of[owner] * len(grams) + gram, return_counts=True)
            images = np.bincount(in_image % max(1, len(grams)), minlength=len(grams))
            hashes.append(grams[images > 1].view(np.int64))
            counts.append(images[images > 1].astype(np.int32))
        order = np.concatenate(hashes).argsort()
        return cls(np.concatenate(hashes)[order], np.concatenate(counts)[order], len(corpus))

    def _counts(self, hashes: Array) -> Array:
        counts = np.ones(len(hashes))
        if len(self.hashes):
            places, known = find(self.hashes, hashes.view(np.int64))
            counts[known] = self.counts[places[known]]
        return counts

    def idf(self, hashes: Array) -> Array:
        weights: Array = math.log(self.images) - np.log(self._counts(hashes))
        return weights

    def vectors(self, sentences: Sequence[Sentence]) -> tuple[Array, Array, Array]:
        """CIDEr's unit vectors, as a sentence, an n-gram's hash and its weight for each entry.

        An n-gram counts once, however often it is said.
        """
        parts = []
        for hashes, sentence, gram, counts in count_ngrams(sentences):
            weights = self.idf(hashes)[gram]
            norms = np.sqrt(np.bincount(sentence, (counts * weights) ** 2, len(sentences)))
            parts.append((sentence, hashes.view(np.int64)[gram], divide(weights, norms[sentence])))
        sentence, hashes, weights = map(np.concatenate, zip(*parts, strict=True))
        return sentence, hashes, weights

    def rare_pairs(self, sentences: Sequence[Sentence]) -> Array:
        """For each sentence, how many of its pairs of words at most one image has."""
        _, (hashes, sentence, gram, _) = itertools.islice(count_ngrams(sentences), 2)
        known = self._counts(hashes) > 1
        return np.bincount(sentence[~known[gram]], minlength=len(sentences))


def pairwise_cider(
    candidates: Sequence[Sentence], references: Sequence[Sentence], frequencies: Frequencies
) -> Array:
    """[candidates, references]: each candidate's score, from 0 to 10, against each one alone."""
    sentences, first = [*candidates, *references], len(candidates)
    total = np.zeros((first, len(references)))
    for hashes, sentence, gram, counts in count_ngrams(sentences):
        squares = frequencies.idf(hashes)[gram] ** 2
        norms = np.sqrt(np.bincount(sentence, counts**2 * squares, len(sentences)))
        # Only the candidates' n-grams need a column.
        columns, column = np.unique(gram[sentence < first]), np.full(len(hashes), -1)
        column[columns] = np.arange(len(columns))
        products = np.zeros_like(total)
        # CIDEr-D clips a count c to min(c, r), which is how many k from 1 have both c, r >= k.
        for least in range(1, counts[sentence < first].max(initial=0) + 1):
            kept = (counts >= least) & (column[gram] >= 0)
            table = np.zeros((len(sentences), len(columns)))
            values = np.where(sentence < first, 1, counts * squares)
            table[sentence[kept], column[gram[kept]]] = values[kept]
            products += table[:first] @ table[first:].T
        total += divide(products, np.outer(norms[:first], norms[first:]))
    lengths = np.array(list(map(len, sentences)))
    gaps = lengths[:first, None] - lengths[first:]
    scores: Array = 10 / ORDERS * total * np.exp(-(gaps**2) / (2 * SIGMA**2))
    return scores
