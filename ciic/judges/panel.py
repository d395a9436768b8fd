"""A detector and a judge, whose features a calibration weighs."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from captioner.errors import InputError
from captioner.registry import Registry
from captioner.runtime.ahead import one_ahead
from captioner.storage.cache import cache_folder
from captioner.storage.digests import value_digest
from captioner.storage.reading import read_json

from ..cleaning.claims.reading import Claim, Reading
from ..objects.nouns import noun_forms
from ..pretrained.frozen import FrozenModel
from ..storage.memo import Memo
from ..views.extraction import batched
from ..views.photos import UnreadablePhoto, in_threads
from .calibration import BUILT_IN, Calibration, Features, built_in
from .features import features_of
from .interface import Judge
from .local_chat import DEFAULT, LocalJudge
from .served_chat import ServedJudge
from .sightings import CachedDetector, Photo, Seen, Wanted, open_photo, photo_digest
from .verdicts import CachedJudge, Claimed, Odds

JUDGES = Registry("kind of judge")
JUDGES.register("hugging_face")(LocalJudge)
# Each model splits these into passes that fit the memory. A stop loses this many.
_PHOTOS_ON_GPU, _PHOTOS_ON_CPU = 64, 2


class Evidence(NamedTuple):
    """Of one caption."""

    seen: Seen
    # Without the nouns that name nothing to see, and what is said of those.
    features: dict[Claim, Features]


class _Case:
    """One photo, the claims of its captions, and what has been found so far."""

    def __init__(self, photo: Photo) -> None:
        self.photo, self.claims = photo, list[Claim]()
        self.seen: Seen | None = None
        self.odds: Odds | None = None
        self.error: UnreadablePhoto | None = None
        self.for_detector: Any = None
        self.for_judge: Any = None
        try:
            self.digest = photo_digest(photo)
        except UnreadablePhoto as error:
            self.error = error

    def wanted(self) -> Wanted:
        return Wanted(self.digest, sorted({claim.name for claim in self.claims} - {""}))

    def claimed(self) -> Claimed:
        return Claimed(self.digest, self.claims)

    def evidence(self, reading: Reading, claims: list[Claim]) -> Evidence | UnreadablePhoto:
        if self.error:
            return self.error
        assert self.seen
        odds: dict[Claim, float] = {}
        for claim, found in (self.odds or {}).items():
            if not isinstance(found, UnreadablePhoto):
                odds[claim] = found
            elif claim in claims:
                # It spoils no other caption of the photo.
                return found
        return Evidence(self.seen, features_of(reading, claims, self.seen, odds))


class _Batch(NamedTuple):
    cases: list[_Case]
    # With a chunk's last photos come its captions, each with the claims that can be seen.
    finished: list[tuple[_Case, Reading, list[Claim]]] | None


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
        memo = Memo(cache_folder("sightings") / f"verdicts-{self.version}.sqlite")
        self.verdicts = CachedJudge(self.judge, memo) if self.judge else None
        self.batch_size = (
            _PHOTOS_ON_GPU if self.detector.frozen.device.type == "cuda" else _PHOTOS_ON_CPU
        )
        if self.judge:
            self.batch_size = min(self.batch_size, self.judge.batch_size)

    def __call__(
        self, chunks: Iterable[Sequence[tuple[Photo, Reading]]], wanted: Sequence[str] = ()
    ) -> Iterator[list[Evidence | UnreadablePhoto]]:
        """For each chunk of captions, in which a photo is looked at once for all of its own.

        The nouns `wanted` count as things. Threads prepare the next photos meanwhile.
        """
        batches = (batch for chunk in chunks for batch in self._batches(chunk, wanted))
        for cases, finished in one_ahead(self._prepared, batches):
            self._examine([case for case in cases if not case.error])
            if finished is not None:
                yield [case.evidence(reading, claims) for case, reading, claims in finished]

    def _batches(
        self, chunk: Sequence[tuple[Photo, Reading]], wanted: Sequence[str]
    ) -> Iterator[_Batch]:
        """Of the photos about which the cache does not know enough. There is at least one."""
        names = {c.name for _, reading in chunk for c in reading.claims if c.kind == "object"}
        visible = {"", *wanted, *self._visible(names)}
        cases, captions = {photo: _Case(photo) for photo, _ in chunk}, []
        for photo, reading in chunk:
            claims = _to_see(reading.claims, visible)
            cases[photo].claims += claims
            captions.append((cases[photo], reading, claims))
        unsolved = self._recall([case for case in cases.values() if not case.error])
        *earlier, last = list(batched(unsolved, self.batch_size)) or [[]]
        yield from (_Batch(each, None) for each in earlier)
        yield _Batch(last, captions)

    def _recall(self, cases: list[_Case]) -> list[_Case]:
        """Fill in what the cache knows, and load the models that the other cases need."""
        if not cases:
            return []
        sightings = self.detector.recall([case.wanted() for case in cases])
        claimed = [case.claimed() for case in cases]
        odds = self.verdicts.recall(claimed) if self.verdicts else [{} for _ in cases]
        for case, seen, own in zip(cases, sightings, odds, strict=True):
            case.seen, case.odds = seen, own
        if None in sightings:
            _ = self.detector.network
        if self.judge and None in odds:
            self.judge.ready()
        return [case for case in cases if case.seen is None or case.odds is None]

    def _prepared(self, batch: _Batch) -> _Batch:
        def prepare(case: _Case) -> None:
            try:
                photo = open_photo(case.photo)
                if case.seen is None:
                    case.for_detector = self.detector.network.shrink(photo)
                if self.judge and case.odds is None:
                    case.for_judge = self.judge.shrink(photo)
            except UnreadablePhoto as error:
                # Its traceback would hold on to the half-read photo.
                case.error = UnreadablePhoto(str(error))

        in_threads(prepare, batch.cases)
        return batch

    def _examine(self, cases: list[_Case]) -> None:
        if unseen := [case for case in cases if case.seen is None]:
            photos = [case.for_detector for case in unseen]
            sightings = self.detector.look([case.wanted() for case in unseen], photos)
            for case, seen in zip(unseen, sightings, strict=True):
                case.seen, case.for_detector = seen, None
        if self.verdicts and (unjudged := [case for case in cases if case.odds is None]):
            photos = [case.for_judge for case in unjudged]
            verdicts = self.verdicts.look([case.claimed() for case in unjudged], photos)
            for case, odds in zip(unjudged, verdicts, strict=True):
                case.odds, case.for_judge = odds, None

    def _visible(self, names: set[str]) -> set[str]:
        """The detector's own text model tells a thing or a place from "a mood" or "an activity"."""
        known = {name for name in names if name in noun_forms() or name in self.detector.coco}
        others = sorted(names - known)
        if not others or not self.detector.calibrated:
            return known

        def score(keys: list[str]) -> list[float]:
            *weights, bias = _probe()
            vectors = self.detector.network.embed([key.partition(" ")[2] for key in keys])
            return list(vectors.numpy() @ np.array(weights) + bias)

        version = value_digest(_probe())[:8]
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
