"""Means over seeds, with intervals that include the variance over seeds and over images."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from captioner.metrics.tally import RESAMPLES, Array, Tally, resample, totals

Interval = tuple[float, float]


class Measured(NamedTuple):
    """One score of one variant: by seed [S], and by seed and draw of the images [S, R]."""

    values: Array
    draws: Array

    def minus(self, other: "Measured") -> "Measured":
        """The paired difference. Variants share their seeds and their bootstrap samples."""
        return Measured(self.values - other.values, self.draws - other.draws)

    def mean(self) -> float:
        return float(self.values.mean())

    def interval(self) -> Interval:
        """The 95% interval, with Satterthwaite's degrees of freedom.

        With one seed, it covers only the variance over images.
        """
        seeds = len(self.values)
        of_images = float(np.nanvar(self.draws.mean(axis=0)))
        of_seeds = float(self.values.var(ddof=1)) / seeds if seeds > 1 else 0.0
        total = of_images + of_seeds
        freedom = (seeds - 1) * (total / of_seeds) ** 2 if of_seeds > 1e-12 else np.inf
        reach = float(stats.t.ppf(0.975, freedom) * np.sqrt(total))
        return self.mean() - reach, self.mean() + reach


def measure(runs: Sequence[list[Tally]]) -> dict[str, Measured]:
    """Each score that all of a variant's runs define."""
    scores = [totals(run) for run in runs]
    draws = [resample(run, RESAMPLES) for run in runs]
    found = {
        name: Measured(np.array([s[name] for s in scores]), np.array([d[name] for d in draws]))
        for name in scores[0]
    }
    return {name: each for name, each in found.items() if not np.isnan(each.values).any()}


def means(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each figure that all of a variant's runs have."""
    shared = [name for name in runs[0] if all(name in run for run in runs)]
    return {name: float(np.mean([run[name] for run in runs])) for name in shared}


def summarise(variants: Mapping[str, Mapping[str, Measured]]) -> dict[str, Any]:
    def by_score(part: Callable[[str, Measured], object]) -> dict[str, Any]:
        return {v: {k: part(k, score) for k, score in each.items()} for v, each in variants.items()}

    def within_range(name: str, score: Measured) -> Interval:
        low, high = score.interval()
        return max(0.0, low), high if name in ("CIDEr", "Loss") else min(100.0, high)

    differences: dict[str, Any] = {}
    for (first, theirs), (second, ours) in combinations(variants.items(), 2):
        gaps = {name: ours[name].minus(theirs[name]) for name in ours if name in theirs}
        differences.setdefault(second, {})[first] = {
            name: {"difference": gap.mean(), "interval": gap.interval()}
            for name, gap in gaps.items()
        }
    return {
        "variants": by_score(lambda _, score: score.mean()),
        "intervals": by_score(within_range),
        "by_seed": by_score(lambda _, score: score.values.tolist()),
        "differences": differences,
    }
