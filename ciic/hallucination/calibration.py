"""From the signs of a claim to its probability. benchmarks/verification.py fits the weights."""

import functools
import math
from pathlib import Path
from typing import Any

from captioner.storage.reading import read_json

FILE = Path(__file__).with_name("calibration.json")
# Numbers that speak for a claim or against it, by name.
Signs = dict[str, float]


@functools.cache
def calibration() -> dict[str, Any]:
    """A logistic regression for each kind of claim, and the `share` of named objects that those
    take to be there before any sign is seen."""
    return dict(read_json(FILE))


def chance(kind: str, signs: Signs) -> float:
    weights = calibration()[kind]
    logit = weights["bias"] + sum(weights.get(name, 0) * value for name, value in signs.items())
    return 1 / (1 + math.exp(min(50, -logit)))
