"""The in-memory form of a caption file, whatever its format."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import NamedTuple, Protocol

from ..errors import InputError
from ..storage import limits
from .fields import uncoloured
from .words import split_as_typed, split_words, unframed

SPLITS = ("train", "val", "test")
# The split of an image that its dataset leaves out.
UNUSED = "unused"
PHOTO_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg"),
    *(".png", ".ppm", ".tif", ".tiff", ".webp"),
)

_SPLIT_NAMES = {name: name for name in (*SPLITS, "")} | {"restval": "train", "training": "train"}
_SPLIT_NAMES |= {"validation": "val", "valid": "val", "dev": "val", "testing": "test"}


@dataclass(frozen=True, slots=True)
class CaptionedImage:
    id: str
    # Relative to the photo folder; empty if the caption file names none.
    file: str
    # "train", "val", "test" or "unused"; empty if the caption file has no splits.
    split: str
    # As people wrote them, for scoring.
    captions: tuple[str, ...]
    # As the model learns them: tokens with spaces between them.
    tokenized: tuple[str, ...]
    # A running number by which results may name it instead, such as Karpathy's `imgid`.
    number: str = field(default="", compare=False)
    # How `tokenized` was split: "paper", "typed", or by the caption file's "own" tokens.
    splitting: str = field(default="paper", compare=False)


def captioned(image_id: str, file: str, split: str, captions: list[str]) -> CaptionedImage:
    tokenized = tuple(" ".join(split_words(caption)) for caption in captions)
    return CaptionedImage(image_id, file, split, tuple(captions), tokenized)


def split_again(images: Sequence[CaptionedImage], splitting: str) -> list[CaptionedImage]:
    """For a model of this splitting. Readers give the paper's, or the file's own tokens."""

    def as_typed(image: CaptionedImage) -> CaptionedImage:
        tokens = (split_as_typed(unframed(caption)[0]) for caption in image.captions)
        return replace(image, tokenized=tuple(map(" ".join, tokens)), splitting="typed")

    return [as_typed(i) if splitting == "typed" != i.splitting else i for i in images]


def checked_caption(caption: str, where: str) -> str:
    if len(caption) > limits.CAPTION_CHARACTERS:
        raise InputError(
            f"{where}: a caption of {len(caption):,} characters, and the limit is "
            f"{limits.CAPTION_CHARACTERS:,}. Shorten it, or look for a quote that is not closed."
        )
    return uncoloured(caption)


def named_split(text: str) -> str | None:
    """As `known_split`, with a year or a shard's number: train2017."""
    return known_split(re.sub(r"(?<=[A-Za-z])[-_ ]?\d+\s*$", "", text))


def known_split(text: str) -> str | None:
    return _SPLIT_NAMES.get(text.strip().lower())


def relative_path(*parts: str) -> str:
    path = "/".join(filter(None, parts)).replace("\\", "/")
    return str(PurePosixPath(path)) if "./" in path or "//" in path else path


def coco_number(name: str) -> str | None:
    """The id from which COCO built this file name, if it did."""
    coco = re.fullmatch(r"(?:.*/)?(?:COCO_[a-z]+\d{4}_)?(0[0-9]{11})(?:\.[A-Za-z]{3,4})?", name)
    return str(int(coco[1])) if coco else None


class Listed(Protocol):
    """Any file's entry for a photo."""

    @property
    def id(self) -> str: ...
    @property
    def file(self) -> str: ...


class Photo(NamedTuple):
    """An entry that is only an id, a file name, or both."""

    id: str
    file: str = ""


def name_of(entry: Listed) -> str:
    """The entry's file name, or "" if it has only an id."""
    name = entry.file or entry.id
    if name == entry.id and "/" not in name and not name.lower().endswith(PHOTO_SUFFIXES):
        return ""
    return unicodedata.normalize("NFC", relative_path(name))
