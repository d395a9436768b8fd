"""What the captioners that answer a prompt share."""

import re

from ..pretrained.answers import Answer
from ..pretrained.refusals import is_refusal
from .interface import Option, Row

PROMPT = "Describe this image in one sentence."
OPTIONS = {"prompt": Option("Prompt", str), "max_tokens": Option("Most tokens", int, 64, 1, 32768)}


def row_of(answer: Answer) -> Row:
    text = re.sub("</?answer>", "", answer.text).strip()
    if is_refusal(text):
        return {"error": f"the model refused: {text[:200]!r}"}
    if not text and not answer.has_ended:
        error = "the model used all its tokens before it answered. Raise --max-tokens."
        return {"error": error, "confidence": answer.chance}
    # Without a last sentence that the limit cut off, if there is one before it.
    if not answer.has_ended and (whole := re.match(r"(?s).*[^\W\d][.!?][\"')*]*(?=\s|$)", text)):
        text = whole[0]
    return {"caption": text, "confidence": answer.chance}
