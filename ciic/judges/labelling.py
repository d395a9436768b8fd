"""Model-labelled boxes in COCO format, for users who have none."""

import hashlib
import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torchvision.ops import nms
from tqdm import tqdm

from captioner.data.images import UNUSED
from captioner.data.results import is_integer
from captioner.errors import InputError, listing

from ..cleaning.claims.reading import Reader
from ..formats.annotations import photo_folder, read_caption_file
from ..formats.boxes.coco import MODEL_LABELLED
from ..formats.matching import photo_key
from ..objects.classes import coco_classes
from ..objects.nouns import everyday_nouns
from ..views.photos import UnreadablePhoto, find_photos, locate_photos
from .sightings import CachedDetector, Seen

logger = logging.getLogger(__name__)

# Two classes' boxes that overlap this much are one object.
_SAME_OBJECT = 0.8


class ToLabel(NamedTuple):
    id: str
    file: str
    # The classes that its captions name. Each gets its best box, whatever the score.
    named: Collection[str] = ()


def photos_in(folder: Path) -> list[ToLabel]:
    files = [path.relative_to(folder).as_posix() for path in find_photos(folder)]
    return list(map(ToLabel, _ids_for(files), files))


def _ids_for(files: Sequence[str]) -> list[str]:
    """The number that a photo is called by, or else one too large to be taken for another's."""
    numbers = [re.sub(r"^0+(?=\d+$)", "", photo_key(file)) for file in files]
    counts = Counter(numbers)
    return [
        number
        if is_integer(number) and counts[number] == 1
        else str(10**14 + int(hashlib.sha256(os.fsencode(file)).hexdigest(), 16) % (9 * 10**14))
        for file, number in zip(files, numbers, strict=True)
    ]


def captioned_photos(captions: Path, folder: Path | None) -> tuple[list[ToLabel], list[str], Path]:
    """Its photos, the classes that its captions name, and the photos' folder."""
    read = read_caption_file(captions)
    images = [image for image in read.images if image.split != UNUSED]
    paths = locate_photos(images, folder := photo_folder(read, captions, folder))
    boxable = {*coco_classes(), *(noun.name for noun in everyday_nouns() if noun.boxable)}
    readings = Reader()(text for image in images for text in image.captions)
    named = [
        {c.name for _ in image.captions for c in next(readings).claims if c.name in boxable}
        for image in tqdm(images, "reading captions", unit="photo", delay=5)
    ]
    # A class in under 1 of 200 photos would get mostly false boxes.
    counts = Counter(name for names in named for name in names)
    classes = sorted(name for name, count in counts.items() if count >= len(images) / 200)
    if not classes:
        raise InputError(f"{captions}: names no object that is known here. Give --classes.")
    files = [paths[image.id].relative_to(folder).as_posix() for image in images]
    ids = list(paths) if all(map(is_integer, paths)) else _ids_for(files)
    return list(map(ToLabel, ids, files, named)), classes, folder


def label(
    folder: Path,
    photos: Sequence[ToLabel],
    classes: Sequence[str],
    detector: CachedDetector,
    threshold: float,
) -> tuple[dict[str, Any], list[InputError]]:
    """The instances file, and the errors of the photos that it leaves out."""
    queries = {name: " ".join(name.lower().replace("_", " ").split()) for name in classes}
    images, boxes, errors = list[Any](), list[Any](), list[InputError]()
    for photo in tqdm(photos, "labelling", unit="photo", delay=2):
        try:
            seen = detector(folder / photo.file, queries.values())
        except UnreadablePhoto as error:
            errors.append(error)
            continue
        if unknown := [name for name, query in queries.items() if query not in seen.classes]:
            raise InputError(f"{detector.identity}: does not know {listing(unknown)}. Use OWL-ViT.")
        width, height = seen.size
        images.append(
            {"id": int(photo.id), "file_name": photo.file, "width": width, "height": height}
        )
        for category, score, left, top, right, bottom in _boxes(
            seen, queries, photo.named, threshold
        ):
            w, h = round(right - left, 1), round(bottom - top, 1)
            box = {"bbox": [left, top, w, h], "area": round(w * h, 1), "iscrowd": 0, "score": score}
            boxes.append(
                {"id": len(boxes) + 1, "image_id": int(photo.id), "category_id": category} | box
            )
    categories = [{"id": k, "name": name} for k, name in enumerate(classes, 1)]
    found = {box["category_id"] for box in boxes}
    if absent := [name for k, name in enumerate(classes, 1) if k not in found]:
        logger.warning("No box for %s. Try other words, or a lower --threshold.", listing(absent))
    model = detector.identity
    info = {
        "description": f"Model-labelled by {model}, at scores from {threshold}.",
        MODEL_LABELLED: model,
    }
    return {"info": info, "images": images, "annotations": boxes, "categories": categories}, errors


def _boxes(
    seen: Seen, queries: Mapping[str, str], named: Collection[str], threshold: float
) -> list[Any]:
    """Rows of a category, a score and XYXY."""
    rows = [
        [category, *box]
        for category, (name, query) in enumerate(queries.items(), 1)
        for place, box in enumerate(seen.classes[query].boxes)
        if (box[0] >= threshold or (name in named and not place))
        and min(box[3] - box[1], box[4] - box[2]) >= 1
    ]
    table = torch.tensor(rows, dtype=torch.float32).view(-1, 6)
    return [rows[k] for k in sorted(nms(table[:, 2:], table[:, 1], _SAME_OBJECT).tolist())]
