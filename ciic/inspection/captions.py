"""Checks of a caption file, and of the photos, boxes and features that go with it."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from captioner.config import DataConfig
from captioner.data.contents import Contents, Marks
from captioner.data.images import UNUSED, CaptionedImage, name_of, split_again
from captioner.data.splits import Splits, photo_names
from captioner.data.store import FeatureStore
from captioner.errors import InputError, listing
from captioner.storage.writing import Target, write_text

from ..formats.annotations import photo_folder, read_caption_file
from ..formats.boxes.checks import WrongBoxes
from ..formats.boxes.images import RELATIVE
from ..formats.caption_file import CaptionFile
from ..formats.captions.keys import USUAL, Keys
from ..formats.image_lists import read_image_names
from ..formats.instances import BoxedImage, only_crowds, read_instances
from ..formats.look_alikes import decided_by_hash, make_splits
from ..formats.overlap import count_overlap, describe_overlap
from ..views.copies import compared_in
from ..views.photos import (
    TURNED,
    is_sideways,
    load_small,
    photo_paths,
    photo_size,
    read_ahead,
)
from .report import Report, spread

# Thai, Japanese and Chinese, in a run too long to be one word.
_UNSPACED = re.compile("[\u0e00-\u0e7f]{20}|[\u3040-\u30ff\u4e00-\u9fff]{8}")
# What UTF-8 becomes when it is read as Windows-1252, and the replacement character.
_GARBLED = re.compile("[\xc2\xc3][\xa0-\xbf]|\xe2\u20ac|\ufffd")


class Inspection(NamedTuple):
    report: Report
    # Empty if the file cannot serve for training.
    splits: Splits


def inspect_captions(
    path: Path,
    photos: Path | None = None,
    instances: Path | None = None,
    stores: Sequence[Path] = (),
    trained_on: Path | None = None,
    keys: Keys = USUAL,
    out: Target | None = None,
) -> Report:
    """`out` is a plain copy to write, which every command reads without options."""
    read = read_caption_file(path, keys)
    photos = photo_folder(read, path, photos, keys) if photos or read.holds_photos else None
    if out:
        write_text(out, "".join(map(_plain_line, read.images)))
        read.notes.append(
            f"Wrote {Path(out)}" + (f", for --images {photos}" if read.holds_photos else "") + "."
        )
    report, splits = inspect_data(read, path, photos, instances, DataConfig())
    used = [image for image in read.images if any(image.tokenized) and image.split != UNUSED]
    warnings, problems = report["warnings"], report["problems"]
    trained = {str(trained_on): read_image_names(trained_on)} if trained_on else {}
    sources: dict[str, Sequence[str] | None] = dict(trained)
    for store in map(FeatureStore, stores):
        store.verify()
        lacking = [image.id for image in used if image.id not in store]
        problems += _some(lacking, f"images have no features in {store.path}")
        sources[str(store.path)] = store.provenance.trained_on
    if sources:
        report["overlap"] = {name: count_overlap(ids, splits) for name, ids in sources.items()}
        warnings += filter(None, (describe_overlap(v, k) for k, v in report["overlap"].items()))
    last = {key: report.pop(key) for key in ("notes", "warnings", "problems")}
    return report | last


def _plain_line(image: CaptionedImage) -> str:
    record = {"image_id": image.id, "file_name": image.file, "split": image.split}
    return json.dumps(record | {"captions": image.captions}) + "\n"


def inspect_data(
    read: CaptionFile,
    path: Path,
    photos: Path | None,
    instances: Path | None,
    settings: DataConfig,
    stored: Contents | None = None,
    seen: Marks = frozenset(),
) -> Inspection:
    """The checks that `ciic fit` runs too. The photos that a run has `stored` are known to open."""
    images, warnings = read.images, _caption_warnings(read.images)
    used = [image for image in images if any(image.tokenized) and image.split != UNUSED]
    contents = compared_in(used, photos, stored, settings.copies) if photos else {}
    names = photo_names(used, decided_by_hash(contents))
    if copies := [
        f"{i.file} of {names[i.id]}" for i in used if names[i.id] != (name_of(i) or i.id)
    ]:
        read.notes.append(f"Copies of other photos ({len(copies)}): {listing(copies, 3)}.")
    try:
        splits = make_splits(images, path, contents, seen, warnings.append)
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
        **_words(used, splits.get("train", used), settings, warnings),
        "first": {"id": images[0].id, "file": images[0].file, "captions": images[0].captions},
    }
    problems, boxed = list[str](), {}
    try:
        if instances:
            found = read_instances(instances)
            boxed = found.match(used, images)
            report["boxes"] = sum(len(image.boxes) for image in boxed.values())
            problems += only_crowds(list(boxed.values()), instances)
            report["classes"] = len(found.class_names)
            lacking = [image.id for image in used if image.id not in boxed]
            absent = _some(lacking, f"images are not in {instances}")
            (warnings if boxed else problems).extend(absent)
            problems += [] if boxed else [found.no_match(used)]
            if found.labelled_by:
                report["model_labelled"] = found.labelled_by
    except WrongBoxes as error:
        problems.append(str(error))
    if photos:
        problems += _photo_problems(used, photos, boxed, stored or ())
    return Inspection(
        report | {"notes": read.notes, "warnings": warnings, "problems": problems}, splits
    )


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
    images: Sequence[CaptionedImage],
    train: Sequence[CaptionedImage],
    settings: DataConfig,
    warnings: list[str],
) -> Report:
    if settings.splitting != "paper" and not any(image.splitting == "own" for image in train):
        images, train = split_again(images, "typed"), split_again(train, "typed")
    lengths = [len(caption.split()) for image in images for caption in image.tokenized]
    counts = Counter(word for i in train for caption in i.tokenized for word in caption.split())
    kept = [count for count in counts.values() if count >= (settings.min_count or 1)]
    unknown = 1 - sum(kept) / max(1, counts.total())
    cut = sum(length > settings.word_limit() for length in lengths) / max(1, len(lengths))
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
    images: Sequence[CaptionedImage],
    folder: Path,
    boxed: dict[str, BoxedImage],
    decoded: Collection[str],
) -> list[str]:
    paths = photo_paths(images, folder)
    there = [image for image in images if paths[image.id].is_file()]
    found = {image.id for image in there}
    missing = [image.file or f"(id {image.id})" for image in images if image.id not in found]
    unreadable, resized = [], []
    known = {paths[image.id] for image in there if image.id in decoded}

    def measure(path: Path) -> tuple[int, int]:
        if path not in known:
            load_small(path, 64)
        return photo_size(path)

    loaded = zip(there, read_ahead((paths[image.id] for image in there), measure), strict=True)
    for image, size in tqdm(loaded, desc="photos", total=len(there), unit="photo", delay=5):
        if isinstance(size, InputError):
            unreadable.append(str(size).rstrip("."))
        elif image.id in boxed and boxed[image.id].size not in (size, RELATIVE):
            is_turned = boxed[image.id].size == size[::-1] and is_sideways(paths[image.id])
            resized.append(f"{image.file} ({TURNED})" if is_turned else image.file)
    return [
        *_some(missing, f"photos are not in {folder}"),
        *_some(unreadable, "photos cannot be read"),
        *_some(resized, "photos differ in size from those that the boxes were drawn on"),
    ]
