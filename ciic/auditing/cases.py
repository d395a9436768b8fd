"""The audit's inputs: a photo or stored features, and a way to remove objects from them."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from captioner.data.batches import BOXES, Views
from captioner.errors import InputError

from ..runs.photo_model import PhotoModel
from ..views.photos import Pixels
from .objects import Array, Object, blank, detected_objects, drop

# By view.
Features = dict[str, Array]


class Case(NamedTuple):
    file: str
    objects: list[Object]
    features: Features
    # The features without each given set of its objects.
    without: Callable[[Sequence[Collection[int]]], list[Features]]


def photo_case(
    captioner: PhotoModel, file: str, pixels: Pixels, known: list[Object] | None
) -> Case:
    """With no `known` objects, the run's detector finds them."""
    if known is None and "iod" not in captioner.views:
        raise InputError(
            f"{file or 'The photo'}: its objects are unknown, and this model has no detector to "
            "find them. Give their boxes: --instances, or in Python `objects`."
        )
    (regions,) = captioner.regions([pixels])
    objects = known
    if objects is None:
        objects = detected_objects(regions["iod"], captioner.views["iod"].provenance.class_names)

    def without(sets: Sequence[Collection[int]]) -> list[Features]:
        blanked = [captioner.shrink(blank(pixels, objects, gone)) for gone in sets]
        return captioner.shrunk_features(blanked)

    return Case(file, objects, captioner.features(regions), without)


def stored_case(views: Views, image_id: str, file: str, objects: list[Object]) -> Case:
    features, places = views.features(image_id), views.places(image_id)
    for view, boxes in places.items():
        if not boxes.any():
            raise InputError(
                f"{views.stores[view].path}: holds no boxes for {file}, so no object can be taken "
                "out of it. Import features that come with their boxes and the photos' sizes."
            )

    def without(sets: Sequence[Collection[int]]) -> list[Features]:
        return [
            {
                name: drop(rows, places[name.removesuffix(BOXES)], objects, gone)
                for name, rows in features.items()
            }
            for gone in sets
        ]

    return Case(file, objects, features, without)
