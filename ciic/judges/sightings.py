"""What a detector sees in a photo of each class."""

import functools
import hashlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torchvision.ops import nms

from captioner.storage.cache import cache_folder
from captioner.storage.digests import file_digest, value_digest

from ..objects.classes import coco_classes, coco_words
from ..storage.memo import Memo
from ..views.photos import UnreadablePhoto, in_threads, pixels_of
from ..views.pixels import to_pixels
from .calibration import Features, built_in
from .detectors import DEFAULT_SIDE, Candidates, Shrunk, find_detector, is_default, open_detector

Photo = str | Path | bytes | Image.Image
_LEAST_SCORE, _MOST_OVERLAP, _MOST_BOXES = 0.02, 0.4, 20
# In place of an object, for all of COCO's classes at once.
_COCO = ""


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
    # Of the photo.
    digest: str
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
        return self.each([photo], list(names))[0]

    def each(self, photos: Sequence[Photo], names: Collection[str] = ()) -> list[Seen]:
        # Not in threads, as this loads an image, which may be given twice.
        batch = [Wanted(photo_digest(photo), names) for photo in photos]
        known = self.recall(batch)
        if new := [place for place, seen in enumerate(known) if not seen]:
            shrink = self.network.shrink
            shrunk = in_threads(lambda place: shrink(open_photo(photos[place])), new)
            found = iter(self.look([batch[place] for place in new], shrunk))
        return [seen or next(found) for seen in known]

    def recall(self, batch: Sequence[Wanted]) -> list[Seen | None]:
        """None for a photo in which something was never looked for."""
        keys, known = self._known(batch)
        return [_seen(own, known) if known.keys() >= own.keys() else None for own in keys]

    def look(self, batch: Sequence[Wanted], photos: Sequence[Shrunk]) -> list[Seen]:
        """The photos are from the network's `shrink`."""
        (keys, known), fresh = self._known(batch), dict[str, Any]()
        classes = {name: [name] for each in batch for name in each.names} | self.coco
        for own, photo, found in zip(keys, photos, self.network(photos, classes), strict=True):
            coco = [name for name in self.coco if name in found.rows]
            others = [name for name in own.values() if name in found.rows]
            sightings = _sightings(found, coco, others, photo.size)
            values = {_COCO: {"size": photo.size, "classes": [sightings[name] for name in coco]}}
            fresh |= {k: values.get(n, sightings.get(n)) for k, n in own.items() if k not in known}
        known |= self.memo.keep(fresh)
        return [_seen(own, known) for own in keys]

    def probability(self, sighting: Sighting) -> float:
        """By the detector alone, that a named object is there. Other detectors' own score."""
        if not self.calibrated:
            return sighting.boxes[0][0]
        return built_in("detector").chance("alone", sighting.features()) or 0.0

    def _known(self, batch: Sequence[Wanted]) -> tuple[list[dict[str, str]], dict[str, Any]]:
        """Each photo's keys in the memo, with the object of each, and the values that they have."""
        keys = [
            {f"{digest} coco ": _COCO}
            | {f"{digest} object {name}": name for name in sorted(set(names) - self.coco.keys())}
            for digest, names in batch
        ]
        return keys, self.memo.known(key for own in keys for key in own)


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


def _seen(keys: dict[str, str], values: dict[str, Any]) -> Seen:
    coco, *others = (values[key] for key in keys)
    sightings = {each[0]: Sighting(*each) for each in (*coco["classes"], *others) if each}
    return Seen(tuple(coco["size"]), sightings)


def _sightings(
    found: Candidates, coco: list[str], others: list[str], size: tuple[int, int]
) -> dict[str, Sighting]:
    names = coco + others
    logits = found.logits[[found.rows[name] for name in names]].double()
    scores = logits.sigmoid()
    is_likely = scores >= scores.amax(dim=1, keepdim=True).clamp_max(_LEAST_SCORE)
    rows, places = is_likely.nonzero().unbind(1)
    # Each class's boxes are moved apart from the others', so that one pass does for all.
    kept = nms(found.boxes[places].double() + 2 * rows[:, None], scores[is_likely], _MOST_OVERLAP)
    rows, places = rows[kept], places[kept]
    own = logits[rows, places]
    margins = (own - logits[: len(coco), places].amax(dim=0)).clamp_max(0) if coco else 0 * own
    edges = (found.boxes[places].double() * torch.tensor(2 * size)).round(decimals=1)
    boxes = torch.cat([scores[rows, places].round(decimals=4)[:, None], edges], dim=1)
    sightings: dict[str, Sighting] = {}
    # The likeliest come first.
    columns = (each.tolist() for each in (rows, own, margins, boxes))
    for row, logit, margin, box in zip(*columns, strict=True):
        if (name := names[row]) not in sightings:
            sightings[name] = Sighting(name, round(logit, 3), round(margin, 3), [])
        if len(sightings[name].boxes) < _MOST_BOXES:
            sightings[name].boxes.append(box)
    return sightings
