"""A system's rate of invented objects, estimated from the probability of each one that it names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from captioner.metrics.tally import RESAMPLES, Array, interval

_ROUNDS = 30
# The fitted share counts as this many mentions, so that a few photos cannot move it far.
_PRIOR_MENTIONS = 50


def estimate_rates(
    captions: Sequence[Sequence[tuple[float, int]]], fitted_share: float | None
) -> dict[str, Any]:
    """From each caption's pairs of an object's probability and its number of mentions.

    The probabilities assume that `fitted_share` of named objects are there. A system's own share
    is found by EM (Saerens et al., 2002). The interval covers the choice of photos and the doubt
    about each object, but not the detector's own bias.
    """
    owner = np.repeat(np.arange(len(captions)), list(map(len, captions)))
    chances, mentions = np.array([pair for each in captions for pair in each]).reshape(-1, 2).T
    random, draws = np.random.default_rng(0), []

    def rates(absent: Array, weights: Array) -> tuple[Any, Any]:
        clean = np.ones(len(captions))
        np.multiply.at(clean, owner, 1 - absent)
        named = weights[owner] * mentions
        return 100 * (1 - weights @ clean / len(captions)), 100 * named @ absent / max(
            1, named.sum()
        )

    for _ in range(RESAMPLES):
        weights = np.bincount(
            random.integers(len(captions), size=len(captions)), minlength=len(captions)
        )
        shifted = shift_chances(chances, weights[owner], fitted_share)
        draws.append(rates(1.0 * (random.random(len(chances)) > shifted), weights))
    once = np.ones(len(captions))
    values, names = (
        rates(1 - shift_chances(chances, once[owner], fitted_share), once),
        ("EstimatedCHAIRs", "EstimatedCHAIRi"),
    )
    # On a few photos every draw may agree, and leave the mean outside.
    bounds = zip(map(interval, np.array(draws).T), map(float, values), strict=True)
    ends = [found and (min(found[0], value), max(found[1], value)) for found, value in bounds]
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
