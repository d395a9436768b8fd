"""The one rule that splits a data set, and keeps training photos out of val and test."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError, listing
from .contents import UNKNOWN, Contents, Marks, ids_seen
from .images import SPLITS, UNUSED, CaptionedImage, coco_number, name_of

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE, _HELD_OUT_MOST = 0.1, 5000

Splits = Mapping[str, Sequence[CaptionedImage]]


def every(splits: Splits) -> list[CaptionedImage]:
    return [image for part in splits.values() for image in part]


def usable(images: Sequence[CaptionedImage]) -> list[CaptionedImage]:
    return [image for image in images if any(image.tokenized) and image.split != UNUSED]


def make_splits(
    images: Sequence[CaptionedImage],
    path: str | Path,
    contents: Contents | None = None,
    seen: Marks = frozenset(),
    warn: Callable[[str], object] = logger.warning,
) -> dict[str, list[CaptionedImage]]:
    """The file's own splits, or else a fixed 80/10/10 one.

    No photo is in two of them, under one name or, going by `contents`, as a copy. Nor do val and
    test hold a photo whose marks are among `seen`.
    """
    images = usable(images)
    photos, named = photo_names(images, contents or {}), {image.split for image in images}
    barred = {photos[i] for i in ids_seen(images, contents or {}, seen)} if seen else set()
    if named <= {""}:
        images = _hold_out(images, "", ("val", "test"), photos, barred)
    elif "" in named:
        raise InputError(
            f"{path}: no 'split' for {listing([image.id for image in images if not image.split])}. "
            "Give every image one, or none."
        )
    elif "val" not in named:
        warn(f"{path} has no val split, so a tenth of train is held out for it.")
        images = _hold_out(images, "train", ("val",), photos, barred)

    splits: dict[str, list[CaptionedImage]] = {name: [] for name in SPLITS}
    # Test keeps a photo that is in several splits, so that its scores compare with other people's.
    homes = {photos[i.id]: name for name in SPLITS for i in images if i.split == name}
    known, doubled = list[str](), list[str]()
    for image in images:
        photo = photos[image.id]
        if image.split == ("train" if photo in barred else homes[photo]):
            splits[image.split].append(image)
        else:
            (known if photo in barred else doubled).append(image.file or image.id)
    if doubled:
        warn(
            f"{len(doubled)} val or test photos are in train too, or in val and test, so those "
            f"copies are left out: {listing(doubled, 5)}."
        )
    if known:
        warn(
            f"{len(known)} val or test photos are left out, as the model that training starts from "
            f"was trained on them: {listing(known, 5)}."
        )
    for name in ("train", "val"):
        if not splits[name]:
            causes = " that is no copy of a held-out one" if doubled else ""
            remedy = "Add some."
            if barred or len(set(photos.values())) < len(photos):
                remedy = "Add some, or if they only look alike, set data.copies=bytes."
            if barred:
                causes += " that the starting model was not trained on"
            raise InputError(f"{path}: the {name} split has no captioned image{causes}. {remedy}")
    return splits


def photo_names(images: Sequence[CaptionedImage], contents: Contents) -> dict[str, str]:
    """For each id, the name of its photo, which its copies share."""
    photos, by_digest = {}, dict[int, str]()
    for image in sorted(images, key=lambda image: image.id):
        content, name = contents.get(image.id, UNKNOWN), name_of(image) or image.id
        digest = content.original or content.digest
        photos[image.id] = by_digest.setdefault(digest, name) if digest else name
    return photos


def _hold_out(
    images: Sequence[CaptionedImage],
    source: str,
    splits: Sequence[str],
    photos: Mapping[str, str],
    barred: Collection[str],
) -> list[CaptionedImage]:
    """Move a share of the photos in `source` to each of `splits`. The rest become train."""
    # Ordered by a hash of the id, so that every tool and machine draws the same split.
    ids = sorted(
        (image.id for image in images if image.split == source),
        key=lambda i: hashlib.sha256(i.encode(errors="surrogatepass")).digest(),
    )
    # Names that may be one photo's stay together too, which costs nothing if they are not.
    groups = {i: coco_number(name) or name.lower() for i, name in photos.items()}
    closed = {groups[i] for i in ids if photos[i] in barred}
    sizes = Counter(groups[i] for i in ids if groups[i] not in closed)
    share = round(len(ids) * _HELD_OUT_SHARE)
    count, held_out = max(1, min(_HELD_OUT_MOST, share, sizes.total() // len(splits))), {}
    for name in splits:
        # By images, and not by groups. A group that is too large for the room left stays in train.
        room, taken = count, []
        for group, size in sizes.items():
            if size <= room:
                room -= size
                taken.append(group)
        for group in taken or sorted(sizes, key=sizes.__getitem__)[:1]:
            held_out[group] = name
            del sizes[group]
    return [
        replace(image, split=held_out.get(groups[image.id], "train"))
        if image.split == source
        else image
        for image in images
    ]
