"""Counting the n-grams of many sentences at once, on arrays of word ids."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .tally import Array

ORDERS = 4

Sentence = Sequence[int]


class NgramCounts(NamedTuple):
    """The n-grams of one length."""

    # The sorted hashes of the distinct ones.
    hashes: Array
    # One row for each sentence and n-gram in it, sorted; `gram` indexes `hashes`.
    sentence: Array
    gram: Array
    counts: Array


def count_ngrams(sentences: Sequence[Sentence]) -> Iterator[NgramCounts]:
    """Unigrams first, up to 4-grams."""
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
        yield NgramCounts(grams, *np.divmod(pairs, max(1, len(grams))), counts)


def find(table: Array, keys: Array) -> tuple[Array, Array]:
    """Where each key is in a sorted table that is not empty, and whether it is there at all."""
    places = np.minimum(np.searchsorted(table, keys), len(table) - 1)
    return places, table[places] == keys
