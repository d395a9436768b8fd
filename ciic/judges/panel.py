"""A detector and a judge, whose features a calibration weighs."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from captioner.errors import InputError
from captioner.registry import Registry
from captioner.storage.cache import cache_folder
from captioner.storage.digests import value_digest
from captioner.storage.reading import read_json

from ..cleaning.claims.reading import Claim, Reading
from ..objects.nouns import noun_forms
from ..pretrained.frozen import FrozenModel
from ..storage.memo import Memo
from ..views.extraction import batched
from ..views.photos import UnreadablePhoto
from .calibration import BUILT_IN, Calibration, Features, built_in
from .features import features_of
from .interface import Judge
from .local_chat import DEFAULT, LocalJudge
from .served_chat import ServedJudge
from .sightings import CachedDetector, Photo, Seen, Wanted, open_photo, photo_digest

JUDGES = Registry("kind of judge")
JUDGES.register("hugging_face")(LocalJudge)
_PHOTOS_AT_ONCE = {"cpu": 2, "cuda": 16}
_SUREST = 1e-7


class Evidence(NamedTuple):
    """Of one caption."""

    seen: Seen
    # Without the nouns that name nothing to see, and what is said of those.
    features: dict[Claim, Features]


class Panel:
    def __init__(
        self,
        detector: str | None = None,
        judge: str | None = None,
        endpoint: str | None = None,
        calibration: str | Path | None = None,
        device: str = "auto",
    ) -> None:
        self.detector = CachedDetector(detector, device)
        # The default judge was fitted beside the default detector.
        self.judge = _open(
            judge or (DEFAULT if self.detector.calibrated else "none"), endpoint, judge, device
        )
        members: list[FrozenModel | Judge] = [self.detector.frozen, *filter(None, [self.judge])]
        models = [each.weights for each in members]
        self.identity = " and ".join(each.identity for each in members)
        own = [Calibration.load(Path(calibration))] if calibration else []
        if own and own[0].models != models:
            raise InputError(
                f"{calibration}: was fitted on other weights than those of {self.identity}. Give "
                "the same --judge and --detector, or run `ciic calibrate` again."
            )
        known = [*own, built_in("default"), built_in("detector"), Calibration(models, {})]
        self.calibration = next(each for each in known if each.models == models)
        self.calibrated = bool(self.calibration.kinds)
        self.version = value_digest(
            [self.detector.version, models, self.judge and self.judge.settings]
        )[:16]
        self.memo = Memo(cache_folder("sightings") / f"verdicts-{self.version}.sqlite")

    def __call__(
        self, captions: Sequence[tuple[Photo, Reading]], wanted: Sequence[str] = ()
    ) -> list[Evidence | UnreadablePhoto]:
        """A photo is looked at once for all its captions. The nouns `wanted` count as things."""
        names = {c.name for _, reading in captions for c in reading.claims if c.kind == "object"}
        visible = {"", *wanted, *self._visible(names)}
        kept = [_to_see(reading.claims, visible) for _, reading in captions]
        asked: dict[Photo, list[Claim]] = {}
        for (photo, _), claims in zip(captions, kept, strict=True):
            asked.setdefault(photo, []).extend(claims)
        found: dict[Photo, tuple[Seen, dict[Claim, float]] | UnreadablePhoto] = {}
        for batch in batched(asked, _PHOTOS_AT_ONCE.get(self.detector.frozen.device.type, 2)):
            sought = [Wanted(p, sorted({c.name for c in asked[p]} - {""})) for p in batch]
            for photo, seen in zip(batch, self.detector.look(sought), strict=True):
                try:
                    found[photo] = (
                        (seen, self._odds(photo, asked[photo])) if isinstance(seen, Seen) else seen
                    )
                except UnreadablePhoto as error:
                    found[photo] = error
        return [
            each
            if isinstance(each := found[photo], UnreadablePhoto)
            else Evidence(each[0], features_of(reading, claims, *each))
            for (photo, reading), claims in zip(captions, kept, strict=True)
        ]

    def _odds(self, photo: Photo, claims: Sequence[Claim]) -> dict[Claim, float]:
        if not (judge := self.judge):
            return {}
        digest = photo_digest(photo)
        keys = [f"{digest} {judge.key(claim)}" for claim in claims]
        by_key = dict(zip(keys, claims, strict=True))

        def judged(new: list[str]) -> list[float]:
            chances = np.array(judge(open_photo(photo), [by_key[key] for key in new]), float)
            if not np.isfinite(chances).all():
                raise UnreadablePhoto(f"{judge.identity}: its probabilities are not finite.")
            return list(logit(chances.clip(_SUREST, 1 - _SUREST)).round(3))

        return dict(zip(claims, self.memo(keys, judged), strict=True))

    def _visible(self, names: set[str]) -> set[str]:
        """The detector's own text model tells a thing or a place from "a mood" or "an activity"."""
        known = {name for name in names if name in noun_forms() or name in self.detector.coco}
        if not self.detector.calibrated:
            return known

        def score(keys: list[str]) -> list[float]:
            *weights, bias = _probe()
            vectors = self.detector.network.embed([key.partition(" ")[2] for key in keys])
            return list(vectors.numpy() @ np.array(weights) + bias)

        others, version = sorted(names - known), value_digest(_probe())[:8]
        scores = self.detector.memo([f"visible-{version} {name}" for name in others], score)
        return known | {name for name, value in zip(others, scores, strict=True) if value > 0}


def _to_see(claims: Sequence[Claim], visible: set[str]) -> list[Claim]:
    """If a race is nothing to see, "a dirt bike race" claims no bike either."""
    unseen = {c.noun for c in claims if c.name not in visible and not c.qualifies}
    hidden = {c.name for c in claims if c.qualifies and c.noun in unseen}
    return [claim for claim in claims if claim.name in visible and claim.name not in hidden]


@functools.cache
def _probe() -> list[float]:
    return list(read_json(BUILT_IN / "visible.json"))


def _open(name: str, endpoint: str | None, given: str | None, device: str) -> Judge | None:
    if endpoint:
        if given in (None, "none"):
            raise InputError("--endpoint needs --judge, the name that the server knows it by.")
        return ServedJudge(name, endpoint)
    if name == "none":
        return None
    kind, is_named, rest = name.partition(":")
    if not is_named or Path(name).exists():
        kind, rest = "hugging_face", name
    judge: Judge = JUDGES[kind](rest, device)
    return judge
