"""Karpathy's, COCO's and TextCaps' JSON, with a user's keys, and as rows of results."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from captioner.data.caption_files import coco_images, is_coco, karpathy_images
from captioner.data.fields import field, id_field

from ..caption_file import CaptionFile
from .cells import MISSING, LeftOut, caption_key, is_flagged, is_missing, split_name
from .keys import Fields, Keys
from .nested import Home
from .rows import Place, Row


def read_dataset(data: dict[str, Any], path: Path, keys: Keys) -> CaptionFile:
    """`data` has "images" or "annotations"."""
    left_out = LeftOut()

    def caption_of(entry: dict[str, Any], where: str) -> str:
        key = keys.caption or "caption"
        if is_missing(entry.get(key, "")) and keys.role != "results":
            left_out[MISSING] += 1
            return ""
        if is_flagged(entry, left_out):
            return ""
        return left_out.marks(field(entry, caption_key(entry, key), str, where), keys)

    if is_coco(data, path):
        return CaptionFile("COCO", coco_images(data, path, caption_of), left_out.notes(path))
    images = karpathy_images(data, path, keys.photo, lambda name: split_name(name, left_out))
    return CaptionFile("Karpathy", images, left_out.notes(path))


def dataset_rows(data: dict[str, Any], path: Path, keys: Keys) -> Iterator[Row]:
    """The captions of `read_dataset`'s images, as results."""
    images, of_coco = read_dataset(data, path, replace(keys, raw=True)).images, is_coco(data, path)
    key = (keys.caption or "caption") if of_coco else "raw"
    fields, notes = Fields(["file"], ["photo"], None, [key], keys=keys), defaultdict(list)
    for number, entry in enumerate(data.get("annotations", ()) if of_coco else ()):
        if not is_flagged(entry, LeftOut()):
            notes[id_field(entry, "image_id", "")].append(
                (entry, Home([(0, "annotations", number)]))
            )
    for number, image in enumerate(images):
        whole, own = (0, "images", number), notes[image.id]
        for n, entry in enumerate(() if of_coco else data["images"][number]["sentences"]):
            places: list[Place] = [(*whole, "sentences", n)]
            if n < len(data["images"][number].get("sentids", ())):
                places.append((*whole, "sentids", n))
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
