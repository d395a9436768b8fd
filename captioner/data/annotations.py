"""Caption files in any format, recognised by content, and their splits."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError, listing
from ..storage.reading import json_records, read_text
from .captions.datasets import read_dataset
from .captions.images import SPLITS, UNUSED, CaptionedImage, CaptionFile, known_split
from .captions.records import find_fields, gather
from .captions.tables import read_table

__all__ = ["CaptionedImage", "read_caption_file", "read_captions", "read_images", "read_splits"]

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE, _HELD_OUT_MOST = 0.1, 5000
_METADATA = ("metadata.jsonl", "metadata.csv")


def read_captions(path: str | Path) -> list[CaptionedImage]:
    """The images of a caption file, in file order."""
    images = read_images(path)
    if not any(image.captions for image in images):
        raise InputError(f"{path}: holds no captions. Check that it is the caption file.")
    return images


def read_images(path: str | Path) -> list[CaptionedImage]:
    """As `read_captions`, but the file may list images alone, as COCO's image-info files do."""
    return read_caption_file(Path(path)).images


def read_caption_file(path: Path) -> CaptionFile:
    if path.is_dir():
        found = _read_image_folder(path)
    elif re.match(r'\s*(\{\s*["}]|\[\s*[]["{\d]|[{[]\s*$)', text := read_text(path)):
        records = json_records(text, path)
        del text
        found = _read_json(records, path)
    else:
        found = read_table(text, path)
    refuse_repeats([image.id for image in found.images], path)
    if not found.images:
        raise InputError(f"{path}: holds no captions and no images. Check the path.")
    return found


def read_splits(path: str | Path) -> dict[str, list[CaptionedImage]]:
    """The captioned images of each split. A file without splits gets a fixed 80/10/10 one."""
    return make_splits(read_captions(path), path)


def make_splits(
    images: Sequence[CaptionedImage], path: str | Path
) -> dict[str, list[CaptionedImage]]:
    images = [image for image in images if any(image.tokenized) and image.split != UNUSED]
    named = {image.split for image in images}
    if named <= {""}:
        images = _hold_out(images, "", ("val", "test"))
    elif "" in named:
        raise InputError(
            f"{path}: no 'split' for {listing([image.id for image in images if not image.split])}. "
            "Give every image one, or none."
        )
    elif "val" not in named:
        logger.warning("%s has no val split, so a tenth of train is held out for it.", path)
        images = _hold_out(images, "train", ("val",))
    splits = {name: [image for image in images if image.split == name] for name in SPLITS}
    for name in ("train", "val"):
        if not splits[name]:
            raise InputError(f"{path}: the {name} split has no captioned image. Add some.")
    return splits


def refuse_repeats(ids: Sequence[str], path: Path) -> None:
    if repeated := [image_id for image_id, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{path}: repeated image ids: {listing(repeated)}. Keep one of each.")


def _read_json(records: list[tuple[str, Any]], path: Path) -> CaptionFile:
    whole = records[0][1] if len(records) == 1 else None
    if isinstance(whole, dict) and ("images" in whole or "annotations" in whole):
        return read_dataset(whole, path)
    if isinstance(whole, list):
        records = [(f"{path}, record {number}", entry) for number, entry in enumerate(whole)]
    names = {name: None for _, record in records if isinstance(record, dict) for name in record}
    if not (fields := find_fields(list(names), str(path))):
        raise InputError(
            f"{path}: neither Karpathy nor COCO captions, nor records with 'file_name' and "
            "'caption' or 'text'. docs/data.md shows the formats."
        )
    return CaptionFile("JSON records", gather(records, fields), [f"Read {fields.describe()}."])


def _read_image_folder(folder: Path) -> CaptionFile:
    """Hugging Face's layout: a metadata file in the folder, or one in each split's subfolder."""
    files = [file for name in _METADATA for part in ("", "*/") for file in folder.glob(part + name)]
    if not files:
        raise InputError(f"{folder}: holds no {' or '.join(_METADATA)}. Give the caption file.")
    images = []
    for file in sorted(files):
        prefix = "" if file.parent == folder else f"{file.parent.name}/"
        for image in read_images(file):
            image_id = prefix + image.id if image.id == image.file else image.id
            split = image.split or known_split(prefix[:-1]) or ""
            images.append(replace(image, id=image_id, file=prefix + image.file, split=split))
    return CaptionFile("image folder", images, [f"Read {listing(list(map(str, sorted(files))))}."])


def _hold_out(
    images: Sequence[CaptionedImage], source: str, splits: Sequence[str]
) -> list[CaptionedImage]:
    """Move a share of the images in `source` to each of `splits`. The rest become train."""
    # Ordered by a hash of the id, so that every tool and machine draws the same split.
    order = sorted(
        (image.id for image in images if image.split == source),
        key=lambda i: hashlib.sha256(i.encode(errors="surrogatepass")).digest(),
    )
    count = min(_HELD_OUT_MOST, max(1, round(len(order) * _HELD_OUT_SHARE)))
    held_out = {i: name for k, name in enumerate(splits) for i in order[k * count :][:count]}
    return [
        replace(image, split=held_out.get(image.id, "train")) if image.split == source else image
        for image in images
    ]
