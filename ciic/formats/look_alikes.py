"""Splits that also keep resized copies together, by the photos' perceptual hashes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from captioner.data import splits as by_bytes
from captioner.data.contents import UNKNOWN, Contents, Marks, ids_seen, marks_of
from captioner.data.images import SPLITS, CaptionedImage
from captioner.data.looks import HASH_BYTES, as_rows
from captioner.data.splits import Splits, every, usable
from captioner.storage.reading import read_json

# 99% of resized copies differ by less. docs/results.md has the false matches.
_BITS, _SHADES = 12, 6
_NEIGHBOURS = 4
_ONES = np.array([n.bit_count() for n in range(256)], np.uint8)


def make_splits(
    images: Sequence[CaptionedImage],
    path: str | Path,
    contents: Contents | None = None,
    seen: Marks = frozenset(),
    warn: Callable[[str], object] = by_bytes.logger.warning,
) -> dict[str, list[CaptionedImage]]:
    """The captioner's rule, in which the hash decides wherever the pixels have not."""
    contents = decided_by_hash(contents or {})
    return by_bytes.make_splits(images, path, contents, with_alike(seen, images, contents), warn)


def decided_by_hash(contents: Contents) -> Contents:
    """Each photo gets its `original`. A copy of a copy does not count, or a video would be one."""
    if all(own.original or not own.look for own in contents.values()):
        return contents
    likes = defaultdict[bytes, list[bytes]](list)
    for look, other in sorted(alike([own.look for own in contents.values()])):
        likes[look].append(other)
    decided, originals = dict(contents), dict[bytes, int]()
    for image_id, own in sorted(contents.items()):
        looks = (own.look, *likes[own.look]) if own.look else ()
        found = next((originals[look] for look in looks if look in originals), own.digest)
        decided[image_id] = own._replace(original=own.original or found)
        if own.look and decided[image_id].original == own.digest:
            originals.setdefault(own.look, own.digest)
    return decided


def with_alike(seen: Marks, images: Sequence[CaptionedImage], contents: Contents) -> Marks:
    """These marks, and the looks of those images that are copies of their photos."""
    if not any(isinstance(mark, bytes) for mark in seen):
        return seen
    looks = [mark for mark in seen | marks_of(images, contents) if isinstance(mark, bytes)]
    return seen | {copy for look, copy in alike(looks) if look in seen}


def copies_seen(images: Sequence[CaptionedImage], contents: Contents, seen: Marks) -> set[str]:
    return ids_seen(images, contents, with_alike(seen, images, contents))


def as_known_by(contents: Contents, copies: str) -> Contents:
    """With `data.copies=bytes`, a photo's look counts for nothing."""
    if copies != "bytes":
        return contents
    return {i: own._replace(look=b"", original=0) for i, own in contents.items()}


def alike(looks: Sequence[bytes]) -> set[tuple[bytes, bytes]]:
    """The pairs of different looks that are one photo's, in both orders.

    Two such hashes nearly always share a run of bytes. So they become neighbours when the hashes
    are sorted from that run's start, and only neighbours need be compared.
    """
    rows, pairs = as_rows(looks := sorted(set(looks) - {b""})), set[tuple[int, int]]()
    hashes, colours = rows[:, :HASH_BYTES], rows[:, HASH_BYTES:].astype(np.int16)
    for start in range(HASH_BYTES):
        keys = np.roll(hashes, -start, 1)[:, :8].copy().view(">u8")[:, 0]
        order = np.argsort(keys, kind="stable")
        for step in range(1, _NEIGHBOURS + 1):
            near = abs(colours[order[:-step]] - colours[order[step:]]).max(1) <= _SHADES
            a, b = order[:-step][near], order[step:][near]
            near = _ONES[hashes[a] ^ hashes[b]].sum(1) <= _BITS
            pairs.update(zip(a[near].tolist(), b[near].tolist(), strict=True))
    return {(looks[a], looks[b]) for pair in pairs for a, b in (pair, pair[::-1])}


def kept_splits(
    drawn: Splits, images: Sequence[CaptionedImage], contents: Contents, seen: Marks, record: Path
) -> Splits:
    """The splits that a run began with, in `record`, if only the finding of copies has changed."""
    saved, by_id = read_json(record), {image.id: image for image in usable(images)}
    if all(set(saved[name]) == {i.id for i in drawn[name]} for name in ("train", "val")):
        return drawn
    has_val = any(image.split == "val" for image in images)
    for name in ("train", "val"):
        allowed = ("", name) if has_val else ("", "train")
        if any(i not in by_id or by_id[i].split not in allowed for i in saved[name]):
            return drawn
    # Only a possible copy can have been left out then. Any other image is new.
    looks = Counter(contents.get(i, UNKNOWN).look for i in by_id)
    doubtful = {look for look, _ in alike(list(looks))} | {
        k for k, n in looks.items() if k and n > 1
    }
    added = {image.id for image in every(drawn)}.difference(*saved.values())
    added -= copies_seen(images, contents, seen)
    if any(contents.get(i, UNKNOWN).look not in doubtful for i in added):
        return drawn
    return {
        name: [replace(by_id[i], split=name) for i in saved[name] if i in by_id] for name in SPLITS
    }
