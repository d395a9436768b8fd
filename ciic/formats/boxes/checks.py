"""Labels that cannot be true: boxes in another convention, and classes that are no objects."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from captioner.errors import InputError, listing

from .images import RELATIVE, BoxedImage, BoxFile

logger = logging.getLogger(__name__)

_NO_OBJECTS = ("background", "bg", "ignore", "n/a", "unlabeled", "unlabelled", "void")
# A box may overhang by this part of the photo, and this share of the boxes by more.
_SLACK, _MOST_OUTSIDE = 0.05, 0.2
# With fewer, boxes that all lie in the first 100 pixels may do so by chance.
_ENOUGH = 10


class WrongBoxes(InputError):
    """The file is well formed, but its boxes cannot be what they claim."""


def check_convention(images: Sequence[BoxedImage], source: object) -> None:
    rows = [(*b.xywh, *i.size) for i in images if i.size != RELATIVE for b in i.boxes]
    if not rows:
        return
    corner, sides, photo = np.hsplit(np.array(rows), 3)
    slack, count = _SLACK * photo + 1, len(rows)
    if not sides.any():
        raise WrongBoxes(
            f"{source}: all {count} boxes are empty, with no width or height. Export them again."
        )
    outside = ((corner + sides > photo + slack) | (corner < -slack)).any(axis=1)
    as_corners = (sides >= corner) & (sides <= photo + slack)
    as_centres = (corner - sides / 2 >= -slack) & (corner + sides / 2 <= photo + slack)
    fault = f"{outside.sum()} of its {count} boxes reach outside their photos"
    if (small := (np.hstack([corner, sides]) <= 1.01).all(axis=1).sum()) > _MOST_OUTSIDE * count:
        some = "all" if small == count else f"{small} of its"
        fault = f"{some} {count} boxes are under one pixel"
        cause = "look like fractions of the photo"
    elif count >= _ENOUGH and (corner + sides <= 101).all() and np.median(photo) >= 300:
        fault, cause = f"all {count} boxes lie in the first 100 pixels", "look like percentages"
    elif outside.any() and as_corners.all() and (count >= _ENOUGH or outside.mean() > 0.2):
        cause = "look like [left, top, right, bottom]"
    elif outside.mean() > _MOST_OUTSIDE / 4 and as_centres.all():
        cause = "look as if x and y were their centres"
    elif outside.mean() > _MOST_OUTSIDE:
        cause = "may be of larger or turned photos, or have x and y swapped"
    else:
        return
    raise WrongBoxes(
        f"{source}: {fault}, so they {cause}. Give each as [x, y, width, height] in pixels, from "
        "the top left."
    )


def only_objects(found: BoxFile, source: object) -> BoxFile:
    """Without background classes, and parents that have no box of their own."""
    used = {box.label for image in found.images for box in image.boxes}
    gone = [
        label
        for label, name in enumerate(found.class_names)
        if name.strip("_ ").lower() in _NO_OBJECTS or label in found.parents - used
    ]
    if not gone:
        return found
    names = listing([found.class_names[label] for label in gone])
    logger.info("%s: left out the categories %s, which are no objects.", source, names)
    kept = [label for label in range(len(found.class_names)) if label not in gone]
    labels = {old: new for new, old in enumerate(kept)}
    images = [
        replace(i, boxes=[b._replace(label=labels[b.label]) for b in i.boxes if b.label in labels])
        for i in found.images
    ]
    return found._replace(class_names=[found.class_names[k] for k in kept], images=images)
