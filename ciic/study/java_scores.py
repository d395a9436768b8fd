"""METEOR and SPICE for the paper's tables. They take minutes, so each image's counts are kept."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from captioner.errors import MetricUnavailable
from captioner.metrics import evaluate
from captioner.metrics.meteor import meteor_scores
from captioner.metrics.standard import JAVA, java_metric
from captioner.metrics.tally import Tally, ratio
from captioner.storage.cache import cache_folder
from captioner.storage.digests import value_digest

from ..storage.memo import Memo

logger = logging.getLogger(__name__)


def available_metrics() -> list[str]:
    names = []
    for name in JAVA:
        try:
            java_metric(name)
            names.append(name)
        except MetricUnavailable as error:
            logger.warning("The tables will lack %s until you run again. %s", name.upper(), error)
    return names


def java_tallies(
    name: str, captions: Mapping[str, str], references: Mapping[str, Sequence[str]]
) -> list[Tally]:
    """Empty if the metric fails, which `evaluate` then reports."""
    memo = Memo(cache_folder("scores") / f"{name}.sqlite")
    key = value_digest([(captions[i], references[i]) for i in sorted(captions)])
    if (rows := memo.known([key]).get(key)) is None:
        if (found := evaluate(captions, references, [name])).unavailable:
            return []
        rows = memo.keep({key: found.tallies[0].rows.tolist()})[key]
    counts = np.array(rows)
    return [Tally(counts, meteor_scores) if name == "meteor" else ratio("SPICE", *counts.T)]
