"""From captions and their photos to records: each claim's probability, and any correction."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from captioner import __version__
from captioner.errors import InputError
from captioner.objects.finder import VERSION
from captioner.storage.cache import cache_folder
from captioner.storage.digests import value_digest
from captioner.storage.memo import Memo

from ..views.extraction import batched
from ..views.photos import UnreadablePhoto
from .calibration import calibration, chance
from .language.claims import Claim, Named, Reader, Reading
from .language.pruning import changed, prune
from .sightings import Looker, Seen, Wanted, photo_digest
from .signs import claim_signs, object_signs
from .whole_photo import Opinion, WholePhoto

Record = dict[str, Any]
THRESHOLD = 0.5
# Captions that are read at once. A photo's captions among them share one look at it.
CHUNK = 64
# Half an emoji, which JSON can hold and the parser cannot.
_HALF = re.compile("[\ud800-\udfff]")
_PHOTOS_AT_ONCE = {"cpu": 2, "cuda": 16}


class Caption(NamedTuple):
    # A path, or a file's content.
    photo: Path | bytes | None
    text: str


class Evidence(NamedTuple):
    reading: Reading
    seen: Seen
    whole: Opinion


def doubts(record: Record, threshold: float) -> list[Record]:
    """A caption's objects and claims that are less likely than that, the least likely first."""
    judged = (e for e in (*record["objects"], *record["claims"]) if e["probability"] is not None)
    return sorted(
        (e for e in judged if e["probability"] < threshold), key=lambda e: e["probability"]
    )


def corrected(caption: str, record: Record) -> str:
    changes = record.get("changes")
    return changed(unicodedata.normalize("NFC", caption), changes) if changes else caption


class Checker:
    def __init__(
        self,
        detector: str | None = None,
        objects: str | Iterable[str] = (),
        ignore: str | Iterable[str] = (),
        threshold: float = THRESHOLD,
        device: str = "auto",
    ) -> None:
        if not 0 <= threshold <= 1:
            raise InputError(f"The threshold must be from 0 to 1, not {threshold}.")
        lists = [sorted(e.split(",") if isinstance(e, str) else e) for e in (objects, ignore)]
        self.reader, self.looker, self.threshold = (
            Reader(*lists),
            Looker(detector, device),
            threshold,
        )
        self.whole = WholePhoto(device) if self.looker.calibrated else None
        settings = [self.looker.version, self.whole and self.whole.version, calibration(), lists]
        version = value_digest([__version__, VERSION, threshold, *settings])
        self.memo = Memo(cache_folder("sightings") / f"records-{version[:16]}.sqlite")

    def __call__(self, captions: Iterable[Caption]) -> Iterator[Record]:
        """In order. They are kept in the cache, so that a job which was stopped soon catches up."""
        for chunk in batched(captions, CHUNK):
            digests = {photo: _digest(photo) for photo in {each.photo for each in chunk}}
            keys = [value_digest([digests[each.photo], each.text]) for each in chunk]
            known = self.memo.known(keys)
            new = {key: each for key, each in zip(keys, chunk, strict=True) if key not in known}
            found = dict(
                zip(new, map(self._record, self.evidence(list(new.values()))), strict=True)
            )
            known |= found | self.memo.keep({k: v for k, v in found.items() if "error" not in v})
            yield from (known[key] for key in keys)

    def evidence(self, captions: Sequence[Caption]) -> list[Evidence | InputError]:
        readings = (
            list(self.reader(_HALF.sub("\ufffd", each.text) for each in captions))
            if captions
            else []
        )
        names: dict[Path | bytes, tuple[set[str], set[str]]] = {}
        for (photo, _), reading in zip(captions, readings, strict=True):
            if photo:
                objects, coloured = names.setdefault(photo, (set(), set()))
                objects.update(each.name for each in reading.objects if not each.is_class)
                coloured.update(c.name for c in reading.claims if c.kind == "colour" and self.whole)
        wanted = [Wanted(photo, *map(sorted, asked)) for photo, asked in names.items()]
        size = _PHOTOS_AT_ONCE.get(self.looker.frozen.device.type, 2)
        looks = dict(
            zip(names, itertools.chain(*map(self._look, batched(wanted, size))), strict=True)
        )
        missing = InputError("The folder has no photo of this name or number.")
        found = (looks[photo] if photo else missing for photo, _ in captions)
        return [
            each if isinstance(each, InputError) else Evidence(reading, *each)
            for reading, each in zip(readings, found, strict=True)
        ]

    def _look(self, batch: list[Wanted]) -> list[tuple[Seen, Opinion] | InputError]:
        seen = self.looker.look(batch)
        readable = [
            each for each, found in zip(batch, seen, strict=True) if isinstance(found, Seen)
        ]
        wholes = iter(self.whole(readable) if self.whole else ())
        return [
            (each, next(wholes, Opinion({}, {}))) if isinstance(each, Seen) else each
            for each in seen
        ]

    def _record(self, evidence: Evidence | InputError) -> Record:
        if isinstance(evidence, InputError):
            return {"objects": [], "claims": [], "error": str(evidence)}
        reading = evidence.reading
        record: Record = {
            "objects": [self._object(each, evidence) for each in reading.objects],
            "claims": [self._claim(each, evidence) for each in reading.claims],
        }
        # A claim that is made twice counts once.
        distinct = {(e["name"], e.get("kind"), e["probability"]) for e in doubts(record, 2)}
        holds = math.prod(sorted(probability for *_, probability in distinct))
        unknown = [each["name"] for each in record["objects"] if each["probability"] is None]
        return record | {
            "probability": round(holds, 4),
            "unchecked": [*reading.unchecked, *unknown],
            "changes": prune(reading.doc, doubts(record, self.threshold)),
            "size": list(evidence.seen.size),
        }

    def _object(self, named: Named, evidence: Evidence) -> Record:
        probability = box = None
        if sighting := evidence.seen.classes.get(named.name):
            probability, *box = sighting.boxes[0]
            if self.whole:
                kind = "class" if named.is_class else "thing"
                probability = round(chance(kind, object_signs(named, *evidence)), 4)
        return {
            "words": named.words,
            "class": named.name if named.is_class else None,
            "probability": probability,
            "box": box,
            "name": named.name,
            "spans": [list(span) for span in named.spans],
        }

    def _claim(self, claim: Claim, evidence: Evidence) -> Record:
        probability = None
        if self.whole:
            probability = round(chance(claim.kind, claim_signs(claim, *evidence)), 4)
        return {
            "words": claim.words,
            "kind": claim.kind,
            "probability": probability,
            "name": claim.name,
            "spans": [list(claim.span)],
        }


def _digest(photo: Path | bytes | None) -> str | None:
    try:
        return photo_digest(photo) if photo else None
    except UnreadablePhoto:
        return str(photo)
