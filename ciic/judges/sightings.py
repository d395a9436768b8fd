"""What a detector sees in a photo of each class."""

import functools
import hashlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torchvision.ops import nms

from captioner.errors import InputError
from captioner.storage.cache import cache_folder
from captioner.storage.digests import file_digest, value_digest

from ..objects.classes import coco_classes, coco_words
from ..storage.memo import Memo
from ..views.photos import UnreadablePhoto, pixels_of
from ..views.pixels import to_pixels
from .calibration import Features, built_in
from .detectors import DEFAULT_SIDE, Candidates, find_detector, is_default, open_detector

Photo = str | Path | bytes | Image.Image
_LEAST_SCORE, _MOST_OVERLAP, _MOST_BOXES = 0.02, 0.4, 20


class Sighting(NamedTuple):
    name: str
    # Of the best box, and how far that is below the same box's best COCO class.
    logit: float
    margin: float
    # A score and XYXY in pixels, for the best box and then for any other likely one.
    boxes: list[list[float]]

    def features(self) -> Features:
        # Captioners invent people less often than things.
        return {"logit": self.logit, "margin": self.margin, "person": float(self.name == "person")}


class Seen(NamedTuple):
    size: tuple[int, int]
    # Without the classes that the detector does not know.
    classes: dict[str, Sighting]


class Wanted(NamedTuple):
    photo: Photo
    # What to look for beside COCO's classes.
    names: Collection[str] = ()


class CachedDetector:
    """A detector with a memory: a photo passes through it again only for a new question."""

    def __init__(self, name: str | None = None, device: str = "auto") -> None:
        self.frozen = find_detector(name, device)
        self.identity, self.calibrated = self.frozen.identity, is_default(self.frozen)
        self.coco: dict[str, list[str]] = {name: [] for name in coco_classes()}
        for word, named in sorted(coco_words().items()):
            self.coco[named].append(word)
        settings = [str(self.frozen.dtype), DEFAULT_SIDE, _LEAST_SCORE, self.coco]
        self.version = value_digest([self.frozen.files.stamp(), *settings])[:16]
        self.memo = Memo(cache_folder("sightings") / f"{self.version}.sqlite")

    @functools.cached_property
    def network(self) -> Any:
        return open_detector(self.frozen, self.memo)

    def __call__(self, photo: Photo, names: Iterable[str] = ()) -> Seen:
        """COCO's classes, and those of `names`."""
        if isinstance(seen := self.look([Wanted(photo, list(names))])[0], InputError):
            raise seen
        return seen

    def look(self, batch: Sequence[Wanted]) -> list[Seen | UnreadablePhoto]:
        found: dict[int, Seen | UnreadablePhoto] = {}
        new = []
        for place, wanted in enumerate(batch):
            try:
                keys = self._keys(wanted)
                if len(known := self.memo.known(keys)) == len(keys):
                    found[place] = _seen(keys, known)
                else:
                    new.append((place, keys, known, open_photo(wanted.photo)))
            except UnreadablePhoto as error:
                found[place] = error
        classes = [self._classes(batch[place]) for place, *_ in new]
        results = self.network([photo for *_, photo in new], classes) if new else []
        for (place, keys, known, photo), candidates in zip(new, results, strict=True):
            values = self._values(batch[place], candidates, photo)
            fresh = {key: values[kind] for key, kind in keys.items() if key not in known}
            found[place] = _seen(keys, known | self.memo.keep(fresh))
        return [found[place] for place in range(len(batch))]

    def probability(self, sighting: Sighting) -> float:
        """By the detector alone, that a named object is there. Other detectors' own score."""
        if not self.calibrated:
            return sighting.boxes[0][0]
        return built_in("detector").chance("alone", sighting.features()) or 0.0

    def _keys(self, wanted: Wanted) -> dict[str, tuple[str, str]]:
        """In the memo, each with its kind and its object."""
        others = sorted(set(wanted.names) - self.coco.keys())
        asked = [("coco", ""), *(("object", name) for name in others)]
        digest = photo_digest(wanted.photo)
        return {f"{digest} {kind} {name}": (kind, name) for kind, name in asked}

    def _classes(self, wanted: Wanted) -> dict[str, list[str]]:
        return {name: [name] for name in wanted.names} | self.coco

    def _values(
        self, wanted: Wanted, found: Candidates, photo: Image.Image
    ) -> dict[tuple[str, str], Any]:
        known = [found.logits[name] for name in self.coco if name in found.logits]
        rivals = torch.stack(known).amax(dim=0) if known else None
        names = {*self.coco, *wanted.names}
        kept = {name: _likely(found, name) for name in names & found.logits.keys()}
        sightings = {name: _sighting(found, name, kept[name], rivals, photo) for name in kept}
        coco = [sightings[name] for name in self.coco if name in sightings]
        values: dict[tuple[str, str], Any] = {("coco", ""): {"size": photo.size, "classes": coco}}
        values |= {("object", name): sightings.get(name) for name in names}
        return values


def open_photo(photo: Photo) -> Image.Image:
    return Image.fromarray(pixels_of(photo))


def photo_digest(photo: Photo) -> str:
    if isinstance(photo, bytes):
        return hashlib.sha256(photo).hexdigest()
    if isinstance(photo, Image.Image):
        pixels = to_pixels(photo)
        return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()
    try:
        state = (path := Path(photo).absolute()).stat()
        return _digest(path, state.st_ino, state.st_size, state.st_ctime_ns)
    except OSError as error:
        raise UnreadablePhoto(f"{photo}: cannot be read ({error.strerror}).") from error


@functools.lru_cache(maxsize=1024)
def _digest(path: Path, *_: int) -> str:
    """A file is read once, unless it has been written to since."""
    return file_digest(path)


def _seen(keys: dict[str, tuple[str, str]], values: dict[str, Any]) -> Seen:
    coco, *_ = (values[key] for key in keys)
    others = [values[key] for key, (kind, _) in keys.items() if kind == "object" and values[key]]
    sightings = {each[0]: Sighting(*each) for each in (*coco["classes"], *others)}
    return Seen(tuple(coco["size"]), sightings)


def _likely(found: Candidates, name: str) -> list[int]:
    """The best box, and then any other likely one."""
    scores = found.logits[name].sigmoid()
    likely = (scores >= min(_LEAST_SCORE, float(scores.max()))).nonzero()[:, 0]
    return likely[nms(found.boxes[likely], scores[likely], _MOST_OVERLAP)[:_MOST_BOXES]].tolist()


def _sighting(
    found: Candidates, name: str, kept: list[int], rivals: torch.Tensor | None, photo: Image.Image
) -> Sighting:
    logits, boxes = found.logits[name][kept], found.boxes[kept] * torch.tensor(2 * photo.size)
    rows = [
        [round(score, 4), *(round(edge, 1) for edge in box)]
        for score, box in zip(logits.sigmoid().tolist(), boxes.tolist(), strict=True)
    ]
    margin = 0.0 if rivals is None else min(0.0, float(logits[0] - rivals[kept[0]]))
    return Sighting(name, round(float(logits[0]), 3), round(margin, 3), rows)
