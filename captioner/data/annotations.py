"""Caption files in any format, recognised by content."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError, listing
from ..storage.reading import first_bytes, json_records, read_text
from .captions.cells import LeftOut
from .captions.datasets import read_dataset, read_textcaps
from .captions.folders import read_text_files
from .captions.images import CaptionedImage, CaptionFile, known_split
from .captions.parquet import parquet_files, read_parquet, unpack_photos
from .captions.records import find_fields, gather
from .captions.spreadsheets import read_workbook
from .captions.tables import read_table
from .splits import make_splits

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
