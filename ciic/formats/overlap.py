"""Whether an extractor was trained on the images that a captioner is scored on."""

from collections.abc import Collection, Mapping
from pathlib import Path

from captioner.data.ids import match_photos
from captioner.data.images import Photo, name_of
from captioner.data.splits import Splits, every
from captioner.errors import InputError

from .matching import photo_key


def count_overlap(trained_on: Collection[str] | None, splits: Splits) -> dict[str, int] | None:
    """How many val and test images are among `trained_on`; None if that is unknown."""
    if trained_on is None:
        return None
    images, seen = every(splits), set(trained_on)
    # Under our own ids nothing need be guessed, and two folders' a.jpg stay two photos.
    if others := seen - {image.id for image in images}:
        try:
            found = match_photos(images, list(map(Photo, others)), "--trained-on")
            seen |= {image.id for image, places in zip(images, found, strict=True) if places}
        except InputError:
            # A photo that may have been seen counts as seen.
            keys = set(map(photo_key, others))
            seen |= {i.id for i in images if photo_key(i.file or i.id) in keys}
    # A photo under two ids was seen under both.
    names = {name_of(image) for image in images if image.id in seen} - {""}
    return {
        name: sum(i.id in seen or name_of(i) in names for i in splits.get(name, ()))
        for name in ("val", "test")
    }


def describe_overlap(overlap: Mapping[str, int] | None, source: str | Path) -> str | None:
    if overlap is None:
        return (
            f"{source}: the extractor's training images are unknown, and may include val or test. "
            "Name them with --trained-on."
        )
    if not any(overlap.values()):
        return None
    return (
        f"{source}: the extractor was trained on {overlap['val']} of the val and "
        f"{overlap['test']} of the test images, so scores on those are too good."
    )
