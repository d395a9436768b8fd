"""Knowing a photo by its content: to notice a change, a copy, or one that a model has seen."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .images import CaptionedImage, coco_number


class Content(NamedTuple):
    """Two hashes of a photo's file, or of imported features. Each is 0 if it is unknown."""

    # Of every byte.
    digest: int
    # Of a few parts, in 32 bits. The stores of earlier releases have only this.
    check: int
    # Of its pixels, which a resized copy nearly shares. Empty if it is unknown.
    look: bytes = b""
    # Once copies have been looked for: the digest of the photo that it copies, or else its own.
    original: int = 0


UNKNOWN = Content(0, 0)
# By image id.
Contents = Mapping[str, Content]
# What a model records of its training photos: their digests and their looks.
Marks = frozenset[int | bytes]


def short_digest(sha256: bytes) -> int:
    """63 bits, which fit a tensor."""
    return int.from_bytes(sha256[:8]) >> 1


def coco_mark(number: str) -> int:
    return short_digest(hashlib.sha256(f"COCO {number}".encode()).digest())


def marks_of(images: Iterable[CaptionedImage], contents: Contents) -> Marks:
    """COCO's photos are known by their names too, as imported features have no look."""
    marks = set[int | bytes]()
    for image in images:
        content, number = contents.get(image.id, UNKNOWN), coco_number(image.file)
        marks |= {content.digest or content.check, content.look, coco_mark(number) if number else 0}
    return frozenset(marks - {0, b""})


def ids_seen(images: Sequence[CaptionedImage], contents: Contents, seen: Marks) -> set[str]:
    """The images that these marks were taken from."""
    return {
        image.id
        for image in images
        if contents.get(image.id, UNKNOWN).check in seen or seen & marks_of([image], contents)
    }
