"""Paired bootstrap differences between two systems (Koehn, 2004)."""

from typing import Any

import numpy as np

from captioner.errors import InputError
from captioner.metrics.evaluation import Evaluation
from captioner.metrics.tally import RESAMPLES, Array, interval


def compare(a: Evaluation, b: Evaluation, resamples: int = RESAMPLES) -> dict[str, Any]:
    """What `ciic compare --json` prints: for each score, `b` minus `a` with its 95% interval."""
    # A metric that failed for one system only would change its signature and nothing else.
    unavailable = a.unavailable | b.unavailable
    parts, others = (
        [
            part
            for part in each.signature.split("|")
            if part.split(":")[0].upper() not in unavailable
        ]
        for each in (a, b)
    )
    if list(a.captions) != list(b.captions) or parts != others:
        raise InputError(
            "Two systems must be scored on the same images and in the same way, "
            f"not as {a.signature} and {b.signature}."
        )
    drawn_a, drawn_b = a.resampled(resamples), b.resampled(resamples)
    values_b, differences = b.scores | b.diagnostics, {}
    for name, ours in (a.scores | a.diagnostics).items():
        if ours is None or (theirs := values_b.get(name)) is None:
            continue
        gaps = drawn_b[name] - drawn_a[name] if name in drawn_a else np.empty(0)
        differences[name] = {
            "a": ours,
            "b": theirs,
            "difference": theirs - ours,
            "interval": interval(gaps),
            "p": _p_value(gaps[~np.isnan(gaps)]),
        }
    return {
        "images": a.images,
        "differences": differences,
        "resamples": resamples,
        "unavailable": unavailable,
        "signature": "|".join(parts),
    }


def _p_value(gaps: Array) -> float | None:
    """Twice the share of resamples on the rarer side of zero, and never 0."""
    if not len(gaps):
        return None
    rarer = int(min((gaps <= 0).sum(), (gaps >= 0).sum()))
    return min(1.0, 2 * (rarer + 1) / (len(gaps) + 1))
