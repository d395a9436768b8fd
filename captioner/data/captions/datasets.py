"""The JSON dataset formats: Karpathy's, COCO's and TextCaps'."""

from pathlib import Path
from typing import Any

from ...errors import InputError, listing
from ..fields import field, id_field
from ..vocabulary import split_words
from .cells import MISSING, LeftOut, caption_key, is_flagged, is_missing, split_name
from .images import (
    CaptionedImage,
    CaptionFile,
    captioned,
    checked_caption,
    relative_path,
)
from .keys import Fields, Keys
from .records import gather


def read_dataset(data: dict[str, Any], path: Path, keys: Keys) -> CaptionFile:
    """`data` has "images" or "annotations"."""
    images = field(data, "images", list, str(path)) if "images" in data else []
    first = images[0] if images and isinstance(images[0], dict) else {}
    left_out = LeftOut()
    if "annotations" in data or ("file_name" in first and "sentences" not in first):
        read = _coco_images({"annotations": []} | data, path, keys, left_out)
        return CaptionFile("COCO", read, left_out.notes(path))
    places = ((entry, f"{path}, images[{n}]") for n, entry in enumerate(images))
    read = [_karpathy_image(entry, where, keys, left_out) for entry, where in places]
    return CaptionFile("Karpathy", read, left_out.notes(path))


def read_textcaps(data: dict[str, Any], path: Path, keys: Keys) -> CaptionFile:
    """Each record has one caption, and repeats its image's others as `reference_strs`."""
    records = [(f"{path}, data[{n}]", entry) for n, entry in enumerate(data["data"])]
    fields = Fields(["image_path"], ["image_id"], None, ["caption_str"], keys=Keys(raw=keys.raw))
    left_out = LeftOut()
    return CaptionFile("TextCaps", gather(records, fields, left_out), left_out.notes(path))


def _optional(entry: dict[str, Any], key: str, where: str) -> str:
    return field(entry, key, str, where) if entry.get(key) else ""


def _karpathy_image(entry: Any, where: str, keys: Keys, left_out: LeftOut) -> CaptionedImage:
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
    key = keys.photo or ("cocoid" if "cocoid" in entry else "filename")
    image_id = file if key == "filename" else id_field(entry, key, where)
    has_number = image_id == file and not keys.photo and "imgid" in entry
    split, imgid = (
        split_name(entry.get("split"), left_out),
        str(entry["imgid"]) if has_number else "",
    )
    return CaptionedImage(image_id, file, split, tuple(captions), tuple(tokenized), imgid)


def _coco_images(
    data: dict[str, Any], path: Path, keys: Keys, left_out: LeftOut
) -> list[CaptionedImage]:
    captions: dict[str, list[str]] = {}
    for number, entry in enumerate(field(data, "annotations", list, str(path))):
        where = f"{path}, annotations[{number}]"
        found = captions.setdefault(id_field(entry, "image_id", where), [])
        key, is_result = keys.caption or "caption", keys.role == "results"
        if is_missing(entry.get(key, "")) and not is_result:
            left_out[MISSING] += 1
        elif not is_flagged(entry, left_out):
            caption = left_out.marks(field(entry, caption_key(entry, key), str, where), keys)
            found += [checked_caption(caption, where)] * bool(caption.strip() or is_result)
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
