"""The JSON dataset formats: Karpathy's, COCO's and TextCaps'."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from captioner.data.fields import field, id_field
from captioner.data.images import (
    CaptionedImage,
    CaptionFile,
    captioned,
    checked_caption,
    relative_path,
)
from captioner.data.vocabulary import split_words
from captioner.errors import InputError, listing

from .cells import MISSING, LeftOut, caption_key, is_flagged, is_missing, split_name
from .keys import Fields, Keys
from .nested import Home
from .rows import Place, Row


def _is_coco(data: dict[str, Any], path: Path) -> bool:
    images = field(data, "images", list, str(path)) if "images" in data else []
    first = images[0] if images and isinstance(images[0], dict) else {}
    return "annotations" in data or ("file_name" in first and "sentences" not in first)


def read_dataset(data: dict[str, Any], path: Path, keys: Keys) -> CaptionFile:
    """`data` has "images" or "annotations"."""
    left_out = LeftOut()
    if _is_coco(data, path):
        read = _coco_images({"annotations": []} | data, path, keys, left_out)
        return CaptionFile("COCO", read, left_out.notes(path))
    places = ((entry, f"{path}, images[{n}]") for n, entry in enumerate(data["images"]))
    read = [_karpathy_image(entry, where, keys, left_out) for entry, where in places]
    return CaptionFile("Karpathy", read, left_out.notes(path))


def dataset_rows(data: dict[str, Any], path: Path, keys: Keys) -> Iterator[Row]:
    """The captions of `read_dataset`'s images, as results."""
    images, is_coco = read_dataset(data, path, replace(keys, raw=True)).images, _is_coco(data, path)
    key = (keys.caption or "caption") if is_coco else "raw"
    fields, notes = Fields(["file"], ["photo"], None, [key], keys=keys), defaultdict(list)
    for number, entry in enumerate(data.get("annotations", ()) if is_coco else ()):
        if not is_flagged(entry, LeftOut()):
            notes[id_field(entry, "image_id", "")].append(
                (entry, Home([(0, "annotations", number)]))
            )
    for number, image in enumerate(images):
        whole, own = (0, "images", number), notes[image.id]
        for n, entry in enumerate(() if is_coco else data["images"][number]["sentences"]):
            places: list[Place] = [(*whole, "sentences", n)]
            places += [(*whole, "sentids", n)] * (
                n < len(data["images"][number].get("sentids", ()))
            )
            entry = {"raw": " ".join(map(str, entry.get("tokens") or ())).lower()} | entry
            own = [*own, (entry, Home(places, whole))] if entry["raw"].strip() else own
        for entry, home in own:
            record = entry | {"file": image.file, "photo": image.id}
            yield Row(f"{path}, image {image.id}", record, fields, source=home)


def textcaps_rows(data: dict[str, Any], path: Path, keys: Keys) -> Iterator[Row]:
    """Each record has one caption, and repeats its image's others as `reference_strs`."""
    fields = Fields(["image_path"], ["image_id"], None, ["caption_str"], keys=keys)
    for n, entry in enumerate(data["data"]):
        yield Row(f"{path}, data[{n}]", entry, fields, source=Home([(0, "data", n)]))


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
        key = keys.caption or "caption"
        if is_missing(entry.get(key, "")) and keys.role != "results":
            left_out[MISSING] += 1
        elif not is_flagged(entry, left_out):
            caption = left_out.marks(field(entry, caption_key(entry, key), str, where), keys)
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
