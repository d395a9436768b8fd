"""ROUGE-L (Lin, 2004) as the COCO tools compute it."""

from collections.abc import Sequence

BETA = 1.2


def rouge_l(candidate: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """The F-measure of the best precision and the best recall over the references."""
    common = [(n, len(r)) for r in references if (n := _common_subsequence(candidate, r))]
    if not common:
        return 0.0
    precision = max(n for n, _ in common) / len(candidate)
    recall = max(n / length for n, length in common)
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


def _common_subsequence(a: Sequence[str], b: Sequence[str]) -> int:
    """Its greatest length. A row of the usual table is one integer, with a 0 bit for each rise."""
    places: dict[str, int] = {}
    for place, word in enumerate(a):
        places[word] = places.get(word, 0) | 1 << place
    row = ones = (1 << len(a)) - 1
    for word in b:
        matches = row & places.get(word, 0)
        row = ((row + matches) | (row - matches)) & ones
    return len(a) - row.bit_count()
