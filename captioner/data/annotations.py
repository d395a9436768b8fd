"""Caption files in any format, recognised by content, and their splits."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError, listing
from ..storage.reading import first_bytes, json_records, read_text
from .captions.cells import LeftOut
from .captions.datasets import read_dataset, read_textcaps
from .captions.folders import read_text_files
from .captions.images import SPLITS, UNUSED, CaptionedImage, CaptionFile, coco_number, known_split
from .captions.parquet import parquet_files, read_parquet, unpack_photos
from .captions.records import find_fields, gather
from .captions.spreadsheets import read_workbook
from .captions.tables import read_table
from .matching import name_of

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
        found = _read_folder(path)
    elif (start := first_bytes(path, 4)) == b"PAR1":
        found = read_parquet([path])
    elif start == b"PK\3\4":
        found = read_workbook(path)
    elif re.match(r'\s*(\{\s*["}]|\[\s*[]["{\d]|[{[]\s*$)', text := read_text(path)):
        records = json_records(text, path)
        del text
        found = _read_json(records, path)
    else:
        found = read_table(text, path)
    refuse_repeats([image.id for image in found.images], path)
    if not found.images:
        raise InputError(f"{path}: holds no captions and no images. Check the path.")
    return _with_folder_splits(found)


def photo_folder(read: CaptionFile, path: Path, given: Path | None) -> Path:
    """Where a caption file's photos lie. Those inside it are unpacked to the cache."""
    if read.holds_photos:
        return unpack_photos(parquet_files(path))
    if given is None and not path.is_dir():
        raise InputError(f"{path}: holds no photos. Give their folder as --images.")
    return given or path


def read_splits(path: str | Path) -> dict[str, list[CaptionedImage]]:
    """The captioned images of each split. A file without splits gets a fixed 80/10/10 one."""
    return make_splits(read_captions(path), path)


def make_splits(
    images: Sequence[CaptionedImage], path: str | Path, copies: Mapping[str, str] | None = None
) -> dict[str, list[CaptionedImage]]:
    """`copies` maps the id of a photo to that of an equal one. No drawn split parts them."""
    images = [image for image in images if any(image.tokenized) and image.split != UNUSED]
    named = {image.split for image in images}
    if named <= {""}:
        images = _hold_out(images, "", ("val", "test"), copies or {})
    elif "" in named:
        raise InputError(
            f"{path}: no 'split' for {listing([image.id for image in images if not image.split])}. "
            "Give every image one, or none."
        )
    elif "val" not in named:
        logger.warning("%s has no val split, so a tenth of train is held out for it.", path)
        images = _hold_out(images, "train", ("val",), copies or {})
    splits = {name: [image for image in images if image.split == name] for name in SPLITS}
    for name in ("train", "val"):
        if not splits[name]:
            raise InputError(f"{path}: the {name} split has no captioned image. Add some.")
    return splits


def refuse_repeats(ids: Sequence[str], path: str | Path) -> None:
    if repeated := [image_id for image_id, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{path}: repeated image ids: {listing(repeated)}. Keep one of each.")


def _read_json(records: list[tuple[str, Any]], path: Path) -> CaptionFile:
    whole = records[0][1] if len(records) == 1 else None
    if isinstance(whole, dict) and ("images" in whole or "annotations" in whole):
        return read_dataset(whole, path)
    if isinstance(whole, dict) and isinstance(whole.get("data"), list):
        if any(isinstance(entry, dict) and "caption_str" in entry for entry in whole["data"][:1]):
            return read_textcaps(whole, path)
        whole = whole["data"]
    if isinstance(whole, list):
        records = [(f"{path}, record {number}", entry) for number, entry in enumerate(whole)]
    names = {name: None for _, record in records if isinstance(record, dict) for name in record}
    if not (fields := find_fields(list(names), str(path))):
        raise InputError(
            f"{path}: neither Karpathy nor COCO captions, nor records with 'file_name' and "
            "'caption' or 'text'. docs/data.md shows the formats."
        )
    images = gather(records, fields, left_out := LeftOut())
    return CaptionFile(
        "JSON records", images, [f"Read {fields.describe()}.", *left_out.notes(path)]
    )


def _read_folder(folder: Path) -> CaptionFile:
    """Hugging Face's layout: a metadata file in the folder, or one in each split's subfolder."""
    files = [file for name in _METADATA for part in ("", "*/") for file in folder.glob(part + name)]
    if not files:
        tables = parquet_files(folder)
        if found := read_parquet(tables) if tables else read_text_files(folder):
            return found
        raise InputError(
            f"{folder}: holds no {' or '.join(_METADATA)}, no Parquet files, and no .txt beside a "
            "photo. Give the caption file."
        )
    images = []
    for file in sorted(files):
        prefix = "" if file.parent == folder else f"{file.parent.name}/"
        for image in read_images(file):
            image_id = prefix + image.id if image.id == image.file else image.id
            split = image.split or known_split(prefix[:-1]) or ""
            images.append(replace(image, id=image_id, file=prefix + image.file, split=split))
    return CaptionFile("image folder", images, [f"Read {listing(list(map(str, sorted(files))))}."])


def _with_folder_splits(found: CaptionFile) -> CaptionFile:
    """Without splits of its own, a file takes those of folders such as train/ and test/."""
    if any(image.split for image in found.images):
        return found
    splits = [
        next(filter(None, map(known_split, image.file.split("/")[-2::-1])), "")
        for image in found.images
    ]
    if "train" in splits and not {"val", "test"}.isdisjoint(splits):
        found.images = [replace(i, split=s) for i, s in zip(found.images, splits, strict=True)]
        found.notes.append("Took the splits from the photos' folders.")
    return found


def _hold_out(
    images: Sequence[CaptionedImage], source: str, splits: Sequence[str], copies: Mapping[str, str]
) -> list[CaptionedImage]:
    """Move a share of the photos in `source` to each of `splits`. The rest become train."""
    names = {image.id: name_of(image) or image.id for image in images}
    photos = {i: names[copies.get(i, i)] for i in names}
    photos = {i: coco_number(name) or name.lower() for i, name in photos.items()}
    # Ordered by a hash of the id, so that every tool and machine draws the same split.
    ids = sorted(
        (image.id for image in images if image.split == source),
        key=lambda i: hashlib.sha256(i.encode(errors="surrogatepass")).digest(),
    )
    order = list(dict.fromkeys(photos[i] for i in ids))
    count = min(_HELD_OUT_MOST, max(1, round(len(order) * _HELD_OUT_SHARE)))
    held_out = {i: name for k, name in enumerate(splits) for i in order[k * count :][:count]}
    return [
        replace(image, split=held_out.get(photos[image.id], "train"))
        if image.split == source
        else image
        for image in images
    ]
