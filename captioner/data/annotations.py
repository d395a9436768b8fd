"""The one reader of captions, references and results. A format is recognised by content."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError, listing
from ..storage.reading import first_bytes, json_records, read_text
from .captions.datasets import read_dataset, read_textcaps
from .captions.folders import files_ending
from .captions.images import CaptionedImage, CaptionFile, known_split
from .captions.keys import USUAL, Keys, NoFields, find_fields
from .captions.nested import flat, records_in
from .captions.packed import Keep, unpack
from .captions.parquet import read_parquet
from .captions.records import read_records
from .captions.sidecars import read_beside, read_shards
from .captions.spreadsheets import read_workbook
from .captions.tables import read_table
from .splits import make_splits

_METADATA = ("metadata.jsonl", "metadata.csv")


def read_captions(path: str | Path, keys: Keys = USUAL) -> list[CaptionedImage]:
    """The images of a caption file, in file order."""
    images = read_images(path, keys)
    if not any(image.captions for image in images):
        raise InputError(f"{path}: holds no captions. Check that it is the caption file.")
    return images


def read_images(path: str | Path, keys: Keys = USUAL) -> list[CaptionedImage]:
    """As `read_captions`, but the file may list images alone, as COCO's image-info files do."""
    return read_caption_file(Path(path), keys).images


def read_caption_file(path: Path, keys: Keys = USUAL, keep: Keep | None = None) -> CaptionFile:
    """`keep` is given each photo that lies inside."""
    # A pipe can be read only once.
    start = first_bytes(path, 262) if path.is_file() else b""
    if path.is_dir():
        found = _read_folder(path, keys, keep)
    elif start.startswith(b"PAR1"):
        found = read_parquet([path], keys, keep)
    elif start.startswith(b"PK\3\4"):
        found = read_workbook(path, keys)
    elif start[257:] == b"ustar":
        found = read_shards([path], keys, keep)
    elif re.match(r"""\s*(\{\s*['"}]|\[\s*[]["{\d]|[{[]\s*$)""", text := read_text(path)):
        records = json_records(text, path)
        del text
        found = _read_json(records, path, keys)
    else:
        found = _read_table(text, path, keys)
    if keys.role == "results":
        return found
    refuse_repeats([image.id for image in found.images], path)
    if not found.images:
        raise InputError(f"{path}: holds no captions and no images. Check the path.")
    return _with_folder_splits(found)


def photo_folder(read: CaptionFile, path: Path, given: Path | None, keys: Keys = USUAL) -> Path:
    """Where a caption file's photos lie. Those inside it are unpacked to the cache."""
    if read.holds_photos:
        suffix = ".parquet" if read.format == "Parquet" else ".tar"
        files = files_ending(path, suffix) if path.is_dir() else [path]
        return unpack(files, lambda keep: read_caption_file(path, keys, keep))
    if given is None and not path.is_dir():
        raise InputError(f"{path}: holds no photos. Give their folder as --images.")
    return given or path


def read_splits(path: str | Path) -> dict[str, list[CaptionedImage]]:
    """The captioned images of each split. A file without splits gets a fixed 80/10/10 one."""
    return make_splits(read_captions(path), path)


def refuse_repeats(ids: Sequence[str], path: str | Path) -> None:
    if repeated := [image_id for image_id, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{path}: repeated image ids: {listing(repeated)}. Keep one of each.")


def _read_table(text: str, path: Path, keys: Keys) -> CaptionFile:
    try:
        return read_table(text, path, keys) if text.strip() else CaptionFile("table", [])
    except NoFields:
        if path.suffix.lower() in (".json", ".jsonl"):
            # Its error says where the JSON is faulty.
            json_records(text, path)
        raise


def _read_json(records: list[tuple[str, Any]], path: Path, keys: Keys) -> CaptionFile:
    whole = records[0][1] if len(records) == 1 else None
    if isinstance(whole, dict):
        names = ("images", "annotations", "data")
        image, note, entry = (_first(whole.get(name)) for name in names)
        is_coco = "annotations" in whole and ("images" in whole or "image_id" in note)
        # "images" may also list records with captions, or be one record's photos.
        own = image or (flat(whole, keys) if "images" in whole and not is_coco else {})
        is_listing = "images" in whole and (
            "sentences" in image or not find_fields(list(own), str(path), keys)
        )
        if (is_coco or is_listing) and not (keys.photo and is_coco and "images" not in whole):
            return read_dataset(whole, path, keys)
        if "caption_str" in entry and not keys.caption:
            return read_textcaps(whole, path, keys)
        if image:
            records = [(str(path), whole["images"])]
    return read_records("JSON records", records_in(records, path, keys), path, keys)


def _first(value: Any) -> dict[str, Any]:
    return value[0] if isinstance(value, list) and value and isinstance(value[0], dict) else {}


def _read_folder(folder: Path, keys: Keys, keep: Keep | None) -> CaptionFile:
    files = [file for name in _METADATA for part in ("", "*/") for file in folder.glob(part + name)]
    if files:
        return _read_metadata(folder, files, keys)
    # A downloader leaves a Parquet log beside its photos or shards.
    fault = None
    try:
        if tables := files_ending(folder, ".parquet"):
            return read_parquet(tables, keys, keep)
    except NoFields as error:
        fault = error
    if found := read_beside(folder, keys):
        return found
    if shards := files_ending(folder, ".tar"):
        return read_shards(shards, keys, keep)
    raise fault or InputError(
        f"{folder}: holds no {' or '.join(_METADATA)}, no Parquet files or tar shards, and no .txt "
        "beside a photo. Give the caption file."
    )


def _read_metadata(folder: Path, files: list[Path], keys: Keys) -> CaptionFile:
    """Hugging Face's layout: a metadata file in the folder, or one in each split's subfolder."""
    images = []
    for file in sorted(files):
        prefix = "" if file.parent == folder else f"{file.parent.name}/"
        for image in read_images(file, keys):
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
