"""Boxes in COCO's instances format."""

import math
from pathlib import Path
from typing import Any

from captioner.data.fields import field, id_field
from captioner.errors import InputError
from captioner.storage.reading import read_json

from .images import Box, BoxedImage, BoxFile

# The key in "info" that names the model which drew the boxes.
MODEL_LABELLED = "model_labelled"


def _entries(data: Any, key: str, path: Path) -> list[tuple[str, Any]]:
    return [(f"{path}, {key}[{n}]", e) for n, e in enumerate(field(data, key, list, str(path)))]


def _without_polygons(entry: dict[str, Any]) -> dict[str, Any]:
    # They are most of COCO's files, and would take gigabytes.
    entry.pop("segmentation", None)
    return entry


def read_coco(path: Path, boxes: bool) -> BoxFile:
    data = read_json(path, _without_polygons)
    names, above = dict[str, str](), set[str]()
    for where, entry in _entries(data, "categories", path):
        key, name = id_field(entry, "id", where), field(entry, "name", str, where)
        if names.setdefault(key, name) != name:
            raise InputError(f"{where}: id {key} is also that of {names[key]!r}. Renumber one.")
        if entry.get("supercategory") != name:
            above.add(str(entry.get("supercategory")))
    # Numeric order, as detectron2 numbers classes.
    labels = {key: k for k, key in enumerate(sorted(names, key=lambda key: (len(key), key)))}
    images: dict[str, BoxedImage] = {}
    for where, entry in _entries(data, "images", path):
        image_id = id_field(entry, "id", where)
        if image_id in images:
            raise InputError(f"{where}: id {image_id} is repeated. Keep one entry.")
        file = field(entry, "file_name", str, where) if "file_name" in entry else ""
        size = _size(entry, where) if boxes else (0, 0)
        images[image_id] = BoxedImage(image_id, file.replace("\\", "/"), size, [], str(path))
    for where, entry in _entries(data, "annotations", path):
        image_id, category = (
            id_field(entry, "image_id", where),
            id_field(entry, "category_id", where),
        )
        if image_id not in images:
            raise InputError(f"{where}: image_id {image_id} is not in 'images'. Add or remove it.")
        if category not in labels:
            raise InputError(f"{where}: category_id {category} is not in 'categories'. Add it.")
        box, crowd = _box(entry, where) if boxes else (), entry.get("iscrowd") in (1, "1")
        images[image_id].boxes.append(Box(box, labels[category], crowd))
    parents = frozenset(label for key, label in labels.items() if names[key] in above)
    info = data.get("info")
    model = str(info.get(MODEL_LABELLED) or "") if isinstance(info, dict) else ""
    return BoxFile([names[key] for key in labels], list(images.values()), parents, model)


def _size(entry: Any, where: str) -> tuple[int, int]:
    width, height = (field(entry, key, (int, float), where) for key in ("width", "height"))
    if not (0 < width < math.inf and 0 < height < math.inf):
        raise InputError(f"{where}: {width} x {height} is not a photo's size.")
    return int(width), int(height)


def _box(entry: Any, where: str) -> tuple[float, ...]:
    box = field(entry, "bbox", list, where)
    numeric = all(isinstance(value, int | float) and math.isfinite(value) for value in box)
    if len(box) != 4 or not numeric or min(box[2:]) < 0:
        raise InputError(f"{where}: 'bbox' must be [x, y, width, height], not {box!r:.60}.")
    return tuple(map(float, box))
