"""From the features of a claim to its probability, and fitting that to labelled claims."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from captioner.errors import InputError
from captioner.storage.reading import read_versioned_json
from captioner.storage.writing import Target, write_versioned_json

FORMAT, VERSION = "ciic-calibration", 1
BUILT_IN = Path(__file__).with_name("calibrations")
# Numbers that speak for a claim or against it, by name.
Features = dict[str, float]
# Of true claims and of false ones, for a kind to be fitted.
LEAST = 10
# Without a fit, we take the judge at its word, and nine claims in ten to be true.
_UNFITTED = {"judge": 1.0, "bias": math.log(9)}


class Example(NamedTuple):
    features: Features
    is_true: bool
    weight: float = 1


@dataclasses.dataclass
class Calibration:
    # The weights that it was fitted on: the detector's, and then any judge's.
    models: list[str]
    # A logistic regression for each kind of claim.
    kinds: dict[str, Features]
    # Of the COCO objects that a model names, those that it takes to be there before any evidence.
    share: float | None = None

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        saved = read_versioned_json(path, FORMAT, VERSION)
        try:
            kinds = {
                k: {n: float(w) for n, w in each.items()} for k, each in saved["kinds"].items()
            }
            return cls(list(saved["models"]), kinds, saved["share"] and float(saved["share"]))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path}: is damaged ({error}). Run `ciic calibrate` again."
            ) from error

    def save(self, path: Target) -> None:
        write_versioned_json(path, FORMAT, VERSION, dataclasses.asdict(self))

    def chance(self, kind: str, features: Features) -> float | None:
        """None if nothing here can judge this kind."""
        weights = self.kinds.get(kind) or (_UNFITTED if "judge" in features else {})
        if not weights:
            return None
        odds = sum(
            weight * (features | {"bias": 1}).get(name, 0) for name, weight in weights.items()
        )
        return 1 / (1 + math.exp(min(50, -odds)))

    def fit(self, kind: str, examples: Sequence[Example]) -> None:
        """If there are enough of them."""
        from sklearn.linear_model import LogisticRegression

        features, truth, weights = zip(*examples, strict=True) if examples else ((), (), ())
        if min(sum(truth), len(truth) - sum(truth)) >= LEAST and (names := sorted({*features[0]})):
            rows = [[each.get(name, 0) for name in names] for each in features]
            fitted = LogisticRegression(max_iter=2000).fit(rows, truth, weights)
            values = [round(float(each), 3) for each in (*fitted.coef_[0], *fitted.intercept_)]
            self.kinds[kind] = dict(zip([*names, "bias"], values, strict=True))


@functools.cache
def built_in(name: str) -> Calibration:
    """`benchmarks/verification.py --fit` writes these."""
    return Calibration.load(BUILT_IN / f"{name}.json")
