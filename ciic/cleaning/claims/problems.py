"""Texts that are no caption which could be checked."""

import re
from collections import Counter

from captioner.metrics.language import is_english

from ...pretrained.refusals import is_refusal

_ERROR = re.compile(
    r"\W*(?:(?i:error|exception|failed|timeout)\W*(?:[:\]\d]|code\b|$)|[\w.]+(?:Error|Exception)\b"
    r"|Traceback \(|(?:HTTP\S* )?[45]\d\d:? [A-Z]|CUDA (?:out of|error)"
    r"|(?i:an error occurred|internal server error|rate limit|request timed out|failed to \w+"
    r"|unable to (?:process|load|generate)|<!doctype|<html))"
)
# JSON, or a printed list or dictionary. No cut could be sure to keep its structure.
_DATA = re.compile(
    r"""\{\s*(?:"[^"\n]*"|'[^'\n]*'|\w+)\s*:\s*["'\[{\d]|^\s*"[^"\n]+"\s*:\s*["\[{]"""
    r"""|(?:^|[=:])\s*\[+\s*["'].*["'],?\s*\]|^\s*\[\s*$""",
    re.MULTILINE,
)


def problem_of(caption: str, words: str) -> str | None:
    """`words` is the caption without its markup and its quotations."""
    if not re.search(r"[^\W\d_]", caption):
        return "empty"
    if is_refusal(caption):
        return "refusal"
    if _ERROR.match(caption):
        return "error text"
    if _DATA.search(caption):
        return "structured data"
    if _loops(re.findall(r"\w+", words.lower())):
        return "repeats"
    return None if is_english(words) else "not English"


def _loops(words: list[str]) -> bool:
    """Whether most of a long stretch says the same few words again and again."""
    for size, times in ((2, 6), (4, 4), (12, 3)):
        runs = [tuple(words[k : k + size]) for k in range(len(words) - size + 1)]
        counts = Counter(runs)
        again = sum(counts[run] >= times for run in runs)
        if again and (again > len(runs) / 2 or again > 40):
            return True
    return False
