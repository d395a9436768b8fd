"""Object boxes in COCO format, joined to the images of a caption file."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from ..storage.reading import read_json
from .annotations import CaptionedImage
from .fields import field, id_field


class Box(NamedTuple):
    xywh: tuple[float, ...]
    label: int
    crowd: bool


@dataclass(frozen=True, slots=True)
class BoxedImage:
    id: str
    file: str
    size: tuple[int, int]
    boxes: list[Box]


@dataclass(frozen=True)
class Instances:
    class_names: list[str]
    images: list[BoxedImage]

    def match(self, captioned: Sequence[CaptionedImage]) -> dict[str, BoxedImage]:
        """The boxes of each captioned image, by its id.

        File names decide, since two tools may number the same photos differently. Ids serve
        only where no name agrees, as between COCO's 2014 and 2017 files.
        """
        by_path = {image.file: image for image in self.images if image.file}
        names = Counter(_name(image.file) for image in self.images if image.file)
        wanted = Counter(_name(image.file) for image in captioned)
        by_name = {n: i for i in self.images if names[n := _name(i.file)] == 1 and wanted[n] == 1}
        matched = {i.id: by_path.get(i.file) or by_name.get(_name(i.file)) for i in captioned}
        if not any(matched.values()):
            by_id = {image.id: image for image in self.images}
            matched = {image.id: by_id.get(image.id) for image in captioned}
        return {image_id: image for image_id, image in matched.items() if image}

    def objects(self, captioned: Sequence[CaptionedImage]) -> dict[str, list[str]]:
        """The class of each object in each captioned image, by its id."""
        return {
            image_id: [self.class_names[box.label] for box in image.boxes]
            for image_id, image in self.match(captioned).items()
        }


def read_instances(path: str | Path, *, boxes: bool = True) -> Instances:
    """Read a COCO instances file, or every `instances_*.json` in a folder.

    Without `boxes` only the classes are read, so the file needs no boxes, sizes or file names.
    """
    path = Path(path)
    files = sorted(path.glob("instances_*.json")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path}: holds no instances_*.json. Give the file of boxes itself.")
    parts = [_read_file(file, boxes) for file in files]
    for file, part in zip(files, parts, strict=True):
        if part.class_names != parts[0].class_names:
            raise InputError(f"{file}: its categories differ from those of {files[0]}.")
    return Instances(parts[0].class_names, [image for part in parts for image in part.images])


def _name(file: str) -> str:
    return file.rpartition("/")[2]


def _entries(data: Any, key: str, path: Path) -> list[tuple[str, Any]]:
    return [(f"{path}, {key}[{n}]", e) for n, e in enumerate(field(data, key, list, str(path)))]


def _without_polygons(entry: dict[str, Any]) -> dict[str, Any]:
    # They are most of COCO's files, and would take gigabytes.
    entry.pop("segmentation", None)
    return entry


def _read_file(path: Path, boxes: bool) -> Instances:
    data = read_json(path, _without_polygons)
    names = {
        id_field(entry, "id", where): field(entry, "name", str, where)
        for where, entry in _entries(data, "categories", path)
    }
    # Numeric order, as detectron2 numbers classes.
    labels = {key: k for k, key in enumerate(sorted(names, key=lambda key: (len(key), key)))}
    images: dict[str, BoxedImage] = {}
    for where, entry in _entries(data, "images", path):
        image_id = id_field(entry, "id", where)
        if image_id in images:
            raise InputError(f"{where}: id {image_id} is repeated. Keep one entry.")
        file = field(entry, "file_name", str, where) if boxes or "file_name" in entry else ""
        size = _size(entry, where) if boxes else (0, 0)
        images[image_id] = BoxedImage(image_id, file.replace("\\", "/"), size, [])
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
    return Instances([names[key] for key in labels], list(images.values()))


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
