"""Whether an extractor was trained on the images that a captioner is scored on."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ciic.formats.matching import Photo, match_photos, name_of

from ..errors import InputError
from ..storage.reading import json_records, read_text
from .fields import field, id_field
from .images import CaptionedImage, photo_key

Splits = Mapping[str, Sequence[CaptionedImage]]


def every(splits: Splits) -> list[CaptionedImage]:
    return [image for part in splits.values() for image in part]


def held_out_first(splits: Splits) -> list[CaptionedImage]:
    """The order of extraction, in which a stopped one can already be trained on and scored."""
    return [image for name in ("val", "test", "train") for image in splits.get(name, ())]


def read_image_names(path: Path) -> list[str]:
    """The images of a COCO file, or of a text file with a name or id first on each line."""
    text = read_text(path)
    if text.lstrip().startswith("{"):
        where, data = json_records(text, path)[0]
        names = [
            id_field(entry, "file_name" if "file_name" in entry else "id", f"{where}, images[{n}]")
            for n, entry in enumerate(field(data, "images", list, where))
            if isinstance(entry, dict)
        ]
    else:
        names = [line.split()[0] for line in text.splitlines() if line.strip()]
    if not names:
        raise InputError(f"{path}: lists no images. Give a COCO file, or one name or id a line.")
    return names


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
