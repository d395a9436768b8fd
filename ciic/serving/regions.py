"""The regions of a photo that the live page can switch off."""

import io
from collections.abc import Collection, Sequence

from PIL import Image

from ..auditing.objects import Object, blank
from ..captioning.interface import Row
from ..report.rendering import data_uri
from ..views.photos import Pixels
from .endpoint import Endpoint, Query

GRID = [
    Object(f"{row} {column}", (x / 3, y / 3, (x + 1) / 3, (y + 1) / 3))
    for y, row in enumerate(("top", "middle", "bottom"))
    for x, column in enumerate(("left", "centre", "right"))
]
_SIDE = 960


def look(endpoint: Endpoint, photo: Pixels, query: Query) -> Row:
    """The detector's objects or a grid, and the picture and the row without those that are off."""
    regions = endpoint.captioner.objects(photo) or GRID
    off, row = [k for k in range(len(regions)) if ("off", str(k)) in query], None
    if off:
        photo = without(photo, regions, off)
        row = endpoint.caption(photo, [pair for pair in query if pair[0] != "off"])
    (picture := Image.fromarray(photo)).thumbnail((_SIDE, _SIDE))
    picture.save(encoded := io.BytesIO(), "JPEG", quality=85)
    return {"picture": data_uri("jpeg", encoded.getvalue()), "regions": regions, "row": row}


def without(photo: Pixels, regions: Sequence[Object], off: Collection[int]) -> Pixels:
    if regions is GRID:
        # Cells are equal, so none is to be spared as the smaller.
        return blank(photo, [GRID[k] for k in off], range(len(off)))
    return blank(photo, regions, off)
