"""An uploaded photo, and the regions of it that can be switched off."""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from PIL import Image, ImageDraw, ImageFont

from captioner.errors import InputError
from captioner.generation.decoding import Decoding
from captioner.metrics.tables import Table
from captioner.storage.writing import write_text

from ..captioning.describing import Describer
from ..captioning.photo_captioner import PhotoCaptioner
from ..captioning.rows import COLUMNS, Row
from ..hallucination.audit.cases import Features
from ..hallucination.audit.objects import Object, blank, detected_objects
from ..views.photos import Pixels, load_photo

_GRID = [
    Object(f"{row} {column}", (x / 3, y / 3, (x + 1) / 3, (y + 1) / 3))
    for y, row in enumerate(("top", "middle", "bottom"))
    for x, column in enumerate(("left", "centre", "right"))
]
_MOST_REMEMBERED = 32
# In seconds: how often Gradio removes uploads, and from what age.
FORGET = (3600, 3600)
_SIDE, _ON, _OFF = 640, "#0072b2", "#777777"


@dataclass(frozen=True)
class Upload:
    pixels: Pixels
    regions: list[Object]
    # By the regions switched off. A change of the decoding options then extracts nothing.
    _features: dict[frozenset[int], Features] = field(default_factory=dict, compare=False)

    @classmethod
    def open(cls, captioner: PhotoCaptioner, path: str) -> Self:
        """The regions are the detector's objects, or a grid where there are none."""
        try:
            pixels = load_photo(path)
        except InputError as error:
            # Where the server keeps uploads is none of a visitor's business.
            raise InputError(str(error).replace(path, Path(path).name)) from error
        (views,), found = captioner.regions([pixels]), []
        if "iod" in views:
            found = detected_objects(views["iod"], captioner.views["iod"].provenance.class_names)
        return cls(pixels, found or _GRID, {frozenset(): captioner.features(views)})

    def features(self, captioner: PhotoCaptioner, off: Collection[int]) -> Features:
        """The features of the photo with the regions `off` blanked."""
        if (key := frozenset(off)) not in self._features:
            if len(self._features) > _MOST_REMEMBERED:
                del self._features[next(filter(None, self._features))]
            self._features[key] = captioner.features(captioner.regions([self.without(off)])[0])
        return self._features[key]

    def without(self, off: Collection[int]) -> Pixels:
        if self.regions is _GRID:
            # Cells are equal, so none is to be spared as the smaller.
            return blank(self.pixels, [_GRID[k] for k in off], range(len(off)))
        return blank(self.pixels, self.regions, off)

    def outlined(self, pixels: Pixels, off: Collection[int]) -> Image.Image:
        picture, scale = Image.fromarray(pixels), _SIDE / max(pixels.shape[:2])
        size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
        picture = picture.resize(size)
        pen, font = ImageDraw.Draw(picture), ImageFont.load_default(20)
        for index, region in enumerate(self.regions):
            box = [part * side for part, side in zip(region.box, 2 * size, strict=True)]
            colour, corner = _OFF if index in off else _ON, (box[0], box[1])
            pen.rectangle(box, outline=colour, width=2)
            right = corner[0] + pen.textlength(f" {index + 1} ", font)
            pen.rectangle([*corner, right, corner[1] + 24], colour)
            pen.text(corner, f" {index + 1} ", "white", font)
        return picture


def caption_uploads(
    captioner: PhotoCaptioner,
    paths: Sequence[str],
    names: Sequence[str],
    decoding: Decoding,
    cache: Path,
) -> tuple[list[Row], str]:
    """Their rows under their own names, and the path of those as CSV."""
    # What a seed draws depends on the batch, and the page shows each photo alone.
    batches = [[path] for path in paths] if decoding.samples else [list(paths)]
    rows = [row for batch in batches for row in Describer(captioner, decoding).files(batch)]
    return as_download(rows, paths, names, cache)


def as_download(
    rows: list[Row], paths: Sequence[str], names: Sequence[str], cache: Path
) -> tuple[list[Row], str]:
    for row, path, name in zip(rows, paths, names, strict=True):
        row["file"] = name
        if "error" in row:
            row["error"] = row["error"].replace(path, row["file"])
    cells = [[row.get(name, "") for name in COLUMNS] for row in rows]
    file = cache / uuid.uuid4().hex / "captions.csv"
    write_text(file, Table(COLUMNS, cells).render("csv"))
    return rows, str(file)
