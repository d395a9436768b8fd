"""A chat model's answer, apart from its reasoning."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from captioner.data.model_text import BEFORE, UNFINISHED
from captioner.errors import InputError


class Answer(NamedTuple):
    text: str
    # False if the limit of tokens cut it off.
    has_ended: bool
    # The geometric mean of its tokens' probabilities, where they are known.
    chance: float | None


def reasoning_tokens(pieces: Sequence[str]) -> int:
    """How many of these tokens or characters come before the answer."""
    text = "".join(pieces)
    start = max((found.end() for found in BEFORE.finditer(text)), default=0)
    start = len(text) if UNFINISHED.match(text[start:].lstrip()) else start
    starts = list(itertools.accumulate(map(len, pieces), initial=0))
    return bisect.bisect_left(starts, start)


class ServerError(InputError):
    """A model's server cannot answer, whatever the photo."""
