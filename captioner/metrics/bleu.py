"""Corpus BLEU-1 to 4 (Papineni et al., 2002), with the COCO tools' closest reference length."""

from collections.abc import Sequence

import numpy as np

from .ngrams import ORDERS, Sentence, count_ngrams, find
from .tally import Array, Tally

# The COCO tools' guards against zero counts.
_TINY, _SMALL = 1e-15, 1e-9


def bleu(candidates: Sequence[Sentence], references: Sequence[Sequence[Sentence]]) -> Tally:
    images = len(candidates)
    sentences = [*candidates, *(sentence for group in references for sentence in group)]
    image_of = np.r_[np.arange(images), np.repeat(np.arange(images), list(map(len, references)))]
    matched = np.zeros((images, ORDERS))
    for order, (hashes, sentence, gram, counts) in enumerate(count_ngrams(sentences)):
        ours = sentence < images
        if not ours.any():
            break
        keys = image_of[sentence] * len(hashes) + gram
        place, shared = find(keys[ours], keys[~ours])
        most = np.zeros(ours.sum(), counts.dtype)
        np.maximum.at(most, place[shared], counts[~ours][shared])
        matched[:, order] = np.bincount(sentence[ours], np.minimum(counts[ours], most), images)
    lengths = np.array(list(map(len, candidates)))
    closest = [
        min((abs(len(reference) - len(candidate)), len(reference)) for reference in group)[1]
        for candidate, group in zip(candidates, references, strict=True)
    ]
    proposed = np.maximum(0, lengths[:, None] - np.arange(ORDERS))
    return Tally(np.column_stack([matched, proposed, closest]), _scores)


def _scores(sums: Array) -> dict[str, Array]:
    matched, proposed, reference_length = np.hsplit(sums, [ORDERS, 2 * ORDERS])
    precisions = np.cumprod((matched + _TINY) / (proposed + _SMALL), axis=1)
    brevity = np.exp(np.minimum(0, 1 - (reference_length + _SMALL) / (proposed[:, :1] + _TINY)))
    values = 100 * brevity * precisions ** (1 / np.arange(1, ORDERS + 1))
    return {f"BLEU-{n + 1}": values[:, n] for n in range(ORDERS)}
