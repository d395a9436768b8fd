"""The JSON dataset formats: Karpathy's, COCO's and TextCaps'."""

from pathlib import Path
from typing import Any

from ...errors import InputError, listing
from ..fields import field, id_field
from ..vocabulary import split_words
from .cells import LeftOut, caption_key, is_flagged, is_missing
from .images import (
    CaptionedImage,
    CaptionFile,
    captioned,
    checked_caption,
    relative_path,
    split_name,
)
from .records import Fields, gather


def read_dataset(data: dict[str, Any], path: Path) -> CaptionFile:
    """`data` has "images" or "annotations"."""
    images = field(data, "images", list, str(path)) if "images" in data else []
    first = images[0] if images and isinstance(images[0], dict) else {}
    if "annotations" in data or ("file_name" in first and "sentences" not in first):
        left_out = LeftOut()
        read = _coco_images({"annotations": []} | data, path, left_out)
        return CaptionFile("COCO", read, left_out.notes(path))
    read = [_karpathy_image(entry, f"{path}, images[{n}]") for n, entry in enumerate(images)]
    return CaptionFile("Karpathy", read)


def read_textcaps(data: dict[str, Any], path: Path) -> CaptionFile:
    """Each record has one caption, and repeats its image's others as `reference_strs`."""
    records = [(f"{path}, data[{n}]", entry) for n, entry in enumerate(data["data"])]
    fields, left_out = Fields("image_path", "image_id", None, ["caption_str"]), LeftOut()
    return CaptionFile("TextCaps", gather(records, fields, left_out), left_out.notes(path))


def _optional(entry: dict[str, Any], key: str, where: str) -> str:
    return field(entry, key, str, where) if entry.get(key) else ""


def _karpathy_image(entry: Any, where: str) -> CaptionedImage:
    name = field(entry, "filename", str, where)
    file = relative_path(_optional(entry, "filepath", where), name)
    captions, tokenized = [], []
    for number, sentence in enumerate(field(entry, "sentences", list, where)):
        place = f"{where}.sentences[{number}]"
        # The file's own tokens keep the vocabulary equal to that of published work.
        if isinstance(sentence, dict) and sentence.get("tokens"):
            words = " ".join(map(str, field(sentence, "tokens", list, place))).lower()
            raw = field(sentence, "raw", str, place) if "raw" in sentence else words
            checked_caption(max(raw, words, key=len), place)
        else:
            raw = checked_caption(field(sentence, "raw", str, place), place)
            words = " ".join(split_words(raw))
        if raw.strip():
            captions.append(raw)
            tokenized.append(words)
    # `imgid` is only a running index, so without a COCO id the file's name serves.
    image_id = id_field(entry, "cocoid", where) if "cocoid" in entry else file
    split = split_name(_optional(entry, "split", where), where)
    return CaptionedImage(image_id, file, split, tuple(captions), tuple(tokenized))


def _coco_images(data: dict[str, Any], path: Path, left_out: LeftOut) -> list[CaptionedImage]:
    captions: dict[str, list[str]] = {}
    for number, entry in enumerate(field(data, "annotations", list, str(path))):
        where = f"{path}, annotations[{number}]"
        found = captions.setdefault(id_field(entry, "image_id", where), [])
        if is_missing(entry.get("caption", "")):
            left_out["missing values or errors, such as NaN or #N/A"] += 1
        elif not is_flagged(entry, left_out):
            caption = field(entry, caption_key(entry, "caption"), str, where)
            found += [checked_caption(caption, where)] * bool(caption.strip())
    files = [(image_id, "") for image_id in captions]
    if "images" in data:
        files = []
        for number, entry in enumerate(data["images"]):
            where = f"{path}, images[{number}]"
            image_id = id_field(entry, "id", where)
            files.append((image_id, relative_path(_optional(entry, "file_name", where))))
    if unknown := sorted(captions.keys() - {image_id for image_id, _ in files}):
        raise InputError(f"{path}: captions for ids that 'images' lacks: {listing(unknown)}.")
    return [captioned(image_id, file, "", captions.get(image_id, [])) for image_id, file in files]
