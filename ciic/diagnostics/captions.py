"""Diagnostics that the standard metrics miss: gender errors, grammar and repeats."""

import math
import re
from collections.abc import Sequence

import numpy as np

from captioner.metrics.standard import Scoring
from captioner.metrics.tally import Tally, ratio
from captioner.metrics.tokenizer import tokenize

from .grammar import DANGLING, is_broken
from .repetition import repeats

Words = Sequence[str]

_MALE = """boy boyfriend boyfriends boys brother brothers businessman businessmen cowboy cowboys dad
    father fathers fireman firemen fisherman fishermen gentleman gentlemen grandfather groom guy
    guys husband male males man men policeman policemen son sons"""
_FEMALE = """bride businesswoman businesswomen cowgirl cowgirls daughter daughters female females
    girl girlfriend girlfriends girls grandmother ladies lady mom mother mothers policewoman sister
    sisters wife woman women"""
_GENDERS = dict.fromkeys(_MALE.split(), "male") | dict.fromkeys(_FEMALE.split(), "female")
_SENTENCE_END = re.compile(r"[.!?]\s+(?=\S)|\n\s*")


def diagnose(scoring: Scoring) -> list[Tally]:
    if not scoring.is_english:
        # Their words and their grammar are English's.
        return []
    candidates, references = scoring.ours.words, [group.words for group in scoring.theirs]
    said = [_genders([words]) for words in candidates]
    true = [_genders(group) for group in references]
    # As in Hendricks et al. (2018), an image counts if its references name exactly one gender.
    labelled = np.array([len(genders) == 1 for genders in true])
    wrong = np.array([bool(ours - theirs) for ours, theirs in zip(said, true, strict=True)])
    neutral = np.array([not genders for genders in said])
    return [
        ratio("GenderError", wrong & labelled, labelled, empty=math.nan),
        ratio("GenderNeutral", neutral & labelled, labelled, empty=math.nan),
        ratio("BadEndings", [bool(words) and words[-1] in DANGLING for words in candidates]),
        ratio(
            "BrokenSentences",
            [_is_broken(*each) for each in zip(scoring.captions, candidates, strict=True)],
        ),
        ratio(
            "Repetition",
            [
                _repeats(text, words)
                for text, words in zip(scoring.captions, candidates, strict=True)
            ],
        ),
        ratio(
            "ReferenceRepetition",
            [
                sum(map(_repeats, *group))
                for group in zip(scoring.references, references, strict=True)
            ],
            list(map(len, references)),
            empty=math.nan,
        ),
    ]


def _is_broken(text: str, words: Words) -> bool:
    """Sentence by sentence, since tokens have lost the stops."""
    clauses = [each for each in re.split(r"[.!?;:\n]", text) if each.strip()]
    return is_broken(words) if len(clauses) < 2 else any(is_broken(tokenize(c)) for c in clauses)


def _repeats(text: str, words: Words) -> bool:
    """A later sentence may well refer back, as in "A cat sleeps. The cat is grey."."""
    if not _SENTENCE_END.search(text := text.strip()):
        return repeats(words)
    sentences = [tuple(found) for each in _SENTENCE_END.split(text) if (found := tokenize(each))]
    return len(set(sentences)) < len(sentences) or any(map(repeats, sentences))


def _genders(captions: Sequence[Words]) -> set[str]:
    return {_GENDERS[word] for words in captions for word in words if word in _GENDERS}
