"""Diagnostics that the standard metrics miss: gender errors, broken endings, repeats and length."""

import math
from collections.abc import Sequence

import numpy as np

from .repetition import repeats
from .tally import Tally, ratio

Words = Sequence[str]

_MALE = """boy boyfriend boyfriends boys brother brothers businessman businessmen cowboy cowboys dad
    father fathers fireman firemen fisherman fishermen gentleman gentlemen grandfather groom guy
    guys husband male males man men policeman policemen son sons"""
_FEMALE = """bride businesswoman businesswomen cowgirl cowgirls daughter daughters female females
    girl girlfriend girlfriends girls grandmother ladies lady mom mother mothers policewoman sister
    sisters wife woman women"""
_GENDERS = dict.fromkeys(_MALE.split(), "male") | dict.fromkeys(_FEMALE.split(), "female")
_DANGLING = "a an and at for from in its of on or the their to with"
_BAD_ENDINGS = frozenset(_DANGLING.split())


def diagnose(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> list[Tally]:
    said = [_genders([words]) for words in candidates]
    true = [_genders(group) for group in references]
    # As in Hendricks et al. (2018), an image counts if its references name exactly one gender.
    labelled = np.array([len(genders) == 1 for genders in true])
    wrong = np.array([bool(ours - theirs) for ours, theirs in zip(said, true, strict=True)])
    neutral = np.array([not genders for genders in said])
    return [
        ratio("GenderError", wrong & labelled, labelled, empty=math.nan),
        ratio("GenderNeutral", neutral & labelled, labelled, empty=math.nan),
        ratio("BadEndings", [bool(words) and words[-1] in _BAD_ENDINGS for words in candidates]),
        ratio("Repetition", list(map(repeats, candidates))),
        ratio(
            "ReferenceRepetition",
            [sum(map(repeats, group)) for group in references],
            list(map(len, references)),
            empty=math.nan,
        ),
        ratio("Length", list(map(len, candidates)), scale=1),
    ]


def _genders(captions: Sequence[Words]) -> set[str]:
    return {_GENDERS[word] for words in captions for word in words if word in _GENDERS}
