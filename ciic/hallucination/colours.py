"""The basic colours: their words, and how much of a part of a photo has each."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

# Ranges of hue in degrees, saturation and brightness. They overlap, as people's names do.
_RANGES = {
    "black": ((0, 360), (0, 1), (0, 0.27)),
    "white": ((0, 360), (0, 0.22), (0.62, 1)),
    "gray": ((0, 360), (0, 0.2), (0.25, 0.8)),
    "red": ((338, 15), (0.42, 1), (0.22, 1)),
    "orange": ((10, 42), (0.5, 1), (0.5, 1)),
    "brown": ((5, 50), (0.15, 1), (0.15, 0.8)),
    "yellow": ((36, 70), (0.35, 1), (0.45, 1)),
    "green": ((60, 180), (0.17, 1), (0.15, 1)),
    "blue": ((178, 255), (0.22, 1), (0.2, 1)),
    "purple": ((248, 325), (0.17, 1), (0.2, 1)),
    "pink": ((295, 10), (0.14, 0.7), (0.55, 1)),
}
BASIC = tuple(_RANGES)
WORDS = {name: name for name in BASIC} | {"grey": "gray", "silver": "gray", "violet": "purple"}
WORDS |= {"beige": "brown", "tan": "brown", "gold": "yellow", "maroon": "red", "navy": "blue"}
_SIDE = 160


class ColourMap:
    def __init__(self, photo: Image.Image) -> None:
        small = np.asarray(photo.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).convert("HSV"))
        channels = (small * np.array([360 / 255, 1 / 255, 1 / 255])).transpose(2, 0, 1)

        def within(values: np.ndarray, low: float, high: float) -> np.ndarray:
            above, below = values >= low, values <= high + 1e-6
            return above & below if low < high else above | below

        self.masks = np.stack(
            [
                np.all([within(c, *ends) for c, ends in zip(channels, each, strict=True)], axis=0)
                for each in _RANGES.values()
            ]
        )

    def shares(self, box: Sequence[float]) -> np.ndarray:
        """By `BASIC`, within XYXY as parts of the photo's sides."""
        left, top, right, bottom = (min(_SIDE - 1, int(edge * _SIDE)) for edge in box)
        shares: np.ndarray = self.masks[:, top : bottom + 1, left : right + 1].mean(axis=(1, 2))
        return shares
