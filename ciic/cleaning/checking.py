"""From captions and their photos to records: each claim's probability, and any correction."""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from captioner import __version__
from captioner.errors import InputError
from captioner.storage.cache import cache_folder
from captioner.storage.digests import value_digest

from ..judges.examining import CHUNK, Caption, Examined, examine, examine_chunks
from ..judges.features import chances, inside
from ..judges.panel import Evidence, Panel
from ..judges.sightings import photo_digest
from ..objects.finder import VERSION
from ..storage.memo import Memo
from ..views.extraction import batched
from ..views.photos import UnreadablePhoto
from .claims.cutting import changes_for
from .claims.reading import Claim, Reader, Reading
from .claims.segments import changed

Record = dict[str, Any]
Words = str | Iterable[str]
THRESHOLD = 0.5


class _Chunk(NamedTuple):
    # Each caption's key in the cache, the records that are there, and the other captions.
    keys: list[str]
    known: dict[str, Record]
    new: dict[str, Caption]


def doubts(record: Record, threshold: float) -> list[Record]:
    """A caption's objects and claims that are less likely than that, the least likely first."""
    judged = (e for e in (*record["objects"], *record["claims"]) if e["probability"] is not None)
    return sorted(
        (e for e in judged if e["probability"] < threshold), key=lambda e: e["probability"]
    )


def is_clean(record: Record, threshold: float) -> bool:
    """One that could not be checked is not."""
    return not ("error" in record or "problem" in record or doubts(record, threshold))


def corrected(caption: str, record: Record) -> str:
    changes = record.get("changes")
    return changed(unicodedata.normalize("NFC", caption), changes) if changes else caption


class Checker:
    def __init__(
        self,
        detector: str | None = None,
        objects: Words = (),
        ignore: Words = (),
        threshold: float = THRESHOLD,
        device: str = "auto",
        *,
        judge: str | None = None,
        endpoint: str | None = None,
        calibration: str | Path | None = None,
        protect: Words = (),
    ) -> None:
        if not 0 <= threshold <= 1:
            raise InputError(f"The threshold must be from 0 to 1, not {threshold}.")
        lists = [
            sorted(e.split(",") if isinstance(e, str) else e) for e in (objects, ignore, protect)
        ]
        self.reader, self.threshold = Reader(*lists), threshold
        self.panel = Panel(detector, judge, endpoint, calibration, device)
        settings = [self.panel.version, self.panel.calibration.kinds, lists]
        version = value_digest([__version__, VERSION, threshold, *settings])
        self.memo = Memo(cache_folder("sightings") / f"records-{version[:16]}.sqlite")

    def __call__(self, captions: Iterable[Caption]) -> Iterator[Record]:
        """In order. They are kept in the cache, so that a job which was stopped soon catches up."""
        chunks, ahead = itertools.tee(map(self._recalled, batched(captions, CHUNK)))
        judged = examine_chunks(self.reader, self.panel, ([*each.new.values()] for each in ahead))
        for evidence, (keys, known, new) in zip(judged, chunks, strict=True):
            found = dict(zip(new, itertools.starmap(self.record, evidence), strict=True))
            known |= found | self.memo.keep({k: v for k, v in found.items() if "error" not in v})
            yield from (known[key] for key in keys)

    def evidence(self, captions: Iterable[Caption]) -> Iterator[Examined]:
        return examine(self.reader, self.panel, captions)

    def _recalled(self, chunk: Sequence[Caption]) -> _Chunk:
        digests = {photo: photo_hash(photo) for photo in {each.photo for each in chunk}}
        keys = [value_digest([digests[each.photo], each.text]) for each in chunk]
        known = self.memo.known(keys)
        new = {key: each for key, each in zip(keys, chunk, strict=True) if key not in known}
        return _Chunk(keys, known, new)

    def record(self, reading: Reading, evidence: Evidence | InputError) -> Record:
        if isinstance(evidence, InputError):
            return {"objects": [], "claims": [], "error": str(evidence)}
        found, classes = chances(evidence.features, self.panel.calibration), evidence.seen.classes
        if not (self.panel.judge or self.panel.calibrated):
            found |= {
                c: classes[c.name].boxes[0][0]
                for c in found
                if c.kind == "object" and c.name in classes
            }
        # A sentence counts for what it says beyond the claims in it.
        own = {
            c: p / max(1e-9, math.prod(inside(c, found))) if c.kind == "sentence" else p
            for c, p in found.items()
            if p is not None
        }
        entries = {
            c: _entry(c, found[c], evidence) for c in found if c.kind == "object" or c in own
        }
        holds = min([math.prod(own.values()), *(p for p in found.values() if p is not None)])
        false = [entries[claim] for claim in own if round(own[claim], 4) < self.threshold]
        nouns = (c.name for c in reading.claims if c.kind == "object" and c not in own)
        return {
            "objects": [entry for claim, entry in entries.items() if claim.kind == "object"],
            "claims": [entry for claim, entry in entries.items() if claim.kind != "object"],
            "probability": None if reading.problem else round(holds, 4),
            "unchecked": list(nouns),
            "changes": changes_for(reading, sorted(false, key=lambda each: each["probability"])),
            "size": list(evidence.seen.size),
        } | ({"problem": reading.problem} if reading.problem else {})


def _entry(claim: Claim, probability: float | None, evidence: Evidence) -> Record:
    entry: Record = {"words": claim.words, "kind": claim.kind}
    if claim.kind == "object":
        sighting = evidence.seen.classes.get(claim.name)
        entry = {"words": claim.words, "class": claim.name if claim.is_class else None}
        entry["box"] = sighting and sighting.boxes[0][1:]
    spans = [list(span) for span in claim.spans]
    return entry | {
        "probability": probability and round(probability, 4),
        "name": claim.name,
        "spans": spans,
    }


def photo_hash(photo: Path | bytes | None) -> str:
    """Its content's hash, if it can be read."""
    try:
        return photo_digest(photo) if photo else ""
    except UnreadablePhoto:
        return str(photo)
