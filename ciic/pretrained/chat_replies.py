"""Reading a reply of OpenAI's chat API, in which servers differ in many small ways."""

import math
import statistics
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from .answers import Answer, reasoning_tokens


class Rival(BaseModel):
    token: str
    logprob: float | None = None


class Token(Rival):
    top_logprobs: list[Rival] | None = None


class _Logprobs(BaseModel):
    content: list[Token] | None = None


class _Part(BaseModel):
    type: str = ""
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: Any = None


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class Reply(NamedTuple):
    answer: Answer
    # Those of the answer, after any reasoning.
    tokens: list[Token]
    # Why it is no answer.
    refusal: str
    has_broken_off: bool


def read_reply(content: object) -> Reply:
    """Raises ValueError if it is none."""
    choice = _Completion.model_validate(content).choices[0]
    message, end = choice.message or _Message(), choice.finish_reason
    if isinstance(text := message.content or "", list):
        text = "".join(part.text for part in text if part.type == "text")
    tokens = (choice.logprobs.content if choice.logprobs else None) or []
    tokens = tokens[reasoning_tokens([each.token for each in tokens]) :]
    logs = [math.nan if each.logprob is None else each.logprob for each in tokens]
    chance = math.exp(min(statistics.fmean(logs), 0)) if logs else None
    refusal = str(message.refusal or (end if end == "content_filter" else ""))
    answer = Answer(text[reasoning_tokens(text) :], end != "length", chance)
    return Reply(answer, tokens, refusal, end in ("error", "abort"))
