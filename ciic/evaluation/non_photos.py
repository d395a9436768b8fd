"""Blanks, noise and pages of text. A val split has none, and a model is sure of them too."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..views.photos import Pixels

_EACH, _PAGES = 10, 28
_FONTS = (
    "DejaVuSans",
    "STIXGeneral",
    "DejaVuSansMono",
    "DejaVuSerif",
    "cmr10",
    "DejaVuSans-Bold",
    "cmss10",
)


def non_photos(captions: Sequence[str]) -> Iterator[Pixels]:
    """An encoder reads pages, so some hold `captions`, and the others Python's manual."""
    random, manual = np.random.default_rng(0), " ".join(topics.values()).split(". ")
    for turn in range(_EACH):
        for draw in (_blank, _noise):
            yield draw(random, turn, int(random.integers(100, 700))).clip(0, 255).astype(np.uint8)
    for turn in range(_PAGES):
        yield _page(random, turn, manual if turn % 3 else captions)


def _blank(random: np.random.Generator, turn: int, side: int) -> np.ndarray:
    colour = (0, 255, 128)[turn] if turn < 3 else random.integers(256, size=3)
    shade = np.linspace(0, 90 * (turn % 4 == 3), side)[:, None, None]
    return np.asarray(colour + shade + random.normal(0, turn % 2, (side, side, 3)))


def _noise(random: np.random.Generator, turn: int, side: int) -> np.ndarray:
    shape = (side, side, 3 if turn % 4 else 1)
    values = random.uniform(0, 255, shape) if turn % 3 else random.normal(128, 9 * turn + 20, shape)
    return np.broadcast_to(values, (side, side, 3))


def _page(random: np.random.Generator, turn: int, sentences: Sequence[str]) -> Pixels:
    import matplotlib

    size, lines = int(7 * 6 ** random.random()), int(random.integers(6, 60))
    file = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{_FONTS[turn % len(_FONTS)]}.ttf")
    colours = [tuple(random.integers(low, low + 50, 3).tolist()) for low in (206, 0)]
    paper, ink = colours[:: -1 if turn % 4 == 3 else 1] if turn % 2 else ("white", "black")
    page = Image.new("RGB", (640, int(random.integers(400, 900))), paper)
    chosen = (sentences[k].capitalize() for k in random.integers(len(sentences), size=99))
    text = (". " if turn % 5 > 1 else ".\n").join(" ".join(each.split()) for each in chosen)
    rows = [row for part in text.split("\n") for row in textwrap.wrap(part, 1100 // size)]
    wrapped = "\n".join(rows[:lines])
    ImageDraw.Draw(page).text(
        (30, 30), wrapped, ink, ImageFont.truetype(file, size), spacing=size // 2
    )
    return np.array(page)
