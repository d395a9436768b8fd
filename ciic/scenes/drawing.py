"""What each object class looks like."""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

Colour = tuple[int, int, int]


class Shape(NamedTuple):
    """A Pillow shape on a 100 x 100 square, in the object's own colour unless it has one."""

    shape: str
    points: Sequence[int]
    colour: Colour | None = None


_DARK, _LIGHT = (45, 40, 40), (255, 250, 235)

# COCO's class names, so that tools made for COCO's objects apply.
SHAPES = {
    "cake": [
        Shape("rectangle", (4, 58, 96, 94)),
        Shape("rectangle", (22, 30, 78, 58)),
        Shape("rectangle", (4, 70, 96, 78), _LIGHT),
        Shape("rectangle", (46, 6, 54, 30), _DARK),
    ],
    "fork": [
        *(Shape("rectangle", (x, 0, x + 9, 36)) for x in (24, 45, 67)),
        Shape("polygon", (24, 34, 76, 34, 70, 48, 30, 48)),
        Shape("rectangle", (44, 46, 56, 100)),
    ],
    "spoon": [Shape("ellipse", (28, 0, 72, 50)), Shape("rectangle", (44, 46, 56, 100))],
    "cup": [
        Shape("ellipse", (56, 30, 100, 74)),
        Shape("ellipse", (66, 41, 89, 63), _LIGHT),
        Shape("polygon", (2, 16, 74, 16, 66, 88, 10, 88)),
    ],
    "bottle": [
        Shape("polygon", (42, 0, 58, 0, 58, 26, 74, 42, 74, 100, 26, 100, 26, 42, 42, 26)),
        Shape("rectangle", (32, 58, 68, 80), _LIGHT),
    ],
    "clock": [
        Shape("ellipse", (2, 2, 98, 98)),
        Shape("ellipse", (16, 16, 84, 84), _LIGHT),
        Shape("polygon", (46, 24, 54, 24, 54, 46, 72, 46, 72, 54, 46, 54), _DARK),
    ],
    "kite": [
        Shape("polygon", (50, 0, 88, 36, 50, 100, 12, 36)),
        Shape("rectangle", (48, 4, 52, 94), _DARK),
        Shape("rectangle", (16, 34, 84, 38), _DARK),
    ],
    "umbrella": [
        Shape("rectangle", (46, 40, 54, 98), _DARK),
        Shape("rectangle", (30, 90, 54, 98), _DARK),
        Shape("polygon", (0, 50, 8, 26, 26, 8, 50, 2, 74, 8, 92, 26, 100, 50)),
    ],
    "car": [
        Shape("polygon", (0, 44, 20, 44, 30, 20, 68, 20, 80, 44, 100, 48, 100, 70, 0, 70)),
        Shape("rectangle", (36, 27, 64, 43), _LIGHT),
        Shape("ellipse", (12, 58, 36, 82), _DARK),
        Shape("ellipse", (64, 58, 88, 82), _DARK),
    ],
    "apple": [
        Shape("rectangle", (46, 2, 54, 30), _DARK),
        Shape("ellipse", (6, 22, 64, 98)),
        Shape("ellipse", (36, 22, 94, 98)),
    ],
}

_HEAD = Shape("ellipse", (37, 0, 63, 26))
_LEGS = [Shape("rectangle", (x, 58, x + 10, 100)) for x in (36, 54)]
_BIRD = [
    Shape("ellipse", (14, 38, 78, 68)),
    Shape("ellipse", (64, 26, 90, 50)),
    Shape("polygon", (86, 32, 100, 39, 86, 45)),
    Shape("polygon", (0, 40, 26, 48, 22, 60, 0, 58)),
]

# Attributes and actions. Their boxes say only "person" and "bird".
FIGURES = {
    "man": [_HEAD, *_LEGS, Shape("rectangle", (26, 27, 74, 62))],
    "woman": [_HEAD, *_LEGS, Shape("polygon", (42, 27, 58, 27, 82, 76, 18, 76))],
    "flying": [*_BIRD, Shape("polygon", (34, 46, 20, 2, 44, 10, 62, 46))],
    "standing": [*_BIRD, *(Shape("rectangle", (x, 62, x + 7, 98)) for x in (34, 52))],
}

COLOURS: dict[str, Colour] = {
    "red": (215, 45, 45),
    "green": (45, 160, 70),
    "blue": (45, 90, 215),
    "yellow": (230, 190, 20),
    "purple": (140, 60, 185),
    "pink": (245, 120, 185),
    "brown": (130, 80, 40),
}


def paint(parts: Sequence[Shape], colour: Colour) -> Image.Image:
    """On a transparent ground. Drawn large and scaled down later, as Pillow does not smooth."""
    sprite = Image.new("RGBA", (101, 101), (*colour, 0))
    pen = ImageDraw.Draw(sprite)
    for part in parts:
        getattr(pen, part.shape)(list(part.points), fill=part.colour or colour)
    return sprite


def finish(sprite: Image.Image, size: int, angle: float) -> Image.Image:
    """Turned, cropped to its box, and about `size` pixels long."""
    sprite = sprite.rotate(angle, Image.Resampling.BILINEAR, expand=True)
    sprite = sprite.crop(sprite.getbbox())
    sprite.thumbnail((size, size))
    return sprite
