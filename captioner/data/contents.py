"""Knowing a photo by its content: to notice a change, a copy, or one that a model has seen."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .captions.images import CaptionedImage, coco_number


class Content(NamedTuple):
    """Two hashes of a photo's file, or of imported features. Each is 0 if it is unknown."""

    # Of every byte.
    digest: int
    # Of a few parts, in 32 bits. The stores of earlier releases have only this.
    check: int

    def differs(self, now: "Content") -> bool:
        return self.digest != now.digest if self.digest else self.check not in (0, now.check)


UNKNOWN = Content(0, 0)
# By image id.
Contents = Mapping[str, Content]


def short_digest(sha256: bytes) -> int:
    """63 bits, which fit a tensor."""
    return int.from_bytes(sha256[:8]) >> 1


def coco_mark(number: str) -> int:
    return short_digest(hashlib.sha256(f"COCO {number}".encode()).digest())


def marks_of(images: Iterable[CaptionedImage], contents: Contents) -> set[int]:
    """What a model records of its training photos. COCO's are known at any size, by their names."""
    marks = set()
    for image in images:
        content, number = contents.get(image.id, UNKNOWN), coco_number(image.file)
        marks |= {content.digest or content.check, coco_mark(number) if number else 0}
    return marks - {0}


def is_seen(image: CaptionedImage, contents: Contents, seen: frozenset[int]) -> bool:
    return contents.get(image.id, UNKNOWN).check in seen or not seen.isdisjoint(
        marks_of([image], contents)
    )
