"""Per-image counts, from which corpus scores, image scores and bootstrap intervals all follow."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

RESAMPLES = 1000
_DRAWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Tally:
    # [I, C]: each image's counts.
    rows: Array
    # From counts [S, C], each summed over a set of images, to S values of each score.
    scores: Callable[[Array], dict[str, Array]]

    def total(self) -> dict[str, float]:
        sums = self.rows.sum(axis=0, keepdims=True)
        return {name: float(values[0]) for name, values in self.scores(sums).items()}


def totals(tallies: Iterable[Tally]) -> dict[str, float]:
    """Each score over all the images."""
    return {name: value for tally in tallies for name, value in tally.total().items()}


def divide(above: Array, below: Array, empty: float = 0.0) -> Array:
    quotient: Array = np.divide(above, below, out=np.full(above.shape, empty), where=below != 0)
    return quotient


def ratio(
    name: str, above: ArrayLike, below: ArrayLike = 1, *, scale: float = 100, empty: float = 0.0
) -> Tally:
    """`scale` times the sum of `above` over the sum of `below`, and so by default a mean."""
    rows = np.column_stack(np.broadcast_arrays(above, below)).astype(float)
    return Tally(rows, lambda sums: {name: scale * divide(sums[:, 0], sums[:, 1], empty)})


def resample(tallies: Sequence[Tally], resamples: int) -> dict[str, Array]:
    """Each score on `resamples` bootstrap draws of the images.

    The draws depend only on the number of images, so two systems' resamples are paired.
    """
    rows = np.hstack([tally.rows for tally in tallies])
    sums = np.vstack([weights @ rows for weights in _draws(len(rows), resamples)])
    ends = np.cumsum([tally.rows.shape[1] for tally in tallies])
    parts = zip(tallies, np.hsplit(sums, ends[:-1]), strict=True)
    return {name: values for tally, part in parts for name, values in tally.scores(part).items()}


def interval(values: Array) -> tuple[float, float] | None:
    """The central 95% of the resamples on which the score is defined."""
    defined = values[~np.isnan(values)]
    if not len(defined):
        return None
    low, high = np.percentile(defined, [2.5, 97.5]).tolist()
    return low, high


def _draws(images: int, resamples: int) -> Iterator[Array]:
    """How often each image is drawn, in blocks of [resamples, I]."""
    # The legacy generator, since NumPy promises never to change its stream.
    random = np.random.RandomState(0)
    block = max(1, _DRAWS_AT_ONCE // images)
    for done in range(0, resamples, block):
        drawn = random.randint(images, size=(min(block, resamples - done), images), dtype=np.int32)
        yield np.array([np.bincount(row, minlength=images) for row in drawn], float)
