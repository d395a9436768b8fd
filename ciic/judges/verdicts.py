"""What a judge says of each claim, kept in the cache."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from scipy.special import logit

from ..cleaning.claims.reading import Claim
from ..storage.memo import Memo
from ..views.photos import UnreadablePhoto
from .interface import Judge

# Each claim's log-odds, or why it has none.
Odds = dict[Claim, float | UnreadablePhoto]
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

    def look(self, batch: Sequence[Claimed], photos: Sequence[Any]) -> list[Odds]:
        """The photos are from the judge's `shrink`."""
        keys, known = self._known(batch)
        lacking = [{key: c for c, key in own.items() if key not in known} for own in keys]
        new = [place for place, own in enumerate(lacking) if own]
        claims = [list(lacking[place].values()) for place in new]
        verdicts = self.judge.judge_all([photos[place] for place in new], claims) if new else []
        found = {
            key: self._log_odds(verdict)
            for place, own in zip(new, verdicts, strict=True)
            for key, verdict in zip(lacking[place], own, strict=True)
        }
        self.memo.keep({key: odds for key, odds in found.items() if isinstance(odds, float)})
        every = known | found
        return [_odds(own, every) for own in keys]

    def _log_odds(self, verdict: float | UnreadablePhoto) -> float | UnreadablePhoto:
        if isinstance(verdict, UnreadablePhoto):
            return verdict
        if not math.isfinite(verdict):
            return UnreadablePhoto(f"{self.judge.identity}: its probabilities are not finite.")
        return round(float(logit(min(max(float(verdict), _SUREST), 1 - _SUREST))), 3)

    def _known(self, batch: Sequence[Claimed]) -> tuple[list[dict[Claim, str]], dict[str, float]]:
        keys = [{c: f"{digest} {self.judge.key(c)}" for c in claims} for digest, claims in batch]
        return keys, self.memo.known(key for own in keys for key in own.values())


def _odds(keys: dict[Claim, str], known: Mapping[str, float | UnreadablePhoto]) -> Odds:
    return {claim: known[key] for claim, key in keys.items()}
