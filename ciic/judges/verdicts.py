"""What a judge says of each claim, kept in the cache."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from ..cleaning.claims.reading import Claim
from ..storage.memo import Memo
from ..views.photos import UnreadablePhoto
from .interface import Judge

# Each claim's log-odds.
Odds = dict[Claim, float]
_SUREST = 1e-7


class Claimed(NamedTuple):
    # Of the photo.
    digest: str
    claims: Sequence[Claim]


class CachedJudge:
    def __init__(self, judge: Judge, memo: Memo) -> None:
        self.judge, self.memo = judge, memo

    def recall(self, batch: Sequence[Claimed]) -> list[Odds | None]:
        """None for a photo with a claim that was never judged."""
        keys, known = self._known(batch)
        return [_odds(own, known) if known.keys() >= set(own.values()) else None for own in keys]

    def look(self, batch: Sequence[Claimed], photos: Sequence[Any]) -> list[Odds | UnreadablePhoto]:
        """The photos are from the judge's `shrink`."""
        keys, known = self._known(batch)
        lacking = [{key: c for c, key in own.items() if key not in known} for own in keys]
        new = [place for place, own in enumerate(lacking) if own]
        claims = [list(lacking[place].values()) for place in new]
        verdicts = self.judge.judge_all([photos[place] for place in new], claims) if new else []
        fresh, errors = dict[str, float](), dict[int, UnreadablePhoto]()
        for place, chances in zip(new, verdicts, strict=True):
            if isinstance(chances, UnreadablePhoto):
                errors[place] = chances
            elif not np.isfinite(found := np.array(chances, float)).all():
                cause = f"{self.judge.identity}: its probabilities are not finite."
                errors[place] = UnreadablePhoto(cause)
            else:
                odds = logit(found.clip(_SUREST, 1 - _SUREST)).round(3)
                fresh.update(zip(lacking[place], odds, strict=True))
        known |= self.memo.keep(fresh)
        return [errors.get(place) or _odds(own, known) for place, own in enumerate(keys)]

    def _known(self, batch: Sequence[Claimed]) -> tuple[list[dict[Claim, str]], dict[str, float]]:
        keys = [{c: f"{digest} {self.judge.key(c)}" for c in claims} for digest, claims in batch]
        return keys, self.memo.known(key for own in keys for key in own.values())


def _odds(keys: dict[Claim, str], known: dict[str, float]) -> Odds:
    return {claim: known[key] for claim, key in keys.items()}
