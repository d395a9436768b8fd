"""The objects among a detector's regions, as records and drawn on their photo."""

import colorsys
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont

from captioner.data.store import Regions

from .photos import Pixels

_LONGEST_SIDE, _MOST_OVERLAP = 1600, 0.5


def confident(regions: Regions, least_score: float, most_overlap: float) -> list[int]:
    """The rows of a detector's sure regions, best first, after non-maximum suppression."""
    from torchvision.ops import nms

    assert regions.scores is not None
    boxes, scores = (torch.tensor(each).float() for each in (regions.boxes, regions.scores))
    return [k for k in nms(boxes, scores, most_overlap).tolist() if scores[k] >= least_score]


def objects_in(
    regions: Regions, class_names: Sequence[str], least_score: float
) -> list[dict[str, Any]]:
    assert regions.scores is not None
    assert regions.labels is not None
    return [
        {
            "class": class_names[regions.labels[k]],
            "score": round(float(regions.scores[k]), 3),
            "box": [round(side, 1) for side in regions.boxes[k].tolist()],
        }
        for k in confident(regions, least_score, _MOST_OVERLAP)
    ]


def draw_objects(photo: Pixels, objects: Sequence[dict[str, Any]]) -> Image.Image:
    """Those of `objects_in`. A large photo is scaled down."""
    picture = Image.fromarray(photo)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    pen, scale = ImageDraw.Draw(picture), picture.width / photo.shape[1]
    font = ImageFont.load_default(size := max(11, max(picture.size) // 45))
    for each in reversed(objects):
        left, top, right, bottom = (scale * side for side in each["box"])
        hue, label = (
            zlib.crc32(each["class"].encode()) / 2**32,
            f"{each['class']} {each['score']:.2f}",
        )
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1))
        pen.rectangle((left, top, right, bottom), outline=colour, width=max(1, size // 6))
        corner = max(0, min(left, picture.width - font.getlength(label))), max(0, top - size)
        pen.rectangle(pen.textbbox(corner, label, font), fill=colour)
        pen.text(corner, label, "black", font)
    return picture
