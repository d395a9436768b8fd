"""Karpathy's and COCO's caption files. Any other format comes through a registered reader."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from ..errors import InputError, listing
from ..registry import READERS
from ..storage.reading import first_bytes, read_json
from .fields import field, id_field
from .ids import refuse_repeats
from .images import (
    UNUSED,
    CaptionedImage,
    captioned,
    checked_caption,
    named_split,
    relative_path,
)
from .model_text import without_marks
from .words import split_words

# The caption of a COCO annotation, given with its place. "" leaves it out.
CaptionOf = Callable[[dict[str, Any], str], str]


def read_captions(path: str | Path) -> list[CaptionedImage]:
    """The images of a caption file, in file order."""
    images = read_registered(path := Path(path))
    if images is None:
        images = _read_json_file(path)
    require_captions(images, path)
    return images


def read_registered(path: Path, but: Collection[str] = ()) -> list[CaptionedImage] | None:
    """By the first reader that takes the file. The one that was registered last is asked first."""
    for name in reversed(READERS.names()):
        if name not in but and (found := READERS[name](path)) is not None:
            images = list(found)
            refuse_repeats([image.id for image in images], path)
            return images
    return None


def require_captions(images: Collection[CaptionedImage], path: str | Path) -> None:
    if not any(image.captions for image in images):
        raise InputError(f"{path}: holds no captions. Check that it is the caption file.")


def _read_json_file(path: Path) -> list[CaptionedImage]:
    # By its content, and in UTF-16 too.
    is_json = not path.is_dir() and b"{" in first_bytes(path, 64)
    data = read_json(path) if is_json else None
    if not isinstance(data, dict) or data.keys().isdisjoint({"images", "annotations"}):
        raise InputError(
            f"{path}: is neither Karpathy's JSON nor COCO's. Other formats need the package `ciic`."
        )
    images = coco_images(data, path) if is_coco(data, path) else karpathy_images(data, path)
    refuse_repeats([image.id for image in images], path)
    return images


def is_coco(data: dict[str, Any], path: Path) -> bool:
    images = field(data, "images", list, str(path)) if "images" in data else []
    first = images[0] if images and isinstance(images[0], dict) else {}
    return "annotations" in data or ("file_name" in first and "sentences" not in first)


def _split(name: object) -> str:
    split = named_split("" if name is None else str(name))
    return UNUSED if split is None else split


def karpathy_images(
    data: dict[str, Any],
    path: Path,
    id_key: str | None = None,
    split_of: Callable[[object], str] = _split,
) -> list[CaptionedImage]:
    images = []
    for number, entry in enumerate(data["images"]):
        where = f"{path}, images[{number}]"
        name = field(entry, "filename", str, where)
        file = relative_path(_optional(entry, "filepath", where), name)
        # `imgid` is only a running index, so without a COCO id the file's name serves.
        key = id_key or ("cocoid" if "cocoid" in entry else "filename")
        image_id = file if key == "filename" else id_field(entry, key, where)
        imgid = str(entry.get("imgid", "")) if image_id == file and not id_key else ""
        captions, tokenized = _sentences(entry, where)
        split = split_of(entry.get("split"))
        how = "own" if any(each.get("tokens") for each in entry["sentences"]) else "paper"
        images.append(CaptionedImage(image_id, file, split, captions, tokenized, imgid, how))
    return images


def _sentences(entry: dict[str, Any], where: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """As they were written, and as the model learns them."""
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
    return tuple(captions), tuple(tokenized)


def _caption(annotation: dict[str, Any], where: str) -> str:
    return without_marks(field(annotation, "caption", str, where))


def coco_images(
    data: dict[str, Any], path: Path, caption_of: CaptionOf = _caption
) -> list[CaptionedImage]:
    """It may lack its annotations, as an image-info file does, or its list of images."""
    annotations = field(data, "annotations", list, str(path)) if "annotations" in data else []
    captions: dict[str, list[str]] = {}
    for number, entry in enumerate(annotations):
        where = f"{path}, annotations[{number}]"
        of_image = captions.setdefault(id_field(entry, "image_id", where), [])
        if (caption := caption_of(entry, where)).strip():
            of_image.append(checked_caption(caption, where))
    files = [(image_id, "") for image_id in captions]
    if "images" in data:
        files = listed_images(data, path)
    if unknown := sorted(captions.keys() - {image_id for image_id, _ in files}):
        raise InputError(f"{path}: captions for ids that 'images' lacks: {listing(unknown)}.")
    return [captioned(image_id, file, "", captions.get(image_id, [])) for image_id, file in files]


def listed_images(data: dict[str, Any], path: Path) -> list[tuple[str, str]]:
    """The id and the file name of each image of a COCO file."""
    files = []
    for number, entry in enumerate(field(data, "images", list, str(path))):
        where = f"{path}, images[{number}]"
        image_id = id_field(entry, "id", where)
        files.append((image_id, relative_path(_optional(entry, "file_name", where))))
    return files


def _optional(entry: dict[str, Any], key: str, where: str) -> str:
    return field(entry, key, str, where) if entry.get(key) else ""
