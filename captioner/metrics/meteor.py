"""METEOR 1.5 (Denkowski and Lavie, 2014). Its jar aligns the words, and we sum its counts."""

from collections.abc import Sequence

import numpy as np

from ..errors import MetricUnavailable
from .java import find_jar, find_java, run_java
from .tally import Array, Tally, divide

# The jar's settings for English, and the weights of exact, stem, synonym and paraphrase matches.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGES = np.array([1.0, 0.6, 0.8, 0.6])
_COLUMNS = 23
_SECONDS_PER_CAPTION = 0.05


class Meteor:
    """Raises `MetricUnavailable` if it cannot run."""

    VERSION = "1.5"

    def __init__(self) -> None:
        self.jar, self.java = find_jar("meteor/meteor-1.5.jar"), find_java()

    def __call__(self, candidates: Sequence[str], references: Sequence[Sequence[str]]) -> Tally:
        """Captions are tokens joined by spaces."""
        # The protocol is a line an image, with ||| between captions.
        lines = (
            " ||| ".join(
                ["SCORE", *(" ".join(c.replace("|||", "").split()) for c in (*group, ours))]
            )
            for ours, group in zip(candidates, references, strict=True)
        )
        # Left to find the paraphrases itself, the jar fails under a path with a space.
        options = ["-", "-", "-stdio", "-l", "en", "-norm", "-a", "data/paraphrase-en.gz"]
        output = run_java(
            self.java,
            ["-Xmx2G", "-jar", self.jar.name, *options],
            self.jar.parent,
            _SECONDS_PER_CAPTION * sum(map(len, references)),
            "\n".join(lines) + "\n",
        )
        try:
            rows = np.array([line.split() for line in output.splitlines()], float)
        except ValueError:
            rows = np.empty(0)
        if rows.shape != (len(candidates), _COLUMNS):
            raise MetricUnavailable(f"The jar did not answer once an image: {output[-300:]!r}")
        # A caption that matches whole and in order has no fragmentation.
        whole = (rows[:, :2] == rows[:, 21:]).all(axis=1) & (rows[:, 20] == 1)
        rows[whole, 20] = 0
        return Tally(rows, meteor_scores)


def meteor_scores(sums: Array) -> dict[str, Array]:
    # Each pair of columns is the candidate's count and the reference's.
    words, function_words, matches, chunks, matched = np.hsplit(sums, [2, 4, 20, 21])
    content_matches, function_matches = np.einsum(
        "smkc,m->ksc", matches.reshape(-1, len(_STAGES), 2, 2), _STAGES
    )
    precision, recall = divide(
        _DELTA * content_matches + (1 - _DELTA) * function_matches,
        _DELTA * (words - function_words) + (1 - _DELTA) * function_words,
    ).T
    mean = divide(precision * recall, _ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = divide(chunks[:, 0], matched.mean(axis=1))
    return {"METEOR": 100 * mean * (1 - _GAMMA * fragmentation**_BETA)}
