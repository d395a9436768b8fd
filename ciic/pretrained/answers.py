"""A chat model's answer, apart from its reasoning."""

import bisect
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from captioner.errors import InputError

# As Qwen, GLM, Mistral, Kimi and Gemma write them. A template may have written the opening one.
_OPENS = r"<think(?:ing)?>|<thought>|\[THINK\]|\u25c1think\u25b7|<\|channel>thought"
_CLOSES = r"</think(?:ing)?>|</thought>|\[/THINK\]|\u25c1/think\u25b7|<channel\|>"
_REASONING = re.compile(rf"(?s).*(?:{_CLOSES})|\s*(?:{_OPENS}).*|")


class Answer(NamedTuple):
    text: str
    # False if the limit of tokens cut it off.
    has_ended: bool
    # The geometric mean of its tokens' probabilities, where they are known.
    chance: float | None


def reasoning_tokens(pieces: Sequence[str]) -> int:
    """How many of these tokens or characters come before the answer."""
    found = _REASONING.match("".join(pieces))
    starts = list(itertools.accumulate(map(len, pieces), initial=0))
    return bisect.bisect_left(starts, found.end() if found else 0)


class ServerError(InputError):
    """A model's server cannot answer, whatever the photo."""
