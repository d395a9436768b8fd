"""What a detector sees of each class in a photo, and the chance that a named object is there."""

import functools
import hashlib
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from captioner.objects.classes import coco_classes
from captioner.objects.finder import MentionFinder
from captioner.objects.words import plain
from captioner.storage.cache import cache_folder
from captioner.storage.digests import file_digest, value_digest
from captioner.storage.memo import Memo

from ..views.photos import UnreadablePhoto, load_photo
from ..views.pixels import to_pixels
from .detectors import DEFAULT, DEFAULT_SIDE, Candidates, find_detector, open_detector

Photo = str | Path | Image.Image
# A logistic regression on `Sighting.signs`, and its bias. benchmarks/verification.py fits it.
CALIBRATION = (1.06, 0.62, 1.0, 3.38)
# The share of named objects that those probabilities take to be there, before the detector looks.
CALIBRATION_SHARE = 0.869
_LEAST_SCORE, _MOST_OVERLAP, _MOST_BOXES = 0.05, 0.4, 20


class Sighting(NamedTuple):
    name: str
    # Of the best box, and how far that is below the same box's best COCO class.
    logit: float
    margin: float
    # A score and XYXY in pixels, for the best box and then for any other likely one.
    boxes: list[list[float]]

    def signs(self) -> tuple[float, ...]:
        # Captioners invent people less often than things.
        return self.logit, self.margin, float(self.name == "person")


class Seen(NamedTuple):
    size: tuple[int, int]
    # Without the classes that the detector does not know.
    classes: dict[str, Sighting]


class Looker:
    """A detector with a memory: a photo passes through it again only for a new kind of object."""

    def __init__(self, name: str | None = None, device: str = "auto") -> None:
        self.frozen = find_detector(name, device)
        self.identity = self.frozen.identity
        self.calibrated = self.frozen.files.name == DEFAULT
        finder = MentionFinder(coco_classes())
        self.class_of = lambda name: finder.words.get(plain(name)) or plain(name)
        self.coco: dict[str, list[str]] = {name: [] for name in coco_classes()}
        for word, named in sorted(finder.words.items()):
            self.coco[named].append(word)
        version = value_digest(
            [self.frozen.files.stamp(), str(self.frozen.dtype), DEFAULT_SIDE, self.coco]
        )
        self.memo = Memo(cache_folder("sightings") / f"{version[:16]}.sqlite")

    @functools.cached_property
    def detector(self) -> Any:
        return open_detector(self.frozen, self.memo)

    def __call__(self, photo: Photo, names: Iterable[str] = ()) -> Seen:
        """COCO's classes, and those of `names`."""
        classes = {name: [name] for name in names} | self.coco
        digest = _digest(photo)

        def look(keys: list[str]) -> list[Any]:
            image = Image.fromarray(
                to_pixels(photo) if isinstance(photo, Image.Image) else load_photo(photo)
            )
            found = _sightings(self.detector(image, classes), list(self.coco), image.size)
            coco = {"size": image.size, "classes": [found[n] for n in self.coco if n in found]}
            return [found.get(key.partition(" ")[2]) if " " in key else coco for key in keys]

        others = [f"{digest} {name}" for name in classes if name not in self.coco]
        coco, *rest = self.memo([digest, *others], look)
        sightings = [Sighting(*each) for each in (*coco["classes"], *rest) if each]
        return Seen(tuple(coco["size"]), {each.name: each for each in sightings})

    def probability(self, sighting: Sighting) -> float:
        """That an object is there, given that a caption names it. Other detectors' own score."""
        if not self.calibrated:
            return sighting.boxes[0][0]
        logit = sum(w * x for w, x in zip(CALIBRATION, (*sighting.signs(), 1), strict=True))
        return 1 / (1 + math.exp(min(50, -logit)))


def _digest(photo: Photo) -> str:
    if isinstance(photo, Image.Image):
        pixels = to_pixels(photo)
        return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()
    try:
        return file_digest(Path(photo))
    except OSError as error:
        raise UnreadablePhoto(f"{photo}: cannot be read ({error.strerror}).") from error


def _sightings(found: Candidates, coco: list[str], size: tuple[int, int]) -> dict[str, Sighting]:
    import torch
    from torchvision.ops import nms

    boxes, known = found.boxes * torch.tensor(2 * size), [n for n in coco if n in found.logits]
    rivals = torch.stack([found.logits[name] for name in known]).amax(dim=0) if known else None
    sightings = {}
    for name, logits in found.logits.items():
        scores, best = logits.sigmoid(), int(logits.argmax())
        likely = (scores >= min(_LEAST_SCORE, float(scores[best]))).nonzero()[:, 0]
        kept = likely[nms(boxes[likely], scores[likely], _MOST_OVERLAP)[:_MOST_BOXES]]
        rows = [
            [round(float(scores[k]), 4), *(round(v, 1) for v in boxes[k].tolist())] for k in kept
        ]
        margin = 0.0 if rivals is None else min(0.0, float(logits[best] - rivals[best]))
        sightings[name] = Sighting(name, round(float(logits[best]), 3), round(margin, 3), rows)
    return sightings
