"""Checks of a caption file, and of the photos, boxes and features that go with it."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from captioner.config import DataConfig
from captioner.data.annotations import CaptionedImage, make_splits, read_caption_file
from captioner.data.captions.images import UNUSED
from captioner.data.instances import BoxedImage, read_instances
from captioner.data.overlap import count_overlap, describe_overlap, read_image_names
from captioner.data.store import FeatureStore
from captioner.errors import InputError, listing

from ..views.photos import load_ahead
from .report import Report, spread

# Thai, Japanese and Chinese, in a run too long to be one word.
_UNSPACED = re.compile("[\u0e00-\u0e7f]{20}|[\u3040-\u30ff\u4e00-\u9fff]{8}")
# What UTF-8 becomes when it is read as Windows-1252, and the replacement character.
_GARBLED = re.compile("[\xc2\xc3][\xa0-\xbf]|\xe2\u20ac|\ufffd")


def inspect_captions(
    path: Path,
    photos: Path | None = None,
    instances: Path | None = None,
    stores: Sequence[Path] = (),
    trained_on: Path | None = None,
) -> Report:
    read = read_caption_file(path)
    images, warnings = read.images, _caption_warnings(read.images)
    used = [image for image in images if any(image.tokenized) and image.split != UNUSED]
    try:
        splits = make_splits(images, path)
        if not any(image.split for image in used):
            read.notes.append("The file has no splits, so these were drawn from the ids.")
    except InputError as error:
        splits = {}
        warnings.append(f"It can serve as references, but not for training. {error}")
    report = {
        "format": read.format,
        "images": len(images),
        "captions": sum(len(image.captions) for image in images),
        "splits": {name: len(part) for name, part in splits.items()},
        "captions_per_image": spread([len(image.captions) for image in images]),
        **_words(used, splits.get("train", used), warnings),
        "first": {"id": images[0].id, "file": images[0].file, "captions": images[0].captions},
    }
    problems, boxed = list[str](), {}
    if instances:
        found = read_instances(instances)
        boxed = found.match(used)
        report["boxes"] = sum(len(image.boxes) for image in boxed.values())
        report["classes"] = len(found.class_names)
        lacking = [image.id for image in used if image.id not in boxed]
        (warnings if boxed else problems).extend(_some(lacking, f"images are not in {instances}"))
    if photos:
        problems += _photo_problems(used, photos, boxed)
    trained = {str(trained_on): read_image_names(trained_on)} if trained_on else {}
    sources: dict[str, Sequence[str] | None] = dict(trained)
    for store in map(FeatureStore, stores):
        lacking = [image.id for image in used if image.id not in store]
        problems += _some(lacking, f"images have no features in {store.path}")
        sources[str(store.path)] = store.provenance.trained_on
    if sources:
        report["overlap"] = {name: count_overlap(ids, splits) for name, ids in sources.items()}
        warnings += filter(None, (describe_overlap(v, k) for k, v in report["overlap"].items()))
    return report | {"notes": read.notes, "warnings": warnings, "problems": problems}


def _some(items: Sequence[str], what: str) -> list[str]:
    return [f"{len(items)} {what}: {listing(items, 5)}."] if items else []


def _caption_warnings(images: Sequence[CaptionedImage]) -> list[str]:
    files = Counter(image.file.lower() for image in images if image.file)
    faults = {
        "images have no words, and are left out": lambda i: not any(i.tokenized),
        "images are in no split, and are left out": lambda i: i.split == UNUSED,
        "images have the same caption twice": lambda i: len(set(i.captions)) < len(i.captions),
        "images share a file with another": lambda i: files[i.file.lower()] > 1,
        "images have garbled characters": lambda i: _GARBLED.search(" ".join(i.captions)),
        "images have captions without spaces, which need a word segmenter first": lambda i: (
            _UNSPACED.search(" ".join(i.tokenized))
        ),
    }
    return [
        line
        for what, has in faults.items()
        for line in _some([image.id for image in images if has(image)], what)
    ]


def _words(
    images: Sequence[CaptionedImage], train: Sequence[CaptionedImage], warnings: list[str]
) -> Report:
    """As the paper's settings would see them."""
    settings = DataConfig()
    lengths = [len(caption.split()) for image in images for caption in image.tokenized]
    counts = Counter(word for i in train for caption in i.tokenized for word in caption.split())
    kept = [count for count in counts.values() if count >= (settings.min_count or 1)]
    unknown = 1 - sum(kept) / max(1, counts.total())
    cut = sum(length > settings.max_words for length in lengths) / max(1, len(lengths))
    if counts and unknown > 0.1:
        warnings.append(
            f"{unknown:.0%} of the training words are too rare for data.min_count="
            f"{settings.min_count}. Lower it."
        )
    if cut > 0.2:
        warnings.append(
            f"{cut:.0%} of the captions would be cut at data.max_words={settings.max_words}. "
            "Raise it, and decode.max_words."
        )
    return {"words_per_caption": spread(lengths), "vocabulary": len(kept)}


def _photo_problems(
    images: Sequence[CaptionedImage], folder: Path, boxed: dict[str, BoxedImage]
) -> list[str]:
    there = [image for image in images if (folder / image.file).is_file()]
    found = {image.id for image in there}
    missing = [image.file or f"(id {image.id})" for image in images if image.id not in found]
    unreadable, resized = [], []
    loaded = zip(there, load_ahead(folder / image.file for image in there), strict=True)
    for image, pixels in tqdm(loaded, desc="photos", total=len(there), unit="photo", delay=5):
        if isinstance(pixels, InputError):
            unreadable.append(str(pixels).rstrip("."))
        elif image.id in boxed and boxed[image.id].size != pixels.shape[1::-1]:
            resized.append(image.file)
    return [
        *_some(missing, f"photos are not in {folder}"),
        *_some(unreadable, "photos cannot be read"),
        *_some(resized, "photos differ in size from those that the boxes were drawn on"),
    ]
