"""What the captioners that answer a prompt share."""

import re

from captioner.data.model_text import without_marks
from captioner.metrics.tokenizer import OPENING

from ..pretrained.answers import Answer
from ..pretrained.refusals import is_refusal
from .interface import Option, Row

PROMPT = "Describe this image in one sentence."
OPTIONS = {"prompt": Option("Prompt", str), "max_tokens": Option("Most tokens", int, 64, 1, 32768)}


def row_of(answer: Answer) -> Row:
    text = without_marks(answer.text).strip()
    if is_refusal(text):
        return {"error": f"the model refused: {text[:200]!r}"}
    if not text and not answer.has_ended:
        error = "the model used all its tokens before it answered. Raise --max-tokens."
        return {"error": error, "confidence": answer.chance}
    return {
        "caption": text if answer.has_ended else _whole_sentences(text),
        "confidence": answer.chance,
    }


def _whole_sentences(text: str) -> str:
    """Without a last sentence that the limit cut off, if there is one before it."""
    for found in reversed(
        list(re.finditer(r"((?:[^\W\d]|['\u2019])+)([.!?])[\"')*]*(?=\s+(\S)|\s*$)", text))
    ):
        word, mark, following = found.groups("")
        is_short_form = len(word) == 1 or word.lower() in OPENING.split()
        if mark != "." or not (is_short_form or (following.islower() and not text.islower())):
            return text[: found.end()]
    return text
