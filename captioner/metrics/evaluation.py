"""Scoring one caption for each image against references."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import __version__
from ..errors import InputError, MetricUnavailable, listing
from ..registry import DIAGNOSTICS, METRICS, PluginSettings, settings_of
from . import tokenizer
from .chair import Chair, ObjectCheck, rank_hallucinated
from .standard import JAVA, STANDARD, References, Scoring, describe, digest, java_metric
from .tally import RESAMPLES, Array, Tally, interval, ratio, resample, totals

logger = logging.getLogger(__name__)

# From captions by id, to a measure's tally and its parts of the signature.
Extra = Callable[[Mapping[str, str]], tuple[list[Tally], dict[str, str]]]


@dataclass(frozen=True)
class Evaluation:
    # Sorted by id, so that nothing depends on the order of a file.
    captions: dict[str, str]
    # Times 100 and unrounded.
    scores: dict[str, float]
    # None where no image bears on the value.
    diagnostics: dict[str, float | None]
    # The cause, for each metric that was asked for and could not be computed.
    unavailable: dict[str, str]
    # How the scores were computed; only scores with equal signatures compare.
    signature: str
    # By image id; empty without CHAIR.
    objects: dict[str, ObjectCheck] = field(repr=False)
    tallies: list[Tally] = field(repr=False, compare=False)

    @property
    def images(self) -> int:
        return len(self.captions)

    def resampled(self, resamples: int = RESAMPLES) -> dict[str, Array]:
        return resample(self.tallies, resamples) if resamples else {}

    def per_image(self) -> dict[str, dict[str, float | None]]:
        """Each image's scores and diagnostics, by id."""
        columns = {
            name: values.tolist()
            for tally in self.tallies
            for name, values in tally.scores(tally.rows).items()
        }
        return {
            image_id: {name: _defined(values[row]) for name, values in columns.items()}
            for row, image_id in enumerate(self.captions)
        }

    def summary(self, resamples: int = RESAMPLES) -> dict[str, Any]:
        """What `ciic evaluate --json` prints. Intervals are 95% bootstrap ones over images."""
        summary = {
            "images": self.images,
            "scores": dict(self.scores),
            "diagnostics": dict(self.diagnostics),
            "intervals": {name: interval(v) for name, v in self.resampled(resamples).items()},
            "resamples": resamples,
            "unavailable": dict(self.unavailable),
            "signature": self.signature,
        }
        if self.objects:
            summary["hallucinated"] = rank_hallucinated(self.objects.values())
        return summary


def evaluate(
    results: Mapping[str, str],
    references: References,
    metrics: Sequence[str] | None = None,
    *,
    chair: Chair | None = None,
    cider_corpus: References | None = None,
    extras: Sequence[Extra] = (),
    more_diagnostics: Callable[[Scoring], list[Tally]] | None = None,
    settings: PluginSettings | None = None,
    raw: bool = False,
) -> Evaluation:
    """Score one caption for each image id. References without a result are left out.

    The default metrics are BLEU, ROUGE-L and CIDEr, and CHAIR if `chair` is given. CIDEr weighs
    n-grams by the images scored, or by those of `cider_corpus`. With no references at all, only
    CHAIR can be scored, and any `extras`. `settings` are those of plug-ins' metrics.
    `raw` tells the signature that the captions were read with their special tokens.
    """
    metrics = _choose(metrics, chair, bool(references))
    check_ids(results, references, chair if "chair" in metrics else None)
    unavailable: dict[str, str] = {}
    # Looked for first, so that nobody waits for the other metrics to learn that one is missing.
    for name in (name for name in metrics if name in JAVA):
        try:
            java_metric(name)
        except MetricUnavailable as error:
            _give_up(name, error, unavailable)

    results = dict(sorted(results.items()))
    groups = [references.get(image_id, ()) for image_id in results]
    scoring = Scoring(list(results), list(results.values()), groups, chair, cider_corpus)
    signature, ours, theirs = scoring.signature, scoring.ours, scoring.theirs
    signature["ciic"] = __version__
    signature["tok"] = f"{tokenizer.NAME}+char" if scoring.characters else tokenizer.NAME
    signature["special"] = "kept" if raw else "removed"
    signature |= {"images": str(len(results)), "refs": describe(theirs) if references else "none"}
    tallies = []
    for name in (name for name in metrics if name.upper() not in unavailable):
        try:
            tallies += _tallies(name, scoring, settings or {})
        except MetricUnavailable as error:
            _give_up(name, error, unavailable)
    for extra in extras:
        more, parts = extra(results)
        tallies += more
        signature |= parts

    described = [tally for name in DIAGNOSTICS.names() for tally in DIAGNOSTICS[name](scoring)]
    described.append(ratio("Length", list(map(len, ours.words)), scale=1))
    if more_diagnostics:
        described += more_diagnostics(scoring)
    names = [name for tally in (*tallies, *described) for name in tally.total()]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"Two metrics give a score called {listing(twice)}. Rename the plug-in's.")
    diagnostics = {name: _defined(value) for name, value in totals(described).items()}
    diagnostics["Vocabulary"] = len({word for words in ours.words for word in words})
    text = "|".join(f"{key}:{value}" for key, value in signature.items())
    return Evaluation(
        results,
        totals(tallies),
        diagnostics,
        unavailable,
        text,
        scoring.checks,
        tallies + described,
    )


def _tallies(name: str, scoring: Scoring, settings: PluginSettings) -> list[Tally]:
    """A metric gives one or more tallies, or a number for each image, of which we take the mean."""
    found = METRICS.make(name, settings, scoring)
    if name not in STANDARD:
        own = settings_of(name, settings.get(name, {}))
        scoring.signature.setdefault(name, digest((key, str(value)) for key, value in own.items()))
    each: list[Any] = [found] if isinstance(found, Tally) else list(found)
    tallies = each if each and isinstance(each[0], Tally) else [ratio(name, each, scale=1)]
    if any(len(t.rows) != len(scoring.ids) or not np.isfinite(t.rows).all() for t in tallies):
        raise InputError(f"The metric {name} must give a finite number for each image.")
    return tallies


def _choose(metrics: Sequence[str] | None, chair: Chair | None, referenced: bool) -> list[str]:
    if metrics is None:
        metrics = ["bleu", "rouge", "cider"] if referenced else []
        if chair:
            metrics.append("chair")
    METRICS.require(*metrics)
    if "chair" in metrics and chair is None:
        raise InputError("CHAIR needs each image's objects. Give them as --instances.")
    needy = [name for name in STANDARD if name in metrics and name != "chair"]
    if needy and not referenced:
        raise InputError(f"No reference captions, which {listing(needy)} need. Give --references.")
    return list(dict.fromkeys([*(name for name in STANDARD if name in metrics), *metrics]))


def check_ids(results: Mapping[str, str], references: References, chair: Chair | None) -> None:
    """Refuse results that could not all be scored."""
    if not results:
        raise InputError("There are no results to score.")
    if references and (lacking := [str(i) for i in results if not references.get(i)]):
        raise InputError(
            f"No reference captions for the result ids {listing(lacking)}. "
            "Remove those results, or give the references of their split."
        )
    if chair and (lacking := [str(i) for i in results if i not in chair.objects]):
        raise InputError(
            f"The instances lack the images {listing(lacking)}, so CHAIR cannot judge them. "
            "Give the instances of their split."
        )


def _give_up(name: str, error: MetricUnavailable, unavailable: dict[str, str]) -> None:
    logger.warning("%s is unavailable. %s", name.upper(), error)
    unavailable[name.upper()] = str(error)


def _defined(value: float) -> float | None:
    return None if math.isnan(value) else value
