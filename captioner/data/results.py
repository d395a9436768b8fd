"""Result files: one caption for each image."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError, listing
from ..storage.outputs import Target
from ..storage.writing import write_json
from .annotations import CaptionedImage, read_images, refuse_repeats
from .captions.keys import USUAL, Keys
from .matching import Photo, identify


def read_results(
    path: str | Path, images: Sequence[CaptionedImage] = (), keys: Keys = USUAL
) -> dict[str, str]:
    """Captions by the id that each photo has among `images`."""
    return by_image(read_entries(Path(path), keys), images, Path(path))


def read_entries(path: Path, keys: Keys = USUAL) -> list[tuple[Photo, str]]:
    """Each result's photo, as the file names it, and its caption."""
    keys = replace(keys, role="results")
    if keys.questions:
        keys = replace(keys, photo=keys.photo or "question_id")
    images = read_images(path, keys)
    photos = [Photo(image.id, image.file) for image in images]
    if keys.questions:
        photos = _photos_asked_about([image.id for image in images], keys)
    pairs = [(photo, c) for photo, i in zip(photos, images, strict=True) for c in i.captions]
    if not pairs:
        raise InputError(f'{path}: holds no results. Give a list of {{"image_id", "caption"}}.')
    return pairs


def _photos_asked_about(ids: Sequence[str], keys: Keys) -> list[Photo]:
    assert keys.questions
    # Read as results whose "caption" is the question's id.
    asked = read_entries(keys.questions, Keys(caption=keys.photo, caption_is_id=True))
    refuse_repeats([question for _, question in asked], keys.questions)
    photos = {question: photo for photo, question in asked}
    if unknown := [question for question in ids if question not in photos]:
        raise InputError(
            f"{keys.questions}: has no {keys.photo} {listing(unknown)}. Check the path."
        )
    return [photos[question] for question in ids]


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
