"""A photo's objects, and their removal from its pixels or its regions."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from captioner.data.store import Regions
from captioner.errors import InputError

from ..formats.instances import BoxedImage
from ..grounded.objects import owners
from ..views.drawing import confident
from ..views.photos import Pixels

Array = NDArray[Any]

_LEAST_SCORE, _MOST_OVERLAP, _MOST_DETECTIONS = 0.3, 0.3, 12
# Outlines are soft and detections inexact, so blanking reaches this part of the photo further.
_MARGIN = 0.01


class Object(NamedTuple):
    name: str
    # XYXY, as parts of the photo's sides.
    box: tuple[float, ...]

    def area(self) -> float:
        return (self.box[2] - self.box[0]) * (self.box[3] - self.box[1])

    def window(self, pixels: Pixels, margin: float = 0.0) -> tuple[slice, slice]:
        """Its rows and columns."""
        sides = np.array(pixels.shape[1::-1])
        low, high = np.add(self.box, [-margin, -margin, margin, margin]).reshape(2, 2).clip(0, 1)
        (x, y), (right, bottom) = np.floor(low * sides), np.ceil(high * sides)
        return slice(int(y), int(bottom)), slice(int(x), int(right))


def labelled_objects(image: BoxedImage, class_names: Sequence[str]) -> list[Object]:
    return [
        _scaled(class_names[label], (x, y, x + w, y + h), image.size)
        for (x, y, w, h), label, _ in image.boxes
    ]


def detected_objects(regions: Regions, class_names: Sequence[str]) -> list[Object]:
    """The detector's confident regions, after non-maximum suppression."""
    assert regions.labels is not None
    kept = confident(regions, _LEAST_SCORE, _MOST_OVERLAP)
    return [
        _scaled(class_names[regions.labels[k]], regions.boxes[k], regions.size)
        for k in kept[:_MOST_DETECTIONS]
    ]


def given_objects(boxes: Mapping[str, Sequence[Sequence[float]]], pixels: Pixels) -> list[Object]:
    """From XYXY boxes in pixels, by class."""
    for name, found in boxes.items():
        try:
            array = np.array(found, float).reshape(len(found), 4)
            sound = bool(np.isfinite(array).all() and (array[:, :2] < array[:, 2:]).all())
        except (TypeError, ValueError):
            sound = False
        if not sound:
            raise InputError(f"The boxes of {name!r} must be a list of [left, top, right, bottom].")
    return [_scaled(name, box, pixels.shape[1::-1]) for name in boxes for box in boxes[name]]


def _scaled(name: str, box: Sequence[float], size: Sequence[int]) -> Object:
    return Object(name, tuple(np.divide(box, np.tile(size, 2)).tolist()))


def blank(
    pixels: Pixels,
    objects: Sequence[Object],
    gone: Collection[int],
    stand_in: Image.Image | None = None,
) -> Pixels:
    """These objects' boxes, each filled with the median colour around it, or with `stand_in`.

    Smaller objects inside a box are spared, as a fork is when its table goes.
    """
    result = pixels.copy()
    for thing in sorted((objects[index] for index in gone), key=Object.area, reverse=True):
        covered, around = np.zeros((2, *pixels.shape[:2]), bool)
        around[thing.window(pixels, 3 * _MARGIN)] = covered[thing.window(pixels, _MARGIN)] = True
        around &= ~covered
        colour = np.median(result[around], axis=0) if around.any() else pixels.mean(axis=(0, 1))
        for index, other in enumerate(objects):
            if index not in gone and other.area() < thing.area():
                covered[other.window(pixels)] = False
        result[covered] = colour
        if stand_in and (inside := covered[window := thing.window(pixels)]).size:
            result[window][inside] = np.array(stand_in.resize(inside.shape[::-1]))[inside]
    return result


def drop(features: Array, places: Array, objects: Sequence[Object], gone: Collection[int]) -> Array:
    """Remove the regions of the objects `gone`. If none is left, return one region of zeros."""
    owner = owners(places, np.array([thing.box for thing in objects]), np.arange(len(objects)))
    kept: Array = features[~np.isin(owner, list(gone))]
    return kept if len(kept) else np.zeros_like(features[:1])
