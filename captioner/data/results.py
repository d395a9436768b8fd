"""COCO's results format: one caption for each image."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..storage.reading import read_json
from ..storage.writing import Target, write_json
from .fields import field, id_field
from .ids import identify, refuse_repeats
from .images import CaptionedImage, Photo, checked_caption
from .model_text import without_marks


def read_coco_results(path: Path, images: Sequence[CaptionedImage]) -> dict[str, str]:
    """Captions without special tokens, by the id that each photo has among `images`."""
    records, pairs = read_json(path), []
    if not isinstance(records, list):
        raise InputError(
            f'{path}: is no list of {{"image_id", "caption"}}. `ciic evaluate` reads other formats.'
        )
    for number, record in enumerate(records):
        where = f"{path}, record {number}"
        caption = checked_caption(field(record, "caption", str, where), where)
        pairs.append((Photo(id_field(record, "image_id", where)), without_marks(caption)))
    return by_image(pairs, images, path)


def by_image(
    pairs: Sequence[tuple[Photo, str]], images: Sequence[CaptionedImage], source: str | Path
) -> dict[str, str]:
    """A result that is none of `images` keeps its own name, which none of them has as its id."""
    photos, taken = [photo for photo, _ in pairs], {image.id for image in images}
    ids = [
        found or (f"{photo.id} ({photo.file or 'unmatched'})" if photo.id in taken else photo.id)
        for photo, found in zip(photos, identify(photos, images, source), strict=True)
    ]
    refuse_repeats(ids, source)
    return dict(zip(ids, (caption for _, caption in pairs), strict=True))


def as_records(results: Mapping[str, str]) -> list[dict[str, Any]]:
    """COCO's results format. Its tools match only integer ids."""
    return [
        {"image_id": int(i) if is_integer(i) else i, "caption": caption}
        for i, caption in results.items()
    ]


def write_results(path: Target, results: Mapping[str, str]) -> None:
    write_json(path, as_records(results))


def is_integer(image_id: str) -> bool:
    """Whether the id is the same after a trip through a JSON number, as "007" is not."""
    return re.fullmatch("0|[1-9][0-9]{0,14}", image_id) is not None
