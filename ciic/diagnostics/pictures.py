"""A few val photos with their captions, as pictures for TensorBoard."""

import contextlib
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from captioner.config import DataConfig
from captioner.data.images import CaptionedImage

_PHOTOS, _SIDE = 8, 224


def shown_images(val: Sequence[CaptionedImage]) -> Sequence[CaptionedImage]:
    return val[:: max(1, len(val) // _PHOTOS)][:_PHOTOS]


def pictures(
    data: DataConfig, images: Sequence[CaptionedImage], captions: Sequence[str]
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Each that has a readable photo, with its number. Training itself needs only features."""
    folder = Path(data.images) if data.images else Path(data.captions).parent
    for number, (image, caption) in enumerate(zip(images, captions, strict=True)):
        picture, path = Image.new("RGB", (2 * _SIDE, _SIDE), "white"), folder / image.file
        with contextlib.suppress(OSError, ValueError, Image.DecompressionBombError):
            if not path.is_file():
                continue
            with Image.open(path) as photo:
                photo.thumbnail((_SIDE, _SIDE))
                picture.paste(ImageOps.exif_transpose(photo).convert("RGB"))
            text = textwrap.fill(caption, 26)
            ImageDraw.Draw(picture).text((_SIDE + 8, 4), text, "black", font_size=16)
            yield number, np.asarray(picture)
