"""The classes of each image's objects, from COCO's instances file."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..storage.reading import read_json
from .caption_files import listed_images
from .fields import field, id_field
from .ids import identify, refuse_repeats
from .images import CaptionedImage, Photo


def read_objects(
    path: Path, images: Sequence[CaptionedImage]
) -> tuple[dict[str, list[str]], list[str]]:
    """Those of each of `images` that the file lists, by id. And the names of all its classes."""
    data, names = read_json(path), {}
    for number, category in enumerate(field(data, "categories", list, str(path))):
        where = f"{path}, categories[{number}]"
        names[id_field(category, "id", where)] = field(category, "name", str, where)
    photos = [Photo(image_id, file) for image_id, file in listed_images(data, path)]
    refuse_repeats([photo.id for photo in photos], path)
    objects: dict[str, list[str]] = {photo.id: [] for photo in photos}
    for number, annotation in enumerate(field(data, "annotations", list, str(path))):
        where = f"{path}, annotations[{number}]"
        image_id = id_field(annotation, "image_id", where)
        category = id_field(annotation, "category_id", where)
        if image_id not in objects or category not in names:
            raise InputError(f"{where}: names an image or a category that the file does not list.")
        objects[image_id].append(names[category])
    found = zip(images, identify(images, photos, path), strict=True)
    return {image.id: objects[own] for image, own in found if own}, list(names.values())
