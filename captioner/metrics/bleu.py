"""Corpus BLEU-1 to 4 (Papineni et al., 2002), with the COCO tools' closest reference length."""

import math
from collections import Counter
from collections.abc import Sequence

ORDERS = 4
Words = Sequence[str]


def bleu(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> list[float]:
    matched, proposed = [0] * ORDERS, [0] * ORDERS
    length = reference_length = 0
    for candidate, group in zip(candidates, references, strict=True):
        length += len(candidate)
        reference_length += min((abs(len(r) - len(candidate)), len(r)) for r in group)[1]
        counted = [_ngrams(reference) for reference in group]
        for gram, count in _ngrams(candidate).items():
            proposed[len(gram) - 1] += count
            matched[len(gram) - 1] += min(count, max(each.get(gram, 0) for each in counted))
    brevity = math.exp(min(0.0, 1 - reference_length / length)) if length else 0.0
    # The COCO tools' guards against zero counts.
    precisions = [(m + 1e-15) / (p + 1e-9) for m, p in zip(matched, proposed, strict=True)]
    return [brevity * math.prod(precisions[:n]) ** (1 / n) for n in range(1, ORDERS + 1)]


def _ngrams(words: Words) -> Counter[tuple[str, ...]]:
    return Counter(
        tuple(words[start : start + n])
        for n in range(1, ORDERS + 1)
        for start in range(len(words) - n + 1)
    )
