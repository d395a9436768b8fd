"""A metric of your own: the share of a caption's n-grams that none of its references has.

ciic evaluate ... --plugin examples/novelty_metric.py --metrics cider,novelty
ciic fit ... --plugin examples/novelty_metric.py metrics=novelty plugins.novelty.n=1
"""

from dataclasses import dataclass

from ciic.plugins import METRICS, Scoring


@dataclass
class Settings:
    n: int = 2


@METRICS.register("novelty", Settings)
def novelty(scoring: Scoring, settings: Settings) -> list[float]:
    """A number for each image. Their mean then gets intervals and paired comparisons."""

    def grams(text: str) -> set[tuple[str, ...]]:
        words = text.lower().rstrip(".").split()
        return {tuple(words[k : k + settings.n]) for k in range(len(words) - settings.n + 1)}

    return [
        100 * len(ours.difference(*map(grams, references))) / max(1, len(ours))
        for ours, references in zip(map(grams, scoring.captions), scoring.references, strict=True)
    ]
