"""A system's rate of invented objects, estimated from the probability of each one that it names."""

from typing import Any

import numpy as np

from captioner.metrics.tally import RESAMPLES, Array, interval

_ROUNDS, _MOST_DRAWN = 30, 10_000
# The fitted share counts as this many mentions, so that a few photos cannot move it far.
_PRIOR_MENTIONS = 50


def estimate_rates(named: Array, count: int, fitted_share: float | None) -> dict[str, Any]:
    """For `count` captions. `named` [N, 3] has each object's caption, probability and mentions.

    The probabilities assume that `fitted_share` of named objects are there. A system's own share
    is found by EM (Saerens et al., 2002). The interval covers the choice of photos and the doubt
    about each object, but not the detector's own bias.
    """
    random, size, draws = np.random.default_rng(0), min(count, _MOST_DRAWN), []

    def rates(named: Array, weights: Array, *, is_drawn: bool) -> Array:
        owner, (chances, mentions) = named[:, 0].astype(int), named[:, 1:].T
        there = shift_chances(chances, weights[owner], fitted_share)
        there = 1.0 * (random.random(len(there)) <= there) if is_drawn else there
        np.multiply.at(clean := np.ones(len(weights)), owner, there)
        said = weights[owner] * mentions
        return 100 * np.array(
            [1 - weights @ clean / len(weights), said @ (1 - there) / max(1, said.sum())]
        )

    # Of very many captions, an even sample is drawn from, and its spread is scaled down.
    kept = np.linspace(0, count - 1, size).round()
    sample = named[np.isin(named[:, 0], kept)]
    sample[:, 0] = np.searchsorted(kept, sample[:, 0])
    for _ in range(RESAMPLES):
        weights = np.bincount(random.integers(size, size=size), minlength=size)
        draws.append(rates(sample, weights, is_drawn=True))
    values, centre = (
        rates(n, np.ones(k), is_drawn=False) for n, k in ((named, count), (sample, size))
    )
    spread = values + (np.array(draws) - centre) * (size / count) ** 0.5
    # On a few photos every draw may agree, and leave the mean outside.
    bounds = zip(map(interval, spread.clip(0, 100).T), map(float, values), strict=True)
    ends = [found and (min(found[0], value), max(found[1], value)) for found, value in bounds]
    names = "EstimatedCHAIRs", "EstimatedCHAIRi"
    return {
        "scores": dict(zip(names, map(float, values), strict=True)),
        "intervals": dict(zip(names, ends, strict=True)),
    }


def shift_chances(chances: Array, weights: Array, fitted: float | None) -> Array:
    shifted = chances
    for _ in range(_ROUNDS if fitted else 0):
        assert fitted
        share = (weights @ shifted + _PRIOR_MENTIONS * fitted) / (weights.sum() + _PRIOR_MENTIONS)
        there = chances * share / fitted
        shifted = there / (there + (1 - chances) * (1 - share) / (1 - fitted))
    return shifted
