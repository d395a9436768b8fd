"""Caption files (Karpathy and COCO format)."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import InputError, listing
from ..files import read_json
from .fields import field, id_field
from .vocabulary import split_words

SPLITS = ("train", "val", "test")
_SPLIT_NAMES = {"restval": "train", "validation": "val", "dev": "val"} | {s: s for s in SPLITS}
_HELD_OUT_SHARE, _HELD_OUT_MOST = 0.1, 5000


@dataclass(frozen=True, slots=True)
class CaptionedImage:
    id: str
    # Relative to the photo folder; empty if the caption file names none.
    file: str
    # "train", "val" or "test"; empty if the caption file has no splits.
    split: str
    # As people wrote them, for scoring.
    captions: tuple[str, ...]
    # As the model learns them: lower-case words joined by spaces.
    tokenized: tuple[str, ...]


def read_captions(path: str | Path) -> list[CaptionedImage]:
    """The images of a Karpathy or COCO caption file, in file order."""
    images = read_images(path)
    if not any(image.captions for image in images):
        raise InputError(f"{path}: holds no captions. Check that it is the caption file.")
    return images


def read_images(path: str | Path) -> list[CaptionedImage]:
    """As `read_captions`, but the file may list images alone, as COCO's image-info files do."""
    path = Path(path)
    data = read_json(path)
    if isinstance(data, dict) and ("annotations" in data or _lists_coco_images(data)):
        images = list(_coco_images(data, path))
    elif isinstance(data, dict) and "images" in data:
        entries = enumerate(field(data, "images", list, str(path)))
        images = [_karpathy_image(entry, f"{path}, images[{n}]") for n, entry in entries]
    else:
        raise InputError(
            f"{path}: neither Karpathy nor COCO captions, which are a JSON object with 'images'. "
            "docs/data.md shows the formats."
        )
    refuse_repeats([image.id for image in images], path)
    if not images:
        raise InputError(f"{path}: holds no captions and no images. Check the path.")
    return images


def read_splits(path: str | Path) -> dict[str, list[CaptionedImage]]:
    """The captioned images of each split. A file without splits gets a fixed 80/10/10 one."""
    images = [image for image in read_captions(path) if any(image.tokenized)]
    if not any(image.split for image in images):
        images = _assign_splits(images)
    elif unassigned := [image.id for image in images if not image.split]:
        raise InputError(
            f"{path}: no 'split' for {listing(unassigned)}. Give every image one, or none."
        )
    splits = {name: [image for image in images if image.split == name] for name in SPLITS}
    for name in ("train", "val"):
        if not splits[name]:
            raise InputError(f"{path}: the {name} split has no captioned image. Add some.")
    return splits


def refuse_repeats(ids: Sequence[str], path: Path) -> None:
    if repeated := [image_id for image_id, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{path}: repeated image ids: {listing(repeated)}. Keep one of each.")


def _relative(*parts: str) -> str:
    return str(PurePosixPath(*(part.replace("\\", "/") for part in parts)))


def _karpathy_image(entry: Any, where: str) -> CaptionedImage:
    name = field(entry, "filename", str, where)
    file = _relative(field(entry, "filepath", str, where) if entry.get("filepath") else "", name)
    split = field(entry, "split", str, where).strip().lower() if entry.get("split") else ""
    if split and split not in _SPLIT_NAMES:
        raise InputError(f"{where}: unknown split {split!r}. Use train, restval, val or test.")
    captions, tokenized = [], []
    for number, sentence in enumerate(field(entry, "sentences", list, where)):
        place = f"{where}.sentences[{number}]"
        # The file's own tokens keep the vocabulary equal to that of published work.
        if isinstance(sentence, dict) and sentence.get("tokens"):
            words = " ".join(map(str, field(sentence, "tokens", list, place))).lower()
            raw = field(sentence, "raw", str, place) if "raw" in sentence else words
        else:
            raw = field(sentence, "raw", str, place)
            words = " ".join(split_words(raw))
        if raw.strip():
            captions.append(raw)
            tokenized.append(words)
    # `imgid` is only a running index, so without a COCO id the file's name serves.
    image_id = id_field(entry, "cocoid", where) if "cocoid" in entry else file
    return CaptionedImage(
        image_id, file, _SPLIT_NAMES.get(split, ""), tuple(captions), tuple(tokenized)
    )


def _lists_coco_images(data: dict[str, Any]) -> bool:
    images = data.get("images")
    first = images[0] if isinstance(images, list) and images else None
    return isinstance(first, dict) and "file_name" in first


def _coco_images(data: dict[str, Any], path: Path) -> Iterator[CaptionedImage]:
    captions: dict[str, list[str]] = {}
    for number, entry in enumerate(
        field({"annotations": []} | data, "annotations", list, str(path))
    ):
        where = f"{path}, annotations[{number}]"
        caption = field(entry, "caption", str, where)
        found = captions.setdefault(id_field(entry, "image_id", where), [])
        if caption.strip():
            found.append(caption)
    files = [(image_id, "") for image_id in captions]
    if "images" in data:
        files = []
        for number, entry in enumerate(field(data, "images", list, str(path))):
            where = f"{path}, images[{number}]"
            image_id = id_field(entry, "id", where)
            name = _relative(field(entry, "file_name", str, where)) if "file_name" in entry else ""
            files.append((image_id, name))
    if unknown := sorted(captions.keys() - {image_id for image_id, _ in files}):
        raise InputError(f"{path}: captions for ids that 'images' lacks: {listing(unknown)}.")
    for image_id, name in files:
        raw = tuple(captions.get(image_id, ()))
        yield CaptionedImage(image_id, name, "", raw, tuple(" ".join(split_words(c)) for c in raw))


def _assign_splits(images: list[CaptionedImage]) -> list[CaptionedImage]:
    """Ordered by a hash of the id, so that every tool and machine draws the same split."""
    count = min(_HELD_OUT_MOST, max(1, round(len(images) * _HELD_OUT_SHARE)))
    order = sorted(
        (image.id for image in images), key=lambda i: hashlib.sha256(i.encode()).digest()
    )
    held_out = dict.fromkeys(order[:count], "val") | dict.fromkeys(order[count : 2 * count], "test")
    return [replace(image, split=held_out.get(image.id, "train")) for image in images]
