"""Whether captions are in English, which some scores need."""

import re
from collections.abc import Sequence

# How much likelier than English another language must be, as a log. Tags and names fit many.
_LEAD = 12
# Nearly all English captions have one of these, and need no closer look.
_ENGLISH = re.compile(r"\b(?:the|with|and|(?:of|on|in) an?|[a-z]{3,}ing)\b")
# Captions are not English if this share of them is not. Of many, so many are looked at.
_MOST_OTHERS, _SAMPLE = 0.2, 100


def is_english(text: str) -> bool:
    letters = re.findall(r"[^\W\d_]", text)
    if sum(letter > "\u024f" for letter in letters) > len(letters) / 4:
        return False
    import py3langid

    scores = dict(py3langid.rank(text.lower()))
    return bool(max(scores.values()) - scores["en"] < _LEAD)


def are_english(captions: Sequence[str]) -> bool:
    doubtful = [each for each in captions if not _ENGLISH.search(each.lower())]
    if len(doubtful) <= _MOST_OTHERS * len(captions):
        return True
    sample = doubtful[:: max(1, len(doubtful) // _SAMPLE)]
    share = sum(not is_english(each) for each in sample) / len(sample)
    return share * len(doubtful) <= _MOST_OTHERS * len(captions)
